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
    let budget = Budget::default().floor(0.0).unwrap();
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

#[test]
fn the_floor_gives_a_quiet_client_its_reserve_back() {
    let without_floor = Budget::new(0.1, 10).unwrap();
    let slow_floor = Budget::new(0.0, 0).unwrap().floor(0.25).unwrap();
    for (budget, expected) in [
        (Budget::default(), [10, 0, 3, 10]),
        (without_floor, [10, 0, 0, 0]),
        (slow_floor, [0, 0, 0, 1]),
    ] {
        let clock = ManualClock::new();
        let retry = Retry::new(Schedule::new(ZERO, ZERO).unlimited_attempts());
        let retry = retry.budget(&budget).clock(&clock);
        let retries_after = |idle| {
            clock.sleep(idle);
            retry.run(|| Err::<(), _>(()), |()| true).unwrap_err().attempts - 1
        };
        assert_eq!([ZERO, ZERO, SECOND * 3, SECOND * 3600].map(retries_after), expected);
    }
    assert_eq!(Budget::default().floor(-1.0).unwrap_err().name(), "per_second");
}
