use std::cell::RefCell;
use std::sync::Arc;

use super::*;

fn doubling() -> Schedule {
    Schedule::new(SECOND, SECOND * 8).jitter(Jitter::None)
}

/// Runs an operation that always fails. Returns why it stopped, after how many
/// attempts, and after how many seconds. Both loops must agree.
fn outcome<'a>(retry: impl Fn() -> Retry<'a>, verdict: Verdict) -> (Reason, u32, u64) {
    let [blocking, asynchronous] = [false, true].map(|is_async| {
        let (clock, mut calls) = (ManualClock::new(), 1..);
        let (retry, mut fail) = (retry().clock(&clock), || Err::<(), _>(calls.next()));
        let error = if is_async {
            let sleep = async |delay| clock.sleep(delay);
            let run = retry.run_async(|| std::future::ready(fail()), |_| verdict, sleep);
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(run)
        } else {
            retry.run(fail, |_| verdict)
        }
        .unwrap_err();
        assert_eq!(error.cause, Some(error.attempts), "the cause is not the last error");
        (error.reason, error.attempts, clock.elapsed().as_secs())
    });
    assert_eq!(blocking, asynchronous);
    blocking
}

#[test]
fn the_error_says_why_retrying_stopped() {
    let plain = || Retry::new(doubling());
    assert_eq!(outcome(plain, Verdict::Stop), (Reason::Permanent, 1, 0));
    assert_eq!(outcome(plain, Verdict::Retry), (Reason::Attempts, 5, 15));
    let timed = || Retry::new(doubling().deadline(SECOND * 6));
    assert_eq!(outcome(timed, Verdict::Retry), (Reason::Deadline, 3, 3));
    let budgeted = || plain().budget(Box::leak(Box::new(Budget::new(0.1, 2).unwrap())));
    assert_eq!(outcome(budgeted, Verdict::Retry), (Reason::Budget, 3, 3));

    let error = plain().run(|| Err::<(), _>(std::fmt::Error), |_| false).unwrap_err();
    assert_eq!(error.to_string(), "gave up after 1 attempt: the error may not be retried");
    assert!(std::error::Error::source(&error).unwrap().is::<std::fmt::Error>());
}

#[test]
fn a_hint_is_never_cut_short_and_too_long_a_hint_ends_the_run() {
    let hint = |seconds| Verdict::RetryAfter(Duration::from_secs(seconds));
    let plain = || Retry::new(doubling());
    assert_eq!(outcome(plain, hint(10)), (Reason::Attempts, 5, 55));
    for too_long in [61, 9_999_999_999, u64::MAX] {
        assert_eq!(outcome(plain, hint(too_long)), (Reason::HintTooLong, 1, 0));
    }
    assert_eq!(outcome(|| plain().longest_hint(SECOND), hint(2)).0, Reason::HintTooLong);
    let timed = || Retry::new(doubling().deadline(SECOND * 9)).longest_hint(Duration::MAX);
    assert_eq!(outcome(timed, hint(10)), (Reason::Deadline, 1, 0));
    assert_eq!(outcome(timed, hint(u64::MAX)), (Reason::Deadline, 1, 0));
}

#[test]
fn the_deadline_counts_the_time_that_attempts_take() {
    let clock = ManualClock::new();
    let slow_failure = || {
        clock.sleep(SECOND * 4);
        Err::<(), _>(())
    };
    let retry = Retry::new(doubling().deadline(SECOND * 10)).clock(&clock);
    assert_eq!(retry.run(slow_failure, |()| true).unwrap_err().attempts, 2);
}

#[test]
fn the_hook_sees_each_retry() {
    let (seen, lane, mut calls) = (RefCell::new(Vec::new()), Lane::new(), 1..);
    let retry = Retry::new(doubling().attempts(3)).escalate(&lane, 2).clock(ManualClock::new());
    let retry = retry.on_retry(|&error: &u32, retrying| {
        seen.borrow_mut().push((
            error,
            retrying.attempts,
            retrying.delay.as_secs(),
            retrying.is_escalated,
        ));
    });
    let result = retry.run(|| Err::<(), _>(calls.next().unwrap()), |_| true);
    assert_eq!(result.unwrap_err().reason, Reason::Attempts);
    assert_eq!(seen.take(), [(1, 1, 1, false), (2, 2, 2, false), (3, 3, 1, true), (4, 4, 2, true)]);
}

#[test]
fn an_empty_budget_escalates_by_choice() {
    let (lane, budget) = (Lane::new(), Budget::new(0.0, 0).unwrap());
    let escalating = |attempts| Retry::new(doubling()).budget(&budget).escalate(&lane, attempts);
    assert_eq!(outcome(|| escalating(2), Verdict::Retry), (Reason::Attempts, 3, 3));
    assert_eq!(outcome(|| escalating(0), Verdict::Retry), (Reason::Budget, 1, 0));
}

#[test]
fn jitter_does_not_push_a_hinted_retry_past_the_deadline() {
    for jitter in JITTERS {
        let retried_at = HashSet::<_>::from_iter((0..200).map(|seed| {
            let (clock, mut replies) = (ManualClock::new(), [Err(()), Ok(())].into_iter());
            let schedule = Schedule::new(SECOND * 2, SECOND * 60).jitter(jitter).seed(seed);
            let retry = Retry::new(schedule.deadline(SECOND * 5)).clock(&clock);
            retry.run(|| replies.next().unwrap(), |()| Verdict::RetryAfter(SECOND * 4)).unwrap();
            clock.elapsed()
        }));
        assert!(retried_at.iter().all(|at| (SECOND * 4..=SECOND * 5).contains(at)));
        assert_eq!(retried_at.len(), if jitter == Jitter::None { 1 } else { 200 });
    }
}

/// Each error owns a clone of `pool`, as it might own a pool's only connection.
#[tokio::test]
async fn an_error_is_dropped_before_the_next_attempt_and_if_possible_before_the_sleep() {
    struct Watching<'a>(&'a Arc<()>, RefCell<Vec<usize>>);
    impl Clock for Watching<'_> {
        fn now_nanos(&self) -> u64 {
            0
        }

        fn sleep(&self, _: Duration) {
            self.1.borrow_mut().push(Arc::strong_count(self.0) - 1);
        }
    }

    let (pool, lane) = (Arc::new(()), Lane::new());
    let attempt = || {
        assert_eq!(Arc::strong_count(&pool), 1, "the last error is still alive");
        Err::<(), _>(pool.clone())
    };
    let schedule = doubling().attempts(2);
    // In the second, the deadline could pass in the lane, and that error would be returned.
    for (schedule, alive) in
        [(schedule.clone(), [0, 0, 0]), (schedule.deadline(FOREVER), [0, 1, 0])]
    {
        let clock = Watching(&pool, RefCell::default());
        let retry = Retry::new(schedule).escalate(&lane, 2).clock(&clock);
        retry.run(attempt, |_| true).unwrap_err();
        assert_eq!(clock.1.take(), alive);
        let sleep = async |delay| clock.sleep(delay);
        retry.run_async(|| async { attempt() }, |_| true, sleep).await.unwrap_err();
        assert_eq!(clock.1.take(), alive);
        retry.call_async_with(&mut (), async |()| attempt(), |_| true, sleep).await.unwrap_err();
        assert_eq!(clock.1.take(), alive);
    }
}
