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
/// retries ≤ reserve + ratio × requests
/// ```
///
/// It starts with the reserve, and saves up the share of 1,000 requests on top (or
/// one retry, if that is more). The default ratio is 0.1, with a reserve of 10.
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
}

impl Budget {
    /// Allows `ratio` retries for each request, to the nearest millionth below,
    /// and `reserve` more.
    ///
    /// # Errors
    ///
    /// If `ratio` is negative, above 1,000 or NaN.
    pub fn new(ratio: f64, reserve: u32) -> Result<Self, InvalidSetting> {
        InvalidSetting::unless((0.0..=1000.0).contains(&ratio), "ratio", "from 0 to 1000")?;
        // The nudge keeps 0.29, which is a hair less in binary, from rounding down.
        Ok(Self::with_deposit((ratio * ONE_RETRY as f64 + 1e-6) as u64, reserve))
    }

    fn with_deposit(deposit: u64, reserve: u32) -> Self {
        let reserve = u64::from(reserve) * ONE_RETRY;
        let ceiling = reserve + ONE_RETRY.max(deposit * SAVED_REQUESTS);
        Self { balance: AtomicU64::new(reserve), deposit, ceiling }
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
        cas::try_update(&self.balance, Relaxed, Relaxed, |balance| balance.checked_sub(ONE_RETRY))
            .is_ok()
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::with_deposit(ONE_RETRY / 10, 10)
    }
}
