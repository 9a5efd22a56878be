//! Parsers for the values of command-line flags.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A whole number in `range`.
pub fn count(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<usize, String> + Clone {
    move |text| match text.trim().replace('_', "").parse() {
        Ok(count) if range.contains(&count) => Ok(count),
        _ => Err(format!("expected a whole number from {} to {}", range.start(), range.end())),
    }
}

/// A time in `range`, such as `1.5us` or `1m 30s`. A bare number is in `unit`.
pub fn duration(
    text: &str,
    unit: &str,
    range: RangeInclusive<Duration>,
) -> Result<Duration, String> {
    let text = text.trim().replace(['µ', 'μ'], "u").replace('_', "");
    let (number, written_unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let seconds = |text: &str| Some(text.parse::<jiff::SignedDuration>().ok()?.as_secs_f64());
    // jiff takes neither an exponent nor a fraction of a nanosecond.
    let seconds = match number.trim().parse::<f64>() {
        Ok(number) => {
            let unit = if written_unit.is_empty() { unit } else { written_unit };
            seconds(&format!("1{unit}")).map(|unit| number * unit)
        }
        Err(_) => seconds(&text),
    };
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| range.contains(duration)).ok_or_else(|| {
        format!(
            "expected a time from {:?} to {:?}, in ns, us, ms, s, m or h",
            range.start(),
            range.end()
        )
    })
}

/// Parses a share from 0 to 1, written as `0.01`, `1%` or `1/100`.
pub fn share(text: &str) -> Result<f64, String> {
    let (part, whole) = match text.trim().strip_suffix('%') {
        Some(percent) => (percent, "100"),
        None => text.split_once('/').unwrap_or((text, "1")),
    };
    let [part, whole] = [part, whole].map(|it| it.trim().replace('_', "").parse::<f64>().ok());
    let share = part.zip(whole).map(|(part, whole)| part / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or_else(|| "it must be a share from 0 to 1, such as 0.01, 1% or 1/100".into())
}
