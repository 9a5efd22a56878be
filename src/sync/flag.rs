//! The flag that says whether a holder has panicked.

use core::marker::PhantomData;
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

    #[inline]
    pub(super) fn arm(&self) -> Armed<'_> {
        let is_calm = CAN_UNWIND && !thread::panicking();
        Armed { poison: self, is_calm, _not_send: PhantomData }
    }
}

/// Poisons a lock if it is dropped by a panic that began after it was made. Drop it before unlocking.
pub(super) struct Armed<'a> {
    pub(super) poison: &'a Poison,
    is_calm: bool,
    _not_send: super::NotSend,
}

impl Drop for Armed<'_> {
    #[inline]
    fn drop(&mut self) {
        if thread::panicking() && self.is_calm {
            self.poison.0.store(true, Relaxed);
        }
    }
}
