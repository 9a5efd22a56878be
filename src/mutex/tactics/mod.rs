//! Advice on how to wait for the mutex. This file advises racers, [`observation`] advises the head,
//! and the [`record`] says how long a turn should last.
//!
//! The advice is followed only within the protocol's limits, so a wrong guess here costs time
//! and nothing else. The models check that, with any advice. All times are in nanoseconds.
//!
//! Two kinds of load want opposite things. If threads spend their time outside the lock, enough
//! of them should run to keep it busy. If one thread alone gets more done than several that pass
//! the data around, the lock is *saturated*, and the others should sleep. Four rules find the number:
//!
//! 1. The head judges whether the lock is saturated. If so, it waits out the turn. If not, it
//!    joins in, and brings its crew.
//! 2. While the lock is saturated, [constant](Habit) callers queue at once.
//! 3. Any other thread *races*, until it has spun for too much of its time.
//! 4. Now and then a racer queues in order to judge the lock, and a head presumes that it is saturated.

mod observation;
mod record;

pub(super) use observation::{Advice, Observation};
pub(super) use record::Record;

use super::protocol::{QUEUED, SATURATED};
use crate::sys;
use crate::wait::{self, Awaited, Spin};

/// A racer's shortest gap between two looks. Its failed try took the cache line from the holder,
/// who needs it to unlock.
const SHORTEST_GAP: u64 = 60;
/// A racer's gaps grow by this share of its wait so far.
const GAP_SHARE: u64 = 4;
/// A racer spins for this long for each [spare CPU](spare_cpus). With few of them, a longer hold
/// may mean that the holder is waiting for this CPU.
const SPIN: u64 = 3_000;
/// The same, in a crowd with timeouts or in strict order. There a holder that runs out of its time
/// slice would set off a collapse, and threads that yield early seldom use one up.
const SHORT_SPIN: u64 = 300;
/// A racer queues after this many yields.
const YIELDS: u32 = 16;
/// One contended call in this many queues at once: too few to cost a lock with time to
/// spare anything, yet a fraction of a millisecond apart on a hot one.
const CALLS_PER_PROBE: u64 = 1_024;
/// One crew's leader in this many presumes that the lock is saturated. If it is wrong, the few
/// threads that collide before it finds out go to sleep a little early.
const HEADS_PER_PROBE: u64 = 8;
/// About how long it takes to wake a thread on an idle CPU, in a virtual machine. With `n` threads
/// waking at once, a turn can be an `n`th of this.
const WAKE_UP: u64 = 40_000;

/// How often a thread finds locks held.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Habit {
    /// It is [contending](wait::note_contention).
    Constant,
    Occasional,
}

impl Habit {
    /// For a thread whose first try has just failed.
    pub(super) fn of_this_thread() -> Self {
        if wait::note_contention() { Self::Constant } else { Self::Occasional }
    }
}

/// How many threads may be kept awake beside the holder of a saturated lock.
fn spare_cpus() -> usize {
    (sys::cpus() / 2).clamp(1, 4)
}

/// Rules 2 to 4, for a thread whose first try has failed. If it `must_yield`, it does so
/// even if it is an occasional caller.
pub(super) fn race(
    flags: u8,
    habit: Habit,
    is_timed: bool,
    is_fifo: bool,
    must_yield: bool,
) -> Spin {
    // With one CPU no head judges the lock, and the holder needs this CPU.
    let (flags, must_yield) = if sys::has_other_cpus() { (flags, must_yield) } else { (0, true) };
    let is_constant = habit == Habit::Constant;
    let probes =
        || flags & QUEUED == 0 && !is_fifo && sys::random().is_multiple_of(CALLS_PER_PROBE);
    if is_constant && (flags & SATURATED != 0 || probes()) {
        // A crowd that sleeps with timeouts preempts the holder at each of them. One that is
        // waiting for the CPUs times out without a sound.
        return if is_timed {
            Spin::new(Awaited::Turn, 0, 1).among(u8::MAX)
        } else {
            Spin::always(0)
        };
    }
    let is_short = (is_timed && is_constant) || is_fifo;
    let nanos = if is_short { SHORT_SPIN } else { SPIN } * spare_cpus() as u64;
    let spin = if is_constant || is_fifo || must_yield {
        // Threads that want the lock all the time must share the CPUs with each other in any case.
        Spin::new(Awaited::Turn, nanos, YIELDS).among(u8::MAX)
    } else {
        Spin::new(Awaited::Unlock, nanos, 0)
    };
    spin.gaps(SHORTEST_GAP, GAP_SHARE)
}

/// Rule 4, for a head that is about to call its crew. While a crew keeps the lock busy, nothing
/// else would show that one thread alone is faster.
pub(super) fn tries_one_thread() -> bool {
    sys::random().is_multiple_of(HEADS_PER_PROBE)
}

/// How a ticket that has been woken early waits to become the head.
pub(super) fn stay_awake() -> Spin {
    Spin::always((spare_cpus() - 1) as u64 * WAKE_UP * 2).often()
}
