//! Token and leaky buckets, as the generic cell rate algorithm.
//!
//! The only state is `full_at`, the time at which the bucket will be full again.
//! Taking tokens moves it on by their cost, and a taker may go when it is no more
//! than the cost of a full bucket ahead. A leaky bucket is one that holds a single
//! token and limits the wait.

use core::fmt;
use core::time::Duration;

use crate::clock::{Clock, CpuClock};
use crate::jitter::{self, nanos};
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::{InvalidSetting, cas, sys};

/// Times are in sixteenths of a nanosecond, which 64 bits hold for 36 years.
const TICKS_PER_NANO: u64 = 16;
/// No fill time or wait may be longer, so that sums of them cannot overflow.
const FIVE_YEARS_IN_TICKS: u64 = 5 * 365 * 24 * 3600 * 1_000_000_000 * TICKS_PER_NANO;

/// A lock-free rate limiter. In any time `t` it grants at most `capacity + rate × t`
/// tokens. Callers that have to wait are served in order of arrival.
///
/// The limit is on the times at which callers are due. One that the scheduler
/// wakes late may act closer to the next.
///
/// ```
/// use breakstep::pace::Bucket;
/// use std::time::Duration;
///
/// let bucket = Bucket::token(10, Duration::from_secs(60), 3)?;
/// assert_eq!((0..5).filter(|_| bucket.try_acquire(1).is_ok()).count(), 3);
/// # Ok::<(), breakstep::InvalidSetting>(())
/// ```
#[derive(Debug)]
pub struct Bucket<C = CpuClock> {
    /// It guards no other data, so no access needs ordering.
    full_at: AtomicU64,
    token_ticks: u64,
    capacity: u32,
    longest_wait_ticks: u64,
    clock: C,
}

impl Bucket {
    /// A full token bucket that holds `capacity` tokens and gains `tokens` each `per`.
    ///
    /// A caller that waits is released up to one token's time late, at random, so
    /// that limiters which started together do not stay in step. It costs no
    /// throughput, and is left out where it would.
    ///
    /// # Errors
    ///
    /// If an argument is zero, the rate is over 10⁹ a second, or filling the bucket
    /// would take over five years. The time per token is rounded up to 1/16 ns.
    pub fn token(tokens: u32, per: Duration, capacity: u32) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(tokens > 0, "tokens", "at least 1")?;
        InvalidSetting::unless(capacity > 0, "capacity", "at least 1")?;
        InvalidSetting::unless(
            per.as_nanos() >= tokens.into(),
            "per",
            "at least a nanosecond for each token",
        )?;
        let token_ticks = (per.as_nanos() * u128::from(TICKS_PER_NANO)).div_ceil(tokens.into());
        let fills_in_time =
            token_ticks.saturating_mul(capacity.into()) <= FIVE_YEARS_IN_TICKS.into();
        InvalidSetting::unless(
            fills_in_time,
            "per",
            "short enough to fill the bucket in five years",
        )?;
        Ok(Self {
            full_at: AtomicU64::new(0),
            token_ticks: token_ticks as u64,
            capacity,
            longest_wait_ticks: FIVE_YEARS_IN_TICKS,
            clock: CpuClock,
        })
    }

    /// A leaky bucket: `tokens` calls each `per`, evenly spaced and one token at a
    /// time. Up to `queue` callers wait, and any more are refused.
    ///
    /// # Errors
    ///
    /// As for [`token`](Self::token).
    pub fn leaky(tokens: u32, per: Duration, queue: u32) -> Result<Self, InvalidSetting> {
        let bucket = Self::token(tokens, per, 1)?;
        let longest_wait_ticks =
            bucket.token_ticks.saturating_mul(queue.into()).min(FIVE_YEARS_IN_TICKS);
        Ok(Self { longest_wait_ticks, ..bucket })
    }
}

impl<C: Clock> Bucket<C> {
    /// Refuses callers that would have to wait longer than this for their tokens,
    /// jitter aside. For a token bucket the default, and the most, is five years.
    #[must_use]
    pub fn longest_wait(self, longest: Duration) -> Self {
        let longest_wait_ticks =
            nanos(longest).saturating_mul(TICKS_PER_NANO).min(FIVE_YEARS_IN_TICKS);
        Self { longest_wait_ticks, ..self }
    }

