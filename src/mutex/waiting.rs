//! The waiter's half of the [`protocol`](super::protocol), once it has a ticket.
//!
//! Whatever the [`tactics`] advise, and whatever [`calls`] it gets, a waiter keeps to these limits:
//!
//! 1. Before it sleeps behind the head, it has seen under the latch that it is not the head.
//! 2. The head takes a reserved lock as soon as it sees one. After [`MOST_LOOKS`] looks it
//!    takes a free one too. It never sleeps without trying, except for a nap that ends with the turn.
//! 3. A head that sees its turn run out makes the next unlock hand over.

use core::mem;
use core::pin::{Pin, pin};
use core::time::Duration;
use std::time::Instant;

use super::calls::{self, Call};
use super::policy::Policy;
use super::protocol::{
    ASKED, ASLEEP, DUE, FREE, HELD, Lock, QUEUED, Queue, RESERVED, SATURATED, UNLOCKING, Waiter,
};
use super::racing::{Limits, MOST_LOOKS};
use super::spin_queue::SpinQueues;
use super::tactics::{self, Advice, Habit, Observation, Record};
use crate::jitter::nanos;
use crate::sys;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::ticket::{Place, Ticket};
use crate::wait::{self, Alarm, Awaited, Sight, Spin, has_passed};

/// How often an occasional caller with a ticket asks to be called.
const MOST_ASKS: u32 = sys::shrunk(8) as u32;

/// How a wait behind the head has ended.
enum Behind {
    BecameHead,
    GotLock,
    TimedOut,
}

/// What the head remembers while it sleeps.
#[derive(Default)]
struct Head {
    /// `None` once it has asked for the hand-over, or if turns have no limit in time.
    turn_start: Option<Instant>,
    record: Record,
    /// Whether it has yet to call its crew.
    may_call: bool,
}

impl<P: Policy> Lock<P> {
    /// The first try of a call that may wait. The stand-in for a user's model leaves it out.
    #[inline]
    pub(crate) fn lock_at_once(&self) -> bool {
        self.take_unreserved(FREE)
    }

    #[inline]
    pub(crate) fn lock(&self) {
        if !self.lock_at_once() {
            self.lock_contended(false, None);
        }
    }

    /// Follows a failed `lock_at_once`. Returns `false` only once `deadline` is past.
    #[cold]
    #[inline(never)]
    pub(crate) fn lock_contended(&self, is_marked: bool, deadline: Option<Instant>) -> bool {
        let habit = Habit::of_this_thread();
        self.race_as(habit, true, Limits::until(deadline))
            || if has_passed(deadline) {
                self.take_offer()
            } else {
                self.lock_in_queue_as(habit, is_marked, deadline)
            }
    }

    /// Draws a ticket and waits. Returns `false` only once `deadline` is past.
    #[allow(dead_code, reason = "only an optional feature needs it")]
    pub(crate) fn lock_in_queue(&self, is_marked: bool, deadline: Option<Instant>) -> bool {
        self.lock_in_queue_as(Habit::Constant, is_marked, deadline)
    }

    fn lock_in_queue_as(&self, habit: Habit, is_marked: bool, deadline: Option<Instant>) -> bool {
        let (place, since) = (pin!(Place::new(Waiter::in_queue(habit, is_marked))), sys::now());
        let (ticket, mut queue) = (place.into_ref(), Queue::of(self));
        let behind = if ticket.join(&mut queue) {
            self.start_turn(&ticket, QUEUED);
            drop(queue);
            Behind::BecameHead
        } else {
            self.wait_behind(queue, &ticket, deadline)
        };
        let has_lock = match behind {
            Behind::BecameHead => self.wait_as_head(&ticket, deadline),
            Behind::GotLock => true,
            Behind::TimedOut => false,
        };
        self.leave(&ticket, has_lock, Some(since))
    }

