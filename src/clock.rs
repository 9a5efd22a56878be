//! Time for retries and pacing. Put a [`ManualClock`] in its place, and a test
//! needs no real waiting.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use std::sync::LazyLock;
use std::time::Instant;

use crate::jitter::nanos;

/// A source of time, and a way to let it pass.
pub trait Clock {
    /// Nanoseconds since an origin that is less than 20 years ago. It never
    /// goes back.
    fn now_nanos(&self) -> u64;

    /// Blocks this thread for at least `duration`.
    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

impl<C: Clock + ?Sized> Clock for &C {
    fn now_nanos(&self) -> u64 {
        C::now_nanos(self)
    }

    fn sleep(&self, duration: Duration) {
        C::sleep(self, duration);
    }
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The monotonic clock of [`Instant`].
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now_nanos(&self) -> u64 {
        nanos(ORIGIN.elapsed())
    }
}

/// The CPU's time-stamp counter where that is reliable, and otherwise the system
/// clock. It is cheaper to read than [`SystemClock`], but its first use in a
/// process takes up to 200 ms to calibrate.
#[cfg(feature = "pace")]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuClock;

#[cfg(feature = "pace")]
impl Clock for CpuClock {
    #[inline]
    fn now_nanos(&self) -> u64 {
        /// It runs slow by this share, which is more than the calibration's
        /// error, so that a rate is never exceeded by the system clock either.
        const MARGIN_SHARE: u64 = 4096;
        static COUNTER: LazyLock<(quanta::Clock, u64)> = LazyLock::new(|| {
            let counter = quanta::Clock::new();
            let origin = counter.raw();
            (counter, origin)
        });
        let (counter, origin) = &*COUNTER;
        let nanos = counter.delta_as_nanos(*origin, counter.raw());
        nanos - nanos / MARGIN_SHARE
    }
}

/// tokio's clock, which its tests can pause and advance.
#[cfg(feature = "tokio")]
#[derive(Clone, Copy, Debug, Default)]
pub struct TokioClock;

#[cfg(feature = "tokio")]
impl Clock for TokioClock {
    fn now_nanos(&self) -> u64 {
        // A paused clock may stand before our origin, so count from a year earlier.
        const YEAR: u64 = 365 * 24 * 3600 * 1_000_000_000;
        let (origin, now) = (*ORIGIN, tokio::time::Instant::now().into_std());
        YEAR.saturating_add(nanos(now - origin)).saturating_sub(nanos(origin - now))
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
        self.0.update(Relaxed, Relaxed, |now| now.saturating_add(nanos(duration)));
    }
}
