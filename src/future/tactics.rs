//! How long a turn should be. The [`protocol`](super::protocol) is right whatever this
//! advises, so a wrong guess costs time and nothing else.
//!
//! All times are in nanoseconds.

use core::time::Duration;
use std::time::Instant;

use crate::{jitter, sys};

/// Turns are planned so that the whole queue is served in this time...
const ROUND: u64 = 1_000_000;
/// ...but last long enough to pay for the switch between tasks that ends each.
const SHORTEST_TURN: u64 = 2_500;
/// With fewer overtakes, tasks that work outside the lock could not run side by side.
pub(super) const FEWEST_OVERTAKES: u16 = 3;
/// More would gain little, and would make for one very long turn when sections grow long.
const MOST_OVERTAKES: u16 = 2_048;
/// Measurements that are this old say nothing about a new queue.
const STALE: Duration = Duration::from_nanos(4 * ROUND);
/// The clock is read once in so many sections, at the end of a turn.
const SECTIONS_PER_TIMING: u32 = 32;

/// How many overtakes a turn allows, and the measurements that lead to it.
pub(super) struct Plan {
    overtakes: u16,
    /// How long the queue is.
    pub(super) tickets: u32,
    /// A time, and what has been done since then.
    since: Option<Instant>,
    served: u16,
    turns: u8,
    sections: u32,
}

impl Plan {
    pub(super) const FIRST: Self = Self {
        overtakes: FEWEST_OVERTAKES,
        tickets: 0,
        since: None,
        served: 0,
        turns: 0,
        sections: 0,
    };

    /// Precedes the first ticket of a queue. Long turns must not outlive the load that earned them.
    pub(super) fn begin_queue(&mut self) {
        let is_stale = |since| sys::try_now().is_some_and(|now| now - since > STALE);
        if self.overtakes > FEWEST_OVERTAKES && self.since.is_some_and(is_stale) {
            *self = Self::FIRST;
        }
        self.tickets = 0;
    }

    /// Notes that the head has left the queue, with `unused` overtakes to spare.
    pub(super) fn end_turn(&mut self, unused: u16) {
        self.tickets = self.tickets.saturating_sub(1);
        self.served = self.served.saturating_add(1);
        self.sections = self.sections.saturating_add(1);
        self.take_back(unused);
    }

    pub(super) fn take_back(&mut self, unused: u16) {
        self.sections = self.sections.saturating_sub(unused.into());
    }

    /// Returns how many overtakes to allow. A head that `waits` for no permits takes no time,
    /// and leaves its share of the round to the others.
    pub(super) fn begin_turn(&mut self, most: u16, waits: bool) -> u16 {
        if waits && most > FEWEST_OVERTAKES {
            if self.sections >= SECTIONS_PER_TIMING {
                self.revise(most);
            }
            self.turns = self.turns.saturating_add(1);
        }
        // Many locks only ever have one waiter, and an offer would cost it another visit to the queue.
        let overtakes = if self.served == 0 { 0 } else { self.overtakes };
        self.sections = self.sections.saturating_add(overtakes.into());
        overtakes
    }

    /// Scales the turn so that each ticket would have taken its share of a round.
    fn revise(&mut self, most: u16) {
        let share = (ROUND / u64::from(self.tickets.max(1))).max(SHORTEST_TURN);
        let turn = share * u64::from(self.served) / u64::from(self.turns.max(1));
        // With no time to go by, turns grow to the longest.
        let now = sys::try_now();
        let taken = now.zip(self.since).map_or(0, |(now, since)| jitter::nanos(now - since)).max(1);
        let fitting = u64::from(self.sections).saturating_mul(turn) / taken;
        let most = most.min(MOST_OVERTAKES).min(self.overtakes * 2);
        self.overtakes = fitting.min(most.into()).max(FEWEST_OVERTAKES.into()) as u16;
        // Half of the record is kept. A writer's turn lasts until the readers that were served
        // just before it have run, so their shares must count towards it.
        self.since = now.map(|now| now - Duration::from_nanos(taken / 2));
        self.served = self.served.div_ceil(2);
        self.turns = self.turns.div_ceil(2);
        self.sections /= 2;
    }
}
