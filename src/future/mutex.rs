//! A mutex is one permit.

use core::cell::UnsafeCell;
use core::convert::identity;
use std::sync::Arc;

use super::acquire::acquired;
use super::guard::{Exclusive, address, guard};
use super::held::Held;
use super::methods::{holds_data, ways_to_lock};
use super::protocol::Permits;
use crate::tuned::Policy;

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
    /// An unlocked mutex whose [order](super#order) is bounded by `P`.
    pub const fn with_policy<P: Policy>(value: T) -> Self {
        Self { permits: Permits::new::<P>(1), data: UnsafeCell::new(value) }
    }
}

ways_to_lock! {
    Mutex gives "the lock" for |_mutex| 1, unless "The lock is held",
    MutexGuard<'_> from &Self, by lock, try_lock, blocking_lock;
    OwnedMutexGuard from Arc<Self>, by lock_owned, try_lock_owned, blocking_lock_owned;
}

guard! {
    /// Unlocks a [`Mutex`] when dropped.
    struct MutexGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a Mutex<T>, data: Exclusive<T> }
    maps [mut] with [Part: ?Sized, F] to MappedMutexGuard['a] by Held::erase
}

guard! {
    /// A [`MutexGuard`] for a part of the data.
    struct MappedMutexGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a Permits, data: Exclusive<T> }
    maps [mut] with [Part: ?Sized, F] to MappedMutexGuard['a] by identity
}

guard! {
    /// Unlocks a [`Mutex`] in an `Arc` when dropped.
    struct OwnedMutexGuard[T: ?Sized] for [T: ?Sized] [T]
    { held: Arc<Mutex<T>>, data: Exclusive<T> }
    maps [mut] with [Part: ?Sized, F] to OwnedMappedMutexGuard[T] by identity
}

guard! {
    /// An [`OwnedMutexGuard`] for a part `U` of the data.
    struct OwnedMappedMutexGuard[T: ?Sized, U: ?Sized = T] for [T: ?Sized, U: ?Sized] [T, U]
    { held: Arc<Mutex<T>>, data: Exclusive<U> }
    maps [mut] with [Part: ?Sized, F] to OwnedMappedMutexGuard[T] by identity, if 'static
}

acquired!(['a, T: ?Sized] MutexGuard<'a, T>, from &'a Mutex<T>, by Self::new);
acquired!([T: ?Sized] OwnedMutexGuard<T>, from Arc<Mutex<T>>, by Self::new);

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
