//! The locks with default bounds, under parking_lot's names.
//!
//! They are aliases with no policy parameter, because a defaulted one would make
//! `Mutex::new(0)` ambiguous.

pub use lock_api;
pub use lock_api::WaitTimeoutResult;
#[cfg(feature = "arc_lock")]
pub use lock_api::{ArcMutexGuard, ArcReentrantMutexGuard};

pub use crate::mutex::RawThreadId;
use crate::tuned::{self, Adaptive, Fifo};

/// A starvation-free mutex that is about as fast as an unfair one, or faster.
///
/// It adds four bytes to `T`, is not poisoned by a panic, and on Linux never
/// allocates. For its methods, see [`lock_api::Mutex`].
///
/// ```
/// use breakstep::Mutex;
///
/// static HITS: Mutex<u64> = Mutex::new(0);
///
/// std::thread::scope(|scope| {
///     for _ in 0..8 {
///         scope.spawn(|| *HITS.lock() += 1);
///     }
/// });
/// assert_eq!(*HITS.lock(), 8);
/// ```
///
/// # The bound
///
/// A thread that finds the lock held spins for up to 75 µs, and may yield between its last
/// looks, 16 times at most. Then it draws a *ticket*, which is a place in a queue, and sleeps.
/// Tickets come to the front in order. Running threads may overtake the first ticket for a
/// limited time, called a *turn*. Then the lock is reserved for it. While threads are overtaking,
/// a later ticket may be woken to join them, which counts as an overtake too. With `n` tickets
/// up to and including yours:
///
/// ```text
/// overtakes ≤ n × OVERTAKES + 1                         OVERTAKES = 32,768
/// wait      ≤ n × (2 × TURN + hold + wake-up + ALARM)   TURN = ALARM = 4 ms
/// ```
///
/// A turn lasts from 10 to 400 µs. It is shorter if the queue is long, the sections are short or
/// there are many CPUs. It grows towards `TURN` only while woken threads have to wait for a CPU,
/// which leaves a reserved lock idle.
///
/// The count always holds. The time assumes that `hold` is the longest critical
/// section, that a woken thread gets a CPU and wakes up to eight others within `wake-up`,
/// and that the pace of locking is steady within a turn. If it suddenly slows, `hold` and `wake-up` can
/// count three times. Timed waits have the same bounds. [`tuned`] offers others.
///
/// `ALARM` is how long the first ticket sleeps if it misses an unlock. That takes an x86-64 CPU
/// that hides a store from the others for over 10 µs. Otherwise the term is at most
/// 200 µs, and arises only if a holder is preempted in the middle of unlocking.
///
/// While the lock is reserved, `is_locked` is `true` and `try_lock` fails,
/// although no guard exists.
///
/// # Many CPUs
///
/// Only about as many threads stay awake as keep the lock busy, and they take turns in groups
/// that share a cache. A thread that needs the lock only now and then asks them to stand aside,
/// and so seldom waits for a whole queue. On Linux, the number of CPUs and their caches are read
/// when the program is loaded. Elsewhere all CPUs count as one group.
///
/// # Limits
///
/// Waiting threads are kept in a static table, and not in the lock. This has two effects.
///
/// - Two copies of this crate, such as one in a host and one in a plugin, have a table
///   each. They must not share a lock, or one copy will fail to wake the other's threads.
/// - Each entry of the table has a small internal lock, which unrelated
///   locks can share. A real-time thread that has to wait, or to wake a waiter, can
///   therefore be held up by an ordinary thread that was preempted on another lock.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

/// Unlocks a [`Mutex`] when dropped. See [`lock_api::MutexGuard`].
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

/// A [`MutexGuard`] narrowed by `MutexGuard::map` to a part of the data.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

/// The lock of a [`Mutex`], without the data.
pub type RawMutex = tuned::RawMutex<Adaptive>;

/// A [`Mutex`] in which nobody overtakes a ticket.
///
/// Like parking_lot's, it lets threads race for a while as long as none has a
/// ticket. Once threads sleep, every unlock waits for one to wake, so under
/// contention it can be hundreds of times slower. Choose it when order matters more.
///
/// ```
/// let log = breakstep::FairMutex::new(Vec::new());
/// log.lock().push("first come, first served");
/// assert_eq!(log.into_inner().len(), 1);
/// ```
pub type FairMutex<T> = lock_api::Mutex<RawFairMutex, T>;

/// Unlocks a [`FairMutex`] when dropped.
pub type FairMutexGuard<'a, T> = lock_api::MutexGuard<'a, RawFairMutex, T>;

/// A [`FairMutexGuard`] narrowed to a part of the data.
pub type MappedFairMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawFairMutex, T>;

/// The lock of a [`FairMutex`], without the data.
pub type RawFairMutex = tuned::RawMutex<Fifo>;

/// A [`Mutex`] that its holder may lock again. Guards give shared access only.
///
/// ```
/// use std::cell::Cell;
///
/// let depth = breakstep::ReentrantMutex::new(Cell::new(0));
/// let outer = depth.lock();
/// depth.lock().set(2);
/// assert_eq!(outer.get(), 2);
/// ```
pub type ReentrantMutex<T> = lock_api::ReentrantMutex<RawMutex, RawThreadId, T>;

/// Undoes one lock of a [`ReentrantMutex`] when dropped.
pub type ReentrantMutexGuard<'a, T> = lock_api::ReentrantMutexGuard<'a, RawMutex, RawThreadId, T>;

/// A [`ReentrantMutexGuard`] narrowed to a part of the data.
pub type MappedReentrantMutexGuard<'a, T> =
    lock_api::MappedReentrantMutexGuard<'a, RawMutex, RawThreadId, T>;

/// A condition variable for [`Mutex`]. For its methods, see [`lock_api::Condvar`].
///
/// It has no spurious wake-ups, and reports exactly how many threads it notified.
/// `notify_one` picks the oldest waiter. Waiters may use different mutexes.
///
/// Threads that are notified while the mutex is held are woken in the order in which
/// they waited, one by each unlock, and `bump` or `unlock_fair` hands it to the first.
/// If the mutex is free, `notify_all` wakes eight at once, and the rest follow in that
/// way. On x86-64, once a thread has waited with a mutex, each unlock of that mutex costs one
/// more atomic operation. The [limits of `Mutex`](Mutex#limits) apply too.
///
/// ```
/// use breakstep::{Condvar, Mutex};
///
/// let (answer, ready) = (Mutex::new(None), Condvar::new());
/// std::thread::scope(|scope| {
///     scope.spawn(|| {
///         *answer.lock() = Some(42);
///         ready.notify_one();
///     });
///     let mut answer = answer.lock();
///     ready.wait_while(&mut answer, |answer| answer.is_none());
///     assert_eq!(*answer, Some(42));
/// });
/// ```
pub type Condvar = lock_api::Condvar<RawCondvar>;

/// The state of a [`Condvar`].
pub type RawCondvar = tuned::RawCondvar<Adaptive>;
