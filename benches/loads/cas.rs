//! Threads that update one word.

use std::hint::spin_loop;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use breakstep::cas::{self, Arbiter};
use breakstep::{Backoff, Jitter};
use crossbeam_utils::{Backoff as Crossbeam, CachePadded};
use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work, is_winding_down};

/// What the threads do within and between their updates.
#[derive(Clone, Copy, Debug)]
pub struct Updating {
    pub inside: Duration,
    pub outside: Duration,
    /// Retry with the value that the failed CAS returned, instead of reloading.
    pub stale: bool,
}

/// Which contenders breakstep's three layers are measured against.
#[derive(Clone, Copy, PartialEq)]
pub enum Against {
    NoBackoff,
    Crossbeam,
    FixedDelays,
    /// All of those, with the other ladders for reference.
    Everything,
}

/// A word to update, and the work in between reading and writing it.
#[derive(Clone, Copy)]
struct Target<'a> {
    word: &'a AtomicU64,
    arbiter: &'a Arbiter,
    inside: Work,
}

impl Target<'_> {
    #[inline(always)]
    fn next(self, probe: &mut Probe, attempts: &mut u64, value: u64) -> u64 {
        *attempts += 1;
        probe.work_about(self.inside);
        value + 1
    }
}

impl Updating {
    pub fn nanos(inside: u64, outside: u64) -> Self {
        let [inside, outside] = [inside, outside].map(Duration::from_nanos);
        Self { inside, outside, stale: false }
    }

    pub fn cell(self, threads: usize, against: Against) -> Cell {
        let mut contenders =
            vec![self.looping("Backoff::spin", Role::Ours, Backoff::new, Backoff::spin)];
        if !self.stale {
            contenders.push(self.contender(
                "cas::update",
                Role::Ours,
                #[inline(always)]
                |target, probe, attempts| {
                    cas::update(target.word, AcqRel, Acquire, |value| {
                        target.next(probe, attempts, value)
                    });
                },
            ));
            contenders.push(self.contender(
                "Arbiter::update",
                Role::Ours,
                #[inline(always)]
                |target, probe, attempts| {
                    let next = |value| target.next(probe, attempts, value);
                    target.arbiter.update(target.word, AcqRel, Acquire, next);
                },
            ));
        }
        let wants = |these| against == these || against == Against::Everything;
        if wants(Against::NoBackoff) {
            contenders.push(self.looping("no backoff", Role::Peer, || (), |()| ()));
        }
        if wants(Against::Crossbeam) {
            contenders.push(self.looping(
                "crossbeam spin",
                Role::Peer,
                Crossbeam::new,
                Crossbeam::spin,
            ));
            contenders.push(self.looping(
                "crossbeam snooze",
                Role::Peer,
                Crossbeam::new,
                Crossbeam::snooze,
            ));
        }
        if wants(Against::FixedDelays) {
            contenders.extend([4, 16, 64, 256, 1024].map(|pauses| {
                let wait = move |_: &()| (0..pauses).for_each(|_| spin_loop());
                self.looping(&format!("{pauses} pauses"), Role::Peer, || (), wait)
            }));
        }
        if against == Against::Everything {
            let jitters = [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated];
            contenders.extend(jitters.map(|jitter| {
                let (base, cap) = (Duration::from_nanos(250), Duration::from_micros(32));
                let new = move || Backoff::exponential(base, cap).jitter(jitter);
                self.looping(
                    &format!("exponential, Jitter::{jitter:?}"),
                    Role::Other,
                    new,
                    Backoff::spin,
                )
            }));
        }
        let Self { inside, outside, stale } = self;
        let shape = if stale { "stale CAS" } else { "CAS" };
        Cell { load: format!("{shape}: {inside:?} in, {outside:?} out"), threads, contenders }
    }

