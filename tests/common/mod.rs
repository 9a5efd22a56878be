//! What the integration tests share.

#![allow(dead_code, unused_macros, reason = "each test binary uses its own part")]

use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use breakstep::tuned::{Mutex, Policy};

/// Bounds so small that the rare paths become the common ones.
pub struct Tiny;

impl Policy for Tiny {
    const RETRIES: u32 = 0;
    const OVERTAKES: Option<u16> = Some(2);
    const TURN: Option<Duration> = Some(Duration::from_micros(5));
}

/// Makes a test of each generic function for each policy.
macro_rules! for_each_policy {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn adaptive() {
                super::$test::<breakstep::tuned::Adaptive>();
            }

            #[test]
            fn fifo() {
                super::$test::<breakstep::tuned::Fifo>();
            }

            #[test]
            fn barging() {
                super::$test::<breakstep::tuned::Barging>();
            }

            #[test]
            fn tiny() {
                super::$test::<crate::common::Tiny>();
            }
        }
    )*};
}

/// Longer than any test waits for something that is bound to happen.
pub const FOREVER: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < FOREVER, "it never happened");
        thread::sleep(Duration::from_micros(50));
    }
}

/// How many tickets the mutex has, according to its `Debug` output.
pub fn queued<T, P: Policy>(mutex: &Mutex<T, P>) -> usize {
    // SAFETY: this only formats it.
    only_number(&format!("{:?}", unsafe { mutex.raw() }))
}

pub fn only_number(text: &str) -> usize {
    text.replace(|c: char| !c.is_ascii_digit(), "").parse().expect("it shows one number")
}

/// Property tests try the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

/// Starts `wait` on a thread, and returns once that has drawn a ticket.
pub fn spawn_queued<'scope, T, P: Policy, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    mutex: &Mutex<T, P>,
    wait: impl FnOnce() -> R + Send + 'scope,
) -> ScopedJoinHandle<'scope, R> {
    let before = queued(mutex);
    let thread = scope.spawn(wait);
    eventually(|| queued(mutex) > before || thread.is_finished());
    thread
}

/// Runs `body(index)` on each of `threads` threads, started together.
pub fn on_threads<R: Send>(threads: usize, body: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let start = std::sync::Barrier::new(threads);
    let run = &|index| {
        start.wait();
        body(index)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || run(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Has `threads` threads add to a counter, yielding now and then while they hold
/// it so that the others queue, and checks the sum.
pub fn count_together<P: Policy>(mutex: &Mutex<usize, P>, threads: usize, rounds: usize) {
    let before = *mutex.lock();
    on_threads(threads, |_| {
        for round in 0..rounds {
            let mut count = mutex.lock();
            let seen = *count;
            if round % 64 == 0 {
                thread::yield_now();
            }
            *count = seen + 1;
        }
    });
    assert_eq!(*mutex.lock(), before + threads * rounds);
}

/// Runs `body` in a process of its own, where no other test has threads.
pub fn in_own_process(body: impl FnOnce()) {
    if std::env::var_os("BREAKSTEP_TEST_CHILD").is_some() {
        return body();
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--test-threads=2"])
        .env("BREAKSTEP_TEST_CHILD", "1")
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && output.contains(" 1 passed"), "{}\n{output}", child.status);
}

/// Reads so often, and with overlaps, that this thread's next read will take a slot.
pub fn bias<T>(lock: &breakstep::RwLock<T>) {
    drop((lock.read(), lock.read()));
    (0..100).for_each(|_| drop(lock.read()));
}
