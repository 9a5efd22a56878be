//! How to wait for the mutex: pure functions from what a waiter sees to [`Advice`].
//!
//! [`waiting`](super::waiting) follows the advice only within the protocol's limits, so a
//! wrong guess here costs time and nothing else. The models check that, with any advice.
//!
//! Two kinds of load want opposite things. If threads spend their time outside the lock,
//! every CPU should run one, and the queue should be empty. If one thread alone gets more
//! done than several that pass the data around, the lock is *full*, and the others should
//! sleep. A thread is *heavy* if it has lately met contention, and otherwise *light*. Four
//! rules move threads between the two states:
//!
//! 1. The head judges whether the lock is full. If so, it waits out the turn.
//! 2. While the lock is full, heavy threads queue at once. While it has no queue, now and
//!    then one of them queues to judge it.
//! 3. Any other thread is a *racer*, which spins, then yields, and then queues.
//! 4. Unless the lock is full, a light racer yields only while yields have been cheap. Heavy
//!    threads would keep its CPU for their time slices, whereas a sleeper is woken at once.
//!    A light sharer never yields.
//!
//! All times are in nanoseconds.

use crate::jitter;

/// The shortest gap between two looks. The failed try took the cache line from the
/// holder, who needs it to unlock.
const SHORTEST_GAP: u64 = 60;
/// A look takes the queue from the holder too, so each gap is this share of the wait so far.
/// A queue is a sign of many racers, and then each gap is as long as the whole wait so far.
const GAP_SHARE: u64 = 4;
/// Looks that are this far apart cost the holder a few percent at most.
const LONGEST_GAP: u64 = 8_000;
/// Long enough for the holder to get on with its work, as if nobody were looking.
const QUIET_GAP: u64 = 1_000;
/// A hold that lasts longer may mean that the holder is waiting for this very CPU.
const SPIN: u64 = 3_000;
/// The same, in a crowd with timeouts or in strict order. There a holder that runs out of its time
/// slice would set off a collapse, and threads that yield early seldom use one up.
const SHORT_SPIN: u64 = 300;
/// A racer queues after this many yields.
const YIELDS: u32 = 16;
/// About what it costs to sleep, be woken and get a CPU back.
const WAKE_UP: u64 = 20_000;
/// One contended call in this many queues at once: too few to cost a lock with time to
/// spare anything, yet a fraction of a millisecond apart on a hot one.
const CALLS_PER_PROBE: u64 = 1_024;
/// A thread is heavy if it last met contention this recently.
const HEAVY: u64 = 200_000;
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
    /// Yield once, unless that has lately cost whole time slices. If so, rest.
    GiveWay,
}

impl Advice {
    pub(super) const KINDS: [Self; 5] =
        [Self::Rest, Self::Try, Self::Pause(0), Self::Yield(0), Self::GiveWay];
}

/// What a racer remembers.
#[derive(Default)]
pub(super) struct Racer {
    waited: u64,
    spin: u64,
    gap_share: u64,
    yields_left: u32,
    /// It yields only while that is cheap.
    is_wary: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Wants {
    #[default]
    Lock,
    /// To be served as one of the [`sharers`](super::sharers), which never wait long in the queue.
    Share,
    /// The same, after being woken to try again. It only spins.
    ShareAgain,
}

#[derive(Default)]
pub(super) struct FirstSight {
    pub(super) wants: Wants,
    /// How long ago this thread last met contention.
    pub(super) since_contention: u64,
    pub(super) is_full: bool,
    pub(super) has_queue: bool,
    pub(super) is_timed: bool,
    pub(super) is_fifo: bool,
    pub(super) random: u64,
}

pub(super) struct RacerSight {
    pub(super) is_free: bool,
    /// It has just tried a lock that looked free, and failed.
    pub(super) has_lost: bool,
    pub(super) random: u64,
}

impl Racer {
    /// A racer whose first try has failed, and its first advice.
    pub(super) fn begin(sight: FirstSight) -> (Self, Advice) {
        let is_heavy = sight.since_contention < HEAVY && sight.wants != Wants::ShareAgain;
        let probes =
            !sight.has_queue && !sight.is_fifo && sight.random.is_multiple_of(CALLS_PER_PROBE);
        if is_heavy && (sight.is_full || probes) {
            return (Self::default(), Advice::Rest);
        }
        let yields_early = (sight.is_timed && is_heavy) || sight.is_fifo;
        let racer = Self {
            waited: 0,
            spin: if yields_early { SHORT_SPIN } else { SPIN },
            gap_share: if sight.has_queue { 1 } else { GAP_SHARE },
            yields_left: if is_heavy || sight.wants == Wants::Lock { YIELDS } else { 0 },
            is_wary: !(is_heavy || sight.is_full || yields_early),
        };
        // Reading the clock has taken up part of the first gap.
        (racer, Advice::Pause(SHORTEST_GAP / 2))
    }

