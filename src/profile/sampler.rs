//! A thread that looks at who is waiting, and asks for stacks.
//!
//! A waiter puts its lock's address in a *slot* for as long as it waits. At each tick, the sampler adds the
//! time since the last to that lock's *debt*, once for each waiter, and the next thread to unlock it is charged.
//! The sampler also picks one waiter to stand for all, which takes its own stack when its wait ends.
//! So stacks are taken at a steady rate, however often threads wait.
//!
//! Nothing here publishes data, and a race only moves one tick's time to another stack. Two threads that
//! pick one slot at the same instant are seen as one.

use core::time::Duration;
use std::sync::{Mutex, PoisonError};
use std::vec::Vec;
use std::{io, thread};

use super::{Role, stacks};
use crate::stats::Kind;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use crate::{jitter, sys, thread_number};

/// A stack takes about 10 µs, so two at each tick cost a busy lock about 1%.
const TICK: Duration = Duration::from_millis(2);
const SLOTS: usize = 1_024;
const DEBTS: usize = 1_024;
const MOST_PROBES: usize = 16;
/// A debt is given up after this many ticks with no waiter, because its lock may have been freed.
const IDLE_TICKS: u32 = 500;

/// The low bits of a slot. A lock's address has neither.
const ON_CONDVAR: usize = 1;
const SAMPLED: usize = 2;
const BITS: usize = ON_CONDVAR | SAMPLED;

/// The address of a lock or zero, and the time that is to be charged for it.
struct Account {
    lock: AtomicUsize,
    nanos: AtomicU64,
}

impl Account {
    const fn new() -> Self {
        Self { lock: AtomicUsize::new(0), nanos: AtomicU64::new(0) }
    }
}

#[repr(align(128))] // CPUs fetch cache lines in pairs.
struct Alone<T>(T);

static IS_ON: Alone<AtomicBool> = Alone(AtomicBool::new(false));
static WAITERS: [Alone<Account>; SLOTS] = [const { Alone(Account::new()) }; _];
static LOCKS: [Account; DEBTS] = [const { Account::new() }; _];
/// How many of those have a lock. While it is zero, an unlock looks at nothing else.
static OPEN_DEBTS: Alone<AtomicUsize> = Alone(AtomicUsize::new(0));
/// How many waiters have found no slot.
static UNSEEN: AtomicUsize = AtomicUsize::new(0);

/// Starts profiling, unless that has been done. It goes on until the process ends.
///
/// # Errors
///
/// The thread that takes the samples could not be started.
pub fn start() -> io::Result<()> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    if !IS_ON.0.load(Relaxed) {
        without_signals(|| thread::Builder::new().name("breakstep-profile".into()).spawn(run))?;
        IS_ON.0.store(true, Relaxed);
    }
    Ok(())
}

/// A new thread inherits its signal mask. A program that blocks a signal in all of its own threads
/// must not get it in ours.
fn without_signals<R>(spawn: impl FnOnce() -> R) -> R {
    #[cfg(target_os = "linux")]
    // SAFETY: all zeroes is a valid set, and the calls use only these two.
    let _restore = unsafe {
        let (mut all, mut old) = core::mem::zeroed();
        libc::sigfillset(&raw mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const all, &raw mut old);
        core::mem::DropGuard::new(old, |old| {
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const old, core::ptr::null_mut());
        })
    };
    spawn()
}

fn role_in(word: usize) -> Role {
    if word & ON_CONDVAR == 0 { Role::Waiter } else { Role::Condvar }
}

