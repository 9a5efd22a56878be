//! Runs a model under loom or shuttle, and fails it if it proved less than it says.

pub(crate) mod engine;
pub(crate) mod world;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use engine::Engine;
use shuttle::scheduler::{PctScheduler, RandomScheduler};

/// `BREAKSTEP_DEEP=1` allows one more preemption, and many more schedules.
fn is_deep() -> bool {
    std::env::var_os("BREAKSTEP_DEEP").is_some_and(|value| !value.is_empty() && value != "0")
}

/// What a yield, or a sleep that nobody ends, does for the other threads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scheduler {
    /// Nothing: time passes whether they run or not.
    Hostile,
    /// They run until they stop, and no time passes.
    Timely,
    /// They run until they stop, and then time passes up to the next timer.
    Punctual,
}

/// What the mutex's waiters are advised to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Advising {
    /// What the tactics say for this many looks, and then to sleep.
    AsShipped(u32),
    /// Anything for this many looks, and then to sleep.
    Anything(u32),
    /// The kind with this index, for ever.
    Always(usize),
}

/// The size of a model, and the machine that it runs on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    threads: usize,
    preemptions: Option<usize>,
    faults: u32,
    freezes: Option<usize>,
    paths: &'static [&'static str],
    pub(crate) spins: bool,
    pub(crate) cpus: usize,
    pub(crate) advising: Advising,
    pub(crate) without_alarms: bool,
    pub(crate) longest_lag: Option<Duration>,
    pub(crate) scheduler: Scheduler,
    pub(crate) random: u64,
}

impl Model {
    /// Exhaustive, as shipped, with no faults. Nobody spins, as on one CPU.
    pub(crate) fn threads(threads: usize) -> Self {
        Self {
            threads,
            preemptions: None,
            faults: 0,
            freezes: None,
            paths: &[],
            spins: false,
            cpus: 1,
            advising: Advising::AsShipped(0),
            without_alarms: false,
            longest_lag: None,
            scheduler: Scheduler::Hostile,
            random: 1,
        }
    }

    pub(crate) fn preemptions(self, bound: usize) -> Self {
        Self { preemptions: Some(bound + usize::from(is_deep())), ..self }
    }

    /// Each execution may have this many early timeouts, spurious wake-ups and
    /// spurious CAS failures, anywhere.
    pub(crate) fn faults(self, faults: u32) -> Self {
        Self { faults, ..self }
    }

    /// `thread` may stop before any atomic operation until the others are done.
    pub(crate) fn freezes(self, thread: usize) -> Self {
        Self { freezes: Some(thread), ..self }
    }

    /// Threads spin before they sleep, and every random draw is `random`.
    pub(crate) fn spinning(self, random: u64) -> Self {
        Self { spins: true, advising: Advising::AsShipped(2), random, ..self }
    }

    /// Every random draw is `random`.
    pub(crate) fn random(self, random: u64) -> Self {
        Self { random, ..self }
    }

    pub(crate) fn advising(self, advising: Advising) -> Self {
        Self { spins: true, advising, ..self }
    }

    /// The machine has eight CPUs in two cache groups, so racers queue and heads call their crews.
    pub(crate) fn on_many_cpus(self, advising: Advising) -> Self {
        Self { cpus: 8, ..self.advising(advising) }
    }

    /// Runs the code for CPUs other than x86-64, which has fences and no alarms. An alarm would
    /// hide a wake-up that the logic loses.
    pub(crate) fn without_alarms(self) -> Self {
        Self { without_alarms: true, ..self }
    }

    /// Makes the alarm useless but adds no fence. Instead, every thread sees a store within `lag`,
    /// as on a real CPU.
    pub(crate) fn stores_land_within(self, lag: Duration) -> Self {
        let advising = Advising::AsShipped(1); // That makes a waiter watch.
        Self { without_alarms: true, longest_lag: Some(lag), advising, ..self }
    }

    /// Assumes that no thread is kept off the CPU for long: a yield lets the others
    /// run until they stop, and takes no time.
    /// Only for guarantees that state this assumption.
    pub(crate) fn timely(self) -> Self {
        Self { scheduler: Scheduler::Timely, ..self }
    }

    /// Like [`timely`](Self::timely), for guarantees about threads that take their time.
    pub(crate) fn punctual(self) -> Self {
        Self { scheduler: Scheduler::Punctual, ..self }
    }

