//! The state of a circuit breaker, in one word.

const COUNT_BITS: u32 = 12;
pub(super) const MOST_COUNT: u32 = (1 << COUNT_BITS) - 1;
/// What is left of a half-open word for the time.
const STAMP_MASK: u64 = u64::MAX >> (2 + 2 * COUNT_BITS);

/// What a [`Breaker`](super::Breaker) does with calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BreakerState {
    /// It admits all.
    Closed,
    /// It refuses all.
    Open,
    /// It admits only its probes.
    HalfOpen,
}

/// A permit remembers the circuit that issued it, so that the late result of an earlier
/// `spell` changes nothing, and a lost probe frees no later probe's place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Circuit {
    Closed { failures: u32, spell: u64 },
    Open { until_micros: u64 },
    HalfOpen { under_way: u32, succeeded: u32, since: Stamp },
}

impl Circuit {
    #[inline]
    pub(super) fn unpack(word: u64) -> Self {
        let (count, rest) = ((word >> 2) as u32 & MOST_COUNT, word >> (2 + COUNT_BITS));
        match word & 3 {
            0 => Self::Closed { failures: count, spell: rest },
            1 => Self::Open { until_micros: word >> 2 },
            _ => Self::HalfOpen {
                under_way: count,
                succeeded: rest as u32 & MOST_COUNT,
                since: Stamp(rest >> COUNT_BITS),
            },
        }
    }

    pub(super) fn pack(self) -> u64 {
        let join = |high: u64, count: u32| high << COUNT_BITS | u64::from(count);
        match self {
            Self::Closed { failures, spell } => join(spell, failures) << 2,
            Self::Open { until_micros } => until_micros << 2 | 1,
            Self::HalfOpen { under_way, succeeded, since } => {
                join(join(since.0, succeeded), under_way) << 2 | 2
            }
        }
    }

    pub(super) fn state(self) -> BreakerState {
        match self {
            Self::Closed { .. } => BreakerState::Closed,
            Self::Open { .. } => BreakerState::Open,
            Self::HalfOpen { .. } => BreakerState::HalfOpen,
        }
    }
}

/// When a round of probes began. It has too few bits for every microsecond, so it counts
/// in millionths of the round's length, and wraps after 250,000 rounds or more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp(u64);

impl Stamp {
    fn unit_micros(round_micros: u64) -> u64 {
        round_micros.div_ceil(1_000_000)
    }

    pub(super) fn at(now_micros: u64, round_micros: u64) -> Self {
        Self((now_micros / Self::unit_micros(round_micros)) & STAMP_MASK)
    }

    /// How much of the round is left.
    pub(super) fn micros_left(self, now_micros: u64, round_micros: u64) -> u64 {
        let units = Self::at(now_micros, round_micros).0.wrapping_sub(self.0) & STAMP_MASK;
        round_micros.saturating_sub(units.saturating_mul(Self::unit_micros(round_micros)))
    }
}
