//! Token and leaky buckets. [`cell`](super::cell) counts the tokens, and
//! [`waiters`](super::waiters) orders the callers that have to wait.

use core::fmt;
use core::future::poll_fn;
use core::panic::RefUnwindSafe;
use core::pin::pin;
use core::task::{Poll, Waker};
use core::time::Duration;

use super::cell::{Cell, FIVE_YEARS, TICKS_PER_NANO, duration, now, ticks};
use super::waiters::{Id, Waiters};
use crate::InvalidSetting;
#[cfg(feature = "tokio")]
use crate::clock::TokioClock;
use crate::clock::{Clock, CpuClock};
use crate::tuned::{Adaptive, Mutex};

/// A rate limiter. In any time `t` it grants at most `capacity + rate × t` tokens.
/// Callers that have to wait are served in order of arrival, and one that gives up
/// leaves no debt. Taking tokens that are there is lock-free, and so is a refusal.
///
/// The limit is on the times at which callers are due. One that the scheduler wakes
/// late may act closer to the next. And the callers of `acquire` that follow it may
/// make up for as much as 20 ms of the overrun, so a coarse timer costs no throughput.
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
    cell: Cell,
    patience: Patience,
    waiters: Mutex<Waiters, Adaptive>,
    clock: C,
}

// No panic can leave `waiters` half changed.
impl<C: RefUnwindSafe> RefUnwindSafe for Bucket<C> {}

/// How long a caller may have to wait.
#[derive(Clone, Copy, Debug)]
enum Patience {
    Ticks(u64),
    Tokens(u32),
}

