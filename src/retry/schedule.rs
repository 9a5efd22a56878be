use core::time::Duration;
use std::time::Instant;

use super::Reason;
use crate::jitter::{self, Attempt, Jitter, nanos};
use crate::{InvalidSetting, sys};

/// The delays between attempts.
///
/// Before retry `k`, counted from 0, the ceiling is `h = min(cap, base × factorᵏ)`,
/// and [`Jitter`] draws the delay from it. The cap wins over a larger base, a zero
/// base or cap means no delay, and delays saturate at 584 years.
///
/// It is an iterator, so it also plugs into backon and tokio-retry. Without a seed,
/// every delay is drawn afresh: no two clones, threads or forked processes share
/// a sequence.
///
/// ```
/// use breakstep::{Jitter, retry::Schedule};
/// use std::time::Duration;
///
/// let schedule = Schedule::new(Duration::from_millis(100), Duration::from_millis(500));
/// let delays = schedule.jitter(Jitter::None).map(|delay| delay.as_millis());
/// assert_eq!(Vec::from_iter(delays), [100, 200, 400, 500]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Schedule {
    base_nanos: u64,
    pub(super) cap: Duration,
    factor: f64,
    jitter: Jitter,
    attempts: Option<u32>,
    pub(super) deadline: Option<Duration>,
    seed: Option<u64>,

    retries: u32,
    previous_nanos: u64,
    /// For the iterator's deadline: its first call, and the sum of its delays.
    began: Option<(Instant, Duration)>,
}

impl Schedule {
    /// Five attempts, with a factor of 2, [`Jitter::Full`] and no deadline.
    pub const fn new(base: Duration, cap: Duration) -> Self {
        Self {
            base_nanos: nanos(base),
            cap,
            factor: 2.0,
            jitter: Jitter::Full,
            attempts: Some(5),
            deadline: None,
            seed: None,
            retries: 0,
            previous_nanos: 0,
            began: None,
        }
    }

    /// Sets how much the ceiling grows with each retry.
    ///
    /// # Errors
    ///
    /// If `factor` is below 1, infinite or NaN.
    pub fn factor(self, factor: f64) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless(
            factor.is_finite() && factor >= 1.0,
            "factor",
            "finite and at least 1",
        )?;
        Ok(Self { factor, ..self })
    }

    /// Sets how each delay is drawn.
    pub const fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// Limits the attempts. The first counts, and is always made, so there are
    /// `attempts - 1` delays and zero acts as one.
    pub const fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Lifts the limit on attempts.
    pub const fn unlimited_attempts(self) -> Self {
        Self { attempts: None, ..self }
    }

    /// Ends the schedule rather than wait beyond `deadline`. An attempt that is
    /// under way is not interrupted.
    ///
    /// [`Retry`](super::Retry) counts from the start of the first attempt. The
    /// iterator counts from its first delay, by the clock or by the sum of its
    /// delays, whichever is more.
    pub const fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Makes the delays repeatable. Clients that share a seed retry in step.
    pub const fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Draws the delay before retry `k`, whatever the limits. It suits a server
    /// that hands out delays, or a job that stores only its count of failures.
    /// [`Jitter::Decorrelated`] takes the last ceiling for its previous delay.
    #[must_use]
    pub fn delay(&self, k: u32) -> Duration {
        let previous = self.grown(k.saturating_sub(1)).min(nanos(self.cap));
        Duration::from_nanos(self.draw(k, previous))
    }

    fn grown(&self, k: u32) -> u64 {
        // The cast saturates, and makes the NaN of 0 × ∞ a zero.
        (self.base_nanos as f64 * self.factor.powi(k.try_into().unwrap_or(i32::MAX))) as u64
    }

    fn draw(&self, k: u32, previous: u64) -> u64 {
        let attempt =
            Attempt { base: self.base_nanos, cap: nanos(self.cap), grown: self.grown(k), previous };
        let random = self.seed.map_or_else(sys::entropy, |seed| jitter::seeded(seed, k.into()));
        self.jitter.delay(attempt, random)
    }

    /// The next delay, if the attempts and, `elapsed` into it, the deadline allow.
    /// The delay starts after `hint`.
    pub(super) fn next_delay(
        &mut self,
        elapsed: Duration,
        hint: Duration,
    ) -> Result<Duration, Reason> {
        if self.attempts.is_some_and(|attempts| self.retries >= attempts.saturating_sub(1)) {
            return Err(Reason::Attempts);
        }
        self.previous_nanos = self.draw(self.retries, self.previous_nanos);
        self.retries = self.retries.saturating_add(1);
        let delay = hint.saturating_add(Duration::from_nanos(self.previous_nanos));
        match self.deadline {
            Some(deadline) if elapsed.saturating_add(delay) > deadline => Err(Reason::Deadline),
            _ => Ok(delay),
        }
    }
}

impl Iterator for Schedule {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        let (start, slept) = self.began.unwrap_or_else(|| (sys::now(), Duration::ZERO));
        let delay = self.next_delay(slept.max(sys::now() - start), Duration::ZERO).ok();
        match delay {
            Some(delay) => self.began = Some((start, slept.saturating_add(delay))),
            // A shorter draw must not revive it.
            None => self.attempts = Some(0),
        }
        delay
    }
}

impl core::iter::FusedIterator for Schedule {}
