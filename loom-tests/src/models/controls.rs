//! Negative controls: faults that this checker must find, or its silence about
//! the shipped code would mean nothing.

use std::cell::Cell;
use std::time::Duration;

use super::progress::overtaking;
use super::{Count, Tiny};
use crate::Backoff;
use crate::checker::{Model, assert_flagged};
use crate::tuned::{Barging, Mutex};
use crate::wait::Signal;

#[test]
fn two_threads_that_retry_in_step_livelock() {
    const ROUNDS: u32 = 3;
    assert_flagged("livelock", || {
        Model::threads(2).check(
            || ([(); 2].map(Mutex::<(), Tiny>::new), [0, 0].map(Cell::new)),
            |(locks, failures), thread| {
                let backoff = Backoff::fixed(Duration::from_micros(1));
                while failures[thread].get() < ROUNDS {
                    let both = locks[thread]
                        .try_lock()
                        .and_then(|first| Some((first, locks[1 - thread].try_lock()?)));
                    if both.is_some() {
                        break;
                    }
                    failures[thread].update(|count| count + 1);
                    backoff.spin();
                }
            },
            |(_, failures)| {
                let all_failed = failures.iter().all(|count| count.get() == ROUNDS);
                assert!(!all_failed, "livelock: both kept failing, and neither got through");
            },
        );
    });
}

#[test]
fn a_lock_without_escalation_starves_its_victim() {
    assert_flagged("starved", || overtaking::<Barging>(Model::threads(2).preemptions(2), 8, false));
}

#[test]
fn a_bound_that_is_not_tight_is_refused() {
    let loose = || overtaking::<Tiny<1>>(Model::threads(2).preemptions(2), 3, false);
    assert_flagged("no execution reached", loose);
}

#[test]
fn a_wake_up_that_never_comes_is_reported() {
    let wait = |signal: &Signal, _| assert!(signal.wait(None));
    assert_flagged("stuck", || Model::threads(1).check(Signal::new, wait, |_| ()));
}

#[test]
fn a_data_race_is_reported() {
    let race = || Model::threads(2).check(Count::default, |count, _| count.add(), |_| ());
    assert_flagged("Causality violation", race);
}
