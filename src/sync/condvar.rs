use core::fmt;
use core::panic::{RefUnwindSafe, UnwindSafe};
use core::time::Duration;
use std::sync::{LockResult, PoisonError};
use std::time::Instant;

use lock_api::RawCondvar as _;

use super::MutexGuard;
use crate::RawCondvar;
use crate::wait::{deadline_after, has_passed};

/// A [`crate::Condvar`] with the interface of [`std::sync::Condvar`].
///
/// Each wait unlocks the mutex, and has locked it again when it returns. If the mutex is poisoned
/// by then, the result is in the error.
pub struct Condvar(RawCondvar);

/// Says whether a wait on a [`Condvar`] ended because its time was up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time was up.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    /// Makes a condition variable with no waiters.
    #[must_use]
    pub const fn new() -> Self {
        Self(RawCondvar::INIT)
    }

    /// Wakes the thread that has waited longest, if there is one.
    #[inline]
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Wakes every thread that is waiting.
    #[inline]
    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    /// Waits for a notification.
    #[track_caller]
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        // SAFETY: as in `wait_until`.
        unsafe { self.0.wait_with(guard.raw(), None) };
        guard.poison().check(guard)
    }

    /// Waits for as long as `condition` returns `true`.
    #[track_caller]
    pub fn wait_while<'a, T, F: FnMut(&mut T) -> bool>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: F,
    ) -> LockResult<MutexGuard<'a, T>> {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// Waits for a notification, or until `timeout` has passed.
    #[track_caller]
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        self.wait_until(guard, deadline_after(timeout))
    }

    /// Waits for as long as `condition` returns `true`. It times out only if that is still so
    /// once `timeout` has passed.
    #[track_caller]
    pub fn wait_timeout_while<'a, T, F: FnMut(&mut T) -> bool>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let deadline = deadline_after(timeout);
        let mut is_late = has_passed(deadline);
        while condition(&mut guard) {
            if is_late {
                return Ok((guard, WaitTimeoutResult(true)));
            }
            (guard, WaitTimeoutResult(is_late)) = self.wait_until(guard, deadline)?;
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// Like [`wait_timeout`](Self::wait_timeout), but the flag is `false` if it timed out.
    #[deprecated = "use `wait_timeout`, as in std"]
    #[track_caller]
    pub fn wait_timeout_ms<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        millis: u32,
    ) -> LockResult<(MutexGuard<'a, T>, bool)> {
        let result = self.wait_timeout(guard, Duration::from_millis(millis.into()));
        let (guard, result) = result.unwrap_or_else(PoisonError::into_inner);
        guard.poison().check((guard, !result.timed_out()))
    }

    #[track_caller]
    fn wait_until<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        // SAFETY: the guard shows that we hold the mutex, as we do again on return.
        let is_notified = unsafe { self.0.wait_with(guard.raw(), deadline) };
        guard.poison().check((guard, WaitTimeoutResult(!is_notified)))
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl UnwindSafe for Condvar {}
impl RefUnwindSafe for Condvar {}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
