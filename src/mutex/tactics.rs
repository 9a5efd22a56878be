//! How long to spin for the mutex, and how long a turn should last.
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

use core::cell::Cell;
use core::time::Duration;
use std::time::Instant;

use super::protocol::{QUEUED, Queue, SATURATED, Waiter};
use crate::jitter::nanos;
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
/// The head's gaps. The shortest lets the holder get on with its work as if nobody were looking.
const HEAD_GAPS: (u64, u64) = (1_000, 8_000);
/// The head looks for this long before it overturns a verdict, as a turn's first sections are slow.
const SHORTEST_OBSERVATION: u64 = 4_000;
/// The head sleeps if it sees no unlock for this long, which is about what a sleep costs.
const QUIET: u64 = 20_000;
/// About how long it takes to wake a thread on an idle CPU, in a virtual machine. With `n` threads
/// waking at once, a turn can be an `n`th of this.
const WAKE_UP: u64 = 40_000;
/// A turn, unless the lock is saturated and either the queue is long or CPUs are spare.
const USUAL_TURN: u64 = 150_000;
/// The longest turn, for long sections, through most of which the head can then sleep.
const LONG_TURN: u64 = 400_000;
/// Linux ends a timed sleep about this late.
const TIMER_SLACK: u64 = 50_000;
/// With spare CPUs, turns shrink to this many cold sections. Longer sections gain little from
/// that, and the threads that stay awake for it would cost more CPU time than the work does.
const COLD_SECTIONS_PER_TURN: u64 = 64;
/// The members of a crew should each be able to have the lock once in this time.
const CREW_ROUND: u64 = 4_000;
/// A turn is shorter by this share of the last head's whole wait, so it halves with as many tickets.
const WAIT_SHARE: u64 = 8;
/// A hand-over that takes longer has left the lock idle, because the head was not running.
/// A saturated lock puts up with a whole wake-up, because its turns decide the worst wait.
const PROMPT_HAND_OVER: u64 = 5_000;
/// Turns grow so that the lock is idle like that for no more than one part in this many...
const IDLE_SHARE: u64 = 10;
/// ...but a saturated lock forgives one lost time slice, because any machine has those now and then.
const FORGIVEN_IDLING: u64 = 4_000_000;

