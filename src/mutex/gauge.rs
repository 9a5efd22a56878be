//! How a spinning head judges, from a few looks, whether to join in.
//!
//! A look that finds the lock free suggests that it was free for the whole gap
//! since the last. The gauge sums that, less what even a saturated lock would
//! lie free. Unlike the outcome of a race, this does not depend on how far apart
//! two CPUs are. If the [`meter`](super::meter) knows that the lock was slower
//! with a crowd than it is now, that overrules the sum.

use std::time::Instant;

use super::meter::Period;

/// The gap between looks: several times a cache line's journey, so that looking
/// does not change what it sees...
const SHORTEST_GAP_NANOS: u64 = 1_000;
/// ...twice that when a period is to be measured...
const MEASURING_GAP_NANOS: u64 = 2_000;
/// ...and growing to this on a saturated lock, where each look stalls the holder.
const LONGEST_GAP_NANOS: u64 = 8_000;
/// A lock is saturated if it lies free for less than this between two holders.
/// Below it, two CPUs get less done than one, whatever the data.
const SATURATED_IDLE_NANOS: u64 = 25;

/// Spare time is counted in hundredths of a gap.
const GAP: i64 = 100;
/// More than one look's worth, which may be luck.
const ENOUGH_SPARE: i64 = GAP * 3 / 2;
/// Old evidence counts for no more than this, so that a change shows quickly.
const LEAST_SPARE: i64 = -GAP;

pub(super) struct Gauge {
    /// The count of unlocks, and the time, at the last look.
    pub(super) count: u16,
    pub(super) at: Instant,
    /// Over the last gap, if it held enough unlocks to tell.
    pub(super) period: Option<Period>,
    /// How long to wait before the next look.
    pub(super) gap_nanos: u64,
    crowd: Option<Period>,
    spare: i64,
}

impl Gauge {
    pub(super) fn new(count: u16, at: Instant, crowd: Option<Period>) -> Self {
        Self { count, at, period: None, gap_nanos: Self::shortest_gap(crowd), crowd, spare: 0 }
    }

    fn shortest_gap(crowd: Option<Period>) -> u64 {
        if crowd.is_some() { MEASURING_GAP_NANOS } else { SHORTEST_GAP_NANOS }
    }

    /// Returns whether the lock was unlocked since the last look.
    pub(super) fn look(&mut self, is_free: bool, count: u16, now: Instant) -> bool {
        let unlocks = count.wrapping_sub(self.count);
        // One fewer, as the first and the last may have only just fallen inside.
        self.period = (unlocks > 1).then(|| Period::new(now - self.at, unlocks - 1));
        (self.count, self.at) = (count, now);

        let saturated_idle =
            GAP * (u64::from(unlocks) * SATURATED_IDLE_NANOS) as i64 / self.gap_nanos as i64;
        self.spare = (self.spare + GAP * i64::from(is_free) - saturated_idle).max(LEAST_SPARE);
        if self.period.zip(self.crowd).is_some_and(|(alone, crowd)| alone.beats(crowd)) {
            self.spare = LEAST_SPARE;
        }
        if self.spare > 0 {
            self.gap_nanos = Self::shortest_gap(self.crowd);
        } else if self.spare == LEAST_SPARE {
            self.gap_nanos = LONGEST_GAP_NANOS.min(self.gap_nanos * 2);
        }
        unlocks != 0
    }

    pub(super) fn has_time_to_spare(&self) -> bool {
        self.spare >= ENOUGH_SPARE
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.gap_nanos == LONGEST_GAP_NANOS
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    /// Looks at a lock that is free for `free` nanoseconds of every `period`, until
    /// the gauge has made up its mind.
    fn joins_in(period: u64, free: u64, crowd_period: Option<u64>) -> bool {
        let crowd = crowd_period.map(|nanos| Period::new(Duration::from_nanos(nanos), 1));
        let (start, mut now) = (Instant::now(), 0);
        let mut gauge = Gauge::new(0, start, crowd);
        while !gauge.has_time_to_spare() && !gauge.is_saturated() {
            now += gauge.gap_nanos;
            gauge.look(
                now % period < free,
                (now / period) as u16,
                start + Duration::from_nanos(now),
            );
        }
        gauge.has_time_to_spare()
    }

    #[test]
    fn a_lock_that_is_retaken_at_once_is_saturated_however_long_it_is_held() {
        assert!([7, 87, 307].iter().all(|&period| !joins_in(period, 4, None)));
    }

    #[test]
    fn a_lock_with_time_to_spare_is_joined_unless_a_crowd_was_slower() {
        assert!(joins_in(123, 100, None));
        assert!(joins_in(613, 350, None));
        assert!(joins_in(123, 100, Some(80)));
        assert!(!joins_in(123, 100, Some(250)));
    }
}