    /// Follows drawing a `ticket` that is not the head of `queue`.
    fn wait_behind(
        &self,
        queue: Queue,
        ticket: &Ticket<Waiter>,
        deadline: Option<Instant>,
    ) -> Behind {
        if Self::IS_FIFO {
            drop(queue);
            // In strict order, a ticket behind the head will soon be the head.
            let spin = Spin::new(Awaited::Unlock, 0, wait::YIELDS_PER_SLEEP);
            let is_head = ticket.signal.spin_and_wait(spin, deadline);
            return if is_head { Behind::BecameHead } else { Behind::TimedOut };
        }
        let (habit, mut asks) = (ticket.data.habit, 0..MOST_ASKS);
        let is_constant = |it: &Ticket<Waiter>| it.data.habit == Habit::Constant;
        let may_pass = habit == Habit::Occasional && queue.tickets().take(2).any(is_constant);
        let mut ask = |_: &Queue| {
            let is_asking = may_pass && asks.next().is_some();
            if is_asking {
                ticket.data.call.set(Call::Wanted);
                self.flags.fetch_or(ASKED, Relaxed);
            }
        };
        ask(&queue);
        if !may_pass && self.is_saturated() && Record::of(&queue).was_saturated {
            calls::call_next_heads(&queue, ticket);
        }
        drop(queue);

        let mut spin = Spin::always(0);
        while ticket.signal.spin_and_wait(spin, deadline) {
            let queue = Queue::of(self);
            let (is_head, call) = (queue.is_head(ticket), ticket.data.call.get());
            spin = tactics::stay_awake();
            match call {
                Call::Race => {
                    ticket.data.call.set(Call::Busy);
                    if !may_pass
                        && !self.is_saturated()
                        && !self.is_locked()
                        && SpinQueues::of(self).is_empty()
                    {
                        calls::call_more(&queue);
                    }
                    drop(queue);
                }
                Call::Lead if !is_head && !self.is_saturated() => self.call_crew(queue, ticket),
                _ if is_head => return Behind::BecameHead,
                _ => continue,
            }
            if self.race_with_ticket(if may_pass { habit } else { Habit::Constant }, deadline) {
                return Behind::GotLock;
            }
            let queue = Queue::of(self);
            ticket.data.call.set(Call::None);
            if queue.is_head(ticket) {
                return Behind::BecameHead;
            }
            ask(&queue);
            spin = Spin::always(0);
        }
        Behind::TimedOut
    }

    fn call_crew(&self, queue: Queue, ticket: &Ticket<Waiter>) {
        calls::call_crew(queue, ticket);
        SpinQueues::of(self).favour(sys::cache_group());
    }

    fn race_with_ticket(&self, habit: Habit, deadline: Option<Instant>) -> bool {
        wait::note_contention();
        self.try_lock() || self.race_as(habit, false, Limits::until(deadline))
    }

    /// Locks for the owner of a `ticket` that may have been deferred.
    ///
    /// # Safety
    ///
    /// The caller has just been woken through `ticket`, which it has put in no queue.
    pub(crate) unsafe fn relock(&self, ticket: Pin<&Place<Waiter>>) {
        if !ticket.data.was_moved.get() {
            return self.lock();
        }
        // SAFETY: a hand-over has put it there, and it has been woken as the head.
        unsafe { ticket.note_moved_to(Some(&Queue::of(self))) };
        self.leave(&ticket, self.wait_as_head(&ticket, None), None);
    }

    /// Returns `true` holding the lock, or `false` once `deadline` is past.
    fn wait_as_head(&self, ticket: &Ticket<Waiter>, deadline: Option<Instant>) -> bool {
        // With one CPU there is nothing to observe, though in strict order a yield may pay.
        let observes = sys::has_other_cpus() || Self::IS_FIFO;
        let (mut head, mut alarm) = (Head::default(), Alarm::new());
        if P::TURN.is_some() || sys::has_other_cpus() {
            let queue = Queue::of(self);
            debug_assert!(queue.is_head(ticket));
            let record = Record::of(&queue);
            // A short turn would end while it was still calling.
            let may_call = sys::cpus() >= 4 && !Self::IS_FIFO && !record.was_saturated;
            head = Head { turn_start: ticket.data.turn_start.get(), record, may_call };
        }
        if head.may_call && tactics::tries_one_thread() {
            self.set_saturated(true);
        }
        loop {
            self.ask_if_due(&mut head, sys::now());
            if (observes && self.observe(ticket, &mut head, deadline)) || self.try_lock_as_head() {
                return true;
            } else if has_passed(deadline) {
                return false;
            }
            self.flags.fetch_or(ASLEEP, SeqCst);
            let mut sight = alarm.watch(|| match self.state.load(SeqCst) {
                HELD => ticket.signal.is_raised().into(),
                UNLOCKING => Sight::Ending,
                _ => Sight::Over,
            });
            if sight == Sight::Over {
                if self.try_lock_as_head() {
                    return true;
                }
                sight = Sight::Pending; // Either it has been woken, or the new holder sees the flag.
            }
            alarm.sleep(sight, deadline, |until| ticket.signal.wait(until));
        }
    }

