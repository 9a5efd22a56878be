//! `Backoff`, the CAS loops and the arbiter.

mod common;

use std::panic::catch_unwind;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::*;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use breakstep::Backoff;
use breakstep::cas::{self, Arbiter};
use common::*;

/// Losses after which the arbiter makes a thread its head.
const PATIENCE: u32 = 8;

#[test]
fn spinning_or_snoozing_until_completed_ends() {
    let custom = || Backoff::fixed(Duration::ZERO);
    for (backoff, limit) in [(Backoff::new(), 11), (custom().waits(70), 70), (custom().waits(0), 0)]
    {
        for wait in [Backoff::spin, Backoff::snooze] {
            let waits = std::iter::from_fn(|| (!backoff.is_completed()).then(|| wait(&backoff)));
            assert_eq!(waits.count(), limit);
            backoff.reset();
        }
    }
}

#[test]
fn every_atomic_type_updates_as_std_does() {
    macro_rules! check {
        ($($atomic:ident),*) => {$(
            let (ours, theirs) = ($atomic::new(5), $atomic::new(5));
            assert_eq!(cas::update(&ours, SeqCst, SeqCst, |n| !n), theirs.update(SeqCst, SeqCst, |n| !n));
            for step in [|_| None, |_| Some(9)] {
                assert_eq!(cas::try_update(&ours, SeqCst, SeqCst, step), theirs.try_update(SeqCst, SeqCst, step));
            }
            assert_eq!(ours.into_inner(), theirs.into_inner());
        )*};
    }
    check!(AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize);
    check!(AtomicI8, AtomicI16, AtomicI32, AtomicI64, AtomicIsize);

    let flag = AtomicBool::new(false);
    assert!(!cas::update(&flag, SeqCst, SeqCst, |flag| !flag) && flag.into_inner());
    let mut items = [1, 2];
    let cursor = AtomicPtr::new(items.as_mut_ptr());
    Arbiter::new().update(&cursor, SeqCst, SeqCst, |item: *mut i32| item.wrapping_add(1));
    assert_eq!(cursor.into_inner(), &raw mut items[1]);
}

#[test]
fn no_update_is_lost() {
    let (word, arbiter) = (AtomicU64::new(0), Arbiter::new());
    let mut previous = on_threads(8, |thread| {
        let update = |_| match thread % 2 {
            0 => cas::update(&word, Relaxed, Relaxed, |n| n + 1),
            _ => arbiter.update(&word, Relaxed, Relaxed, |n| n + 1),
        };
        Vec::from_iter((0..20_000).map(update))
    })
    .concat();
    previous.sort_unstable();
    assert!(previous.into_iter().eq(0..160_000));
}

#[test]
fn a_budget_of_attempts_is_exact() {
    for (budget, expected) in [(0, Err(0)), (1, Err(1)), (2, Err(2)), (3, Ok(3)), (9, Ok(3))] {
        let mut made = 0;
        let result = cas::retry_at_most(budget, || {
            made += 1;
            (made == 3).then_some(made)
        });
        assert_eq!(result.map_err(|error| error.attempts), expected);
        assert_eq!(made, budget.min(3));
    }
}

/// Loses until it is head, and then calls `as_head`.
fn escalate<R>(arbiter: &Arbiter, mut as_head: impl FnMut() -> Option<R>) -> R {
    let mut losses = 0..PATIENCE;
    arbiter.run(|| losses.next().map_or_else(&mut as_head, |_| None))
}

/// The most attempts that any of `calls` updates took, each lasting `length`, among
/// two threads that update flat out.
fn attempts_of_slow_updates(length: Duration, calls: u64) -> u32 {
    let (word, arbiter) = (AtomicU64::new(0), Arbiter::new());
    let (is_over, worst) = (AtomicBool::new(false), AtomicU32::new(0));
    let slow_update = || {
        let mut attempts = 0;
        arbiter.run(|| {
            attempts += 1;
            worst.fetch_max(attempts, Relaxed);
            is_over.fetch_or(attempts > 100, Relaxed);
            let seen = word.load(SeqCst);
            thread::sleep(length);
            word.compare_exchange(seen, seen + 1, SeqCst, SeqCst).ok()
        })
    };
    let counts = on_threads(3, |thread| {
        let mut count = 0;
        while !is_over.load(Relaxed) {
            match thread {
                0 => slow_update(),
                _ => arbiter.update(&word, SeqCst, SeqCst, |n| n + 1),
            };
            count += 1;
            is_over.fetch_or(thread == 0 && count == calls, Relaxed);
        }
        count
    });
    assert_eq!(word.into_inner(), counts.iter().sum());
    worst.into_inner()
}

