//! Timing one wait: by its pauses and yields until it draws a ticket, and from then on by the clock.

use core::cell::Cell;
use core::mem::DropGuard;
use std::time::Instant;

use super::table::{self, Tally};
use super::{Caller, Kind, period};
use crate::{jitter, sys};

/// How far the step of a wait that this thread is in has come.
#[derive(Clone, Copy)]
enum Step {
    Unrecorded,
    Awake(&'static Tally),
    /// It has drawn a ticket or gone to sleep at this time, with so much idle time until then.
    Asleep(Option<Instant>, u64),
}

std::thread_local!(static STEP: Cell<Step> = const { Cell::new(Step::Unrecorded) });

/// A wait whose length is recorded when this is dropped.
pub(crate) struct Wait {
    tally: Option<&'static Tally>,
    idle_nanos: u64,
    clocked_from: Option<Instant>,
    /// When it began to count as going on, in the microseconds of [`period`].
    asleep_since: Option<u64>,
}

impl Wait {
    /// Does all that it can now, because the wait will end under the lock.
    pub(crate) fn begin(caller: Caller, kind: Kind) -> Self {
        let tally = caller.location.map(|location| table::tally(location, kind));
        if let Some(tally) = tally {
            tally.count_wait();
            period::count_thread();
        }
        Self { tally, idle_nanos: 0, clocked_from: None, asleep_since: None }
    }

    /// Times the rest of the wait by the clock, ticket or not.
    pub(crate) fn start_clock(&mut self) {
        self.clocked_from = self.clocked_from.or_else(sys::try_now);
    }

    /// Runs one `step` of the wait on this thread.
    #[inline]
    pub(crate) fn during<R>(&mut self, step: impl FnOnce() -> R) -> R {
        let Some(tally) = self.tally.filter(|_| self.asleep_since.is_none()) else { return step() };
        let (outer, idle_before) = (STEP.replace(Step::Awake(tally)), sys::idle::nanos());
        // The step may panic, and must not leave a wait going on for ever.
        let _end = DropGuard::new(self, |wait| {
            let (slept_at, idle) = match STEP.replace(outer) {
                Step::Asleep(time, idle) => {
                    wait.asleep_since = Some(period::micros(time));
                    (time, idle)
                }
                _ => (None, sys::idle::nanos()),
            };
            if wait.clocked_from.is_none() {
                wait.idle_nanos += idle.wrapping_sub(idle_before);
                wait.clocked_from = slept_at;
            }
        });
        step()
    }
}

impl Drop for Wait {
    #[inline]
    fn drop(&mut self) {
        if let Some(tally) = self.tally {
            let clocked = self.clocked_from.map_or(0, |from| jitter::nanos(sys::now() - from));
            self.asleep_since.inspect(|&since| tally.end_sleep(since));
            tally.add_time(self.idle_nanos + clocked);
        }
    }
}

/// Notes that this thread is drawing a ticket, or is going to sleep without one.
#[inline]
pub(crate) fn note_ticket() {
    if let Step::Awake(tally) = STEP.get() {
        let now = sys::try_now();
        tally.begin_sleep(period::micros(now));
        STEP.set(Step::Asleep(now, sys::idle::nanos()));
    }
}