    /// Upholds limit 3. Returns how much of the turn is left, or zero if that is unknown.
    fn ask_if_due(&self, head: &mut Head, now: Instant) -> Duration {
        let rest =
            head.turn_start.and_then(|start| Self::rest_of_turn(start, head.record.turn(), now));
        if rest == Some(Duration::ZERO) {
            head.turn_start = None;
            self.flags.fetch_or(DUE, Relaxed);
        }
        rest.unwrap_or_default()
    }

    /// Only the head changes this flag.
    fn set_saturated(&self, is_saturated: bool) {
        if is_saturated != self.is_saturated() {
            let change = if is_saturated { SATURATED } else { SATURATED.wrapping_neg() };
            self.flags.fetch_add(change, Relaxed);
        }
    }

    /// Stays awake as head for as long as it is advised to. Returns whether it got the lock.
    fn observe(&self, ticket: &Ticket<Waiter>, head: &mut Head, deadline: Option<Instant>) -> bool {
        // Both loads are made together, because the holder soon takes the cache line back.
        let look = || (self.state.load(Relaxed), self.overtakes.load(Relaxed));
        let (start, (mut state, mut count)) = (sys::now(), look());
        let (mut now, mut seen) = (
            start,
            Observation::new(head.record, ticket.data.habit, self.is_saturated(), count > 0),
        );
        let (mut yields, mut habit) =
            (Spin::new(Awaited::Unlock, 0, MOST_LOOKS), ticket.data.habit);
        let is_constant = habit == Habit::Constant;
        for nth in 0..MOST_LOOKS {
            let rest = self.ask_if_due(head, now);
            if state == RESERVED || deadline.is_some_and(|at| now >= at) {
                break;
            }
            let was_saturated = seen.is_saturated;
            if !Self::IS_FIFO && seen.judge(state == FREE) {
                if seen.is_saturated != was_saturated {
                    self.set_saturated(seen.is_saturated);
                }
                let mut calls = !seen.is_saturated && mem::take(&mut head.may_call);
                if calls {
                    // Tickets pass each other only on a lock that running threads are using. The
                    // first unlock of a turn is the last head's.
                    calls = is_constant || count > 1;
                    match calls {
                        true => self.call_crew(Queue::of(self), ticket),
                        false => calls::call_in_order(&Queue::of(self)),
                    }
                }
                // An occasional caller does not wait out the turn.
                let habit = mem::replace(&mut habit, Habit::Constant);
                if (calls || habit == Habit::Occasional) && self.race_with_ticket(habit, deadline) {
                    return true;
                }
            }
            match sys::overrule(
                seen.advise(state == FREE, Self::IS_FIFO, nanos(rest)),
                &Advice::KINDS,
                nth,
            ) {
                Advice::Try if self.try_lock_as_head() => return true,
                Advice::Try => {}
                // A hand-over raises the signal, and looking at that costs the holder nothing.
                Advice::Pause(nanos) => {
                    _ = Spin::always(nanos).often().until(None, || ticket.signal.is_raised())
                }
                Advice::Nap(nanos) => {
                    let end = now + rest.min(Duration::from_nanos(nanos));
                    ticket.signal.wait(deadline.into_iter().chain([end]).min());
                }
                Advice::Yield if yields.pause() => {}
                Advice::Yield | Advice::Sleep => break,
            }
            ticket.signal.lower();
            let (before_look, earlier) = (sys::now(), count);
            (state, count) = look();
            now = sys::now();
            seen.add_look(
                nanos(now - start),
                nanos(now - before_look),
                count.wrapping_sub(earlier),
            );
        }
        false
    }
}
