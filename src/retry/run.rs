//! One run of a policy. [`Run`] makes every decision, and the loops in
//! [`policy`](super::policy) only call the operation.

use core::ops::Deref;
use core::time::Duration;
use std::boxed::Box;
use std::sync::Arc;

use super::hook::{self, Hook, Retrying};
use super::lane::Admission;
use super::schedule::Cursor;
use super::timeout::{self, Timeout};
use super::{Budget, GaveUp, Lane, Reason, Schedule, Verdict};
use crate::clock::Clock;

/// A wait that people put up with. A longer hint usually means an outage.
const LONGEST_HINT: Duration = Duration::from_secs(60);
/// Linux may make any thread's sleep this much longer.
const BLOCKING_GRAIN: Duration = Duration::from_micros(50);
/// The timers of tokio and of browsers count in these.
const ASYNC_GRAIN: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(super) struct Rules<'a> {
    pub(super) schedule: Schedule,
    pub(super) budget: Option<BudgetRef<'a>>,
    /// With the attempts that a loser gets there.
    pub(super) lane: Option<(&'a Lane, u32)>,
    pub(super) longest_hint: Option<Duration>,
}

impl Rules<'_> {
    /// Counts a request. Returns the time, if there is a deadline to count from it.
    #[inline]
    pub(super) fn begin(&self, clock: &impl Clock) -> u64 {
        if let Some(budget) = &self.budget {
            budget.deposit();
        }
        self.schedule.deadline.map_or(0, |_| clock.now_nanos())
    }
}

#[derive(Clone, Debug)]
pub(super) enum BudgetRef<'a> {
    Borrowed(&'a Budget),
    Shared(Arc<Budget>),
}

impl Deref for BudgetRef<'_> {
    type Target = Budget;

    #[inline]
    fn deref(&self) -> &Budget {
        match self {
            Self::Borrowed(budget) => budget,
            Self::Shared(budget) => budget,
        }
    }
}

pub(super) struct Run<'r, C> {
    rules: &'r Rules<'r>,
    clock: &'r C,
    start_nanos: u64,
    cursor: Cursor,
    attempts: u32,
    is_escalated: bool,
    /// The deadline has ended an attempt.
    is_cut_off: bool,
    admission: Option<Admission<'r>>,
}

/// What comes between a failure and the next attempt.
struct Pause<'r, E> {
    delay: Duration,
    /// To join after the delay.
    lane: Option<&'r Lane>,
    /// Kept only while the deadline can pass in the lane, for it may own something
    /// that an attempt needs, such as a pool's last connection.
    error: Option<E>,
}

impl<'r, C: Clock> Run<'r, C> {
    #[inline]
    pub(super) fn new(rules: &'r Rules<'r>, clock: &'r C, start_nanos: u64) -> Self {
        Self {
            rules,
            clock,
            start_nanos,
            cursor: rules.schedule.cursor,
            attempts: 0,
            is_escalated: false,
            is_cut_off: false,
            admission: None,
        }
    }

    /// Awaits `attempt`, for no longer than any timeout and the deadline allow.
    pub(super) async fn limit<T, E, S: Future>(
        &mut self,
        attempt: impl Future<Output = Result<T, E>>,
        timeout: &impl Timeout<E>,
        sleep: &mut impl FnMut(Duration) -> S,
    ) -> Result<T, E> {
        let Some(limit) = timeout.limit() else { return attempt.await };
        let make_timer = || {
            let left = self.time_left().filter(|&left| left <= limit);
            self.is_cut_off = left.is_some();
            sleep(left.unwrap_or(limit))
        };
        let outcome = timeout::race(attempt, make_timer).await;
        self.is_cut_off &= outcome.is_err();
        outcome.unwrap_or_else(|_| Err(timeout.error()))
    }

    /// Blocks until the next attempt is due, or gives up.
    #[cold]
    pub(super) fn pause<E>(
        &mut self,
        error: E,
        verdict: Verdict,
        hook: &hook::Shared<impl Hook<E>>,
    ) -> Result<(), GaveUp<E>> {
        let Pause { delay, lane, error } = self.decide(error, verdict, hook, BLOCKING_GRAIN)?;
        self.clock.sleep(delay);
        let Some(lane) = lane else { return Ok(()) };
        let admission = lane.enter(self.time_left());
        self.end_pause(error, admission)
    }

