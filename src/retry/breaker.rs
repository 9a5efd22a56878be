//! The circuit breaker. Its state is a [`Circuit`].

use core::fmt;
use core::panic::AssertUnwindSafe;
use core::time::Duration;
use std::boxed::Box;

use super::circuit::{BreakerState, Circuit, MOST_COUNT, Stamp};
use super::timeout;
use crate::clock::{Clock, SystemClock};
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::{InvalidSetting, cas, jitter, sys};

const LONGEST_OPEN: Duration = Duration::from_secs(365 * 24 * 3600);

/// A lock-free circuit breaker: it stops calls to a service that keeps failing.
///
/// After some failures in a row it *opens*, and refuses calls for a random time
/// between half of `open_for` and all of it, so that clients do not all return at
/// once. Then it admits a limited number of *probes*. It closes when all have
/// succeeded, and opens again when one fails. A probe that is cancelled or panics makes
/// room for another, and so do all that have not ended within `open_for`.
///
/// ```
/// use breakstep::retry::{Breaker, BreakerError};
/// use std::time::Duration;
///
/// let breaker = Breaker::new(2, Duration::from_secs(30))?;
/// let call = || breaker.call(|| Err::<(), _>("down"), |_| true);
/// assert_eq!(call(), Err(BreakerError::Failed("down")));
/// assert_eq!(call(), Err(BreakerError::Failed("down")));
/// std::assert_matches!(call(), Err(BreakerError::Open(_)));
/// # Ok::<(), breakstep::InvalidSetting>(())
/// ```
#[derive(Debug)]
pub struct Breaker<C = SystemClock> {
    /// It guards no other data, so no access needs ordering.
    state: AtomicU64,
    failures: u32,
    probes: u32,
    open_micros: u64,
    seed: Option<u64>,
    clock: C,
    on_change: Option<OnChange>,
}

struct OnChange(AssertUnwindSafe<Box<dyn Fn(BreakerState, BreakerState) + Send + Sync>>);

impl fmt::Debug for OnChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OnChange")
    }
}

fn check_count(count: u32, name: &'static str) -> Result<(), InvalidSetting> {
    InvalidSetting::unless((1..=MOST_COUNT).contains(&count), name, "from 1 to 4095")
}

impl Breaker {
    /// A closed breaker that opens after `failures` in a row, and admits one probe.
    ///
    /// # Errors
    ///
    /// Unless `failures` is from 1 to 4,095, and `open_for` from 1 µs to a year.
    pub fn new(failures: u32, open_for: Duration) -> Result<Self, InvalidSetting> {
        check_count(failures, "failures")?;
        let is_in_range = (Duration::from_micros(1)..=LONGEST_OPEN).contains(&open_for);
        InvalidSetting::unless(is_in_range, "open_for", "from a microsecond to a year")?;
        let open_micros = open_for.as_micros() as u64;
        Ok(Self {
            state: AtomicU64::new(0),
            failures,
            probes: 1,
            open_micros,
            seed: None,
            clock: SystemClock,
            on_change: None,
        })
    }
}

impl<C: Clock> Breaker<C> {
    /// Sets how many probes must succeed for it to close. They may run at once.
    ///
    /// # Errors
    ///
    /// Unless `probes` is from 1 to 4,095.
    pub fn probes(self, probes: u32) -> Result<Self, InvalidSetting> {
        check_count(probes, "probes")?;
        Ok(Self { probes, ..self })
    }

    /// Makes the open times repeatable within one build, for tests and simulations.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Uses another clock, and starts again closed.
    pub fn clock<D: Clock>(self, clock: D) -> Breaker<D> {
        let Self { failures, probes, open_micros, seed, on_change, .. } = self;
        Breaker { state: AtomicU64::new(0), failures, probes, open_micros, seed, clock, on_change }
    }

    /// Calls `hook` with the old and the new state after each change, on the thread that
    /// made it. Calls from different threads may overlap, and arrive in either order.
    #[must_use]
    pub fn on_change(
        self,
        hook: impl Fn(BreakerState, BreakerState) + Send + Sync + 'static,
    ) -> Self {
        Self { on_change: Some(OnChange(AssertUnwindSafe(Box::new(hook)))), ..self }
    }

    /// The state at this moment. It is half-open as soon as a probe would be admitted,
    /// though a hook hears of that only when one is.
    pub fn state(&self) -> BreakerState {
        match self.circuit() {
            Circuit::Open { until_micros } if self.now_micros() >= until_micros => {
                BreakerState::HalfOpen
            }
            circuit => circuit.state(),
        }
    }

