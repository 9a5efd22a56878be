//! Whether a lock gets more done with one running thread or with several.
//!
//! That depends on how much data moves with the lock and how far apart the CPUs
//! are, so it is measured. While threads share the lock, its holders time their
//! unlocks. A head that is spinning keeps one CPU out of the fight, and times the
//! rest. It joins in only if the crowd was faster.

use core::time::Duration;
use std::time::Instant;

/// The first unlocks of a turn include a wake-up, so timing starts at this one.
const FIRST_UNLOCK: u16 = 64;
/// By this unlock there are three samples.
pub(super) const LAST_NEEDED_UNLOCK: u16 = 512;
/// Loads change, so after this long the crowd gets another try.
const SHELF_LIFE: Duration = Duration::from_millis(4);
/// Periods within this share of each other count as equal.
const NOISE_SHARE: u64 = 8;

/// The time from one unlock to the next, in picoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Period(u64);

impl Period {
    pub(super) fn new(elapsed: Duration, unlocks: u16) -> Self {
        Self((elapsed.as_nanos() as u64).saturating_mul(1000) / u64::from(unlocks.max(1)))
    }

    /// Faster by more than the noise of a short measurement.
    pub(super) fn beats(self, other: Self) -> bool {
        self.0.saturating_add(self.0 / NOISE_SHARE) < other.0
    }
}

/// Measurements of one lock. Locks that share a table entry share its meter, and
/// each wipes the other's, which costs them only the hint.
#[derive(Clone, Copy)]
pub(crate) struct Meter {
    lock: usize,
    last_unlock: Option<(u16, Instant)>,
    /// Newest first. Their median ignores one stall, or one stretch run alone.
    crowd: [Option<Period>; 3],
    /// What the head measured when it last stayed out.
    pub(super) alone: Option<Period>,
    /// When a turn last ended in a hand-over.
    pub(super) handed_over: Option<Instant>,
}

impl Meter {
    pub(super) const UNUSED: Self =
        Self { lock: 0, last_unlock: None, crowd: [None; 3], alone: None, handed_over: None };

    /// This meter, wiped unless it was last used for the lock at `address`.
    pub(super) fn of(&mut self, address: usize) -> &mut Self {
        if self.lock != address {
            *self = Self { lock: address, ..Self::UNUSED };
        }
        self
    }

    /// Notes that a crowd's `count`th unlock of the turn happened `now`.
    pub(super) fn record(&mut self, count: u16, now: Instant) {
        if count < FIRST_UNLOCK {
            return;
        }
        if self.is_stale(now) {
            self.crowd = [None; 3];
        }
        if let Some((earlier, then)) = self.last_unlock.replace((count, now))
            && earlier < count
        {
            self.crowd.rotate_right(1);
            self.crowd[0] = Some(Period::new(now - then, count - earlier));
        }
    }

    /// The crowd's period, if it is known and recent.
    pub(super) fn crowd(&self, now: Instant) -> Option<Period> {
        let mut samples = self.crowd;
        samples.sort_unstable();
        samples[0].and(samples[1]).filter(|_| !self.is_stale(now))
    }

    fn is_stale(&self, now: Instant) -> bool {
        self.last_unlock.is_none_or(|(_, then)| now - then > SHELF_LIFE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_crowd_period_is_the_median_of_three_recent_samples() {
        let (mut meter, start) = (Meter::UNUSED, Instant::now());
        let at = |micros| start + Duration::from_micros(micros);
        // One microsecond per unlock, but for a stall in the second stretch.
        for (count, micros) in [(64, 0), (128, 64), (256, 2_000)] {
            meter.of(1).record(count, at(micros));
            assert_eq!(meter.crowd(at(micros)), None);
        }
        meter.of(1).record(512, at(2_256));
        assert_eq!(meter.crowd(at(2_256)), Some(Period::new(Duration::from_micros(1), 1)));
        assert_eq!(meter.crowd(at(2_257) + SHELF_LIFE), None);
        assert_eq!(meter.of(2).crowd(at(2_256)), None);
    }
}
