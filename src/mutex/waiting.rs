//! The waiter's half of the [`protocol`](super::protocol): racing, and waiting in the queue.
//!
//! Both loops look at the lock, ask [`tactics`] for advice, and follow it. Whatever the
//! advice is, they keep to these limits:
//!
//! 1. A racer takes only a free lock. It draws a ticket after `RETRIES` lost races or
//!    [`MOST_LOOKS`] looks, and under strict order as soon as anyone else has one.
//! 2. The head takes a reserved lock as soon as it sees one. After `MOST_LOOKS` looks it
//!    takes a free one too, and it never sleeps without trying.
//! 3. A head that sees its turn run out makes the next unlock hand over.
//! 4. No single wait is advised for longer than [`LONGEST_STEP_NANOS`].

use core::pin::pin;
use core::time::Duration;
use std::time::Instant;

use super::alarm::Alarm;
use super::hints;
use super::policy::Policy;
use super::protocol::{ASLEEP, DUE, FREE, FULL, Lock, QUEUED, RESERVED, UNLOCKING};
use super::tactics::{self, Advice, FirstSight, HeadSight, Racer, RacerSight, Wants};
use super::waiter::{Queue, Role, Waiter};
use crate::jitter::nanos;
use crate::sys::{self, atomic::Ordering::Relaxed};
use crate::ticket::{self, Place, Spin, Ticket, has_passed};

const MOST_LOOKS: u32 = 64;
const LONGEST_STEP_NANOS: u64 = 10_000;

fn within_limits(advice: Advice, look: u32) -> Advice {
    match sys::overrule(advice, &Advice::KINDS, look) {
        Advice::Pause(nanos) => Advice::Pause(nanos.min(LONGEST_STEP_NANOS)),
        Advice::Yield(nanos) => Advice::Yield(nanos.min(LONGEST_STEP_NANOS)),
        advice => advice,
    }
}

fn yield_for(nanos: u64) {
    let until = sys::now() + Duration::from_nanos(nanos);
    sys::yield_now();
    while sys::now() < until {
        sys::yield_now();
    }
    hints::note_contention();
}

impl<P: Policy> Lock<P> {
    /// Follows a failed `try_lock`. Returns `false` only once `deadline` is past.
    #[cold]
    #[inline(never)]
    pub(crate) fn lock_contended(&self, deadline: Option<Instant>) -> bool {
        self.lock_contended_as(Role::Plain, deadline)
    }

    pub(crate) fn lock_contended_as(&self, role: Role, deadline: Option<Instant>) -> bool {
        self.race(deadline) || (!has_passed(deadline) && self.lock_in_queue(role, deadline))
    }

    /// Competes for the lock without a ticket. Returns whether it got it.
    #[cold]
    pub(crate) fn race(&self, deadline: Option<Instant>) -> bool {
        self.race_for(
            Wants::Lock,
            deadline,
            || self.state.load(Relaxed) == FREE,
            || self.try_lock(),
        )
    }

    /// Competes in the same way for something that the holder keeps from others.
    #[inline]
    pub(crate) fn race_for(
        &self,
        wants: Wants,
        deadline: Option<Instant>,
        is_free: impl Fn() -> bool,
        try_take: impl Fn() -> bool,
    ) -> bool {
        // With one CPU no head judges the lock, so there the flags would tell nothing.
        let flags = if sys::has_other_cpus() { self.flags.load(Relaxed) } else { 0 };
        let (mut racer, mut advice) = Racer::begin(FirstSight {
            since_contention: hints::note_contention(),
            is_full: flags & FULL != 0,
            has_queue: flags & QUEUED != 0,
            wants,
            is_timed: deadline.is_some(),
            is_fifo: Self::IS_FIFO,
            random: sys::random(),
        });
        let mut losses = 0;
        for look in 0..MOST_LOOKS {
            if losses == P::RETRIES || has_passed(deadline) || (Self::IS_FIFO && self.has_tickets())
            {
                break;
            }
            let step = within_limits(advice, look);
            match step {
                Advice::Rest => break,
                Advice::Try if try_take() => return true,
                Advice::Try => losses += 1,
                // With one CPU, the holder cannot be running.
                Advice::Pause(_) if !sys::has_other_cpus() => sys::yield_now(),
                Advice::Pause(nanos) => _ = sys::pause(nanos),
                Advice::Yield(nanos) => yield_for(nanos),
                Advice::GiveWay if ticket::yield_if_cheap() => {}
                Advice::GiveWay => break,
            }
            let has_lost = step == Advice::Try;
            advice = racer.advise(RacerSight {
                is_free: !has_lost && is_free(),
                has_lost,
                random: sys::random(),
            });
        }
        false
    }

