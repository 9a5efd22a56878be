//! Buckets, and the timers that keep apart.

mod common;

use std::collections::HashSet;
use std::future::{pending, ready};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use breakstep::clock::{Clock, CpuClock, ManualClock};
use breakstep::pace::*;
use common::*;
use proptest::prelude::*;

const ZERO: Duration = Duration::ZERO;
const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Reserves `tokens` without waiting, and returns the wait.
fn reserve(bucket: &Bucket<&ManualClock>, tokens: u32) -> Result<Duration, Refused> {
    let mut wait = ZERO;
    let sleep = |duration| {
        wait = duration;
        ready(())
    };
    let poll = Box::pin(bucket.acquire_async(tokens, sleep))
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()));
    let std::task::Poll::Ready(result) = poll else { unreachable!("the sleep is ready") };
    result.map(|()| wait)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_window_holds_more_than_the_capacity_and_the_rate(
        rate in 1..1_000_u32,
        capacity in 1..6_u32,
        calls in prop::collection::vec((0..3_000_u64, 1..6_u32, any::<bool>()), 1..60),
    ) {
        let clock = ManualClock::new();
        let bucket = Bucket::token(rate, SECOND, capacity)?.clock(&clock);
        let mut grants = Vec::new();
        for (gap, tokens, waits) in calls {
            clock.sleep(Duration::from_micros(gap * 1_000 / u64::from(rate)));
            let wait = if waits { reserve(&bucket, tokens) } else { bucket.try_acquire(tokens).map(|()| ZERO) };
            grants.extend(wait.map(|wait| (clock.elapsed() + wait, tokens)));
        }
        prop_assert!(grants.is_sorted_by_key(|&(at, _)| at), "served out of order");
        for (first, &(from, _)) in grants.iter().enumerate() {
            let mut granted = 0;
            for &(to, tokens) in &grants[first..] {
                granted += u128::from(tokens);
                // Each due time is rounded up to a nanosecond.
                let dripped = ((to - from).as_nanos() + 1) * u128::from(rate) / 1_000_000_000;
                prop_assert!(granted <= u128::from(capacity) + dripped);
            }
        }
    }

    #[test]
    fn timers_stay_within_their_limits(long in 0..u64::MAX, short in 0..u64::MAX, shift in 0..64) {
        let [long, short] = [long >> shift, short >> shift].map(Duration::from_nanos);
        prop_assert!((long.saturating_sub(short)..=long).contains(&lifetime(long, short)));
        let renewal = lease_renewal(long, short);
        prop_assert!(renewal.is_zero() || renewal + short < long);
        prop_assert!(long.is_zero() || splay("node", short.as_nanos().to_le_bytes(), long) < long);
    }
}

#[test]
fn after_a_long_idle_a_burst_gets_exactly_the_capacity() {
    let clock = ManualClock::new();
    let bucket = Bucket::token(3, SECOND, 100).unwrap().clock(&clock);
    for _ in 0..3 {
        let granted = on_threads(4, |_| (0..100).filter(|_| bucket.try_acquire(1).is_ok()).count());
        assert_eq!(granted.iter().sum::<usize>(), 100);
        clock.sleep(SECOND * 3600 * 24 * 365);
    }
}

#[test]
fn the_real_clock_keeps_the_rate() {
    let (bucket, start) = (Bucket::token(1_000_000, SECOND, 10).unwrap(), Instant::now());
    on_threads(4, |_| (0..20_000).for_each(|_| bucket.acquire(1).unwrap()));
    assert!(start.elapsed() >= Duration::from_micros(80_000 - 10));
}

