//! A circuit breaker in one word.
//!
//! | phase     | `count`              | `micros`                        |
//! | --------- | -------------------- | ------------------------------- |
//! | closed    | failures in a row    | names this spell of being closed |
//! | open      | 0                    | when probes may start           |
//! | half-open | probes under way     | when they are presumed lost     |
//!
//! A permit remembers the state that issued it, so the late result of an earlier
//! spell changes nothing.

use core::fmt;
use core::time::Duration;

use crate::clock::{Clock, SystemClock};
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::{InvalidSetting, cas, jitter, sys};

const COUNT_BITS: u32 = 12;
const MOST_COUNT: u32 = (1 << COUNT_BITS) - 1;
/// The other 50 bits hold 35 years of microseconds, so this leaves room for uptime.
const LONGEST_OPEN: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Closed,
    Open,
    HalfOpen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct State {
    phase: Phase,
    count: u32,
    micros: u64,
}

impl State {
    #[inline]
    fn unpack(word: u64) -> Self {
        let phase = match word & 3 {
            0 => Phase::Closed,
            1 => Phase::Open,
            _ => Phase::HalfOpen,
        };
        Self { phase, count: (word >> 2) as u32 & MOST_COUNT, micros: word >> (2 + COUNT_BITS) }
    }

    fn pack(self) -> u64 {
        self.micros << (2 + COUNT_BITS) | u64::from(self.count) << 2 | self.phase as u64
    }

    fn is_same_spell(self, other: Self) -> bool {
        (self.phase, self.micros) == (other.phase, other.micros)
    }
}

/// A lock-free circuit breaker: it stops calls to a service that keeps failing.
///
/// After some failures in a row it *opens*, and refuses calls for a random time
/// between half of `open_for` and all of it, so that clients do not all return at
/// once. Then it admits a limited number of *probes*. One that succeeds closes it,
/// and one that fails opens it again. A probe that is cancelled or panics makes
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
/// assert!(matches!(call(), Err(BreakerError::Open(_))));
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
        })
    }
}

impl<C: Clock> Breaker<C> {
    /// Sets how many probes may be under way at once.
    ///
    /// # Errors
    ///
    /// Unless `probes` is from 1 to 4,095.
    pub fn probes(self, probes: u32) -> Result<Self, InvalidSetting> {
        check_count(probes, "probes")?;
        Ok(Self { probes, ..self })
    }

    /// Makes the open times repeatable.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Uses another clock, and starts again closed.
    pub fn clock<D: Clock>(self, clock: D) -> Breaker<D> {
        let Self { failures, probes, open_micros, seed, .. } = self;
        Breaker { state: AtomicU64::new(0), failures, probes, open_micros, seed, clock }
    }

    /// Calls `operation` if the breaker allows. `is_failure` says which errors count
    /// against the service; the rest show that it is answering.
    #[inline]
    pub fn call<T, E>(
        &self,
        operation: impl FnOnce() -> Result<T, E>,
        is_failure: impl FnOnce(&E) -> bool,
    ) -> Result<T, BreakerError<E>> {
        let permit = self.admit().map_err(BreakerError::Open)?;
        let result = operation();
        if result.as_ref().is_err_and(is_failure) {
            permit.failed()
        } else {
            permit.succeeded()
        }
        result.map_err(BreakerError::Failed)
    }

    /// Asks leave for one call, blocking or async. Tell the permit how it went.
    #[inline]
    pub fn admit(&self) -> Result<Permit<'_, C>, Open> {
        let state = State::unpack(self.state.load(Relaxed));
        let issued = if state.phase == Phase::Closed { state } else { self.admit_probe()? };
        Ok(Permit { breaker: self, issued })
    }

    #[cold]
    fn admit_probe(&self) -> Result<State, Open> {
        let now = self.now_micros();
        let admit = |state: State| match state.phase {
            Phase::Closed => Some(state),
            _ if now >= state.micros => {
                Some(State { phase: Phase::HalfOpen, count: 1, micros: now + self.open_micros })
            }
            Phase::HalfOpen if state.count < self.probes => {
                Some(State { count: state.count + 1, ..state })
            }
            _ => None,
        };
        let before = self.change(admit);
        admit(before)
            .ok_or_else(|| Open { retry_after: Duration::from_micros(before.micros - now) })
    }

    /// Returns the state that `next` was last applied to.
    fn change(&self, next: impl Fn(State) -> Option<State>) -> State {
        let (Ok(before) | Err(before)) = cas::try_update(&self.state, Relaxed, Relaxed, |word| {
            next(State::unpack(word)).map(State::pack).filter(|&new| new != word)
        });
        State::unpack(before)
    }

    fn now_micros(&self) -> u64 {
        self.clock.now_nanos() / 1000
    }

    fn opened(&self) -> State {
        let now = self.now_micros();
        let random = self.seed.map_or_else(sys::entropy, |seed| jitter::seeded(seed, now));
        State {
            phase: Phase::Open,
            count: 0,
            micros: now + jitter::upper_half(self.open_micros, random),
        }
    }
}

/// Leave for one call through a [`Breaker`]. Dropping it reports nothing.
#[derive(Debug)]
#[must_use = "report the result with `succeeded` or `failed`"]
pub struct Permit<'a, C: Clock = SystemClock> {
    breaker: &'a Breaker<C>,
    issued: State,
}

impl<C: Clock> Permit<'_, C> {
    /// Reports that the service answered.
    #[inline]
    pub fn succeeded(self) {
        // While all is well there is nothing to write, and the word stays shared.
        let state = State::unpack(self.breaker.state.load(Relaxed));
        if (state.phase, state.count) == (Phase::Closed, 0) {
            return core::mem::forget(self);
        }
        self.report(|state| State { phase: Phase::Closed, count: 0, ..state });
    }

    /// Reports that the service failed.
    pub fn failed(self) {
        let breaker = self.breaker;
        self.report(|state| match state.phase {
            Phase::Closed if state.count + 1 < breaker.failures => {
                State { count: state.count + 1, ..state }
            }
            _ => breaker.opened(),
        });
    }

    #[cold]
    fn report(self, next: impl Fn(State) -> State) {
        let Self { breaker, issued } = *core::mem::ManuallyDrop::new(self);
        breaker.change(|state| {
            // A probe that was presumed lost still counts, or a slow service
            // could never close the breaker.
            let are_probes = state.phase == Phase::HalfOpen && issued.phase == Phase::HalfOpen;
            (are_probes || state.is_same_spell(issued)).then(|| next(state))
        });
    }
}

impl<C: Clock> Drop for Permit<'_, C> {
    fn drop(&mut self) {
        if self.issued.phase == Phase::HalfOpen {
            self.breaker.change(|state| {
                state
                    .is_same_spell(self.issued)
                    .then(|| State { count: state.count.saturating_sub(1), ..state })
            });
        }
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

/// The error of [`Breaker::call`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerError<E> {
    /// The operation was not called.
    Open(Open),
    /// It was called, and this is its error.
    Failed(E),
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
