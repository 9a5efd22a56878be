//! The condition variable's protocol: a queue of tickets that notifications take from.
//!
//! A thread that is woken while its mutex is held can only wait again, and may even preempt the
//! holder. So a notifier leaves the wake-up to the mutex, which *defers* it until an unlock.
//! That also keeps notified threads in order, and lets a fair unlock hand the mutex to the first.
//! Tickets in the mutex's own queue would do all that too, but would take a turn each, which
//! makes job queues ten times slower.
//!
//! | a waiter's ticket is | which means                                                      |
//! | -------------------- | ---------------------------------------------------------------- |
//! | in the queue         | it waits, and may leave if its deadline passes                   |
//! | taken out            | it is notified, and the notifier or its mutex will wake it       |
//!
//! Invariants:
//!
//! 1. A waiter joins the queue before it unlocks the mutex, so no notification passes it by.
//! 2. Outside the latch, `waiters` is zero exactly if the queue is empty.
//! 3. Whether a wait was notified or timed out is settled under the latch. So counts are exact,
//!    and no notification is spent on a thread that reports a timeout.
//! 4. The owner of a ticket that has been taken out waits until it is woken, whatever its
//!    deadline, because the notifier is still using the ticket.

use core::iter;
use core::pin::pin;
use core::ptr::{self, NonNull};
use std::time::Instant;

use crate::mutex::{Policy, Protocol as Mutex, Waiter};
use crate::sys;
use crate::sys::atomic::{AtomicU8, Ordering::Relaxed};
use crate::ticket::{self, Left, Place, Ticket};
use crate::wait::{Awaited, CONCURRENT_WAKES, REPLY_NANOS, Spin, YIELDS_PER_SLEEP};

/// Only the first waiter spins. The others yield this often: enough to outlast one round of a
/// barrier, but too few to crowd the run queue.
const LATER_WAITER_YIELDS: u32 = 2;

/// What a ticket in a condition variable's queue carries.
struct Sleeper {
    /// The mutex to lock again, and the ticket for that. The owner sleeps on its signal.
    mutex: *const (),
    way_back: NonNull<Ticket<Waiter>>,
    deadline: Option<Instant>,
}

// SAFETY: it is constant.
unsafe impl Sync for Sleeper {}

type Queue = ticket::Queue<Sleeper>;

/// Counts the first few waiters that have timed out, but have had no CPU to leave with.
///
/// A timed wait yields once for each of them before it sleeps. When a crowd times out
/// faster than the CPUs can run it, each timer preempts the thread that does the work,
/// whereas a waiter that has yielded takes its turn after that thread.
fn count_overdue(queue: &Queue) -> u32 {
    let now = sys::now();
    let is_overdue = |ticket: &&Ticket<Sleeper>| ticket.data.deadline.is_some_and(|at| at <= now);
    queue.tickets().take(YIELDS_PER_SLEEP as usize).take_while(is_overdue).count() as u32
}

pub(crate) struct Sleepers {
    /// Roughly how many tickets are in the queue. It is written under the latch. A waiter adds to
    /// it before it unlocks the mutex, so a notifier that has held the mutex since will see that.
    waiters: AtomicU8,
}

impl Sleepers {
    pub(super) const fn new() -> Self {
        Self { waiters: AtomicU8::new(0) }
    }

    /// Upholds invariant 2 after `count` tickets have left `queue`.
    #[inline]
    fn note_left(&self, queue: &Queue, count: usize) {
        let left = usize::from(self.waiters.load(Relaxed)).saturating_sub(count).max(1);
        self.waiters.store(queue.head().map_or(0, |_| left as u8), Relaxed);
    }

