use std::sync::Barrier;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use crossbeam_utils::CachePadded;
use hdrhistogram::Histogram;

use crate::Work;

/// Static, so that a contender's own wait loop can see it. One run at a time.
static RUNNING: CachePadded<AtomicBool> = CachePadded::new(AtomicBool::new(false));

/// Whether the run is over. A contender that never sleeps should yield from
/// here on, or its threads may need minutes to finish their last operations.
#[inline]
pub fn is_winding_down() -> bool {
    !RUNNING.load(Relaxed)
}

/// The settings of one run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How many threads contend.
    pub threads: usize,
    /// For how long.
    pub length: Duration,
    /// Whether to time each wait, which costs too much for a throughput run.
    pub clocked: bool,
}

/// One thread's instruments.
pub struct Probe {
    waits: Option<Histogram<u64>>,
    chain: u64,
    rng: fastrand::Rng,
    counted: u64,
    attempts: u64,
    worst_attempts: u64,
}

impl Probe {
    pub(crate) fn new(index: usize, is_clocked: bool) -> Self {
        Self {
            waits: is_clocked.then(histogram),
            chain: 1,
            rng: fastrand::Rng::with_seed(index as u64),
            counted: 0,
            attempts: 0,
            worst_attempts: 0,
        }
    }

    /// Calls `wait`, and records how long it took if this run is clocked.
    #[inline(always)]
    pub fn wait<R>(&mut self, wait: impl FnOnce() -> R) -> R {
        let start = self.start_wait();
        let result = wait();
        self.end_wait(start);
        result
    }

    /// The time, if this run is clocked.
    #[inline(always)]
    pub fn start_wait(&self) -> Option<Instant> {
        self.waits.is_some().then(Instant::now)
    }

    /// Records a wait that began at `start` and ends now.
    #[inline(always)]
    pub fn end_wait(&mut self, start: Option<Instant>) {
        if let Some(start) = start {
            self.record_wait(start);
        }
    }

    #[inline(never)]
    fn record_wait(&mut self, start: Instant) {
        if let Some(waits) = &mut self.waits {
            waits.saturating_record(start.elapsed().as_nanos() as u64);
        }
    }

    /// Does `work` on this thread.
    #[inline(always)]
    pub fn work(&mut self, work: Work) {
        work.run(&mut self.chain);
    }

    /// Does from a half to one and a half times `work`, at random. With fixed lengths,
    /// threads can fall into step.
    #[inline(always)]
    pub fn work_about(&mut self, work: Work) {
        work.varied(&mut self.rng).run(&mut self.chain);
    }

    /// Records that an operation took `attempts` tries.
    #[inline(always)]
    pub fn attempts(&mut self, attempts: u64) {
        self.counted += 1;
        self.attempts += attempts;
        self.worst_attempts = self.worst_attempts.max(attempts);
    }
}

/// What one run measured.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Sample {
    /// Operations that each thread finished.
    pub operations: Vec<u64>,
    /// From the start signal to the stop signal.
    pub elapsed: Duration,
    /// CPU time that the process used meanwhile.
    pub cpu: Duration,
    /// Waits in nanoseconds. Empty unless the run was clocked.
    #[serde(with = "as_pairs")]
    pub waits: Histogram<u64>,
    /// Calls of [`Probe::attempts`].
    pub counted: u64,
    /// The sum of all that they passed.
    pub attempts: u64,
    /// The largest of those.
    pub worst_attempts: u64,
    /// The share of the CPU time that a profiler found in locks, if one ran.
    pub in_locks: Option<f64>,
}

/// A histogram as its values and their counts.
mod as_pairs {
    use hdrhistogram::Histogram;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(waits: &Histogram<u64>, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(
            waits.iter_recorded().map(|it| (it.value_iterated_to(), it.count_at_value())),
        )
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Histogram<u64>, D::Error> {
        let mut waits = super::histogram();
        for (value, count) in Vec::<(u64, u64)>::deserialize(input)? {
            waits.record_n(value, count).map_err(Error::custom)?;
        }
        Ok(waits)
    }
}

impl Sample {
    /// A run of `elapsed` in which nothing has been counted.
    pub fn empty(elapsed: Duration) -> Self {
        Self {
            elapsed,
            cpu: Duration::ZERO,
            operations: Vec::new(),
            waits: histogram(),
            counted: 0,
            attempts: 0,
            worst_attempts: 0,
            in_locks: None,
        }
    }

