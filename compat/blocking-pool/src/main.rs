//! Each task hands tokio's default blocking pool one job after another, and awaits its result.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use cpu_time::ProcessTime;

/// Long enough for the pool to start its threads.
const WARM_UP: Duration = Duration::from_millis(50);

/// Prints the nanoseconds that passed, the nanoseconds of CPU time, and the jobs of each task.
#[derive(Parser)]
struct Options {
    tasks: usize,
    job_nanos: u64,
    run_millis: u64,
}

fn main() -> std::io::Result<()> {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let Options { tasks, job_nanos, run_millis } = Options::parse();
    let job = move |number: u64| {
        let start = Instant::now();
        while start.elapsed() < Duration::from_nanos(job_nanos) {}
        number + 1
    };
    let runtime = tokio::runtime::Builder::new_multi_thread().build()?;
    let counts = &*Vec::from_iter((0..tasks).map(|_| AtomicU64::new(0))).leak();
    let tasks = Vec::from_iter(counts.iter().map(|count| {
        runtime.spawn(async move {
            for number in (0..).take_while(|_| !IS_OVER.load(Relaxed)) {
                let result = tokio::task::spawn_blocking(move || job(number)).await;
                assert_eq!(result.ok(), Some(number + 1), "a job was lost");
                count.fetch_add(1, Relaxed);
            }
        })
    }));
    let take_counts = || Vec::from_iter(counts.iter().map(|it| it.swap(0, Relaxed).to_string()));

    sleep(WARM_UP);
    let (_, start, cpu) = (take_counts(), Instant::now(), ProcessTime::now());
    sleep(Duration::from_millis(run_millis));
    let (jobs, elapsed, cpu) = (take_counts(), start.elapsed(), cpu.elapsed());
    IS_OVER.store(true, Relaxed);
    tasks.into_iter().try_for_each(|task| runtime.block_on(task))?;
    println!("{} {} {}", elapsed.as_nanos(), cpu.as_nanos(), jobs.join(" "));
    Ok(())
}
