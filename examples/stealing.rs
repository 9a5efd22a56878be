//! A work-stealing thread pool whose idle workers sleep on an [`EventCount`].
//!
//! `cargo run --release --example stealing`

use std::iter;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread;
use std::time::Instant;

use breakstep::{EventCount, cas};
use crossbeam_deque::{Steal, Stealer, Worker};

type Job<'env> = Box<dyn FnOnce(&Spawner<'_, 'env>) + Send + 'env>;

struct Pool<'env> {
    stealers: Vec<Stealer<Job<'env>>>,
    /// Jobs that are queued or running.
    unfinished: AtomicUsize,
    /// Notified for each new job, and when the last has finished.
    changed: EventCount,
}

/// A worker's own queue, through which its jobs start more.
struct Spawner<'pool, 'env> {
    pool: &'pool Pool<'env>,
    queue: Worker<Job<'env>>,
}

impl<'env> Spawner<'_, 'env> {
    fn spawn(&self, job: impl FnOnce(&Spawner<'_, 'env>) + Send + 'env) {
        self.pool.unfinished.fetch_add(1, Relaxed);
        self.queue.push(Box::new(job));
        self.pool.changed.notify_one();
    }

    /// Looks at every queue. A steal that loses a race is retried, because `None` lets the
    /// worker sleep, and so must mean that the queues were empty.
    fn find_job(&self) -> Option<Job<'env>> {
        self.queue.pop().or_else(|| {
            cas::retry(|| match self.pool.stealers.iter().map(Stealer::steal).collect() {
                Steal::Retry => None,
                steal => Some(steal.success()),
            })
        })
    }

    fn work(self) {
        let Pool { unfinished, changed, .. } = self.pool;
        let job_or_end = || match self.find_job() {
            None if unfinished.load(Acquire) > 0 => None,
            job => Some(job),
        };
        while let Some(job) = changed.wait(job_or_end) {
            job(&self);
            if unfinished.fetch_sub(1, AcqRel) == 1 {
                changed.notify_all();
            }
        }
    }
}

/// Runs `job`, and all the jobs that it leads to, on `threads` threads. No job may panic.
fn run<'env>(threads: usize, job: impl FnOnce(&Spawner<'_, 'env>) + Send + 'env) {
    let queues = Vec::from_iter(iter::repeat_with(Worker::new_lifo).take(threads));
    queues[0].push(Box::new(job) as Job<'env>);
    let stealers = queues.iter().map(Worker::stealer).collect();
    let pool = &Pool { stealers, unfinished: AtomicUsize::new(1), changed: EventCount::new() };
    thread::scope(|scope| {
        for queue in queues {
            scope.spawn(move || Spawner { pool, queue }.work());
        }
    });
}

/// Counts the ways to finish a board of queens. Each argument has a bit for each column that
/// is free, or is attacked along a diagonal.
fn place_queens<'env>(
    spawner: &Spawner<'_, 'env>,
    [free, left, right]: [u32; 3],
    ways: &'env AtomicU64,
) {
    if free == 0 {
        ways.fetch_add(1, Relaxed);
    }
    for queen in
        (0..u32::BITS).map(|column| 1 << column).filter(|queen| queen & free & !left & !right != 0)
    {
        let board = [free ^ queen, (left | queen) << 1, (right | queen) >> 1];
        spawner.spawn(move |spawner| place_queens(spawner, board, ways));
    }
}

fn queens(size: u32, threads: usize) -> u64 {
    let ways = AtomicU64::new(0);
    run(threads, |spawner| place_queens(spawner, [(1 << size) - 1, 0, 0], &ways));
    ways.into_inner()
}

fn main() {
    let start = Instant::now();
    let ways = queens(12, 8);
    println!("12 queens can stand in {ways} ways. 8 workers took {:.1?}.", start.elapsed());
}

#[test]
fn every_job_runs_and_every_worker_ends() {
    for threads in [1, 2, 16] {
        assert_eq!([1, 3, 8].map(|size| queens(size, threads)), [1, 0, 92]);
    }
}
