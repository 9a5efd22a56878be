//! Schedules, the retry loop, the budget, the lane and the breaker.

mod common;

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use breakstep::Jitter;
use breakstep::clock::{Clock, ManualClock};
use breakstep::retry::*;
use common::*;
use proptest::prelude::*;

const JITTERS: [Jitter; 4] = [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated];
const ZERO: Duration = Duration::ZERO;
const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

mod schedule {
    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn delays_follow_their_formulas(base in 0..1_u64 << 30, cap in 0..1_u64 << 40, factor in 1..5_u8, seed: u64) {
            let schedule = Schedule::new(Duration::from_nanos(base), Duration::from_nanos(cap));
            for jitter in JITTERS {
                let schedule = schedule.clone().factor(factor.into())?.jitter(jitter).seed(seed);
                let (mut grown, mut previous) = (base, base);
                for delay in schedule.attempts(50).map(|delay| delay.as_nanos() as u64) {
                    let h = grown.min(cap);
                    let range = match jitter {
                        Jitter::None => h..=h,
                        Jitter::Full => 0..=h,
                        Jitter::Equal => h / 2..=h,
                        Jitter::Decorrelated => base.min(cap)..=cap.min(3 * previous),
                    };
                    prop_assert!(range.contains(&delay), "{jitter:?}: {delay} is not in {range:?}");
                    (grown, previous) = (grown.saturating_mul(factor.into()), delay);
                }
            }
        }

        #[test]
        fn delays_never_add_up_to_more_than_the_deadline(millis in 0..10_000_u32, seed: u64) {
            let mut schedule = Schedule::new(MS, SECOND).unlimited_attempts().deadline(MS * millis).seed(seed);
            prop_assert!(schedule.by_ref().sum::<Duration>() <= MS * millis);
            prop_assert_eq!(schedule.next(), None);
        }
    }

    #[test]
    fn late_attempts_saturate_without_a_cap() {
        let five_centuries = SECOND * 3600 * 24 * 365 * 500;
        for jitter in [Jitter::None, Jitter::Equal] {
            let schedule = Schedule::new(MS, Duration::MAX).jitter(jitter).unlimited_attempts();
            for k in [64, 100, 10_000, u32::MAX] {
                assert!(schedule.delay(k) > five_centuries / 2);
            }
            assert!(schedule.skip(64).take(10_000).all(|delay| delay > five_centuries / 2));
        }
    }

    #[test]
    fn draws_at_the_cap_stay_under_it_and_spread_out() {
        for (jitter, tenths, at_cap) in [
            (Jitter::Full, 10, 0..1),
            (Jitter::Equal, 5, 0..1),
            (Jitter::Decorrelated, 10, 1_000..7_000),
        ] {
            let schedule =
                Schedule::new(MS * 50, SECOND).jitter(jitter).unlimited_attempts().seed(1);
            let delays = Vec::from_iter(schedule.skip(20).take(10_000));
            assert!(delays.iter().all(|&delay| delay <= SECOND));
            assert!(at_cap.contains(&delays.iter().filter(|&&delay| delay == SECOND).count()));
            let seen: HashSet<_> =
                delays.iter().map(|delay| delay.as_millis().min(999) / 100).collect();
            assert_eq!(seen.len(), tenths, "{jitter:?}");
        }
    }

    #[test]
    fn odd_settings_have_documented_results() {
        for jitter in JITTERS {
            let longest = |base, cap| Schedule::new(base, cap).jitter(jitter).attempts(2_000).max();
            assert!(longest(SECOND, MS) <= Some(MS));
            assert_eq!([longest(ZERO, SECOND), longest(SECOND, ZERO)], [Some(ZERO); 2]);
        }
        assert_eq!(
            [0, 1, 2].map(|attempts| Schedule::new(MS, MS).attempts(attempts).count()),
            [0, 0, 1]
        );
        for bad in [f64::NAN, -1.0, f64::INFINITY] {
            assert_eq!(Schedule::new(MS, MS).factor(bad).unwrap_err().name(), "factor");
            assert_eq!(
                Budget::new(bad, 0).unwrap_err().to_string(),
                "`ratio` must be from 0 to 1000"
            );
        }
        assert_eq!(Breaker::new(0, SECOND).unwrap_err().name(), "failures");
        assert_eq!(Breaker::new(1, ZERO).unwrap_err().name(), "open_for");
        assert_eq!(Breaker::new(1, SECOND).unwrap().probes(4096).unwrap_err().name(), "probes");
    }

    #[test]
    fn new_clients_spread_their_first_delays() {
        let first = |_| Schedule::new(SECOND, SECOND).next().unwrap().as_millis().min(999) / 100;
        assert_eq!(HashSet::<_>::from_iter((0..1_000).map(first)).len(), 10);
    }

    #[test]
    fn clones_and_threads_differ_unless_seeded() {
        let mut schedule = Schedule::new(SECOND, SECOND * 60);
        schedule.next();
        let sequences = |schedule: Schedule| {
            let on_clones = on_threads(4, |_| [(); 2].map(|()| Vec::from_iter(schedule.clone())));
            HashSet::<_>::from_iter(on_clones.concat()).len()
        };
        assert_eq!(sequences(schedule.clone()), 8);
        assert_eq!(sequences(schedule.seed(7)), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn it_plugs_into_backon_and_tokio_retry() {
        let (schedule, calls) = (Schedule::new(SECOND, SECOND), AtomicU32::new(0));
        let fail = || async { Err::<(), _>(calls.fetch_add(1, SeqCst) + 1) };
        assert_eq!(backon::Retryable::retry(fail, schedule.clone()).await, Err(5));
        assert_eq!(tokio_retry::Retry::start(schedule, fail).await, Err(10));
    }
}

mod running {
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
        assert_eq!(
            seen.take(),
            [(1, 1, 1, false), (2, 2, 2, false), (3, 3, 1, true), (4, 4, 2, true)]
        );
    }

    #[test]
    fn an_empty_budget_escalates_by_choice() {
        let (lane, budget) = (Lane::new(), Budget::new(0.0, 0).unwrap());
        let escalating =
            |attempts| Retry::new(doubling()).budget(&budget).escalate(&lane, attempts);
        assert_eq!(outcome(|| escalating(2), Verdict::Retry), (Reason::Attempts, 3, 3));
        assert_eq!(outcome(|| escalating(0), Verdict::Retry), (Reason::Budget, 1, 0));
    }
}

