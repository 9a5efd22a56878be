use core::fmt;
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::flag::{Armed, Poison};

/// A [`crate::Mutex`] with the interface of [`std::sync::Mutex`].
pub struct Mutex<T: ?Sized> {
    poison: Poison,
    lock: crate::Mutex<T>,
}

/// Unlocks a [`Mutex`] when dropped, and poisons it if a panic drops it.
#[must_use = "the mutex is unlocked when the guard is dropped"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized> {
    pub(super) armed: Armed<'a>,
    pub(super) guard: crate::MutexGuard<'a, T>,
}

super::lock_basics!(Mutex, try_lock);
super::guard_basics!(exclusive MutexGuard);

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. If it is poisoned, the guard is in the error.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.wrap(self.lock.lock())
    }

    /// Like [`lock`](Self::lock), but fails with `WouldBlock` if the lock is held or reserved.
    #[inline]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        Ok(self.wrap(self.lock.try_lock().ok_or(TryLockError::WouldBlock)?)?)
    }

    #[inline]
    fn wrap<'a>(&'a self, guard: crate::MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        self.poison.check(MutexGuard { armed: self.poison.arm(), guard })
    }
}
