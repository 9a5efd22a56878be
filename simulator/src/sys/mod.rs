//! breakstep's `sys` on the simulated machine, with the little more that the baselines need.

pub(crate) mod atomic;
#[path = "../../../src/sys/hooks.rs"]
mod hooks;
#[path = "../../../loom-tests/src/sys/statics.rs"]
mod statics;
#[allow(unused, reason = "only its hash is the same here")]
#[path = "../../../src/sys/table.rs"]
mod table;

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use atomic::Atomic;
pub(crate) use atomic::UnsafeCell;
use crossbeam_utils::CachePadded;
pub(crate) use hooks::{
    HAS_CLOCK, for_speed, only_under, overrule, replace_delay, shrunk, shrunk_to_two,
};
pub(crate) use scheduler::yield_now;
pub(crate) use statics::{Local, address_table, global, local as thread_local, thread_id};

use crate::machine::cache::{self, Access};
use crate::machine::{self, Machine, Picos, scheduler, spend};

/// This run's value for a static. Each has cache lines of its own.
pub(crate) fn value_of<T: Any>(key: (usize, Option<usize>), new: fn() -> T) -> &'static T {
    machine::with(|machine| {
        let value = machine.globals.entry(key).or_insert_with(|| Box::new(CachePadded::new(new())));
        let value: &CachePadded<T> = value.downcast_ref().expect("a key has one type");
        // SAFETY: the box lives until the run is over.
        unsafe { &*std::ptr::from_ref(&**value) }
    })
}

pub(crate) fn current_thread() -> Option<usize> {
    Some(machine::with(|machine| machine.current))
}

/// No two addresses share an entry, for which of them did would differ between runs.
pub(crate) fn table_index(address: usize) -> usize {
    address
}

/// Hashes the order in which addresses first come, so that no run depends on where its values lie.
pub(crate) fn spread(address: usize, length: usize) -> usize {
    global!(fn numbers() -> RefCell<HashMap<usize, usize>> = RefCell::default());
    let mut numbers = numbers().borrow_mut();
    let next = numbers.len();
    table::spread(*numbers.entry(address).or_insert(next), length)
}

pub(crate) fn now() -> Instant {
    spend(|machine| machine.profile.clock.picos());
    machine::with(|machine| machine.start + Duration::from_nanos(machine.now / 1000))
}

pub(crate) fn try_now() -> Option<Instant> {
    Some(now())
}

fn picos_at(instant: Instant) -> Picos {
    let since = instant - machine::with(|machine| machine.start);
    (since.as_nanos() * 1000).try_into().unwrap_or(Picos::MAX)
}

pub(crate) fn pause(nanos: u64) -> u64 {
    let one = machine::with(|machine| machine.profile.pause.picos());
    let length = (nanos.saturating_mul(1000) / one).max(1) * one;
    spend(|_| length);
    length.div_ceil(1000)
}

/// Runs `count` pause instructions.
pub(crate) fn pause_times(count: u32) {
    spend(|machine| machine.profile.pause.picos() * u64::from(count));
}

/// Loads and pauses until the value `is_wanted`.
pub(crate) fn spin_until<T: Copy + PartialEq>(
    atomic: &Atomic<T>,
    is_wanted: impl Fn(T) -> bool,
) -> T {
    let mut value = atomic.load(atomic::Ordering::Acquire);
    while !is_wanted(value) {
        if atomic.peek() == value {
            cache::await_write(atomic.address());
        }
        value = atomic.load(atomic::Ordering::Acquire);
        // The CPU predicts that the loop goes on, so it has not begun the work after it.
        machine::with(Machine::end_overlap);
    }
    value
}

pub(crate) fn sleep(duration: Duration) {
    scheduler::sleep(0, || true, Some(picos_at(now() + duration)));
}

pub(crate) fn random() -> u64 {
    machine::with(|machine| machine.rng.u64(..))
}

pub(crate) fn has_other_cpus() -> bool {
    cpus() > 1
}

pub(crate) fn cpus() -> usize {
    machine::with(|machine| machine.cores())
}

pub(crate) fn cache_group() -> u8 {
    machine::with(|machine| machine.current_core() / machine.profile.cores_per_group) as u8
}

pub(crate) fn forks() -> u32 {
    0
}

pub(crate) fn stores_may_lag() -> bool {
    machine::with(|machine| !machine.profile.fenced_unlock)
}

pub(crate) fn abort_on_unwind<R>(relock: impl FnOnce() -> R) -> R {
    relock()
}

pub(crate) fn prefetch_for_write<T>(value: &T) {
    cache::touch(std::ptr::from_ref(value).addr(), Access::Store, || ());
}

pub(crate) mod futex {
    use std::time::Instant;

    use super::atomic::AtomicU32;
    use crate::machine::scheduler;

    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) {
        scheduler::sleep(word.address(), || word.peek() == expected, deadline.map(super::picos_at));
    }

    pub(crate) fn wake(word: *const AtomicU32, threads: i32) {
        scheduler::wake(word.addr(), threads as usize);
    }
}
