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
