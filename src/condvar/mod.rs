//! The `lock_api` traits of the condition variable, as a thin layer over the protocol.

mod protocol;

use core::fmt;
use core::marker::PhantomData;
use core::time::Duration;
use std::time::Instant;

use crate::mutex::{Guard, Policy, RawMutex};
use crate::probe::{self, Access, Call, Want};
use crate::sys::abort_on_unwind;
use crate::wait;

type Sleepers = crate::stand_in::Sleepers<protocol::Sleepers>;

/// A one-byte condition variable for mutexes with the policy `P`, for use with
/// `lock_api`. It has no spurious wake-ups.
pub struct RawCondvar<P>(Sleepers, PhantomData<fn() -> P>);

impl<P: Policy> RawCondvar<P> {
    /// Returns whether it was notified.
    ///
    /// # Safety
    ///
    /// The caller holds `mutex`.
    #[track_caller]
    pub(crate) unsafe fn wait_with(&self, mutex: &RawMutex<P>, deadline: Option<Instant>) -> bool {
        probe::releases(&mutex.0, Access::Exclusive);
        // SAFETY: the caller's promise.
        let wait = || abort_on_unwind(|| unsafe { self.0.wait_until(&mutex.0, deadline) });
        let is_notified = Call::on(self).waits(Want::Notification, deadline, wait);
        Call::on(&mutex.0).holds(Access::Exclusive);
        is_notified
    }
}

// SAFETY: a waiter is in the queue before it unlocks, and holds the mutex again
// on every return. Guards carry no state, and a panic aborts.
unsafe impl<P: Policy> lock_api::RawCondvar for RawCondvar<P> {
    const INIT: Self = Self(Sleepers::new(), PhantomData);

    type RawMutex = RawMutex<P>;

    #[track_caller]
    unsafe fn wait(&self, mutex: &RawMutex<P>, _: &mut Guard) {
        // SAFETY: the caller holds the mutex.
        unsafe { self.wait_with(mutex, None) };
    }

    #[inline]
    fn notify_one(&self) -> bool {
        self.0.notify::<P>(1) == 1
    }

    #[inline]
    fn notify_all(&self) -> usize {
        self.0.notify::<P>(usize::MAX)
    }
}

// SAFETY: as above.
unsafe impl<P: Policy> lock_api::RawCondvarTimed for RawCondvar<P> {
    fn checked_duration_to_instant(timeout: &Duration) -> Option<Instant> {
        wait::deadline_after(*timeout)
    }

    #[track_caller]
    unsafe fn wait_until(&self, mutex: &RawMutex<P>, _: &mut Guard, deadline: &Instant) -> bool {
        // SAFETY: the caller holds the mutex.
        !unsafe { self.wait_with(mutex, Some(*deadline)) }
    }
}

impl<P> fmt::Debug for RawCondvar<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawCondvar").finish_non_exhaustive()
    }
}
