//! Escalation for optimistic operations.
//!
//! A thread that keeps losing waits in a [`queue`](super::queue). As its head it has *priority*:
//! the other threads stand aside, and make no attempt. This file decides when a thread takes a
//! ticket, and how long a lease it asks for.
//!
//! | a call is     | which means                             | it moves on                         |
//! | ------------- | --------------------------------------- | ----------------------------------- |
//! | racing        | it makes attempts, with backoff between | to the queue, after enough losses   |
//! | in the queue  | it has a ticket, and makes no attempt   | to priority, or back if passed over |
//! | with priority | it makes attempts while the others wait | back to racing, if they all fail    |
//!
//! Invariants:
//!
//! 1. Before each attempt without priority, a call looks for a head that has it, and waits for
//!    that head. So each other thread can spoil only the attempt that it had already begun.
//! 2. A call that ends, even by a panic, gives up its priority.
//! 3. A call from inside an attempt with priority neither waits nor takes a ticket, because it
//!    would wait for its own thread.

use core::cell::Cell;
use core::fmt;
use core::sync::atomic::Ordering;
use std::time::Instant;

use super::Atomic;
use super::queue::{Lease, MOST_ATTEMPTS, Queue, Serving};
use crate::stats::{Caller, Kind, Wait};
use crate::{Backoff, sys};

/// Losses before the first ticket, and attempts with priority. A fast operation on
/// the hottest word seldom loses this often.
const PATIENCE: u32 = 8;

sys::thread_local! {
    /// Whether this thread is in an attempt with priority (invariant 3).
    static HAS_PRIORITY: Cell<bool> = const { Cell::new(false) };
}

/// Keeps a slow optimistic operation from being starved by fast ones.
///
/// Send every operation on some shared state through one arbiter. They race with
/// backoff as in [`retry`](super::retry). After 8 losses a thread joins a FIFO queue. The
/// first in that queue, its *head*, makes its attempts while the other threads stand aside.
///
/// ```
/// use breakstep::cas::Arbiter;
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
///
/// static ARBITER: Arbiter = Arbiter::new();
/// static TOTAL: AtomicU64 = AtomicU64::new(0);
///
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| ARBITER.update(&TOTAL, Relaxed, Relaxed, |total| total + 1));
///     }
/// });
/// assert_eq!(TOTAL.load(Relaxed), 4);
/// ```
///
/// # Guarantees
///
/// The others stand aside for each of the head's attempts until its *lease* runs out.
/// A lease is 3 ms, or if that is longer, two to four times the length of the
/// caller's earlier attempts, up to 192 ms.
///
/// **Lock-free**, given a clock that advances. A thread that stops anywhere, even as
/// head, delays the others once, by little more than a lease plus their own wait for
/// a CPU. Nothing allocates.
///
/// **Bounded attempts**, given that an attempt fails only when another operation
/// of this arbiter succeeds, and that heads keep to their leases, which leaves room
/// for attempts of 50 ms. Then each other thread can spoil just one of a head's
/// attempts, so a call takes at most `8 + n` attempts among `n ≤ 8` threads. With
/// more threads the same holds unless they spoil eight attempts in a row.
///
/// A head that overruns its lease queues again for a longer one. One that fails 8
/// times, or overruns the longest, queues again only when its losses have doubled,
/// so a closure that never succeeds holds up the others ever more seldom. A head
/// that panics gives up its place. Calls made from a head's closure only race.
pub struct Arbiter {
    queue: Queue,
    patience: u32,
}

impl Arbiter {
    /// An arbiter with nobody waiting.
    #[must_use]
    pub const fn new() -> Self {
        Self::with_patience(PATIENCE)
    }

    pub(crate) const fn with_patience(patience: u32) -> Self {
        assert!(patience <= MOST_ATTEMPTS);
        // The second ticket wraps the counters, so every test of the queue covers that.
        Self { queue: Queue::starting_at(u32::MAX), patience }
    }

    /// Calls `attempt` until it returns `Some`.
    #[inline(always)]
    #[track_caller]
    pub fn run<R>(&self, mut attempt: impl FnMut() -> Option<R>) -> R {
        self.run_with(
            (),
            #[inline(always)]
            |()| attempt().ok_or(()),
        )
    }

