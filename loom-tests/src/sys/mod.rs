//! breakstep's `sys`, as a model.

pub(crate) mod atomic;
mod cell;
#[path = "../../../src/sys/hooks.rs"]
mod hooks;
mod statics;
#[allow(dead_code, unused_imports, reason = "only `Checkpoint` is the same here")]
#[path = "../../../src/sys/threads.rs"]
mod threads;

use std::time::{Duration, Instant};

pub(crate) use cell::UnsafeCell;
pub(crate) use hooks::{HAS_CLOCK, for_speed, only_under, replace_delay};
pub(crate) use statics::{Local, address_table, global, local as thread_local, thread_id};
pub(crate) use threads::Checkpoint;
pub(crate) use world::{current as current_thread, global as value_of};

use crate::checker::{Advising, Scheduler, world};

pub(crate) const fn shrunk(_: usize) -> usize {
    1
}

pub(crate) const fn shrunk_to_two(_: usize) -> usize {
    2
}

pub(crate) fn now() -> Instant {
    world::with(|world| world.now)
}

pub(crate) fn try_now() -> Option<Instant> {
    Some(now())
}

/// Each pause counts as long, so that every bounded spin ends in a few looks.
/// It is no yield, which would let a model lean on a fair scheduler.
pub(crate) fn pause(nanos: u64) -> u64 {
    const SHORTEST_NANOS: u64 = 7_000;
    let nanos = nanos.max(SHORTEST_NANOS);
    world::advance_clock(Duration::from_nanos(nanos));
    nanos
}

/// Lets time pass and promises nothing, like a real yield.
pub(crate) fn yield_now() {
    world::reach("yield");
    pass(Duration::from_micros(250));
}

/// Promises as little as a yield, for a set time.
pub(crate) fn sleep(duration: Duration) {
    world::reach("nap");
    pass(duration);
}

fn pass(duration: Duration) {
    match world::with(|world| world.model.scheduler) {
        Scheduler::Hostile => world::advance_clock(duration),
        Scheduler::Timely => world::settle_last(),
        Scheduler::Punctual => world::sleep_for(duration),
    }
}

/// The worst jitter: every draw of every thread is the same.
pub(crate) fn random() -> u64 {
    world::with(|world| world.model.random)
}

pub(crate) fn overrule<T: Copy>(advice: T, kinds: &[T], look: u32) -> T {
    match world::with(|world| world.model.advising) {
        Advising::AsShipped(looks) if look < looks => advice,
        Advising::Anything(looks) if look < looks => {
            kinds[1..].iter().copied().find(|_| world::toss()).unwrap_or(kinds[0])
        }
        Advising::Always(kind) => kinds[kind % kinds.len()],
        _ => kinds[0],
    }
}

pub(crate) fn has_other_cpus() -> bool {
    world::with(|world| world.model.spins)
}

pub(crate) fn cpus() -> usize {
    world::with(|world| world.model.cpus)
}

/// Even threads are in one group, and odd ones in another.
pub(crate) fn cache_group() -> u8 {
    let group = || world::current().map_or(0, |thread| thread as u8 % 2);
    if cpus() > 2 { group() } else { 0 }
}

pub(crate) fn forks() -> u32 {
    0
}

pub(crate) fn prefetch_for_write<T>(_: &T) {}

/// A model without alarms is one of a CPU on which every unlock has a fence.
pub(crate) fn stores_may_lag() -> bool {
    world::with(|world| !world.model.without_alarms || world.model.longest_lag.is_some())
}

/// A panic is how a checker reports a failure.
pub(crate) fn abort_on_unwind<R>(relock: impl FnOnce() -> R) -> R {
    relock()
}

pub(crate) mod futex {
    use std::time::Instant;

    use super::atomic::AtomicU32;
    use crate::checker::world;

    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) {
        // The coins come first, so that no thread runs between the comparison
        // and the sleep.
        let returns_early = world::fault();
        let times_out = returns_early && deadline.is_some() && world::toss();
        if word.latest() != expected {
            return;
        }
        match deadline {
            Some(deadline) if times_out => world::time_out(deadline),
            _ if returns_early => world::reach("spurious wake-up"),
            _ => world::sleep(std::ptr::from_ref(word).addr(), deadline),
        }
    }

    pub(crate) fn wake(word: *const AtomicU32, threads: i32) {
        let woken = (0..threads).take_while(|_| world::wake(word.addr())).count();
        world::reach_if(woken == 0, "late wake-up");
    }
}

/// A table has one entry, so that every two addresses collide.
pub(crate) fn table_index(_address: usize) -> usize {
    0
}

pub(crate) fn spread(address: usize, _length: usize) -> usize {
    table_index(address)
}

pub(crate) use random as entropy;

pub(crate) fn next_sequence_number() -> u64 {
    world::global((1, None), || atomic::AtomicU64::new(0)).fetch_add(1, atomic::Ordering::Relaxed)
        + 1
}
