//! The reader-writer locks, under parking_lot's names.

#[cfg(feature = "arc_lock")]
pub use lock_api::{ArcRwLockReadGuard, ArcRwLockUpgradableReadGuard, ArcRwLockWriteGuard};

use super::RawRwLock;

/// A reader-writer lock whose readers do not slow each other, and which starves neither side.
///
/// It adds 16 bytes to `T`, is not poisoned by a panic, and on Linux never allocates.
/// For its methods, see [`lock_api::RwLock`].
///
/// ```
/// use breakstep::{RwLock, RwLockUpgradableReadGuard};
///
/// static NAMES: RwLock<Vec<&str>> = RwLock::new(Vec::new());
///
/// let names = NAMES.upgradable_read();
/// if !names.contains(&"ada") {
///     RwLockUpgradableReadGuard::upgrade(names).push("ada");
/// }
/// assert_eq!(*NAMES.read(), ["ada"]);
/// ```
///
/// While writes are rare, each reader marks the lock as held in a cache line of its own thread,
/// in a static table. While they are frequent, readers count themselves in the lock.
///
/// # The bound
///
/// Writers and upgradable readers wait in a queue with [the bound of `Mutex`](crate::Mutex#the-bound).
/// A writer whose turn has come keeps new readers out, and waits for those that are inside. So
/// its `hold` includes the longest read, and one `ALARM` if it misses the end of that.
///
/// A reader that is kept out retries as a thread does for a `Mutex`, and then queues. The next
/// write to end wakes every reader in the queue. One that is kept out again spins for a few
/// microseconds and queues once more, and then the next write to end lets it in. Each time, a
/// write that is just ending may miss it, so it spends at most four writes in the queue,
/// besides those of one turn.
///
/// While both sides want the lock all the time, or writers have queued behind long reads, the sides
/// take turns. In the writers' turn no write lets the queued readers in, and in the readers' turn
/// the next writer stands back, unless it has a timeout. A turn lasts from 0.4 to 4 ms, or until its
/// side stops using the lock. So a read can take one `TURN` longer, and so can a writer's `hold`.
///
/// A fair unlock lets in every waiting reader, and then the first waiting writer, before any new reader.
///
/// Readers never wait for each other, but those that count themselves retry a compare-and-swap
/// when they collide.
///
/// # Limits
///
/// - A thread that holds a read guard and reads again deadlocks if a writer has come in between.
///   `RecursiveRwLock`, in the `parking_lot` feature, allows that.
/// - While a waiter is being handed the lock, `try_write` and `try_upgradable_read` fail, although
///   there may be no guard.
/// - Reading, or downgrading an upgradable read, panics if the lock already has over a million read
///   guards, as when they are forgotten.
/// - On Linux a signal handler may call `try_read`, and drop the guard before it returns. As in
///   parking_lot, any other use of a lock there can deadlock with the code that it interrupted.
/// - On a 32-bit target, only the first 2²⁸ locks that threads read together get to use the table.
/// - Only a writer may free the lock while another thread's unlock has yet to return.
/// - The [limits of `Mutex`](crate::Mutex#limits) apply too.
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;

/// Gives up shared access to an [`RwLock`] when dropped.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;

/// Gives up exclusive access to an [`RwLock`] when dropped.
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;

/// Shared access that can become exclusive, with no writer in between. There is one at a time.
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;

/// An [`RwLockReadGuard`] narrowed to a part of the data.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;

/// An [`RwLockWriteGuard`] narrowed to a part of the data.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

#[cfg(feature = "parking_lot")]
pub use recursive::*;

#[cfg(feature = "parking_lot")]
mod recursive {
    /// An [`RwLock`](crate::RwLock) that a reader may read again while a writer waits.
    ///
    /// A reader gets in whenever there is another, so readers that overlap can starve a writer.
    ///
    /// ```
    /// let depth = breakstep::RecursiveRwLock::new(2);
    /// let outer = depth.read();
    /// assert_eq!(*depth.read(), *outer);
    /// ```
    pub type RecursiveRwLock<T> = lock_api::RwLock<RawRwLockRecursive, T>;

    /// The lock of a [`RecursiveRwLock`], without the data.
    pub type RawRwLockRecursive = super::RawRwLock<true>;

    /// Gives up shared access to a [`RecursiveRwLock`] when dropped.
    pub type RecursiveRwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLockRecursive, T>;

    /// Gives up exclusive access to a [`RecursiveRwLock`] when dropped.
    pub type RecursiveRwLockWriteGuard<'a, T> =
        lock_api::RwLockWriteGuard<'a, RawRwLockRecursive, T>;

    /// Shared access to a [`RecursiveRwLock`] that can become exclusive.
    pub type RecursiveRwLockUpgradableReadGuard<'a, T> =
        lock_api::RwLockUpgradableReadGuard<'a, RawRwLockRecursive, T>;

    /// A [`RecursiveRwLockReadGuard`] narrowed to a part of the data.
    pub type MappedRecursiveRwLockReadGuard<'a, T> =
        lock_api::MappedRwLockReadGuard<'a, RawRwLockRecursive, T>;

    /// A [`RecursiveRwLockWriteGuard`] narrowed to a part of the data.
    pub type MappedRecursiveRwLockWriteGuard<'a, T> =
        lock_api::MappedRwLockWriteGuard<'a, RawRwLockRecursive, T>;
}
