use std::future::pending;

use tokio::time::{Instant, sleep};

use super::*;

fn each_second() -> Schedule {
    Schedule::new(SECOND, SECOND).jitter(Jitter::None)
}

fn hang() -> impl Future<Output = Result<(), &'static str>> {
    pending()
}

#[tokio::test(start_paused = true)]
async fn a_timeout_or_the_deadline_ends_an_attempt_in_flight() {
    let never = Duration::MAX;
    for (limit, deadline, may_retry, expected) in [
        (SECOND * 3, never, true, (Reason::Attempts, 5, 19)),
        (SECOND * 3, never, false, (Reason::Permanent, 1, 3)),
        (SECOND * 3, SECOND * 10, true, (Reason::Deadline, 3, 10)),
        (never, SECOND * 10, false, (Reason::Deadline, 1, 10)),
    ] {
        let start = Instant::now();
        let retry = Retry::new(each_second().deadline(deadline)).timeout(limit, || "timed out");
        let error = retry.run_tokio(hang, |_| may_retry).await.unwrap_err();
        assert_eq!((error.reason, error.attempts, start.elapsed().as_secs()), expected);
        assert_eq!(retry.call_tokio(hang, |_| may_retry).await, Err("timed out"));
        assert_eq!(start.elapsed().as_secs(), 2 * expected.2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_fails_in_time_keeps_its_own_error() {
    let retry = Retry::new(each_second().deadline(SECOND * 10)).timeout(FOREVER, || "timed out");
    let refuse = || async {
        sleep(SECOND).await;
        Err::<(), _>("refused")
    };
    let error = retry.run_tokio(refuse, |_| false).await.unwrap_err();
    assert_eq!((error.cause, error.reason), ("refused", Reason::Permanent));
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_a_timeout_but_not_a_cancellation() {
    let breaker = Breaker::new(2, FOREVER * 10).unwrap();
    let call = || breaker.call_async(hang(), |_| false, pending());
    for _ in 0..3 {
        assert!(tokio::time::timeout(SECOND, call()).await.is_err());
    }
    let own_timeout = async {
        sleep(SECOND).await;
        "timed out"
    };
    let result = breaker.call_async(hang(), |_| false, own_timeout).await;
    assert_eq!(result, Err(BreakerError::Failed("timed out")));
    assert_eq!(breaker.state(), BreakerState::Closed);

    let retry = Retry::new(each_second()).timeout(SECOND, || BreakerError::Failed("timed out"));
    let error = retry.run_tokio(call, |error| matches!(error, BreakerError::Failed(_))).await;
    std::assert_matches!(error, Err(GaveUp { cause: BreakerError::Open(_), attempts: 2, .. }));
}
