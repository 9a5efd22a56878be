//! One permit, given in strict order, that lets a loser run. Threads and tasks wait for it together.

use core::fmt;
use core::future::poll_fn;
use core::pin::pin;
use core::task::Poll;
use core::time::Duration;
use std::boxed::Box;

use once_cell::race::OnceBox;

use crate::future::{Acquire, Held, Permits};
use crate::sys;
use crate::tuned::Fifo;

/// Where runs that are out of retries go, to be let through one at a time in
/// order of arrival. Share one among the callers that conflict with each other,
/// and pass it to [`Retry::escalate`](super::Retry::escalate).
///
/// An operation that is running in a lane must not wait for the same lane. On Linux
/// a forked child starts with every lane empty. The
/// [limits of `Mutex`](crate::Mutex#limits) apply too.
///
/// ```
/// use breakstep::retry::{Lane, Retry, Schedule};
/// use std::time::Duration;
///
/// static LOSERS: Lane = Lane::new();
///
/// let schedule = Schedule::new(Duration::ZERO, Duration::ZERO).attempts(2);
/// let mut commits = [Err("conflict"), Err("conflict"), Ok(())].into_iter();
/// let retry = Retry::new(schedule).escalate(&LOSERS, 1);
/// assert!(retry.run(|| commits.next().unwrap(), |_| true).is_ok());
/// ```
pub struct Lane {
    permits: Permits,
    /// The lane of a forked child, in which nobody may be left to give our permit back.
    after_fork: OnceBox<Lane>,
}

/// The right to run in a lane, given up on drop.
pub(crate) type Admission<'a> = Held<&'a Permits>;

impl Lane {
    /// An empty lane.
    #[must_use]
    pub const fn new() -> Self {
        Self { permits: Permits::new::<Fifo>(1), after_fork: OnceBox::new() }
    }

    fn permits(&self) -> &Permits {
        &(0..sys::forks()).fold(self, |lane, _| lane.after_fork.get_or_init(Box::default)).permits
    }

    fn request(&self) -> Acquire<Admission<'_>> {
        Acquire::new(self.permits(), 1)
    }

    /// Returns `None` if `timeout` passes first.
    pub(crate) fn enter(&self, timeout: Option<Duration>) -> Option<Admission<'_>> {
        self.request().block_for(timeout.unwrap_or(Duration::MAX))
    }

    /// Returns `None` if `timeout` completes first.
    pub(crate) async fn enter_async(&self, timeout: Option<impl Future>) -> Option<Admission<'_>> {
        let (mut forks, mut timeout) = (sys::forks(), pin!(timeout));
        let mut entry = pin!(self.request());
        poll_fn(move |context| {
            if core::mem::replace(&mut forks, sys::forks()) != forks {
                entry.set(self.request());
            }
            match (entry.as_mut().poll(context), timeout.as_mut().as_pin_mut()) {
                (Poll::Pending, Some(timeout)) => timeout.poll(context).map(|_| None),
                (entry, _) => entry.map(Some),
            }
        })
        .await
    }
}

impl Default for Lane {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tickets = self.permits().count_tickets() + usize::from(!self.permits().has_free(1));
        f.debug_struct("Lane").field("tickets", &tickets).finish()
    }
}
