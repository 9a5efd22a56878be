//! What the blocking locks tell the features `stats`, `profile` and `deadlock_detection`.
//!
//! Without those, every type here is empty and every function does nothing.

use std::time::Instant;

#[cfg(feature = "deadlock_detection")]
use crate::deadlock::threads;
#[cfg(feature = "profile")]
use crate::profile::sampler;
use crate::stats::{Caller, Kind};
use crate::sys::atomic::AtomicU32;
use crate::sys::futex;

/// How a thread holds a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// A mutex, or a write lock.
    Exclusive,
    /// An upgradable read lock. A writer has this too while it waits for the readers to leave.
    Upgradable,
    /// A read lock.
    Shared,
}

/// What a call waits for.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "only an optional feature looks inside")]
pub(crate) enum Want<'a> {
    Mutex,
    /// The mutex of an `RwLock`, for a writer or an upgradable reader.
    Writers,
    /// The end of every read.
    Readers,
    /// A read lock. The closure returns how many readers are queued, if a writer that waits for
    /// other readers is keeping this one out.
    Read(&'a (dyn Fn() -> Option<usize> + Sync)),
    Notification,
}

impl Want<'_> {
    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Mutex => Kind::Mutex,
            Self::Writers | Self::Readers => Kind::Write,
            Self::Read(_) => Kind::Read,
            Self::Notification => Kind::Condvar,
        }
    }
}

/// One call of the user's code on one lock.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    caller: Caller,
    #[cfg(any(feature = "profile", feature = "deadlock_detection"))]
    lock: usize,
    /// Whether an outer wait is being timed already.
    #[cfg(any(feature = "profile", feature = "stats"))]
    is_inner: bool,
}

#[allow(unused_variables, reason = "each feature uses its own")]
impl Call {
    #[inline(always)]
    #[track_caller]
    pub(crate) fn on<L>(lock: &L) -> Self {
        Self {
            caller: Caller::get(),
            #[cfg(any(feature = "profile", feature = "deadlock_detection"))]
            lock: core::ptr::from_ref(lock).addr(),
            #[cfg(any(feature = "profile", feature = "stats"))]
            is_inner: false,
        }
    }

    /// The same call, for a later part of a wait that has begun.
    #[inline(always)]
    pub(crate) fn inner(self) -> Self {
        cfg_select! {
            any(feature = "profile", feature = "stats") => Self { is_inner: true, ..self },
            _ => self,
        }
    }

    /// Runs `wait` on this thread, and records it.
    #[cfg_attr(any(feature = "profile", feature = "deadlock_detection"), cold, inline(never))]
    #[cfg_attr(not(any(feature = "profile", feature = "deadlock_detection")), inline(always))]
    pub(crate) fn waits<R>(
        self,
        want: Want<'_>,
        deadline: Option<Instant>,
        wait: impl FnOnce() -> R,
    ) -> R {
        #[cfg(feature = "deadlock_detection")]
        let _listed = threads::Waiting::begin(self.lock, want, deadline.is_some(), self.caller);
        #[cfg(any(feature = "profile", feature = "stats"))]
        if self.is_inner {
            return wait();
        }
        #[cfg(feature = "profile")]
        let _sampled = sampler::Waiting::begin(self.lock, want.kind());
        self.caller.waits(want.kind(), wait)
    }

    /// Follows taking the lock.
    #[inline(always)]
    pub(crate) fn holds(self, access: Access) {
        #[cfg(feature = "deadlock_detection")]
        threads::add_hold(self.lock, access, self.caller);
    }

    /// Follows a try, and returns whether that `has_succeeded`.
    #[inline(always)]
    pub(crate) fn holds_if(self, has_succeeded: bool, access: Access) -> bool {
        if has_succeeded {
            self.holds(access);
        }
        has_succeeded
    }
}

/// Precedes releasing `lock`, or weakening the hold on it.
#[inline(always)]
#[allow(unused_variables, reason = "each feature uses its own")]
pub(crate) fn releases<L>(lock: &L, access: Access) {
    #[cfg(feature = "profile")]
    sampler::charge_holder(core::ptr::from_ref(lock).addr());
    #[cfg(feature = "deadlock_detection")]
    threads::change_hold(core::ptr::from_ref(lock).addr(), access, None);
}

/// Follows an upgrade, or precedes a downgrade.
#[inline(always)]
#[allow(unused_variables, reason = "each feature uses its own")]
pub(crate) fn changes<L>(lock: &L, from: Access, to: Access) {
    #[cfg(feature = "profile")]
    if to != Access::Exclusive {
        sampler::charge_holder(core::ptr::from_ref(lock).addr());
    }
    #[cfg(feature = "deadlock_detection")]
    threads::change_hold(core::ptr::from_ref(lock).addr(), from, Some(to));
}

/// Calls [`futex::wait`], where a deadlocked thread can be asked for its stack.
#[inline(always)]
pub(crate) fn sleep(word: &AtomicU32, expected: u32, deadline: Option<Instant>) {
    #[cfg(feature = "deadlock_detection")]
    threads::before_sleep(word);
    futex::wait(word, expected, deadline);
}
