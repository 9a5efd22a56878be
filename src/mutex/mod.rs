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

pub(crate) use alarm::{Alarm, watch};
pub use policy::{Adaptive, Barging, Fifo, Policy};
#[cfg(not(checker))]
pub(crate) use protocol::Lock;
pub(crate) use raw::Guard;
pub use raw::{RawMutex, RawThreadId};
pub(crate) use sharers::Batch;
pub(crate) use tactics::Wants;
pub(crate) use waiter::{Role, Waiter};

#[cfg(checker)]
pub(crate) use crate::stand_in::mutex::Lock;
