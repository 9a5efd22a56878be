//! The retry loop. [`Progress`] makes every decision, and the blocking and the
//! async loop only carry them out.

use core::time::Duration;

use super::{Budget, GaveUp, Lane, Reason, Schedule, Verdict};
use crate::clock::{Clock, SystemClock};

/// A wait that people put up with. A longer hint usually means an outage.
const LONGEST_HINT: Duration = Duration::from_secs(60);

/// A policy that calls an operation until it succeeds or there is a [`Reason`]
/// to stop. It can be kept and shared: each run starts the schedule afresh.
///
/// A run that succeeds at once allocates nothing, and reads the clock only if
/// there is a deadline. See the [module](super) for an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct Retry<'a, C = SystemClock, H = ()> {
    rules: Rules<'a>,
    clock: C,
    hook: H,
}

#[derive(Clone, Debug)]
struct Rules<'a> {
    schedule: Schedule,
    budget: Option<&'a Budget>,
    /// With the attempts that a loser gets there.
    lane: Option<(&'a Lane, u32)>,
    longest_hint: Option<Duration>,
}

/// What a hook learns about a retry, besides the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retrying {
    /// How many attempts have failed.
    pub attempts: u32,
    /// The sleep that comes next.
    pub delay: Duration,
    /// Whether the next attempt is made in the [`Lane`].
    pub is_escalated: bool,
}

/// Sees each retry: `()` for nobody, or a closure given to [`Retry::on_retry`].
pub trait Hook<E> {
    /// Called before the sleep.
    fn on_retry(&self, error: &E, retrying: Retrying);
}

impl<E> Hook<E> for () {
    fn on_retry(&self, _: &E, _: Retrying) {}
}

impl<E, F: Fn(&E, Retrying)> Hook<E> for F {
    fn on_retry(&self, error: &E, retrying: Retrying) {
        self(error, retrying);
    }
}

impl Retry<'_> {
    /// A policy that follows `schedule`.
    pub const fn new(schedule: Schedule) -> Self {
        let rules = Rules { schedule, budget: None, lane: None, longest_hint: None };
        Self { rules, clock: SystemClock, hook: () }
    }
}

impl<'a, C: Clock, H> Retry<'a, C, H> {
    /// Makes each run a deposit in `budget`, and each retry a withdrawal.
    pub const fn budget(mut self, budget: &'a Budget) -> Self {
        self.rules.budget = Some(budget);
        self
    }

    /// When the attempts or the budget run out, joins `lane` instead of failing.
    /// There it gets `attempts` more, on a fresh schedule and free of the budget.
    /// The deadline still holds, also while it waits its turn.
    pub const fn escalate(mut self, lane: &'a Lane, attempts: u32) -> Self {
        self.rules.lane = Some((lane, attempts));
        self
    }

    /// Gives up if a server asks for a longer wait than this. The default is a
    /// minute, or the schedule's cap if that is longer.
    pub const fn longest_hint(mut self, longest: Duration) -> Self {
        self.rules.longest_hint = Some(longest);
        self
    }

    /// Uses `clock` for the deadline, and for the sleeps of [`run`](Self::run).
    pub fn clock<D: Clock>(self, clock: D) -> Retry<'a, D, H> {
        Retry { rules: self.rules, clock, hook: self.hook }
    }

    /// Calls `hook` before each retry, to log or count it.
    pub fn on_retry<E, F: Fn(&E, Retrying)>(self, hook: F) -> Retry<'a, C, F> {
        Retry { rules: self.rules, clock: self.clock, hook }
    }

    /// Runs `operation`, and blocks between attempts. `judge` says which errors
    /// may be retried, with a `bool` or a [`Verdict`].
    #[inline]
    pub fn run<T, E, V: Into<Verdict>>(
        &self,
        mut operation: impl FnMut() -> Result<T, E>,
        mut judge: impl FnMut(&E) -> V,
    ) -> Result<T, GaveUp<E>>
    where
        H: Hook<E>,
    {
        let start_nanos = self.rules.begin(&self.clock);
        operation().or_else(|mut error| {
            core::hint::cold_path();
            let (mut progress, mut turn) =
                (Progress::new(&self.rules, &self.clock, start_nanos), None);
            loop {
                let (delay, lane) = match progress.decide(&error, judge(&error).into(), &self.hook)
                {
                    Ok(step) => step,
                    Err(reason) => return Err(progress.give_up(error, reason)),
                };
                self.clock.sleep(delay);
                if let Some(lane) = lane
                    && !turn.insert(lane.join()).wait(progress.time_left())
                {
                    return Err(progress.give_up(error, Reason::Deadline));
                }
                match operation() {
                    Ok(value) => return Ok(value),
                    Err(next) => error = next,
                }
            }
        })
    }

    /// Like [`run`](Self::run), on any runtime: pass its `sleep` function.
    ///
    /// Dropping the future cancels the run, and gives up any place in a lane. The
    /// future is `Send` if its arguments and the error are.
    pub fn run_async<T, E, V: Into<Verdict>, A: Future<Output = Result<T, E>>, S: Future>(
        &self,
        operation: impl FnMut() -> A,
        judge: impl FnMut(&E) -> V,
        sleep: impl FnMut(Duration) -> S,
    ) -> impl Future<Output = Result<T, GaveUp<E>>>
    where
        H: Hook<E>,
    {
        self.rules.run_async(&self.clock, &self.hook, operation, judge, sleep)
    }

    /// [`run_async`](Self::run_async) with tokio's sleep and tokio's clock.
    ///
    /// ```
    /// use breakstep::retry::{Retry, Schedule};
    /// use std::time::Duration;
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// let retry = Retry::new(Schedule::new(Duration::from_secs(1), Duration::from_secs(30)));
    /// let result = retry.run_tokio(|| async { Err::<(), _>("down") }, |_| true).await;
    /// assert_eq!(result.unwrap_err().attempts, 5);
    /// # }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn run_tokio<T, E, V: Into<Verdict>, A: Future<Output = Result<T, E>>>(
        &self,
        operation: impl FnMut() -> A,
        judge: impl FnMut(&E) -> V,
    ) -> impl Future<Output = Result<T, GaveUp<E>>>
    where
        H: Hook<E>,
    {
        self.rules.run_async(
            &crate::clock::TokioClock,
            &self.hook,
            operation,
            judge,
            tokio::time::sleep,
        )
    }
}

