//! The reader-writer lock. [`protocol`] is the algorithm.

pub(crate) mod aliases;
#[cfg(not(checker))]
mod protocol;
mod raw;
mod slots;
mod writer;

#[cfg(not(checker))]
pub(crate) use protocol::Lock;
pub use raw::RawRwLock;
#[cfg(feature = "model")]
pub(crate) use slots::take_row;

#[cfg(checker)]
use crate::stand_in::rwlock::Lock;

/// How a thread asks to read.
#[derive(Clone, Copy)]
pub(crate) struct Read {
    pub(crate) is_recursive: bool,
    /// Whether it backs off when it collides with another thread on the count.
    pub(crate) may_pause: bool,
}
