//! Finds the call sites that lose time to contention.
//!
//! With the feature `stats`, every call that has to wait for a lock, an async lock or an
//! [`Arbiter`](crate::cas::Arbiter) is recorded under the line of code that made it. A call that
//! does not wait does no more than without the feature.
//!
#![cfg_attr(feature = "stats", doc = "```")]
#![cfg_attr(not(feature = "stats"), doc = "```ignore")]
//! use breakstep::{Mutex, stats};
//! use std::time::Duration;
//!
//! let mutex = Mutex::new(());
//! let _held = mutex.lock();
//! assert!(mutex.try_lock_for(Duration::from_millis(2)).is_none());
//!
//! let snapshot = stats::snapshot();
//! assert_eq!((snapshot.sites[0].kind, snapshot.sites[0].waits), (stats::Kind::Mutex, 1));
//! println!("{snapshot}");
//! ```
//!
//! The table has the site that has lost most first:
//!
//! ```text
//! 8 threads have waited, in 2.00s.
//!  share      total      worst      waits      slept  now  for      site
//!   8.0%      1.28s     9.41ms      52113        870    3  mutex    src/cache.rs:41:31
//!   0.1%    17.02ms   212.00µs       3120          2    0  read     src/routes.rs:18:27
//! Waits for a notification, which may be idle time:
//!  23.1%      3.70s   500.11ms        204        198    2  condvar  src/pool.rs:77:22
//! ```
//!
//! A site's *share* is its total over the time of all threads that have waited anywhere, each counted
//! for the whole period. *Slept* counts the waits that went on to sleep or to queue, and *now* those
//! of them that are still going on. To see who held the lock, use the feature `profile`.
//!
//! # Limits
//!
//! - Recording takes no lock and allocates nothing, so it works inside a global allocator.
//!   [`snapshot()`] allocates.
//! - The records are a static table of about 270 KiB, with room for about 1,000 sites. Waits at any
//!   others are added up under one entry that has no location.
//! - A wait ends also by a timeout or by dropping a future. While several go on at one site, the
//!   longest is taken to be their average.
//! - Off Linux, the first period begins with the first wait.
//! - Until a wait for a lock sleeps or queues, its time is that of its pauses and yields. This
//!   leaves out its looks at the lock, so waits of under a microsecond come out too short.
//!   An arbiter's wait leaves out its first three attempts.
//! - If your own function wraps a lock, give it `#[track_caller]` to see its callers instead.
//!   `lock_api` hides the callers of `Condvar`, `ReentrantMutex` and `with_upgraded`, which count under its own lines.
//!   `sync::Condvar` and the patch for parking_lot 0.11 and 0.12 have no such limit.
//! - A wait on a `Condvar` includes getting the mutex back. Waits on an `EventCount` or a
//!   `future::Condvar` are not recorded.
//! - On `wasm32-unknown-unknown`, waits are counted, but only their pauses are timed.

mod caller;
#[cfg(feature = "stats")]
mod period;
#[cfg(feature = "stats")]
mod snapshot;
#[cfg(feature = "stats")]
mod table;
#[cfg_attr(not(feature = "stats"), path = "off.rs")]
mod wait;

#[cfg(feature = "stats")]
pub use snapshot::{Site, Snapshot, reset, snapshot};
pub(crate) use {caller::Caller, wait::Wait, wait::note_ticket};

/// What a call waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(dead_code, reason = "some belong to optional features")]
pub enum Kind {
    /// A mutex of any kind, an `ordered` lock or a `Combiner`.
    Mutex,
    /// Shared access to an `RwLock`.
    Read,
    /// Exclusive or upgradable access to an `RwLock`, or an upgrade.
    Write,
    /// An async mutex, reader-writer lock or semaphore.
    Async,
    /// An `Arbiter`, after a failed attempt or while it stands aside for another thread.
    Arbiter,
    /// A notification on a `Condvar`.
    Condvar,
}

impl Caller {
    /// Runs `wait` on this thread, and records it.
    #[cfg_attr(feature = "stats", cold, inline(never))]
    #[cfg_attr(not(feature = "stats"), inline(always))]
    pub(crate) fn waits<R>(self, kind: Kind, wait: impl FnOnce() -> R) -> R {
        Wait::begin(self, kind).during(wait)
    }
}