    /// Uses another clock, and starts again full.
    pub fn clock<D: Clock>(self, clock: D) -> Bucket<D> {
        let Self { token_ticks, capacity, longest_wait_ticks, .. } = self;
        Bucket { full_at: AtomicU64::new(0), token_ticks, capacity, longest_wait_ticks, clock }
    }

    /// Takes `tokens` if they are there now. A refusal takes none.
    #[inline]
    pub fn try_acquire(&self, tokens: u32) -> Result<(), Refused> {
        self.reserve(tokens, 0).map(drop)
    }

    /// Takes `tokens`, and blocks until they are due.
    pub fn acquire(&self, tokens: u32) -> Result<(), Refused> {
        if let Some(wait) = self.reserve(tokens, self.longest_wait_ticks)?.wait(self) {
            self.clock.sleep(wait);
        }
        Ok(())
    }

    /// Like [`acquire`](Self::acquire), on any runtime: pass its `sleep` function.
    ///
    /// Dropping the future gives the tokens back, unless a later caller is already
    /// waiting behind them. Then they go unused, so if callers time out, set
    /// [`longest_wait`](Self::longest_wait) to their timeout.
    pub async fn acquire_async<S: Future>(
        &self,
        tokens: u32,
        sleep: impl FnOnce(Duration) -> S,
    ) -> Result<(), Refused> {
        struct Refund<'a>(&'a AtomicU64, Reservation);
        impl Drop for Refund<'_> {
            fn drop(&mut self) {
                let Reservation { full_at, cost, .. } = self.1;
                let _ = self.0.compare_exchange(full_at, full_at - cost, Relaxed, Relaxed);
            }
        }

        let reservation = self.reserve(tokens, self.longest_wait_ticks)?;
        if let Some(wait) = reservation.wait(self) {
            let refund = Refund(&self.full_at, reservation);
            sleep(wait).await;
            core::mem::forget(refund);
        }
        Ok(())
    }

    #[inline]
    fn fill_ticks(&self) -> u64 {
        self.token_ticks * u64::from(self.capacity)
    }

    #[inline(always)]
    fn reserve(&self, tokens: u32, longest_wait_ticks: u64) -> Result<Reservation, Refused> {
        if tokens > self.capacity {
            return Err(Refused::OverCapacity { capacity: self.capacity });
        }
        let cost = self.token_ticks * u64::from(tokens);
        cas::retry(|| {
            // The time comes first, to keep the load close to the CAS.
            let now = self.clock.now_nanos().saturating_mul(TICKS_PER_NANO);
            let before = self.full_at.load(Relaxed);
            let full_at = before.max(now).saturating_add(cost);
            let wait_ticks = (full_at - now).saturating_sub(self.fill_ticks());
            if wait_ticks > longest_wait_ticks {
                return Some(Err(Refused::Empty {
                    retry_after: duration(wait_ticks - longest_wait_ticks),
                }));
            }
            self.full_at.compare_exchange(before, full_at, Relaxed, Relaxed).ok()?;
            Some(Ok(Reservation { full_at, cost, wait_ticks }))
        })
    }
}

fn duration(ticks: u64) -> Duration {
    Duration::from_nanos(ticks.div_ceil(TICKS_PER_NANO))
}

#[derive(Clone, Copy)]
struct Reservation {
    full_at: u64,
    cost: u64,
    wait_ticks: u64,
}

impl Reservation {
    #[inline]
    fn wait<C: Clock>(self, bucket: &Bucket<C>) -> Option<Duration> {
        // The bucket is then too far from full to waste what drips in meanwhile,
        // and the next caller is not yet due, so the limit holds with the jitter.
        let spread = bucket.token_ticks.min(bucket.fill_ticks() - self.cost);
        (self.wait_ticks > 0)
            .then(|| duration(self.wait_ticks + jitter::uniform(0, spread, sys::entropy())))
    }
}

/// Why a [`Bucket`] gave no tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// They are not there, or too many callers are waiting.
    Empty {
        /// When the same call would succeed, if nobody else takes any.
        retry_after: Duration,
    },
    /// The bucket never holds that many.
    OverCapacity {
        /// The most that it holds.
        capacity: u32,
    },
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty { retry_after } => write!(f, "rate limited for another {retry_after:?}"),
            Self::OverCapacity { capacity } => {
                write!(f, "asked for more tokens than the bucket's capacity of {capacity}")
            }
        }
    }
}

impl core::error::Error for Refused {}
