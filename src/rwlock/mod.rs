//! The reader-writer lock. [`protocol`] is the algorithm.

pub(crate) mod aliases;
#[cfg(not(any(loom, shuttle)))]
mod protocol;
mod raw;
mod slots;
mod writer;

#[cfg(not(any(loom, shuttle)))]
pub(crate) use protocol::Lock;
pub use raw::RawRwLock;

#[cfg(any(loom, shuttle))]
use crate::stand_in::rwlock::Lock;

/// How a thread asks to read.
#[derive(Clone, Copy)]
pub(crate) struct Read {
    pub(crate) is_recursive: bool,
    /// Whether it backs off when it collides with another thread on the count.
    pub(crate) may_pause: bool,
}