    /// Draws a ticket and waits. Returns `false` only once `deadline` is past.
    pub(crate) fn lock_in_queue(&self, role: Role, deadline: Option<Instant>) -> bool {
        let place = pin!(Place::new(Waiter::new(role)));
        let ticket = place.into_ref();
        let is_head = self.draw(&mut Queue::of(self), ticket);
        let held = (is_head || ticket.signal.wait(Self::spin_in_queue(), deadline))
            && self.wait_as_head(&ticket, deadline);
        self.leave(&ticket, held)
    }

    /// How a ticket behind the head waits before it sleeps. In strict order it will soon be head.
    pub(super) fn spin_in_queue() -> Spin {
        Spin::NONE.then_yield(if Self::IS_FIFO { ticket::YIELDS_PER_SLEEP } else { 0 })
    }

    /// Returns `true` holding the lock, or `false` once it is served or `deadline` is past.
    pub(super) fn wait_as_head(&self, ticket: &Ticket<Waiter>, deadline: Option<Instant>) -> bool {
        // With one CPU there is nothing to watch, though in strict order a yield may pay.
        let watches = sys::has_other_cpus() || Self::IS_FIFO;
        let (mut turn_ends, mut cold_section) = (None, 0);
        if P::TURN.is_some() || sys::has_other_cpus() {
            let mut queue = Queue::of(self);
            turn_ends = self.end_of_turn(&mut queue);
            cold_section = self.with_costs(&mut queue, |costs| costs.cold_section);
        }
        let mut alarm = Alarm::new();
        loop {
            self.ask_if_due(&mut turn_ends, sys::now());
            if (watches && self.watch(ticket, cold_section, &mut turn_ends, deadline))
                || self.try_lock_as_head()
            {
                return true;
            }
            if has_passed(deadline) || ticket.data.is_served() {
                return false;
            }
            self.flags.fetch_or(ASLEEP, Relaxed);
            let state = self.settled_state(|| self.flags.load(Relaxed) & ASLEEP == 0);
            if self.try_lock_as_head() {
                return true;
            }
            alarm.sleep(&ticket.signal, state == UNLOCKING, deadline);
        }
    }

    /// Upholds limit 3.
    fn ask_if_due(&self, turn_ends: &mut Option<Instant>, now: Instant) {
        if turn_ends.take_if(|end| now >= *end).is_some() {
            self.flags.fetch_or(DUE, Relaxed);
        }
    }

    fn hint_full(&self, is_full: bool) {
        match (self.flags.load(Relaxed) & FULL != 0, is_full) {
            (false, true) => _ = self.flags.fetch_or(FULL, Relaxed),
            (true, false) => _ = self.flags.fetch_and(!FULL, Relaxed),
            _ => {}
        }
    }

    /// Stays awake as head for as long as it is advised to. Returns whether it got the lock.
    fn watch(
        &self,
        ticket: &Ticket<Waiter>,
        cold_section: u64,
        turn_ends: &mut Option<Instant>,
        deadline: Option<Instant>,
    ) -> bool {
        let (start, mut count) = (sys::now(), self.overtakes.load(Relaxed));
        let (mut now, mut last_unlock, mut unlocks, mut transfer) = (start, start, 0, 0);
        for look in 0..MOST_LOOKS {
            self.ask_if_due(turn_ends, now);
            let state = self.state.load(Relaxed);
            if state == RESERVED || deadline.is_some_and(|at| now >= at) {
                break;
            }
            let (watched, quiet) = (nanos(now - start), nanos(now - last_unlock));
            let (is_free, is_fifo) = (state == FREE, Self::IS_FIFO);
            let sight =
                HeadSight { is_free, watched, unlocks, quiet, cold_section, transfer, is_fifo };
            if let Some(is_full) = tactics::is_full(&sight) {
                self.hint_full(is_full);
            }
            match within_limits(tactics::advise_head(&sight), look) {
                Advice::Try if self.try_lock_as_head() => return true,
                Advice::Try => {}
                // A hand-over raises the signal, and looking at that costs the holder nothing.
                Advice::Pause(nanos) if sys::has_other_cpus() => ticket.signal.pause(nanos),
                Advice::GiveWay if ticket::yield_if_cheap() => {}
                _ => break,
            }
            let before_look = sys::now();
            let earlier = core::mem::replace(&mut count, self.overtakes.load(Relaxed));
            now = sys::now();
            transfer = nanos(now - before_look);
            if count != earlier {
                (last_unlock, unlocks) = (now, unlocks + u64::from(count.wrapping_sub(earlier)));
            }
        }
        false
    }
}
