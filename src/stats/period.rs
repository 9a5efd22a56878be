//! The time and the threads that the figures are for.

use core::cell::Cell;
use core::time::Duration;
use std::sync::OnceLock;
use std::time::Instant;

use crate::sys;
use crate::sys::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

static ORIGIN: OnceLock<Option<Instant>> = OnceLock::new();
/// When the period began, in microseconds from the origin.
static START: AtomicU64 = AtomicU64::new(0);
/// The number of the period, from one.
static PERIOD: AtomicU32 = AtomicU32::new(1);
static THREADS: AtomicU32 = AtomicU32::new(0);

std::thread_local!(static COUNTED_IN: Cell<u32> = const { Cell::new(0) });

#[cfg(target_os = "linux")]
sys::fork::run_at_load!({
    micros(None);
});

/// The microseconds from the origin to `time`, or zero if there is no clock.
pub(super) fn micros(time: Option<Instant>) -> u64 {
    let origin = *ORIGIN.get_or_init(sys::try_now);
    time.zip(origin).map_or(0, |(time, origin)| (time - origin).as_micros() as u64)
}

/// Counts this thread, once in each period.
#[inline]
pub(super) fn count_thread() {
    let period = PERIOD.load(Relaxed);
    if COUNTED_IN.replace(period) != period {
        core::hint::cold_path();
        micros(None);
        THREADS.fetch_add(1, Relaxed);
    }
}

/// The period's length up to the time `now`, and how many threads have waited in it.
pub(super) fn until(now: u64) -> (Duration, u32) {
    (Duration::from_micros(now.saturating_sub(START.load(Relaxed))), THREADS.load(Relaxed))
}

pub(super) fn restart() {
    START.store(micros(sys::try_now()), Relaxed);
    THREADS.store(0, Relaxed);
    PERIOD.fetch_add(1, Relaxed);
}
