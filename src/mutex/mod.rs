//! The mutexes. [`protocol`] is the holder's half of the algorithm, and [`racing`] and [`waiting`]
//! are the waiter's. The rest only make it fast: [`tactics`] advise both halves, the
//! [`spin_queue`] keeps racers off the lock's cache line, and [`calls`] wake waiters early.

mod calls;
mod policy;
mod protocol;
mod racing;
mod raw;
mod spin_queue;
mod tactics;
mod waiting;

pub use policy::{Adaptive, Barging, Fifo, Policy};
pub(crate) use protocol::{Lock as Protocol, Waiter};
pub(crate) use raw::Guard;
pub use raw::{RawMutex, RawThreadId};

/// The protocol, or inside a user's model its stand-in.
pub(crate) type Lock<P> = crate::stand_in::Mutex<Protocol<P>>;
