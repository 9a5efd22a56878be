//! A FIFO line whose head is the one loser that may run. Threads and tasks wait
//! in it together.

use core::fmt;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Poll, Waker};
use core::time::Duration;
use std::boxed::Box;

use crate::sys;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::ticket::{self, Line, Place, Spin, ThreadOrTask};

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
    /// The key of its line, or zero before first use. The address would not do, as a
    /// leaked future leaves its ticket behind for the next lane at that address.
    key: AtomicUsize,
}

struct Loser;

ticket::lines!(Loser, woken by ThreadOrTask);

/// A place in a lane, given up on drop.
pub(crate) struct Turn<'a> {
    lane: &'a Lane,
    place: Pin<Box<Place<Loser>>>,
}

impl Lane {
    /// An empty lane.
    #[must_use]
    pub const fn new() -> Self {
        Self { key: AtomicUsize::new(0) }
    }

    fn line(&self) -> Line<Loser> {
        if self.key.load(Relaxed) == 0 {
            let new = sys::next_sequence_number() as usize;
            let _ = self.key.compare_exchange(0, new, Relaxed, Relaxed);
        }
        Line::open(self.key.load(Relaxed))
    }

    pub(crate) fn join(&self) -> Turn<'_> {
        let place = Box::pin(Place::new(Loser));
        place.as_ref().join(&mut self.line());
        Turn { lane: self, place }
    }
}

impl Turn<'_> {
    /// Returns whether the turn came within `timeout`.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> bool {
        let deadline = timeout.and_then(ticket::deadline_after);
        let is_head = self.lane.line().is_head(&self.place);
        is_head || self.place.signal.thread.wait(Spin::NONE, deadline)
    }

    /// Returns whether the turn came before `timeout` completed.
    pub(crate) async fn wait_async(&mut self, timeout: Option<impl Future>) -> bool {
        let mut timeout = pin!(timeout);
        poll_fn(move |context| {
            if self.is_head_or_notifies(context.waker().clone()) {
                return Poll::Ready(true);
            }
            timeout
                .as_mut()
                .as_pin_mut()
                .map_or(Poll::Pending, |timeout| timeout.poll(context).map(|_| false))
        })
        .await
    }

    fn is_head_or_notifies(&mut self, waker: Waker) -> bool {
        let mut line = self.lane.line();
        if !self.place.has_joined() {
            self.place.as_ref().join(&mut line); // A fork has emptied the line.
        }
        let _old = line.replace_waker(&self.place, waker);
        let is_head = line.is_head(&self.place);
        drop(line);
        is_head
    }
}

impl Default for Lane {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tickets = self.line().tickets().count();
        f.debug_struct("Lane").field("tickets", &tickets).finish()
    }
}
