//! The three ways around a fight: `ordered`, `combine` and `shard`.

mod common;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use common::*;

mod ordered {
    use breakstep::ordered::{self, Error, Mutex, Rule, WaitDie, WoundWait};

    use super::*;

    /// Each transaction adds one to the first of its accounts for each of the others,
    /// and takes one from those. It yields between locks, so that conflicts are common.
    fn transfer_in_any_order<R: Rule>(rule: fn() -> R) {
        let accounts = [(); 8].map(|()| Mutex::with_rule(0_i64, rule()));
        let changes = on_threads(12, |thread| {
            let (mut rng, mut changes) = (fastrand::Rng::with_seed(thread as u64), [0; 8]);
            let mut order = [0, 1, 2, 3, 4, 5, 6, 7];
            for _ in 0..300 {
                rng.shuffle(&mut order);
                let picks = &order[..rng.usize(2..=8)];
                let change = |place| if place == 0 { picks.len() as i64 - 1 } else { -1 };
                let result = ordered::run(|transaction| {
                    let lock = |&pick: &usize| {
                        transaction.lock(&accounts[pick]).inspect(|_| thread::yield_now())
                    };
                    let locked: Vec<_> = picks.iter().map(lock).collect::<Result<_, _>>()?;
                    let commit = transaction.commit();
                    locked
                        .into_iter()
                        .enumerate()
                        .for_each(|(place, account)| *commit.write(account) += change(place));
                    Ok(())
                });
                assert_eq!(result, Ok(()));
                picks.iter().enumerate().for_each(|(place, &pick)| changes[pick] += change(place));
            }
            changes
        });
        let expected: [i64; 8] =
            std::array::from_fn(|account| changes.iter().map(|of| of[account]).sum());
        assert_eq!(accounts.map(Mutex::into_inner), expected);
    }

    #[test]
    fn transfers_in_any_order_all_finish_and_add_up() {
        transfer_in_any_order(|| WoundWait);
        transfer_in_any_order(|| WaitDie);
    }

    #[test]
    fn philosophers_who_all_reach_left_first_all_eat() {
        let forks = [(); 5].map(|()| Mutex::new(0));
        on_threads(5, |seat| {
            for _ in 0..2_000 {
                let meal = ordered::run(|transaction| {
                    let both = [
                        transaction.lock(&forks[seat])?,
                        transaction.lock(&forks[(seat + 1) % 5])?,
                    ];
                    let commit = transaction.commit();
                    Ok(both.map(|fork| *commit.write(fork) += 1))
                });
                assert!(meal.is_ok());
            }
        });
        assert_eq!(forks.map(Mutex::into_inner), [4_000; 5]);
    }

    #[test]
    fn locks_can_be_discovered_as_it_goes() {
        let links = [Some(2), None, Some(1)].map(Mutex::new);
        let path = ordered::run(|transaction| {
            let mut path = vec![0];
            while let Some(next) = *transaction.lock(&links[path[path.len() - 1]])? {
                path.push(next);
            }
            Ok(path)
        });
        assert_eq!(path, Ok(vec![0, 2, 1]));
    }

    #[test]
    fn debug_shows_whether_a_mutex_is_locked() {
        let mutex = breakstep::ordered::Mutex::new(());
        let show = || format!("{mutex:?}");
        let inside =
            breakstep::ordered::run(|transaction| transaction.lock(&mutex).map(|_| show()));
        assert_eq!(
            [inside.unwrap(), show()],
            ["Mutex { locked: true, .. }", "Mutex { locked: false, .. }"]
        );
    }

    #[test]
    fn mistakes_are_errors_and_a_panic_releases_everything() {
        let (a, b) = (Mutex::new(1), Mutex::new(2));
        let twice = ordered::run(|transaction| Ok(*transaction.lock(&a)? + *transaction.lock(&a)?));
        assert_eq!(twice, Err(Error::LockedTwice));
        let sum =
            || ordered::run(|transaction| Ok(*transaction.lock(&a)? + *transaction.lock(&b)?));
        assert_eq!(
            ordered::run(|transaction| transaction.lock(&a).map(|_| sum())),
            Ok(Err(Error::Nested))
        );
        let panic = AssertUnwindSafe(|| {
            ordered::run::<_, ()>(|transaction| {
                let _both = (transaction.lock(&a)?, transaction.lock(&b)?);
                resume_unwind(Box::new("on purpose"))
            })
        });
        assert!(catch_unwind(panic).is_err());
        assert_eq!([sum(), on_threads(1, |_| sum())[0]], [Ok(3); 2]);
    }
}

