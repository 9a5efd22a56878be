//! Workers that are idle most of the time, so that only the CPU time of a job matters.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use breakstep::EventCount;
use harness::{Cell, Contender, Plan, Probe, Role, Sample, is_winding_down};

use super::mutexes::{Program, WithCondvar};

/// Thread 0 sleeps for this long and submits an empty job, over and over. The others take the jobs.
#[derive(Clone, Copy)]
pub struct Trickle(pub Duration);

impl Trickle {
    /// Every condition variable, and `EventCount`.
    pub fn cell_with_event_count(self, threads: usize) -> Cell {
        let mut cell = self.cell(threads);
        let run = move |plan| {
            let (jobs, has_jobs) = (AtomicU64::new(0), EventCount::new());
            let submit = || {
                jobs.fetch_add(1, Relaxed);
                has_jobs.notify_one();
            };
            let try_take = || jobs.try_update(Relaxed, Relaxed, |jobs| jobs.checked_sub(1)).is_ok();
            let take =
                || has_jobs.wait(|| try_take().then_some(1).or(is_winding_down().then_some(0)));
            self.measure(plan, submit, take, || _ = has_jobs.notify_all(), || jobs.load(Relaxed))
        };
        cell.contenders.insert(1, Contender::new("breakstep EventCount", Role::Ours, run));
        cell
    }

    /// `take` returns how many jobs it got, which is none only once the run is over.
    fn measure(
        self,
        plan: Plan,
        submit: impl Fn() + Sync,
        take: impl Fn() -> u64 + Sync,
        release: impl FnOnce(),
        jobs_left: impl FnOnce() -> u64,
    ) -> Sample {
        let taken = AtomicU64::new(0);
        let operation = |thread| match thread {
            0 => {
                thread::sleep(self.0);
                submit();
            }
            _ => _ = taken.fetch_add(take(), Relaxed),
        };
        let operation = &operation;
        let mut sample =
            harness::run_until(plan, |thread| move |_: &mut Probe| operation(thread), release);
        sample.operations.truncate(1);
        assert_eq!(taken.load(Relaxed) + jobs_left(), sample.total(), "a job was lost");
        sample
    }
}

impl Program for Trickle {
    fn name(self) -> String {
        format!("a job every {:?}", self.0)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let (jobs, has_jobs) = (K::new(0_u64), K::Condvar::default());
        let submit = || {
            *K::lock(&jobs) += 1;
            K::notify_one(&has_jobs);
        };
        let take = || {
            let mut jobs = K::lock(&jobs);
            while *jobs == 0 && !is_winding_down() {
                jobs = K::wait(&has_jobs, jobs);
            }
            let taken = (*jobs).min(1);
            *jobs -= taken;
            taken
        };
        let release = || {
            drop(K::lock(&jobs));
            K::notify_all(&has_jobs);
        };
        self.measure(plan, submit, take, release, || *K::lock(&jobs))
    }
}
