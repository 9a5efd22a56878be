//! HTTP's `Retry-After`, for clients and for servers.

use core::time::Duration;
use std::time::SystemTime;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike};

use crate::{jitter, sys};

/// How long a `Retry-After` header asks a client to wait from `now`.
///
/// It reads seconds, and each of HTTP's three date forms, also with a one-digit day or
/// with `UTC` or an offset for `GMT`. A date in the past is no wait, and a number too
/// large is [`Duration::MAX`]. Of several values with commas between, as from a repeated
/// header, the longest counts. Anything else is `None`.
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
    // Dates have a comma too, which leaves the day's name as an item that means nothing.
    let items = value.split(',').map(str::trim);
    items.filter_map(|item| seconds(item).or_else(|| until_date(item, now))).max()
}

fn seconds(text: &str) -> Option<Duration> {
    // HTTP has no fractions, but some servers send them.
    let text = Some(text).filter(|text| text.bytes().all(|b| b.is_ascii_digit() || b == b'.'))?;
    Some(Duration::try_from_secs_f64(text.parse().ok()?).unwrap_or(Duration::MAX))
}

fn until_date(text: &str, now: SystemTime) -> Option<Duration> {
    const FORMS: [&str; 4] = ["%d %b %y %T", "%d %b %Y %T", "%d-%b-%y %T", "%a %b %e %T %Y"];
    let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let mut date = FORMS.into_iter().find_map(|form| {
        let mut date = Parsed::new();
        match parse_and_remainder(&mut date, text, StrftimeItems::new(form)).ok()?.trim() {
            "" | "GMT" | "UTC" | "UT" | "Z" => date.set_offset(0).ok()?,
            offset => chrono::format::parse(&mut date, offset, StrftimeItems::new("%z")).ok()?,
        }
        Some(date)
    })?;
    if let Some(year) = date.year_mod_100() {
        // HTTP takes a two-digit year to be no more than 50 years ahead.
        let latest = DateTime::from_timestamp(now.as_secs().try_into().ok()?, 0)?.year() + 50;
        date.set_year_div_100(((latest - year) / 100).into()).ok()?;
    }
    // chrono counts a leap second as a second's worth of nanoseconds.
    let date = date.to_datetime().ok()?;
    let date =
        Duration::new(date.timestamp().try_into().unwrap_or(0), date.timestamp_subsec_nanos());
    Some(date.saturating_sub(now))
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
