//! The arbiter's FIFO line, in which no thread depends on another to go on.
//!
//! A ticket on the stack would not do: its owner could not return while a stalled
//! thread held the latch. So a ticket is boxed, and shared by its owner and the
//! line. Each lets go of it once, and the second to do so frees it.

use core::ptr::NonNull;
use core::time::Duration;
use std::boxed::Box;

use super::arbiter::LEASE;
use crate::sys;
use crate::sys::atomic::Ordering::{AcqRel, Relaxed};
use crate::sys::atomic::{AtomicBool, AtomicU32};
use crate::ticket::{Line, Queues, Spin, Ticket};

/// A thread that holds the latch for longer than this has been descheduled.
const LATCH_TIMEOUT: Duration = Duration::from_millis(1);
/// The head is usually done in less than a sleep would take.
const SPIN_NANOS: u64 = 10_000;

/// Whether one of the ticket's two sharers has let go.
type LetGo = AtomicBool;

pub(super) struct TimedLine {
    queues: Queues<LetGo>,
    /// Heads removed so far. While it changes, the line is moving.
    served: AtomicU32,
    /// The last wait for the latch timed out, so the next does not wait.
    is_jammed: AtomicBool,
}

/// A thread's place in the line, given up on drop.
pub(super) struct Place<'a> {
    line: &'a TimedLine,
    ticket: NonNull<Ticket<LetGo>>,
}

impl TimedLine {
    pub(super) const fn new() -> Self {
        Self { queues: Queues::new(), served: AtomicU32::new(0), is_jammed: AtomicBool::new(false) }
    }

    /// Returns as head, or else as soon as the line proves to be jammed.
    #[cold]
    pub(super) fn wait_for_head(&self) -> Option<Place<'_>> {
        let ticket = Box::new(Ticket::new(LetGo::new(false)));
        let mut line = self.open()?;
        let place = Place { line: self, ticket: NonNull::from(Box::leak(ticket)) };
        // SAFETY: we have not let go.
        let ticket = unsafe { place.ticket.as_ref() };
        self.advance(&mut line, false);
        // SAFETY: it is new, and lives until the line has let go of it.
        let mut is_head = unsafe { line.push(place.ticket) };
        drop(line);

        while !is_head {
            let served = self.served.load(Relaxed);
            is_head = ticket.signal.wait(Spin::up_to(SPIN_NANOS), Some(sys::now() + LEASE));
            if !is_head && self.served.load(Relaxed) == served {
                let mut line = self.open()?;
                // Others behind the stuck head may have been quicker to remove it.
                let is_stuck = self.served.load(Relaxed) == served && !line.is_head(ticket);
                self.advance(&mut line, is_stuck);
            }
        }
        Some(place)
    }

    pub(super) fn evict_head(&self) {
        if let Some(mut line) = self.open() {
            self.advance(&mut line, true);
        }
    }

    fn open(&self) -> Option<Line<'_, LetGo>> {
        let timeout = if self.is_jammed.load(Relaxed) { Duration::ZERO } else { LATCH_TIMEOUT };
        let line = self.queues.open_until(0, sys::now() + timeout);
        self.is_jammed.swap(line.is_none(), Relaxed);
        line
    }

    /// Removes the head if `evict`, and every head whose owner has left. Wakes
    /// the new head, if there is one.
    fn advance(&self, line: &mut Line<'_, LetGo>, evict: bool) {
        let mut has_moved = false;
        while line.head().is_some_and(|head| head.data.load(Relaxed) || (evict && !has_moved))
            && let Some(head) = line.pop()
        {
            // SAFETY: the line had not let go of it.
            unsafe { let_go(head) };
            self.served.fetch_add(1, Relaxed);
            has_moved = true;
        }
        if let Some(head) = line.head().filter(|_| has_moved) {
            line.wake(head);
        }
    }
}

/// # Safety
///
/// The caller is one of the ticket's two sharers, and uses it no more.
unsafe fn let_go(ticket: NonNull<Ticket<LetGo>>) {
    // SAFETY: the first to let go releases its uses, and the second acquires them.
    unsafe {
        if ticket.as_ref().data.swap(true, AcqRel) {
            drop(Box::from_raw(ticket.as_ptr()));
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the owner's share.
        unsafe { let_go(self.ticket) };
        if let Some(mut line) = self.line.open() {
            self.line.advance(&mut line, false);
        }
    }
}

impl Drop for TimedLine {
    fn drop(&mut self) {
        // Frees what owners left behind while the latch was jammed.
        self.advance(&mut self.queues.open(0), false);
    }
}
