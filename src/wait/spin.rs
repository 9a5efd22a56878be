//! Spinning and yielding before a sleep, for as long as they pay.
//!
//! One rule decides. Each thread keeps a *balance* of the time that spinning has saved it, less
//! the time that it has spun, and spins only while that is positive. Every wait adds a little, so
//! a thread that has stopped spinning tries again now and then. There is a balance for each
//! [`Cost`] and each kind of wait: a thread that idles on a job queue should still spin for a
//! lock. Any balance is safe. All times are in nanoseconds.

use core::cell::Cell;
use std::time::Instant;

use super::has_passed;
use crate::{jitter, sys};

/// How many yields cost about as much as one sleep and wake-up.
pub(crate) const YIELDS_PER_SLEEP: u32 = 8;

/// A reply from a running thread usually takes less, and then neither side makes a system call.
pub(crate) const REPLY_NANOS: u64 = 4_000;

/// Looks that are this far apart cost the owner of the cache line a few percent at most.
const LONGEST_GAP: u64 = 8_000;
/// After a lost race, this much is added to the time that the gaps grow with.
const LOST_RACE: u64 = 1_000;
/// A yield that takes longer has given a whole time slice to a busy thread, where a sleeper would
/// have been woken at once. In a shorter one, other waiters have only had their looks.
const SLOW_YIELD: u64 = 1_000_000;
/// The CPU time of a yield.
const YIELD: u64 = 1_000;
/// A thread's allowance is this share of the cost of a sleep.
const ALLOWANCE_SHARE: i64 = 64;
/// No balance passes this, in either direction. It is about a time slice.
const BALANCE_LIMIT: i64 = 4_000_000;
/// A new thread may wait in vain a few times, because the threads that it waits for are new too.
const FIRST_BALANCES: [i64; 3] = [20_000, 20_000, BALANCE_LIMIT];

/// What waiting without a sleep can cost.
#[derive(Clone, Copy)]
enum Cost {
    Spinning,
    Yielding,
    /// Yielding needs this balance to be positive too.
    SlowYields,
}

/// What a thread waits for.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "some belong to optional features")]
pub(crate) enum Awaited {
    /// The end of another thread's critical section.
    Unlock,
    /// The same, for a thread that wants the lock all the time.
    Turn,
    /// The latch of a queue, which is held more briefly than any lock.
    Latch,
    /// A change that may be long in coming, such as the next job.
    Notification,
    /// The permits of an async lock, whose holder may not be running.
    Permits,
}

impl Awaited {
    /// What a wait saves by ending without a sleep.
    fn cost_of_sleep(self) -> i64 {
        match self {
            Self::Unlock | Self::Notification => 20_000,
            // Its sleepers are woken one at a time, and there may be one from every CPU.
            Self::Latch => 10_000 * sys::cpus().max(2) as i64,
            // It would queue behind its rivals, which wait out a whole turn each.
            Self::Turn => 1_000_000,
            // A task is only put aside.
            Self::Permits => 4_000,
        }
    }

    /// What every wait adds, which limits what spinning in vain can cost.
    fn allowance(self) -> i64 {
        match self {
            // If no other task is ready, the whole wait takes only a few hundred nanoseconds.
            Self::Permits => 4,
            _ => self.cost_of_sleep() / ALLOWANCE_SHARE,
        }
    }
}

sys::thread_local! {
    /// They are indexed by [`Awaited`], and then by [`Cost`].
    static BALANCES: Cell<[[i64; 3]; 5]> = const { Cell::new([FIRST_BALANCES; _]) };
}

/// The pauses and yields of one wait. Each look at a word takes its cache line from the thread
/// that we wait for, so the gaps between looks grow with the time spent.
pub(crate) struct Spin {
    /// `None` if it goes by no balance.
    awaited: Option<Awaited>,
    is_yielding: bool,
    is_eager: bool,
    crowd: u8,
    /// The time that the gaps grow with. It yields once this has reached `spin`.
    spent: u64,
    spin: u64,
    /// How many are left.
    yields: u32,
    shortest_gap: u64,
    gap_share: u64,
}

impl Spin {
    /// Spins for `nanos`, however many CPUs there seem to be, and whether or not that pays.
    pub(crate) const fn always(nanos: u64) -> Self {
        Self {
            awaited: None,
            is_yielding: false,
            is_eager: false,
            crowd: 1,
            spent: 0,
            spin: nanos,
            yields: 0,
            shortest_gap: 0,
            gap_share: 8,
        }
    }

    /// Spins for up to `nanos`, unless the process has one CPU, and then yields up to `yields`
    /// times. A yield lets a thread run that is waiting for this CPU. It also keeps the CPU from
    /// its idle state, out of which a wake-up can take tens of microseconds.
    #[inline]
    pub(crate) fn new(awaited: Awaited, nanos: u64, yields: u32) -> Self {
        let mut spin = Self { awaited: Some(awaited), ..Self::always(nanos).yields(yields) };
        if !(nanos > 0 && sys::has_other_cpus() && spin.has_paid(Cost::Spinning)) {
            spin.spin = 0;
        }
        spin
    }

    pub(crate) const fn yields(self, yields: u32) -> Self {
        Self { yields, ..self }
    }

    /// Says how many threads are waiting, with this one. They lose their time slices at the same
    /// time, so each is charged only its share of a slow yield.
    pub(crate) const fn among(self, crowd: u8) -> Self {
        Self { crowd, ..self }
    }

