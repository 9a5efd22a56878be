//! Runs that contend as async tasks.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use hdrhistogram::Histogram;

use crate::run::{histogram, time_run};
use crate::{Plan, Probe, Sample};

const WORKERS: usize = 2;

thread_local! {
    /// Thousands of tasks with a histogram each would not fit in the cache.
    static WAITS: RefCell<Histogram<u64>> = RefCell::new(histogram());
}

/// Records a task's wait, which began at `start` if the run is clocked, and ends now.
#[inline(always)]
pub fn end_task_wait(start: Option<Instant>) {
    if let Some(start) = start {
        WAITS.with_borrow_mut(|waits| waits.saturating_record(start.elapsed().as_nanos() as u64));
    }
}

/// Runs as many tasks as the plan has threads, on two workers of tokio. `task` gets an index,
/// works until the run [winds down](crate::is_winding_down), and returns its operations.
pub fn run_tasks<Task>(plan: Plan, task: impl Fn(usize, Probe) -> Task) -> Sample
where
    Task: Future<Output = u64> + Send + 'static,
{
    run_tasks_on(WORKERS, plan, task)
}

/// Like [`run_tasks`], on so many `workers`.
pub fn run_tasks_on<Task>(workers: usize, plan: Plan, task: impl Fn(usize, Probe) -> Task) -> Sample
where
    Task: Future<Output = u64> + Send + 'static,
{
    let waits = Arc::new(Mutex::new(histogram()));
    let all_waits = waits.clone();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .on_thread_stop(move || WAITS.with_borrow(|ours| *all_waits.lock().unwrap() += ours))
        .build()
        .expect("the workers start");
    let (start, started) = tokio::sync::watch::channel(false);
    let ready = Arc::new(tokio::sync::Barrier::new(plan.threads + 1));
    let tasks = Vec::from_iter((0..plan.threads).map(|index| {
        let (task, ready) = (task(index, Probe::new(index, false)), ready.clone());
        let mut started = started.clone();
        runtime.spawn(async move {
            ready.wait().await;
            started.wait_for(|&started| started).await.expect("the run starts");
            task.await
        })
    }));
    runtime.block_on(ready.wait());
    // A worker gives the signal, so that this thread is asleep and keeps time from the start.
    let mut sample = time_run(plan, || drop(runtime.spawn(async move { start.send(true) })));
    for task in tasks {
        sample.operations.push(runtime.block_on(task).expect("a contending task panicked"));
    }
    drop(runtime);
    sample.waits += &*waits.lock().unwrap();
    sample
}
