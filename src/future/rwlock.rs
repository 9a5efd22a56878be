//! A reader holds one permit, and a writer holds them all.

use core::cell::UnsafeCell;
use std::sync::Arc;

use super::methods::{holds_data, ways_to_lock};
use super::protocol::Permits;
use super::rwlock_guards::{
    OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLockReadGuard, RwLockWriteGuard,
};
use crate::tuned::{Adaptive, Policy};

/// tokio's limit.
const MOST_READERS: u32 = u32::MAX >> 3;

/// A reader-writer lock whose guards may be held across `.await`.
///
/// Readers and writers wait in one queue, and neither can starve the other. A waiting writer keeps
/// new readers out, so a task that holds a read guard and reads again can deadlock. But unlike in
/// tokio, that preference is not strict: readers that are running may overtake the writer a bounded
/// number of times, while it or a reader ahead of it has been woken and not yet polled.
///
/// By default it has room for 2²⁹ − 1 readers at a time, and any more wait.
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
    /// One permit, which an upgradable reader takes before its read lock.
    pub(super) gate: Permits,
    pub(super) most_readers: u32,
    pub(super) data: UnsafeCell<T>,
}

// SAFETY: the holder of a permit shares the data, and only the holder of all changes it.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

holds_data!(RwLock, peeks by try_read);

impl<T> RwLock<T> {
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
        assert!(max_readers > 0, "a RwLock may not be created with 0 readers: raise max_readers");
        assert!(max_readers <= MOST_READERS, "max_readers must be at most 2^29 - 1");
        Self::build::<Adaptive>(value, max_readers)
    }

    /// The same as [`with_max_readers`](Self::with_max_readers), by tokio's name for it.
    pub const fn const_with_max_readers(value: T, max_readers: u32) -> Self {
        Self::with_max_readers(value, max_readers)
    }

    const fn build<P: Policy>(value: T, most_readers: u32) -> Self {
        let permits = Permits::new::<P>(most_readers as usize);
        Self { permits, gate: Permits::new::<P>(1), most_readers, data: UnsafeCell::new(value) }
    }
}

ways_to_lock! {
    RwLock gives "shared access" for |_lock| 1, unless "A writer holds the lock",
    RwLockReadGuard<'_> from &Self, by read, try_read, blocking_read;
    OwnedRwLockReadGuard from Arc<Self>, by read_owned, try_read_owned, blocking_read_owned;
}

ways_to_lock! {
    RwLock gives "exclusive access" for |lock| lock.most_readers, unless "The lock is held",
    RwLockWriteGuard<'_> from &Self, by write, try_write, blocking_write;
    OwnedRwLockWriteGuard from Arc<Self>, by write_owned, try_write_owned, blocking_write_owned;
}
