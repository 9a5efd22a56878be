//! The budget, the breaker, the bucket and the lane.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Context;
use std::time::Duration;

use super::{Count, block_on};
use crate::checker::Model;
use crate::checker::world::{TIMEOUT, reach, reach_if, settle};
use crate::clock::{Clock, ManualClock};
use crate::pace::{Bucket, Refused};
use crate::retry::{Breaker, BreakerState, Budget, Lane};

const SECOND: Duration = Duration::from_secs(1);

fn tally(count: &Cell<u32>, happened: bool) {
    count.update(|count| count + u32::from(happened));
}

#[test]
fn a_budget_is_never_overdrawn_and_loses_no_deposit() {
    Model::threads(3).preemptions(3).must_reach(&["refused"]).check(
        || (Budget::new(0.5, 1).unwrap(), Cell::new(0)),
        |(budget, retries), thread| {
            if thread > 0 {
                budget.deposit();
            }
            let is_paid = budget.withdraw();
            tally(retries, is_paid);
            reach_if(!is_paid, "refused");
        },
        |(budget, retries)| {
            (0..2).for_each(|_| tally(retries, budget.withdraw()));
            assert_eq!(retries.get(), 2, "the reserve and two halves");
        },
    );
}

#[test]
fn no_second_of_the_floor_is_paid_twice() {
    Model::threads(2).check(
        || {
            let (budget, clock) =
                (Budget::new(0.0, 2).unwrap().floor(1.0).unwrap(), ManualClock::new());
            assert!(budget.withdraw_by(&clock) && budget.withdraw_by(&clock));
            clock.sleep(SECOND);
            (budget, clock, Cell::new(0))
        },
        |(budget, clock, retries), _| tally(retries, budget.withdraw_by(clock)),
        |(budget, clock, retries)| {
            assert_eq!(retries.get() + u32::from(budget.withdraw_by(clock)), 1)
        },
    );
}

#[test]
fn racing_probes_all_count() {
    Model::threads(2).check(
        || {
            let clock: &ManualClock = crate::checker::world::global((0, Some(0)), ManualClock::new);
            let breaker = Breaker::new(1, SECOND).unwrap().probes(2).unwrap().clock(clock);
            breaker.admit().unwrap().failed();
            clock.sleep(SECOND);
            breaker
        },
        |breaker, _| {
            let probe = breaker.admit().unwrap();
            assert_eq!(breaker.state(), BreakerState::HalfOpen, "one probe closed it");
            probe.succeeded();
        },
        |breaker| assert_eq!(breaker.state(), BreakerState::Closed),
    );
}

#[test]
fn racing_failures_all_count() {
    Model::threads(2).check(
        || Breaker::new(2, SECOND).unwrap().seed(1).clock(ManualClock::new()),
        |breaker, _| breaker.admit().unwrap().failed(),
        |breaker| assert!(breaker.admit().is_err()),
    );
}

#[test]
fn a_half_open_breaker_admits_one_probe_at_a_time() {
    Model::threads(3).preemptions(3).must_reach(&["refused", "replaced"]).check(
        || {
            let clock: &ManualClock = crate::checker::world::global((0, Some(0)), ManualClock::new);
            let breaker = Breaker::new(1, SECOND).unwrap().seed(1).clock(clock);
            breaker.admit().unwrap().failed();
            clock.sleep(SECOND);
            (breaker, Cell::new(0), Cell::new(false))
        },
        |(breaker, kept, was_cancelled), thread| match breaker.admit() {
            Err(_) => reach("refused"),
            Ok(_cancelled) if thread == 0 => was_cancelled.set(true),
            Ok(probe) => {
                std::mem::forget(probe);
                tally(kept, true);
                reach_if(was_cancelled.get(), "replaced");
            }
        },
        |(breaker, kept, _)| assert_eq!(kept.get() + u32::from(breaker.admit().is_ok()), 1),
    );
}

#[test]
fn a_bucket_grants_exactly_its_capacity() {
    Model::threads(3).preemptions(3).check(
        || (Bucket::token(1, SECOND, 2).unwrap().clock(ManualClock::new()), Cell::new(0)),
        |(bucket, granted), _| tally(granted, bucket.try_acquire(1).is_ok()),
        |(_, granted)| assert_eq!(granted.get(), 2),
    );
}

#[test]
fn a_cancelled_waiter_leaves_no_debt_and_the_next_moves_up() {
    Model::threads(2)
        .preemptions(2)
        .without_alarms()
        .must_reach(&["came after", "moved up"])
        .check(
            || {
                let clock: &ManualClock =
                    crate::checker::world::global((0, Some(0)), ManualClock::new);
                let bucket = Bucket::leaky(1, SECOND, 9).unwrap().clock(clock);
                bucket.try_acquire(1).unwrap();
                bucket
            },
            |bucket, thread| {
                let (sleeps, is_woken) =
                    (RefCell::new(Vec::new()), Arc::new(AtomicBool::new(false)));
                let wake = is_woken.clone();
                let waker = waker_fn::waker_fn(move || wake.store(true, Relaxed));
                let mut wait = pin!(bucket.acquire_async(1, |wait| {
                    sleeps.borrow_mut().push(wait.as_secs());
                    pending::<()>()
                }));
                let mut poll =
                    || assert!(wait.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
                poll();
                if thread == 1 {
                    settle();
                    if is_woken.load(Relaxed) {
                        poll();
                    }
                    assert_eq!(
                        sleeps.borrow().last(),
                        Some(&1),
                        "it sleeps through the other's slot"
                    );
                    assert_eq!(
                        bucket.try_acquire(1),
                        Err(Refused::Empty { retry_after: SECOND * 2 })
                    );
                    reach(if sleeps.borrow().len() > 1 { "moved up" } else { "came after" });
                }
            },
            |bucket| assert_eq!(bucket.try_acquire(1), Err(Refused::Empty { retry_after: SECOND })),
        );
}

#[test]
fn changes_of_rate_neither_add_nor_withhold_a_token() {
    Model::threads(2).check(
        || {
            let bucket = Bucket::token(1, SECOND, 3).unwrap().clock(ManualClock::new());
            bucket.try_acquire(1).unwrap();
            bucket
        },
        |bucket, thread| match thread {
            0 => [SECOND * 7, SECOND / 8]
                .into_iter()
                .for_each(|per| bucket.set_rate(1, per).unwrap()),
            _ => bucket.try_acquire(1).unwrap(),
        },
        |bucket| assert_eq!(bucket.try_acquire(2), Err(Refused::Empty { retry_after: SECOND / 8 })),
    );
}

#[test]
fn a_lane_runs_one_at_a_time_and_survives_leavers() {
    let paths = &["sleep", "left"];
    Model::threads(3).preemptions(1).faults(1).without_alarms().must_reach(paths).check(
        || (Lane::new(), Count::default(), Cell::new(0)),
        |(lane, count, served), thread| {
            let Some(_admission) = lane.enter((thread == 1).then_some(TIMEOUT)) else {
                return reach("left");
            };
            count.add();
            tally(served, true);
        },
        |(_, count, served)| assert!(count.get() == served.get() && served.get() >= 2),
    );
}

#[test]
fn a_task_in_a_lane_is_woken_when_its_turn_comes() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        || (Lane::new(), Count::default()),
        |(lane, count), _| {
            let _admission = block_on(lane.enter_async(Some(pending::<()>())));
            count.add();
        },
        |(_, count)| assert_eq!(count.get(), 2),
    );
}