fn token_cost(tokens: u32, per: Duration, capacity: u32) -> Result<u64, InvalidSetting> {
    InvalidSetting::unless(tokens > 0, "tokens", "at least 1")?;
    InvalidSetting::unless(capacity > 0, "capacity", "at least 1")?;
    let is_slow_enough = per.as_nanos() >= tokens.into();
    InvalidSetting::unless(is_slow_enough, "per", "at least a nanosecond for each token")?;
    let cost = (per.as_nanos() * u128::from(TICKS_PER_NANO)).div_ceil(tokens.into());
    let fills_in_time = cost.saturating_mul(capacity.into()) <= FIVE_YEARS.into();
    InvalidSetting::unless(fills_in_time, "per", "short enough to fill the bucket in five years")?;
    Ok(cost as u64)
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
    /// would take over five years. The time per token is rounded up to 1/8 ns.
    pub fn token(tokens: u32, per: Duration, capacity: u32) -> Result<Self, InvalidSetting> {
        Ok(Self {
            cell: Cell::full(token_cost(tokens, per, capacity)?, capacity),
            patience: Patience::Ticks(FIVE_YEARS),
            waiters: Mutex::default(),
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
        Ok(Self { patience: Patience::Tokens(queue), ..Self::token(tokens, per, 1)? })
    }

    /// Like [`token`](Self::token), for tokio: it has
    /// [`acquire_tokio`](Bucket::acquire_tokio), and follows tokio's time when a test pauses it.
    ///
    /// ```
    /// use breakstep::pace::Bucket;
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let bucket = Bucket::token_tokio(1, Duration::from_secs(60), 1)?;
    /// let start = tokio::time::Instant::now();
    /// for _ in 0..3 {
    ///     bucket.acquire_tokio(1).await?;
    /// }
    /// assert_eq!(start.elapsed().as_secs(), 120);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn token_tokio(
        tokens: u32,
        per: Duration,
        capacity: u32,
    ) -> Result<Bucket<TokioClock>, InvalidSetting> {
        Ok(Self::token(tokens, per, capacity)?.clock(TokioClock))
    }

    /// Like [`leaky`](Self::leaky), for tokio. See [`token_tokio`](Self::token_tokio).
    #[cfg(feature = "tokio")]
    pub fn leaky_tokio(
        tokens: u32,
        per: Duration,
        queue: u32,
    ) -> Result<Bucket<TokioClock>, InvalidSetting> {
        Ok(Self::leaky(tokens, per, queue)?.clock(TokioClock))
    }
}

#[cfg(feature = "tokio")]
impl Bucket<TokioClock> {
    /// [`acquire_async`](Self::acquire_async) with tokio's sleep, for a bucket from
    /// [`token_tokio`](Bucket::token_tokio) or [`leaky_tokio`](Bucket::leaky_tokio).
    pub fn acquire_tokio(&self, tokens: u32) -> impl Future<Output = Result<(), Refused>> {
        self.acquire_async(tokens, tokio::time::sleep)
    }
}

impl<C: Clock> Bucket<C> {
    /// Refuses callers that would have to wait longer than this for their tokens,
    /// jitter aside. For a token bucket the default, and the most, is five years.
    #[must_use]
    pub fn longest_wait(self, longest: Duration) -> Self {
        Self { patience: Patience::Ticks(ticks(longest)), ..self }
    }

    /// Uses another clock, and starts again full.
    pub fn clock<D: Clock>(self, clock: D) -> Bucket<D> {
        let cell = Cell::full(self.cell.level().token_cost, self.cell.capacity);
        Bucket { cell, patience: self.patience, waiters: Mutex::default(), clock }
    }

    /// How many tokens [`try_acquire`](Self::try_acquire) could take now.
    pub fn available(&self) -> u32 {
        let level = self.cell.level();
        let debt = level.full_at().saturating_sub(now(&self.clock));
        (level.fill.saturating_sub(debt) / level.token_cost) as u32
    }

    /// Gains `tokens` each `per` from now on. The bucket keeps its capacity and the
    /// tokens that it has, and callers that are waiting are served at the new rate.
    ///
    /// # Errors
    ///
    /// As for [`token`](Bucket::token), or if a caller would wait for over five years.
    /// The rate then stays as it was.
    pub fn set_rate(&self, tokens: u32, per: Duration) -> Result<(), InvalidSetting> {
        let cost = token_cost(tokens, per, self.cell.capacity)?;
        let is_set = self.with_waiters(0, |_, _| self.cell.set_token_cost(cost, &self.clock));
        InvalidSetting::unless(is_set, "per", "short enough to serve the waiters in five years")
    }

    /// Takes `tokens` if they are there now. A refusal takes none.
    #[inline]
    pub fn try_acquire(&self, tokens: u32) -> Result<(), Refused> {
        self.check_capacity(tokens)?;
        self.cell.take(tokens, 0, false, &self.clock).map_err(Refused::for_another)
    }

    /// Takes `tokens`, and blocks until they are due.
    #[inline]
    pub fn acquire(&self, tokens: u32) -> Result<(), Refused> {
        if let Some(place) = self.take_or_join(tokens)? {
            place.block();
        }
        Ok(())
    }

    /// Like [`acquire`](Self::acquire), on any runtime: pass its `sleep` function.
    ///
    /// Dropping the future before its tokens are due gives them back, and the callers
    /// behind it move up.
    pub async fn acquire_async<S: Future>(
        &self,
        tokens: u32,
        sleep: impl FnMut(Duration) -> S,
    ) -> Result<(), Refused> {
        if let Some(place) = self.take_or_join(tokens)? {
            place.wait(sleep).await;
        }
        Ok(())
    }

    #[inline]
    fn check_capacity(&self, tokens: u32) -> Result<(), Refused> {
        let capacity = self.cell.capacity;
        if tokens > capacity { Err(Refused::OverCapacity { capacity }) } else { Ok(()) }
    }

    /// Returns a place among the waiters if the tokens are not there yet.
    #[inline]
    fn take_or_join(&self, tokens: u32) -> Result<Option<Place<'_, C>>, Refused> {
        self.check_capacity(tokens)?;
        match self.cell.take(tokens, 0, true, &self.clock) {
            Ok(()) => Ok(None),
            Err(wait) => self.join(tokens, wait).map(Some),
        }
    }

    #[cold]
    fn join(&self, tokens: u32, expected_wait: u64) -> Result<Place<'_, C>, Refused> {
        let longest_wait = FIVE_YEARS.min(match self.patience {
            Patience::Ticks(ticks) => ticks,
            Patience::Tokens(queue) => self.cell.level().token_cost.saturating_mul(queue.into()),
        });
        let id = if expected_wait > longest_wait {
            Err(expected_wait)
        } else {
            self.with_waiters(0, |waiters, _| {
                self.cell.take(tokens, longest_wait, true, &self.clock)?;
                Ok(waiters.join(tokens))
            })
        };
        let id = id.map_err(|wait| Refused::for_another(wait - longest_wait))?;
        Ok(Place { bucket: self, id, timer: None, slept_until: 0 })
    }

    /// Runs `action` with the time, which is at least `earliest`. Waiters that are due
    /// are released before and after it.
    fn with_waiters<R>(&self, earliest: u64, action: impl FnOnce(&mut Waiters, u64) -> R) -> R {
        let mut waiters = self.waiters.lock();
        let now = now(&self.clock).max(earliest);
        waiters.release(self.cell.level(), now);
        let result = action(&mut waiters, now);
        waiters.release(self.cell.level(), now);
        let to_wake = core::mem::take(&mut waiters.to_wake);
        drop(waiters);
        to_wake.into_iter().for_each(Waker::wake);
        result
    }
}

