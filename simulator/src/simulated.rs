//! The loads on the simulated machine.

#[path = "baselines.rs"]
mod baselines;
#[path = "load.rs"]
mod load;
#[path = "programs.rs"]
mod programs;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use harness::Sample;

use crate::cell::{Cell, Load};
use crate::machine::{self, Picos};
use crate::{cas, sys};

type Mutex = crate::tuned::Mutex<(), crate::tuned::Adaptive>;
type RwLock = crate::rwlock::aliases::RwLock<()>;

pub fn contenders(load: Load) -> Vec<load::Contender> {
    [load::contenders(load), programs::contenders(load)].concat()
}

struct Tally {
    sample: Sample,
    /// When each thread's wait began, if it is in one.
    waiting_since: Vec<Option<Picos>>,
}

impl Tally {
    fn end_wait(&mut self, thread: usize, now: Picos) {
        if let Some(start) = self.waiting_since[thread].take() {
            self.sample.waits.saturating_record((now - start) / 1000);
        }
    }
}

pub struct Thread<'a> {
    index: usize,
    inside: Duration,
    tally: &'a RefCell<Tally>,
}

impl Thread<'_> {
    fn start_wait(&mut self) {
        self.tally.borrow_mut().waiting_since[self.index] = Some(machine::with(|it| it.now));
    }

    /// How many operations it has finished.
    fn operations(&self) -> u64 {
        self.tally.borrow().sample.operations[self.index] - 1
    }

    fn end_wait(&mut self) {
        self.tally.borrow_mut().end_wait(self.index, machine::with(|machine| machine.now));
    }

    /// A random number from zero to below one.
    fn draw(&mut self) -> f64 {
        machine::with(|machine| machine.rng.f64())
    }

    fn work_inside(&mut self) {
        work_about(self.inside);
    }
}

fn picos(duration: Duration) -> Picos {
    duration.as_nanos() as Picos * 1000
}

fn work_about(mean: Duration) {
    if !mean.is_zero() {
        machine::work(machine::with(|machine| machine.rng.u64(..=picos(mean))) + picos(mean) / 2);
    }
}

fn run(cell: &Cell, operation: impl Fn(&mut Thread) + Clone + 'static) -> Sample {
    let (threads, &Cell { inside, outside, time, .. }) = (cell.threads(), cell);
    // A sample counts the operation that the end of the run interrupts.
    let sample = Sample { operations: vec![1; threads], ..Sample::empty(time) };
    let tally = Rc::new(RefCell::new(Tally { sample, waiting_since: vec![None; threads] }));
    let shared = tally.clone();
    let size = (cell.cores, threads + cell.busy);
    let profile = cell.profile.with_latencies(cell.latencies);
    let on_cores = machine::run(&profile, size, (picos(time), cell.seed), move |index| {
        if index >= threads {
            machine::work(picos(time));
        }
        let mut thread = Thread { index, inside, tally: &shared };
        loop {
            thread.start_wait();
            operation(&mut thread);
            shared.borrow_mut().sample.operations[index] += 1;
            work_about(outside);
        }
    });
    let mut tally = tally.borrow_mut();
    // Otherwise a thread that starves would not show.
    (0..threads).for_each(|thread| tally.end_wait(thread, picos(time)));
    let cpu = Duration::from_nanos(on_cores[..threads].iter().sum::<Picos>() / 1000);
    Sample { cpu, ..tally.sample.clone() }
}
