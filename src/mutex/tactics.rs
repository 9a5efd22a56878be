//! How to wait for the mutex: pure functions from what a waiter sees to [`Advice`].
//!
//! [`waiting`](super::waiting) follows the advice only within the protocol's limits, so a
//! wrong guess here costs time and nothing else. The models check that, with any advice.
//!
//! Two kinds of load want opposite things. If threads spend their time outside the lock,
//! every CPU should run one, and the line should be empty. If one thread alone gets more
//! done than several that pass the data around, the others should sleep. Three rules move
//! threads between the two states:
//!
//! 1. A *racer*, which has no ticket, spins and then yields, and queues only if that
//!    fails. But now and then one queues at once, to find out whether it is needed.
//! 2. The head takes a free lock only if the lock has time for one more thread.
//!    Otherwise it waits out the turn.
//! 3. A thread that ends a turn and comes straight back queues at once.
//!
//! All times are in nanoseconds.

use crate::jitter;

/// The shortest gap between two looks. The failed try took the cache line from the
/// holder, who needs it to unlock.
const SHORTEST_GAP: u64 = 60;
/// A look takes the line from the holder too, so each gap is this share of the wait so far.
const GAP_SHARE: u64 = 4;
/// Looks that are this far apart cost the holder a few percent at most.
const LONGEST_GAP: u64 = 8_000;
/// Long enough for the holder to get on with its work, as if nobody were looking.
const QUIET_GAP: u64 = 1_000;
/// A hold that lasts longer may mean that the holder is waiting for this very CPU.
const SPIN: u64 = 3_000;
/// The same, for a racer that [yields early](RacerSight::yields_early).
const SHORT_SPIN: u64 = 300;
/// A racer queues after this many yields.
const YIELDS: u32 = 16;
/// About what it costs to sleep, be woken and get a CPU back.
const WAKE_UP: u64 = 20_000;
/// One contended call in this many queues at once: too few to cost a lock with time to
/// spare anything, yet a fraction of a millisecond apart on a hot one.
const CALLS_PER_PROBE: u64 = 1_024;
/// A head that has been overtaken this often is staying out, and so should others...
const MANY_OVERTAKES: u16 = 64;
/// ...so then one call in this many queues. A caller that seldom comes is mostly spared.
const CALLS_PER_PROBE_IF_OVERTAKEN: u64 = 32;
/// A turn lasts this many times as long as the lock stands idle at a hand-over...
const TURN_PER_HAND_OVER: u64 = 10;
/// ...and long enough to pay for the system call that wakes the next head.
const SHORTEST_TURN: u64 = 125_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Advice {
    /// A racer draws a ticket, and the head sleeps.
    Rest,
    Try,
    Pause(u64),
    /// Yield at least once, and until this long has passed.
    Yield(u64),
    /// Yield once, unless that has lately cost whole time slices. If so, the head sleeps.
    GiveWay,
}

impl Advice {
    pub(super) const KINDS: [Self; 5] =
        [Self::Rest, Self::Try, Self::Pause(0), Self::Yield(0), Self::GiveWay];
}

/// What a racer remembers.
pub(super) struct Racer {
    waited: u64,
    yields_left: u32,
}

#[derive(Default)]
pub(super) struct FirstSight {
    /// How long ago this thread ended a turn, if it has not had to wait since.
    pub(super) since_end_of_turn: Option<u64>,
    /// How often the head, if there is one, has been overtaken.
    pub(super) overtakes: u16,
    pub(super) is_fifo: bool,
    pub(super) random: u64,
}

pub(super) struct RacerSight {
    pub(super) is_free: bool,
    /// It has just tried a lock that looked free, and failed.
    pub(super) has_lost: bool,
    /// Whether a holder that runs out of its time slice would set off a collapse, as it
    /// does among timeouts or in strict order. Threads that yield seldom use one up.
    pub(super) yields_early: bool,
    pub(super) random: u64,
}

impl Racer {
    /// A racer whose first try has failed, and its first advice.
    pub(super) fn begin(sight: FirstSight) -> (Self, Advice) {
        let is_overtaken = sight.overtakes >= MANY_OVERTAKES;
        let calls = if is_overtaken { CALLS_PER_PROBE_IF_OVERTAKEN } else { CALLS_PER_PROBE };
        let (yields_left, advice) = if sight.since_end_of_turn.is_some_and(|since| since < WAKE_UP)
        {
            (0, Advice::Rest)
        } else if !sight.is_fifo && sight.random.is_multiple_of(calls) {
            // It gives way first, or a racer that has yielded would wait for whole time slices.
            (0, Advice::GiveWay)
        } else {
            (YIELDS, Advice::Pause(SHORTEST_GAP))
        };
        (Self { waited: 0, yields_left }, advice)
    }

