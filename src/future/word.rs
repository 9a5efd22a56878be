//! The one atomic word of the [`protocol`](super::protocol), as a value.

/// The semaphore is closed, for good.
pub(super) const CLOSED: u64 = 1;
/// The queue has a head.
pub(super) const QUEUED: u64 = 2;
const ONE_OVERTAKE: u64 = 4;
/// How often the head may still be overtaken. It is zero while there is no head.
pub(super) const OVERTAKES: u64 = ONE_OVERTAKE * u16::MAX as u64;
/// The free permits fill the rest of the word, counted from [`NONE_FREE`].
const ONE_PERMIT: u64 = OVERTAKES + ONE_OVERTAKE;

/// Half of what the word can count, which leaves room for the permits that are out.
pub(super) const MOST_PERMITS: u64 = u64::MAX / ONE_PERMIT / 2;
/// The most permits that a semaphore can have yet to destroy when they come back.
pub(super) const MOST_DEBT: u64 = 1 << 39;
/// The word with no free permits and no debt. Even the largest request cannot take it below zero.
pub(super) const NONE_FREE: u64 = 2 * MOST_DEBT * ONE_PERMIT;

/// Why a newcomer may not take permits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Refusal {
    Closed,
    TooFew,
    /// The head may not be overtaken now.
    Reserved,
}

#[derive(Clone, Copy)]
pub(super) struct Word(pub(super) u64);

impl Word {
    pub(super) const fn of_permits(permits: u64) -> u64 {
        permits * ONE_PERMIT
    }

    pub(super) fn of_overtakes(overtakes: u16) -> u64 {
        u64::from(overtakes) * ONE_OVERTAKE
    }

    #[inline]
    pub(super) fn permits(self) -> u64 {
        self.0.saturating_sub(NONE_FREE) / ONE_PERMIT
    }

    #[inline]
    pub(super) fn has_more_than(self, permits: u64) -> bool {
        self.0 >= NONE_FREE + Self::of_permits(permits + 1)
    }

    /// The word with `permits` fewer, unless that would pass [`MOST_DEBT`].
    pub(super) fn after_destroying(self, permits: u64) -> Option<u64> {
        let left = self.0.checked_sub(permits.checked_mul(ONE_PERMIT)?)?;
        (left >= NONE_FREE - Self::of_permits(MOST_DEBT)).then_some(left)
    }

    pub(super) fn overtakes(self) -> u16 {
        (self.0 / ONE_OVERTAKE) as u16
    }

    #[inline]
    pub(super) fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    /// The word once a newcomer has taken `wanted` permits.
    #[inline]
    pub(super) fn after_taking(self, wanted: u32) -> Result<u64, Refusal> {
        let overtake = match self.0 & (CLOSED | QUEUED) {
            0 => 0,
            QUEUED if wanted == 0 => 0,
            QUEUED if self.has(OVERTAKES) => ONE_OVERTAKE,
            QUEUED => return Err(Refusal::Reserved),
            _ => return Err(Refusal::Closed),
        };
        let left = self.0 - overtake - Self::of_permits(wanted.into());
        if left >= NONE_FREE || wanted == 0 { Ok(left) } else { Err(Refusal::TooFew) }
    }
}
