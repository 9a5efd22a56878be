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
//!      total      worst      waits    tickets  for      site
//!      1.28s     9.41ms      52113        870  mutex    src/cache.rs:41:31
//!    17.02ms   212.00µs       3120          2  read     src/routes.rs:18:27
//! ```
//!
//! # Limits
//!
//! - Recording takes no lock and allocates nothing, so it works inside a global allocator.
//!   [`snapshot()`] allocates.
//! - The records are a static table of 138 KiB, with room for about 1,000 sites. Waits at any
//!   others are added up under one entry that has no location.
//! - A wait is counted when it begins, and its time is added when it ends, also by a timeout or
//!   by dropping a future.
//! - Until a wait for a lock draws a ticket, its time is that of its pauses and yields. This
//!   leaves out its looks at the lock, so waits of under a microsecond come out too short.
//!   An arbiter's wait leaves out its first three attempts.
//! - If your own function wraps a lock, give it `#[track_caller]` to see its callers instead.
//!   `lock_api` hides the callers of `ReentrantMutex` and `with_upgraded`, which count under its own lines.
//! - Waiting on a `Condvar` or an `EventCount` is not contention, and is not recorded. Nor is a
//!   condition variable's wait to get its mutex back.
//! - On `wasm32-unknown-unknown`, waits are counted, but only their pauses are timed.

#[cfg(feature = "stats")]
mod snapshot;
#[cfg(feature = "stats")]
mod table;
#[cfg_attr(not(feature = "stats"), path = "off.rs")]
mod wait;

#[cfg(feature = "stats")]
pub use snapshot::{Site, Snapshot, reset, snapshot};
pub(crate) use wait::{Caller, Wait, note_ticket};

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
}

impl Caller {
    /// Runs `wait` on this thread, and records it.
    #[cfg_attr(feature = "stats", cold, inline(never))]
    #[cfg_attr(not(feature = "stats"), inline(always))]
    pub(crate) fn waits<R>(self, kind: Kind, wait: impl FnOnce() -> R) -> R {
        Wait::begin(self, kind).during(wait)
    }
}
