//! Real threads, where a user's model would have the checker's.

use core::num::NonZeroUsize;
pub(crate) use std::thread_local;

#[inline]
pub(crate) fn yield_now() {
    #[cfg(feature = "stats")]
    let start = super::try_now();
    std::thread::yield_now();
    #[cfg(feature = "stats")]
    super::idle::add(start.map_or(0, |start| crate::jitter::nanos(start.elapsed())));
}

/// A number that no other living thread has: the address of a thread-local byte.
#[inline]
pub(crate) fn thread_id() -> NonZeroUsize {
    std::thread_local!(static BYTE: u8 = const { 0 });
    BYTE.with(|byte| core::ptr::NonNull::from_ref(byte).addr())
}

/// Marks the steps of a primitive that a user's model must see. Elsewhere it is nothing.
#[derive(Default)]
pub(crate) struct Checkpoint;

impl Checkpoint {
    pub(crate) const fn new() -> Self {
        Self
    }

    #[inline(always)]
    pub(crate) fn pass(&self) {}

    #[cfg(feature = "future")]
    #[inline(always)]
    pub(crate) fn pass_if(&self, _will_succeed: impl FnOnce() -> bool) {}
}