    /// Closes it and forgets all failures. Calls that are under way will change nothing.
    pub fn reset(&self) {
        self.change(|_| Some(closed()));
    }

    /// Calls `operation` if the breaker allows. `is_failure` says which errors count
    /// against the service; the rest show that it is answering.
    #[inline]
    pub fn call<T, E>(
        &self,
        operation: impl FnOnce() -> Result<T, E>,
        is_failure: impl FnOnce(&E) -> bool,
    ) -> Result<T, BreakerError<E>> {
        self.admit().map_err(BreakerError::Open)?.judge(operation(), is_failure)
    }

    /// Like [`call`](Self::call), on any runtime. If `timeout` completes first, `operation`
    /// is dropped, the call counts as a failure, and its error is what `timeout` gave.
    ///
    /// The [timeout of a `Retry`](super::Retry::timeout) around the call counts too, so there
    /// you can pass [`pending()`](core::future::pending). Any other drop is a cancellation,
    /// which says nothing about the service.
    ///
    /// ```
    /// use breakstep::retry::{Breaker, BreakerError, BreakerState};
    /// use std::{future::pending, time::Duration};
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), breakstep::InvalidSetting> {
    /// let breaker = Breaker::new(1, Duration::from_secs(30))?;
    /// let timeout = async {
    ///     tokio::time::sleep(Duration::from_secs(5)).await;
    ///     "timed out"
    /// };
    /// let result = breaker.call_async(pending::<Result<(), _>>(), |_| true, timeout).await;
    /// assert_eq!(result, Err(BreakerError::Failed("timed out")));
    /// assert_eq!(breaker.state(), BreakerState::Open);
    /// # Ok(()) }
    /// ```
    pub async fn call_async<T, E>(
        &self,
        operation: impl Future<Output = Result<T, E>>,
        is_failure: impl FnOnce(&E) -> bool,
        timeout: impl Future<Output = E>,
    ) -> Result<T, BreakerError<E>> {
        let permit = self.admit().map_err(BreakerError::Open)?;
        let call = async { permit.judge(operation.await, is_failure) };
        timeout::race(call, || timeout).await.map_err(BreakerError::Failed)?
    }

    /// Asks leave for one call, blocking or async. Tell the permit how it went.
    #[inline]
    pub fn admit(&self) -> Result<Permit<'_, C>, Open> {
        let word = self.state.load(Relaxed);
        let is_closed = matches!(Circuit::unpack(word), Circuit::Closed { .. });
        Ok(Permit {
            breaker: self,
            issued: if is_closed { word } else { self.admit_probe()?.pack() },
        })
    }

    #[cold]
    fn admit_probe(&self) -> Result<Circuit, Open> {
        let mut admitted = Err(0);
        self.change(|circuit| {
            admitted = self.with_one_more_probe(circuit);
            admitted.ok()
        });
        admitted.map_err(|micros| Open { retry_after: Duration::from_micros(micros) })
    }

    /// Fails with the microseconds until there will be room.
    fn with_one_more_probe(&self, circuit: Circuit) -> Result<Circuit, u64> {
        // Read after the circuit, so that it is not before any time in it.
        let now = self.now_micros();
        let new_round = |succeeded| {
            let since = Stamp::at(now, self.open_micros);
            Ok(Circuit::HalfOpen { under_way: 1, succeeded, since })
        };
        match circuit {
            Circuit::Closed { .. } => Ok(circuit),
            Circuit::Open { until_micros } if now < until_micros => Err(until_micros - now),
            Circuit::Open { .. } => new_round(0),
            Circuit::HalfOpen { under_way, succeeded, since } => {
                match since.micros_left(now, self.open_micros) {
                    0 => new_round(succeeded),
                    left if under_way + succeeded >= self.probes => Err(left),
                    _ => Ok(Circuit::HalfOpen { under_way: under_way + 1, succeeded, since }),
                }
            }
        }
    }

    #[inline]
    fn circuit(&self) -> Circuit {
        Circuit::unpack(self.state.load(Relaxed))
    }

    fn change(&self, mut next: impl FnMut(Circuit) -> Option<Circuit>) {
        let mut new = None;
        let old = cas::try_update(&self.state, Relaxed, Relaxed, |word| {
            new = next(Circuit::unpack(word));
            new.map(Circuit::pack).filter(|&new| new != word)
        });
        if let (Ok(old), Some(new), Some(OnChange(hook))) = (old, new, &self.on_change)
            && Circuit::unpack(old).state() != new.state()
        {
            hook(Circuit::unpack(old).state(), new.state());
        }
    }

    fn now_micros(&self) -> u64 {
        self.clock.now_nanos() / 1000
    }

    fn opened(&self) -> Circuit {
        let now = self.now_micros();
        let random = self.seed.map_or_else(sys::entropy, |seed| jitter::seeded(seed, now));
        Circuit::Open { until_micros: now + jitter::upper_half(self.open_micros, random) }
    }

    /// Takes note of how a call ended that was admitted in the circuit `issued`.
    #[cold]
    fn report(&self, issued: u64, ending: Ending) {
        use Circuit::{Closed, HalfOpen};
        self.change(|circuit| match (circuit, Circuit::unpack(issued), ending) {
            (Closed { failures, spell }, Closed { spell: ours, .. }, _) if spell == ours => {
                match ending {
                    Ending::Succeeded => Some(Closed { failures: 0, spell }),
                    Ending::Failed if failures + 1 >= self.failures => Some(self.opened()),
                    Ending::Failed => Some(Closed { failures: failures + 1, spell }),
                    Ending::Cancelled => None,
                }
            }
            // A probe that was presumed lost still counts, or a slow service could
            // never close the breaker.
            (HalfOpen { .. }, HalfOpen { .. }, Ending::Failed) => Some(self.opened()),
            (HalfOpen { under_way, succeeded, since }, HalfOpen { since: ours, .. }, _) => {
                let under_way = under_way.saturating_sub((since == ours).into());
                let succeeded = succeeded + u32::from(ending == Ending::Succeeded);
                let is_proven = succeeded >= self.probes;
                Some(if is_proven { closed() } else { HalfOpen { under_way, succeeded, since } })
            }
            _ => None,
        });
    }
}