    /// Returns whether it was notified.
    ///
    /// # Safety
    ///
    /// The caller holds `mutex`.
    pub(super) unsafe fn wait_until<P: Policy>(
        &self,
        mutex: &Mutex<P>,
        deadline: Option<Instant>,
    ) -> bool {
        mutex.allow_deferring();
        // Every path below waits until the notifier is done with both, and none can panic.
        let way_back = pin!(Place::new(Waiter::deferred()));
        let (way_back, mut queue) = (way_back.into_ref(), Queue::of(self));
        let place = pin!(Place::new(Sleeper {
            mutex: ptr::from_ref(mutex).cast(),
            way_back: NonNull::from(&**way_back),
            deadline,
        }));
        let (place, signal) = (place.into_ref(), &way_back.signal);
        let is_first = place.join(&mut queue);
        let waiters = if is_first { 1 } else { self.waiters.load(Relaxed).saturating_add(1) };
        self.waiters.store(waiters, Relaxed);
        let overdue = if deadline.is_some() && !is_first { count_overdue(&queue) } else { 0 };
        drop(queue);
        // SAFETY: the caller's promise.
        unsafe { mutex.unlock() };

        let spin = match (is_first, overdue) {
            (true, _) => Spin::new(Awaited::Notification, REPLY_NANOS, YIELDS_PER_SLEEP),
            (_, 0) => Spin::new(Awaited::Notification, 0, LATER_WAITER_YIELDS).among(waiters),
            _ => Spin::always(0).yields(overdue),
        };
        if !signal.spin_and_wait(spin, deadline) {
            let mut queue = Queue::of(self);
            // Only a notification takes the ticket out.
            if place.leave(&mut queue) != Left::Out {
                self.note_left(&queue, 1);
                drop(queue);
                mutex.lock();
                return false;
            }
            drop(queue);
            signal.wait(None);
        }

        // SAFETY: only a notification leads to a wake-up, once it has taken the ticket out.
        unsafe {
            place.note_moved_to(None);
            mutex.relock(way_back);
        }
        true
    }

    #[inline]
    pub(super) fn notify<P: Policy>(&self, at_most: usize) -> usize {
        if self.waiters.load(Relaxed) > 0 { self.notify_waiters::<P>(at_most) } else { 0 }
    }

    #[cold]
    fn notify_waiters<P: Policy>(&self, at_most: usize) -> usize {
        let mut queue = Queue::of(self);
        // SAFETY: once notified, an owner waits to be woken.
        let mut tickets = unsafe { queue.take_out(at_most) }.peekable();
        let count = tickets.len();
        self.note_left(&queue, count);
        drop(queue);

        // SAFETY: nobody else will wake these tickets, so until we pass one on, its owner
        // keeps it and its mutex alive.
        unsafe {
            let mutex_of = |ticket: &NonNull<Ticket<Sleeper>>| ticket.as_ref().data.mutex;
            while let Some(address) = tickets.peek().map(mutex_of) {
                let same_mutex = iter::from_fn(|| tickets.next_if(|it| mutex_of(it) == address));
                pass_on(address.cast::<Mutex<P>>(), same_mutex.map(|it| it.as_ref().data.way_back));
            }
        }
        count
    }
}

/// Wakes the owners of `tickets`, or has their mutex do so.
///
/// # Safety
///
/// As for [`Mutex::defer`]. Each owner keeps the mutex alive until it is woken.
unsafe fn pass_on<P: Policy>(
    mutex: *const Mutex<P>,
    tickets: impl Iterator<Item = NonNull<Ticket<Waiter>>>,
) {
    let (mut tickets, mut woken_now) = (tickets.peekable(), [None; CONCURRENT_WAKES]);
    // SAFETY: the caller's promise.
    unsafe {
        // With the mutex free there is no order to keep, and waking one thread at a time
        // would leave CPUs idle while each starts.
        if !(*mutex).is_locked() {
            woken_now.fill_with(|| tickets.next());
        }
        if tickets.peek().is_some() {
            (*mutex).defer(tickets, woken_now[0].is_some());
        }
        woken_now.into_iter().flatten().for_each(|ticket| ticket::wake(ticket));
    }
}
