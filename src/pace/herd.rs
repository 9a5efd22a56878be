//! Timers that keep apart.

use core::hash::Hasher;
use core::time::Duration;
use std::time::Instant;

use crate::jitter::{self, nanos};
use crate::{InvalidSetting, sys};

/// A random time up to and including `longest`.
fn up_to(longest: Duration) -> Duration {
    Duration::from_nanos(jitter::uniform(0, nanos(longest), sys::entropy()))
}

/// A cache lifetime: `longest`, less a random time up to `spread`. Entries that
/// are filled together then expire apart, and none is ever older than allowed.
///
/// ```
/// use std::time::Duration;
///
/// let ttl = breakstep::pace::lifetime(Duration::from_secs(300), Duration::from_secs(30));
/// assert!((270..=300).contains(&ttl.as_secs()));
/// ```
#[must_use]
pub fn lifetime(longest: Duration, spread: Duration) -> Duration {
    longest - up_to(spread.min(longest))
}

/// When to renew a lease that has `remaining` to run, given that renewing may take
/// `margin`: after a third to two thirds of the time between, so always before it
/// expires, with time for a second try. With no time to spare, it is zero.
///
/// ```
/// use std::time::Duration;
///
/// let wait = breakstep::pace::lease_renewal(Duration::from_secs(31), Duration::from_secs(1));
/// assert!((10..=20).contains(&wait.as_secs()));
/// ```
#[must_use]
pub fn lease_renewal(remaining: Duration, margin: Duration) -> Duration {
    let third = remaining.saturating_sub(margin) / 3;
    third + up_to(third)
}

/// How long after its scheduled time `node` should start `job`: an offset below
/// `window` that is spread evenly over nodes and jobs.
///
/// It is the same in every process, on every platform and in every release:
/// `⌊hash × window / 2⁶⁴⌋` nanoseconds, where `hash` is SipHash-2-4, with a key of
/// zeros, of the length of `node` as 8 little-endian bytes, then `node`, then `job`.
/// A window over 584 years acts as 584 years.
///
/// ```
/// use std::time::Duration;
///
/// let offset = breakstep::pace::splay("web-17", "backup", Duration::from_secs(3600));
/// assert_eq!(offset.as_secs(), 2450);
/// ```
#[must_use]
pub fn splay(node: impl AsRef<[u8]>, job: impl AsRef<[u8]>, window: Duration) -> Duration {
    let mut hasher = siphasher::sip::SipHasher24::new();
    hasher.write(&(node.as_ref().len() as u64).to_le_bytes());
    hasher.write(node.as_ref());
    hasher.write(job.as_ref());
    Duration::from_nanos(jitter::uniform(0, nanos(window).saturating_sub(1), hasher.finish()))
}

/// Jittered heartbeats that do not drift.
///
/// Beat `k` is due at `start + k × period`, plus a random time up to `spread`.
/// Neither the jitter nor a late beat moves the ones after it, and beats that
/// were missed altogether are skipped: after a stall there is one beat, and the next
/// comes in the following period. Without a stall, no gap exceeds `period + spread`.
///
/// ```
/// use breakstep::pace::Heartbeat;
/// use std::time::{Duration, Instant};
///
/// let start = Instant::now();
/// let mut heartbeat = Heartbeat::new(start, Duration::from_millis(2), Duration::from_millis(1))?;
/// for _ in 0..3 {
///     std::thread::sleep(heartbeat.next_delay(Instant::now()));
///     // Send the heartbeat.
/// }
/// assert!(start.elapsed() >= Duration::from_millis(4));
/// # Ok::<(), breakstep::InvalidSetting>(())
/// ```
#[derive(Clone, Debug)]
pub struct Heartbeat {
    start: Instant,
    period_nanos: u64,
    spread: Duration,
    next_beat: u64,
}

impl Heartbeat {
    /// Heartbeats whose first is due at `start`.
    ///
    /// # Errors
    ///
    /// If `period` is zero, or `spread` is longer than it.
    pub fn new(start: Instant, period: Duration, spread: Duration) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(!period.is_zero(), "period", "more than zero")?;
        InvalidSetting::unless(spread <= period, "spread", "no longer than the period")?;
        Ok(Self { start, period_nanos: nanos(period), spread, next_beat: 0 })
    }

    /// How long from `now` until the next beat.
    pub fn next_delay(&mut self, now: Instant) -> Duration {
        let (elapsed, early) = (now - self.start, self.start - now);
        let start_of = |beat: u64| Duration::from_nanos(beat.saturating_mul(self.period_nanos));
        let this_period = nanos(elapsed) / self.period_nanos;
        let beat = match self.next_beat {
            0 => this_period,
            // The last beat was so late that it stands for this period's.
            next if elapsed >= start_of(next).saturating_add(self.spread) => this_period + 1,
            next => next,
        };
        self.next_beat = beat.saturating_add(1);
        let passed = elapsed.saturating_sub(start_of(beat));
        let wait = start_of(beat).saturating_add(early).saturating_sub(elapsed);
        wait.saturating_add(up_to(self.spread.saturating_sub(passed)))
    }
}
