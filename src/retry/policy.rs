//! The retry policy, and the ways to run it.

use core::time::Duration;
use std::sync::Arc;

use super::hook::{self, Hook, Retrying};
use super::run::{BudgetRef, Rules, Run};
use super::{Budget, GaveUp, Lane, Schedule, Timeout, Verdict};
#[cfg(feature = "tokio")]
use crate::clock::TokioClock;
use crate::clock::{Clock, SystemClock};

/// The loop of the async methods, which awaits `$attempt` until one succeeds or the `$rules` say to stop.
/// A function would need a closure that lends, and its future could seldom be proved `Send`.
macro_rules! retry_async {
    ($rules:ident, $clock:ident, $attempt:expr, $timeout:expr, $hook:expr, $judge:ident, $sleep:ident) => {{
        let mut run = Run::new($rules, $clock, $rules.begin($clock));
        loop {
            // `limit` would do for both, but costs a fifth of a first try.
            let result = match $timeout.limit() {
                None => $attempt.await,
                Some(_) => run.limit($attempt, $timeout, &mut $sleep).await,
            };
            let error = match result {
                Ok(value) => break Ok(value),
                Err(error) => error,
            };
            let verdict = $judge(&error).into();
            if let Err(gave_up) = run.pause_async(error, verdict, $hook, &mut $sleep).await {
                break Err(gave_up);
            }
        }
    }};
}

/// A policy that calls an operation until it succeeds or there is a
/// [`Reason`](super::Reason) to stop. Each run starts the schedule afresh.
///
/// There are two families of methods, each with a blocking, an async and a tokio form:
///
/// |               | [`run`](Self::run)         | [`call`](Self::call)                 |
/// | ------------- | -------------------------- | ------------------------------------ |
/// | the policy is | borrowed                   | consumed, so clone one that you keep |
/// | the error is  | [`GaveUp`], which says why | the last attempt's, as it is         |
///
/// So `call` is the one for a future that is spawned or returned, and for `?` on
/// `anyhow::Error` or `Box<dyn Error>`. To retry an async method that takes `&mut self`,
/// use [`call_async_with`](Self::call_async_with) or `call_tokio_with`.
///
/// The error of a failed attempt is dropped before the sleep, or if a deadline may yet
/// pass in a [`Lane`], before the next attempt. A run that succeeds at once allocates
/// nothing, and reads the clock only if there is a deadline. See the [module](super)
/// for an example.
#[derive(Clone, Debug)]
#[must_use]
pub struct Retry<'a, C = SystemClock, H = (), L = ()> {
    rules: Rules<'a>,
    clock: C,
    hook: hook::Shared<H>,
    timeout: L,
}

impl Retry<'_> {
    /// A policy that follows `schedule`.
    pub const fn new(schedule: Schedule) -> Self {
        let rules = Rules { schedule, budget: None, lane: None, longest_hint: None };
        Self { rules, clock: SystemClock, hook: hook::Shared::new(()), timeout: () }
    }
}

impl<'a, C: Clock, H, L> Retry<'a, C, H, L> {
    /// Makes each run a deposit in `budget`, and each retry a withdrawal.
    pub fn budget(mut self, budget: &'a Budget) -> Self {
        self.rules.budget = Some(BudgetRef::Borrowed(budget));
        self
    }

    /// Like [`budget`](Self::budget), but the policy borrows nothing. It is then a
    /// `Retry<'static>`, which fits in any struct.
    pub fn shared_budget(mut self, budget: Arc<Budget>) -> Self {
        self.rules.budget = Some(BudgetRef::Shared(budget));
        self
    }

    /// When the attempts or the budget run out, joins `lane` instead of failing.
    /// There it gets `attempts` more, on a fresh schedule and free of the budget.
    /// The deadline still holds, also while it waits in the lane.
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

