//! Measures a profile on this machine, with its first two CPUs.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::profile::{Figure, Profile};

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn nanos_since(start: Instant) -> f64 {
    start.elapsed().as_nanos() as f64
}

/// The median time of `operation`, over batches of 1,000.
fn time(mut operation: impl FnMut()) -> f64 {
    let batch = |_| {
        let start = Instant::now();
        (0..1_000).for_each(|_| operation());
        nanos_since(start) / 1e3
    };
    median((0..15).map(batch).collect())
}

/// Runs `first` on CPU 0 and `second` on CPU `other`.
fn pair<R: Send>(
    other: usize,
    first: impl FnOnce() -> R + Send,
    second: impl FnOnce() + Send,
) -> R {
    let cpus = core_affinity::get_core_ids().expect("the system lists its CPUs");
    let pin = |index: usize| assert!(core_affinity::set_for_current(cpus[index]), "cannot pin");
    thread::scope(|scope| {
        scope.spawn(|| (pin(other), second()));
        scope.spawn(|| (pin(0), first()).1).join().expect("it does not panic")
    })
}

/// The time for a cache line to go from one CPU to the other, at this moment.
pub fn transfer() -> f64 {
    let word = CachePadded::new(AtomicU32::new(0));
    let pass =
        |from| time(|| while word.compare_exchange(from, 1 - from, AcqRel, Acquire).is_err() {});
    pair(1, || pass(0) / 2.0, || _ = pass(1))
}

/// For how long two threads that only add to one word each keep its line.
fn linger(atomic: f64) -> f64 {
    let word = CachePadded::new(AtomicU64::new(0));
    let count_runs = || {
        let (mut runs, mut last) = (0_u32, 0);
        for _ in 0..ADDS {
            let seen = word.fetch_add(1, AcqRel);
            runs += u32::from(seen != std::mem::replace(&mut last, seen + 1));
        }
        runs
    };
    const ADDS: u32 = 1_000_000;
    (f64::from(ADDS) / f64::from(pair(1, count_runs, || _ = count_runs()).max(1)) - 1.0) * atomic
}

/// What waking a thread on an idle CPU costs the caller, and how soon that thread runs.
fn wake_up() -> (f64, f64) {
    const WAKES: u32 = 500;
    const IDLE: Duration = Duration::from_micros(50);
    let (round, woken_at, start) = (AtomicU32::new(0), AtomicU64::new(0), Instant::now());
    let wake = |next| {
        let idle_since = Instant::now();
        while idle_since.elapsed() < IDLE {}
        let called_at = nanos_since(start);
        round.store(next, Release);
        atomic_wait::wake_one(&round);
        let call = nanos_since(start) - called_at;
        while woken_at.load(Acquire) == 0 {
            std::hint::spin_loop();
        }
        (call, woken_at.swap(0, Relaxed) as f64 - called_at)
    };
    let sleep = |last| {
        while round.load(Acquire) == last {
            atomic_wait::wait(&round, last);
        }
        woken_at.store(nanos_since(start) as u64, Release);
    };
    let (calls, delays) = pair(1, || (1..=WAKES).map(wake).unzip(), || (0..WAKES).for_each(sleep));
    (median(calls), median(delays))
}

/// For how long a busy thread is kept off its CPU by another.
fn slice() -> f64 {
    let gaps = || {
        let (start, mut last, mut gaps) = (Instant::now(), Instant::now(), Vec::new());
        while start.elapsed() < Duration::from_millis(300) {
            let before = std::mem::replace(&mut last, Instant::now());
            gaps.extend(Some((last - before).as_nanos() as f64).filter(|&gap| gap > 100_000.0));
        }
        gaps
    };
    median(pair(0, gaps, || _ = gaps()))
}

pub fn profile(name: String) -> Result<Profile, &'static str> {
    if thread::available_parallelism().is_ok_and(|cpus| cpus.get() < 2) {
        return Err("measuring takes two CPUs");
    }
    let figure = |ns: f64, how: &str| Figure {
        ns: (ns * 10.0).round() / 10.0,
        source: format!("Measured: {how}."),
    };
    // A hypervisor moves virtual CPUs about, so that in time they are both near and far.
    let transfer_later = |_| (thread::sleep(Duration::from_millis(50)), transfer()).1;
    let transfers = Vec::from_iter((0..200).map(transfer_later));
    let fastest = transfers.iter().copied().fold(f64::MAX, f64::min);
    let (near, far): (Vec<_>, Vec<_>) = transfers.iter().partition(|&&it| it < 2.0 * fastest);
    let cores_per_group = if near.len() > far.len() { 2 } else { 1 };
    let far = median(if far.is_empty() { near.clone() } else { far });

    let word = AtomicU32::new(0);
    let system_call = time(thread::yield_now);
    let switch =
        pair(0, || time(thread::yield_now), || _ = time(thread::yield_now)) / 2.0 - system_call;
    let atomic = time(|| _ = word.compare_exchange(0, 0, AcqRel, Acquire));
    let (wake, delay) = wake_up();
    Ok(Profile {
        fenced_unlock: !cfg!(target_arch = "x86_64"),
        name,
        cores_per_group,
        near: figure(median(near), "half a round trip of compare-and-swaps, in the faster trials"),
        far: figure(far, "the same, in the trials that took over twice the fastest"),
        access: figure(time(|| black_box(&word).store(0, Relaxed)).max(0.1), "a loop of stores"),
        linger: figure(
            median((0..5).map(|_| linger(atomic)).collect()),
            "how many adds in a row one of two threads gets",
        ),
        atomic: figure(atomic, "a loop of compare-and-swaps"),
        overlap: Figure { ns: 100.0, source: "Assumed: about 400 instructions in flight.".into() },
        pause: figure(time(spin_loop), "a loop of pauses"),
        clock: figure(time(|| _ = black_box(Instant::now())), "a loop of Instant::now"),
        system_call: figure(system_call, "a yield with no other thread to run"),
        wake: figure(wake, "a futex wake of a thread on a CPU that has idled for 50 µs"),
        switch: figure(switch, "two threads that yield on one CPU, less the system call"),
        idle_exit: figure(
            (delay - system_call - switch).max(0.0),
            "from that wake until the thread runs, less the system call and the switch",
        ),
        slice: figure(slice(), "the gaps that one busy thread leaves another on its CPU"),
    })
}