    /// [`retry_with`](super::retry_with), through this arbiter.
    #[inline(always)]
    #[track_caller]
    pub fn run_with<T, R>(&self, value: T, mut attempt: impl FnMut(T) -> Result<R, T>) -> R {
        // Leases need a clock, and standing aside changes no result.
        if !sys::HAS_CLOCK {
            return super::retry_with(value, attempt);
        }
        let caller = Caller::get();
        // The first attempt stands apart, so that a success sets up nothing.
        if self.has_priority() {
            caller.waits(Kind::Arbiter, || self.wait_out_priority());
        }
        let mut value = match attempt(value) {
            Ok(result) => return result,
            Err(value) => value,
        };
        core::hint::cold_path();
        let (mut wait, mut loser) = (Wait::begin(caller, Kind::Arbiter), Loser::new(self));
        loop {
            wait.during(|| loser.prepare_attempt());
            match attempt(value) {
                Ok(result) => return result,
                Err(returned) => value = returned,
            }
            // Slow attempts are time lost too. On a hot word, a clock read sooner would cause losses.
            if loser.losses >= 2 {
                wait.start_clock();
            }
        }
    }

    /// [`update`](super::update), through this arbiter.
    #[inline(always)]
    #[track_caller]
    pub fn update<A: Atomic>(
        &self,
        atomic: &A,
        set_order: Ordering,
        fetch_order: Ordering,
        mut f: impl FnMut(A::Value) -> A::Value,
    ) -> A::Value {
        let (Ok(previous) | Err(previous)) =
            self.try_update(atomic, set_order, fetch_order, |value| Some(f(value)));
        previous
    }

    /// [`try_update`](super::try_update), through this arbiter.
    #[inline(always)]
    #[track_caller]
    pub fn try_update<A: Atomic>(
        &self,
        atomic: &A,
        set_order: Ordering,
        fetch_order: Ordering,
        mut f: impl FnMut(A::Value) -> Option<A::Value>,
    ) -> Result<A::Value, A::Value> {
        self.run(
            #[inline(always)]
            || super::atomic::attempt(atomic, set_order, fetch_order, &mut f),
        )
    }

    #[inline]
    pub(crate) fn has_priority(&self) -> bool {
        self.queue.has_priority()
    }

    #[cold]
    fn wait_out_priority(&self) {
        if !HAS_PRIORITY.get() {
            self.queue.wait_out_priority();
        }
    }
}

/// One call, from its first failed attempt on. Dropping it gives up any priority.
struct Loser<'a> {
    arbiter: &'a Arbiter,
    backoff: Backoff,
    /// Failed attempts without priority.
    losses: u64,
    /// The count of losses at which to take the next ticket.
    ticket_due: u64,
    /// When the last attempt began, if it was one whose length matters.
    attempt_began: Option<Instant>,
    lease: Lease,
    priority: Option<Serving>,
}

impl<'a> Loser<'a> {
    #[inline]
    fn new(arbiter: &'a Arbiter) -> Self {
        Self {
            arbiter,
            backoff: Backoff::new(),
            losses: 0,
            ticket_due: arbiter.patience.into(),
            attempt_began: None,
            lease: Lease::LEAST,
            priority: None,
        }
    }

    /// Follows a failed attempt, and returns when it is time for the next.
    #[cold]
    #[inline(never)]
    fn prepare_attempt(&mut self) {
        let Arbiter { queue, patience } = self.arbiter;
        let last_lease = self.lease;
        if let Some(began) = self.attempt_began {
            self.lease = last_lease.max(Lease::covering(sys::now() - began));
        }
        match self.priority {
            None => self.losses += 1,
            Some(priority) => {
                let may_go_on = priority.attempts() < *patience;
                match may_go_on.then(|| queue.begin_attempt(priority, self.lease)).flatten() {
                    Some(next) => self.priority = Some(next),
                    None => self.end_priority(),
                }
                // A new ticket is worth taking at once only if it brings a longer lease.
                self.ticket_due = if self.lease > last_lease { 0 } else { self.losses * 2 };
            }
        }
        if self.priority.is_none() && self.losses >= self.ticket_due && !HAS_PRIORITY.get() {
            self.priority =
                queue.wait_for_head().and_then(|head| queue.begin_attempt(head, self.lease));
            HAS_PRIORITY.set(self.priority.is_some());
        }
        if self.priority.is_none() {
            self.backoff.spin();
            if self.arbiter.has_priority() {
                self.arbiter.wait_out_priority();
            }
        }
        let matters = self.priority.is_some() || self.losses + 1 >= self.ticket_due;
        self.attempt_began = matters.then(sys::now);
    }

    #[inline]
    fn end_priority(&mut self) {
        if let Some(priority) = self.priority.take() {
            HAS_PRIORITY.set(false);
            self.arbiter.queue.serve_next(priority);
        }
    }
}

impl Drop for Loser<'_> {
    #[inline]
    fn drop(&mut self) {
        self.end_priority();
    }
}

impl Default for Arbiter {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Arbiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arbiter").finish_non_exhaustive()
    }
}
