//! Waiters that the holder can serve without giving them the lock, such as readers.
//!
//! A *sharer* waits in the line like any ticket. The holder may serve all sharers at once:
//! it takes those behind the head out of the line, and tells a head to leave by itself.
//!
//! Invariant: outside the latch, `SHARERS` is set if a ticket's stage is `SHARER`.

use core::pin::pin;
use std::time::Instant;

use super::policy::Policy;
use super::protocol::{Lock, SHARERS};
use super::waiter::{Line, SERVED, SHARER, TAKEN_OUT, Waiter};
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::ticket::{Chain, Place, Spin, Ticket};

/// How a sharer's wait ended. With neither, it timed out.
pub(crate) struct Outcome {
    pub(crate) is_served: bool,
    pub(crate) holds_lock: bool,
}

/// Sharers that have been served, and are woken when this is dropped.
#[must_use]
pub(crate) struct Batch(Chain<Waiter>);

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: the owner of a ticket that was taken out waits until it is woken.
        self.0.by_ref().for_each(|ticket| unsafe { Ticket::wake(ticket) });
    }
}

impl<P: Policy> Lock<P> {
    /// Draws a ticket as a sharer, and waits unless it then `serves_itself`. That runs under
    /// the latch, once a later `serve_sharers` is sure to look at the line.
    pub(crate) fn share_in_line(
        &self,
        deadline: Option<Instant>,
        serves_itself: impl FnOnce() -> bool,
    ) -> Outcome {
        let place = pin!(Place::new(Waiter::sharer()));
        let (ticket, mut line) = (place.into_ref(), Line::of(self));
        self.flags.fetch_or(SHARERS, Relaxed);
        if serves_itself() {
            return Outcome { is_served: true, holds_lock: false };
        }
        let is_head = self.draw(&mut line, ticket);
        drop(line);
        let is_woken = is_head || ticket.signal.wait(Spin::NONE, deadline);
        let held = is_woken && !ticket.data.is_served() && self.wait_as_head(&ticket, deadline);
        let holds_lock = self.leave(&ticket, held);
        let stage = ticket.data.stage.load(Relaxed);
        if stage == TAKEN_OUT && !is_woken {
            ticket.signal.wait(Spin::NONE, None);
        }
        Outcome { is_served: stage != SHARER, holds_lock }
    }

    /// Calls `serve` with the number of sharers in line, if there may be any, and ends their
    /// waits. The caller holds the lock.
    #[inline]
    pub(crate) fn serve_sharers(&self, serve: impl FnOnce(u32)) -> Option<Batch> {
        (self.flags.load(SeqCst) & SHARERS != 0).then(|| self.take_out_sharers(serve))
    }

    #[cold]
    fn take_out_sharers(&self, serve: impl FnOnce(u32)) -> Batch {
        let mut line = Line::of(self);
        self.flags.fetch_and(!SHARERS, Relaxed);
        let is_waiting = |waiter: &Waiter| waiter.is_sharer && !waiter.is_served();
        serve(line.tickets().filter(|ticket| is_waiting(&ticket.data)).count() as u32);
        if let Some(head) = line.head().filter(|head| is_waiting(&head.data)) {
            head.data.stage.store(SERVED, Relaxed);
            line.wake(head);
        }
        let takes = |waiter: &Waiter| {
            is_waiting(waiter).then(|| waiter.stage.store(TAKEN_OUT, Relaxed)).is_some()
        };
        // SAFETY: see `share_in_line`, which waits to be woken if its stage is `TAKEN_OUT`.
        Batch(unsafe { line.take_out(usize::MAX, takes) })
    }
}
