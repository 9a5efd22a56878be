//! When to spin, and when to leave a free lock alone.
//!
//! Two kinds of load want opposite things. If threads spend their time outside
//! the lock, every CPU should run one, and the line should drain. If one thread
//! can keep the lock busy, a second only drags cache lines back and forth, and
//! all the others should sleep. The head tells the two apart by watching, and
//! says which it saw in the `SATURATED` flag.
//!
//! Every loop here is bounded, and a wrong guess costs only time.

use core::time::Duration;
use std::time::Instant;

use super::gauge::Gauge;
use super::meter::Meter;
use super::policy::Policy;
use super::protocol::{FREE, Lock, METERED, QUEUED, RESERVED, SATURATED, STALLED};
use super::waiter::{Line, line_of};
use crate::sys::atomic::Ordering::Relaxed;
use crate::ticket::{Spin, has_passed};
use crate::{Backoff, sys};

/// How long to spin on a lock that shows no progress: about what it costs to
/// sleep, be woken, and get a CPU back.
const SPIN_NANOS: u64 = 20_000;
/// A hold this long may mean that we took the holder's CPU when we woke up. If we
/// spun on and queued, so would each later arrival, and the line would never drain.
const SUSPICIOUS_NANOS: u64 = 3_000;
/// The failed try took the cache line from the holder, who needs it to unlock.
const FIRST_PAUSE_NANOS: u64 = 60;
/// The backoff after seeing the lock free and losing it starts here...
const LOSS_BASE: Duration = Duration::from_micros(1);
/// ...and doubles up to here.
const LOSS_CAP: Duration = Duration::from_micros(16);
/// One contended call in this many volunteers to watch: too few to show in the
/// 99th percentile, yet only tens of microseconds apart on a hot lock.
const CALLS_PER_WATCH: u64 = 256;
/// Of the threads that meet a reservation, one in this many queues at once. The
/// rest first yield: if all slept, CPUs would idle after every turn, and if none
/// did, each head would wait for a CPU behind ever more threads.
const YIELDS_PER_TICKET: u64 = 4;
/// How long a head on another CPU needs to claim its reservation.
const CLAIM_NANOS: u64 = 5_000;

/// How often a caller with a timeout looks at the lock before it draws a ticket. On an
/// idle machine, the yields between them take about as long as a sleep and a wake-up.
const TIMED_LOOKS: u32 = 2 * sys::YIELDS_PER_SLEEP;

/// The longest that a head spins while others use the lock.
const LONGEST_WATCH: Duration = Duration::from_micros(125);
/// How long a holder spends in a system call that wakes a thread.
const WAKE_CALL_NANOS: u64 = 3_000;
/// How long the last holder of a saturated lock needs to come back, meet the
/// reservation and queue. Were it claimed sooner, that thread would race on.
const RETURN_NANOS: u64 = 500;

/// A FIFO lock waits for one particular thread, which may need this very CPU. So
/// its waiters spin only for the length of a short section, and then yield.
const FIFO_SPIN_NANOS: u64 = 250;
/// Its head yields for about as long as other heads spin.
const FIFO_HEAD_YIELDS: u32 = 32;