/// A wait that the sampler can see, or that it counts as unseen.
pub(crate) struct Waiting(Option<&'static Account>);

impl Waiting {
    #[inline]
    pub(crate) fn begin(lock: usize, kind: Kind) -> Option<Self> {
        IS_ON.0.load(Relaxed).then(|| {
            let (word, home) =
                (if kind == Kind::Condvar { ON_CONDVAR } else { lock }, thread_number::get());
            let mut slots =
                (0..MOST_PROBES).map(|probe| &WAITERS[home.wrapping_add(probe) % SLOTS].0);
            let slot = slots.find(|slot| slot.lock.load(Relaxed) == 0);
            match slot {
                Some(slot) => slot.lock.store(word, Relaxed),
                None => _ = UNSEEN.fetch_add(1, Relaxed),
            }
            Self(slot)
        })
    }
}

impl Drop for Waiting {
    #[inline]
    fn drop(&mut self) {
        let Some(slot) = self.0 else {
            UNSEEN.fetch_sub(1, Relaxed);
            return;
        };
        // The lock is held by now, so this avoids an atomic operation.
        let word = slot.lock.load(Relaxed);
        slot.lock.store(0, Relaxed);
        if word & SAMPLED != 0 {
            stacks::charge_this_thread(role_in(word), slot.nanos.swap(0, Relaxed));
        }
    }
}

/// Precedes an unlock.
#[inline(always)]
pub(crate) fn charge_holder(lock: usize) {
    if OPEN_DEBTS.0.load(Relaxed) != 0 {
        pay_debt(lock);
    }
}

#[cold]
fn pay_debt(lock: usize) {
    if let Some(nanos) = close(&LOCKS[sys::spread(lock, DEBTS)], lock) {
        stacks::charge_this_thread(Role::Holder, nanos);
    }
}

/// Takes the time out of `debt`, if that is for `lock`.
fn close(debt: &Account, lock: usize) -> Option<u64> {
    (debt.lock.load(Relaxed) == lock).then_some(())?;
    debt.lock.compare_exchange(lock, 0, Relaxed, Relaxed).ok()?;
    OPEN_DEBTS.0.fetch_sub(1, Relaxed);
    Some(debt.nanos.swap(0, Relaxed))
}

fn run() {
    let (mut last_tick, mut idle_ticks, mut seen) = (sys::now(), [0; DEBTS], Vec::new());
    // Allocating later could wait for a lock, and stop the sampling when it matters most.
    seen.reserve(SLOTS);
    loop {
        thread::sleep(TICK);
        seen.clear();
        let now = sys::now();
        let nanos = jitter::nanos(now - core::mem::replace(&mut last_tick, now));
        let words = WAITERS.iter().map(|Alone(slot)| (slot, slot.lock.load(Relaxed)));
        seen.extend(words.filter(|&(_, word)| word != 0));
        stacks::charge_nobody(Role::Waiter, UNSEEN.load(Relaxed) as u64 * nanos);
        for (debt, idle) in LOCKS.iter().zip(&mut idle_ticks) {
            *idle = age(debt, *idle);
        }
        for &(_, word) in seen.iter().filter(|(_, word)| role_in(*word) == Role::Waiter) {
            let (lock, index) = (word & !BITS, sys::spread(word & !BITS, DEBTS));
            idle_ticks[index] = 0;
            add_debt(&LOCKS[index], lock, nanos);
        }
        for role in [Role::Waiter, Role::Condvar] {
            sample(seen.iter().copied().filter(|&(_, word)| role_in(word) == role), nanos);
        }
    }
}

/// Returns for how many ticks `debt` has now had no waiter.
fn age(debt: &Account, idle_ticks: u32) -> u32 {
    match debt.lock.load(Relaxed) {
        0 => 0,
        _ if idle_ticks < IDLE_TICKS => idle_ticks + 1,
        lock => close(debt, lock).map_or(0, |_| 0),
    }
}

fn add_debt(debt: &Account, lock: usize, nanos: u64) {
    match debt.lock.load(Relaxed) {
        found if found == lock => _ = debt.nanos.fetch_add(nanos, Relaxed),
        // Only this thread opens debts.
        0 => {
            debt.nanos.fetch_add(nanos, Relaxed);
            OPEN_DEBTS.0.fetch_add(1, Relaxed);
            debt.lock.store(lock, Relaxed);
        }
        _ => stacks::charge_nobody(Role::Holder, nanos),
    }
}

/// Charges `nanos` for each of `waiters`. Those that will take a stack in any case get their own time.
fn sample(waiters: impl Iterator<Item = (&'static Account, usize)> + Clone, nanos: u64) {
    let is_sampled = |&(_, word): &(_, usize)| word & SAMPLED != 0;
    let mut others = waiters.clone().filter(|it| !is_sampled(it));
    let count = others.clone().count() as u64;
    let picked = sys::random().checked_rem(count).and_then(|nth| others.nth(nth as usize));
    let charges = waiters.filter(is_sampled).map(|it| (it, nanos));
    for ((slot, word), nanos) in charges.chain(picked.map(|it| (it, count * nanos))) {
        slot.nanos.fetch_add(nanos, Relaxed);
        // If the wait has ended meanwhile, the time goes to that slot's next sample.
        _ = slot.lock.compare_exchange(word, word | SAMPLED, Relaxed, Relaxed);
    }
}
