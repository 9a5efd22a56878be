use core::fmt;
use core::marker::PhantomData;
use core::mem;
use core::ops::Deref;
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::flag::{Poison, is_calm};

/// A [`crate::Mutex`] with the interface of [`std::sync::Mutex`].
pub struct Mutex<T: ?Sized> {
    poison: Poison,
    lock: crate::Mutex<T>,
}

/// Unlocks a [`Mutex`] when dropped, and poisons it if a panic drops it.
#[must_use = "the mutex is unlocked when the guard is dropped"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized> {
    owner: &'a Mutex<T>,
    was_calm: bool,
    _not_send: super::NotSend,
}

super::lock_basics!(Mutex, try_lock);
super::guard_basics!(exclusive MutexGuard, force_unlock);

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. If it is poisoned, the guard is in the error.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.wrap(self.lock.lock())
    }

    /// Like [`lock`](Self::lock), but fails with `WouldBlock` if the lock is held or reserved.
    #[inline]
    #[track_caller]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        Ok(self.wrap(self.lock.try_lock().ok_or(TryLockError::WouldBlock)?)?)
    }

    #[inline]
    fn wrap<'a>(&'a self, guard: crate::MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        mem::forget(guard);
        self.poison.check(MutexGuard { owner: self, was_calm: is_calm(), _not_send: PhantomData })
    }
}

impl<'a, T> MutexGuard<'a, T> {
    pub(super) fn poison(&self) -> &'a Poison {
        &self.owner.poison
    }

    pub(super) fn raw(&self) -> &'a crate::RawMutex {
        // SAFETY: unlocking through it is unsafe in turn.
        unsafe { self.owner.lock.raw() }
    }
}
