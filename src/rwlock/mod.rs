//! The reader-writer lock: a mutex for the writers, beside the readers' [`protocol`].
//! [`raw`] puts the two together.

pub(crate) mod aliases;
mod protocol;
mod queue;
mod raw;
mod slots;
mod turns;

pub use raw::RawRwLock;
#[cfg(feature = "model")]
pub(crate) use slots::take_row;
