//! How long to spin for the mutex, and how long a turn should last.
//!
//! The advice is followed only within the protocol's limits, so a wrong guess here costs time
//! and nothing else. The models check that, with any advice. All times are in nanoseconds.
//!
//! Two kinds of load want opposite things. If threads spend their time outside the lock, every
//! CPU should run one, and the queue should be empty. If one thread alone gets more done than
//! several that pass the data around, the lock is *saturated*, and the others should sleep. A
//! thread is [*contending*](wait::note_contention) if it has lately found a lock held.
//!
//! Three rules tell the two apart:
//!
//! 1. The head judges whether the lock is saturated. If so, it waits out the turn.
//! 2. While the lock is saturated, contending threads queue at once. While it has no queue, now
//!    and then one of them queues in order to judge it.
//! 3. Any other thread *races*: it spins, yields if it is contending, and then queues.

use core::cell::Cell;
use core::time::Duration;
use std::time::Instant;

use super::protocol::{QUEUED, Queue, SATURATED};
use crate::jitter::nanos;
use crate::sys;
use crate::wait::{self, Awaited, Spin};

/// A racer's shortest gap between two looks. Its failed try took the cache line from the holder,
/// who needs it to unlock.
const SHORTEST_GAP: u64 = 60;
/// A racer's gaps are this share of its wait so far. A queue is a sign of many racers, and then
/// each gap is as long as the whole wait so far.
const GAP_SHARE: u64 = 4;
/// A racer spins for this long. A longer hold may mean that the holder is waiting for this CPU.
const SPIN: u64 = 3_000;
/// The same, in a crowd with timeouts or in strict order. There a holder that runs out of its time
/// slice would set off a collapse, and threads that yield early seldom use one up.
const SHORT_SPIN: u64 = 300;
/// A racer queues after this many yields.
const YIELDS: u32 = 16;
/// One contended call in this many queues at once: too few to cost a lock with time to
/// spare anything, yet a fraction of a millisecond apart on a hot one.
const CALLS_PER_PROBE: u64 = 1_024;
/// The head's gaps. The shortest lets the holder get on with its work as if nobody were looking.
const HEAD_GAPS: (u64, u64) = (1_000, 8_000);
/// The head sleeps if it sees no unlock for this long, which is about what a sleep costs.
const QUIET: u64 = 20_000;
/// A turn lasts this many times as long as the lock stands idle at a hand-over...
const TURN_PER_HAND_OVER: u64 = 10;
/// ...and long enough to pay for the system call that wakes the next head.
const SHORTEST_TURN: u64 = 125_000;

sys::thread_local! {
    /// When this thread took a lock as its head, until it unlocks.
    static COLD_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Rules 2 and 3, for a thread whose first try has failed. If it `must_yield`, it does so
/// even if it is not contending.
pub(super) fn race(flags: u8, is_timed: bool, is_fifo: bool, must_yield: bool) -> Spin {
    let (is_saturated, has_queue) = (flags & SATURATED != 0, flags & QUEUED != 0);
    let is_contending = wait::note_contention();
    let probes = || !has_queue && !is_fifo && sys::random().is_multiple_of(CALLS_PER_PROBE);
    if is_contending && (is_saturated || probes()) {
        return Spin::always(0);
    }
    let nanos = if (is_timed && is_contending) || is_fifo { SHORT_SPIN } else { SPIN };
    let spin = if is_contending || is_fifo || must_yield {
        // Threads that want the lock all the time must share the CPUs with each other in any case.
        Spin::new(Awaited::Turn, nanos, YIELDS).among(u8::MAX)
    } else {
        // A yield would give a contending thread a whole time slice. A sleeper is woken at once.
        Spin::new(Awaited::Unlock, nanos, 0)
    };
    spin.gaps(SHORTEST_GAP, if has_queue { 1 } else { GAP_SHARE })
}

/// Two running averages for one lock, which are kept as the memo of its queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Costs {
    /// From reserving the lock until the head has it.
    hand_over: u64,
    /// The first section after a head takes the lock, which finds the data in another CPU's
    /// cache. Zero if none has been timed.
    cold_section: u64,
}

/// Each sample makes up a quarter of an average.
fn average(old: u64, sample: u64) -> u64 {
    old - old / 4 + sample / 4
}

impl Costs {
    pub(super) fn of(queue: &Queue) -> Self {
        let [hand_over, cold_section] = queue.memo();
        Self { hand_over, cold_section }
    }

