//! The mutexes. [`protocol`] and [`waiting`] are the algorithm, and [`tactics`] advise it.

mod alarm;
mod hints;
mod notified;
mod policy;
mod protocol;
mod raw;
mod sharers;
mod tactics;
mod waiter;
mod waiting;

pub(crate) use alarm::{Alarm, STORE_DELAY_NANOS};
pub use policy::{Adaptive, Barging, Fifo, Policy};
#[cfg(not(any(loom, shuttle)))]
pub(crate) use protocol::Lock;
pub(crate) use raw::Guard;
pub use raw::{RawMutex, RawThreadId};
pub(crate) use sharers::Batch;
pub(crate) use tactics::Wants;
pub(crate) use waiter::Waiter;

#[cfg(any(loom, shuttle))]
pub(crate) use crate::stand_in::mutex::Lock;