    /// The model fails unless some execution reaches each of these.
    pub(crate) fn must_reach(self, paths: &'static [&'static str]) -> Self {
        Self { paths, ..self }
    }

    /// Explores every execution within the bounds with loom.
    pub(crate) fn check<S: 'static>(
        self,
        setup: impl Fn() -> S + 'static,
        body: impl Fn(&S, usize) + 'static,
        verify: impl Fn(&S) + 'static,
    ) {
        let mut loom = loom::model::Builder::new();
        // With either limit, loom stops early and reports success. Running out
        // of branches is a failure, which is how an endless loop shows.
        (loom.max_duration, loom.max_permutations, loom.checkpoint_file) = (None, None, None);
        loom.max_branches = 2_000;
        loom.preemption_bound = self.preemptions;
        loom.expect_explicit_explore = true;
        self.run(Engine::Loom, setup, body, verify, |execution| loom.check(execution));
    }

    /// Samples executions with shuttle's random and PCT schedulers.
    ///
    /// `BREAKSTEP_SEED` picks other schedules. A failure prints its schedule,
    /// which `BREAKSTEP_REPLAY` runs again.
    pub(crate) fn sample<S: 'static>(
        self,
        setup: impl Fn() -> S + 'static,
        body: impl Fn(&S, usize) + 'static,
        verify: impl Fn(&S) + 'static,
    ) {
        /// PCT finds bugs that need up to this many well-placed preemptions.
        const DEPTH: usize = 5;
        let schedules = if is_deep() { 10_000 } else { 250 };
        let seed = std::env::var("BREAKSTEP_SEED")
            .map_or(1, |seed| seed.parse().expect("BREAKSTEP_SEED must be a whole number"));
        self.run(Engine::Shuttle, setup, body, verify, |execution| {
            if let Ok(schedule) = std::env::var("BREAKSTEP_REPLAY") {
                return shuttle::replay(execution, &schedule);
            }
            let random = RandomScheduler::new_from_seed(seed, schedules);
            shuttle::Runner::new(random, Default::default()).run(execution);
            let pct = PctScheduler::new_from_seed(seed, DEPTH, schedules);
            shuttle::Runner::new(pct, Default::default()).run(execution);
        });
    }

    fn run<S: 'static>(
        self,
        engine: Engine,
        setup: impl Fn() -> S + 'static,
        body: impl Fn(&S, usize) + 'static,
        verify: impl Fn(&S) + 'static,
        explore: impl FnOnce(&'static (dyn Fn() + Send + Sync)),
    ) {
        world::REACHED.take();
        let executions: &Cell<u64> = Box::leak(Box::default());
        let body: &'static _ = Box::leak(Box::new(body));
        let execution = OneOsThread(move || {
            executions.set(executions.get() + 1);
            world::execute((self, engine), &setup, body, &verify);
        });
        explore(Box::leak(Box::new(move || execution.get()())));

        let bound = match (engine, self.preemptions) {
            (Engine::Shuttle, _) => "sampled".into(),
            (Engine::Loom, None) => "exhaustive".into(),
            (Engine::Loom, Some(bound)) => format!("{bound} preemptions"),
        };
        let Self { threads, faults, .. } = self;
        let test = std::thread::current();
        let name = test.name().unwrap_or_default().trim_start_matches("models::");
        println!("| `{name}` | {threads} | {bound} | {faults} | {} |", executions.get());
        let reached = world::REACHED.take();
        for path in self.paths {
            assert!(reached.contains(path), "no execution reached {path:?}, only {reached:?}");
        }
    }
}

/// Asserts that the checker rejects `model` with a message that contains `why`.
pub(crate) fn assert_flagged(why: &str, model: impl FnOnce()) {
    let panic = catch_unwind(AssertUnwindSafe(model)).expect_err("the checker found nothing");
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
    assert!(message.contains(why), "flagged for another reason: {message}");
}

/// Both checkers ask for `Send` and `Sync`, yet run on one OS thread.
struct OneOsThread<T>(T);

// SAFETY: see above.
unsafe impl<T> Send for OneOsThread<T> {}
// SAFETY: see above.
unsafe impl<T> Sync for OneOsThread<T> {}

// Methods, so that a closure captures the wrapper and not its field.
impl<T> OneOsThread<T> {
    fn get(&self) -> &T {
        &self.0
    }

    fn into_inner(self) -> T {
        self.0
    }
}