mod lane {
    use std::future::pending;

    use super::*;

    fn in_line(lane: &Lane) -> usize {
        only_number(&format!("{lane:?}"))
    }

    fn straight_to(lane: &Lane, schedule: Schedule) -> Retry<'_> {
        Retry::new(schedule.attempts(1)).escalate(lane, 1)
    }

    #[test]
    fn losers_run_one_at_a_time_in_order() {
        let (lane, served) = (Lane::new(), AtomicU32::new(0));
        on_threads(8, |thread| {
            eventually(|| in_line(&lane) == thread);
            let mut attempts = 0..;
            let operation = || {
                attempts.next().filter(|&attempt| attempt > 0).ok_or(())?;
                eventually(|| thread > 0 || in_line(&lane) == 8);
                assert_eq!(in_line(&lane), 8 - thread);
                Ok(served.fetch_add(1, SeqCst))
            };
            let result = straight_to(&lane, Schedule::new(ZERO, ZERO)).run(operation, |()| true);
            assert_eq!(result, Ok(thread as u32));
        });
    }

    #[tokio::test(start_paused = true)]
    async fn a_spawned_run_can_be_cancelled_or_time_out_anywhere_in_the_line() {
        static LANE: Lane = Lane::new();
        let mut tasks = Vec::new();
        for task in 0..4 {
            let deadline = SECOND * if task == 2 { 5 } else { 100 };
            tasks.push(tokio::spawn(async move {
                let mut attempts = 0..;
                let operation = || {
                    let attempt = attempts.next();
                    async move {
                        attempt.filter(|&attempt| attempt > 0).ok_or(())?;
                        if task == 0 { pending().await } else { Ok(task) }
                    }
                };
                let retry = straight_to(&LANE, Schedule::new(ZERO, ZERO).deadline(deadline));
                retry.run_tokio(operation, |()| true).await.map_err(|error| error.reason)
            }));
            tokio::time::sleep(SECOND).await;
            assert_eq!(in_line(&LANE), task + 1);
        }
        let blocking = straight_to(&LANE, Schedule::new(ZERO, ZERO).deadline(MS * 5));
        assert_eq!(
            blocking.run(|| Err::<(), _>(()), |()| true).unwrap_err().reason,
            Reason::Deadline
        );
        assert_eq!(tasks.remove(2).await.unwrap(), Err(Reason::Deadline));
        tasks[1].abort();
        tasks[0].abort();
        assert_eq!(tasks.remove(2).await.unwrap(), Ok(3));
        assert_eq!(in_line(&LANE), 0);
    }
}

mod hints {
    use super::*;

    #[test]
    fn retry_after_is_read_in_every_form() {
        let now = SystemTime::UNIX_EPOCH + SECOND * 784_111_747;
        for (value, seconds) in [
            ("30", 30),
            (" \t30 ", 30),
            ("0", 0),
            ("9999999999", 9_999_999_999),
            ("99999999999999999999999", u64::MAX),
            ("Sun, 06 Nov 1994 08:49:37 GMT", 30),
            ("Sunday, 06-Nov-94 08:49:37 GMT", 30),
            ("  Sun Nov  6 08:49:37 1994 ", 30),
            ("Sat, 05 Nov 1994 08:49:37 GMT", 0),
        ] {
            assert_eq!(
                parse_retry_after(value, now).map(|wait| wait.as_secs()),
                Some(seconds),
                "{value}"
            );
        }
        assert_eq!(parse_retry_after("1.5", now), Some(MS * 1500));
        for rubbish in
            ["", " ", ".", "soon", "-1", "1e3", "NaN", "1.2.3", "30 s", "Sun, 99 Nov", "３０"]
        {
            assert_eq!(parse_retry_after(rubbish, now), None, "{rubbish}");
        }
    }