    /// Uses `clock` for the deadline and the budget's floor, and for blocking sleeps.
    pub fn clock<D: Clock>(self, clock: D) -> Retry<'a, D, H, L> {
        Retry { rules: self.rules, clock, hook: self.hook, timeout: self.timeout }
    }

    /// Calls `hook` before each retry, to log or count it. Runs that share this policy
    /// call it one at a time.
    pub fn on_retry<E, F: FnMut(&E, Retrying)>(self, hook: F) -> Retry<'a, C, F, L> {
        let hook = hook::Shared::new(hook);
        Retry { rules: self.rules, clock: self.clock, hook, timeout: self.timeout }
    }

    /// Drops an async attempt that lasts for `limit`, or until the schedule's
    /// [deadline](Schedule::deadline), and fails it with `error()`. For the deadline
    /// alone, pass [`Duration::MAX`]. A [`Breaker`](super::Breaker)'s call inside the
    /// attempt counts as a failure.
    ///
    /// A blocking attempt cannot be ended, so such a policy has only the async methods.
    ///
    /// ```
    /// use breakstep::retry::{Reason, Retry, Schedule};
    /// use std::{future::pending, time::Duration};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() {
    /// const SECOND: Duration = Duration::from_secs(1);
    /// let schedule = Schedule::new(SECOND, SECOND).deadline(SECOND * 15);
    /// let retry = Retry::new(schedule).timeout(SECOND * 10, || "timed out");
    /// let error = retry.run_tokio(pending::<Result<(), _>>, |_| true).await.unwrap_err();
    /// assert_eq!((error.cause, error.attempts, error.reason), ("timed out", 2, Reason::Deadline));
    /// # }
    /// ```
    pub fn timeout<E, F: Fn() -> E>(
        self,
        limit: Duration,
        error: F,
    ) -> Retry<'a, C, H, (Duration, F)> {
        Retry { rules: self.rules, clock: self.clock, hook: self.hook, timeout: (limit, error) }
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
        L: Timeout<E>,
    {
        run_async(&self.rules, &self.clock, &self.hook, &self.timeout, operation, judge, sleep)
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
        L: Timeout<E>,
    {
        let sleep = tokio::time::sleep;
        run_async(&self.rules, &TokioClock, &self.hook, &self.timeout, operation, judge, sleep)
    }

    /// Like [`call`](Self::call), on any runtime: pass its `sleep` function. The future
    /// owns the policy, and is `Send + 'static` if its parts are.
    pub async fn call_async<T, E, V: Into<Verdict>, A: Future<Output = Result<T, E>>, S: Future>(
        self,
        operation: impl FnMut() -> A,
        judge: impl FnMut(&E) -> V,
        sleep: impl FnMut(Duration) -> S,
    ) -> Result<T, E>
    where
        H: Hook<E>,
        L: Timeout<E>,
    {
        self.run_async(operation, judge, sleep).await.map_err(|gave_up| gave_up.cause)
    }

    /// [`call_async`](Self::call_async) with tokio's sleep and tokio's clock.
    #[cfg(feature = "tokio")]
    pub fn call_tokio<T, E, V: Into<Verdict>, A: Future<Output = Result<T, E>>>(
        self,
        operation: impl FnMut() -> A,
        judge: impl FnMut(&E) -> V,
    ) -> impl Future<Output = Result<T, E>>
    where
        H: Hook<E>,
        L: Timeout<E>,
    {
        self.clock(TokioClock).call_async(operation, judge, tokio::time::sleep)
    }

    /// Like [`call_async`](Self::call_async), but lends `state` to each attempt, which
    /// is a clone of `operation`.
    // With `AsyncFnMut` the closure could capture the state itself, but the compiler
    // could then seldom prove the future `Send`.
    pub async fn call_async_with<X: ?Sized, T, E, V: Into<Verdict>, S: Future>(
        self,
        state: &mut X,
        operation: impl AsyncFnOnce(&mut X) -> Result<T, E> + Clone,
        mut judge: impl FnMut(&E) -> V,
        mut sleep: impl FnMut(Duration) -> S,
    ) -> Result<T, E>
    where
        H: Hook<E>,
        L: Timeout<E>,
    {
        let Self { rules, clock, hook, timeout } = &self;
        retry_async!(rules, clock, operation.clone()(state), timeout, hook, judge, sleep)
            .map_err(|it| it.cause)
    }

    /// [`call_async_with`](Self::call_async_with) with tokio's sleep and tokio's clock.
    ///
    /// ```
    /// use breakstep::retry::{Retry, Schedule};
    /// use std::time::Duration;
    ///
    /// struct Client {
    ///     retry: Retry<'static>,
    ///     sent: u32,
    /// }
    ///
    /// impl Client {
    ///     async fn send(&mut self) -> anyhow::Result<u32> {
    ///         self.sent += 1;
    ///         anyhow::ensure!(self.sent > 2, "busy");
    ///         Ok(self.sent)
    ///     }
    ///
    ///     async fn get(&mut self) -> anyhow::Result<u32> {
    ///         let retry = self.retry.clone();
    ///         retry.call_tokio_with(self, async |client| client.send().await, |_| true).await
    ///     }
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> anyhow::Result<()> {
    /// let retry = Retry::new(Schedule::new(Duration::from_secs(1), Duration::from_secs(30)));
    /// let mut client = Client { retry, sent: 0 };
    /// assert_eq!(tokio::spawn(async move { client.get().await }).await??, 3);
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "tokio")]
    pub fn call_tokio_with<X: ?Sized, T, E, V: Into<Verdict>>(
        self,
        state: &mut X,
        operation: impl AsyncFnOnce(&mut X) -> Result<T, E> + Clone,
        judge: impl FnMut(&E) -> V,
    ) -> impl Future<Output = Result<T, E>>
    where
        H: Hook<E>,
        L: Timeout<E>,
    {
        self.clock(TokioClock).call_async_with(state, operation, judge, tokio::time::sleep)
    }
}