/// A caller's place among the waiters, given up on drop.
struct Place<'a, C: Clock> {
    bucket: &'a Bucket<C>,
    id: Id,
    /// When the caller's timer is due.
    timer: Option<u64>,
    /// A sleep that has ended is believed, even if it ran on another clock.
    slept_until: u64,
}

/// What a waiter does next.
enum Step {
    Go,
    KeepTimer,
    SetTimer(Duration),
}

impl<C: Clock> Place<'_, C> {
    fn step(&mut self, waker: &Waker) -> Step {
        let (cell, mut waker) = (&self.bucket.cell, Some(waker.clone()));
        self.bucket.with_waiters(self.slept_until, |waiters, now| {
            let Some(due) = waiters.due(self.id, cell.level()) else {
                cell.note_overrun(self.timer.unwrap_or(now), now);
                return Step::Go;
            };
            let kept = self.timer.filter(|&timer| now < timer && timer <= due);
            let timer = *self.timer.insert(kept.unwrap_or(due.max(now + 1)));
            waker = waker.take().and_then(|waker| waiters.set_timer(self.id, timer, waker));
            if kept.is_some() { Step::KeepTimer } else { Step::SetTimer(duration(timer - now)) }
        })
    }

    fn end_timer(&mut self) {
        self.slept_until = self.timer.unwrap_or(0);
    }

    #[cold]
    fn block(mut self) {
        let thread = std::thread::current();
        let waker = waker_fn::waker_fn(move || thread.unpark());
        loop {
            let wait = match self.step(&waker) {
                Step::Go => return,
                Step::SetTimer(wait) => wait,
                Step::KeepTimer => {
                    duration(self.timer.unwrap_or(0).saturating_sub(now(&self.bucket.clock)))
                }
            };
            if self.bucket.clock.park(wait) {
                self.end_timer();
            }
        }
    }

    async fn wait<S: Future>(mut self, mut sleep: impl FnMut(Duration) -> S) {
        let mut timer = pin!(None);
        poll_fn(|context| {
            loop {
                match self.step(context.waker()) {
                    Step::Go => return Poll::Ready(()),
                    Step::KeepTimer => {}
                    Step::SetTimer(wait) => timer.set(Some(sleep(wait))),
                }
                if timer.as_mut().as_pin_mut().is_none_or(|it| it.poll(context).is_pending()) {
                    return Poll::Pending;
                }
                self.end_timer();
            }
        })
        .await
    }
}

impl<C: Clock> Drop for Place<'_, C> {
    fn drop(&mut self) {
        self.bucket.with_waiters(0, |waiters, _| {
            if let Some(tokens) = waiters.leave(self.id) {
                self.bucket.cell.refund(tokens);
            }
        });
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

impl Refused {
    #[inline]
    fn for_another(ticks: u64) -> Self {
        Self::Empty { retry_after: duration(ticks) }
    }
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