    #[test]
    fn a_server_hands_out_hints_that_are_spread_and_never_too_short() {
        let hints =
            HashSet::from_iter((0..1_000).map(|_| jittered_retry_after(MS * 1001, SECOND * 3)));
        assert_eq!(hints, HashSet::from([2, 3, 4, 5]));
        assert_eq!(jittered_retry_after(Duration::MAX, Duration::MAX), u64::MAX);
    }
}

mod budget {
    use super::*;

    fn drain(budget: &Budget) -> usize {
        (0..).take_while(|_| budget.withdraw()).count()
    }

    #[test]
    fn it_allows_its_share_and_no_more() {
        for (ratio, requests, retries) in
            [(0.6, 10, 6), (0.29, 100, 29), (2.0 / 3.0, 1, 0), (0.0001, 20_000, 1)]
        {
            let budget = Budget::new(ratio, 0).unwrap();
            (0..requests).for_each(|_| budget.deposit());
            assert_eq!(drain(&budget), retries);
        }
    }

    #[test]
    fn a_long_calm_saves_up_only_so_much() {
        let budget = Budget::default();
        assert_eq!(drain(&budget), 10);
        (0..100_000).for_each(|_| budget.deposit());
        assert_eq!(drain(&budget), 110);
    }

    #[test]
    fn of_threads_that_withdraw_one_token_exactly_one_succeeds() {
        for _ in 0..200 {
            let budget = Budget::new(0.0, 1).unwrap();
            assert_eq!(on_threads(2, |_| usize::from(budget.withdraw())).iter().sum::<usize>(), 1);
        }
    }
}

mod breaker {
    use super::*;

    fn tripped(clock: &ManualClock) -> Breaker<&ManualClock> {
        let breaker = Breaker::new(1, SECOND).unwrap().clock(clock);
        breaker.admit().unwrap().failed();
        breaker
    }

    #[test]
    fn only_failures_in_a_row_open_it() {
        let breaker = Breaker::new(3, FOREVER * 10).unwrap();
        let call = |status: u16| breaker.call(|| Err::<(), _>(status), |&status| status >= 500);
        for status in [500, 500, 404, 500, 500, 500] {
            assert_eq!(call(status), Err(BreakerError::Failed(status)));
        }
        assert!(matches!(call(200), Err(BreakerError::Open(_))));
    }

    #[test]
    fn the_open_time_is_jittered_and_reported_exactly() {
        let open_time = |_| {
            let clock = ManualClock::new();
            let breaker = tripped(&clock);
            let open_for = breaker.admit().unwrap_err().retry_after;
            clock.sleep(open_for - Duration::from_micros(1));
            assert!(breaker.admit().is_err());
            clock.sleep(Duration::from_micros(1));
            assert!(breaker.admit().is_ok() && open_for <= SECOND);
            open_for.as_millis().min(999) / 100
        };
        assert_eq!(HashSet::from_iter((0..500).map(open_time)), HashSet::from([5, 6, 7, 8, 9]));
    }

    #[test]
    fn a_probe_decides_and_the_crowd_waits() {
        let clock = ManualClock::new();
        let breaker = tripped(&clock).probes(2).unwrap();
        for report in [Permit::failed, Permit::succeeded] {
            clock.sleep(SECOND);
            let mut probes =
                Vec::from_iter(on_threads(16, |_| breaker.admit()).into_iter().flatten());
            assert_eq!(probes.len(), 2);
            report(probes.remove(0));
        }
        assert_eq!(on_threads(16, |_| breaker.admit()).into_iter().flatten().count(), 16);
    }

    #[test]
    fn a_probe_that_is_cancelled_panics_or_hangs_makes_room_for_one_more() {
        let clock = ManualClock::new();
        let breaker = tripped(&clock);
        let one_is_admitted =
            || assert_eq!([breaker.admit(), breaker.admit()].map(|p| p.is_ok()), [true, false]);
        clock.sleep(SECOND);
        drop(breaker.admit().unwrap());
        one_is_admitted();
        let panic = || -> Result<(), ()> { std::panic::resume_unwind(Box::new("on purpose")) };
        assert!(std::panic::catch_unwind(|| breaker.call(panic, |()| true)).is_err());
        one_is_admitted();
        let hung = breaker.admit().unwrap();
        clock.sleep(SECOND);
        let fresh = breaker.admit().unwrap();
        drop(hung);
        assert!(breaker.admit().is_err(), "the lost probe freed the new one's place");
        fresh.succeeded();
    }

    #[test]
    fn a_late_result_from_an_earlier_spell_changes_nothing() {
        let clock = ManualClock::new();
        let breaker = Breaker::new(1, SECOND).unwrap().clock(&clock);
        let [first, late_success, late_failure] = [(); 3].map(|()| breaker.admit().unwrap());
        first.failed();
        late_success.succeeded();
        assert!(breaker.admit().is_err());
        clock.sleep(SECOND);
        breaker.admit().unwrap().succeeded();
        late_failure.failed();
        assert!(breaker.admit().is_ok());
    }
}