    /// A hand-written loop, with a backoff from `new` and a call of `wait`.
    fn looping<B>(
        self,
        name: &str,
        role: Role,
        new: impl Fn() -> B + Copy + Sync + 'static,
        wait: impl Fn(&B) + Copy + Sync + 'static,
    ) -> Contender {
        self.contender(
            name,
            role,
            #[inline(always)]
            move |target, probe, attempts| {
                let (backoff, mut seen) = (new(), target.word.load(Acquire));
                while let Err(current) = target.word.compare_exchange(
                    seen,
                    target.next(probe, attempts, seen),
                    AcqRel,
                    Acquire,
                ) {
                    wait(&backoff);
                    seen = if self.stale { current } else { target.word.load(Acquire) };
                }
            },
        )
    }

    fn contender(
        self,
        name: &str,
        role: Role,
        update: impl Fn(Target, &mut Probe, &mut u64) + Copy + Sync + 'static,
    ) -> Contender {
        let (inside, outside) = (Work::new(self.inside), Work::new(self.outside));
        Contender::new(name, role, move |plan| {
            let (word, arbiter) = (&CachePadded::new(AtomicU64::new(0)), &Arbiter::new());
            let target = Target { word, arbiter, inside };
            let sample = harness::run(plan, |_| {
                move |probe: &mut Probe| {
                    let (start, mut attempts) = (probe.start_wait(), 0);
                    update(target, probe, &mut attempts);
                    probe.end_wait(start);
                    probe.attempts(attempts);
                    probe.work_about(outside);
                }
            });
            assert_eq!(word.load(Relaxed), sample.total(), "an update was lost");
            sample
        })
    }
}

/// Thread 0 makes updates that take 30 µs, and the others update flat out. Only
/// the slow thread's attempts are recorded.
pub fn slow_updater(threads: usize) -> Cell {
    fn run(plan: Plan, retry: impl Fn(&mut dyn FnMut() -> Option<u64>) -> u64 + Sync) -> Sample {
        let (word, retry) = (&CachePadded::new(AtomicU64::new(0)), &retry);
        let sample = harness::run(plan, |thread| {
            let work = Work::new(Duration::from_micros(if thread == 0 { 30 } else { 0 }));
            move |probe: &mut Probe| {
                let mut attempts = 0;
                retry(&mut || {
                    let seen = word.load(Acquire);
                    attempts += 1;
                    probe.work(work);
                    word.compare_exchange(seen, seen + 1, AcqRel, Acquire).ok()
                });
                if thread == 0 {
                    probe.attempts(attempts);
                }
            }
        });
        assert_eq!(word.load(Relaxed), sample.total(), "an update was lost");
        sample
    }
    let arbiter = Arbiter::new();
    let contenders = vec![
        Contender::new("Arbiter::run", Role::Ours, move |plan| {
            run(plan, |attempt| arbiter.run(attempt))
        }),
        Contender::new("cas::retry", Role::Peer, |plan| run(plan, |attempt| cas::retry(attempt))),
    ];
    Cell { load: "CAS: one 30µs updater".into(), threads, contenders }
}

/// Threads pass a token round, and wait for it with `snooze`.
pub fn ping_pong(threads: usize) -> Cell {
    fn run<B: Default>(plan: Plan, snooze: impl Fn(&B) + Copy + Send + Sync) -> Sample {
        let token = &CachePadded::new(AtomicU64::new(0));
        harness::run(plan, |thread| {
            let (me, next) = (thread as u64, ((thread + 1) % plan.threads) as u64);
            move |_: &mut Probe| {
                let backoff = B::default();
                while token.load(Acquire) != me && !is_winding_down() {
                    snooze(&backoff);
                }
                token.store(next, Release);
            }
        })
    }
    let contenders = vec![
        Contender::new("Backoff::snooze", Role::Ours, |plan| run(plan, Backoff::snooze)),
        Contender::new("crossbeam snooze", Role::Peer, |plan| run(plan, Crossbeam::snooze)),
    ];
    Cell { load: "snooze ping-pong".into(), threads, contenders }
}
