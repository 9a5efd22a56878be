//! Waiters that the holder can serve without giving them the lock, such as readers.
//!
//! A *sharer* waits in the queue like any ticket. The holder may serve all sharers at once:
//! it takes those behind the head out of the queue, and tells a head to leave by itself.
//! Those that are *owed* a share get one from the holder, and the others are only woken.
//!
//! Invariant: outside the latch, `SHARERS` is set if a ticket's stage is `SHARER`.

use core::pin::pin;
use std::time::Instant;

use super::policy::Policy;
use super::protocol::{Lock, SHARERS};
use super::waiter::{Queue, Role, SERVED, SHARER, TAKEN_OUT, Waiter};
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::ticket::{Chain, Place, Spin, Ticket};

/// How a sharer's wait ended. With neither, it was only woken, or timed out.
pub(crate) struct Outcome {
    pub(crate) has_share: bool,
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
    /// the latch, once a later `serve_sharers` is sure to look at the queue.
    pub(crate) fn share_in_queue(
        &self,
        is_owed: bool,
        deadline: Option<Instant>,
        serves_itself: impl FnOnce() -> bool,
    ) -> Outcome {
        let place = pin!(Place::new(Waiter::sharer(is_owed)));
        let (ticket, mut queue) = (place.into_ref(), Queue::of(self));
        self.flags.fetch_or(SHARERS, Relaxed);
        if serves_itself() {
            return Outcome { has_share: true, holds_lock: false };
        }
        let is_head = self.draw(&mut queue, ticket);
        drop(queue);
        let is_woken = is_head || ticket.signal.wait(Spin::NONE, deadline);
        let held = is_woken && !ticket.data.is_served() && self.wait_as_head(&ticket, deadline);
        let holds_lock = self.leave(&ticket, held);
        let stage = ticket.data.stage.load(Relaxed);
        if stage == TAKEN_OUT && !is_woken {
            ticket.signal.wait(Spin::NONE, None);
        }
        Outcome { has_share: stage != SHARER && ticket.data.is_owed.get(), holds_lock }
    }

    #[inline]
    pub(crate) fn may_have_sharers(&self) -> bool {
        self.flags.load(SeqCst) & SHARERS != 0
    }

    /// Calls `serve` with the number of shares that are owed, and ends every sharer's wait.
    /// If it `is_fair`, each is owed one. The caller holds the lock.
    #[cold]
    pub(crate) fn serve_sharers(&self, is_fair: bool, serve: impl FnOnce(u32)) -> Batch {
        let mut queue = Queue::of(self);
        self.flags.fetch_and(!SHARERS, Relaxed);
        let is_waiting = |waiter: &Waiter| waiter.role == Role::Sharer && !waiter.is_served();
        let mut owed = 0;
        for waiter in queue.tickets().map(|ticket| &ticket.data).filter(|waiter| is_waiting(waiter))
        {
            waiter.is_owed.set(is_fair || waiter.is_owed.get());
            owed += u32::from(waiter.is_owed.get());
        }
        serve(owed);
        if let Some(head) = queue.head().filter(|head| is_waiting(&head.data)) {
            head.data.stage.store(SERVED, Relaxed);
            queue.wake(head);
        }
        let takes = |waiter: &Waiter| {
            is_waiting(waiter).then(|| waiter.stage.store(TAKEN_OUT, Relaxed)).is_some()
        };
        // SAFETY: see `share_in_queue`, which waits to be woken if its stage is `TAKEN_OUT`.
        Batch(unsafe { queue.take_out(usize::MAX, takes) })
    }
}
