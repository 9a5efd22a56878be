//! A FIFO line whose head is the one loser that may run. Threads and tasks wait
//! in it together.

use core::fmt;
use core::future::poll_fn;
use core::pin::pin;
use core::ptr::NonNull;
use core::task::{Poll, Waker};
use core::time::Duration;
use std::boxed::Box;

use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::{self, UnsafeCell};
use crate::ticket::{self, Line, Spin, Ticket};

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

ticket::lines!(fn line_at() -> Line<TaskWaker>);

/// The latch guards it. No waker is cloned, woken or dropped under the latch.
struct TaskWaker(UnsafeCell<Option<Waker>>);

// SAFETY: see above.
unsafe impl Sync for TaskWaker {}

impl TaskWaker {
    /// # Safety
    ///
    /// The caller holds the latch.
    unsafe fn replace(&self, waker: Option<Waker>) -> Option<Waker> {
        // SAFETY: the caller's promise.
        self.0.with_mut(|slot| unsafe { slot.replace(waker) })
    }
}

/// A place in a lane, given up on drop.
pub(crate) struct Turn<'a> {
    lane: &'a Lane,
    /// Boxed, because a future can be moved, or leaked with its ticket in line.
    ticket: NonNull<Ticket<TaskWaker>>,
    /// If this has changed, the line has forgotten the ticket.
    forks: u32,
}

// SAFETY: a ticket belongs to no thread, and only `&mut self` waits on its signal.
unsafe impl Send for Turn<'_> {}

impl Lane {
    /// An empty lane.
    #[must_use]
    pub const fn new() -> Self {
        Self { key: AtomicUsize::new(0) }
    }

    fn line(&self) -> Line<'static, TaskWaker> {
        if self.key.load(Relaxed) == 0 {
            let new = sys::next_sequence_number() as usize;
            let _ = self.key.compare_exchange(0, new, Relaxed, Relaxed);
        }
        line_at(self.key.load(Relaxed))
    }

    pub(crate) fn join(&self) -> Turn<'_> {
        let ticket = Box::leak(Box::new(Ticket::new(TaskWaker(UnsafeCell::new(None))))).into();
        // SAFETY: it is new, and `Turn` removes it before freeing it.
        unsafe { self.line().push(ticket) };
        Turn { lane: self, ticket, forks: sys::forks() }
    }
}

impl Turn<'_> {
    fn ticket(&self) -> &Ticket<TaskWaker> {
        // SAFETY: it lives until we are dropped.
        unsafe { self.ticket.as_ref() }
    }

    /// Returns whether the turn came within `timeout`.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> bool {
        let deadline = timeout.and_then(|timeout| sys::now().checked_add(timeout));
        let is_head = self.lane.line().is_head(self.ticket());
        is_head || self.ticket().signal.wait(Spin::NONE, deadline)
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
        if self.forks != sys::forks() {
            *self = self.lane.join();
        }
        let line = self.lane.line();
        // SAFETY: we hold the latch.
        let _old = unsafe { self.ticket().data.replace(Some(waker)) };
        let is_head = line.is_head(self.ticket());
        drop(line);
        is_head
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = self.lane.line();
        // SAFETY: `join` put it in this line, and no fork has emptied that.
        let was_head = self.forks == sys::forks() && unsafe { line.remove(self.ticket()) };
        let task = line.head().filter(|_| was_head).and_then(|next| {
            line.wake(next);
            // SAFETY: we hold the latch.
            unsafe { next.data.replace(None) }
        });
        drop(line);
        // SAFETY: it came from a box, and is in no line now.
        drop(unsafe { Box::from_raw(self.ticket.as_ptr()) });
        if let Some(task) = task {
            task.wake();
        }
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
