use core::fmt;
use core::marker::PhantomData;
use core::mem::{self, ManuallyDrop};
use core::ops::Deref;
use core::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::flag::{Poison, is_calm};

/// A [`crate::RwLock`] with the interface of [`std::sync::RwLock`]. Only a writer can poison it.
pub struct RwLock<T: ?Sized> {
    poison: Poison,
    lock: crate::RwLock<T>,
}

/// Gives up shared access to an [`RwLock`] when dropped.
#[must_use = "the lock is released when the guard is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    /// A mapped guard is covariant in `T`, as std's read guard is.
    guard: crate::MappedRwLockReadGuard<'a, T>,
    _not_send: super::NotSend,
}

/// Gives up exclusive access to an [`RwLock`] when dropped, and poisons it if a panic drops it.
#[must_use = "the lock is released when the guard is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    owner: &'a RwLock<T>,
    was_calm: bool,
    _not_send: super::NotSend,
}

super::lock_basics!(RwLock, try_read);
super::guard_basics!(RwLockReadGuard);
super::guard_basics!(exclusive RwLockWriteGuard, force_unlock_write);

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T: ?Sized + RefUnwindSafe> UnwindSafe for RwLockReadGuard<'_, T> {}
impl<T: ?Sized + RefUnwindSafe> RefUnwindSafe for RwLockReadGuard<'_, T> {}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access. If the lock is poisoned, the guard is in the error.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        self.poison.check(RwLockReadGuard::new(self.lock.read()))
    }

    /// Like [`read`](Self::read), but fails with `WouldBlock` if a writer keeps readers out.
    #[inline]
    #[track_caller]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        let guard = self.lock.try_read().ok_or(TryLockError::WouldBlock)?;
        Ok(self.poison.check(RwLockReadGuard::new(guard))?)
    }

    /// Waits for exclusive access. If the lock is poisoned, the guard is in the error.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        self.wrap(self.lock.write())
    }

    /// Like [`write`](Self::write), but fails with `WouldBlock` if the lock is held or reserved.
    #[inline]
    #[track_caller]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        Ok(self.wrap(self.lock.try_write().ok_or(TryLockError::WouldBlock)?)?)
    }

    #[inline]
    fn wrap<'a>(
        &'a self,
        guard: crate::RwLockWriteGuard<'a, T>,
    ) -> LockResult<RwLockWriteGuard<'a, T>> {
        mem::forget(guard);
        self.poison.check(RwLockWriteGuard {
            owner: self,
            was_calm: is_calm(),
            _not_send: PhantomData,
        })
    }
}

impl<'a, T: ?Sized> RwLockReadGuard<'a, T> {
    #[inline]
    fn new(guard: crate::RwLockReadGuard<'a, T>) -> Self {
        Self { guard: crate::RwLockReadGuard::map(guard, |data| data), _not_send: PhantomData }
    }
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Turns exclusive access into shared access, with no writer in between.
    pub fn downgrade(this: Self) -> RwLockReadGuard<'a, T> {
        let lock = &ManuallyDrop::new(this).owner.lock; // As in std, this never poisons it.
        // SAFETY: `this` had exclusive access, and is never dropped.
        let inner = unsafe { lock.make_write_guard_unchecked(Default::default()) };
        RwLockReadGuard::new(crate::RwLockWriteGuard::downgrade(inner))
    }
}