#[test]
fn a_slow_update_gets_through_where_plain_retries_starve() {
    for (micros, calls) in [(200, 50), (1_600, 10), (5_000, 4), (50_000, 1)] {
        let attempts = attempts_of_slow_updates(Duration::from_micros(micros), calls);
        assert!(attempts <= 32, "an update of {micros} µs took {attempts} attempts");
    }
}

#[test]
fn the_others_go_on_past_a_frozen_head() {
    let arbiter = &Arbiter::new();
    let ((frozen, has_frozen), (thaw, thawed)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|scope| {
        let head =
            scope.spawn(move || escalate(arbiter, || frozen.send(()).ok().and(thawed.recv().ok())));
        has_frozen.recv().unwrap();
        assert_eq!(on_threads(4, |thread| escalate(arbiter, || Some(thread))), [0, 1, 2, 3]);
        thaw.send("thawed").unwrap();
        assert_eq!(head.join().unwrap(), "thawed");
    });
}

#[test]
fn the_others_go_on_after_a_closure_panics() {
    let (word, arbiter) = (AtomicU8::new(1), Arbiter::new());
    fn fail<T>() -> T {
        std::panic::resume_unwind(Box::new("on purpose"))
    }
    assert!(catch_unwind(|| cas::update(&word, SeqCst, SeqCst, |_| fail())).is_err());
    assert!(catch_unwind(|| escalate(&arbiter, fail::<Option<()>>)).is_err());
    assert_eq!(on_threads(2, |_| escalate(&arbiter, || Some(word.load(SeqCst)))), [1, 1]);
}

#[test]
fn a_head_may_call_its_own_arbiter() {
    let arbiter = Arbiter::new();
    let nested = |thread| escalate(&arbiter, || Some(escalate(&arbiter, || Some(thread))));
    assert_eq!(on_threads(4, nested), [0, 1, 2, 3]);
}

#[test]
fn a_closure_that_cannot_succeed_does_not_keep_the_others_aside() {
    let (word, arbiter) = (AtomicU32::new(0), Arbiter::new());
    on_threads(4, |thread| match thread {
        0 | 1 => arbiter.run(|| (word.load(SeqCst) == 100_000).then_some(())),
        _ => (0..50_000).for_each(|_| _ = arbiter.update(&word, SeqCst, SeqCst, |n| n + 1)),
    });
    assert_eq!(word.into_inner(), 100_000);
}

#[test]
fn an_atomic_may_be_behind_pointers_and_padding() {
    let word = std::sync::Arc::new(crossbeam_utils::CachePadded::new(AtomicU64::new(0)));
    cas::update(&word, Relaxed, Relaxed, |count| count + 1);
    cas::update(&*word, Relaxed, Relaxed, |count| count + 1);
    cas::update(&Box::new(&**word), Relaxed, Relaxed, |count| count + 1);
    assert_eq!(Arbiter::new().try_update(&word, Relaxed, Relaxed, |_| None), Err(3));
}

#[test]
fn a_users_own_wide_atomic_loses_no_update() {
    struct Wide(std::sync::Mutex<u128>);

    impl cas::Atomic for Wide {
        type Value = u128;

        fn load(&self, _: std::sync::atomic::Ordering) -> u128 {
            *self.0.lock().unwrap()
        }

        fn compare_exchange(
            &self,
            old: u128,
            new: u128,
            _: std::sync::atomic::Ordering,
            _: std::sync::atomic::Ordering,
        ) -> Result<u128, u128> {
            let mut value = self.0.lock().unwrap();
            if *value == old { Ok(std::mem::replace(&mut value, new)) } else { Err(*value) }
        }
    }

    let (wide, step) = (Wide(0.into()), 1 << 100 | 1);
    on_threads(4, |_| {
        (0..1_000).for_each(|_| _ = cas::update(&wide, Relaxed, Relaxed, |it| it + step))
    });
    assert_eq!(wide.0.into_inner().unwrap(), 4_000 * step);
}

#[test]
fn a_value_passes_from_each_failed_attempt_to_the_next() {
    let attempt = |mut tries: Vec<usize>| {
        tries.push(tries.len());
        if tries.len() < 12 { Err(tries) } else { Ok(tries) }
    };
    assert_eq!(cas::retry_with(Vec::new(), attempt), Vec::from_iter(0..12));
    assert_eq!(Arbiter::new().run_with(Vec::new(), attempt), Vec::from_iter(0..12));
}
