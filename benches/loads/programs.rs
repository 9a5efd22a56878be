//! Small programs built on a mutex and condition variables.

use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use harness::{Plan, Probe, Sample, Work, is_winding_down};
use lru::LruCache;
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::mutexes::{Program, WithCondvar};

/// Frees the threads that wait on `condvars` once the run is over.
fn release<K: WithCondvar, T: Send + 'static>(mutex: &K::Mutex<T>, condvars: &[K::Condvar]) {
    // A thread that saw the run going on is waiting by the time we hold the lock.
    drop(K::lock(mutex));
    condvars.iter().for_each(K::notify_all);
}

/// When a thread calls `notify`. Both are common in real programs.
#[derive(Clone, Copy, PartialEq)]
pub enum Notify {
    AfterUnlock,
    UnderLock,
}

impl Notify {
    #[inline(always)]
    fn with<Guard>(self, guard: Guard, notify: impl FnOnce()) {
        let _kept = (self == Self::UnderLock).then_some(guard);
        notify();
    }

    fn suffix(self) -> &'static str {
        if self == Self::UnderLock { ", notified under the lock" } else { "" }
    }
}

/// A bounded queue. Half of the threads produce, and half consume.
#[derive(Clone, Copy)]
pub struct JobQueue {
    pub capacity: usize,
    /// The work to make a job, and again to do it.
    pub job: Duration,
    pub notify: Notify,
}

impl Program for JobQueue {
    fn name(self) -> String {
        format!("job queue of {}, {:?} jobs{}", self.capacity, self.job, self.notify.suffix())
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        #[derive(Default)]
        struct Jobs {
            queue: VecDeque<u64>,
            made: u64,
            done: u64,
        }
        let (jobs, work) = (&K::new(Jobs::default()), Work::new(self.job));
        let condvars @ [has_room, has_jobs] = &Default::default();
        let operation = |produces: bool, probe: &mut Probe| {
            let (awaited, notified) =
                if produces { (has_room, has_jobs) } else { (has_jobs, has_room) };
            let blocked_at = if produces { self.capacity } else { 0 };
            let mut jobs = probe.wait(|| K::lock(jobs));
            while jobs.queue.len() == blocked_at {
                if is_winding_down() {
                    return;
                }
                jobs = K::wait(awaited, jobs);
            }
            let Jobs { queue, made, done } = &mut *jobs;
            if produces {
                queue.push_back(*made);
                *made += 1;
            } else {
                assert_eq!(queue.pop_front(), Some(*done), "{} reordered the jobs", K::NAME);
                *done += 1;
            }
            self.notify.with(jobs, || K::notify_one(notified));
            probe.work(work);
        };
        harness::run_until(
            plan,
            |thread| move |probe: &mut Probe| operation(thread % 2 == 0, probe),
            || release::<K, _>(jobs, condvars),
        )
    }
}

/// An LRU cache of 1,000 entries, asked for 10,000 keys with Zipf's skew.
#[derive(Clone, Copy)]
pub struct Cache;

impl Program for Cache {
    fn name(self) -> String {
        "LRU cache".into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let cache = &K::new(LruCache::new(const { NonZeroUsize::new(1_000).unwrap() }));
        let skew = rand_distr::Zipf::new(10_000.0, 1.0).expect("the parameters are valid");
        harness::run(plan, |thread| {
            let mut rng = SmallRng::seed_from_u64(thread as u64);
            move |probe: &mut Probe| {
                let key = rng.sample::<f64, _>(skew) as u64;
                let value = *probe.wait(|| K::lock(cache)).get_or_insert(key, || !key);
                assert_eq!(value, !key, "{} corrupted the cache", K::NAME);
            }
        })
    }
}

/// An ordered collection of a few thousand random keys, with 50 ns of other work.
#[derive(Clone, Copy, Debug)]
pub enum Collection {
    /// Each operation inserts a key, or removes it if it is there.
    Map,
    /// Each operation pushes a key and pops the largest.
    Heap,
}

