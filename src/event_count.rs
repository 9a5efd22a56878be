//! The event count: a queue of tickets for those who wait until a condition holds.
//!
//! | the ticket is | which means                                                   |
//! | ------------- | ------------------------------------------------------------- |
//! | in no queue   | its owner is looking at the condition                         |
//! | in the queue  | its owner looks once more, and then sleeps                    |
//! | taken out     | it has been notified, and its owner owes the condition a look |
//!
//! Invariants:
//!
//! 1. Outside the latch, `head` is the address of the first ticket, or zero if the queue is empty.
//! 2. A waiter joins the queue, fences, and looks at the condition. A notifier changes the
//!    condition, fences, and loads `head`. So at least one sees the other.
//! 3. A notified waiter looks at the condition after it has seen its ticket taken out. If it
//!    ends without that look, it passes the notification on.

use core::fmt;
use core::future::poll_fn;
use core::pin::{Pin, pin};
use core::task::{Poll, Waker};
use core::time::Duration;
use std::time::Instant;

use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::sys::atomic::{AtomicUsize, fence};
use crate::sys::{self, Checkpoint};
use crate::ticket::{self, Left, Place};
use crate::wait::{Awaited, REPLY_NANOS, Spin, YIELDS_PER_SLEEP, deadline_after, has_passed};

struct Listener;

type Queue = ticket::Queue<Listener>;

/// Lets threads and tasks sleep until a condition holds, with no lock around the condition.
///
/// It is to a lock-free structure what a condition variable is to a mutex. Whoever changes
/// the structure then notifies, and no wake-up is lost, whatever orderings the structure uses.
/// Notifying nobody costs one fence and one load. On Linux nothing allocates.
///
/// A waiter gives a closure that returns `Some` once the condition holds, such as an attempt
/// to pop. It is called any number of times, and under no lock.
///
/// ```
/// use breakstep::EventCount;
/// use crossbeam_queue::SegQueue;
///
/// let (jobs, has_jobs) = (SegQueue::new(), EventCount::new());
/// std::thread::scope(|scope| {
///     scope.spawn(|| {
///         jobs.push(42);
///         has_jobs.notify_one();
///     });
///     assert_eq!(has_jobs.wait(|| jobs.pop()), 42);
/// });
/// ```
///
/// # When `notify_one` is enough
///
/// One call for each item is enough if any woken waiter can then take an item, as above. It is not
/// if an item can be *announced before it can be taken*. In a ring whose producers claim slots in order
/// but fill them in any order, the second slot may be filled first. The waiter that is woken for it finds
/// the first still empty, and sleeps again. When that is filled, one waiter is woken for two items.
///
/// So there, a waiter that has taken an item passes a wake-up on if another may be ready. That costs
/// one fence when nobody is waiting. If waiters wait for different things, use `notify_all`.
///
/// ```
/// use breakstep::EventCount;
/// use crossbeam_queue::ArrayQueue;
///
/// fn pop<T>(ring: &ArrayQueue<T>, has_items: &EventCount) -> T {
///     let item = has_items.wait(|| ring.pop());
///     if !ring.is_empty() {
///         has_items.notify_one();
///     }
///     item
/// }
///
/// let ring = ArrayQueue::new(4);
/// ring.push(7).unwrap();
/// assert_eq!(pop(&ring, &EventCount::new()), 7);
/// ```
///
/// # Order
///
/// Sleepers are woken oldest first, but a running thread may get what one was woken for, and
/// that one then goes to the back. The [limits of `Mutex`](crate::Mutex#limits) apply too.
#[derive(Default)]
pub struct EventCount {
    /// Written under the latch.
    head: AtomicUsize,
    checkpoint: Checkpoint,
}

impl EventCount {
    /// An event count with no waiters.
    #[must_use]
    pub const fn new() -> Self {
        Self { head: AtomicUsize::new(0), checkpoint: Checkpoint::new() }
    }

    /// Blocks until `condition` returns `Some`. Before each sleep it spins for a few
    /// microseconds and yields a few times, unless that has lately been in vain for this thread.
    #[inline]
    pub fn wait<R>(&self, mut condition: impl FnMut() -> Option<R>) -> R {
        condition().or_else(|| self.block(None, condition)).expect("there is no deadline")
    }

    /// Like [`wait`](Self::wait), but returns `None` if the condition does not hold once
    /// `timeout` has passed. With zero it only looks, and with `Duration::MAX` it waits for ever.
    #[inline]
    pub fn wait_for<R>(
        &self,
        timeout: Duration,
        mut condition: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        let block = |condition| self.block(deadline_after(timeout), condition);
        condition().or_else(|| if timeout.is_zero() { None } else { block(condition) })
    }

    /// Like [`wait_for`](Self::wait_for), with a deadline.
    #[inline]
    pub fn wait_until<R>(
        &self,
        deadline: Instant,
        mut condition: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        condition().or_else(|| self.block(Some(deadline), condition))
    }