sys::thread_local! {
    /// When this thread took a lock as its head, until it unlocks.
    static COLD_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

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
pub(super) fn spare_cpus() -> usize {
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
        // A yield would give a constant caller a whole time slice. A sleeper is woken at once.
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

/// What past heads have measured on one lock. It is kept as the memo of the lock's queue.
#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    /// How long the lock has been idle for heads that were not running, less its share of the turns.
    idling: u64,
    /// The running average of a *cold section*: the first after a head takes the lock, which
    /// finds the data in the cache of a neighbouring CPU. Zero if none has been timed.
    cold_section: u64,
    /// How long the last head had its ticket, which tells the length of the queue.
    last_wait: u64,
    /// The cache group of the last head.
    last_group: u8,
    /// Whether the last turn ended with the lock saturated. A verdict that has not lasted so long
    /// may be only a presumption.
    pub(super) was_saturated: bool,
}

impl Record {
    pub(super) fn of(queue: &Queue) -> Self {
        let [idling, cold_section, last_wait, bytes] = queue.memo().map(u64::from);
        Self {
            idling,
            cold_section,
            last_wait,
            last_group: bytes as u8,
            was_saturated: bytes > 255,
        }
    }

    fn save(self, queue: &Queue) {
        let bytes = u64::from(self.was_saturated) << 8 | u64::from(self.last_group);
        let fields = [self.idling, self.cold_section, self.last_wait, bytes];
        queue.set_memo(fields.map(|field| field.try_into().unwrap_or(u32::MAX)));
    }

    /// Notes that a `head`, which drew its ticket at `since`, has the lock. Returns whether its
    /// section should be timed. One that follows another group's says nothing about a crew's.
    pub(super) fn note_served(
        queue: &Queue,
        head: &Waiter,
        since: Option<Instant>,
        was_saturated: bool,
    ) -> bool {
        let (old, now) = (Self::of(queue), sys::now());
        let [hand_over, turn, last_wait] = [head.reserved_at.get(), head.turn_start.get(), since]
            .map(|start| start.map_or(0, |start| nanos(now - start)));
        let prompt = if was_saturated { 2 * WAKE_UP } else { PROMPT_HAND_OVER };
        let idled = if hand_over > prompt { hand_over } else { 0 };
        let idling = old.idling.saturating_add(idled).saturating_sub(turn / IDLE_SHARE);
        let (idling, last_group) = (idling.min(2 * FORGIVEN_IDLING), sys::cache_group());
        Self { idling, last_wait, last_group, was_saturated, ..old }.save(queue);
        last_group == old.last_group
    }

    pub(super) fn begin_cold_section() {
        COLD_SINCE.set(Some(sys::now()));
    }

    pub(super) fn is_timing() -> bool {
        COLD_SINCE.get().is_some()
    }

    pub(super) fn end_cold_section(queue: &Queue, now: Instant) {
        let Some(sample) = COLD_SINCE.get().map(|since| nanos(now - since)) else { return };
        COLD_SINCE.set(None);
        let record @ Self { cold_section: old, .. } = Self::of(queue);
        // Each sample makes up a quarter. A section that was preempted says little about the others.
        let new = if old == 0 { sample } else { old - old / 4 + sample.min(old * 2) / 4 };
        Self { cold_section: new, ..record }.save(queue);
    }

    /// How many threads a crew should have at most. The longer the sections, the fewer it takes.
    pub(super) fn crew(self) -> usize {
        // Half of the CPUs are left for the threads that are running now.
        ((CREW_ROUND / self.cold_section.max(1)) as usize).min(sys::cpus() / 2)
    }

    /// How many tickets must be awake for each to be running when its turn comes.
    pub(super) fn heads_awake(self) -> usize {
        (WAKE_UP.div_ceil(nanos(self.turn()).max(1)) as usize).min(spare_cpus())
    }

    /// How long a turn should last.
    pub(super) fn turn(self) -> Duration {
        let (sections, spare) = (self.cold_section * COLD_SECTIONS_PER_TURN, spare_cpus() as u64);
        let longest = sections.clamp(USUAL_TURN / spare, LONG_TURN);
        let shortest = sections.clamp(WAKE_UP / spare, WAKE_UP);
        let (turn, forgiven) = match self.was_saturated {
            true => {
                (longest.saturating_sub(self.last_wait / WAIT_SHARE).max(shortest), FORGIVEN_IDLING)
            }
            // The head has not been woken early, and may have no CPU or a crew to call.
            false => (USUAL_TURN, 0),
        };
        let turn = turn.max(self.idling.saturating_sub(forgiven) * IDLE_SHARE);
        sys::overrule(Duration::from_nanos(turn), &[Duration::MAX], 0)
    }
}

/// What the head should do next.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Advice {
    Sleep,
    Try,
    Pause(u64),
    Yield,
    /// Sleep for so long, and have no unlock end that but the hand-over.
    Nap(u64),
}

impl Advice {
    pub(super) const KINDS: [Self; 5] =
        [Self::Sleep, Self::Try, Self::Pause(1), Self::Yield, Self::Nap(1_000)];
}

/// What the head has seen since it last woke.
#[derive(Default)]
pub(super) struct Observation {
    pub(super) is_saturated: bool,
    cold_section: u64,
    /// Whether the holder is in another group, which makes a look slower than a crew's would be.
    is_far: bool,
    elapsed: u64,
    unlocks: u64,
    /// Whether anyone has unlocked in this turn, which may have been before the head woke.
    was_overtaken: bool,
    /// Whether the head is a constant caller that has yet to see the lock free. Where the callers
    /// are occasional, a lock that stays held has more likely lost its holder's CPU.
    may_be_always_held: bool,
    /// The value of `elapsed` when it last saw an unlock.
    last_unlock: u64,
    /// How long its last look took, which had to fetch the lock's cache line.
    transfer: u64,
}

impl Observation {
    pub(super) fn new(
        record: Record,
        habit: Habit,
        is_saturated: bool,
        was_overtaken: bool,
    ) -> Self {
        let Record { cold_section, last_group, .. } = record;
        let is_far = cold_section > 0 && last_group != sys::cache_group();
        Self {
            is_saturated,
            cold_section,
            is_far,
            was_overtaken,
            may_be_always_held: habit == Habit::Constant,
            ..Self::default()
        }
    }

    pub(super) fn add_look(&mut self, elapsed: u64, transfer: u64, new_unlocks: u16) {
        (self.elapsed, self.transfer) = (elapsed, transfer);
        if new_unlocks > 0 {
            (self.last_unlock, self.unlocks) = (elapsed, self.unlocks + u64::from(new_unlocks));
        }
    }

