//! Where readers sleep while a writer keeps them out.
//!
//! They are *admitted* all at once. In a reader's first wait, that only wakes it to try again,
//! because the next writer would have to wait for a sleeper that had a read lock. In its second
//! wait, at a fair unlock, or after the writers' turn, it is handed a read lock.
//!
//! Invariants:
//!
//! 1. Outside the latch, [`Flag::HasWaiters`] says whether the queue has a ticket.
//! 2. A reader sets that, or ends the writers' [turn](super::turns), and then loads the word. A write
//!    ends by storing the word and then loading the flags. If that has no fence, the first reader
//!    [watches](Alarm::watch) for all.
//! 3. The owner of a ticket that has been taken out waits until it is woken, unless it was keeping
//!    time for a turn. That one is woken under the latch.

use core::pin::pin;
use std::time::Instant;

use super::protocol::Readers;
use super::slots::Flag;
use super::turns::Patience;
use crate::mutex::{Lock as Writers, Policy};
use crate::sys::atomic::Ordering::SeqCst;
use crate::ticket::{self, Latched, Place};
use crate::wait::{self, Alarm, Sight, has_passed};

/// The latch guards the fields that change.
pub(super) struct Reader {
    /// Whether admitting it gives it a read lock.
    pub(super) is_handed_lock: Latched<bool>,
    /// Whether it is the head, and a writers' turn has begun that it has not ended.
    pub(super) keeps_time: Latched<bool>,
    pub(super) patience: Patience,
}

// SAFETY: see above.
unsafe impl Sync for Reader {}

pub(super) type Queue = ticket::Queue<Reader>;

fn has_timekeeper(queue: &Queue) -> bool {
    queue.head().is_some_and(|head| head.data.keeps_time.get())
}

impl Readers<'_> {
    #[inline]
    pub(super) fn has_waiters(self) -> bool {
        self.id.has(Flag::HasWaiters, SeqCst)
    }

    pub(super) fn count_tickets(self) -> usize {
        Queue::of(self.id).tickets().count()
    }

    /// Returns whether the caller has a read lock. If not, either `deadline` is past, or this was
    /// its first wait and it has only been woken.
    pub(super) fn wait_in_queue<P: Policy>(
        self,
        is_recursive: bool,
        is_second_wait: bool,
        patience: Patience,
        writers: &Writers<P>,
        deadline: Option<Instant>,
    ) -> bool {
        let [is_handed_lock, keeps_time] = [is_second_wait, false].map(Latched::new);
        let place = pin!(Place::new(Reader { is_handed_lock, keeps_time, patience }));
        let (ticket, mut queue) = (place.into_ref(), Queue::of(self.id));
        let (mut is_first, mut alarm) = (ticket.join(&mut queue), Alarm::new());
        if is_first {
            if P::TURN.is_some() {
                self.id.set(Flag::WritersTurn, false); // A fork may have taken its timekeeper.
            }
            self.id.set(Flag::HasWaiters, true);
        }
        let (mut has_slept, mut is_woken) = (false, false);
        while ticket.is_in(&queue) {
            if ticket.data.keeps_time.get() {
                queue = self.keep_time(queue, &ticket, writers, deadline);
                (is_first, is_woken) = (true, false);
                continue;
            }
            let mut words = core::iter::from_fn(|| self.open_word(is_recursive));
            let stands_back = patience.is_constant && self.is_writers_turn();
            let has_lock = !stands_back && words.any(|word| self.try_count(word, 0));
            if has_lock || (has_slept && has_passed(deadline)) {
                ticket.leave(&mut queue);
                let has_others = queue.head().is_some();
                if !has_others {
                    self.id.set(Flag::HasWaiters, false);
                } else if has_lock && !has_timekeeper(&queue) {
                    self.admit(queue, false, || ()); // The end of the write may have missed them too.
                }
                return has_lock;
            }
            drop(queue);
            let look =
                || (ticket.signal.is_raised() || self.open_word(is_recursive).is_some()).into();
            let sight = if is_first { alarm.watch(look) } else { Sight::Pending };
            is_woken = alarm.sleep(sight, deadline, |until| ticket.signal.wait(until));
            wait::note_contention();
            (has_slept, queue) = (true, Queue::of(self.id));
        }
        ticket.leave(&mut queue);
        drop(queue);
        if !is_woken && !ticket.data.keeps_time.get() {
            ticket.signal.wait(None); // Invariant 3.
        }
        ticket.data.is_handed_lock.get()
    }

    /// Admits every reader in the queue, and wakes them once `unlock` has returned. The caller is
    /// the owner and is not writing, or else it is a reader.
    #[cold]
    pub(super) fn admit(self, mut queue: Queue, is_fair: bool, unlock: impl FnOnce()) {
        let ends_turn = has_timekeeper(&queue);
        let handed = queue.tickets().filter(|ticket| {
            let is_handed_lock = &ticket.data.is_handed_lock;
            is_handed_lock.set(is_fair || ends_turn || is_handed_lock.get());
            is_handed_lock.get()
        });
        self.add_readers(handed.count() as u32);
        self.id.set(Flag::HasWaiters, false);
        if ends_turn {
            self.id.set(Flag::WritersTurn, false);
            // SAFETY: its owner needs the latch to leave.
            queue.pop().inspect(|&head| unsafe { queue.wake_removed(head) });
        }
        // SAFETY: invariant 3.
        let tickets = unsafe { queue.take_out(usize::MAX) };
        drop(queue);
        unlock();
        // SAFETY: invariant 3.
        tickets.for_each(|ticket| unsafe { ticket::wake(ticket) });
    }
}
