use crate::clock::{Clock, SystemClock};
use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::{InvalidSetting, cas};

/// The balance counts millionths of a retry.
const ONE_RETRY: u64 = 1_000_000;
/// The balance holds the deposits of this many requests at most, so that a long
/// calm cannot save up for a storm.
const SAVED_REQUESTS: u64 = 1_000;

/// A limit on retries that many callers share. It is lock-free, and can never be
/// overdrawn:
///
/// ```text
/// retries ≤ reserve + ratio × requests + floor × seconds
/// ```
///
/// It starts with the reserve, and saves up the share of 1,000 requests on top (or
/// one retry, if that is more). The [`floor`](Self::floor) gives a quiet client its
/// reserve back. The default has a ratio of 0.1, a reserve of 10 and a floor of 1.
///
/// ```
/// let budget = breakstep::retry::Budget::new(0.6, 0)?;
/// (0..10).for_each(|_| budget.deposit());
/// assert_eq!((0..10).filter(|_| budget.withdraw()).count(), 6);
/// # Ok::<(), breakstep::InvalidSetting>(())
/// ```
#[derive(Debug)]
pub struct Budget {
    /// It guards no other data, so no access needs ordering.
    balance: AtomicU64,
    deposit: u64,
    ceiling: u64,
    reserve: u64,
    /// What each second adds.
    floor: u64,
    /// The millisecond up to which the floor has been paid, from 1. Zero before that.
    paid_until: AtomicU64,
}

fn millionths(retries: f64, name: &'static str) -> Result<u64, InvalidSetting> {
    InvalidSetting::unless((0.0..=1000.0).contains(&retries), name, "from 0 to 1000")?;
    // The nudge keeps 0.29, which is a hair less in binary, from rounding down.
    Ok((retries * ONE_RETRY as f64 + 1e-6) as u64)
}

impl Budget {
    /// Allows `ratio` retries for each request, to the nearest millionth below,
    /// and `reserve` more. It has no floor.
    ///
    /// # Errors
    ///
    /// If `ratio` is negative, above 1,000 or NaN.
    pub fn new(ratio: f64, reserve: u32) -> Result<Self, InvalidSetting> {
        Ok(Self::with_deposit(millionths(ratio, "ratio")?, reserve))
    }

    /// Adds `per_second` retries each second, whatever the requests, until the balance
    /// is back at the reserve, or at a second's worth or one retry if that is more.
    /// A [`Retry`](super::Retry) counts the seconds by its own clock.
    ///
    /// # Errors
    ///
    /// If `per_second` is negative, above 1,000 or NaN.
    pub fn floor(self, per_second: f64) -> Result<Self, InvalidSetting> {
        Ok(Self { floor: millionths(per_second, "per_second")?, ..self })
    }

    fn with_deposit(deposit: u64, reserve: u32) -> Self {
        let reserve = u64::from(reserve) * ONE_RETRY;
        let ceiling = reserve + ONE_RETRY.max(deposit * SAVED_REQUESTS);
        Self {
            balance: AtomicU64::new(reserve),
            deposit,
            ceiling,
            reserve,
            floor: 0,
            paid_until: AtomicU64::new(0),
        }
    }

    /// Counts a request that is not a retry.
    #[inline]
    pub fn deposit(&self) {
        // A healthy service keeps the balance full, and then this only reads.
        let _ = cas::try_update(&self.balance, Relaxed, Relaxed, |balance| {
            (balance < self.ceiling).then(|| self.ceiling.min(balance + self.deposit))
        });
    }

    /// Pays for one retry, or returns `false` if that would overdraw the budget.
    #[inline]
    #[must_use]
    pub fn withdraw(&self) -> bool {
        self.withdraw_by(&SystemClock)
    }

    #[inline]
    pub(crate) fn withdraw_by(&self, clock: &impl Clock) -> bool {
        let top = self.reserve.max(self.floor).max(ONE_RETRY);
        if self.floor > 0 && self.balance.load(Relaxed) < top + ONE_RETRY {
            self.pay_floor(top, clock.now_nanos() / 1_000_000 + 1);
        }
        cas::try_update(&self.balance, Relaxed, Relaxed, |balance| balance.checked_sub(ONE_RETRY))
            .is_ok()
    }

    fn pay_floor(&self, top: u64, now_millis: u64) {
        let pay = |millis: u64| (now_millis - millis).saturating_mul(self.floor) / 1000;
        // Whoever moves the time on pays for it, so none is paid twice.
        let moved = cas::try_update(&self.paid_until, Relaxed, Relaxed, |until| {
            (until < now_millis && (until == 0 || pay(until) > 0)).then_some(now_millis)
        });
        if let Ok(until @ 1..) = moved {
            let _ = cas::try_update(&self.balance, Relaxed, Relaxed, |balance| {
                (balance < top).then(|| top.min(balance + pay(until)))
            });
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self { floor: ONE_RETRY, ..Self::with_deposit(ONE_RETRY / 10, 10) }
    }
}