    /// Whether so many `sections` would have fitted if one more thread had used the lock. Most
    /// would then have been cold ones, and each would have moved the lock's cache line.
    fn has_time_for(&self, sections: u64) -> bool {
        let transfer = if self.is_far { 0 } else { self.transfer };
        self.elapsed > sections.saturating_mul(transfer.max(self.cold_section))
    }

    /// Whether the running threads leave no time at all between their sections.
    fn is_always_held(&self) -> bool {
        // If a short section does not end, this thread has probably taken the holder's CPU.
        let is_in_use = self.unlocks > 0 || (self.was_overtaken && self.cold_section > QUIET / 2);
        self.elapsed >= QUIET && self.may_be_always_held && is_in_use
    }

    /// Rule 1. Returns whether there was enough to go by.
    pub(super) fn judge(&mut self, is_free: bool) -> bool {
        self.may_be_always_held &= !is_free;
        // One unlock is left out, because its section began before the head was looking.
        let verdict = self.is_always_held() || !self.has_time_for(self.unlocks.saturating_sub(1));
        let is_sure = match (self.is_saturated, verdict) {
            _ if self.elapsed == 0 || !(self.unlocks > 0 || is_free || verdict) => false,
            (true, false) | (false, true) => self.elapsed >= SHORTEST_OBSERVATION,
            _ => true,
        };
        self.is_saturated = if is_sure { verdict } else { self.is_saturated };
        is_sure
    }

    /// The head is willing to wait for the `rest` of the turn.
    pub(super) fn advise(&self, is_free: bool, is_fifo: bool, rest: u64) -> Advice {
        let quiet = self.elapsed - self.last_unlock;
        let is_wanted = if self.is_saturated {
            quiet >= SHORTEST_OBSERVATION
        } else {
            quiet > 0 || self.has_time_for(self.unlocks)
        };
        if is_free && (is_wanted || is_fifo) {
            Advice::Try
        } else if self.is_always_held() && rest > 2 * TIMER_SLACK {
            Advice::Nap(rest.min(LONG_TURN) - TIMER_SLACK)
        } else if quiet > QUIET {
            Advice::Sleep
        } else if is_fifo {
            // Every unlock waits for one particular thread, which may need this CPU.
            Advice::Yield
        } else {
            let shortest = if self.is_saturated { SHORTEST_OBSERVATION } else { HEAD_GAPS.0 };
            Advice::Pause((self.elapsed / 2).clamp(shortest, HEAD_GAPS.1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_4_micros(unlocks: u16, cold_section: u64, transfer: u64) -> Observation {
        let mut seen = Observation { cold_section, ..Observation::default() };
        seen.add_look(4_000, transfer, unlocks);
        seen
    }

    #[test]
    fn the_head_joins_in_only_if_cold_sections_would_keep_up() {
        for (cold, transfer, joins) in [(190, 190, true), (220, 30, false), (30, 220, false)] {
            let mut seen = after_4_micros(20, cold, transfer);
            assert!(seen.judge(true) && seen.is_saturated != joins);
            assert_eq!(seen.advise(true, false, 0) == Advice::Try, joins);
        }
    }

    #[test]
    fn the_end_of_one_long_section_does_not_saturate_a_lock() {
        let mut seen = after_4_micros(1, 5_000, 30);
        assert!(seen.judge(true) && !seen.is_saturated);
    }

    #[test]
    fn the_head_naps_only_beside_a_holder_that_relocks_at_once() {
        for (was_overtaken, was_free) in [(true, false), (true, true), (false, false)] {
            let mut seen = Observation {
                was_overtaken,
                may_be_always_held: true,
                cold_section: 50_000,
                ..Observation::default()
            };
            seen.judge(was_free);
            seen.add_look(25_000, 30, 0);
            seen.judge(false);
            let naps = was_overtaken && !was_free;
            assert!(
                seen.advise(false, false, 300_000)
                    == if naps { Advice::Nap(250_000) } else { Advice::Sleep }
            );
            assert_eq!(seen.is_saturated, naps);
        }
    }

    #[test]
    fn one_slow_moment_does_not_overturn_a_verdict() {
        let mut seen = Observation { is_saturated: true, ..Observation::default() };
        seen.add_look(1_000, 30, 0);
        assert!(!seen.judge(true) && seen.advise(true, false, 0) != Advice::Try);
        seen.add_look(4_000, 30, 0);
        assert!(seen.judge(true) && seen.advise(true, false, 0) == Advice::Try);
    }
}
