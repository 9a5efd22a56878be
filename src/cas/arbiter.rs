//! Escalation for optimistic operations.
//!
//! A thread that keeps losing waits in [`line`](super::line), and as its head
//! begins a *tenure* by storing a fresh number in `tenure`. Every thread reads
//! that word before each attempt, and stands aside while it is nonzero.
//!
//! Standing aside is a courtesy: the operations are correct without it. So any
//! thread that has seen one tenure last for [`LEASE`] ends it and carries on.

use core::cell::Cell;
use core::fmt;
use core::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use core::time::Duration;
use std::boxed::Box;

use super::Atomic;
use super::line::{Place, TimedLine};
use crate::sys::atomic::AtomicU32;
use crate::{Backoff, sys};

/// How long one thread can hold up the others. Waiting it out takes two leases
/// and a try at the line's latch at worst, which stays under the promised 10 ms.
pub(super) const LEASE: Duration = Duration::from_millis(3);
/// Losses before the first ticket, and attempts in a tenure. A fast operation on
/// the hottest word seldom loses this often.
const PATIENCE: u32 = 8;
const NO_TENURE: u32 = 0;

sys::thread_local! {
    /// A call nested in a tenure must not wait, with others waiting for it.
    static IN_TENURE: Cell<bool> = const { Cell::new(false) };
}

/// Keeps a slow optimistic operation from being starved by fast ones.
///
/// Send every operation on some shared state through one arbiter. They race with
/// backoff as in [`retry`](super::retry). After 8 losses a thread takes a ticket
/// in a FIFO queue, and when it is the head, the others stand aside for it.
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
/// **Lock-free**, given a clock that advances and an allocator that does not
/// block (taking a ticket allocates). A thread that stops anywhere, even as
/// head, delays the others once, by under 10 ms plus their own wait for a CPU.
///
/// **Bounded attempts**, given that an attempt fails only when another operation
/// of this arbiter succeeds, and that each head, once woken, is done in 3 ms.
/// Then each other thread can spoil just the one attempt that it had begun, so
/// a call takes at most `8 + n` attempts among `n ≤ 8` threads. With more threads
/// the same holds unless they spoil eight attempts in a row, or heads follow each
/// other for 3 ms, after which a bystander makes one attempt.
///
/// A head that fails 8 times, overruns or panics loses its place, and takes its
/// next ticket when its losses have doubled, so a closure that never succeeds costs the
/// others next to nothing. Calls made from a head's closure only race.
pub struct Arbiter {
    /// Set and read with `SeqCst`, so an attempt that begins during a tenure sees it.
    tenure: AtomicU32,
    tenures_begun: AtomicU32,
    patience: u32,
    line: TimedLine,
}

impl Arbiter {
    /// An arbiter with nobody in line.
    #[must_use]
    pub const fn new() -> Self {
        Self::with_patience(PATIENCE)
    }

    pub(crate) const fn with_patience(patience: u32) -> Self {
        Self {
            tenure: AtomicU32::new(NO_TENURE),
            tenures_begun: AtomicU32::new(0),
            patience,
            line: TimedLine::new(),
        }
    }

    /// Calls `attempt` until it returns `Some`.
    #[inline(always)]
    pub fn run<R>(&self, mut attempt: impl FnMut() -> Option<R>) -> R {
        // The first attempt stands apart, so that a success sets up nothing.
        self.stand_aside();
        if let Some(result) = attempt() {
            return result;
        }
        core::hint::cold_path();
        let (backoff, mut losses, mut head) = (Backoff::new(), 0_u64, None);
        loop {
            losses += u64::from(head.is_none());
            head = self.after_loss(losses, head);
            if head.is_none() {
                backoff.spin();
                self.stand_aside();
            }
            if let Some(result) = attempt() {
                return result;
            }
        }
    }

    /// [`update`](super::update), through this arbiter.
    #[inline(always)]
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
    pub fn try_update<A: Atomic>(
        &self,
        atomic: &A,
        set_order: Ordering,
        fetch_order: Ordering,
        mut f: impl FnMut(A::Value) -> Option<A::Value>,
    ) -> Result<A::Value, A::Value> {
        self.run(
            #[inline(always)]
            || atomic.attempt(set_order, fetch_order, &mut f),
        )
    }

    /// Returns the tenure, if any, in which to make the next attempt.
    #[cold]
    #[inline(never)]
    fn after_loss<'a>(&'a self, losses: u64, head: Option<Box<Head<'a>>>) -> Option<Box<Head<'a>>> {
        if let Some(mut head) = head {
            head.losses += 1;
            return (head.losses < self.patience && self.tenure.load(Relaxed) == head.tenure)
                .then_some(head);
        }
        let patience = u64::from(self.patience);
        let is_due = losses.is_multiple_of(patience) && (losses / patience).is_power_of_two();
        (is_due && !IN_TENURE.get()).then(|| Head::wait_in_line(self))
    }

    #[inline]
    pub(crate) fn has_tenure(&self) -> bool {
        self.tenure.load(SeqCst) != NO_TENURE
    }

    #[inline]
    fn stand_aside(&self) {
        if self.has_tenure() {
            self.wait_out_tenure();
        }
    }

    #[cold]
    fn wait_out_tenure(&self) {
        let (backoff, arrival) = (Backoff::new(), sys::now());
        let (mut watched, mut since) = (NO_TENURE, arrival);
        while !IN_TENURE.get() {
            // In this order, the tenure is known to have lasted until `now`.
            let now = sys::now();
            match self.tenure.load(SeqCst) {
                NO_TENURE => return,
                tenure if tenure == watched && now - since >= LEASE => {
                    // Its ticket goes too, or it would hold up the next to queue.
                    if self.end(tenure) {
                        self.line.evict_head();
                    }
                    return;
                }
                tenure if tenure == watched => backoff.snooze(),
                // Heads may follow each other for ever, and must not starve us.
                _ if watched != NO_TENURE && now - arrival >= LEASE => return,
                tenure => (watched, since) = (tenure, sys::now()),
            }
        }
    }

    /// Returns whether it had not already ended.
    fn end(&self, tenure: u32) -> bool {
        self.tenure.compare_exchange(tenure, NO_TENURE, Relaxed, Relaxed).is_ok()
    }
}

/// While this lives and its tenure lasts, other threads stand aside.
struct Head<'a> {
    arbiter: &'a Arbiter,
    tenure: u32,
    losses: u32,
    /// Given up after the tenure has ended.
    _place: Option<Place<'a>>,
}

impl<'a> Head<'a> {
    fn wait_in_line(arbiter: &'a Arbiter) -> Box<Self> {
        let _place = arbiter.line.wait_for_head();
        // Odd, so never `NO_TENURE`, even when the count wraps.
        let tenure = arbiter.tenures_begun.fetch_add(2, Relaxed) | 1;
        let head = Box::new(Self { arbiter, tenure, losses: 0, _place });
        // This ends any earlier tenure, whose head the line has given up on.
        arbiter.tenure.swap(tenure, SeqCst);
        IN_TENURE.set(true);
        head
    }
}

impl Drop for Head<'_> {
    fn drop(&mut self) {
        IN_TENURE.set(false);
        self.arbiter.end(self.tenure);
    }
}

// A panic leaves no state behind: the tenure and the ticket end as it unwinds.
impl core::panic::RefUnwindSafe for Arbiter {}
impl core::panic::UnwindSafe for Arbiter {}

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
