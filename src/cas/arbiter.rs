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

use super::Atomic;
use super::line::TimedLine;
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
/// block (each ticket is one allocation). A thread that stops anywhere, even as
/// head, delays the others once, by under 10 ms plus their own wait for a CPU.
///
/// **Bounded attempts**, given that an attempt fails only when another operation
/// of this arbiter succeeds, and that each head, once woken, is done in 3 ms.
/// Then each other thread can spoil just the one attempt that it had begun, so
/// a call takes at most `8 + n` attempts among `n ≤ 8` threads. With more threads
/// the same holds unless they spoil eight attempts in a row, or heads follow each
/// other for 3 ms, after which a bystander makes one attempt.
///
/// A head that fails 8 times, overruns or panics loses its place, and needs twice
/// as many losses for its next ticket, so a closure that never succeeds costs the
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
    #[inline]
    pub fn run<R>(&self, mut attempt: impl FnMut() -> Option<R>) -> R {
        self.stand_aside();
        attempt().unwrap_or_else(|| self.run_after_loss(attempt))
    }

    /// [`update`](super::update), through this arbiter.
    #[inline]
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
    #[inline]
    pub fn try_update<A: Atomic>(
        &self,
        atomic: &A,
        set_order: Ordering,
        fetch_order: Ordering,
        mut f: impl FnMut(A::Value) -> Option<A::Value>,
    ) -> Result<A::Value, A::Value> {
        self.run(|| atomic.attempt(set_order, fetch_order, &mut f))
    }

    // Inlined, or the caller would have to write the closure's captures to
    // memory before every first attempt.
    #[inline(always)]
    fn run_after_loss<R>(&self, mut attempt: impl FnMut() -> Option<R>) -> R {
        core::hint::cold_path();
        let backoff = Backoff::new();
        let (mut losses, mut patience) = (1, u64::from(self.patience));
        loop {
            if losses >= patience && !IN_TENURE.get() {
                let _place = self.line.wait_for_head();
                let tenure = Tenure::begin(self);
                let mut tries =
                    (0..self.patience).take_while(|&tried| tried == 0 || tenure.lasts());
                if let Some(result) = tries.find_map(|_| attempt()) {
                    return result;
                }
                (losses, patience) = (0, patience.saturating_mul(2));
            }
            backoff.spin();
            self.stand_aside();
            if let Some(result) = attempt() {
                return result;
            }
            losses += 1;
        }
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

/// While this lives and lasts, other threads stand aside.
struct Tenure<'a> {
    arbiter: &'a Arbiter,
    number: u32,
}

impl<'a> Tenure<'a> {
    #[cold]
    fn begin(arbiter: &'a Arbiter) -> Self {
        // Odd, so never `NO_TENURE`, even when the count wraps.
        let number = arbiter.tenures_begun.fetch_add(2, Relaxed) | 1;
        // This ends any earlier tenure, whose head the line has given up on.
        arbiter.tenure.swap(number, SeqCst);
        IN_TENURE.set(true);
        Self { arbiter, number }
    }

    fn lasts(&self) -> bool {
        self.arbiter.tenure.load(Relaxed) == self.number
    }
}

impl Drop for Tenure<'_> {
    fn drop(&mut self) {
        IN_TENURE.set(false);
        self.arbiter.end(self.number);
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
