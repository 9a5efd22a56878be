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
                    Jitter::Decorrelated if base > cap / 3 => base.min(cap / 2)..=cap,
Jitter::Decorrelated => base..=cap.min(3 * previous),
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
        let schedule = Schedule::new(MS * 50, SECOND).jitter(jitter).unlimited_attempts().seed(1);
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
        assert_eq!(Budget::new(bad, 0).unwrap_err().to_string(), "`ratio` must be from 0 to 1000");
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

#[test]
fn decorrelated_delays_spread_out_although_the_base_is_near_the_cap() {
    for base in [MS * 900, SECOND, SECOND * 2] {
        let schedule = Schedule::new(base, SECOND).jitter(Jitter::Decorrelated);
        let delays = (0..250).flat_map(|seed| schedule.clone().seed(seed));
        assert_eq!(HashSet::<_>::from_iter(delays).len(), 1_000);
    }
}

#[tokio::test(start_paused = true)]
async fn delays_under_the_grain_of_the_timer_still_spread_out() {
    let base = MS / 10;
    for (jitter, cap) in itertools::iproduct!(JITTERS, [base, SECOND]) {
        let retry = Retry::new(Schedule::new(base, cap).jitter(jitter).attempts(2));
        let mut waits = HashSet::new();
        for _ in 0..100 {
            let start = tokio::time::Instant::now();
            retry.run_tokio(|| async { Err::<(), _>(()) }, |()| true).await.unwrap_err();
            waits.insert(start.elapsed());
        }
        assert_eq!(waits.len() > 1, jitter != Jitter::None, "{jitter:?}: {waits:?}");
        assert!(waits.iter().all(|&wait| wait <= MS * 4), "{jitter:?}: {waits:?}");
    }
}
