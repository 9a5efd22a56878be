//! A mutex is one permit.

use core::cell::UnsafeCell;
use core::convert::identity;
use std::sync::Arc;

use super::error::TryLockError;
use super::guard::{Exclusive, address, guard, holds_data};
use super::held::Held;
use super::protocol::Permits;
use super::waiting::locking;
use crate::tuned::{Adaptive, Policy};

/// A mutex whose guard may be held across `.await`.
///
/// A waiter is overtaken a bounded number of times. See the [module](super) for the order,
/// and for what dropping a future does. A panic does not poison the lock.
///
/// ```
/// use breakstep::future::Mutex;
///
/// static LOG: Mutex<Vec<u32>> = Mutex::new(Vec::new());
///
/// async fn append(entry: impl Future<Output = u32>) {
///     let mut log = LOG.lock().await;
///     log.push(entry.await);
/// }
///
/// smol::block_on(append(async { 7 }));
/// assert_eq!(*LOG.blocking_lock(), [7]);
/// ```
pub struct Mutex<T: ?Sized> {
    permits: Permits,
    data: UnsafeCell<T>,
}

// SAFETY: only the holder of the one permit reaches the data.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

holds_data!(Mutex, peeks by try_lock);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self::with_policy::<Adaptive>(value)
    }

    /// The same as [`new`](Self::new), by tokio's name for it.
    pub const fn const_new(value: T) -> Self {
        Self::new(value)
    }

    /// An unlocked mutex whose [order](super#order) is bounded by `P`.
    pub const fn with_policy<P: Policy>(value: T) -> Self {
        Self { permits: Permits::new::<P>(1), data: UnsafeCell::new(value) }
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> impl Future<Output = MutexGuard<'_, T>> {
        locking(self, 1, MutexGuard::new)
    }

    /// Like [`lock`](Self::lock), with a guard that keeps the `Arc`.
    #[inline]
    #[track_caller]
    pub fn lock_owned(self: Arc<Self>) -> impl Future<Output = OwnedMutexGuard<T>> {
        locking(self, 1, OwnedMutexGuard::new)
    }

    /// Takes the lock if that needs no waiting.
    ///
    /// # Errors
    ///
    /// The lock is held, or is reserved for a waiter.
    #[inline]
    pub fn try_lock(&self) -> Result<MutexGuard<'_, T>, TryLockError> {
        Held::try_lock(self, 1).map(MutexGuard::new)
    }

    /// Like [`try_lock`](Self::try_lock), with a guard that keeps the `Arc`.
    ///
    /// # Errors
    ///
    /// As for `try_lock`.
    #[inline]
    pub fn try_lock_owned(self: Arc<Self>) -> Result<OwnedMutexGuard<T>, TryLockError> {
        Held::try_lock(self, 1).map(OwnedMutexGuard::new)
    }

    /// Waits for the lock by [blocking the thread](super#threads).
    #[inline]
    #[track_caller]
    pub fn blocking_lock(&self) -> MutexGuard<'_, T> {
        locking(self, 1, MutexGuard::new).block()
    }

    /// Like [`blocking_lock`](Self::blocking_lock), with a guard that keeps the `Arc`.
    #[inline]
    #[track_caller]
    pub fn blocking_lock_owned(self: Arc<Self>) -> OwnedMutexGuard<T> {
        locking(self, 1, OwnedMutexGuard::new).block()
    }
}

guard! {
    /// Unlocks a [`Mutex`] when dropped.
    struct MutexGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a Mutex<T>, data: Exclusive<T> }
    maps [mut] to MappedMutexGuard['a] by Held::erase
}

guard! {
    /// A [`MutexGuard`] for a part of the data.
    struct MappedMutexGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a Permits, data: Exclusive<T> }
    maps [mut] to MappedMutexGuard['a] by identity
}

guard! {
    /// Unlocks a [`Mutex`] in an `Arc` when dropped.
    struct OwnedMutexGuard[T: ?Sized] for [T: ?Sized] [T]
    { held: Arc<Mutex<T>>, data: Exclusive<T> }
    maps [mut] to OwnedMappedMutexGuard[T] by identity
}

guard! {
    /// An [`OwnedMutexGuard`] for a part `U` of the data.
    struct OwnedMappedMutexGuard[T: ?Sized, U: ?Sized = T] for [T: ?Sized, U: ?Sized] [T, U]
    { held: Arc<Mutex<T>>, data: Exclusive<U> }
    maps [mut] to OwnedMappedMutexGuard[T] by identity, if 'static
}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    #[inline]
    fn new(held: Held<&'a Mutex<T>>) -> Self {
        Self { data: address(&held.lock.data).into(), held }
    }

    /// The mutex that this guard is for.
    pub fn mutex(this: &Self) -> &'a Mutex<T> {
        this.held.lock
    }
}

impl<T: ?Sized> OwnedMutexGuard<T> {
    #[inline]
    fn new(held: Held<Arc<Mutex<T>>>) -> Self {
        Self { data: address(&held.lock.data).into(), held }
    }

    /// The mutex that this guard is for.
    pub fn mutex(this: &Self) -> &Arc<Mutex<T>> {
        &this.held.lock
    }
}