    /// Notes that the head has the lock, and when that was reserved for it, if it was.
    pub(super) fn begin_cold_section(queue: &Queue, reserved_at: Option<Instant>) {
        let (Self { hand_over, cold_section }, now) = (Self::of(queue), sys::now());
        if let Some(at) = reserved_at {
            queue.set_memo([average(hand_over, nanos(now - at)), cold_section]);
        }
        COLD_SINCE.set(Some(now));
    }

    pub(super) fn end_cold_section(queue: &Queue, now: Instant) {
        let Some(sample) = COLD_SINCE.get().map(|since| nanos(now - since)) else { return };
        COLD_SINCE.set(None);
        let Self { hand_over, cold_section: old } = Self::of(queue);
        // A section that was preempted says little about the others.
        let new = if old == 0 { sample } else { average(old, sample.min(old.saturating_mul(2))) };
        queue.set_memo([hand_over, new]);
    }

    /// How long a turn should last.
    pub(super) fn turn(self) -> Duration {
        let turn = self.hand_over.saturating_mul(TURN_PER_HAND_OVER).max(SHORTEST_TURN);
        sys::overrule(Duration::from_nanos(turn), &[Duration::MAX], 0)
    }
}

/// What the head should do next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Advice {
    Sleep,
    Try,
    Pause(u64),
    Yield,
}

impl Advice {
    pub(super) const KINDS: [Self; 4] = [Self::Sleep, Self::Try, Self::Pause(1), Self::Yield];
}

/// What the head has seen since it last woke.
#[derive(Default)]
pub(super) struct Observation {
    cold_section: u64,
    elapsed: u64,
    unlocks: u64,
    /// The value of `elapsed` when it last saw an unlock.
    last_unlock: u64,
    /// How long its last look took, which had to fetch the lock's cache line.
    transfer: u64,
}

impl Observation {
    pub(super) fn new(costs: Costs) -> Self {
        Self { cold_section: costs.cold_section, ..Self::default() }
    }

    pub(super) fn add_look(&mut self, elapsed: u64, transfer: u64, new_unlocks: u16) {
        (self.elapsed, self.transfer) = (elapsed, transfer);
        if new_unlocks > 0 {
            (self.last_unlock, self.unlocks) = (elapsed, self.unlocks + u64::from(new_unlocks));
        }
    }

    /// Whether so many `sections` would have fitted if one more thread had used the lock. Most
    /// would then have been cold ones, and each would have moved the lock's cache line.
    fn has_time_for(&self, sections: u64) -> bool {
        self.elapsed > sections.saturating_mul(self.cold_section.max(self.transfer))
    }

    /// Rule 1, once there is something to go by.
    pub(super) fn is_saturated(&self, is_free: bool) -> Option<bool> {
        // One unlock is left out, because its section began before the head was looking.
        (self.elapsed > 0 && (self.unlocks > 0 || is_free))
            .then(|| !self.has_time_for(self.unlocks.saturating_sub(1)))
    }

    pub(super) fn advise(&self, is_free: bool, is_fifo: bool) -> Advice {
        let quiet = self.elapsed - self.last_unlock;
        if is_free && (self.has_time_for(self.unlocks) || quiet > 0 || is_fifo) {
            Advice::Try
        } else if quiet > QUIET {
            Advice::Sleep
        } else if is_fifo {
            // Every unlock waits for one particular thread, which may need this CPU.
            Advice::Yield
        } else {
            Advice::Pause((self.elapsed / 2).clamp(HEAD_GAPS.0, HEAD_GAPS.1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_2_micros(unlocks: u16, cold_section: u64, transfer: u64) -> Observation {
        let mut seen = Observation { cold_section, ..Observation::default() };
        seen.add_look(2_000, transfer, unlocks);
        seen
    }

    #[test]
    fn the_head_joins_in_only_if_cold_sections_would_keep_up() {
        for (cold, transfer, joins) in [(90, 90, true), (110, 30, false), (30, 110, false)] {
            let seen = after_2_micros(20, cold, transfer);
            assert_eq!(seen.advise(true, false) == Advice::Try, joins);
            assert_eq!(seen.is_saturated(true), Some(!joins));
        }
    }

    #[test]
    fn the_end_of_one_long_section_does_not_saturate_a_lock() {
        assert_eq!(after_2_micros(1, 5_000, 30).is_saturated(true), Some(false));
    }
}
