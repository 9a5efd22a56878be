//! The measurements that [`tactics`](super::tactics) go by. Any value of them is safe.

use core::cell::Cell;
use std::time::Instant;

use crate::jitter::nanos;
use crate::sys;

sys::thread_local! {
    static CONTENDED_AT: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Notes that this thread has found a lock held, has waited for one, or has ended a turn.
/// Returns how many nanoseconds ago it last did.
pub(crate) fn note_contention() -> u64 {
    let (last, now) = (CONTENDED_AT.get(), sys::now());
    CONTENDED_AT.set(Some(now));
    last.map_or(u64::MAX, |last| nanos(now - last))
}

/// Running averages in nanoseconds, for the lock that last used an entry of the table.
#[derive(Default)]
pub(crate) struct Costs {
    lock: usize,
    /// From reserving the lock until the head has it.
    pub(super) hand_over: u64,
    /// The first section after a head takes the lock, which finds the data in another
    /// CPU's cache. Zero if none has been timed.
    pub(super) cold_section: u64,
    cold_since: Option<Instant>,
}

/// Each sample makes up this share of an average.
const SAMPLE_SHARE: u64 = 4;

fn average(old: u64, sample: u64) -> u64 {
    old - old / SAMPLE_SHARE + sample / SAMPLE_SHARE
}

impl Costs {
    /// These costs, forgotten unless they are for the lock at `address`.
    pub(super) fn of(&mut self, address: usize) -> &mut Self {
        if self.lock != address {
            *self = Self { lock: address, ..Self::default() };
        }
        self
    }

    /// Notes that the head has the lock `now`, and when that was reserved for it, if it was.
    pub(super) fn begin_cold_section(&mut self, reserved_at: Option<Instant>, now: Instant) {
        if let Some(at) = reserved_at {
            self.hand_over = average(self.hand_over, nanos(now - at));
        }
        self.cold_since = Some(now);
    }

    pub(super) fn end_cold_section(&mut self, now: Instant) {
        let Some(sample) = self.cold_since.take().map(|since| nanos(now - since)) else { return };
        self.cold_section = match self.cold_section {
            0 => sample,
            // A section that was preempted says little about the others.
            old => average(old, sample.min(old.saturating_mul(2))),
        };
    }
}