impl<P: Policy> Lock<P> {
    /// Races for the lock, without a ticket, for as long as that looks cheap.
    #[cold]
    pub(crate) fn race(&self) -> bool {
        let (mut spin, mut yields, futile) = if Self::IS_FIFO {
            (Spin::up_to(FIFO_SPIN_NANOS), sys::YIELDS_PER_SLEEP, QUEUED)
        } else {
            (Spin::up_to(SPIN_NANOS), 0, SATURATED | STALLED)
        };
        let losses = Backoff::exponential(LOSS_BASE, LOSS_CAP).attempts(P::RETRIES);
        if losses.is_completed() || (spin.pause(FIRST_PAUSE_NANOS) && self.volunteers_to_watch()) {
            return false;
        }
        let (mut has_met_reservation, mut suspects) = (false, !Self::IS_FIFO);
        while self.flags.load(Relaxed) & futile == 0 {
            match self.state.load(Relaxed) {
                FREE if self.try_lock() => return true,
                FREE if sys::has_other_cpus() => losses.spin(),
                RESERVED if !has_met_reservation => {
                    if sys::random().is_multiple_of(YIELDS_PER_TICKET) {
                        break;
                    }
                    sys::yield_now(); // The head may be waiting for this very CPU.
                    (has_met_reservation, suspects) = (true, false);
                    spin = Spin::up_to(CLAIM_NANOS);
                }
                _ => {}
            }
            if losses.is_completed() {
                break;
            }
            if suspects && spin.has_spent(SUSPICIOUS_NANOS) {
                suspects = false;
                sys::yield_if_cheap();
            }
            if !spin.poll() {
                let Some(left) = yields.checked_sub(1) else { break };
                yields = left;
                sys::yield_now();
            }
        }
        false
    }

    /// How a caller with a timeout races: it yields between looks, whatever the hints say.
    ///
    /// Such callers wake by themselves, so a crowd of them fills the run queue. If they
    /// queued, they would do nothing but fall asleep and time out, and each head would
    /// wait for a CPU behind them all. If they spun, time slices would run out, half of
    /// them in the middle of a hold.
    #[cold]
    pub(crate) fn race_by_yielding(&self, deadline: Option<Instant>) -> bool {
        let (mut losses, mut spin) = (0, Spin::up_to(FIRST_PAUSE_NANOS));
        for _ in 0..TIMED_LOOKS {
            if losses == P::RETRIES || has_passed(deadline) {
                break;
            }
            if !spin.pause(FIRST_PAUSE_NANOS) {
                sys::yield_now();
            }
            if self.state.load(Relaxed) == FREE {
                if self.try_lock() {
                    return true;
                }
                losses += 1;
            }
        }
        false
    }

    /// Two threads can steal a saturated lock from each other without ever losing
    /// a race. So now and then a racer becomes head at once, to watch; or, if it
    /// would have nothing to compare with, has the crowd metered first.
    fn volunteers_to_watch(&self) -> bool {
        let is_chosen = !Self::IS_FIFO && sys::random().is_multiple_of(CALLS_PER_WATCH);
        if !is_chosen || self.flags.load(Relaxed) != 0 {
            return false;
        }
        let mut line = line_of(self);
        let is_metered = self.with_meter(&mut line, |meter| meter.crowd(sys::now())).is_some();
        if !is_metered && line.head().is_none() {
            self.overtakes.store(0, Relaxed);
            self.set_flags(METERED);
        }
        is_metered
    }

    pub(super) fn with_meter<R>(&self, line: &mut Line, action: impl FnOnce(&mut Meter) -> R) -> R {
        line.with_state(|meter| action(meter.of(core::ptr::from_ref(self).addr())))
    }

    /// Times the holder's `count`th unlock. Returns whether the lock is saturated.
    pub(super) fn meter_unlock(&self, line: &mut Line, count: u16, now: Instant) -> bool {
        if self.flags.load(Relaxed) & SATURATED != 0 {
            return true;
        }
        let was_faster_alone = self.with_meter(line, |meter| {
            meter.record(count, now);
            meter.alone.zip(meter.crowd(now)).is_some_and(|(alone, crowd)| alone.beats(crowd))
        });
        // The head may have no CPU from which to see this for itself.
        let is_saturated = was_faster_alone && line.head().is_some();
        if is_saturated {
            self.flags.fetch_or(SATURATED, Relaxed);
        }
        is_saturated
    }

    /// Whether to end a turn at its first unlock: the head has already slept
    /// through a long hold, and there has been no hand-over for two turns.
    pub(super) fn can_afford_hand_over(
        &self,
        line: &mut Line,
        now: Instant,
        turn: Duration,
    ) -> bool {
        self.flags.load(Relaxed) & STALLED != 0
            && self.with_meter(line, |meter| {
                meter.handed_over.is_none_or(|then| (now - then) / 2 >= turn)
            })
    }