    /// Operations of all threads, to check against the shared state.
    pub fn total(&self) -> u64 {
        self.operations.iter().sum()
    }

    /// Operations per second. Each thread's last one ended after the stop
    /// signal, so it does not count.
    pub fn throughput(&self) -> f64 {
        let in_time: u64 = self.operations.iter().map(|count| count.saturating_sub(1)).sum();
        in_time as f64 / self.elapsed.as_secs_f64()
    }

    /// Jain's index: 1 if all threads did the same, 1/n if one did everything.
    pub fn fairness(&self) -> f64 {
        let squares: f64 = self.operations.iter().map(|&count| (count as f64).powi(2)).sum();
        (self.total() as f64).powi(2) / (self.operations.len() as f64 * squares).max(1.0)
    }
}

pub(crate) fn histogram() -> Histogram<u64> {
    const AN_HOUR_IN_NANOS: u64 = 3_600_000_000_000;
    Histogram::new_with_max(AN_HOUR_IN_NANOS, 2).expect("the bounds are valid")
}

/// Gives the `start` signal, and the stop signal when the plan's time is up.
pub(crate) fn time_run(plan: Plan, start: impl FnOnce()) -> Sample {
    RUNNING.store(true, Relaxed);
    let (cpu_start, began) = (ProcessTime::now(), Instant::now());
    start();
    thread::sleep(plan.length);
    RUNNING.store(false, Relaxed);
    Sample { cpu: cpu_start.elapsed(), ..Sample::empty(began.elapsed()) }
}

/// Runs `measure` beside `count` threads that only burn CPU.
pub fn beside_busy_threads<R>(count: usize, measure: impl FnOnce() -> R) -> R {
    let is_over = CachePadded::new(AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| (0_u64..).find(|_| is_over.load(Relaxed)));
        }
        let result = measure();
        is_over.store(true, Relaxed);
        result
    })
}

/// Has each thread build its operation from its index, and repeat it for the
/// length of the plan.
pub fn run<Op: FnMut(&mut Probe)>(plan: Plan, build: impl Fn(usize) -> Op + Sync) -> Sample {
    run_until(plan, build, || ())
}

/// Like [`run`], and calls `release` after the stop signal, to free threads
/// that wait for a partner who has left.
pub fn run_until<Op: FnMut(&mut Probe)>(
    plan: Plan,
    build: impl Fn(usize) -> Op + Sync,
    release: impl FnOnce(),
) -> Sample {
    let spawned = Barrier::new(plan.threads);
    let awake = AtomicUsize::new(0);
    let started = AtomicBool::new(false);
    let contend = |index| {
        let mut operation = build(index);
        let mut probe = Probe::new(index, plan.clocked);
        // Leaving a barrier takes long, so the clock starts only once all have.
        spawned.wait();
        awake.fetch_add(1, Relaxed);
        while !started.load(Acquire) {
            thread::yield_now();
        }
        let mut count = 0;
        while !is_winding_down() {
            operation(&mut probe);
            count += 1;
        }
        (count, probe)
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..plan.threads).map(|index| scope.spawn(move || contend(index))).collect();
        while awake.load(Relaxed) < plan.threads {
            thread::sleep(Duration::from_micros(200));
        }
        let mut sample = time_run(plan, || started.store(true, Release));
        release();
        for thread in threads {
            let (count, probe) = thread.join().expect("a contending thread panicked");
            sample.operations.push(count);
            sample.counted += probe.counted;
            sample.attempts += probe.attempts;
            sample.worst_attempts = sample.worst_attempts.max(probe.worst_attempts);
            if let Some(waits) = probe.waits {
                sample.waits += waits;
            }
        }
        sample
    })
}