    /// Like [`pause`](Self::pause), with `sleep`.
    pub(super) async fn pause_async<E, S: Future>(
        &mut self,
        error: E,
        verdict: Verdict,
        hook: &hook::Shared<impl Hook<E>>,
        sleep: &mut impl FnMut(Duration) -> S,
    ) -> Result<(), GaveUp<E>> {
        let Pause { delay, lane, error } = self.decide(error, verdict, hook, ASYNC_GRAIN)?;
        let wait = async move {
            sleep(delay).await;
            let Some(lane) = lane else { return Ok(()) };
            let timer = self.time_left().map(sleep);
            let admission = lane.enter_async(timer).await;
            self.end_pause(error, admission)
        };
        // Without the box, every run's future would be larger, and slower to move.
        Box::pin(wait).await
    }

    fn end_pause<E>(
        &mut self,
        error: Option<E>,
        admission: Option<Admission<'r>>,
    ) -> Result<(), GaveUp<E>> {
        self.admission = admission;
        match error {
            Some(error) if self.admission.is_none() => Err(self.give_up(error, Reason::Deadline)),
            _ => Ok(()),
        }
    }

    fn elapsed(&self) -> Duration {
        let nanos = |_| self.clock.now_nanos().saturating_sub(self.start_nanos);
        Duration::from_nanos(self.rules.schedule.deadline.map_or(0, nanos))
    }

    fn time_left(&self) -> Option<Duration> {
        self.rules.schedule.deadline.map(|deadline| deadline.saturating_sub(self.elapsed()))
    }

    /// Counts a failure, and says what follows.
    fn decide<E>(
        &mut self,
        error: E,
        verdict: Verdict,
        hook: &hook::Shared<impl Hook<E>>,
        grain: Duration,
    ) -> Result<Pause<'r, E>, GaveUp<E>> {
        self.attempts = self.attempts.saturating_add(1);
        let (delay, lane) = match self.next_delay(verdict, grain) {
            Ok(step) => step,
            Err(reason) => return Err(self.give_up(error, reason)),
        };
        let retrying = Retrying { attempts: self.attempts, delay, is_escalated: self.is_escalated };
        hook.lock().on_retry(&error, retrying);
        let may_be_returned = lane.is_some() && self.rules.schedule.deadline.is_some();
        Ok(Pause { delay, lane, error: may_be_returned.then_some(error) })
    }

    /// Returns how long to sleep, and any lane to join then.
    fn next_delay(
        &mut self,
        verdict: Verdict,
        grain: Duration,
    ) -> Result<(Duration, Option<&'r Lane>), Reason> {
        let rules = self.rules;
        let longest_hint = rules.longest_hint.unwrap_or(LONGEST_HINT.max(rules.schedule.cap));
        let hint = match verdict {
            _ if self.is_cut_off => return Err(Reason::Deadline),
            Verdict::Stop => return Err(Reason::Permanent),
            Verdict::Retry => Duration::ZERO,
            Verdict::RetryAfter(hint) if hint > longest_hint => return Err(Reason::HintTooLong),
            Verdict::RetryAfter(hint) => hint,
        };

        let elapsed = self.elapsed();
        let budget = rules.budget.as_ref().filter(|_| !self.is_escalated);
        // The budget comes last, so that it pays only for a retry that happens.
        let paid =
            rules.schedule.next_delay(&mut self.cursor, elapsed, hint, grain).and_then(|delay| {
                let is_paid = budget.is_none_or(|budget| budget.withdraw_by(self.clock));
                is_paid.then_some(delay).ok_or(Reason::Budget)
            });
        match (paid, rules.lane) {
            (Err(Reason::Attempts | Reason::Budget), Some((lane, attempts @ 1..)))
                if !self.is_escalated =>
            {
                self.is_escalated = true;
                // The attempt that has just failed stands for this schedule's first.
                self.cursor = rules.schedule.cursor;
                self.cursor.attempts = Some(attempts.saturating_add(1));
                Ok((rules.schedule.next_delay(&mut self.cursor, elapsed, hint, grain)?, Some(lane)))
            }
            _ => Ok((paid?, None)),
        }
    }

    fn give_up<E>(&self, cause: E, reason: Reason) -> GaveUp<E> {
        GaveUp { cause, reason, attempts: self.attempts }
    }
}
