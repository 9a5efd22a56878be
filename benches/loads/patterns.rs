//! Loads with a shape: uneven, bursty, paced or hostile.

use std::thread;
use std::time::{Duration, Instant};

use harness::{Plan, Probe, Sample, Work, is_winding_down};

use super::mutexes::{Program, WithCondvar};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pattern {
    /// Exponential times: a mean of 300 ns inside and 700 ns outside.
    Random,
    /// Sections of 30 ns, and one in a hundred of 30 µs; 200 ns outside.
    TwoPeaked,
    /// Fifty empty sections back to back, then 20 µs outside.
    Bursts,
    /// Sections of 1 µs that arrive at 200,000 a second in all, whatever happens.
    /// A wait counts from when its section was due.
    FixedRate,
    /// The same, straight after a spell in which every thread locks without a pause.
    FixedRateAfterSpell,
    /// Sections of 100 ns, and one in a thousand sleeps for 100 µs; 500 ns outside.
    SleepingHolder,
    /// Thread 0 holds for 300 µs and relocks at once. The others lock, then sleep
    /// for this long, and only their waits are recorded.
    Relocker(Duration),
    /// Sections of 100 ns with 500 ns outside. Thread 0 runs at nice 19, and only
    /// the others' waits are recorded.
    LowPriority,
}

impl Program for Pattern {
    fn name(self) -> String {
        match self {
            Self::Random => "random lengths",
            Self::TwoPeaked => "two-peaked sections",
            Self::Bursts => "bursts",
            Self::FixedRate => "fixed-rate arrivals",
            Self::FixedRateAfterSpell => "fixed-rate arrivals after a busy spell",
            Self::SleepingHolder => "holders that sleep",
            Self::Relocker(pause) => return format!("beside a relocker, every {pause:?}"),
            Self::LowPriority => "one thread at nice 19",
        }
        .into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let count = &K::new(0_u64);
        let spell_ends = Instant::now() + Duration::from_millis(30);
        let work = |nanos: f64| Work::new(Duration::from_nanos(nanos as u64));
        let sample = harness::run(plan, |thread| {
            let mut rng = fastrand::Rng::with_seed(thread as u64);
            let mut step = |index: usize| match self {
                Self::Random => [300.0, 700.0].map(|mean| -mean * (1.0 - rng.f64()).ln()),
                Self::TwoPeaked => [if rng.u32(..100) == 0 { 30_000.0 } else { 30.0 }, 200.0],
                Self::Bursts => [0.0, if index % 50 == 49 { 20_000.0 } else { 0.0 }],
                Self::FixedRate | Self::FixedRateAfterSpell => [1_000.0, 0.0],
                Self::SleepingHolder | Self::LowPriority => [100.0, 500.0],
                Self::Relocker(_) => [if thread == 0 { 300_000.0 } else { 0.0 }, 0.0],
            };
            let mut steps =
                Vec::from_iter((0..1_000).map(|index| step(index).map(work))).into_iter().cycle();
            let is_special = thread == 0 && matches!(self, Self::Relocker(_) | Self::LowPriority);
            if is_special && self == Self::LowPriority {
                lower_priority();
            }
            while self == Self::FixedRateAfterSpell && Instant::now() < spell_ends {
                (0..100).for_each(|_| drop(K::lock(count)));
            }
            let (period, mut due) = (Duration::from_micros(5) * plan.threads as u32, None);
            move |probe: &mut Probe| {
                let [inside, outside] = steps.next().expect("it cycles");
                if let Self::Relocker(pause) = self
                    && !is_special
                {
                    thread::sleep(pause);
                }
                let mut start = probe.start_wait().filter(|_| !is_special);
                if matches!(self, Self::FixedRate | Self::FixedRateAfterSpell) {
                    let due = due.get_or_insert_with(|| Instant::now() + period.mul_f64(rng.f64()));
                    *due += period;
                    thread::sleep(*due - Instant::now());
                    start = start.and(Some(*due));
                }
                let mut count = K::lock(count);
                probe.end_wait(start);
                *count += 1;
                probe.work(inside);
                if self == Self::SleepingHolder && count.is_multiple_of(1_000) {
                    thread::sleep(Duration::from_micros(100));
                }
                drop(count);
                probe.work(outside);
            }
        });
        assert_eq!(*K::lock(count), sample.total(), "{} lost an update", K::NAME);
        sample
    }
}

fn lower_priority() {
    // Only Linux gives each thread a priority of its own.
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19)
        .expect("anyone may be nicer");
}

/// Every thread blocks on a lock that is held for the whole run. Only the CPU time,
/// which includes going to sleep, means anything.
#[derive(Clone, Copy)]
pub struct Blocked;

impl Program for Blocked {
    fn name(self) -> String {
        "blocked on a held lock".into()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let mutex = &K::new(());
        let held = K::lock(mutex);
        let sample =
            harness::run_until(plan, |_| |_: &mut Probe| drop(K::lock(mutex)), || drop(held));
        assert!(is_winding_down() && sample.total() <= plan.threads as u64);
        sample
    }
}

/// A program beside two threads that only burn CPU.
#[derive(Clone, Copy)]
pub struct Crowded<P>(pub P);

impl<P: Program> Program for Crowded<P> {
    fn name(self) -> String {
        self.0.name()
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        harness::beside_busy_threads(2, || self.0.run::<K>(plan))
    }
}
