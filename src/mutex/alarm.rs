//! Sleeping on a wake-up that an unlock without a fence may fail to send.
//!
//! The invariants named here are the [`protocol`](super::protocol)'s.

use core::time::Duration;
use std::time::Instant;

use crate::sys;
use crate::ticket::{Signal, Spin};

/// Several times as long as a store waits behind a full buffer of stores that all
/// miss the cache (invariant 7). An interrupt empties the buffer.
pub(crate) const STORE_DELAY_NANOS: u64 = 10_000;
/// The head's first alarm (invariant 7). It is this long because a timer that is due
/// before the scheduler's next tick makes every sleep dearer.
const ALARM: Duration = Duration::from_millis(4);
/// Only the first sleep can miss an unlock, so later alarms double up to this.
const LONGEST_ALARM: Duration = Duration::from_secs(1);
/// How often the head looks at a lock whose holder has lost its CPU in the middle
/// of unlocking (invariant 6).
const POLL: Duration = Duration::from_micros(200);

/// How long a thread may sleep before it looks again.
pub(crate) struct Alarm(Duration);

impl Alarm {
    pub(crate) const fn new() -> Self {
        Self(ALARM)
    }

    pub(crate) fn sleep(&mut self, signal: &Signal, must_poll: bool, deadline: Option<Instant>) {
        let until = sys::now() + if must_poll { POLL } else { self.0 };
        let woken = signal.wait(Spin::NONE, Some(deadline.map_or(until, |at| at.min(until))));
        self.0 = if woken { ALARM } else { LONGEST_ALARM.min(self.0 * 2) };
    }
}