mod combine {
    use std::sync::atomic::AtomicUsize;

    use breakstep::combine::Combiner;

    use super::*;

    #[test]
    fn every_caller_gets_its_own_result() {
        let counter = Combiner::new(0);
        let next = |count: &mut u32| {
            if count.is_multiple_of(100) {
                thread::yield_now();
            }
            std::mem::replace(count, *count + 1)
        };
        let mut seen =
            on_threads(24, |_| Vec::from_iter((0..2_000).map(|_| counter.apply(next)))).concat();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..counter.into_inner()));
    }

    #[test]
    fn a_closure_that_another_thread_runs_sends_its_result_or_its_panic_home() {
        let (count, was_delegated) = (Combiner::new(0), AtomicBool::new(false));
        let calls = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    let caller = thread::current().id();
                    for round in
                        (0_usize..).take_while(|&it| it < 300 || !was_delegated.load(SeqCst))
                    {
                        let action = |count: &mut usize| {
                            *count += 1;
                            thread::yield_now();
                            let panics = round % 3 == 0;
                            was_delegated
                                .fetch_or(panics && thread::current().id() != caller, SeqCst);
                            if panics {
                                resume_unwind(Box::new((caller, round)))
                            } else {
                                (caller, round)
                            }
                        };
                        let outcome = catch_unwind(AssertUnwindSafe(|| count.apply(action)));
                        let outcome = outcome.map_err(|panic| *panic.downcast().unwrap());
                        assert_eq!(
                            outcome,
                            if round % 3 == 0 { Err((caller, round)) } else { Ok((caller, round)) }
                        );
                        calls.fetch_add(1, SeqCst);
                    }
                });
            }
        });
        assert_eq!(count.into_inner(), calls.into_inner());
    }

    #[test]
    fn a_panic_on_the_fast_path_unlocks() {
        let data = Combiner::new(Cell::new(1));
        let panic = AssertUnwindSafe(|| data.apply(|_| resume_unwind(Box::new("on purpose"))));
        assert!(catch_unwind(panic).is_err());
        assert_eq!(data.apply(|data| data.get()), 1);
    }
}

mod shard {
    use breakstep::shard::{Counter, Sharded};

    use super::*;

    #[test]
    fn a_sum_never_goes_back_and_ends_exact() {
        for counter in [Counter::new(), Counter::with_shards(0), Counter::with_shards(3)] {
            on_threads(8, |thread| {
                let mut last = 0;
                for _ in 0..5_000 {
                    counter.add(thread as u64);
                    let sum = counter.sum();
                    assert!(sum >= last + thread as u64);
                    last = sum;
                }
            });
            counter.add(u64::MAX);
            assert_eq!(counter.sum(), 5_000 * 28 - 1);
        }
    }

    #[test]
    fn no_update_is_lost_even_with_one_shard() {
        for (shards, expected) in [(1, 1), (5, 8), (usize::MAX, 65_536)] {
            let counts = Sharded::with_shards(shards, || 0);
            on_threads(8, |_| (0..5_000).for_each(|_| counts.with(|count| *count += 1)));
            let counts = Vec::from_iter(counts.into_shards());
            assert_eq!((counts.len(), counts.iter().sum()), (expected, 40_000));
        }
    }

    #[test]
    fn a_thread_that_collides_moves_and_stays() {
        let (mut ids, is_over) = (0.., AtomicBool::new(false));
        let shards = Sharded::with_shards(1 << 16, || ids.next().unwrap());
        let is_held = AtomicBool::new(false);
        // New threads start on the same shard.
        let used = on_threads(2, |thread| {
            eventually(|| thread == 0 || is_held.load(SeqCst));
            let id = shards.with(|&mut id| {
                is_held.store(true, SeqCst);
                eventually(|| thread == 1 || is_over.load(SeqCst));
                id
            });
            is_over.store(true, SeqCst);
            assert_eq!(shards.with(|&mut id| id), id);
            id
        });
        assert_ne!(used[0], used[1]);
    }
}