    /// Makes each gap `shortest` plus `1 / share` of the time spent so far. These gaps are
    /// jittered. With a share of one they double, which spreads out a crowd.
    pub(crate) const fn gaps(self, shortest: u64, share: u64) -> Self {
        Self { shortest_gap: shortest, gap_share: share, ..self }
    }

    /// Keeps the gaps short, for a cache line that only this thread is looking at.
    pub(crate) const fn often(self) -> Self {
        self.gaps(0, 64)
    }

    /// Makes a race look before its first gap. Its gaps then grow slowly, and not with its losses.
    pub(crate) const fn eagerly(self) -> Self {
        Self { is_eager: true, gap_share: 16, ..self }
    }

    /// Looks after each gap, until `is_over`, or until the time is spent or `deadline` is past.
    #[inline]
    pub(crate) fn until(
        mut self,
        deadline: Option<Instant>,
        mut is_over: impl FnMut() -> bool,
    ) -> bool {
        self.race(deadline, |_| false, || is_over().then_some(true))
    }

    /// Like `until`, for something that others want too. `attempt` returns whether it has won, or
    /// `None` if it saw nothing to try for. The gaps are longer after each loss.
    #[inline]
    pub(crate) fn race(
        &mut self,
        deadline: Option<Instant>,
        mut must_stop: impl FnMut(&Self) -> bool,
        mut attempt: impl FnMut() -> Option<bool>,
    ) -> bool {
        let mut skips_gap = self.is_eager;
        let (has_won, must_sleep) = loop {
            // Without a clock every deadline has passed, and asking would make a yield.
            if sys::HAS_CLOCK && has_passed(deadline) {
                break (false, false);
            } else if must_stop(self) || !(core::mem::take(&mut skips_gap) || self.pause()) {
                break (false, true);
            }
            match attempt() {
                Some(true) => break (true, false),
                Some(false) if !self.is_eager => {
                    self.spent = self.spent.saturating_mul(2).saturating_add(LOST_RACE)
                }
                _ => {}
            }
        };
        self.settle(must_sleep);
        has_won
    }

    /// The sum of its gaps so far.
    pub(crate) fn spent(&self) -> u64 {
        self.spent
    }

    /// Whether the next gap is a pause, and not a yield or a sleep.
    pub(crate) fn is_spinning(&self) -> bool {
        self.spent < self.spin
    }

    /// Whether it has finished spinning, and has yields left.
    pub(crate) fn will_yield(&self) -> bool {
        !self.is_spinning() && self.yields > 0
    }

    /// Waits for one gap. Returns `false` instead if it is time to sleep.
    #[inline(always)]
    pub(crate) fn pause(&mut self) -> bool {
        if !self.is_spinning() {
            return self.yields > 0 && self.yield_for_gap();
        }
        self.spent += sys::pause(self.gap());
        true
    }

    #[inline]
    fn gap(&self) -> u64 {
        match LONGEST_GAP.min(self.shortest_gap + self.spent / self.gap_share) {
            longest if self.shortest_gap > 0 => jitter::upper_half(longest, sys::random()),
            longest => longest,
        }
    }

    fn yield_for_gap(&mut self) -> bool {
        let is_first = !core::mem::replace(&mut self.is_yielding, true);
        // To a protocol, yields before a sleep are only more looks, so only the models of long waits make any.
        if sys::overrule(false, &[true, false], 2)
            || (is_first && !self.has_paid(Cost::Yielding))
            || !self.has_paid(Cost::SlowYields)
        {
            return false;
        }
        let (start, gap, mut passed) = (sys::now(), self.gap(), None);
        while passed < Some(gap) {
            sys::yield_now();
            passed = Some(jitter::nanos(sys::now() - start));
        }
        if matches!(self.awaited, Some(Awaited::Turn)) {
            super::note_contention(); // A long yield must not make it seem an occasional caller.
        }
        self.yields -= 1;
        self.spent = self.spent.saturating_add(gap);
        self.charge(Cost::Yielding, gap.max(YIELD));
        if let Some(lost @ SLOW_YIELD..) = passed {
            self.charge(Cost::SlowYields, lost / u64::from(self.crowd));
        }
        true
    }

    #[inline]
    fn has_paid(&self, cost: Cost) -> bool {
        self.add(cost, |it| it.allowance()).is_none_or(|new| new > 0)
    }

    #[inline]
    fn charge(&self, cost: Cost, nanos: u64) {
        self.add(cost, |_| -nanos.cast_signed());
    }

    /// Charges for the spinning, and credits whatever has saved a sleep.
    #[inline]
    fn settle(&self, must_sleep: bool) {
        let saved = |pays: bool, it: Awaited| i64::from(pays && !must_sleep) * it.cost_of_sleep();
        let spun = self.spent.min(self.spin).cast_signed();
        self.add(Cost::Spinning, |it| saved(!self.is_yielding, it) - spun);
        if self.is_yielding {
            self.add(Cost::Yielding, |it| saved(true, it));
            self.add(Cost::SlowYields, |it| saved(true, it));
        }
    }

    /// Returns the new balance.
    #[inline]
    fn add(&self, cost: Cost, amount: impl FnOnce(Awaited) -> i64) -> Option<i64> {
        let awaited = self.awaited?;
        BALANCES.with(|all| {
            let balance =
                &all.as_array_of_cells()[awaited as usize].as_array_of_cells()[cost as usize];
            balance.update(|old| (old + amount(awaited)).clamp(-BALANCE_LIMIT, BALANCE_LIMIT));
            Some(balance.get())
        })
    }
}