    pub(super) fn advise(&mut self, sight: RacerSight) -> Advice {
        if self.yields_left == 0 {
            return Advice::Rest;
        } else if sight.is_free {
            return Advice::Try;
        } else if sight.has_lost {
            self.waited = self.waited.saturating_mul(2).saturating_add(QUIET_GAP);
        }
        let ceiling = (self.waited / GAP_SHARE).clamp(SHORTEST_GAP, LONGEST_GAP);
        let gap = jitter::upper_half(ceiling, sight.random);
        self.waited = self.waited.saturating_add(gap);
        if self.waited < if sight.yields_early { SHORT_SPIN } else { SPIN } {
            return Advice::Pause(gap);
        }
        self.yields_left -= 1;
        Advice::Yield(gap)
    }
}

pub(super) struct HeadSight {
    pub(super) is_free: bool,
    /// For how long it has been watching, and how many unlocks it has seen.
    pub(super) watched: u64,
    pub(super) unlocks: u64,
    /// How long ago it last saw one, or began to watch.
    pub(super) quiet: u64,
    /// See [`Costs::cold_section`](super::hints::Costs::cold_section).
    pub(super) cold_section: u64,
    /// How long its last look took, which had to fetch the lock's cache line.
    pub(super) transfer: u64,
    pub(super) is_fifo: bool,
}

pub(super) fn advise_head(sight: HeadSight) -> Advice {
    // With one more thread, most sections would be cold ones, and each would move the lock.
    let period_with_more = sight.cold_section.max(sight.transfer);
    let has_time_for_more = sight.watched > sight.unlocks.saturating_mul(period_with_more);
    if sight.is_free && (has_time_for_more || sight.quiet > 0 || sight.is_fifo) {
        Advice::Try
    } else if sight.quiet > WAKE_UP {
        Advice::Rest
    } else if sight.is_fifo {
        // Every unlock waits for one particular thread, which may need this CPU.
        Advice::GiveWay
    } else {
        Advice::Pause((sight.watched / 2).clamp(QUIET_GAP, LONGEST_GAP))
    }
}

/// How long a turn should last, if a hand-over leaves the lock idle for `hand_over`.
pub(super) fn turn(hand_over: u64) -> u64 {
    hand_over.saturating_mul(TURN_PER_HAND_OVER).max(SHORTEST_TURN)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice_for_a_held_lock(yields_early: bool) -> impl Iterator<Item = Advice> {
        let (mut racer, _) = Racer::begin(FirstSight { random: 1, ..Default::default() });
        let sight = move || RacerSight { is_free: false, has_lost: false, yields_early, random: 0 };
        core::iter::repeat_with(move || racer.advise(sight())).take_while(|&it| it != Advice::Rest)
    }

    #[test]
    fn a_racer_spins_then_yields_then_queues() {
        let is_pause = |advice: &Advice| matches!(advice, Advice::Pause(_));
        let pauses =
            [true, false].map(|early| advice_for_a_held_lock(early).take_while(is_pause).count());
        assert!(0 < pauses[0] && pauses[0] < pauses[1]);
        assert_eq!(advice_for_a_held_lock(false).count(), pauses[1] + YIELDS as usize);
    }

    #[test]
    fn only_a_thread_that_comes_straight_back_from_a_hand_over_queues_at_once() {
        let queues = |since_end_of_turn| {
            let sight = FirstSight { since_end_of_turn, random: 1, ..Default::default() };
            Racer::begin(sight).1 == Advice::Rest
        };
        assert_eq!([Some(100), Some(1_000_000), None].map(queues), [true, false, false]);
    }

    #[test]
    fn the_head_joins_in_only_if_cold_sections_would_keep_up() {
        let joins = |(cold_section, transfer)| {
            let (is_free, watched, unlocks, quiet, is_fifo) = (true, 2_000, 20, 0, false);
            let sight =
                HeadSight { is_free, watched, unlocks, quiet, cold_section, transfer, is_fifo };
            advise_head(sight) == Advice::Try
        };
        assert_eq!([(90, 90), (110, 30), (30, 110)].map(joins), [true, false, false]);
    }
}
