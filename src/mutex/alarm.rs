//! Sleeping on a wake-up that an unlock without a fence may fail to send.
//!
//! The invariants named here are the [`protocol`](super::protocol)'s.

use core::time::Duration;
use std::time::Instant;

use crate::sys;
use crate::ticket::{Signal, Spin};

/// Several times as long as a store waits behind a full buffer of stores that all
/// miss the cache (invariant 7). An interrupt empties the buffer.
const STORE_DELAY_NANOS: u64 = 10_000;
/// The head's first alarm (invariant 7). It is this long because a timer that is due
/// before the scheduler's next tick makes every sleep dearer.
const ALARM: Duration = Duration::from_millis(4);
/// Only the first sleep can miss an unlock, so later alarms double up to this.
const LONGEST_ALARM: Duration = Duration::from_secs(1);
/// How often the head looks at a lock whose holder has lost its CPU in the middle
/// of unlocking (invariant 6).
const POLL: Duration = Duration::from_micros(200);

/// For how long a waiter goes on looking between announcing its sleep and going to sleep.
pub(crate) fn watch() -> Spin {
    Spin::always(if sys::stores_may_lag() { STORE_DELAY_NANOS } else { 0 })
}

/// How long a thread may sleep before it looks again.
pub(crate) struct Alarm(Duration);

impl Alarm {
    pub(crate) const fn new() -> Self {
        Self(ALARM)
    }

    pub(crate) fn sleep(&mut self, signal: &Signal, must_poll: bool, deadline: Option<Instant>) {
        self.sleep_with(must_poll, deadline, |until| signal.wait(Spin::NONE, until));
    }

    /// Calls `sleep`, which returns whether it was woken before the time that it is given.
    pub(crate) fn sleep_with(
        &mut self,
        must_poll: bool,
        deadline: Option<Instant>,
        sleep: impl FnOnce(Option<Instant>) -> bool,
    ) {
        let until = sys::now() + if must_poll { POLL } else { self.0 };
        let woken = sleep(Some(deadline.map_or(until, |at| at.min(until))));
        self.0 = if woken { ALARM } else { LONGEST_ALARM.min(self.0 * 2) };
    }
}
