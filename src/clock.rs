//! Time for retries and pacing. Put a [`ManualClock`] in its place, and a test
//! needs no real waiting.

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use std::sync::LazyLock;

#[cfg(target_has_atomic = "64")]
use core::sync::atomic::AtomicU64;
#[cfg(not(target_has_atomic = "64"))]
use portable_atomic::AtomicU64;
// On the web it asks the browser. Everywhere else it is std's.
use web_time::Instant;

use crate::jitter::nanos;

/// How far [`Clock::recent_nanos`] may lag.
#[cfg(feature = "pace")]
pub(crate) const MOST_LAG_NANOS: u64 = 10_000;

/// A source of time, and a way to let it pass. Only `now_nanos` is required.
pub trait Clock {
    /// Nanoseconds since an origin that is less than 20 years ago. It never
    /// goes back.
    fn now_nanos(&self) -> u64;

    /// What `now_nanos` returned at some moment in the last 10 µs, if that is cheaper.
    fn recent_nanos(&self) -> u64 {
        self.now_nanos()
    }

    /// Blocks this thread for at least `duration`.
    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    /// Like `sleep`, but it may end early, as when this thread is unparked. Returns
    /// `true` only if it is certain that all of `duration` has passed.
    fn park(&self, duration: Duration) -> bool {
        self.sleep(duration);
        true
    }
}

impl<C: Clock + ?Sized> Clock for &C {
    fn now_nanos(&self) -> u64 {
        C::now_nanos(self)
    }

    fn recent_nanos(&self) -> u64 {
        C::recent_nanos(self)
    }

    fn sleep(&self, duration: Duration) {
        C::sleep(self, duration);
    }

    fn park(&self, duration: Duration) -> bool {
        C::park(self, duration)
    }
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// What the clocks that follow real time read at [`ORIGIN`]. They agree, so that
/// blocking and async callers can share a budget. It is a year, because a paused
/// tokio clock may stand earlier.
const ORIGIN_NANOS: u64 = 365 * 24 * 3600 * 1_000_000_000;

/// The monotonic clock of [`Instant`].
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        ORIGIN_NANOS + nanos(ORIGIN.elapsed())
    }

    fn park(&self, duration: Duration) -> bool {
        std::thread::park_timeout(duration);
        false
    }
}

/// [`SystemClock`], made cheaper for a thread that asks often. On x86-64, `recent_nanos`
/// repeats the thread's last reading while the CPU's cycle counter shows it to be fresh.
///
/// No time is ever computed from that counter. So it needs no calibration, and if it
/// lags, jumps or restarts, the only effect is one more reading of the system's clock.
#[cfg(feature = "pace")]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuClock;

#[cfg(feature = "pace")]
impl Clock for CpuClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        SystemClock.now_nanos()
    }

    #[cfg(all(target_arch = "x86_64", not(miri)))]
    #[inline]
    fn recent_nanos(&self) -> u64 {
        // SAFETY: every x86-64 CPU has this instruction.
        reuse_while_fresh(unsafe { core::arch::x86_64::_rdtsc() }, &SystemClock)
    }

    fn park(&self, duration: Duration) -> bool {
        SystemClock.park(duration)
    }
}

/// This thread's last reading of `clock`, if that was only a few `cycles` ago.
#[cfg(all(feature = "pace", target_arch = "x86_64", not(miri)))]
#[inline]
fn reuse_while_fresh(cycles: u64, clock: &impl Clock) -> u64 {
    /// Within the allowed lag for any counter that runs at 500 MHz or more.
    const FRESH_CYCLES: u64 = MOST_LAG_NANOS / 2;
    std::thread_local! {
        /// The counter, and the clock just after. No counter is near the first value.
        static LAST: core::cell::Cell<(u64, u64)> = const { core::cell::Cell::new((1 << 63, 0)) };
    }
    if cycles.wrapping_sub(LAST.get().0) >= FRESH_CYCLES {
        LAST.set((cycles, clock.now_nanos()));
    }
    LAST.get().1
}

/// tokio's clock, which its tests can pause and advance.
#[cfg(feature = "tokio")]
#[derive(Clone, Copy, Debug, Default)]
pub struct TokioClock;

#[cfg(feature = "tokio")]
impl Clock for TokioClock {
    fn now_nanos(&self) -> u64 {
        #[cfg(not(all(target_family = "wasm", target_os = "unknown")))]
        let now = tokio::time::Instant::now().into_std();
        #[cfg(all(target_family = "wasm", target_os = "unknown"))]
        let now = Instant::now(); // tokio has no clock there.
        ORIGIN_NANOS.saturating_add(nanos(now - *ORIGIN)).saturating_sub(nanos(*ORIGIN - now))
    }
}

/// A clock that starts at zero and moves only when somebody sleeps on it.
///
/// ```
/// use breakstep::clock::{Clock, ManualClock};
/// use std::time::Duration;
///
/// let clock = ManualClock::new();
/// clock.sleep(Duration::from_secs(3600)); // Returns at once.
/// assert_eq!(clock.elapsed(), Duration::from_secs(3600));
/// ```
#[derive(Debug, Default)]
pub struct ManualClock(AtomicU64);

impl ManualClock {
    /// A clock at zero.
    #[must_use]
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// All the sleep so far.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.now_nanos())
    }
}

impl Clock for ManualClock {
    fn now_nanos(&self) -> u64 {
        self.0.load(Relaxed)
    }

    fn sleep(&self, duration: Duration) {
        // portable-atomic's types have no `update`, and the models' `cas` takes only their atomics.
        crate::cas::retry(|| {
            let now = self.0.load(Relaxed);
            self.0.compare_exchange(now, now.saturating_add(nanos(duration)), Relaxed, Relaxed).ok()
        });
    }
}

#[cfg(all(test, feature = "pace", target_arch = "x86_64", not(miri), not(feature = "model")))]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_lags_or_restarts_neither_stops_the_time_nor_turns_it_back() {
        let clock = ManualClock::new();
        for cycles in [1 << 40, (1 << 40) - 1, 0, 1 << 50, 1 << 20] {
            clock.sleep(Duration::from_secs(1));
            assert_eq!(reuse_while_fresh(cycles, &clock), clock.now_nanos());
        }
        let last = clock.now_nanos();
        clock.sleep(Duration::from_nanos(30));
        assert_eq!(reuse_while_fresh((1 << 20) + 100, &clock), last);
    }
}
