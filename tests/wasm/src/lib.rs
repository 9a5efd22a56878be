//! Calls of breakstep for `test.cjs` to check.

#![cfg(target_family = "wasm")]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use breakstep::pace::Bucket;
use breakstep::retry::{Breaker, Budget, Schedule};
use breakstep::{Backoff, EventCount, Mutex, RwLock, cas, future, stats};
use wasm_bindgen::prelude::wasm_bindgen;

const HOUR: Duration = Duration::from_secs(3600);

/// The delays of a new schedule, in seconds.
#[wasm_bindgen]
pub fn delays(has_deadline: bool) -> Vec<f64> {
    let schedule = Schedule::new(HOUR, HOUR);
    let schedule = if has_deadline { schedule.deadline(HOUR * 9) } else { schedule };
    schedule.map(|delay| delay.as_secs_f64()).collect()
}

/// How many of 20 calls a budget, a bucket and a failing breaker let through.
#[wasm_bindgen]
pub fn admitted() -> Vec<usize> {
    let count = |admits: &dyn Fn() -> bool| (0..20).filter(|_| admits()).count();
    let budget = Budget::default().floor(0.001).unwrap();
    let (bucket, breaker) = (Bucket::token(1, HOUR, 3).unwrap(), Breaker::new(2, HOUR).unwrap());
    vec![
        count(&|| budget.withdraw()),
        count(&|| bucket.try_acquire(1).is_ok()),
        count(&|| breaker.admit().map(|permit| permit.failed()).is_ok()),
    ]
}

/// Asks a backoff to wait for `millis`.
#[wasm_bindgen]
pub fn back_off(millis: u32) {
    let step = Duration::from_micros(10);
    let backoff = Backoff::exponential(step, step).jitter(breakstep::Jitter::None);
    (0..millis * 100).for_each(|_| backoff.spin());
}

/// Adds one through a mutex, a reader-writer lock and a CAS loop that first loses `losses` times.
#[wasm_bindgen]
pub fn counts(mut losses: u32) -> Vec<u32> {
    let (mutex, lock, word) = (Mutex::new(0), RwLock::new(0), AtomicU32::new(0));
    *mutex.lock() += 1;
    *lock.write() += 1;
    cas::update(&word, Relaxed, Relaxed, |count| {
        if let Some(left) = losses.checked_sub(1) {
            losses = left;
            word.fetch_add(1, Relaxed);
        }
        count + 1
    });
    vec![mutex.into_inner(), *lock.read(), word.into_inner()]
}

/// Has `tasks` each hold an async mutex across a yield, a hundred times, and then meet at an
/// event count. Returns how often the mutex was held, and how many sites `stats` saw wait.
#[wasm_bindgen]
pub fn contend(tasks: u32) -> Vec<u32> {
    let (count, counted) = (future::Mutex::new(0), EventCount::new());
    let task = async |_| {
        for _ in 0..100 {
            let (mut count, mut has_yielded) = (count.lock().await, false);
            let seen = *count;
            std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                if std::mem::replace(&mut has_yielded, true) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
            *count = seen + 1;
        }
        counted.notify_all();
        counted
            .wait_async(|| count.try_lock().ok().filter(|count| **count == tasks * 100).map(drop))
            .await;
    };
    let mut all = Box::pin(futures::future::join_all((0..tasks).map(task)));
    while all.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
    vec![*count.try_lock().unwrap(), stats::snapshot().sites.len() as u32]
}