impl Program for Collection {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        const KEYS: u32 = 4_096;
        let shared = &K::new((BTreeMap::new(), BinaryHeap::from_iter(0..KEYS), 0));
        let outside = Work::new(Duration::from_nanos(50));
        let sample = harness::run(plan, |thread| {
            let mut rng = fastrand::Rng::with_seed(thread as u64);
            move |probe: &mut Probe| {
                let (key, mut guard) = (rng.u32(..KEYS), probe.wait(|| K::lock(shared)));
                let (map, heap, count) = &mut *guard;
                *count += 1;
                match self {
                    Self::Map => _ = map.remove(&key).or_else(|| map.insert(key, key)),
                    Self::Heap => {
                        let largest = heap.pop().expect("it keeps its size");
                        heap.push(largest.wrapping_sub(key));
                    }
                }
                drop(guard);
                probe.work_about(outside);
            }
        });
        assert_eq!(K::lock(shared).2, sample.total(), "{} lost an update", K::NAME);
        sample
    }
}

/// A pool of 8 connections, each used for a microsecond, awaited with a timeout.
/// The wait is the whole check-out.
#[derive(Clone, Copy)]
pub struct Pool;

impl Program for Pool {
    fn name(self) -> String {
        "connection pool".into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        const CONNECTIONS: usize = 8;
        const TIMEOUT: Duration = Duration::from_secs(5);
        let idle = &K::new(Vec::from_iter(0..CONNECTIONS));
        let (returned, query) = (&K::Condvar::default(), Work::new(Duration::from_micros(1)));
        let check_out = || {
            let (mut idle, mut since) = (K::lock(idle), None);
            loop {
                if let Some(connection) = idle.pop() {
                    return Some(connection);
                }
                let left = TIMEOUT.checked_sub(since.get_or_insert_with(Instant::now).elapsed())?;
                idle = K::wait_for(returned, idle, left);
            }
        };
        let sample = harness::run(plan, |_| {
            |probe: &mut Probe| {
                let connection = probe.wait(check_out).expect("a check-out timed out");
                probe.work(query);
                K::lock(idle).push(connection);
                K::notify_one(returned);
            }
        });
        assert_eq!(K::lock(idle).len(), CONNECTIONS, "{} lost a connection", K::NAME);
        sample
    }
}

/// Threads meet at a barrier, over and over. Two threads play ping-pong with
/// `notify_one`; of more, the last to arrive calls `notify_all`.
#[derive(Clone, Copy)]
pub enum Rounds {
    PingPong(Notify),
    Broadcast(Notify),
}

impl Program for Rounds {
    fn name(self) -> String {
        match self {
            Self::PingPong(notify) => format!("condvar ping-pong{}", notify.suffix()),
            Self::Broadcast(notify) => format!("notify_all{}", notify.suffix()),
        }
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let arrivals = &K::new(0_u64);
        let condvars @ [next_round] = &Default::default();
        let threads = plan.threads as u64;
        let meet = |_: &mut Probe| {
            let mut arrived = K::lock(arrivals);
            *arrived += 1;
            let round_end = arrived.next_multiple_of(threads);
            if *arrived == round_end {
                return match self {
                    Self::PingPong(notify) => notify.with(arrived, || K::notify_one(next_round)),
                    Self::Broadcast(notify) => notify.with(arrived, || K::notify_all(next_round)),
                };
            }
            while *arrived < round_end && !is_winding_down() {
                arrived = K::wait(next_round, arrived);
            }
        };
        let sample = harness::run_until(plan, |_| meet, || release::<K, _>(arrivals, condvars));
        assert_eq!(*K::lock(arrivals), sample.total(), "{} lost an arrival", K::NAME);
        sample
    }
}

/// Thread 0 announces a round under the lock, and waits until each of the others has
/// answered. Those unlock only once in a round, so they are served strictly in order.
/// An operation is a whole round.
#[derive(Clone, Copy)]
pub struct RollCall;