    pub(super) fn advise(&mut self, sight: RacerSight) -> Advice {
        if sight.is_free {
            return Advice::Try;
        } else if sight.has_lost {
            self.waited = self.waited.saturating_mul(2).saturating_add(QUIET_GAP);
        }
        let ceiling = (self.waited / self.gap_share.max(1)).clamp(SHORTEST_GAP, LONGEST_GAP);
        let gap = jitter::upper_half(ceiling, sight.random);
        self.waited = self.waited.saturating_add(gap);
        if self.waited < self.spin {
            Advice::Pause(gap)
        } else if let Some(left) = self.yields_left.checked_sub(1) {
            self.yields_left = left;
            if self.is_wary { Advice::GiveWay } else { Advice::Yield(gap) }
        } else {
            Advice::Rest
        }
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

impl HeadSight {
    /// For how long the lock would be busy with `sections`, if one more thread used it.
    /// Most would be cold ones, and each would move the lock's cache line.
    fn time_with_more(&self, sections: u64) -> u64 {
        sections.saturating_mul(self.cold_section.max(self.transfer))
    }
}

/// The head's judgement, once it has seen something to go by.
pub(super) fn is_full(sight: &HeadSight) -> Option<bool> {
    let can_judge = !sight.is_fifo && sight.watched > 0 && (sight.unlocks > 0 || sight.is_free);
    // One unlock is left out, because its section began before the head was watching.
    can_judge.then(|| sight.watched <= sight.time_with_more(sight.unlocks.saturating_sub(1)))
}

pub(super) fn advise_head(sight: &HeadSight) -> Advice {
    let has_time_for_more = sight.watched > sight.time_with_more(sight.unlocks);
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
    use std::vec::Vec;

    use super::*;

    /// How often a thread pauses and yields before it queues for a lock that stays held,
    /// if yields have been dear.
    fn steps(sight: FirstSight) -> (usize, usize) {
        let (mut racer, first) = Racer::begin(FirstSight { random: 1, ..sight });
        let held = || RacerSight { is_free: false, has_lost: false, random: 0 };
        let advice = core::iter::successors(Some(first), |_| Some(racer.advise(held())));
        let (pauses, yields): (Vec<_>, Vec<_>) = advice
            .take_while(|advice| !matches!(advice, Advice::Rest | Advice::GiveWay))
            .partition(|advice| matches!(advice, Advice::Pause(_)));
        (pauses.len(), yields.len())
    }

    #[test]
    fn a_racer_spins_less_if_it_is_timed_or_one_of_many() {
        let (pauses, yields) = steps(FirstSight::default());
        assert_eq!(yields, YIELDS as usize);
        assert!(
            (1..pauses).contains(&steps(FirstSight { is_timed: true, ..Default::default() }).0)
        );
        assert!(
            (1..pauses).contains(&steps(FirstSight { has_queue: true, ..Default::default() }).0)
        );
    }

    #[test]
    fn a_full_lock_sends_heavy_threads_to_the_queue_and_lets_light_ones_yield() {
        let does = |(since_contention, is_full)| {
            let (pauses, yields) =
                steps(FirstSight { since_contention, is_full, ..Default::default() });
            (pauses > 0, yields > 0)
        };
        let cases = [(0, true), (0, false), (HEAVY, true), (HEAVY, false)];
        assert_eq!(cases.map(does), [(false, false), (true, true), (true, true), (true, false)]);
    }

    fn head_sight(unlocks: u64, cold_section: u64, transfer: u64) -> HeadSight {
        let (is_free, watched, quiet, is_fifo) = (true, 2_000, 0, false);
        HeadSight { is_free, watched, unlocks, quiet, cold_section, transfer, is_fifo }
    }

    #[test]
    fn the_head_joins_in_only_if_cold_sections_would_keep_up() {
        for (cold_section, transfer, joins) in [(90, 90, true), (110, 30, false), (30, 110, false)]
        {
            let sight = head_sight(20, cold_section, transfer);
            assert_eq!(advise_head(&sight) == Advice::Try, joins);
            assert_eq!(is_full(&sight), Some(!joins));
        }
    }

    #[test]
    fn the_end_of_one_long_section_does_not_make_a_lock_full() {
        assert_eq!(is_full(&head_sight(1, 5_000, 30)), Some(false));
    }
}
