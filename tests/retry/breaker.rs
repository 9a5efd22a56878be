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
    std::assert_matches!(call(200), Err(BreakerError::Open(_)));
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
fn the_probes_decide_and_the_crowd_waits() {
    let clock = ManualClock::new();
    let breaker = tripped(&clock).probes(2).unwrap();
    for report in [Permit::failed, Permit::succeeded] {
        clock.sleep(SECOND);
        let mut probes = Vec::from_iter(on_threads(16, |_| breaker.admit()).into_iter().flatten());
        assert_eq!(probes.len(), 2);
        probes.drain(..).for_each(report);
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

#[test]
fn it_closes_only_when_all_its_probes_have_succeeded() {
    let clock = ManualClock::new();
    let breaker = tripped(&clock).probes(5).unwrap();
    clock.sleep(SECOND);
    let [first, rest @ ..] = [(); 5].map(|()| breaker.admit().unwrap());
    first.succeeded();
    assert!(breaker.state() == BreakerState::HalfOpen && breaker.admit().is_err());
    rest.into_iter().for_each(Permit::failed);
    assert_eq!(breaker.state(), BreakerState::Open);
    // A quiet client's probes come in different rounds, and add up all the same.
    for _ in 0..5 {
        clock.sleep(SECOND * 3600 * 24 * 30);
        assert_eq!(breaker.state(), BreakerState::HalfOpen);
        breaker.admit().unwrap().succeeded();
    }
    assert_eq!(breaker.state(), BreakerState::Closed);
}

#[test]
fn a_hook_hears_of_each_change_and_a_reset_closes_it() {
    use BreakerState::{Closed, HalfOpen, Open};
    let (clock, (changed, changes)) = (ManualClock::new(), std::sync::mpsc::channel());
    let breaker = Breaker::new(2, SECOND).unwrap();
    let breaker =
        breaker.on_change(move |old, new| changed.send((old, new)).unwrap()).clock(&clock);
    let [first, second, late, later] = [(); 4].map(|()| breaker.admit().unwrap());
    [first, second].into_iter().for_each(Permit::failed);
    clock.sleep(SECOND);
    breaker.admit().unwrap().failed();
    breaker.reset();
    breaker.reset();
    [late, later].into_iter().for_each(Permit::failed);
    assert_eq!(breaker.state(), Closed);
    let expected = [(Closed, Open), (Open, HalfOpen), (HalfOpen, Open), (Open, Closed)];
    assert_eq!(Vec::from_iter(changes.try_iter()), expected);
}