    /// How a ticket behind the head waits before it sleeps.
    pub(super) fn spin_in_line() -> Spin {
        Spin::NONE.then_yield(if Self::IS_FIFO { sys::YIELDS_PER_SLEEP } else { 0 })
    }

    /// Spins as head while the lock makes progress, and takes it if it is
    /// reserved or has time to spare.
    pub(super) fn watch(&self, due_at: Option<Instant>, deadline: Option<Instant>) -> bool {
        if Self::IS_FIFO || !sys::has_other_cpus() {
            return self.try_lock_as_head() || self.await_hand_over(deadline);
        }
        let mut is_saturated = self.flags.load(Relaxed) & SATURATED != 0;
        if is_saturated {
            self.let_turn_begin();
        }
        let crowd = self.with_meter(&mut line_of(self), |meter| meter.crowd(sys::now()));
        let mut gauge = Gauge::new(self.overtakes.load(Relaxed), sys::now(), crowd);
        let end = [due_at, deadline].into_iter().flatten().fold(gauge.at + LONGEST_WATCH, Ord::min);
        let mut spin = Spin::up_to(SPIN_NANOS);
        // A count of one is the unlock that woke us: nobody else is about.
        if gauge.count != 1 && self.state.load(Relaxed) != RESERVED {
            spin.pause(gauge.gap_nanos);
        }
        loop {
            let state = self.state.load(Relaxed);
            if state == RESERVED {
                return self.claim();
            }
            let is_busy = gauge.look(state == FREE, self.overtakes.load(Relaxed), sys::now());
            if state == FREE && (!is_busy || gauge.has_time_to_spare()) && self.try_lock_as_head() {
                self.flags.fetch_and(!SATURATED, Relaxed);
                if is_busy && crowd.is_some() {
                    self.with_meter(&mut line_of(self), |meter| meter.alone = None);
                }
                return true;
            }
            if is_busy {
                if !is_saturated && (gauge.at >= end || gauge.is_saturated()) {
                    is_saturated = true;
                    self.flags.fetch_or(SATURATED, Relaxed);
                    self.with_meter(&mut line_of(self), |meter| meter.alone = gauge.period);
                }
                if gauge.at >= end {
                    return false;
                }
                spin = Spin::up_to(SPIN_NANOS);
            }
            if !spin.pause(gauge.gap_nanos) {
                return false;
            }
        }
    }

    /// The lock looks idle while its new holder is waking us. Taking it then
    /// would rob that thread of the turn that it queued for.
    fn let_turn_begin(&self) {
        let mut spin = Spin::up_to(WAKE_CALL_NANOS);
        while self.overtakes.load(Relaxed) <= 1 && self.state.load(Relaxed) == FREE {
            if !spin.poll() {
                // Waking us may have cost that thread its CPU.
                sys::yield_if_cheap();
                return;
            }
        }
    }

    /// Spins as head for the hand-over that the next unlock owes.
    pub(super) fn await_hand_over(&self, deadline: Option<Instant>) -> bool {
        let mut spin = if Self::IS_FIFO {
            Spin::up_to(FIFO_SPIN_NANOS).then_yield(FIFO_HEAD_YIELDS)
        } else {
            Spin::up_to(SPIN_NANOS)
        };
        while !has_passed(deadline) && spin.poll() {
            match self.state.load(Relaxed) {
                RESERVED => return self.claim(),
                // A saturated lock is free for moments, until its holder sees our flag.
                FREE if self.flags.load(Relaxed) & SATURATED == 0 => {
                    return self.try_lock_as_head();
                }
                _ => {}
            }
        }
        false
    }

    fn claim(&self) -> bool {
        if self.flags.load(Relaxed) & SATURATED != 0 {
            sys::pause(RETURN_NANOS);
        }
        self.try_lock_as_head()
    }
}
