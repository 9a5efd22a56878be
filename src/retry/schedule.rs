use core::time::Duration;

use super::Reason;
use crate::clock::{Clock, SystemClock};
use crate::jitter::{self, Attempt, Jitter, nanos};
use crate::{InvalidSetting, sys};

/// A jittered delay is drawn from at least this many of its timer's steps.
const FEWEST_STEPS: u64 = 4;

/// The delays between attempts.
///
/// Before retry `k`, counted from 0, the ceiling is `h = min(cap, base × factorᵏ)`,
/// and [`Jitter`] draws the delay from it. The cap wins over a larger base, a zero
/// base or cap means no delay, and delays saturate at 584 years.
///
/// A timer rounds short sleeps up to the same length. So that they still differ, a
/// [`Retry`](super::Retry) raises a jittered ceiling to 200 µs if it blocks, and to 4 ms
/// if it is async. It keeps to the cap, unless that is a quarter of this or less.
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
    pub(super) deadline: Option<Duration>,
    seed: Option<u64>,

    /// How far the iterator has come.
    pub(super) cursor: Cursor,
    /// For the iterator's deadline: its first call, and the sum of its delays.
    began: Option<(u64, Duration)>,
}

/// A position in a schedule.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    /// How many attempts there may be.
    pub(super) attempts: Option<u32>,
    retries: u32,
    previous_nanos: u64,
}

impl Schedule {
    /// Five attempts, with a factor of 2, [`Jitter::Full`] and no deadline.
    pub const fn new(base: Duration, cap: Duration) -> Self {
        Self {
            base_nanos: nanos(base),
            cap,
            factor: 2.0,
            jitter: Jitter::Full,
            deadline: None,
            seed: None,
            cursor: Cursor { attempts: Some(5), retries: 0, previous_nanos: 0 },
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
        Self { cursor: Cursor { attempts: Some(attempts), ..self.cursor }, ..self }
    }

    /// Lifts the limit on attempts.
    pub const fn unlimited_attempts(self) -> Self {
        Self { cursor: Cursor { attempts: None, ..self.cursor }, ..self }
    }

    /// Ends the schedule rather than wait beyond `deadline`. An attempt that is
    /// under way is ended only if it has a [`timeout`](super::Retry::timeout).
    ///
    /// [`Retry`](super::Retry) counts from the start of the first attempt. The
    /// iterator counts from its first delay, by the clock or by the sum of its
    /// delays, whichever is more.
    pub const fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Makes the delays repeatable, for tests and simulations. Clients that share a seed
    /// retry in step. The sequence may differ between builds, so do not store it.
    pub const fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Draws the delay before retry `k`, whatever the limits. It suits a server
    /// that hands out delays, or a job that stores only its count of failures.
    /// [`Jitter::Decorrelated`] takes the last ceiling for its previous delay.
    #[must_use]
    pub fn delay(&self, k: u32) -> Duration {
        let previous = self.grown(k.saturating_sub(1)).min(nanos(self.cap));
        Duration::from_nanos(self.draw(k, previous, 0))
    }

    fn grown(&self, k: u32) -> u64 {
        // The cast saturates, and makes the NaN of 0 × ∞ a zero.
        (self.base_nanos as f64 * self.factor.powi(k.try_into().unwrap_or(i32::MAX))) as u64
    }

    /// Draws for a timer that counts in steps of `grain` nanoseconds.
    fn draw(&self, k: u32, previous: u64, grain: u64) -> u64 {
        let (base, cap) = (self.base_nanos, nanos(self.cap));
        let is_jittered = self.jitter != Jitter::None && base.min(cap) > 0;
        let least = if is_jittered { grain * FEWEST_STEPS } else { 0 };
        let attempt = Attempt {
            base,
            cap: if cap <= grain { cap.max(least) } else { cap },
            grown: self.grown(k).max(least),
            previous: previous.max(least / 3),
        };
        let random = self.seed.map_or_else(sys::entropy, |seed| jitter::seeded(seed, k.into()));
        self.jitter.delay(attempt, random)
    }

    /// The next delay, if the attempts and, `elapsed` into it, the deadline allow.
    /// The delay starts after `hint`, and is for a timer with steps of `grain`.
    pub(super) fn next_delay(
        &self,
        cursor: &mut Cursor,
        elapsed: Duration,
        hint: Duration,
        grain: Duration,
    ) -> Result<Duration, Reason> {
        let k = cursor.retries;
        if cursor.attempts.is_some_and(|attempts| k >= attempts.saturating_sub(1)) {
            return Err(Reason::Attempts);
        }
        cursor.previous_nanos = self.draw(k, cursor.previous_nanos, nanos(grain));
        cursor.retries = k.saturating_add(1);
        let mut delay = Duration::from_nanos(cursor.previous_nanos);
        if let Some(deadline) = self.deadline {
            let spare = deadline.checked_sub(elapsed.saturating_add(hint));
            let spare = spare.ok_or(Reason::Deadline)?;
            if delay > spare {
                // Without a hint to keep them apart, attempts would crowd at the deadline.
                if hint.is_zero() {
                    return Err(Reason::Deadline);
                }
                // The other half of the spare time is for the attempt.
                let shorter = Self { cap: spare / 2, ..self.clone() };
                delay = shorter.delay(k);
            }
        }
        Ok(hint.saturating_add(delay))
    }
}

impl Iterator for Schedule {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        let now = self.deadline.map_or(0, |_| SystemClock.now_nanos());
        let (start, slept) = self.began.unwrap_or((now, Duration::ZERO));
        let elapsed = slept.max(Duration::from_nanos(now - start));
        let mut cursor = self.cursor;
        let delay = self.next_delay(&mut cursor, elapsed, Duration::ZERO, Duration::ZERO).ok();
        self.cursor = cursor;
        match delay {
            Some(delay) => {
                self.began = self.deadline.map(|_| (start, slept.saturating_add(delay)));
            }
            // A shorter draw must not revive it.
            None => self.cursor.attempts = Some(0),
        }
        delay
    }
}

impl core::iter::FusedIterator for Schedule {}
