//! The mutexes. [`protocol`] is the whole algorithm; the types here wrap it.

mod gauge;
mod meter;
mod notified;
mod policy;
mod protocol;
mod raw;
mod tactics;
mod waiter;

pub use policy::{Adaptive, Barging, Fifo, Policy};
pub(crate) use protocol::Lock;
pub(crate) use raw::Guard;
pub use raw::{RawMutex, RawThreadId};
pub(crate) use waiter::{Line, Waiter, line_of};
