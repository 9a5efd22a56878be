//! How much of its time this thread has lately spent waiting for locks.
//!
//! A thread that spins for more than a share of its time is not needed to keep its lock busy,
//! and should sleep. So spinning adds to a *debt*, which the passing time pays off.

use core::cell::Cell;
use core::time::Duration;
use std::time::Instant;

use crate::jitter::nanos;
use crate::sys;

/// A thread is *contending* if it has waited for a lock within this time.
const MOMENT: Duration = Duration::from_micros(200);
/// A thread may spin for one part in this many of its time.
const SPINNING_SHARE: u64 = 3;
/// A shorter excess is not worth a sleep and a wake-up.
const LARGEST_DEBT_NANOS: u64 = 60_000;

sys::thread_local! {
    /// When it last waited, and its debt in nanoseconds.
    static LAST_WAIT: Cell<(Option<Instant>, u64)> = const { Cell::new((None, 0)) };
}

/// Notes that this thread is waiting for a lock, or has just done so. Returns whether it was
/// contending already.
pub(crate) fn note_contention() -> bool {
    let ((last, debt), now) = (LAST_WAIT.get(), sys::now());
    let since = last.map_or(MOMENT, |last| now - last);
    LAST_WAIT.set((Some(now), debt.saturating_sub(nanos(since) / SPINNING_SHARE)));
    since < MOMENT
}

/// For how many nanoseconds this thread may spin before it should sleep.
pub(crate) fn spin_allowance() -> u64 {
    LARGEST_DEBT_NANOS.saturating_sub(LAST_WAIT.get().1)
}

pub(crate) fn charge_spinning(nanos: u64) {
    LAST_WAIT.update(|(last, debt)| (last, debt.saturating_add(nanos).min(LARGEST_DEBT_NANOS)));
}
