//! How the head judges whether a lock is saturated, and what it does while it waits.

use super::Habit;
use super::record::{LONG_TURN, Record};
use crate::sys;

/// The head's gaps. The shortest lets the holder get on with its work as if nobody were looking.
const HEAD_GAPS: (u64, u64) = (1_000, 8_000);
/// The head looks for this long before it overturns a verdict, as a turn's first sections are slow.
const SHORTEST_OBSERVATION: u64 = 4_000;
/// The head sleeps if it sees no unlock for this long, which is about what a sleep costs.
const QUIET: u64 = 20_000;
/// Linux ends a timed sleep about this late.
const TIMER_SLACK: u64 = 50_000;

/// What the head should do next.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Advice {
    Sleep,
    Try,
    Pause(u64),
    Yield,
    /// Sleep for so long, and have no unlock end that but the hand-over.
    Nap(u64),
}

impl Advice {
    pub(crate) const KINDS: [Self; 5] =
        [Self::Sleep, Self::Try, Self::Pause(1), Self::Yield, Self::Nap(1_000)];
}

/// What the head has seen since it last woke.
#[derive(Default)]
pub(crate) struct Observation {
    pub(crate) is_saturated: bool,
    cold_section: u64,
    /// Whether the holder is in another group, which makes a look slower than a crew's would be.
    is_far: bool,
    elapsed: u64,
    unlocks: u64,
    /// Whether anyone has unlocked in this turn, which may have been before the head woke.
    was_overtaken: bool,
    /// Whether the head is a constant caller that has yet to see the lock free. Where the callers
    /// are occasional, a lock that stays held has more likely lost its holder's CPU.
    may_be_always_held: bool,
    /// The value of `elapsed` when it last saw an unlock.
    last_unlock: u64,
    /// How long its last look took, which had to fetch the lock's cache line.
    transfer: u64,
}

impl Observation {
    pub(crate) fn new(
        record: Record,
        habit: Habit,
        is_saturated: bool,
        was_overtaken: bool,
    ) -> Self {
        let Record { cold_section, last_group, .. } = record;
        let is_far = cold_section > 0 && last_group != sys::cache_group();
        Self {
            is_saturated,
            cold_section,
            is_far,
            was_overtaken,
            may_be_always_held: habit == Habit::Constant,
            ..Self::default()
        }
    }

    pub(crate) fn add_look(&mut self, elapsed: u64, transfer: u64, new_unlocks: u16) {
        (self.elapsed, self.transfer) = (elapsed, transfer);
        if new_unlocks > 0 {
            (self.last_unlock, self.unlocks) = (elapsed, self.unlocks + u64::from(new_unlocks));
        }
    }

    /// Whether so many `sections` would have fitted if one more thread had used the lock. Most
    /// would then have been cold ones, and each would have moved the lock's cache line.
    fn has_time_for(&self, sections: u64) -> bool {
        let transfer = if self.is_far { 0 } else { self.transfer };
        self.elapsed > sections.saturating_mul(transfer.max(self.cold_section))
    }

    /// Whether the running threads leave no time at all between their sections.
    fn is_always_held(&self) -> bool {
        // If a short section does not end, this thread has probably taken the holder's CPU.
        let is_in_use = self.unlocks > 0 || (self.was_overtaken && self.cold_section > QUIET / 2);
        self.elapsed >= QUIET && self.may_be_always_held && is_in_use
    }

    /// Rule 1. Returns whether there was enough to go by.
    pub(crate) fn judge(&mut self, is_free: bool) -> bool {
        self.may_be_always_held &= !is_free;
        // One unlock is left out, because its section began before the head was looking.
        let verdict = self.is_always_held() || !self.has_time_for(self.unlocks.saturating_sub(1));
        let is_sure = match (self.is_saturated, verdict) {
            _ if self.elapsed == 0 || !(self.unlocks > 0 || is_free || verdict) => false,
            (true, false) | (false, true) => self.elapsed >= SHORTEST_OBSERVATION,
            _ => true,
        };
        self.is_saturated = if is_sure { verdict } else { self.is_saturated };
        is_sure
    }

    /// The head is willing to wait for the `rest` of the turn.
    pub(crate) fn advise(&self, is_free: bool, is_fifo: bool, rest: u64) -> Advice {
        let quiet = self.elapsed - self.last_unlock;
        let is_wanted = if self.is_saturated {
            quiet >= SHORTEST_OBSERVATION
        } else {
            quiet > 0 || self.has_time_for(self.unlocks)
        };
        if is_free && (is_wanted || is_fifo) {
            Advice::Try
        } else if self.is_always_held() && rest > 2 * TIMER_SLACK {
            Advice::Nap(rest.min(LONG_TURN) - TIMER_SLACK)
        } else if quiet > QUIET {
            Advice::Sleep
        } else if is_fifo {
            // Every unlock waits for one particular thread, which may need this CPU.
            Advice::Yield
        } else {
            let shortest = if self.is_saturated { SHORTEST_OBSERVATION } else { HEAD_GAPS.0 };
            Advice::Pause((self.elapsed / 2).clamp(shortest, HEAD_GAPS.1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_4_micros(unlocks: u16, cold_section: u64, transfer: u64) -> Observation {
        let mut seen = Observation { cold_section, ..Observation::default() };
        seen.add_look(4_000, transfer, unlocks);
        seen
    }

    #[test]
    fn the_head_joins_in_only_if_cold_sections_would_keep_up() {
        for (cold, transfer, joins) in [(190, 190, true), (220, 30, false), (30, 220, false)] {
            let mut seen = after_4_micros(20, cold, transfer);
            assert!(seen.judge(true) && seen.is_saturated != joins);
            assert_eq!(seen.advise(true, false, 0) == Advice::Try, joins);
        }
    }

    #[test]
    fn the_end_of_one_long_section_does_not_saturate_a_lock() {
        let mut seen = after_4_micros(1, 5_000, 30);
        assert!(seen.judge(true) && !seen.is_saturated);
    }

    #[test]
    fn the_head_naps_only_beside_a_holder_that_relocks_at_once() {
        for (was_overtaken, was_free) in [(true, false), (true, true), (false, false)] {
            let mut seen = Observation {
                was_overtaken,
                may_be_always_held: true,
                cold_section: 50_000,
                ..Observation::default()
            };
            seen.judge(was_free);
            seen.add_look(25_000, 30, 0);
            seen.judge(false);
            let naps = was_overtaken && !was_free;
            assert!(
                seen.advise(false, false, 300_000)
                    == if naps { Advice::Nap(250_000) } else { Advice::Sleep }
            );
            assert_eq!(seen.is_saturated, naps);
        }
    }

    #[test]
    fn one_slow_moment_does_not_overturn_a_verdict() {
        let mut seen = Observation { is_saturated: true, ..Observation::default() };
        seen.add_look(1_000, 30, 0);
        assert!(!seen.judge(true) && seen.advise(true, false, 0) != Advice::Try);
        seen.add_look(4_000, 30, 0);
        assert!(seen.judge(true) && seen.advise(true, false, 0) == Advice::Try);
    }
}
