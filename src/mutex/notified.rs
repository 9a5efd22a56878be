//! The way back to the mutex for threads that a condition variable has notified.
//!
//! They should get the mutex in the order in which they waited, and a fair unlock must
//! be able to hand it to them. Tickets in the mutex's queue would do both. But that queue
//! takes a turn and a wake-up for each ticket, which makes job queues ten times slower.
//!
//! So they wait in a second queue behind the same latch, the *list*. Each unlock takes
//! the first out of it: a hand-over moves that one to the queue, and any other unlock
//! lets it go and lock as any thread would. A ticket that finds the list empty is also
//! woken at once, and races. While it is alone, a plain unlock can ignore the list.
//!
//! | stage     | where the ticket is | what its owner does                        |
//! | --------- | ------------------- | ------------------------------------------ |
//! | `RACING`  | first in the list   | races, and sleeps with an alarm if it loses |
//! | `LISTED`  | in the list         | sleeps                                     |
//! | `IN_QUEUE` | in the mutex's queue | waits like any ticket there                |
//! | `LET_GO`  | in neither          | locks                                      |
//!
//! Invariants:
//!
//! 1. Outside the latch, `NOTIFIED` is set exactly if the list has a ticket, and
//!    `LIST_ASLEEP` is set if the owner of one may be asleep.
//! 2. A notifier may not be the holder, who can then miss the flags. So while the list
//!    has a ticket, either the first is `RACING`, or a thread that has left the list, or
//!    was spared it, is yet to lock and unlock.
//! 3. Only the holder changes the stage of another's listed ticket, and it raises the
//!    signal before it releases the lock. The owner needs the lock to free the ticket.

use core::pin::Pin;
use core::ptr::{self, NonNull};

use super::alarm::Alarm;
use super::policy::Policy;
use super::protocol::{LIST_ASLEEP, Lock, NOTIFIED, QUEUED, UNLOCKING, is_unheld};
use super::waiter::{IN_QUEUE, LET_GO, LISTED, Queue, RACING, Waiter};
use crate::sys::atomic::Ordering::Relaxed;
use crate::ticket::CONCURRENT_WAKES;
use crate::ticket::{Place, Ticket};

impl<P: Policy> Lock<P> {
    /// Works on the list instead of the queue. No address is the complement of another.
    fn in_list<R>(&self, queue: &mut Queue, action: impl FnOnce(&mut Queue) -> R) -> R {
        queue.with_key(!ptr::from_ref(self).addr(), action)
    }

    /// Takes charge of notified tickets.
    ///
    /// # Safety
    ///
    /// The tickets are in no queue, and only the caller has them. Their owners are
    /// waiting to be woken, and then call [`relock`](Self::relock) on this mutex.
    pub(crate) unsafe fn expect(&self, tickets: impl Iterator<Item = NonNull<Ticket<Waiter>>>) {
        // With the lock free there is no order to keep, and waking one thread at a time
        // would leave CPUs idle while each gets up.
        let (mut tickets, mut spared) = (tickets.peekable(), [None; CONCURRENT_WAKES]);
        if !self.is_locked() {
            spared.fill_with(|| tickets.next());
        }
        if tickets.peek().is_some() {
            let (mut queue, mut flags) = (Queue::of(self), NOTIFIED);
            for ticket in tickets {
                // SAFETY: the caller's promise, and a listed ticket needs the latch to leave.
                let (is_first, ticket) = unsafe {
                    (self.in_list(&mut queue, |list| list.push(ticket)), ticket.as_ref())
                };
                if is_first && spared[0].is_none() {
                    ticket.data.stage.store(RACING, Relaxed); // Invariant 2.
                    queue.wake(ticket);
                } else {
                    ticket.data.stage.store(LISTED, Relaxed);
                    flags |= LIST_ASLEEP;
                }
            }
            self.flags.fetch_or(flags, Relaxed);
        }
        // SAFETY: the caller's promise.
        spared.into_iter().flatten().for_each(|ticket| unsafe { Ticket::wake(ticket) });
    }

    /// Locks the mutex for the owner of a notified `ticket`, which has just been woken.
    ///
    /// # Safety
    ///
    /// `ticket` was passed to our `expect`.
    pub(crate) unsafe fn relock(&self, ticket: Pin<&Place<Waiter>>) {
        let stage = || ticket.data.stage.load(Relaxed);
        if stage() == LET_GO {
            return self.lock();
        }
        let mut held = stage() == RACING && (self.try_lock() || self.race(None));
        let (mut alarm, mut is_to_be_had) = (Alarm::new(), held);
        let mut queue = Queue::of(self);
        while stage() == RACING && !is_to_be_had {
            self.flags.fetch_or(LIST_ASLEEP, Relaxed);
            drop(queue);
            let state = self.settled_state(|| stage() != RACING);
            held = self.try_lock();
            is_to_be_had = held || is_unheld(state);
            if !is_to_be_had {
                alarm.sleep(&ticket.signal, state == UNLOCKING, None);
            }
            queue = Queue::of(self);
        }
        if stage() == RACING {
            self.unlist_first(&mut queue, LET_GO);
        }
        while stage() == IN_QUEUE && !held && !queue.is_head(&ticket) {
            drop(queue);
            ticket.signal.wait(Self::spin_in_queue(), None);
            queue = Queue::of(self);
        }
        let is_in_queue = stage() == IN_QUEUE;
        // SAFETY: its stage says where it is, and we hold the latch.
        unsafe { ticket.note_moved_to(is_in_queue.then_some(&queue)) };
        drop(queue);
        if is_in_queue {
            self.leave(&ticket, held || self.wait_as_head(&ticket, None));
        } else if !held {
            self.lock();
        }
    }

    /// The caller holds the lock or owns the first ticket (invariant 3).
    fn unlist_first(&self, queue: &mut Queue, stage: u8) -> Option<&Ticket<Waiter>> {
        let (first, is_empty) = self.in_list(queue, |list| (list.pop(), list.head().is_none()));
        if is_empty {
            self.flags.fetch_and(!(NOTIFIED | LIST_ASLEEP), Relaxed);
        }
        // SAFETY: its owner is the caller, or needs the lock that the caller holds.
        let first = unsafe { first?.as_ref() };
        first.data.stage.store(stage, Relaxed);
        Some(first)
    }

    /// Moves the first notified thread to the queue. The caller holds the lock, and if the
    /// queue was empty, goes on to wake its head.
    pub(super) fn queue_notified(&self, queue: &mut Queue) {
        if let Some(first) = self.unlist_first(queue, IN_QUEUE)
            // SAFETY: it has left the list, and `relock` takes it out of the queue.
            && unsafe { queue.push(first.into()) }
        {
            self.start_turn(first, QUEUED);
        }
    }

    /// Lets the first notified thread go. The caller holds the lock.
    pub(super) fn let_notified_go(&self, queue: &mut Queue) {
        if let Some(first) = self.unlist_first(queue, LET_GO) {
            queue.wake(first);
        }
    }
}
