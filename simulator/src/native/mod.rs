//! The loads on the real machine, for calibration.

#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "../baselines.rs"]
mod baselines;
#[path = "../load.rs"]
pub mod load;
mod sys;

use breakstep::cas;
use harness::{Plan, Probe, Sample, Work};

use crate::cell::Cell;

type Mutex = breakstep::Mutex<()>;
type RwLock = breakstep::RwLock<()>;

pub struct Thread<'a> {
    probe: &'a mut Probe,
    inside: Work,
}

impl Thread<'_> {
    /// Only throughput is compared.
    fn end_wait(&mut self) {}

    fn draw(&mut self) -> f64 {
        fastrand::f64()
    }

    #[inline(always)]
    fn work_inside(&mut self) {
        self.probe.work_about(self.inside);
    }
}

fn run(cell: &Cell, operation: impl Fn(&mut Thread) + Sync) -> Sample {
    let (inside, outside, operation) =
        (Work::new(cell.inside), Work::new(cell.outside), &operation);
    let plan = Plan { threads: cell.threads(), length: cell.time, clocked: false };
    harness::beside_busy_threads(cell.busy, || {
        harness::run(plan, |_| {
            move |probe: &mut Probe| {
                operation(&mut Thread { probe, inside });
                probe.work_about(outside);
            }
        })
    })
}
