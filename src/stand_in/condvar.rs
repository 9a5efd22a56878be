//! A queue of thread ids, which a notification takes from.

use core::marker::PhantomData;
use core::num::NonZeroUsize;
use std::time::Instant;
use std::vec::Vec;

use super::mutex::{Lock, time_out};
use crate::sys::checker::{self, Monitor};

pub(crate) struct Sleepers<Real>(Monitor<Vec<NonZeroUsize>>, PhantomData<fn() -> Real>);

impl<Real> Sleepers<Real> {
    pub(crate) const fn new() -> Self {
        Self(Monitor::new(), PhantomData)
    }

    /// Returns whether it was notified.
    ///
    /// # Safety
    ///
    /// The caller holds `mutex`.
    pub(crate) unsafe fn wait_until<P>(&self, mutex: &Lock<P>, deadline: Option<Instant>) -> bool {
        let (me, mut has_joined) = (checker::thread_id(), false);
        self.0.wait_until(|queue| {
            if !core::mem::replace(&mut has_joined, true) {
                queue.push(me);
                // SAFETY: the caller's promise.
                unsafe { mutex.unlock() };
            }
            deadline.is_some() || !queue.contains(&me)
        });
        let leave = |queue: &mut Vec<_>| queue.extract_if(.., |thread| *thread == me).count() == 0;
        let is_notified = deadline.is_none() || time_out() || self.0.with(leave);
        mutex.lock();
        is_notified
    }

    #[allow(clippy::extra_unused_type_parameters, reason = "the real one needs it")]
    pub(crate) fn notify<P>(&self, at_most: usize) -> usize {
        if checker::has_failed() {
            return 0;
        }
        self.0.change(|queue| queue.drain(..at_most.min(queue.len())).count())
    }
}
