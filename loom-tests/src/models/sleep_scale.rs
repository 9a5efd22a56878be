//! The budget, the breaker, the bucket and the lane.

use std::cell::Cell;
use std::task::{Context, Waker};
use std::time::Duration;

use super::Count;
use crate::checker::Model;
use crate::checker::world::{TIMEOUT, reach, reach_if};
use crate::clock::{Clock, ManualClock};
use crate::pace::Bucket;
use crate::retry::{Breaker, Budget, Lane};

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
fn a_refund_never_lets_two_callers_share_a_slot() {
    Model::threads(2).must_reach(&["refunded", "behind the cancelled"]).check(
        || {
            let bucket = Bucket::leaky(1, SECOND, 9).unwrap().clock(ManualClock::new());
            bucket.try_acquire(1).unwrap();
            (bucket, Cell::new(0))
        },
        |(bucket, slot), thread| {
            let sleep = |wait: Duration| {
                slot.update(|slot| if thread == 0 { slot } else { wait.as_secs() });
                std::future::poll_fn(
                    move |_| if thread == 0 { std::task::Poll::Pending } else { ().into() },
                )
            };
            let _ = Box::pin(bucket.acquire_async(1, sleep))
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()));
        },
        |(bucket, slot)| {
            let retry_after = SECOND * (slot.get() as u32 + 1);
            assert_eq!(bucket.try_acquire(1), Err(crate::pace::Refused::Empty { retry_after }));
            reach(if slot.get() == 1 { "refunded" } else { "behind the cancelled" });
        },
    );
}

#[test]
fn a_lane_runs_one_at_a_time_and_survives_leavers() {
    let paths = &["sleep", "left"];
    Model::threads(3).preemptions(2).faults(1).without_alarms().must_reach(paths).check(
        || (Lane::new(), Count::default(), Cell::new(0)),
        |(lane, count, served), thread| {
            let mut turn = lane.join();
            if !turn.wait((thread == 1).then_some(TIMEOUT)) {
                return reach("left");
            }
            count.add();
            tally(served, true);
        },
        |(_, count, served)| assert!(count.get() == served.get() && served.get() >= 2),
    );
}
