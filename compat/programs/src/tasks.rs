//! Tasks on tokio, whose channels, semaphore, scheduler and blocking pool all have locks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use harness::{Plan, Probe, Sample, Work, end_task_wait, is_winding_down};
use tokio::sync::{Semaphore, mpsc, oneshot};

const TASKS_PER_WORKER: usize = 4;

/// Has as many tasks as the plan has threads repeat `operation`.
fn repeat<Done: Future<Output = ()> + Send>(
    workers: usize,
    plan: Plan,
    operation: impl Fn(u64) -> Done + Clone + Send + 'static,
) -> Sample {
    harness::run_tasks_on(workers, plan, |_, _: Probe| {
        let operation = operation.clone();
        async move {
            let mut count = 0;
            while !is_winding_down() {
                let start = plan.clocked.then(Instant::now);
                operation(count).await;
                end_task_wait(start);
                count += 1;
            }
            count
        }
    })
}

/// Gives the plan's threads to the runtime as its workers.
fn on_workers<Done: Future<Output = ()> + Send>(
    plan: Plan,
    operation: impl Fn(u64) -> Done + Clone + Send + 'static,
) -> Sample {
    repeat(plan.threads, Plan { threads: plan.threads * TASKS_PER_WORKER, ..plan }, operation)
}

/// Tasks send requests to one actor through a bounded channel, and await its replies.
pub fn channels(plan: Plan) -> Sample {
    static ACTOR: LazyLock<mpsc::Sender<(u64, oneshot::Sender<u64>)>> = LazyLock::new(|| {
        let (sender, mut requests) = mpsc::channel::<(u64, oneshot::Sender<u64>)>(16);
        tokio::spawn(async move {
            while let Some((number, reply)) = requests.recv().await {
                reply.send(number + 1).expect("the task is waiting");
            }
        });
        sender
    });
    on_workers(plan, async |number| {
        let (reply, answer) = oneshot::channel();
        ACTOR.send((number, reply)).await.expect("the actor is running");
        assert_eq!(answer.await, Ok(number + 1));
    })
}

/// Tasks share four permits, and yield while they have one.
pub fn semaphore(plan: Plan) -> Sample {
    const PERMITS: usize = 4;
    let shared = Arc::new((Semaphore::new(PERMITS), AtomicUsize::new(0)));
    on_workers(plan, move |_| {
        let shared = shared.clone();
        async move {
            let (semaphore, inside) = &*shared;
            let _permit = semaphore.acquire().await.expect("it is never closed");
            assert!(inside.fetch_add(1, Relaxed) < PERMITS, "too many tasks got in");
            tokio::task::yield_now().await;
            inside.fetch_sub(1, Relaxed);
        }
    })
}

/// Tasks on two workers hand jobs to the default blocking pool, which starts a thread for each.
pub fn blocking(job: Duration, plan: Plan) -> Sample {
    let job = Work::new(job);
    repeat(2, plan, move |number| async move {
        let result = tokio::task::spawn_blocking(move || {
            job.run(&mut 1);
            number + 1
        });
        assert_eq!(result.await.ok(), Some(number + 1), "a job was lost");
    })
}
