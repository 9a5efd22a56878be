//! Calls of breakstep for `test.cjs` to check.

#![cfg(target_family = "wasm")]

use std::time::Duration;

use breakstep::Backoff;
use breakstep::pace::Bucket;
use breakstep::retry::{Breaker, Budget, Schedule};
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
