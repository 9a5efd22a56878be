//! Uses of the async locks other than one long-lived hot lock.

use std::sync::Arc;

use breakstep::future;
use futures::future::{join, join_all};
use harness::{Cell, Contender, Plan, Role, Sample, is_winding_down};
use tokio::task::yield_now;

use super::tasks::{Lock, Pair, Semaphore};

#[derive(Clone, Copy, Debug)]
pub enum Use {
    /// One task writes, and the others hold read locks across a yield. Only the writes count.
    LoneWriter,
    /// Each operation makes a mutex, for two joined futures that yield inside.
    NewMutex,
    /// Each operation makes a semaphore, and one future waits there for another's permit.
    NewSemaphore,
    /// Each operation holds 10,000 mutexes, and has one future wait for each.
    ManyLocks,
}

impl Use {
    pub fn cell(self, workers: usize) -> Cell {
        use {async_lock as smol, tokio::sync as tokio};
        let contenders = vec![
            self.on::<future::Mutex<Pair>, future::RwLock<Pair>, future::Semaphore>(
                "breakstep",
                workers,
            ),
            self.on::<tokio::Mutex<Pair>, tokio::RwLock<Pair>, tokio::Semaphore>("tokio", workers),
            self.on::<smol::Mutex<Pair>, smol::RwLock<Pair>, smol::Semaphore>(
                "async-lock",
                workers,
            ),
        ];
        let load = match self {
            Self::LoneWriter => "writes among 15 readers that await",
            Self::NewMutex => "a new mutex for two futures",
            Self::NewSemaphore => "a new semaphore as a signal",
            Self::ManyLocks => "a waiter on each of 10,000 mutexes",
        };
        Cell { load: load.into(), threads: workers, contenders }
    }

    fn on<M: Lock, R: Lock, S: Semaphore>(self, name: &str, workers: usize) -> Contender {
        let role = if name == "breakstep" { Role::Ours } else { Role::Peer };
        Contender::new(name, role, move |plan| match self {
            Self::LoneWriter => lone_writer::<R>(workers, plan),
            Self::NewMutex => repeat(workers, plan, 1, || new_mutex::<M>()),
            Self::NewSemaphore => repeat(workers, plan, 1, || new_semaphore::<S>()),
            Self::ManyLocks => repeat(workers, plan, LOCKS, || many_locks::<M>()),
        })
    }
}

const LOCKS: u64 = 10_000;

/// Has one task on each worker repeat an `operation`, which counts as so many `waits`.
fn repeat<Done>(workers: usize, plan: Plan, waits: u64, operation: fn() -> Done) -> Sample
where
    Done: Future<Output = ()> + Send + 'static,
{
    harness::run_tasks_on(workers, Plan { threads: workers.max(1), ..plan }, |_, _| async move {
        let mut count = 0;
        while !is_winding_down() {
            operation().await;
            count += waits;
        }
        count
    })
}

async fn new_mutex<M: Lock>() {
    let mutex = M::create();
    let add = async || {
        let mut pair = mutex.writing().await;
        smol::future::yield_now().await;
        pair.0 += 1;
    };
    join(add(), add()).await;
    assert_eq!(mutex.reading().await.0, 2, "a write was lost");
}

async fn new_semaphore<S: Semaphore>() {
    let semaphore = S::create(0);
    drop(join(semaphore.permit(), async { semaphore.add(1) }).await);
}

async fn many_locks<M: Lock>() {
    let mutexes = Vec::from_iter((0..LOCKS).map(|_| M::create()));
    let mut guards = Vec::new();
    for mutex in &mutexes {
        guards.push(mutex.writing().await);
    }
    let waiters = mutexes.iter().map(|mutex| Box::pin(mutex.writing()));
    let mut waiters = Vec::from_iter(waiters.map(futures::future::maybe_done));
    // tokio's budget would keep most of these from getting as far as a queue.
    tokio::task::unconstrained(std::future::poll_fn(|context| {
        waiters
            .iter_mut()
            .for_each(|it| assert!(std::pin::Pin::new(it).poll(context).is_pending()));
        std::task::Poll::Ready(())
    }))
    .await;
    drop(guards);
    tokio::task::unconstrained(join_all(waiters)).await;
}

fn lone_writer<R: Lock>(workers: usize, plan: Plan) -> Sample {
    let lock = Arc::new(R::create());
    let mut sample = harness::run_tasks_on(workers, Plan { threads: 16, ..plan }, |task, _| {
        let lock = lock.clone();
        async move {
            let mut count = 0;
            while !is_winding_down() {
                if task == 0 {
                    lock.writing().await.0 += 1;
                    // Without a budget, a writer that never waits would keep its worker.
                    if count % 128 == 127 {
                        yield_now().await;
                    }
                } else {
                    let _reading = lock.reading().await;
                    yield_now().await;
                }
                count += 1;
            }
            count
        }
    });
    sample.operations.truncate(1);
    assert_eq!(futures::executor::block_on(lock.reading()).0, sample.total(), "a write was lost");
    sample
}
