//! Timing one wait: by its pauses and yields until it draws a ticket, and from then on by the clock.

use core::cell::Cell;
use core::panic::Location;
use std::time::Instant;

use super::{Kind, table};
use crate::{jitter, sys};

std::thread_local! {
    /// When this thread drew the first ticket of the current step, and its idle time until then.
    static TICKET: Cell<Option<(Option<Instant>, u64)>> = const { Cell::new(None) };
}

/// Where the user's code called us.
#[derive(Clone, Copy)]
pub(crate) struct Caller(Option<&'static Location<'static>>);

impl Caller {
    /// For a part of a wait that is being recorded as a whole.
    pub(crate) const UNRECORDED: Self = Self(None);

    #[inline(always)]
    #[track_caller]
    pub(crate) fn get() -> Self {
        Self(Some(Location::caller()))
    }
}

/// A wait whose length is recorded when this is dropped.
pub(crate) struct Wait {
    tally: Option<&'static table::Tally>,
    idle_nanos: u64,
    clocked_from: Option<Instant>,
    has_drawn_ticket: bool,
}

impl Wait {
    /// Does all that it can now, because the wait will end under the lock.
    pub(crate) fn begin(caller: Caller, kind: Kind) -> Self {
        let tally = caller.0.map(|location| table::tally(location, kind));
        tally.inspect(|tally| tally.count_wait());
        Self { tally, idle_nanos: 0, clocked_from: None, has_drawn_ticket: false }
    }

    /// Times the rest of the wait by the clock, ticket or not.
    pub(crate) fn start_clock(&mut self) {
        self.clocked_from = self.clocked_from.or_else(sys::try_now);
    }

    /// Runs one `step` of the wait on this thread.
    #[inline]
    pub(crate) fn during<R>(&mut self, step: impl FnOnce() -> R) -> R {
        let Some(tally) = self.tally.filter(|_| !self.has_drawn_ticket) else { return step() };
        let (outer, idle_before) = (TICKET.take(), sys::idle::nanos());
        let result = step();
        let ticket = TICKET.replace(outer);
        if self.clocked_from.is_none() {
            let (drawn_at, idle) = ticket.unwrap_or((None, sys::idle::nanos()));
            self.idle_nanos += idle.wrapping_sub(idle_before);
            self.clocked_from = drawn_at;
        }
        if ticket.is_some() {
            self.has_drawn_ticket = true;
            tally.count_ticket();
        }
        result
    }
}

impl Drop for Wait {
    #[inline]
    fn drop(&mut self) {
        if let Some(tally) = self.tally {
            let clocked = self.clocked_from.map_or(0, |from| jitter::nanos(sys::now() - from));
            tally.add_time(self.idle_nanos + clocked);
        }
    }
}

/// Notes that this thread is drawing a ticket.
#[inline]
pub(crate) fn note_ticket() {
    if TICKET.get().is_none() {
        TICKET.set(Some((sys::try_now(), sys::idle::nanos())));
    }
}
