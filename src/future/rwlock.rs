//! A reader holds one permit, and a writer holds them all.

use core::cell::UnsafeCell;
use std::sync::Arc;

use super::error::TryLockError;
use super::guard::holds_data;
use super::held::Held;
use super::protocol::Permits;
use super::rwlock_guards::{
    OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLockReadGuard, RwLockWriteGuard,
};
use super::waiting::locking;
use crate::tuned::{Adaptive, Policy};

/// tokio's limit.
const MOST_READERS: u32 = u32::MAX >> 3;

/// A reader-writer lock whose guards may be held across `.await`.
///
/// Readers and writers wait in one queue, and neither can starve the other. So a task that
/// holds a read guard and reads again deadlocks if a writer has waited its turn in between.
/// See the [module](super) for the order, and for what dropping a future does.
///
/// ```
/// use breakstep::future::RwLock;
///
/// let routes = RwLock::new(vec!["/"]);
/// smol::block_on(async {
///     let mut writer = routes.write().await;
///     writer.push("/health");
///     let reader = writer.downgrade();
///     assert_eq!(*routes.read().await, *reader);
/// });
/// ```
pub struct RwLock<T: ?Sized> {
    permits: Permits,
    most_readers: u32,
    pub(super) data: UnsafeCell<T>,
}

// SAFETY: the holder of a permit shares the data, and only the holder of all changes it.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

holds_data!(RwLock, peeks by try_read);

impl<T> RwLock<T> {
    /// An unlocked lock, for up to 2²⁹ − 1 readers at a time. Any more wait.
    pub const fn new(value: T) -> Self {
        Self::with_policy::<Adaptive>(value)
    }

    /// The same as [`new`](Self::new), by tokio's name for it.
    pub const fn const_new(value: T) -> Self {
        Self::new(value)
    }

    /// An unlocked lock whose [order](super#order) is bounded by `P`.
    pub const fn with_policy<P: Policy>(value: T) -> Self {
        Self::build::<P>(value, MOST_READERS)
    }

    /// An unlocked lock, for up to `max_readers` readers at a time.
    ///
    /// # Panics
    ///
    /// If that is zero, or is more than 2²⁹ − 1.
    pub const fn with_max_readers(value: T, max_readers: u32) -> Self {
        assert!(matches!(max_readers, 1..=MOST_READERS), "max_readers must be from 1 to 2^29 - 1");
        Self::build::<Adaptive>(value, max_readers)
    }

    /// The same as [`with_max_readers`](Self::with_max_readers), by tokio's name for it.
    pub const fn const_with_max_readers(value: T, max_readers: u32) -> Self {
        Self::with_max_readers(value, max_readers)
    }

    const fn build<P: Policy>(value: T, most_readers: u32) -> Self {
        let permits = Permits::new::<P>(most_readers as usize);
        Self { permits, most_readers, data: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits for shared access.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> impl Future<Output = RwLockReadGuard<'_, T>> {
        locking(self, 1, RwLockReadGuard::new)
    }

    /// Like [`read`](Self::read), with a guard that keeps the `Arc`.
    #[inline]
    #[track_caller]
    pub fn read_owned(self: Arc<Self>) -> impl Future<Output = OwnedRwLockReadGuard<T>> {
        locking(self, 1, OwnedRwLockReadGuard::new)
    }

    /// Takes shared access if that needs no waiting.
    ///
    /// # Errors
    ///
    /// A writer holds the lock, or it is reserved for a waiter.
    #[inline]
    pub fn try_read(&self) -> Result<RwLockReadGuard<'_, T>, TryLockError> {
        Held::try_lock(self, 1).map(RwLockReadGuard::new)
    }

    /// Like [`try_read`](Self::try_read), with a guard that keeps the `Arc`.
    ///
    /// # Errors
    ///
    /// As for `try_read`.
    #[inline]
    pub fn try_read_owned(self: Arc<Self>) -> Result<OwnedRwLockReadGuard<T>, TryLockError> {
        Held::try_lock(self, 1).map(OwnedRwLockReadGuard::new)
    }

    /// Waits for shared access by [blocking the thread](super#threads).
    #[inline]
    #[track_caller]
    pub fn blocking_read(&self) -> RwLockReadGuard<'_, T> {
        locking(self, 1, RwLockReadGuard::new).block()
    }

    /// Like [`blocking_read`](Self::blocking_read), with a guard that keeps the `Arc`.
    #[inline]
    #[track_caller]
    pub fn blocking_read_owned(self: Arc<Self>) -> OwnedRwLockReadGuard<T> {
        locking(self, 1, OwnedRwLockReadGuard::new).block()
    }

    /// Waits for exclusive access.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> impl Future<Output = RwLockWriteGuard<'_, T>> {
        locking(self, self.most_readers, RwLockWriteGuard::new)
    }

    /// Like [`write`](Self::write), with a guard that keeps the `Arc`.
    #[inline]
    #[track_caller]
    pub fn write_owned(self: Arc<Self>) -> impl Future<Output = OwnedRwLockWriteGuard<T>> {
        let all = self.most_readers;
        locking(self, all, OwnedRwLockWriteGuard::new)
    }

    /// Takes exclusive access if that needs no waiting.
    ///
    /// # Errors
    ///
    /// The lock is held, or is reserved for a waiter.
    #[inline]
    pub fn try_write(&self) -> Result<RwLockWriteGuard<'_, T>, TryLockError> {
        Held::try_lock(self, self.most_readers).map(RwLockWriteGuard::new)
    }

    /// Like [`try_write`](Self::try_write), with a guard that keeps the `Arc`.
    ///
    /// # Errors
    ///
    /// As for `try_write`.
    #[inline]
    pub fn try_write_owned(self: Arc<Self>) -> Result<OwnedRwLockWriteGuard<T>, TryLockError> {
        let all = self.most_readers;
        Held::try_lock(self, all).map(OwnedRwLockWriteGuard::new)
    }

    /// Waits for exclusive access by [blocking the thread](super#threads).
    #[inline]
    #[track_caller]
    pub fn blocking_write(&self) -> RwLockWriteGuard<'_, T> {
        locking(self, self.most_readers, RwLockWriteGuard::new).block()
    }

    /// Like [`blocking_write`](Self::blocking_write), with a guard that keeps the `Arc`.
    #[inline]
    #[track_caller]
    pub fn blocking_write_owned(self: Arc<Self>) -> OwnedRwLockWriteGuard<T> {
        let all = self.most_readers;
        locking(self, all, OwnedRwLockWriteGuard::new).block()
    }
}
