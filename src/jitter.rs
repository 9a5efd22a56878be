//! The four jitter formulas, for spins of nanoseconds and sleeps of minutes alike.
//!
//! Everything here is pure: the caller brings the random bits and the unit.

use core::time::Duration;

/// How a delay is drawn.
///
/// `h` is the ceiling of the attempt: the base delay, grown once for each
/// earlier failure and limited to the cap. `U(a, b)` is uniform on `a..=b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Jitter {
    /// `h`. Contenders that fail together retry together.
    None,
    /// `U(0, h)`: the widest spread.
    #[default]
    Full,
    /// `h/2 + U(0, h/2)`: never much shorter than the ceiling.
    Equal,
    /// `min(cap, U(base, 3 × previous))`, where `previous` starts at the base.
    ///
    /// Once `previous` nears the cap, about two draws in three equal the cap. A base
    /// over a third of the cap would start there, so it gives `U(min(base, cap/2), cap)`.
    Decorrelated,
}

/// What the formulas need to know about one attempt, all in one unit of time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attempt {
    pub(crate) base: u64,
    pub(crate) cap: u64,
    /// The base after growth. It may exceed the cap.
    pub(crate) grown: u64,
    /// The last delay drawn. Before the first, anything up to the base.
    pub(crate) previous: u64,
}

impl Jitter {
    /// Draws a delay from 64 `random` bits. It never exceeds the cap.
    #[inline]
    pub(crate) fn delay(self, attempt: Attempt, random: u64) -> u64 {
        let Attempt { base, cap, grown, previous } = attempt;
        let ceiling = grown.min(cap);
        match self {
            Self::None => ceiling,
            Self::Full => uniform(0, ceiling, random),
            Self::Equal => upper_half(ceiling, random),
            Self::Decorrelated if base > cap / 3 => uniform(base.min(cap / 2), cap, random),
            Self::Decorrelated => {
                uniform(base, previous.max(base).saturating_mul(3), random).min(cap)
            }
        }
    }
}

/// Maps 64 `random` bits onto `low..=high`, where `low <= high`.
#[inline]
pub(crate) fn uniform(low: u64, high: u64, random: u64) -> u64 {
    let choices = u128::from(high - low) + 1;
    low + ((choices * u128::from(random)) >> 64) as u64
}

/// Equal jitter on `ceiling`.
#[inline]
pub(crate) fn upper_half(ceiling: u64, random: u64) -> u64 {
    uniform(ceiling.div_ceil(2), ceiling, random)
}

/// Advances a WyRand generator, and returns its next 64 bits.
///
/// The libraries that have this can depend on `getrandom`, which can lead to parking_lot. The
/// crates that replace parking_lot are built from this file, and Cargo would refuse that cycle.
#[inline]
pub(crate) fn next_random(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x2D35_8DCC_AA6C_78A5);
    let product = u128::from(*state) * u128::from(*state ^ 0x8BB8_4B93_962E_ACC9);
    product as u64 ^ (product >> 64) as u64
}

/// The random bits at `index` in the sequence of `seed`.
#[inline]
pub(crate) fn seeded(seed: u64, index: u64) -> u64 {
    let mix = |mut bits| next_random(&mut bits);
    mix(mix(seed) ^ mix(!index))
}

/// `duration` in nanoseconds, saturating at 584 years.
#[inline]
pub(crate) const fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extremes(jitter: Jitter, base: u64, cap: u64, grown: u64, previous: u64) -> [u64; 2] {
        let attempt = Attempt { base, cap, grown, previous };
        [0, u64::MAX].map(|random| jitter.delay(attempt, random))
    }

    #[test]
    fn the_generator_is_wyrand() {
        let (mut ours, mut reference) = (7, fastrand::Rng::with_seed(7));
        (0..100).for_each(|_| assert_eq!(next_random(&mut ours), reference.u64(..)));
    }

    #[test]
    fn each_formula_spans_its_range() {
        assert_eq!(extremes(Jitter::None, 10, 1000, 80, 0), [80, 80]);
        assert_eq!(extremes(Jitter::Full, 10, 1000, 80, 0), [0, 80]);
        assert_eq!(extremes(Jitter::Equal, 10, 1000, 80, 0), [40, 80]);
        assert_eq!(extremes(Jitter::Decorrelated, 10, 1000, 80, 0), [10, 30]);
        assert_eq!(extremes(Jitter::Decorrelated, 10, 1000, 80, 50), [10, 150]);
    }

    #[test]
    fn the_cap_wins_over_growth_and_over_the_base() {
        for jitter in [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated] {
            assert_eq!(extremes(jitter, 500, 100, u64::MAX, u64::MAX)[1], 100);
            assert_eq!(extremes(jitter, 1, u64::MAX, u64::MAX, u64::MAX)[1], u64::MAX);
        }
    }
}
