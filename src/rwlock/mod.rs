//! The reader-writer lock. [`protocol`] is the algorithm.

pub(crate) mod aliases;
mod protocol;
mod raw;
mod slots;
mod writer;

pub(crate) use protocol::{Lock, Read};
pub use raw::RawRwLock;
