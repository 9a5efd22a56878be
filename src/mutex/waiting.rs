//! The waiter's half of the [`protocol`](super::protocol): racing, and waiting in the queue.
//!
//! Whatever the [`tactics`] advise, a waiter keeps to these limits:
//!
//! 1. A racer takes only a free lock. It draws a ticket after `RETRIES` lost races or
//!    [`MOST_LOOKS`] looks, and under strict order as soon as anyone else has one.
//! 2. The head takes a reserved lock as soon as it sees one. After `MOST_LOOKS` looks it
//!    takes a free one too, and it never sleeps without trying.
//! 3. A head that sees its turn run out makes the next unlock hand over.

use core::cell::Cell;
use core::pin::{Pin, pin};
use std::time::Instant;

use super::policy::Policy;
use super::protocol::{
    ASLEEP, DUE, FREE, HELD, Lock, QUEUED, Queue, RESERVED, SATURATED, UNLOCKING, Waiter,
};
use super::tactics::{self, Advice, Costs, Observation};
use crate::jitter::nanos;
use crate::sys;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::ticket::{Place, Ticket};
use crate::wait::{self, Alarm, Awaited, Sight, Spin, has_passed};

const MOST_LOOKS: u32 = 64;

impl<P: Policy> Lock<P> {
    /// The first try of a call that may wait. The stand-in for a user's model leaves it out.
    #[inline]
    pub(crate) fn lock_at_once(&self) -> bool {
        self.try_lock()
    }

    #[inline]
    pub(crate) fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended(false, None);
        }
    }

    /// Follows a failed `try_lock`. Returns `false` only once `deadline` is past.
    #[cold]
    #[inline(never)]
    pub(crate) fn lock_contended(&self, is_marked: bool, deadline: Option<Instant>) -> bool {
        self.race(deadline) || (!has_passed(deadline) && self.lock_in_queue(is_marked, deadline))
    }

    /// How this thread should spin, now that it has found the lock held.
    pub(crate) fn spin(&self, is_timed: bool, must_yield: bool) -> Spin {
        // With one CPU no head judges the lock, so there the flags would tell nothing.
        let flags = if sys::has_other_cpus() { self.flags.load(Relaxed) } else { 0 };
        tactics::race(flags, is_timed, Self::IS_FIFO, must_yield)
    }

    /// Competes for the lock without a ticket. Returns whether it got it.
    #[cold]
    pub(crate) fn race(&self, deadline: Option<Instant>) -> bool {
        let (losses, mut looks) = (Cell::new(0), 0..MOST_LOOKS);
        let must_stop = || {
            losses.get() == P::RETRIES
                || (Self::IS_FIFO && self.has_tickets())
                || looks.next().is_none_or(|look| sys::overrule(false, &[true, false], look))
        };
        // The queue of a saturated lock is long, and with one CPU the holder needs this one.
        let must_yield = !sys::has_other_cpus() || self.flags.load(Relaxed) & SATURATED != 0;
        self.spin(deadline.is_some(), must_yield).race(deadline, must_stop, || {
            let has_won = (!self.is_locked()).then(|| self.try_lock())?;
            losses.update(|losses| losses + u32::from(!has_won));
            Some(has_won)
        })
    }

    /// Draws a ticket and waits. Returns `false` only once `deadline` is past.
    pub(crate) fn lock_in_queue(&self, is_marked: bool, deadline: Option<Instant>) -> bool {
        let place = pin!(Place::new(Waiter::new(is_marked)));
        let (ticket, mut queue) = (place.into_ref(), Queue::of(self));
        let is_head = ticket.join(&mut queue);
        if is_head {
            self.start_turn(&ticket, QUEUED);
        }
        drop(queue);
        // In strict order, a ticket behind the head will soon be the head.
        let spin = || {
            Spin::new(Awaited::Unlock, 0, if Self::IS_FIFO { wait::YIELDS_PER_SLEEP } else { 0 })
        };
        let is_head = is_head || ticket.signal.spin_and_wait(spin(), deadline);
        self.leave(&ticket, is_head && self.wait_as_head(&ticket, deadline))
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
        self.leave(&ticket, self.wait_as_head(&ticket, None));
    }

    /// Returns `true` holding the lock, or `false` once `deadline` is past.
    fn wait_as_head(&self, ticket: &Ticket<Waiter>, deadline: Option<Instant>) -> bool {
        // With one CPU there is nothing to observe, though in strict order a yield may pay.
        let observes = sys::has_other_cpus() || Self::IS_FIFO;
        let (mut turn_ends, mut costs, mut alarm) = (None, Costs::default(), Alarm::new());
        if P::TURN.is_some() || sys::has_other_cpus() {
            let queue = Queue::of(self);
            (turn_ends, costs) = (Self::end_of_turn(&queue), Costs::of(&queue));
        }
        loop {
            self.ask_if_due(&mut turn_ends, sys::now());
            if (observes && self.observe(ticket, costs, &mut turn_ends, deadline))
                || self.try_lock_as_head()
            {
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

    /// Upholds limit 3.
    fn ask_if_due(&self, turn_ends: &mut Option<Instant>, now: Instant) {
        if turn_ends.take_if(|end| now >= *end).is_some() {
            self.flags.fetch_or(DUE, Relaxed);
        }
    }

    /// Stays awake as head for as long as it is advised to. Returns whether it got the lock.
    fn observe(
        &self,
        ticket: &Ticket<Waiter>,
        costs: Costs,
        turn_ends: &mut Option<Instant>,
        deadline: Option<Instant>,
    ) -> bool {
        let (start, mut count) = (sys::now(), self.overtakes.load(Relaxed));
        let (mut now, mut seen) = (start, Observation::new(costs));
        let mut yields = Spin::new(Awaited::Unlock, 0, MOST_LOOKS);
        for look in 0..MOST_LOOKS {
            self.ask_if_due(turn_ends, now);
            let state = self.state.load(Relaxed);
            if state == RESERVED || deadline.is_some_and(|at| now >= at) {
                break;
            }
            if let Some(verdict) = seen.is_saturated(state == FREE).filter(|_| !Self::IS_FIFO)
                && verdict != (self.flags.load(Relaxed) & SATURATED != 0)
            {
                // Only the head changes this flag.
                self.flags
                    .fetch_add(if verdict { SATURATED } else { SATURATED.wrapping_neg() }, Relaxed);
            }
            match sys::overrule(seen.advise(state == FREE, Self::IS_FIFO), &Advice::KINDS, look) {
                Advice::Try if self.try_lock_as_head() => return true,
                Advice::Try => {}
                // A hand-over raises the signal, and looking at that costs the holder nothing.
                Advice::Pause(nanos) => {
                    _ = Spin::always(nanos).until(None, || ticket.signal.is_raised())
                }
                Advice::Yield if yields.pause() => {}
                Advice::Yield | Advice::Sleep => break,
            }
            ticket.signal.lower();
            let before_look = sys::now();
            let earlier = core::mem::replace(&mut count, self.overtakes.load(Relaxed));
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
