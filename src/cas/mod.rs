//! Compare-and-swap loops with backoff built in.
//!
//! [`update`] and [`try_update`] replace the methods of those names on std's
//! atomics, and [`retry`] repeats any optimistic operation. All are lock-free: a
//! thread waits only after another has succeeded, and never for another. Being
//! lock-free, they can starve a slow thread. `Arbiter` prevents that.

#[cfg(feature = "std")]
mod arbiter;
mod atomic;
#[cfg(feature = "std")]
mod queue;

use core::fmt;
use core::sync::atomic::Ordering;

#[cfg(feature = "std")]
pub use arbiter::Arbiter;
pub use atomic::Atomic;

use crate::Backoff;

/// Calls `attempt` until it returns `Some`, with [`Backoff::spin`] in between.
///
/// `attempt` should read the shared state afresh, and return `None` only if it
/// lost a race.
///
/// ```
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// let free_slots = AtomicU32::new(0b1100);
/// let slot = breakstep::cas::retry(|| {
///     let free = free_slots.load(Relaxed);
///     let slot = free.trailing_zeros();
///     free_slots.compare_exchange(free, free & !(1 << slot), Relaxed, Relaxed).ok()?;
///     Some(slot)
/// });
/// assert_eq!(slot, 2);
/// ```
#[inline]
pub fn retry<R>(mut attempt: impl FnMut() -> Option<R>) -> R {
    retry_with((), |()| attempt().ok_or(()))
}

/// Like [`retry`], for an attempt that uses up a value. A failed attempt gives one back as
/// `Err`, and the next gets it.
///
/// ```
/// use crossbeam_epoch::{Atomic, Owned};
/// use std::sync::atomic::Ordering::{Relaxed, Release};
///
/// struct Node {
///     below: Atomic<Node>,
/// }
///
/// let (top, guard) = (Atomic::null(), &crossbeam_epoch::pin());
/// let pushed = breakstep::cas::retry_with(Owned::new(Node { below: Atomic::null() }), |node| {
///     let below = top.load(Relaxed, guard);
///     node.below.store(below, Relaxed);
///     top.compare_exchange(below, node, Release, Relaxed, guard).map_err(|lost| lost.new)
/// });
/// assert_eq!(top.load(Relaxed, guard), pushed);
/// # drop(unsafe { top.into_owned() });
/// ```
#[inline]
pub fn retry_with<T, R>(mut value: T, mut attempt: impl FnMut(T) -> Result<R, T>) -> R {
    let backoff = Backoff::new();
    loop {
        match attempt(value) {
            Ok(result) => return result,
            Err(returned) => value = returned,
        }
        backoff.spin();
    }
}

/// Like [`retry`], but calls `attempt` at most `attempts` times.
///
/// ```
/// let error = breakstep::cas::retry_at_most(3, || None::<()>).unwrap_err();
/// assert_eq!(error.to_string(), "gave up after 3 attempts");
/// ```
#[inline]
pub fn retry_at_most<R>(
    attempts: u32,
    mut attempt: impl FnMut() -> Option<R>,
) -> Result<R, OutOfAttempts> {
    let mut left = attempts.checked_sub(1).ok_or(OutOfAttempts { attempts })?;
    retry(|| match attempt() {
        Some(result) => Some(Ok(result)),
        None if left == 0 => Some(Err(OutOfAttempts { attempts })),
        None => {
            left -= 1;
            None
        }
    })
}

/// The error of [`retry_at_most`]: every attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfAttempts {
    /// How many were made.
    pub attempts: u32,
}

impl fmt::Display for OutOfAttempts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.attempts == 1 { "" } else { "s" };
        write!(f, "gave up after {} attempt{plural}", self.attempts)
    }
}

impl core::error::Error for OutOfAttempts {}

/// Replaces the value with `f(value)`, and returns the previous one.
///
/// `f` may run several times, but only one result is stored. The orderings are
/// those of `compare_exchange`, on success and on failure.
///
/// # Panics
///
/// If `fetch_order` is `Release` or `AcqRel`.
///
/// ```
/// use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
///
/// let level = AtomicU8::new(250);
/// breakstep::cas::update(&level, Relaxed, Relaxed, |level| level.saturating_add(10));
/// assert_eq!(level.into_inner(), 255);
/// ```
#[inline]
pub fn update<A: Atomic>(
    atomic: &A,
    set_order: Ordering,
    fetch_order: Ordering,
    mut f: impl FnMut(A::Value) -> A::Value,
) -> A::Value {
    let (Ok(previous) | Err(previous)) =
        try_update(atomic, set_order, fetch_order, |value| Some(f(value)));
    previous
}

/// Like [`update`], but `f` may return `None` to leave the value alone. Returns
/// the previous value: as `Ok` if it was replaced, and as `Err` if not.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering::{Acquire, Relaxed}};
///
/// let permits = AtomicUsize::new(1);
/// let take = || breakstep::cas::try_update(&permits, Acquire, Relaxed, |n| n.checked_sub(1));
/// assert_eq!([take(), take()], [Ok(1), Err(0)]);
/// ```
#[inline]
pub fn try_update<A: Atomic>(
    atomic: &A,
    set_order: Ordering,
    fetch_order: Ordering,
    mut f: impl FnMut(A::Value) -> Option<A::Value>,
) -> Result<A::Value, A::Value> {
    retry(|| atomic::attempt(atomic, set_order, fetch_order, &mut f))
}
