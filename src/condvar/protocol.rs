//! The condition variable's protocol: a queue of tickets that notifications take from.
//!
//! | a waiter's ticket is | which means                                                      |
//! | -------------------- | ---------------------------------------------------------------- |
//! | in the queue          | it waits, and may leave if its deadline passes                   |
//! | taken out            | it is notified, and the notifier is passing it on to its mutex   |
//! | with the mutex       | it is woken in its order, as `mutex/notified.rs` describes       |
//!
//! Invariants:
//!
//! 1. A waiter joins the queue before it unlocks the mutex, so no notification passes it by.
//! 2. Outside the latch, `has_waiters` is set exactly if the queue has a ticket.
//! 3. Whether a wait was notified or timed out is settled under the latch. So counts are exact,
//!    and no notification is spent on a thread that reports a timeout.
//! 4. The owner of a ticket that has been taken out waits until it is woken, whatever its
//!    deadline, because the notifier is still using the ticket.

use core::iter;
use core::pin::pin;
use core::ptr::{self, NonNull};
use std::time::Instant;

use crate::mutex::{Lock, Policy, Role, Waiter};
use crate::sys;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::ticket::{self, Left, Place, Queue, Spin, Ticket, has_passed};

/// How long the first waiter spins. A reply from a running thread usually takes
/// less, and then neither side makes a system call.
const SPIN_NANOS: u64 = 4_000;
/// The others only yield: enough to outlast one round of a barrier, but too few
/// to crowd the run queue.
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

ticket::queues!(Sleeper, woken by ());

/// Counts the first few waiters that have timed out, but have had no CPU to leave with.
///
/// A timed wait yields once for each of them before it sleeps. When a crowd times out
/// faster than the CPUs can run it, each timer preempts the thread that does the work,
/// whereas a waiter that has yielded takes its turn after that thread.
fn count_overdue(queue: &Queue<Sleeper>) -> usize {
    let now = sys::now();
    let is_overdue = |ticket: &&Ticket<Sleeper>| ticket.data.deadline.is_some_and(|at| at <= now);
    queue.tickets().take(ticket::YIELDS_PER_SLEEP as usize).take_while(is_overdue).count()
}

pub(super) struct Sleepers {
    /// Written under the latch. A waiter sets it before it unlocks the mutex, so
    /// a notifier that has held the mutex since will see it.
    has_waiters: AtomicBool,
}

impl Sleepers {
    pub(super) const fn new() -> Self {
        Self { has_waiters: AtomicBool::new(false) }
    }

    /// Returns whether it was notified.
    ///
    /// # Safety
    ///
    /// The caller holds `mutex`.
    pub(super) unsafe fn wait_until<P: Policy>(
        &self,
        mutex: &Lock<P>,
        deadline: Option<Instant>,
    ) -> bool {
        // Every path below waits until the notifier is done with both, and none can panic.
        let way_back = pin!(Place::new(Waiter::new(Role::Plain)));
        let (way_back, mut queue) = (way_back.into_ref(), Queue::of(self));
        let place = pin!(Place::new(Sleeper {
            mutex: ptr::from_ref(mutex).cast(),
            way_back: NonNull::from(&**way_back),
            deadline,
        }));
        let (place, signal) = (place.into_ref(), &way_back.signal);
        let is_first = place.join(&mut queue);
        self.has_waiters.store(true, Relaxed);
        let overdue = if deadline.is_some() && !is_first { count_overdue(&queue) } else { 0 };
        drop(queue);
        // SAFETY: the caller's promise.
        unsafe { mutex.unlock() };

        for _ in (0..overdue).take_while(|_| !signal.is_raised() && !has_passed(deadline)) {
            sys::yield_now();
        }
        let spin = if is_first {
            Spin::up_to(SPIN_NANOS).then_yield(ticket::YIELDS_PER_SLEEP)
        } else {
            Spin::NONE.then_yield(LATER_WAITER_YIELDS)
        };
        if !signal.wait(spin, deadline) {
            let mut queue = Queue::of(self);
            // Only a notification takes the ticket out.
            if place.leave(&mut queue) != Left::Out {
                self.has_waiters.store(queue.head().is_some(), Relaxed);
                drop(queue);
                mutex.lock();
                return false;
            }
            drop(queue);
            signal.wait(Spin::NONE, None);
        }

        // SAFETY: only a notification raises the signal, once it has taken the ticket out.
        unsafe {
            place.note_moved_to(None);
            mutex.relock(way_back);
        }
        true
    }

    #[inline]
    pub(super) fn notify<P: Policy>(&self, at_most: usize) -> usize {
        if self.has_waiters.load(Relaxed) { self.notify_waiters::<P>(at_most) } else { 0 }
    }

    #[cold]
    fn notify_waiters<P: Policy>(&self, at_most: usize) -> usize {
        let mut queue = Queue::<Sleeper>::of(self);
        // SAFETY: once notified, an owner waits to be woken.
        let tickets = unsafe { queue.take_out(at_most, |_| true) };
        let count = tickets.len();
        self.has_waiters.store(queue.head().is_some(), Relaxed);
        drop(queue);

        // SAFETY: nobody else will wake these tickets, so until we pass one on, its owner
        // keeps it and its mutex alive.
        unsafe {
            let mutex_of = |ticket: &NonNull<Ticket<Sleeper>>| ticket.as_ref().data.mutex;
            let mut tickets = tickets.peekable();
            while let Some(ticket) = tickets.next() {
                let address = mutex_of(&ticket);
                let mutex = &*address.cast::<Lock<P>>();
                let more = iter::from_fn(|| tickets.next_if(|it| mutex_of(it) == address));
                mutex.expect(iter::once(ticket).chain(more).map(|it| it.as_ref().data.way_back));
            }
        }
        count
    }
}
