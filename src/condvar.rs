//! The condition variable: a line of tickets that notifications take from.
//!
//! A notification takes tickets out of the line and passes them to their mutex, which
//! lets them back in: see `mutex/notified.rs`.
//!
//! Whether a wait was notified or timed out is settled under the latch of the
//! condition variable's line, so counts are exact and no notification is spent
//! on a thread that reports a timeout.

use core::marker::PhantomData;
use core::pin::pin;
use core::ptr::{self, NonNull};
use core::time::Duration;
use core::{fmt, iter};
use std::time::Instant;

use crate::mutex::{Guard, Lock, Policy, RawMutex, Waiter};
use crate::sys;
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::ticket::{self, Left, Line, Place, Spin, Ticket, has_passed};

/// How long the first waiter spins. A reply from a running thread usually takes
/// less, and then neither side makes a system call.
const SPIN_NANOS: u64 = 4_000;
/// The others only yield: enough to outlast one round of a barrier, but too few
/// to crowd the run queue.
const LATER_WAITER_YIELDS: u32 = 2;

/// What a ticket in a condition variable's line carries.
struct Sleeper {
    /// The mutex to lock again, and the ticket for that. The owner sleeps on its signal.
    mutex: *const (),
    way_back: NonNull<Ticket<Waiter>>,
    deadline: Option<Instant>,
}

// SAFETY: it is constant.
unsafe impl Sync for Sleeper {}

ticket::lines!(Sleeper, woken by ());

/// Counts the first few waiters that have timed out, but have had no CPU to leave with.
///
/// A timed wait yields once for each of them before it sleeps. When a crowd times out
/// faster than the CPUs can run it, each timer preempts the thread that does the work,
/// whereas a waiter that has yielded takes its turn after that thread.
fn count_overdue(line: &Line<Sleeper>) -> usize {
    let now = sys::now();
    let is_overdue = |ticket: &&Ticket<Sleeper>| ticket.data.deadline.is_some_and(|at| at <= now);
    line.tickets().take(ticket::YIELDS_PER_SLEEP as usize).take_while(is_overdue).count()
}

/// A one-byte condition variable for mutexes with the policy `P`, for use with
/// `lock_api`. It has no spurious wake-ups.
pub struct RawCondvar<P> {
    /// Written under the latch. A waiter sets it before it unlocks the mutex, so
    /// a notifier that has held the mutex since will see it.
    has_waiters: AtomicBool,
    policy: PhantomData<fn() -> P>,
}

impl<P: Policy> RawCondvar<P> {
    /// Returns whether it was notified.
    ///
    /// # Safety
    ///
    /// The caller holds `mutex`.
    unsafe fn wait_until(&self, mutex: &Lock<P>, deadline: Option<Instant>) -> bool {
        // Every path below waits until the notifier is done with both, and none can panic.
        let way_back = pin!(Place::new(Waiter::new()));
        let (way_back, mut line) = (way_back.into_ref(), Line::of(self));
        let place = pin!(Place::new(Sleeper {
            mutex: ptr::from_ref(mutex).cast(),
            way_back: NonNull::from(&**way_back),
            deadline,
        }));
        let (place, signal) = (place.into_ref(), &way_back.signal);
        let is_first = place.join(&mut line);
        self.has_waiters.store(true, Relaxed);
        let overdue = if deadline.is_some() && !is_first { count_overdue(&line) } else { 0 };
        drop(line);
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
            let mut line = Line::of(self);
            // Only a notification takes the ticket out.
            if place.leave(&mut line) != Left::Out {
                self.has_waiters.store(line.head().is_some(), Relaxed);
                drop(line);
                mutex.lock();
                return false;
            }
            drop(line);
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
    fn notify(&self, at_most: usize) -> usize {
        if self.has_waiters.load(Relaxed) { self.notify_waiters(at_most) } else { 0 }
    }

    #[cold]
    fn notify_waiters(&self, at_most: usize) -> usize {
        let mut line = Line::<Sleeper>::of(self);
        // SAFETY: once notified, an owner waits to be woken.
        let tickets = unsafe { line.take_out(at_most, |_| true) };
        let count = tickets.len();
        self.has_waiters.store(line.head().is_some(), Relaxed);
        drop(line);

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

// SAFETY: a waiter is in the line before it unlocks, and holds the mutex again
// on every return. Guards carry no state, and nothing here panics.
unsafe impl<P: Policy> lock_api::RawCondvar for RawCondvar<P> {
    const INIT: Self = Self { has_waiters: AtomicBool::new(false), policy: PhantomData };

    type RawMutex = RawMutex<P>;

    unsafe fn wait(&self, mutex: &RawMutex<P>, _: &mut Guard) {
        // SAFETY: the caller holds the mutex.
        unsafe { self.wait_until(&mutex.0, None) };
    }

    #[inline]
    fn notify_one(&self) -> bool {
        self.notify(1) == 1
    }

    #[inline]
    fn notify_all(&self) -> usize {
        self.notify(usize::MAX)
    }
}

// SAFETY: as above.
unsafe impl<P: Policy> lock_api::RawCondvarTimed for RawCondvar<P> {
    fn checked_duration_to_instant(timeout: &Duration) -> Option<Instant> {
        ticket::deadline_after(*timeout)
    }

    unsafe fn wait_until(&self, mutex: &RawMutex<P>, _: &mut Guard, deadline: &Instant) -> bool {
        // SAFETY: the caller holds the mutex.
        !unsafe { self.wait_until(&mutex.0, Some(*deadline)) }
    }
}

impl<P> fmt::Debug for RawCondvar<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawCondvar").finish_non_exhaustive()
    }
}