    /// Like [`wait`](Self::wait), for a task on any executor. It does not spin, because a switch
    /// to another task costs less. If it is dropped after being notified, it notifies
    /// the next waiter.
    ///
    /// ```
    /// use breakstep::EventCount;
    /// use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    ///
    /// let (is_ready, changed) = (AtomicBool::new(false), EventCount::new());
    /// let wait = changed.wait_async(|| is_ready.load(Relaxed).then_some(()));
    /// smol::block_on(smol::future::zip(wait, async {
    ///     is_ready.store(true, Relaxed);
    ///     changed.notify_all();
    /// }));
    /// ```
    #[inline]
    pub async fn wait_async<R>(&self, mut condition: impl FnMut() -> Option<R>) -> R {
        if let Some(result) = condition() {
            return result;
        }
        let mut waiter = pin!(Waiter::new(self));
        poll_fn(move |context| {
            let waiter = waiter.as_mut().into_ref();
            let result = if waiter.take_notification() { condition() } else { None };
            let result = result.or_else(|| {
                waiter.join(Some(context.waker().clone()));
                condition()
            });
            result.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    #[cold]
    fn block<R>(
        &self,
        deadline: Option<Instant>,
        mut condition: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        let waiter = pin!(Waiter::new(self));
        let waiter = waiter.into_ref();
        // Without a clock every deadline has passed, but a waiter must be able to take a notification.
        let (mut must_wait, mut result) = (!sys::HAS_CLOCK, None);
        let mut is_met = || {
            result = condition();
            result.is_some()
        };
        while core::mem::take(&mut must_wait) || !has_passed(deadline) {
            let spin = Spin::new(Awaited::Notification, REPLY_NANOS, YIELDS_PER_SLEEP);
            if spin.until(deadline, &mut is_met) {
                break;
            }
            waiter.join(None);
            if is_met() {
                break;
            }
            waiter.place.signal.wait(deadline);
            waiter.leave();
            if is_met() {
                break;
            }
        }
        result
    }

    /// Wakes the waiter that has slept longest, and returns whether there was one. Call it
    /// after each change that lets one waiter go on, if it does not matter which.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.has_waiters() && self.notify(1) == 1
    }

    /// Wakes every waiter, and returns how many were asleep or about to be.
    #[inline]
    pub fn notify_all(&self) -> usize {
        if self.has_waiters() { self.notify(usize::MAX) } else { 0 }
    }

    #[inline]
    fn has_waiters(&self) -> bool {
        self.checkpoint.pass();
        fence(SeqCst); // Invariant 2.
        self.head.load(Relaxed) != 0
    }

    #[cold]
    fn notify(&self, at_most: usize) -> usize {
        let mut queue = self.queue();
        // Those who join meanwhile have seen the change, and must not keep us here.
        let (wanted, mut woken) = (queue.tickets().take(at_most).count(), 0);
        queue.wake_in_steps(|queue| {
            let Some(head) = queue.head() else { return true };
            queue.wake_task_or_thread(head);
            queue.pop();
            self.note_head(queue);
            woken += 1;
            woken >= wanted
        });
        woken
    }

    /// Opens the queue, and restores invariant 1 if a leak or a fork has broken it.
    #[inline(always)]
    fn queue(&self) -> Queue {
        self.checkpoint.pass();
        let mut queue = Queue::of(self);
        if queue.forget_leaked(self.head.load(Relaxed)) {
            self.head.store(0, Relaxed);
        }
        queue
    }

    /// Follows a change to `queue`.
    fn note_head(&self, queue: &Queue) {
        self.head.store(queue.head_address(), Relaxed);
    }
}

/// One wait. Dropping it upholds invariant 3.
pub(crate) struct Waiter<'a> {
    event: &'a EventCount,
    place: Place<Listener>,
}

// SAFETY: only the owner of the future that contains it can reach it.
unsafe impl Sync for Waiter<'_> {}

impl<'a> Waiter<'a> {
    pub(crate) fn new(event: &'a EventCount) -> Self {
        Self { event, place: Place::new(Listener) }
    }

    fn place(self: Pin<&Self>) -> Pin<&Place<Listener>> {
        // SAFETY: the place is never moved out.
        unsafe { self.map_unchecked(|waiter| &waiter.place) }
    }

    /// Joins the queue unless it is there, to be woken through `waker` or else as a thread.
    fn join(self: Pin<&Self>, waker: Option<Waker>) {
        self.stay_in(self.event.queue(), waker);
        fence(SeqCst); // Invariant 2.
    }

    fn stay_in(self: Pin<&Self>, mut queue: Queue, waker: Option<Waker>) {
        let place = self.place();
        if !place.is_in(&queue) {
            place.leave(&mut queue);
            place.join(&mut queue);
            self.event.note_head(&queue);
        }
        let _old_waker = waker.and_then(|waker| queue.replace_waker(&place, waker));
        drop(queue);
    }

    /// Joins the queue at its first call, and is ready once it has been notified. It has no fence,
    /// so a lock must order it with the notifier.
    #[allow(dead_code, reason = "only an optional feature needs it")]
    pub(crate) fn poll_notified(self: Pin<&Self>, waker: &Waker) -> Poll<()> {
        let (waker, queue) = (waker.clone(), self.event.queue());
        if self.place.has_joined() && !self.place.is_in(&queue) {
            drop(queue); // Dropping a waker runs the user's code.
            return Poll::Ready(());
        }
        self.stay_in(queue, Some(waker));
        Poll::Pending
    }

    /// Returns whether it has been notified. If not, it keeps its place.
    pub(crate) fn take_notification(&self) -> bool {
        self.place.has_joined() && {
            let mut queue = self.event.queue();
            !self.place.is_in(&queue) && self.place.leave(&mut queue) == Left::Out
        }
    }

    /// Leaves the queue, and returns whether it had been notified.
    fn leave(&self) -> bool {
        let mut queue = self.event.queue();
        let was_notified = self.place.leave(&mut queue) == Left::Out;
        if !was_notified {
            self.event.note_head(&queue);
        }
        was_notified
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.place.has_joined() && self.leave() {
            self.event.notify(1);
        }
    }
}

impl fmt::Debug for EventCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiters = self.queue().tickets().count();
        f.debug_struct("EventCount").field("waiters", &waiters).finish()
    }
}
