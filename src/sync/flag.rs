//! The flag that says whether a holder has panicked.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LockResult, PoisonError};
use std::thread;

/// The lock orders the accesses that matter, so all are `Relaxed`.
pub(super) struct Poison(AtomicBool);

/// Without unwinding, no thread outlives a panic, and `PoisonError` cannot be made.
const CAN_UNWIND: bool = cfg!(panic = "unwind");

impl Poison {
    pub(super) const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    #[inline]
    pub(super) fn check<T>(&self, value: T) -> LockResult<T> {
        if CAN_UNWIND && self.0.load(Relaxed) { Err(PoisonError::new(value)) } else { Ok(value) }
    }

    #[inline]
    pub(super) fn clear(&self) {
        self.0.store(false, Relaxed);
    }

    /// Precedes the end of exclusive access, which began while the thread `was_calm`.
    #[inline]
    pub(super) fn note_unlock(&self, was_calm: bool) {
        if !is_calm() && was_calm {
            self.0.store(true, Relaxed);
        }
    }
}

/// Whether this thread is not panicking. Only a panic that begins under a lock poisons it.
#[inline]
pub(super) fn is_calm() -> bool {
    !(CAN_UNWIND && thread::panicking())
}
