//! The shared state of `retry` and `pace`, and a retry that succeeds at once.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::task::{Context, Waker};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder, Retryable};
use breakstep::clock::SystemClock;
use breakstep::pace::Bucket;
use breakstep::retry::{Breaker, Budget, Retry, Schedule};
use failsafe::CircuitBreaker;
use governor::clock::MonotonicClock;
use harness::{Cell, Contender, Probe, Role};
use tower::retry::budget::{Budget as _, TpsBudget};

const SECOND: Duration = Duration::from_secs(1);

/// Every thread calls `operation` on one shared value, with a count of its calls.
fn sharing<S: Sync>(
    name: &str,
    role: Role,
    new: impl Fn() -> S + 'static,
    operation: impl Fn(&S, u32) + Copy + Sync + 'static,
) -> Contender {
    Contender::new(name, role, move |plan| {
        let shared = &new();
        harness::run(plan, |_| {
            let mut calls = 0_u32;
            move |_: &mut Probe| {
                calls = calls.wrapping_add(1);
                operation(shared, calls);
            }
        })
    })
}

/// Every request deposits, and one in `per_retry` also withdraws.
pub fn budget(per_retry: u32, threads: usize) -> Cell {
    let contenders = vec![
        sharing("Budget", Role::Ours, Budget::default, move |budget, calls| {
            budget.deposit();
            black_box(calls % per_retry == 0 && budget.withdraw());
        }),
        sharing(
            "tower TpsBudget",
            Role::Peer,
            || TpsBudget::new(SECOND * 10, 1, 0.1),
            move |budget, calls| {
                budget.deposit();
                black_box(calls % per_retry == 0 && budget.withdraw());
            },
        ),
    ];
    Cell { load: format!("budget, a retry in {per_retry}"), threads, contenders }
}

/// One call in `per_failure` fails, which is too few to open a breaker.
pub fn breaker(per_failure: u32, threads: usize) -> Cell {
    let call = move |calls: u32| {
        black_box(if calls.is_multiple_of(per_failure) { Err(()) } else { Ok(()) })
    };
    let ours = || Breaker::new(1_000, SECOND).expect("the settings are valid");
    let failsafe = || {
        let policy = failsafe::failure_policy::consecutive_failures(
            1_000,
            failsafe::backoff::constant(SECOND),
        );
        failsafe::Config::new().failure_policy(policy).build()
    };
    let contenders = vec![
        sharing("Breaker", Role::Ours, ours, move |it, calls| {
            _ = black_box(it.call(|| call(calls), |()| true))
        }),
        sharing("failsafe", Role::Peer, failsafe, move |it, calls| {
            _ = black_box(it.call(|| call(calls)))
        }),
        sharing("recloser", Role::Peer, recloser::Recloser::default, move |it, calls| {
            _ = black_box(it.call(|| call(calls)));
        }),
    ];
    Cell { load: format!("breaker, a failure in {per_failure}"), threads, contenders }
}

/// At a rate of 10⁹ every call is granted, and at a low one most are refused.
pub fn bucket(per_second: u32, threads: usize) -> Cell {
    let ours =
        move || Bucket::token(per_second, SECOND, per_second).expect("the settings are valid");
    let quota = governor::Quota::per_second(NonZeroU32::new(per_second).expect("it is not zero"));
    let contenders = vec![
        sharing("Bucket", Role::Ours, ours, |it, _| _ = black_box(it.try_acquire(1).is_ok())),
        sharing(
            "governor",
            Role::Peer,
            move || governor::RateLimiter::direct(quota),
            |it, _| {
                black_box(it.check().is_ok());
            },
        ),
    ];
    Cell { load: format!("bucket, {per_second:e} a second"), threads, contenders }
}

/// As [`bucket`], with both on the system's clock.
pub fn bucket_on_one_clock(per_second: u32, threads: usize) -> Cell {
    let ours = move || {
        let bucket = Bucket::token(per_second, SECOND, per_second);
        bucket.expect("the settings are valid").clock(SystemClock)
    };
    let quota = governor::Quota::per_second(NonZeroU32::new(per_second).expect("it is not zero"));
    let theirs = move || governor::RateLimiter::direct_with_clock(quota, MonotonicClock);
    let contenders = vec![
        sharing("Bucket", Role::Ours, ours, |it, _| _ = black_box(it.try_acquire(1).is_ok())),
        sharing("governor", Role::Peer, theirs, |it, _| _ = black_box(it.check().is_ok())),
    ];
    Cell { load: format!("bucket, {per_second:e} a second, one clock"), threads, contenders }
}

/// Builds a policy and runs an operation that succeeds.
pub fn first_try(is_async: bool, threads: usize) -> Cell {
    fn poll_once(future: impl Future) {
        assert!(std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }
    let succeed = |calls| black_box(Ok::<u32, ()>(calls));
    let retry = || Retry::new(Schedule::new(SECOND, SECOND * 60));
    let backon = || ExponentialBuilder::default().with_jitter_seed(1);
    let contenders = if is_async {
        vec![
            sharing(
                "Retry::run_tokio",
                Role::Ours,
                || (),
                move |(), calls| {
                    poll_once(retry().run_tokio(|| async { succeed(calls) }, |()| true));
                },
            ),
            sharing(
                "backon",
                Role::Peer,
                || (),
                move |(), calls| {
                    poll_once(Retryable::retry(|| async { succeed(calls) }, backon()));
                },
            ),
        ]
    } else {
        vec![
            sharing(
                "Retry::run",
                Role::Ours,
                || (),
                move |(), calls| {
                    assert!(retry().run(|| succeed(calls), |()| true).is_ok());
                },
            ),
            sharing(
                "backon",
                Role::Peer,
                || (),
                move |(), calls| {
                    assert!(BlockingRetryable::retry(|| succeed(calls), backon()).call().is_ok());
                },
            ),
        ]
    };
    Cell {
        load: format!("first try succeeds, {}", if is_async { "async" } else { "blocking" }),
        threads,
        contenders,
    }
}
