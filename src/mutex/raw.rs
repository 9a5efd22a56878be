//! The `lock_api` traits, as a thin layer over the protocol.

use core::fmt;
use core::num::NonZeroUsize;
use core::time::Duration;
use std::time::Instant;

use super::Lock;
use super::policy::Policy;
use crate::probe::{self, Access, Call, Want};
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
        (want, access): (Want<'_>, Access),
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        let (call, is_free) = (Call::on(self), self.lock_at_once());
        let wait = |until| call.waits(want, until, || self.lock_contended(false, until));
        call.holds_if(is_free || wait(deadline()), access)
    }

    /// Gets the lock back for a guard that lives on.
    #[track_caller]
    pub(crate) fn lock_again(&self, (want, access): (Want<'_>, Access)) {
        let call = Call::on(self);
        call.waits(want, None, || sys::abort_on_unwind(|| self.lock()));
        call.holds(access);
    }
}

const AS_MUTEX: (Want<'_>, Access) = (Want::Mutex, Access::Exclusive);

// SAFETY: only the thread that moves the state to `HELD` gets a guard, with
// Acquire; only it moves the state on, with Release. Waiters borrow the lock,
// so when it can be moved or dropped, its queue is empty.
unsafe impl<P: Policy> lock_api::RawMutex for RawMutex<P> {
    const INIT: Self = Self(Lock::new());

    type Guard = Guard;

    #[inline]
    #[track_caller]
    fn lock(&self) -> Guard {
        self.0.lock_until(AS_MUTEX, || None);
        Guard::new()
    }

    #[inline]
    #[track_caller]
    fn try_lock(&self) -> Option<Guard> {
        Call::on(&self.0).holds_if(self.0.try_lock(), Access::Exclusive).then(Guard::new)
    }

    #[inline]
    unsafe fn unlock(&self, _: Guard) {
        probe::releases(&self.0, Access::Exclusive);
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
        probe::releases(&self.0, Access::Exclusive);
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock_fair() }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump(&self, _: &mut Guard) {
        if self.0.is_awaited() {
            // SAFETY: the caller holds the lock.
            unsafe { self.unlock_fair(Guard::new()) };
            self.0.lock_again(AS_MUTEX);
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
        self.0.lock_until(AS_MUTEX, || deadline_after(timeout)).then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn try_lock_until(&self, deadline: Instant) -> Option<Guard> {
        self.0.lock_until(AS_MUTEX, || Some(deadline)).then(Guard::new)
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
