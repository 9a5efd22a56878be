//! HTTP's `Retry-After`, for clients and for servers.

use core::time::Duration;
use std::time::SystemTime;

use crate::{jitter, sys};

/// How long a `Retry-After` header asks a client to wait from `now`.
///
/// It reads seconds, and each of HTTP's three date forms. A date in the past is no
/// wait, and a number too large is [`Duration::MAX`]. Anything else is `None`.
///
/// ```
/// use breakstep::retry::{Verdict, parse_retry_after};
/// use std::time::{Duration, SystemTime};
///
/// let judge = |header| {
///     parse_retry_after(header, SystemTime::now()).map_or(Verdict::Retry, Verdict::RetryAfter)
/// };
/// assert_eq!(judge("120"), Verdict::RetryAfter(Duration::from_secs(120)));
/// assert_eq!(judge("soon"), Verdict::Retry);
/// ```
#[must_use]
pub fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let value = value.trim();
    // HTTP has no fractions, but some servers send them.
    if value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return Some(Duration::try_from_secs_f64(value.parse().ok()?).unwrap_or(Duration::MAX));
    }
    Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default())
}

/// Seconds for a server to send as `Retry-After`: `wait` rounded up, plus a random
/// whole number up to `spread`, so that the clients do not all return together.
///
/// ```
/// use std::time::Duration;
///
/// let seconds = breakstep::retry::jittered_retry_after(Duration::from_secs(5), Duration::from_secs(10));
/// assert!((5..=15).contains(&seconds));
/// ```
#[must_use]
pub fn jittered_retry_after(wait: Duration, spread: Duration) -> u64 {
    let whole_seconds = wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into());
    whole_seconds.saturating_add(jitter::uniform(0, spread.as_secs(), sys::entropy()))
}
