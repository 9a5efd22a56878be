//! The count of a bucket's tokens, as the generic cell rate algorithm.
//!
//! The state is `full_at`, the time at which the bucket will be full again. Taking
//! tokens moves it on by their cost, and a taker may go when it is no more than the
//! cost of a full bucket ahead.
//!
//! Invariants:
//!
//! 1. `full_at` means nothing without the cost of a token, so the two change as one.
//!    The lowest bit of its word says which of two slots holds the cost. A change of
//!    rate fills the other slot, and then swaps the word.
//! 2. A refusal stands only if the word was the same before the clock was read. Otherwise
//!    a caller that was preempted there would take others' later times for debt.

use core::time::Duration;

use crate::cas;
use crate::clock::{Clock, MOST_LAG_NANOS};
use crate::jitter::nanos;
use crate::sys::atomic::AtomicU64;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};

/// Times are in ticks. 63 bits of them hold 36 years.
pub(super) const TICKS_PER_NANO: u64 = 8;
/// No fill time or wait may be longer, so that sums of them cannot overflow.
pub(super) const FIVE_YEARS: u64 = ticks(Duration::from_secs(5 * 365 * 24 * 3600));
/// The most that callers may catch up after a sleep has overrun. It covers the
/// coarsest usual timer, which is 15.6 ms on Windows.
const LONGEST_CATCH_UP: u64 = ticks(Duration::from_millis(20));

pub(super) const fn ticks(duration: Duration) -> u64 {
    nanos(duration).saturating_mul(TICKS_PER_NANO)
}

#[inline]
pub(super) fn duration(ticks: u64) -> Duration {
    Duration::from_nanos(ticks.div_ceil(TICKS_PER_NANO))
}

#[inline]
pub(super) fn now(clock: &impl Clock) -> u64 {
    clock.now_nanos().saturating_mul(TICKS_PER_NANO)
}

#[derive(Debug)]
pub(super) struct Cell {
    word: AtomicU64,
    token_costs: [AtomicU64; 2],
    /// Callers that come by this time are making up for a sleep that overran. It is a
    /// hint, so a lost update does no harm.
    catches_up_until: AtomicU64,
    pub(super) capacity: u32,
}

/// The state at one moment.
#[derive(Clone, Copy)]
pub(super) struct Level {
    word: u64,
    pub(super) token_cost: u64,
    /// The cost of a full bucket.
    pub(super) fill: u64,
}

impl Level {
    #[inline]
    pub(super) fn full_at(self) -> u64 {
        self.word >> 1
    }

    #[inline]
    pub(super) fn cost(self, tokens: u32) -> u64 {
        self.token_cost * u64::from(tokens)
    }

    #[inline]
    fn word_for(self, full_at: u64) -> u64 {
        full_at << 1 | self.word & 1
    }
}

impl Cell {
    pub(super) fn full(token_cost: u64, capacity: u32) -> Self {
        Self {
            word: AtomicU64::new(0),
            token_costs: [token_cost; 2].map(AtomicU64::new),
            catches_up_until: AtomicU64::new(0),
            capacity,
        }
    }

    #[inline]
    pub(super) fn level(&self) -> Level {
        // Each Acquire pairs with a Release in `set_token_cost`.
        let word = self.word.load(Acquire);
        let token_cost = self.token_costs[word as usize & 1].load(Acquire);
        Level { word, token_cost, fill: token_cost * u64::from(self.capacity) }
    }

    /// Takes `tokens` if they are due within `longest_wait`. Otherwise returns how long
    /// they would take. A caller that `may_catch_up` is one that is willing to sleep.
    #[inline(always)]
    pub(super) fn take(
        &self,
        tokens: u32,
        longest_wait: u64,
        may_catch_up: bool,
        clock: &impl Clock,
    ) -> Result<(), u64> {
        cas::retry(|| {
            let earlier = self.word.load(Relaxed); // Invariant 2.
            let mut now = clock.recent_nanos().saturating_mul(TICKS_PER_NANO);
            let level = self.level();
            let (before, cost) = (level.full_at(), level.cost(tokens));
            let due = (before + cost).saturating_sub(level.fill);
            if due > now + longest_wait {
                // Only the exact time can settle a close call.
                if due - (now + longest_wait) <= MOST_LAG_NANOS * TICKS_PER_NANO {
                    now = self::now(clock);
                }
                if due > now + longest_wait {
                    // The last load tells whether the cost that we read was this word's.
                    return (earlier == level.word && self.word.load(Relaxed) == level.word)
                        .then_some(Err(due - now));
                }
            }
            let mut start = before.max(now);
            if may_catch_up && before < now {
                start = self.catch_up(before, now, cost);
            }
            let word = level.word_for(start + cost);
            self.word.compare_exchange(level.word, word, Relaxed, Relaxed).ok().map(|_| Ok(()))
        })
    }

    /// From when to count the tokens of a bucket that has been full since `full_at`.
    #[inline]
    fn catch_up(&self, full_at: u64, now: u64, cost: u64) -> u64 {
        let until = self.catches_up_until.load(Relaxed);
        if now >= until {
            return now;
        }
        // It goes on for as long as callers come faster than the rate.
        self.catches_up_until.store(until.max(now + cost), Relaxed);
        full_at.max(now.saturating_sub(LONGEST_CATCH_UP))
    }

    /// Notes that a caller whose tokens were `due` has slept until `now`.
    pub(super) fn note_overrun(&self, due: u64, now: u64) {
        if now > due {
            self.catches_up_until.store(now + (now - due).min(LONGEST_CATCH_UP), Relaxed);
        }
    }

    /// Gives back `tokens` that are not yet due. The rate must not be changing.
    pub(super) fn refund(&self, tokens: u32) {
        let cost = self.level().cost(tokens);
        self.word.fetch_sub(cost << 1, Relaxed);
    }

    /// Changes the rate, and keeps the number of tokens that are there or owed. Returns
    /// `false` if those owed would take over five years. One caller at a time.
    pub(super) fn set_token_cost(&self, token_cost: u64, clock: &impl Clock) -> bool {
        let longest_debt = FIVE_YEARS + token_cost * u64::from(self.capacity);
        cas::retry(|| {
            let (level, now) = (self.level(), now(clock));
            let debt = u128::from(level.full_at().saturating_sub(now)) * u128::from(token_cost);
            let debt = debt.div_ceil(level.token_cost.into());
            if debt > longest_debt.into() {
                return Some(false);
            }
            let word = level.word_for(now + debt as u64) ^ 1;
            self.token_costs[word as usize & 1].store(token_cost, Release); // Invariant 1.
            self.word.compare_exchange(level.word, word, Release, Relaxed).ok().map(|_| true)
        })
    }
}
