//! Timing one wait.

use core::cell::Cell;
use core::panic::Location;
use std::time::Instant;

use super::{Kind, table};
use crate::{jitter, sys};

std::thread_local! {
    static HAS_DRAWN_TICKET: Cell<bool> = const { Cell::new(false) };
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

/// A wait that is recorded when this is dropped.
pub(crate) struct Wait {
    /// Looked up beforehand, because the wait ends under the lock.
    tally: Option<&'static table::Tally>,
    began: Option<Instant>,
    has_drawn_ticket: bool,
}

impl Wait {
    pub(crate) fn begin(caller: Caller, kind: Kind) -> Self {
        Self {
            // On wasm, `Instant::now` may panic.
            began: caller.0.filter(|_| !cfg!(target_family = "wasm")).map(|_| sys::now()),
            tally: caller.0.map(|location| table::tally(location, kind)),
            has_drawn_ticket: false,
        }
    }

    /// Runs one `step` of the wait, and notes whether this thread draws a ticket in it.
    #[inline]
    pub(crate) fn during<R>(&mut self, step: impl FnOnce() -> R) -> R {
        let outer = HAS_DRAWN_TICKET.replace(false);
        let result = step();
        let has_drawn = HAS_DRAWN_TICKET.get();
        self.has_drawn_ticket |= has_drawn;
        HAS_DRAWN_TICKET.set(outer || (has_drawn && self.tally.is_none()));
        result
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        if let Some(tally) = self.tally {
            let nanos = self.began.map_or(0, |began| jitter::nanos(sys::now() - began));
            tally.add(nanos, self.has_drawn_ticket);
        }
    }
}

/// Notes that this thread has drawn a ticket.
#[inline]
pub(crate) fn note_ticket() {
    HAS_DRAWN_TICKET.set(true);
}