impl Program for RollCall {
    fn name(self) -> String {
        "roll call, notified under the lock".into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        // The round, and how many have yet to answer.
        let roll = &K::new((0_u64, 0));
        let condvars @ [begun, ended] = &Default::default();
        let step = |thread| {
            let (mut roll, mut answered) = (K::lock(roll), 0);
            if thread == 0 {
                *roll = (roll.0 + 1, plan.threads - 1);
                K::notify_all(begun);
                while roll.1 > 0 && !is_winding_down() {
                    roll = K::wait(ended, roll);
                }
                return;
            }
            while !is_winding_down() {
                if std::mem::replace(&mut answered, roll.0) != roll.0 {
                    roll.1 -= 1;
                    if roll.1 == 0 {
                        K::notify_one(ended);
                    }
                }
                roll = K::wait(begun, roll);
            }
        };
        let build = |thread| move |_: &mut Probe| step(thread);
        harness::run_until(plan, build, || release::<K, _>(roll, condvars))
    }
}

/// `notify_one` with nobody waiting.
#[derive(Clone, Copy)]
pub struct IdleNotify;

impl Program for IdleNotify {
    fn name(self) -> String {
        "notify, no waiter".into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let condvar = &K::Condvar::default();
        harness::run(plan, |_| |_: &mut Probe| K::notify_one(black_box(condvar)))
    }
}

/// Each section writes to `lines` cache lines.
#[derive(Clone, Copy)]
pub struct Scatter {
    pub lines: usize,
    pub outside: Duration,
}

impl Program for Scatter {
    fn name(self) -> String {
        format!("{} cache lines, {:?} out", self.lines, self.outside)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let lines = &K::new(vec![crossbeam_utils::CachePadded::new(0_u64); self.lines]);
        let outside = Work::new(self.outside);
        let sample = harness::run(plan, |_| {
            move |probe: &mut Probe| {
                probe.wait(|| K::lock(lines)).iter_mut().for_each(|line| **line += 1);
                probe.work(outside);
            }
        });
        let total = sample.total();
        assert!(K::lock(lines).iter().all(|line| **line == total), "{} lost an update", K::NAME);
        sample
    }
}

/// A thread pool. Half of the threads are its workers, and each of the others submits a job and
/// waits for the result.
#[derive(Clone, Copy)]
pub struct SubmitAndWait {
    pub job: Duration,
}

impl Program for SubmitAndWait {
    fn name(self) -> String {
        format!("thread pool, submit and wait, {:?} jobs", self.job)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let (jobs, has_jobs) = (&K::new(VecDeque::<(usize, u64)>::new()), &[K::Condvar::default()]);
        let results =
            &Vec::from_iter((0..plan.threads).map(|_| (K::new(0), [K::Condvar::default()])));
        let job = Work::new(self.job);
        let submit = |client: usize| {
            let (result, [is_ready]) = &results[client];
            let request = *K::lock(result) + 1;
            K::lock(jobs).push_back((client, request));
            K::notify_one(&has_jobs[0]);
            let mut result = K::lock(result);
            while *result != request && !is_winding_down() {
                result = K::wait(is_ready, result);
            }
        };
        let serve = |probe: &mut Probe| {
            let mut queue = K::lock(jobs);
            while queue.is_empty() && !is_winding_down() {
                queue = K::wait(&has_jobs[0], queue);
            }
            let Some((client, request)) = queue.pop_front() else { return };
            drop(queue);
            probe.work_about(job);
            let (result, [is_ready]) = &results[client];
            let last = std::mem::replace(&mut *K::lock(result), request);
            assert_eq!(last + 1, request, "{} lost or repeated a job", K::NAME);
            K::notify_one(is_ready);
        };
        let operation = |thread| {
            move |probe: &mut Probe| {
                if thread % 2 == 0 { probe.wait(|| submit(thread)) } else { serve(probe) }
            }
        };
        harness::run_until(plan, operation, || {
            release::<K, _>(jobs, has_jobs);
            results.iter().for_each(|(result, is_ready)| release::<K, _>(result, is_ready));
        })
    }
}
