//! How a thread competes for the lock while it is not the head.
//!
//! Whatever the [`tactics`] advise, a racer takes only a lock that is not reserved. It stops
//! after `RETRIES` lost races or [`MOST_LOOKS`] looks, and under strict order as soon as anyone
//! has a ticket. Its wait in the [`spin_queue`](super::spin_queue) is limited in time.

use core::cell::{Cell, LazyCell};
use std::time::Instant;

use super::policy::Policy;
use super::protocol::{ASKED, FREE, Lock, OFFERED, QUEUED, Queue, SATURATED};
use super::spin_queue::{Racer, SpinQueues};
use super::tactics::{self, Habit};
use crate::sys;
use crate::sys::atomic::Ordering::Relaxed;
use crate::wait::{self, Signal, Spin};

pub(super) const MOST_LOOKS: u32 = 64;

/// How often the front racer of another group looks at the favoured queue, in nanoseconds. Each
/// look costs that group two transfers.
const GAP_OUT_OF_FAVOUR: u64 = 3_000;

/// What ends a race early.
#[derive(Clone, Copy)]
pub(super) struct Limits<'a> {
    deadline: Option<Instant>,
    stop: Option<&'a Signal>,
}

impl Limits<'_> {
    pub(super) fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, stop: None }
    }

    fn is_stopped(self) -> bool {
        self.stop.is_some_and(Signal::is_raised)
    }
}

impl<P: Policy> Lock<P> {
    /// How this thread should spin, now that this lock's holder has kept it out of something else.
    pub(crate) fn spin(&self, is_constant: bool, is_timed: bool, must_yield: bool) -> Spin {
        let habit = if is_constant { Habit::Constant } else { Habit::Occasional };
        let flags = self.flags.load(Relaxed);
        tactics::race(flags, habit, is_timed, Self::IS_FIFO, must_yield || flags & SATURATED != 0)
    }

    /// Competes for the lock without a ticket, and returns whether it got it. It gives up if `stop`
    /// is raised. It calls `on_spinning` first, unless the lock is saturated or favours another group.
    #[cold]
    #[allow(dead_code, reason = "only an optional feature needs it")]
    pub(crate) fn race_until(&self, stop: &Signal, on_spinning: impl FnOnce()) -> bool {
        let habit = Habit::of_this_thread();
        if !self.is_saturated()
            && (sys::cpus() <= 2 || SpinQueues::of(self).favours(sys::cache_group()))
        {
            on_spinning();
        }
        self.race_as(habit, true, Limits { deadline: None, stop: Some(stop) })
    }

    /// Lets a model run all of `lock` that comes between the first try and a ticket.
    #[cfg(feature = "model")]
    pub(crate) fn race(&self, deadline: Option<Instant>) -> bool {
        self.race_as(Habit::of_this_thread(), true, Limits::until(deadline))
    }

    /// A thread that has a ticket should not yield, because it may become the head meanwhile.
    pub(super) fn race_as(&self, habit: Habit, may_yield: bool, limits: Limits<'_>) -> bool {
        if P::RETRIES == 0 {
            return false;
        }
        let flags = self.flags.load(Relaxed);
        let spin = tactics::race(flags, habit, limits.deadline.is_some(), Self::IS_FIFO, false);
        let spin = match may_yield {
            false => spin.yields(0),
            true if Self::yields_only_among_equals(habit) => spin.yields(wait::YIELDS_PER_SLEEP),
            true => spin,
        };
        let spins = !Self::IS_FIFO && spin.is_spinning();
        let asks = spins && habit == Habit::Occasional && flags & (QUEUED | SATURATED) != 0;
        if asks {
            self.flags.fetch_or(ASKED, Relaxed);
        }
        // With two CPUs, only one racer can be running.
        if asks || !spins || sys::cpus() <= 2 {
            return self.poll(spin, habit, None, limits);
        }
        let racer = SpinQueues::of(self).join(sys::cache_group());
        match wait_for_front(&racer, limits) {
            Front::AtOnce => self.poll(spin, habit, Some(racer), limits),
            // The racers behind depend on this one to keep the lock busy, so it does not back off.
            Front::AfterOthers if !self.is_saturated() => {
                self.poll(spin.eagerly(), habit, Some(racer), limits)
            }
            Front::AfterOthers | Front::Never => false,
        }
    }

    /// A yield would give a constant caller a whole time slice, whereas a sleeper is woken at once.
    /// But where all callers are occasional, it keeps a queue from growing behind a preempted holder.
    fn yields_only_among_equals(habit: Habit) -> bool {
        habit == Habit::Occasional && !Self::IS_FIFO && sys::has_other_cpus()
    }

    /// Whether there is a queue, with only occasional callers at both ends.
    fn has_occasional_queue(&self) -> bool {
        self.has_tickets() && !self.is_saturated() && {
            let queue = Queue::of(self);
            let mut ends = queue.tickets().take(2).chain(queue.tickets_from_back().take(2));
            ends.all(|ticket| ticket.data.habit == Habit::Occasional)
        }
    }

    /// Looks at the lock after each gap of `spin`, and tries to take it when it is free.
    fn poll(
        &self,
        mut spin: Spin,
        habit: Habit,
        mut racer: Option<Racer>,
        limits: Limits<'_>,
    ) -> bool {
        let (losses, mut looks) = (Cell::new(0), 0..MOST_LOOKS);
        let (allowance, takes_offer) =
            (wait::spin_allowance(), Cell::new(habit == Habit::Occasional));
        let may_yield =
            LazyCell::new(|| !Self::yields_only_among_equals(habit) || self.has_occasional_queue());
        let must_stop = |spin: &Spin| {
            if !spin.is_spinning() {
                racer = None; // It may lose its CPU, and must not hold up the others then.
                takes_offer.set(true); // The yield gives the occasional caller its chance.
            }
            losses.get() == P::RETRIES
                || limits.is_stopped()
                || (!spin.is_spinning() && spin.spent() >= allowance)
                || (Self::IS_FIFO && self.has_tickets())
                || looks.next().is_none_or(|look| sys::overrule(false, &[true, false], look))
                || (spin.will_yield() && !*may_yield)
        };
        let has_won = spin.race(limits.deadline, must_stop, || {
            let state = self.state.load(Relaxed);
            let is_open = state == FREE || (state == OFFERED && takes_offer.get());
            let has_won = is_open.then(|| self.take_unreserved(state))?;
            losses.update(|losses| losses + u32::from(!has_won));
            Some(has_won)
        });
        wait::charge_spinning(spin.spent());
        has_won
    }
}

/// When a racer came to the front of the favoured queue.
enum Front {
    AtOnce,
    AfterOthers,
    /// Its thread's allowance ran out first, or its deadline passed.
    Never,
}

fn wait_for_front(racer: &Racer, limits: Limits<'_>) -> Front {
    let until = |spin: &mut Spin, is_met: fn(&Racer) -> bool| {
        is_met(racer)
            || spin.race(limits.deadline, |_| limits.is_stopped(), || is_met(racer).then_some(true))
    };
    let mut spin = Spin::always(wait::spin_allowance()).often();
    let is_at_front = until(&mut spin, Racer::is_at_front);
    spin = spin.gaps(GAP_OUT_OF_FAVOUR, u64::MAX);
    let may_look = is_at_front && until(&mut spin, Racer::claim_favour);
    wait::charge_spinning(spin.spent());
    match (may_look, spin.spent()) {
        (false, _) => Front::Never,
        (true, 0) => Front::AtOnce,
        (true, _) => Front::AfterOthers,
    }
}
