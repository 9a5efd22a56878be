//! lock_api 0.4 has no condition variable, so this wraps the raw one.

use std::fmt;
use std::time::{Duration, Instant};

use breakstep::lock_api::{RawCondvar as _, RawCondvarTimed as _};

use crate::MutexGuard;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    pub fn timed_out(self) -> bool {
        self.0
    }
}

pub struct Condvar(breakstep::RawCondvar);

impl Condvar {
    pub const fn new() -> Self {
        Self(breakstep::RawCondvar::INIT)
    }

    #[inline]
    pub fn notify_one(&self) -> bool {
        self.0.notify_one()
    }

    #[inline]
    pub fn notify_all(&self) -> usize {
        self.0.notify_all()
    }

    #[track_caller]
    fn wait_once<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        // SAFETY: the guard shows that we hold the mutex, as we do again on return.
        unsafe {
            let (mutex, state) = (&MutexGuard::mutex(guard).raw().0, &mut Default::default());
            match deadline {
                Some(deadline) => {
                    return WaitTimeoutResult(self.0.wait_until(mutex, state, &deadline));
                }
                None => self.0.wait(mutex, state),
            }
        }
        WaitTimeoutResult(false)
    }

    #[track_caller]
    fn wait_as_long_as<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        let mut result = WaitTimeoutResult(false);
        while !result.timed_out() && condition(guard) {
            result = self.wait_once(guard, deadline);
        }
        result
    }

    #[track_caller]
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_once(guard, None);
    }

    #[track_caller]
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_once(guard, Some(deadline))
    }

    #[track_caller]
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_once(guard, Instant::now().checked_add(timeout))
    }

    #[track_caller]
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
    ) {
        self.wait_as_long_as(guard, condition, None);
    }

    #[track_caller]
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_as_long_as(guard, condition, Some(deadline))
    }

    #[track_caller]
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_as_long_as(guard, condition, Instant::now().checked_add(timeout))
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
