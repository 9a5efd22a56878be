//! The small lock that guards the links of a queue.
//!
//! Drawing a ticket takes the latch, so the latch must not starve anyone either. Yet a strictly
//! fair one would form a convoy behind each preempted holder. So threads race for a word, and the
//! losers take numbers, as for a ticket lock. The first loser claims the word once it is running.
//!
//! | `word`           | who may take it | what a release does            |
//! | ---------------- | --------------- | ------------------------------ |
//! | `FREE`           | anyone          |                                |
//! | `HELD`           | nobody          | makes it `FREE`                |
//! | `HELD + CLAIMED` | nobody          | makes it `CLAIMED`, and wakes  |
//! | `CLAIMED`        | the first loser |                                |
//!
//! Invariants:
//!
//! 1. Exclusion rests on `word` alone.
//! 2. Only the first loser adds `CLAIMED`. It clears the claim by taking the word, before the
//!    next loser becomes the first.

use crate::sys;
use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::wait::{Alarm, Awaited, Spin, address, futex};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CLAIMED: u32 = 2;

/// A holder only relinks a few nodes. After this long it has been preempted.
const SPIN_NANOS: u64 = 6_000;
/// A racer's gaps double from this, so that a crowd spreads out instead of queueing.
const FIRST_GAP_NANOS: u64 = 64;

pub(super) struct Latch {
    word: AtomicU32,
    /// The next number to give to a loser, and the number of the first loser. Both wrap.
    numbers: AtomicU32,
    first: AtomicU32,
}

impl Latch {
    pub(super) const fn new() -> Self {
        Self { word: AtomicU32::new(FREE), numbers: AtomicU32::new(0), first: AtomicU32::new(0) }
    }

    #[inline]
    fn try_take(&self, from: u32) -> bool {
        // Acquire pairs with the subtraction in `release`.
        self.word.compare_exchange(from, HELD, Acquire, Relaxed).is_ok()
    }

    /// Where the loser with this number sleeps. With an address each, one is woken at a time.
    fn address(&self, number: u32) -> usize {
        core::ptr::from_ref(self).addr().wrapping_add(number as usize)
    }

    #[inline]
    pub(super) fn acquire(&self) {
        if !self.try_take(FREE) {
            self.acquire_contended();
        }
    }

    #[cold]
    fn acquire_contended(&self) {
        let spin = || Spin::new(Awaited::Latch, SPIN_NANOS, 0);
        let try_take = || self.word.load(Relaxed) == FREE && self.try_take(FREE);
        // If every CPU comes at once, the last waits for all the others. Losers that sleep are
        // woken one at a time, which would take a hundred times as long.
        let yields = (sys::cpus() / 2).saturating_sub(1) as u32;
        if spin().yields(yields).gaps(FIRST_GAP_NANOS, 1).until(None, try_take) {
            return;
        }
        let ours = self.numbers.fetch_add(1, Relaxed);
        address::sleep_until(self.address(ours), Alarm::NONE, None, || {
            self.first.load(SeqCst) == ours
        });

        self.word.fetch_add(CLAIMED, Relaxed);
        // The latch stands idle while it is claimed, so sleeping at once would stall everyone.
        spin().until(None, || self.word.load(Relaxed) == CLAIMED);
        while !self.try_take(CLAIMED) {
            futex::wait(&self.word, HELD | CLAIMED, None);
        }
        self.first.store(ours.wrapping_add(1), SeqCst); // Invariant 2.
        address::wake(self.address(ours.wrapping_add(1)), SeqCst);
    }

    /// The caller holds the latch.
    #[inline]
    pub(super) fn release(&self) {
        if self.word.fetch_sub(HELD, Release) & CLAIMED != 0 {
            futex::wake(&self.word, 1);
        }
    }
}
