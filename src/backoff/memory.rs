//! What a thread remembers of its losses, from one operation to the next.
//!
//! A failed CAS leaves the loser owning the cache line, so even in the worst fight it seldom
//! loses many times in a row, and a backoff that starts afresh would never grow. This looks
//! for two other signs:
//!
//! - A word is *hot* if the thread's losses come close together. Then one long wait lets
//!   another thread run alone.
//! - A word is *crowded* if an attempt takes several times as long as the quickest did,
//!   because many cores queue for its cache line. Then the next few losses all wait. The
//!   more often that happens, the more of them do, and for longer.
//!
//! It takes a thread-local and a clock, so there is none of this without `std`, or on the web.

use core::cell::Cell;
use std::time::Instant;

use super::{FREE_LOSSES, SPIN_CAP_NANOS};
use crate::jitter::nanos;
use crate::sys;

/// Losses between two readings of the clock.
const WINDOW: u64 = 6;
/// Threads that lose this often get less done than one would alone. An attempt that is
/// quicker than this has not queued behind many others.
const HOT_NANOS: u64 = 420;
/// An attempt has queued if it takes this many times as long as the quickest.
const SLOWDOWN: u64 = 3;
/// The most losses in a row that wait because of one slow attempt.
const MOST_CROWDING: u64 = 256;
/// Each this much crowding lengthens the wait by one [`HOT_WAIT_NANOS`].
const CROWDING_PER_WAIT: u64 = 16;
/// The wait on a hot word. Two threads that fight over a cache line waste a microsecond
/// or two, so a delay must be ten times that to pay.
const HOT_WAIT_NANOS: u64 = 32_768;

#[derive(Clone, Copy)]
struct Memory {
    losses: u64,
    window_began: Option<Instant>,
    attempt_began: Option<Instant>,
    /// It creeps upwards, in case the attempts have grown longer for good.
    quickest_attempt: u64,
    /// It doubles at each sign of a crowd, and shrinks with each window that has none.
    crowding: u64,
    waits_owed: u64,
}

sys::thread_local! {
    static MEMORY: Cell<Memory> = const { Cell::new(Memory::BLANK) };
}

/// Counts a loss that follows `step` others in its operation. Returns the ceiling of a
/// long wait, if one is due.
pub(super) fn count_loss(step: u32) -> Option<u64> {
    let mut memory = MEMORY.get();
    let ceiling = memory.count_loss(step, sys::cpus() > 2, sys::now, sys::random);
    MEMORY.set(memory);
    ceiling
}

/// Ends a long wait. In a crowd the window starts again, because after such a wait a hot
/// word shows that the crowd is still there.
pub(super) fn come_back() {
    let memory = MEMORY.get();
    if memory.crowding > 0 {
        let (window_began, losses) = (Some(sys::now()), sys::random() % WINDOW);
        MEMORY.set(Memory { window_began, losses, ..memory });
    }
}

/// Starts afresh, because this thread has had to wait for another. Threads that
/// need each other gain nothing when one of them stays away.
pub(super) fn forget() {
    MEMORY.set(Memory::BLANK);
}

impl Memory {
    const BLANK: Self = Self {
        losses: 0,
        window_began: None,
        attempt_began: None,
        quickest_attempt: u64::MAX,
        crowding: 0,
        waits_owed: 0,
    };

    fn count_loss(
        &mut self,
        step: u32,
        may_be_crowded: bool,
        now: impl Fn() -> Instant,
        random: fn() -> u64,
    ) -> Option<u64> {
        let (began, retries_at_once) = (self.attempt_began.take(), !step.is_multiple_of(2));
        if !retries_at_once && self.waits_owed > 0 {
            self.waits_owed -= 1;
            return Some(self.ceiling());
        }
        let attempt = began.filter(|_| step > 0).map(|began| nanos(now() - began));
        let is_crowded = attempt.is_some_and(|attempt| self.time_attempt(attempt));
        let is_hot = step < FREE_LOSSES && self.count_in_window(&now, random);
        if is_crowded || (is_hot && self.crowding > 0) {
            self.crowding = MOST_CROWDING.min(self.crowding * 2 + 1);
            self.waits_owed = random() % (self.crowding + 1);
        }
        let waits = is_crowded || is_hot;
        // Two CPUs cannot make a crowd, and a thread that mistook its rival for one would starve.
        self.attempt_began = (retries_at_once && !waits && may_be_crowded).then(now);
        waits.then(|| self.ceiling())
    }

    /// Returns whether an attempt of this length shows a crowd.
    fn time_attempt(&mut self, nanos: u64) -> bool {
        let crept = self.quickest_attempt.saturating_add(self.quickest_attempt / MOST_CROWDING + 1);
        self.quickest_attempt = crept.min(nanos);
        nanos > HOT_NANOS && nanos / SLOWDOWN >= self.quickest_attempt
    }

    /// Returns whether this loss ends a window that shows a hot word.
    fn count_in_window(&mut self, now: impl Fn() -> Instant, random: fn() -> u64) -> bool {
        self.losses += 1;
        if self.losses < WINDOW {
            return false;
        }
        let now = now();
        let began = self.window_began.replace(now);
        let is_hot = began.is_some_and(|began| nanos(now - began) < WINDOW * HOT_NANOS);
        if is_hot {
            // A random head start, or the same thread would give way every time.
            self.losses = random() % WINDOW;
        } else {
            (self.losses, self.crowding) = (0, self.crowding * 3 / 4);
        }
        is_hot
    }

    fn ceiling(&self) -> u64 {
        SPIN_CAP_NANOS.min(HOT_WAIT_NANOS * (self.crowding / CROWDING_PER_WAIT).max(1))
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;
    use std::vec::Vec;

    use super::*;

    /// The long waits of operations that each lose three times, with attempts of these lengths.
    fn waits(attempts: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let (mut memory, mut now, mut waits) = (Memory::BLANK, Instant::now(), Vec::new());
        for attempt in attempts {
            for step in 0..3 {
                now += Duration::from_nanos(attempt);
                waits.extend(memory.count_loss(step, true, || now, || 2));
            }
        }
        waits
    }

    #[test]
    fn attempts_that_are_always_slow_bring_no_long_wait() {
        assert!(waits([5_000; 100]).is_empty());
    }

    #[test]
    fn a_hot_word_brings_waits_that_do_not_grow() {
        let waits = waits([50; 100]);
        assert!(waits.len() > 10 && waits.iter().all(|&wait| wait == HOT_WAIT_NANOS));
    }

    #[test]
    fn a_crowd_brings_growing_waits_which_end_with_it() {
        let crowd = || [500].into_iter().chain([5_000; 100]);
        assert_eq!(waits(crowd()).iter().max(), Some(&SPIN_CAP_NANOS));
        assert!(waits(crowd().chain([500; 100])).len() <= waits(crowd()).len() + 2);
    }
}