impl Rules<'_> {
    async fn run_async<T, E, V: Into<Verdict>, A: Future<Output = Result<T, E>>, S: Future>(
        &self,
        clock: &impl Clock,
        hook: &impl Hook<E>,
        mut operation: impl FnMut() -> A,
        mut judge: impl FnMut(&E) -> V,
        mut sleep: impl FnMut(Duration) -> S,
    ) -> Result<T, GaveUp<E>> {
        let start_nanos = self.begin(clock);
        let mut error = match operation().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let (mut progress, mut turn) = (Progress::new(self, clock, start_nanos), None);
        loop {
            let (delay, lane) = match progress.decide(&error, judge(&error).into(), hook) {
                Ok(step) => step,
                Err(reason) => return Err(progress.give_up(error, reason)),
            };
            sleep(delay).await;
            if let Some(lane) = lane
                && !turn.insert(lane.join()).wait_async(progress.time_left().map(&mut sleep)).await
            {
                return Err(progress.give_up(error, Reason::Deadline));
            }
            error = match operation().await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
        }
    }

    /// Returns the time, if there is a deadline to count from it.
    #[inline]
    fn begin(&self, clock: &impl Clock) -> Option<u64> {
        if let Some(budget) = self.budget {
            budget.deposit();
        }
        self.schedule.deadline.map(|_| clock.now_nanos())
    }
}

/// One run, from its first failure on.
struct Progress<'r, C> {
    rules: &'r Rules<'r>,
    clock: &'r C,
    start_nanos: Option<u64>,
    schedule: Schedule,
    attempts: u32,
    is_escalated: bool,
}

impl<'r, C: Clock> Progress<'r, C> {
    fn new(rules: &'r Rules<'r>, clock: &'r C, start_nanos: Option<u64>) -> Self {
        let schedule = rules.schedule.clone();
        Self { rules, clock, start_nanos, schedule, attempts: 0, is_escalated: false }
    }

    fn elapsed(&self) -> Duration {
        let nanos = self.start_nanos.map(|start| self.clock.now_nanos().saturating_sub(start));
        Duration::from_nanos(nanos.unwrap_or(0))
    }

    fn time_left(&self) -> Option<Duration> {
        self.schedule.deadline.map(|deadline| deadline.saturating_sub(self.elapsed()))
    }

    /// Counts a failure. Returns how long to sleep, and any lane to join then.
    fn decide<E>(
        &mut self,
        error: &E,
        verdict: Verdict,
        hook: &impl Hook<E>,
    ) -> Result<(Duration, Option<&'r Lane>), Reason> {
        self.attempts = self.attempts.saturating_add(1);
        let longest_hint = self.rules.longest_hint.unwrap_or(LONGEST_HINT.max(self.schedule.cap));
        let hint = match verdict {
            Verdict::Stop => return Err(Reason::Permanent),
            Verdict::Retry => Duration::ZERO,
            Verdict::RetryAfter(hint) if hint > longest_hint => return Err(Reason::HintTooLong),
            Verdict::RetryAfter(hint) => hint,
        };

        let elapsed = self.elapsed();
        let budget = self.rules.budget.filter(|_| !self.is_escalated);
        // The budget comes last, so that it pays only for a retry that happens.
        let paid = self.schedule.next_delay(elapsed, hint).and_then(|delay| {
            budget.is_none_or(Budget::withdraw).then_some(delay).ok_or(Reason::Budget)
        });
        let (delay, lane) = match (paid, self.rules.lane) {
            (Err(Reason::Attempts | Reason::Budget), Some((lane, attempts @ 1..)))
                if !self.is_escalated =>
            {
                self.is_escalated = true;
                // The attempt that has just failed stands for this schedule's first.
                self.schedule = self.rules.schedule.clone().attempts(attempts.saturating_add(1));
                (self.schedule.next_delay(elapsed, hint)?, Some(lane))
            }
            _ => (paid?, None),
        };
        hook.on_retry(
            error,
            Retrying { attempts: self.attempts, delay, is_escalated: self.is_escalated },
        );
        Ok((delay, lane))
    }

    fn give_up<E>(&self, cause: E, reason: Reason) -> GaveUp<E> {
        GaveUp { cause, reason, attempts: self.attempts }
    }
}