impl<C: Clock, H> Retry<'_, C, H> {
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
            let mut run = Run::new(&self.rules, &self.clock, start_nanos);
            loop {
                let verdict = judge(&error).into();
                run.pause(error, verdict, &self.hook)?;
                error = match operation() {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
            }
        })
    }

    /// Like [`run`](Self::run), but fails with the last attempt's error as it is.
    ///
    /// ```
    /// use breakstep::retry::{Retry, Schedule};
    /// use std::{error::Error, time::Duration};
    ///
    /// let mut replies = ["busy", "42"].into_iter();
    /// let read = || -> Result<u8, Box<dyn Error>> { Ok(replies.next().ok_or("gone")?.parse()?) };
    ///
    /// let mut retries = 0;
    /// let schedule = Schedule::new(Duration::from_millis(1), Duration::from_secs(1));
    /// let answer = Retry::new(schedule).on_retry(|_, _| retries += 1).call(read, |_| true)?;
    /// assert_eq!((answer, retries), (42, 1));
    /// # Ok::<(), Box<dyn Error>>(())
    /// ```
    #[inline]
    pub fn call<T, E, V: Into<Verdict>>(
        self,
        operation: impl FnMut() -> Result<T, E>,
        judge: impl FnMut(&E) -> V,
    ) -> Result<T, E>
    where
        H: Hook<E>,
    {
        self.run(operation, judge).map_err(|gave_up| gave_up.cause)
    }
}

async fn run_async<T, E, V: Into<Verdict>, A: Future<Output = Result<T, E>>, S: Future>(
    rules: &Rules<'_>,
    clock: &impl Clock,
    hook: &hook::Shared<impl Hook<E>>,
    timeout: &impl Timeout<E>,
    mut operation: impl FnMut() -> A,
    mut judge: impl FnMut(&E) -> V,
    mut sleep: impl FnMut(Duration) -> S,
) -> Result<T, GaveUp<E>> {
    retry_async!(rules, clock, operation(), timeout, hook, judge, sleep)
}
