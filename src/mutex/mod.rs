//! The mutexes. [`protocol`] is the holder's half of the algorithm and [`waiting`] the waiter's.
//! [`tactics`] advise both.

mod policy;
mod protocol;
mod raw;
mod tactics;
mod waiting;

pub use policy::{Adaptive, Barging, Fifo, Policy};
pub(crate) use protocol::{Lock as Protocol, Waiter};
pub(crate) use raw::Guard;
pub use raw::{RawMutex, RawThreadId};

/// The protocol, or inside a user's model its stand-in.
pub(crate) type Lock<P> = crate::stand_in::Mutex<Protocol<P>>;