fn closed() -> Circuit {
    Circuit::Closed { failures: 0, spell: sys::next_sequence_number() }
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Succeeded,
    Failed,
    Cancelled,
}

/// Leave for one call through a [`Breaker`]. Dropping it reports nothing, unless the
/// [timeout of a `Retry`](super::Retry::timeout) does that: then it reports a failure.
#[derive(Debug)]
#[must_use = "report the result with `succeeded` or `failed`"]
pub struct Permit<'a, C: Clock = SystemClock> {
    breaker: &'a Breaker<C>,
    issued: u64,
}

impl<C: Clock> Permit<'_, C> {
    /// Reports that the service answered.
    #[inline]
    pub fn succeeded(self) {
        let Self { breaker, issued } = *core::mem::ManuallyDrop::new(self);
        // While all is well there is nothing to write, and the word stays shared.
        if !matches!(breaker.circuit(), Circuit::Closed { failures: 0, .. }) {
            breaker.report(issued, Ending::Succeeded);
        }
    }

    /// Reports that the service failed.
    pub fn failed(self) {
        let Self { breaker, issued } = *core::mem::ManuallyDrop::new(self);
        breaker.report(issued, Ending::Failed);
    }

    #[inline]
    fn judge<T, E>(
        self,
        result: Result<T, E>,
        is_failure: impl FnOnce(&E) -> bool,
    ) -> Result<T, BreakerError<E>> {
        if result.as_ref().is_err_and(is_failure) {
            self.failed()
        } else {
            self.succeeded()
        }
        result.map_err(BreakerError::Failed)
    }
}

impl<C: Clock> Drop for Permit<'_, C> {
    fn drop(&mut self) {
        let ending = if timeout::is_timing_out() { Ending::Failed } else { Ending::Cancelled };
        self.breaker.report(self.issued, ending);
    }
}

/// A [`Breaker`]'s refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Open {
    /// When it will admit a probe at the latest. It may close sooner.
    pub retry_after: Duration,
}

impl fmt::Display for Open {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the circuit breaker is open for up to {:?}", self.retry_after)
    }
}

impl core::error::Error for Open {}

/// The error of [`Breaker::call`] and [`Breaker::call_async`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerError<E> {
    /// The operation was not called.
    Open(Open),
    /// It was called, and this is its error.
    Failed(E),
}

impl<E: From<Open>> BreakerError<E> {
    /// Turns either case into an `E`. Use it for `?` on `anyhow::Error` or `Box<dyn Error>`.
    pub fn flatten(self) -> E {
        match self {
            Self::Open(open) => open.into(),
            Self::Failed(error) => error,
        }
    }
}

impl<E: fmt::Display> fmt::Display for BreakerError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(open) => open.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

impl<E: core::error::Error> core::error::Error for BreakerError<E> {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match self {
            Self::Open(_) => None,
            Self::Failed(error) => error.source(),
        }
    }
}
