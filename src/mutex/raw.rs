//! The `lock_api` traits, as a thin layer over the protocol.

use core::fmt;
use core::num::NonZeroUsize;
use core::time::Duration;
use std::time::Instant;

use super::Lock;
use super::policy::Policy;
use crate::stats::{Caller, Kind};
use crate::sys;
use crate::wait::deadline_after;

/// Whether a guard may be sent to another thread. The protocol does not mind,
/// but a guard that is not `Send` cannot be held across `.await` by mistake.
#[cfg(feature = "send_guard")]
pub(crate) type Guard = lock_api::GuardSend;
#[cfg(not(feature = "send_guard"))]
pub(crate) type Guard = lock_api::GuardNoSend;

/// A four-byte lock with the bounds of `P` and no data, for use with `lock_api`.
///
/// `unlock` does not touch the lock after releasing it. So the next holder may free
/// it, as when the lock guards the reference count of the object that it is in.
pub struct RawMutex<P>(pub(crate) Lock<P>);

impl<P: Policy> Lock<P> {
    /// Locks on behalf of the user's code. The deadline is worked out only if there is a wait.
    #[inline]
    #[track_caller]
    pub(crate) fn lock_until(
        &self,
        kind: Kind,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        self.lock_at_once() || Caller::get().waits(kind, || self.lock_contended(false, deadline()))
    }
}

// SAFETY: only the thread that moves the state to `HELD` gets a guard, with
// Acquire; only it moves the state on, with Release. Waiters borrow the lock,
// so when it can be moved or dropped, its queue is empty.
unsafe impl<P: Policy> lock_api::RawMutex for RawMutex<P> {
    const INIT: Self = Self(Lock::new());

    type Guard = Guard;

    #[inline]
    #[track_caller]
    fn lock(&self) -> Guard {
        self.0.lock_until(Kind::Mutex, || None);
        Guard::new()
    }

    #[inline]
    fn try_lock(&self) -> Option<Guard> {
        self.0.try_lock().then(Guard::new)
    }

    #[inline]
    unsafe fn unlock(&self, _: Guard) {
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() }
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }
}

// SAFETY: as above; `bump` returns holding the lock, or aborts.
unsafe impl<P: Policy> lock_api::RawMutexFair for RawMutex<P> {
    #[inline]
    unsafe fn unlock_fair(&self, _: Guard) {
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock_fair() }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump(&self, _: &mut Guard) {
        if self.0.is_awaited() {
            // SAFETY: the caller holds the lock.
            unsafe { self.0.unlock_fair() };
            Caller::get().waits(Kind::Mutex, || sys::abort_on_unwind(|| self.0.lock()));
        }
    }
}

// SAFETY: as above.
unsafe impl<P: Policy> lock_api::RawMutexTimed for RawMutex<P> {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    #[track_caller]
    fn try_lock_for(&self, timeout: Duration) -> Option<Guard> {
        self.0.lock_until(Kind::Mutex, || deadline_after(timeout)).then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn try_lock_until(&self, deadline: Instant) -> Option<Guard> {
        self.0.lock_until(Kind::Mutex, || Some(deadline)).then(Guard::new)
    }
}

impl<P: Policy> fmt::Debug for RawMutex<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex")
            .field("locked", &self.0.is_locked())
            .field("tickets", &self.0.count_tickets())
            .finish()
    }
}

/// Tells threads apart for [`ReentrantMutex`](crate::ReentrantMutex).
#[derive(Debug)]
pub struct RawThreadId;

// SAFETY: no two living threads have the same id, and a thread keeps its own.
unsafe impl lock_api::GetThreadId for RawThreadId {
    const INIT: Self = Self;

    #[inline]
    fn nonzero_thread_id(&self) -> NonZeroUsize {
        sys::thread_id()
    }
}
