use core::fmt;
use core::time::Duration;

/// What the caller makes of an error. A `bool` converts to `Retry` or `Stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Trying again would not help, or would not be safe.
    Stop,
    /// Try again after the schedule's delay.
    Retry,
    /// The server asked for this wait. The schedule's delay is added after it, and
    /// is shortened if that lets the retry meet the deadline.
    RetryAfter(Duration),
}

impl From<bool> for Verdict {
    fn from(may_retry: bool) -> Self {
        if may_retry { Self::Retry } else { Self::Stop }
    }
}

/// Why retrying stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// The verdict was [`Verdict::Stop`].
    Permanent,
    /// The attempts ran out.
    Attempts,
    /// The next attempt would have come after the deadline, or the deadline ended this one.
    Deadline,
    /// The budget was empty.
    Budget,
    /// The server asked for a wait beyond [`Retry::longest_hint`](super::Retry::longest_hint).
    HintTooLong,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Permanent => "the error may not be retried",
            Self::Attempts => "no attempts were left",
            Self::Deadline => "no time was left",
            Self::Budget => "the retry budget was empty",
            Self::HintTooLong => "the server asked for too long a wait",
        })
    }
}

/// The error of [`Retry::run`](super::Retry::run) and its async forms.
///
/// It is an `Error` if `E` is. `anyhow::Error` and `Box<dyn Error>` are not, so to use `?`
/// with those, retry with [`call`](super::Retry::call).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GaveUp<E> {
    /// The error of the last attempt, which is also the `source`.
    pub cause: E,
    /// Why there was not another.
    pub reason: Reason,
    /// How many were made.
    pub attempts: u32,
}

impl<E> fmt::Display for GaveUp<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", crate::cas::OutOfAttempts { attempts: self.attempts }, self.reason)
    }
}

impl<E: core::error::Error + 'static> core::error::Error for GaveUp<E> {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        Some(&self.cause)
    }
}
