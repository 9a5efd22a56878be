//! Runs that contend as async tasks.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use hdrhistogram::Histogram;
use tokio::runtime::Builder;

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

/// Like [`run_tasks`], on so many `workers`. With none, the runtime is a current-thread one.
pub fn run_tasks_on<Task>(workers: usize, plan: Plan, task: impl Fn(usize, Probe) -> Task) -> Sample
where
    Task: Future<Output = u64> + Send + 'static,
{
    let waits = Arc::new(Mutex::new(histogram()));
    let all_waits = waits.clone();
    let hand_in = move || WAITS.with_borrow(|ours| *all_waits.lock().unwrap() += ours);
    let mut builder = match workers {
        0 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(workers.max(1)).on_thread_stop(hand_in.clone());
    let runtime = Arc::new(builder.build().expect("the workers start"));
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let driven = runtime.clone();
    // A current-thread runtime runs its tasks only inside `block_on`.
    let driver = std::thread::spawn(move || {
        _ = driven.block_on(stopped);
        hand_in();
    });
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
    drop(stop);
    driver.join().expect("the runtime does not panic");
    drop(runtime);
    sample.waits += &*waits.lock().unwrap();
    sample
}