#[test]
fn a_refusal_says_when_to_come_back_and_takes_nothing() {
    let clock = ManualClock::new();
    let bucket = Bucket::token(10, SECOND, 4).unwrap().clock(&clock);
    assert_eq!(bucket.acquire(5), Err(Refused::OverCapacity { capacity: 4 }));
    assert_eq!(bucket.try_acquire(3), Ok(()));
    assert_eq!(bucket.try_acquire(3), Err(Refused::Empty { retry_after: MS * 200 }));
    clock.sleep(MS * 200);
    assert_eq!(bucket.try_acquire(3), Ok(()));
    assert!(bucket.longest_wait(MS * 399).acquire(4).is_err());
}

#[test]
fn jittered_release_spreads_waiters_and_costs_no_throughput() {
    let finish = |_| {
        let clock = ManualClock::new();
        let bucket = Bucket::token(1, SECOND, 2).unwrap().clock(&clock);
        (0..102).for_each(|_| bucket.acquire(1).unwrap());
        assert!((SECOND * 100..=SECOND * 101).contains(&clock.elapsed()));
        clock.elapsed().subsec_millis() / 250
    };
    assert_eq!(HashSet::<_>::from_iter((0..200).map(finish)).len(), 4);
}

#[test]
fn a_leaky_bucket_spaces_calls_evenly_and_overflows() {
    let clock = ManualClock::new();
    let bucket = Bucket::leaky(10, SECOND, 3).unwrap().clock(&clock);
    for _ in 0..2 {
        assert_eq!([(); 4].map(|()| reserve(&bucket, 1).unwrap().as_millis()), [0, 100, 200, 300]);
        assert_eq!(reserve(&bucket, 1), Err(Refused::Empty { retry_after: MS * 100 }));
        clock.sleep(SECOND * 60);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_wait_gives_its_tokens_back() {
    let bucket = Bucket::token_tokio(1, SECOND, 1).unwrap();
    let start = tokio::time::Instant::now();
    bucket.try_acquire(1).unwrap();
    for _ in 0..5 {
        assert!(
            tokio::time::timeout(MS, bucket.acquire_async(1, |_| pending::<()>())).await.is_err()
        );
    }
    tokio::spawn(async move { bucket.acquire_async(1, tokio::time::sleep).await })
        .await
        .unwrap()
        .unwrap();
    assert_eq!(start.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn cancelled_waiters_leave_no_debt_in_whatever_order_they_go() {
    for seed in 0..20 {
        let bucket = Arc::new(Bucket::token_tokio(10, SECOND, 1).unwrap());
        let (start, mut rng) = (tokio::time::Instant::now(), fastrand::Rng::with_seed(seed));
        let stayers = [rng.u32(1..50), rng.u32(50..100)];
        let callers = (0..100).map(|caller| {
            let timeout = if stayers.contains(&caller) { FOREVER } else { MS * rng.u32(1..50) };
            let bucket = bucket.clone();
            tokio::spawn(async move {
                let grant = tokio::time::timeout(timeout, bucket.acquire_tokio(1)).await;
                grant.ok().map(|_| (caller, start.elapsed().as_millis()))
            })
        });
        let mut served = Vec::new();
        for caller in Vec::from_iter(callers) {
            served.extend(caller.await.unwrap());
        }
        assert_eq!(served, [(0, 0), (stayers[0], 100), (stayers[1], 200)]);
        assert_eq!(bucket.try_acquire(1), Err(Refused::Empty { retry_after: MS * 100 }));
    }
}

#[tokio::test(start_paused = true)]
async fn under_overload_with_timeouts_the_full_rate_is_served() {
    let timeout = MS * 250;
    for (capacity, longest_wait) in itertools::iproduct!([1, 5], [timeout, Duration::MAX]) {
        let bucket = Bucket::token_tokio(20, SECOND, capacity).unwrap();
        let (bucket, mut callers) = (Arc::new(bucket.longest_wait(longest_wait)), Vec::new());
        for _ in 0..1_200 {
            let bucket = bucket.clone();
            let call = async move { tokio::time::timeout(timeout, bucket.acquire_tokio(1)).await };
            callers.push(tokio::spawn(call));
            tokio::time::sleep(MS * 25).await;
        }
        let mut served = 0;
        for caller in callers {
            served += u32::from(caller.await.unwrap() == Ok(Ok(())));
        }
        assert!((600..=605 + capacity).contains(&served), "{served} of 600");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_leaked_holds_up_nobody() {
    let bucket = Bucket::token_tokio(1, SECOND, 1).unwrap();
    let start = tokio::time::Instant::now();
    bucket.try_acquire(1).unwrap();
    let leaked = Box::leak(Box::new(Box::pin(bucket.acquire_tokio(1))));
    assert!(leaked.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    bucket.acquire_tokio(1).await.unwrap();
    assert_eq!(start.elapsed(), SECOND * 2);
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_although_sleeps_overrun() {
    let bucket = Bucket::leaky_tokio(10_000, SECOND, 100).unwrap();
    let start = tokio::time::Instant::now();
    for _ in 0..10_000 {
        bucket.acquire_tokio(1).await.unwrap();
    }
    assert_eq!(start.elapsed(), SECOND);
    // What could have been made up is gone after a pause.
    tokio::time::sleep(MS * 5).await;
    bucket.acquire_tokio(1).await.unwrap();
    assert!(tokio::time::timeout(ZERO, bucket.acquire_tokio(1)).await.is_err());
}

#[test]
fn a_caller_that_is_preempted_after_reading_the_clock_is_not_refused() {
    /// While the first reading is on its way back, a second passes and a rival comes.
    struct Preempting(AtomicU64);
    impl Clock for Preempting {
        fn now_nanos(&self) -> u64 {
            let now = self.0.swap(1_000_000_000, Relaxed);
            if now == 0 {
                BUCKET.try_acquire(1).unwrap();
            }
            now
        }
    }
    static BUCKET: LazyLock<Bucket<Preempting>> =
        LazyLock::new(|| Bucket::token(100, SECOND, 10).unwrap().clock(Preempting(0.into())));
    assert_eq!((BUCKET.try_acquire(1), BUCKET.available()), (Ok(()), 8));
}

#[test]
fn the_default_clock_never_goes_back_and_a_recent_reading_is_recent() {
    let latest = AtomicU64::new(0);
    on_threads(4, |_| {
        for _ in 0..20_000 {
            let (seen, recent, now) =
                (latest.load(Acquire), CpuClock.recent_nanos(), CpuClock.now_nanos());
            assert!(seen <= now && (seen.saturating_sub(10_000)..=now).contains(&recent));
            latest.fetch_max(now, Release);
        }
    });
}

#[test]
fn a_change_of_rate_keeps_the_tokens_that_are_left() {
    let clock = ManualClock::new();
    let bucket = Bucket::token(1, SECOND, 10).unwrap().clock(&clock);
    bucket.try_acquire(7).unwrap();
    for per_second in [1_000, 3, 1_000_000, 2] {
        bucket.set_rate(per_second, SECOND).unwrap();
        assert_eq!(bucket.available(), 3);
    }
    assert_eq!(bucket.set_rate(0, SECOND).unwrap_err().name(), "tokens");
    let available_after = |idle| {
        clock.sleep(idle);
        bucket.available()
    };
    assert_eq!([MS * 499, MS, FOREVER].map(available_after), [3, 4, 10]);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_at_a_new_rate() {
    for (per, expected) in [(MS * 100, [0, 550, 650, 750]), (SECOND * 2, [0, 1_500, 3_500, 5_500])]
    {
        let bucket = Bucket::leaky_tokio(1, SECOND, 9).unwrap();
        let start = tokio::time::Instant::now();
        let wait = async || bucket.acquire_tokio(1).await.map(|()| start.elapsed().as_millis());
        let change = async {
            tokio::time::sleep(MS * 500).await;
            bucket.set_rate(1, per).unwrap();
        };
        let (a, b, c, d, ()) = tokio::join!(wait(), wait(), wait(), wait(), change);
        assert_eq!([a, b, c, d], expected.map(Ok));
    }
}

#[test]
fn a_blocked_thread_is_woken_by_a_higher_rate() {
    let bucket = Bucket::leaky(1, SECOND * 3600, 1).unwrap();
    bucket.acquire(1).unwrap();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| bucket.acquire(1));
        let is_long = |refused| matches!(refused, Refused::Empty { retry_after } if retry_after > SECOND * 3600);
        eventually(|| bucket.try_acquire(1).is_err_and(is_long));
        bucket.set_rate(1, MS).unwrap();
        eventually(|| waiter.is_finished());
    });
}

#[test]
fn a_bad_setting_is_named() {
    let name = |tokens, per, capacity| Bucket::token(tokens, per, capacity).unwrap_err().name();
    assert_eq!([name(0, SECOND, 1), name(1, SECOND, 0)], ["tokens", "capacity"]);
    assert_eq!(
        [name(1, ZERO, 1), name(u32::MAX, SECOND, 1), name(1, Duration::MAX, u32::MAX)],
        ["per"; 3]
    );
    assert_eq!(Heartbeat::new(Instant::now(), ZERO, ZERO).unwrap_err().name(), "period");
    assert_eq!(Heartbeat::new(Instant::now(), MS, SECOND).unwrap_err().name(), "spread");
}

#[test]
fn heartbeats_do_not_drift_and_skip_what_was_missed() {
    let start = Instant::now() + SECOND;
    let mut heartbeat = Heartbeat::new(start, SECOND, MS * 500).unwrap();
    let (mut now, mut phases) = (start - SECOND, HashSet::new());
    for beat in (0..5_000).chain(5_100..6_000) {
        now = if beat == 5_100 { start + SECOND * beat - MS * 400 } else { now + MS * 30 };
        now += heartbeat.next_delay(now);
        let late = now - (start + SECOND * beat);
        assert!(now >= start + SECOND * beat && late <= MS * 500);
        phases.insert(late.as_millis().min(499) / 100);
    }
    assert_eq!(phases.len(), 5);
}

#[test]
fn after_a_sleep_that_overran_there_is_one_beat_and_not_two() {
    for (spread, overrun) in
        itertools::iproduct!([ZERO, MS * 100], [MS * 1_300, SECOND * 3, MS * 7_500])
    {
        let start = Instant::now();
        let mut heartbeat = Heartbeat::new(start, SECOND, spread).unwrap();
        let late_beat = heartbeat.next_delay(start) + overrun;
        let next_beat = late_beat + heartbeat.next_delay(start + late_beat);
        assert_eq!(next_beat.as_secs(), overrun.as_secs() + 1);
        assert!(u128::from(next_beat.subsec_nanos()) <= spread.as_nanos());
    }
}

#[test]
fn lifetimes_renewals_and_splays_spread_out() {
    let tenths = |draw: fn(u32) -> Duration| {
        HashSet::<_>::from_iter((0..2_000).map(|n| draw(n).as_millis().min(999) / 100)).len()
    };
    assert_eq!(tenths(|_| lifetime(SECOND, MS * 300)), 3);
    assert_eq!(tenths(|_| lease_renewal(SECOND, ZERO)), 4);
    assert_eq!(tenths(|node| splay(format!("node-{node}"), "job", SECOND)), 10);
}

/// These figures are a promise to users, and must never change.
#[test]
fn a_splay_is_the_same_after_any_restart_or_release() {
    assert_eq!(splay("web-17", "backup", SECOND * 3600).as_nanos(), 2_450_709_727_016);
    assert_eq!(splay("", "", SECOND * 86_400).as_nanos(), 78_397_438_768_157);
    assert_eq!(splay("nœud", "a job with a long name", SECOND * 60).as_nanos(), 41_659_623_029);
    assert_ne!(splay("ab", "c", SECOND), splay("a", "bc", SECOND));
}
