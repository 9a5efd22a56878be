//! Loads about sleeping threads: whether they wake in time, and what they cost others.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use harness::{Plan, Probe, Sample, Work, is_winding_down};

use super::mutexes::{Program, WithCondvar};

/// Thread 0 relocks three times, and its last hold of 15 to 70 µs ends in 32 stores
/// to cache lines that the other CPU has, so its unlock stays unseen for long.
/// Thread 1 waits for the lock, and its wait counts from that last unlock.
#[derive(Clone, Copy)]
pub struct SlowStores;

impl Program for SlowStores {
    fn name(self) -> String {
        "an unlock behind 32 cache misses".into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let lines = &[const { CachePadded::new(AtomicU8::new(0)) }; 32];
        let write_all = || lines.iter().for_each(|line| line.store(1, Relaxed));
        let unlocked_at = &K::new(None::<Instant>);
        let (begun, ended) = (&AtomicU64::new(0), &AtomicU64::new(0));
        let await_round = |of: &AtomicU64, round| {
            while of.load(Acquire) < round && !is_winding_down() {
                spin_loop();
            }
        };
        let work = |nanos| Work::new(Duration::from_nanos(nanos));
        harness::run(plan, |thread| {
            let (mut rng, mut round) = (fastrand::Rng::with_seed(1), 0);
            move |probe: &mut Probe| {
                round += 1;
                if thread == 1 {
                    await_round(begun, round);
                    let start = K::lock(unlocked_at).take();
                    probe.end_wait(start);
                    write_all();
                    return ended.store(round, Release);
                }
                let mut held = K::lock(unlocked_at);
                begun.store(round, Release);
                for _ in 0..3 {
                    probe.work(work(rng.u64(..3_000)));
                    drop(held);
                    held = K::lock(unlocked_at);
                }
                probe.work(work(rng.u64(15_000..70_000)));
                *held = probe.start_wait().filter(|_| ended.load(Acquire) < round);
                write_all();
                drop(held);
                await_round(ended, round);
            }
        })
    }
}

/// Waits that time out at once, on each of 1,000 condition variables in turn, while
/// this many other threads sleep on condition variables of their own.
#[derive(Clone, Copy)]
pub struct BesideIdlers(pub usize);

impl Program for BesideIdlers {
    fn name(self) -> String {
        format!("a wait beside {} idle threads", self.0)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let monitors =
            |count| Vec::from_iter((0..count).map(|_| (K::new(false), K::Condvar::default())));
        let (idle, ours, waiting) = (monitors(self.0), &monitors(1_000), &AtomicUsize::new(0));
        thread::scope(|scope| {
            for (is_over, condvar) in &idle {
                let wait = move || {
                    let mut is_over = K::lock(is_over);
                    waiting.fetch_add(1, Relaxed);
                    while !*is_over {
                        is_over = K::wait(condvar, is_over);
                    }
                };
                let small = thread::Builder::new().stack_size(64 << 10);
                small.spawn_scoped(scope, wait).expect("the system allows this many threads");
            }
            while waiting.load(Relaxed) < self.0 {
                thread::sleep(Duration::from_millis(1));
            }
            let sample = harness::run(plan, |_| {
                let mut ours = ours.iter().cycle();
                move |_: &mut Probe| {
                    let (mutex, condvar) = ours.next().expect("it cycles");
                    drop(black_box(K::wait_for(condvar, K::lock(mutex), Duration::ZERO)));
                }
            });
            for (is_over, condvar) in &idle {
                *K::lock(is_over) = true;
                K::notify_one(condvar);
            }
            sample
        })
    }
}
