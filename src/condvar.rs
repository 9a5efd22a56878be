//! The condition variable: a line of tickets that notifications take from.
//!
//! `notify_all` must not wake a crowd only for it to sleep on the mutex. Yet
//! waking one thread at a time leaves CPUs idle while each gets up. So it deals
//! the tickets into a few *lanes* and wakes the first of each. A woken thread
//! wakes the next in its lane if the mutex is to be had. If not, it moves the
//! rest of the lane to the mutex's line, where they sleep on.
//!
//! Whether a wait was notified or timed out is settled under the latch of the
//! condition variable's line, so counts are exact and no notification is spent
//! on a thread that reports a timeout.

use core::fmt;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::time::Duration;
use std::time::Instant;

use crate::mutex::{Guard, Lock, Policy, RawMutex, Waiter, line_of};
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sys::{self, CONCURRENT_WAKES as LANES};
use crate::ticket::{Spin, Ticket};

/// How long the first waiter spins. A reply from a running thread usually takes
/// less, and then neither side makes a system call.
const SPIN_NANOS: u64 = 4_000;
/// The others only yield: enough to outlast one round of a barrier, but too few
/// to crowd the run queue.
const LATER_WAITER_YIELDS: u32 = 2;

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
        let ticket = Ticket::new(Waiter { mutex: ptr::from_ref(mutex).cast(), ..Waiter::new() });
        let mut line = line_of(self);
        // SAFETY: the ticket is new. Every path below waits until it is out of
        // both lines and the notifier is done with it, and none can panic.
        let is_first = unsafe { line.push(NonNull::from(&ticket)) };
        self.has_waiters.store(true, Relaxed);
        drop(line);
        // SAFETY: the caller's promise.
        unsafe { mutex.unlock() };

        let spin = if is_first {
            Spin::up_to(SPIN_NANOS).then_yield(sys::YIELDS_PER_SLEEP)
        } else {
            Spin::NONE.then_yield(LATER_WAITER_YIELDS)
        };
        if !ticket.signal.wait(spin, deadline) {
            let mut line = line_of(self);
            if !ticket.data.notified.get() {
                // SAFETY: only a notification takes it out.
                unsafe { line.remove(&ticket) };
                self.has_waiters.store(line.head().is_some(), Relaxed);
                drop(line);
                mutex.lock();
                return false;
            }
            drop(line);
            ticket.signal.wait(Spin::NONE, None);
        }

        if ticket.data.requeued.get() {
            // SAFETY: the ticket is in the mutex's line, and its signal was
            // raised, so it is the head.
            unsafe { mutex.leave(&ticket, mutex.wait_as_head(&ticket, None)) };
        } else {
            // SAFETY: waking us passed the rest of the lane to us.
            unsafe { Self::pass_on(ticket.data.next_in_lane.get()) };
            mutex.lock();
        }
        true
    }

    #[inline]
    fn notify(&self, at_most: usize) -> usize {
        if self.has_waiters.load(Relaxed) { self.notify_waiters(at_most) } else { 0 }
    }

    #[cold]
    fn notify_waiters(&self, at_most: usize) -> usize {
        let mut firsts = [None; LANES];
        let mut lasts: [Option<&Waiter>; LANES] = [None; LANES];
        let mut count = 0;
        let mut line = line_of(self);
        while count < at_most
            && let Some(ticket) = line.pop()
        {
            // SAFETY: once notified, its owner waits to be woken.
            let waiter = unsafe { &ticket.as_ref().data };
            waiter.notified.set(true);
            let lane = count % LANES;
            match lasts[lane].replace(waiter) {
                Some(last) => last.next_in_lane.set(Some(ticket)),
                None => firsts[lane] = Some(ticket),
            }
            count += 1;
        }
        self.has_waiters.store(line.head().is_some(), Relaxed);
        drop(line);
        for first in firsts.into_iter().flatten() {
            // SAFETY: nobody else will wake it, so its owner still waits.
            unsafe { Ticket::wake(first) };
        }
        count
    }

    /// Wakes the first of `lane` whose mutex is to be had, and puts those before
    /// it in line for their mutexes.
    ///
    /// # Safety
    ///
    /// `lane` is the rest of a lane of a `RawCondvar<P>` that only the caller has.
    unsafe fn pass_on(mut lane: Option<NonNull<Ticket<Waiter>>>) {
        // SAFETY: an owner keeps its ticket and its mutex alive until its signal
        // is raised and, if requeued, until it has had the latch that we hold.
        unsafe {
            while let Some(next) = lane {
                let ticket = next.as_ref();
                let mutex = &*ticket.data.mutex.cast::<Lock<P>>();
                if mutex.is_to_be_had() {
                    return Ticket::wake(next);
                }
                lane = ticket.data.next_in_lane.get();
                ticket.data.requeued.set(true);
                let mut line = line_of(mutex);
                if mutex.draw(&mut line, ticket) {
                    line.wake(ticket); // The mutex's invariant 5.
                }
            }
        }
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
        sys::now().checked_add(*timeout)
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
