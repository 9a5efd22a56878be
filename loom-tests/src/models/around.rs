//! `ordered`, `combine` and `shard`.

use std::cell::Cell;
use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Count;
use crate::checker::world::{current, reach_if, settle};
use crate::checker::{Advising, Model};
use crate::combine::Combiner;
use crate::ordered::{self, Rule, WaitDie, WoundWait};
use crate::shard::{Counter, Sharded};
use crate::stats::Caller;

/// Adds one to each lock in `order`. Returns how often it restarted.
fn transact<R: Rule>(
    locks: &[ordered::Mutex<Count, R>],
    order: &[usize],
    patience: u32,
    bound: u32,
) -> u32 {
    let mut tries = 0;
    let result = ordered::run_with_patience(patience, |transaction| {
        assert!(tries <= bound, "livelock: more than {bound} restarts");
        tries += 1;
        let locked: Vec<_> =
            order.iter().map(|&index| transaction.lock(&locks[index])).collect::<Result<_, _>>()?;
        locked.iter().for_each(|count| count.add());
        Ok(())
    });
    assert_eq!(result, Ok(()));
    tries - 1
}

/// Each thread takes its locks in its own order, and restarts `bound` times at most.
fn conflict<R: Rule + 'static>(
    model: Model,
    rule: fn() -> R,
    orders: &'static [&[usize]],
    patience: u32,
    bound: u32,
) {
    model.check(
        move || RefCell::new([(); 3].map(|()| ordered::Mutex::with_rule(Count::default(), rule()))),
        move |locks, thread| {
            let restarts = transact(&*locks.borrow(), orders[thread], patience, bound);
            reach_if(restarts > 0, "restarted");
            reach_if(restarts == bound, "the bound");
        },
        |locks| {
            for (index, lock) in locks.borrow_mut().iter_mut().enumerate() {
                assert_eq!(
                    lock.get_mut().get() as usize,
                    orders.iter().filter(|order| order.contains(&index)).count()
                );
            }
        },
    );
}

#[test]
fn opposite_orders_neither_deadlock_nor_livelock() {
    let model = Model::threads(2).preemptions(3).must_reach(&["sleep", "the bound"]);
    const OPPOSITE: &[&[usize]] = &[&[0, 1], &[1, 0]];
    conflict(model, || WoundWait, OPPOSITE, 0, 1);
    conflict(model, || WaitDie, OPPOSITE, 0, 1);
    conflict(model.spinning(1).must_reach(&["restarted"]), || WoundWait, OPPOSITE, 1, 3);
}

#[test]
fn three_transactions_neither_deadlock_nor_livelock() {
    let model = Model::threads(3).preemptions(2).must_reach(&["sleep", "restarted"]);
    let cycle: &[&[usize]] = &[&[0, 1], &[1, 2], &[2, 0]];
    let crowded: &[&[usize]] = &[&[0, 1], &[1, 0], &[1, 0]];
    for orders in [cycle, crowded] {
        conflict(model, || WoundWait, orders, 0, 4);
        conflict(model, || WaitDie, orders, 0, 4);
    }
}

fn crowd<R: Rule + 'static>(rule: fn() -> R) {
    Model::threads(10).faults(4).must_reach(&["restarted"]).sample(
        move || [(); 4].map(|()| ordered::Mutex::with_rule(Count::default(), rule())),
        |locks, thread| {
            let order = [0, 1, 2].map(|step| (thread / 2 + step * (1 + 2 * (thread % 2))) % 4);
            reach_if(transact(locks, &order, thread as u32 % 2, 100) > 0, "restarted");
        },
        |locks| {
            let total = ordered::run(|transaction| {
                locks.iter().map(|lock| Ok(transaction.lock(lock)?.get())).sum()
            });
            assert_eq!(total, Ok(30));
        },
    );
}

#[test]
fn a_crowd_finishes_under_wound_wait() {
    crowd(|| WoundWait);
}

#[test]
fn a_crowd_finishes_under_wait_die() {
    crowd(|| WaitDie);
}

#[test]
fn a_waiter_that_has_lost_once_is_handed_the_lock() {
    Model::threads(2).preemptions(3).must_reach(&["the bound"]).check(
        || ordered::Mutex::new(Count::default()),
        |lock, thread| {
            if thread == 0 {
                settle();
                transact(std::slice::from_ref(lock), &[0], 0, 0);
                return;
            }
            // The rival holds on each time until the victim has looked and slept.
            let is_served = || {
                ordered::run(|transaction| {
                    transaction.lock(lock).inspect(|_| settle()).map(|count| count.get() > 0)
                })
            };
            let holds = (0..4).take_while(|_| is_served() == Ok(false)).count();
            assert!(holds <= 2, "starved: the rival held the lock {holds} times");
            reach_if(holds == 2, "the bound");
        },
        |_| (),
    );
}

/// The first two threads post their requests without trying the lock.
fn combine(model: Model, threads: u32) {
    model.check(
        Combiner::<Count>::default,
        move |combiner, thread| {
            let mut note = Count::default();
            note.add();
            let (note_ref, runner) = (&mut note, &AtomicUsize::new(thread));
            let action = move |count: &mut Count| {
                count.add();
                note_ref.add();
                runner.store(current().unwrap(), Relaxed);
                thread
            };
            let contended = |action| combiner.apply_contended(Caller::get(), action);
            assert_eq!(
                if thread == 2 { combiner.apply(action) } else { contended(action) },
                thread
            );
            assert_eq!(note.get(), 2);
            reach_if(runner.load(Relaxed) != thread, "served by another");
        },
        move |combiner| assert_eq!(combiner.apply(|count| count.get()), threads),
    );
}

#[test]
fn each_closure_runs_once_and_its_caller_sees_it() {
    let paths = &["served by another", "sleep"];
    let model =
        |threads| Model::threads(threads).advising(Advising::AsShipped(1)).must_reach(paths);
    combine(model(3).preemptions(1).without_alarms(), 3);
    combine(model(2).preemptions(2).faults(1), 2);
}

#[test]
fn a_crowd_on_two_combiners_has_each_closure_run_once_in_bounded_batches() {
    // There are two slots here.
    let model = Model::threads(8).faults(2).on_many_cpus(Advising::AsShipped(u32::MAX));
    model.without_alarms().must_reach(&["a full batch", "sleep"]).sample(
        || [(); 2].map(|()| Combiner::new(Vec::new())),
        |logs, thread| {
            for round in 0..3 {
                let log = &logs[usize::from((thread + round) % 4 == 0)];
                let before = RUN_FOR_OTHERS.get();
                log.apply(|log| {
                    log.push(thread);
                    RUN_FOR_OTHERS.update(|count| count + u32::from(current() != Some(thread)));
                });
                let batch = RUN_FOR_OTHERS.get() - before;
                assert!(batch <= 2);
                reach_if(batch == 2, "a full batch");
            }
        },
        |logs| {
            let mut all = logs.each_ref().map(|log| log.apply(std::mem::take)).concat();
            all.sort();
            assert!(all.into_iter().eq((0..24).map(|nth| nth / 3)));
        },
    );
}

crate::sys::thread_local! {
    static RUN_FOR_OTHERS: Cell<u32> = const { Cell::new(0) };
}

#[test]
fn a_rival_that_never_queues_cannot_starve_a_closure() {
    Model::threads(2).preemptions(2).must_reach(&["sleep"]).check(
        || Combiner::new(false),
        |is_served, thread| {
            if thread == 0 {
                settle();
                return is_served.apply(|is_served| *is_served = true);
            }
            is_served.apply(|_| settle());
            // Sections of 1.2 ms: the mutex's longest turn of 4 ms is seen to be over by the fifth.
            let section = |is_served: &mut bool| {
                crate::sys::pause(1_200_000);
                *is_served
            };
            let overtakes = (0..8).take_while(|_| !is_served.apply(section)).count();
            assert!(overtakes <= 4, "starved: overtaken {overtakes} times");
        },
        |_| (),
    );
}

#[test]
fn a_counter_loses_nothing_when_threads_move() {
    for shards in [1, 2] {
        Model::threads(2).check(
            move || Counter::with_shards(shards),
            |counter, _| {
                counter.add(64);
                counter.add(1);
                assert!((65..=130).contains(&counter.sum()), "a sum missed a finished update");
            },
            |counter| assert_eq!(counter.sum(), 130),
        );
    }
}

#[test]
fn a_sharded_value_excludes_and_moves_a_thread_that_collides() {
    let assert_total = |total: u32| {
        move |counts: &Sharded<Count>| {
            let mut sum = 0;
            counts.for_each(|count| sum += count.get());
            assert_eq!(sum, total);
        }
    };
    let two_shards = || Sharded::with_shards(2, Count::default);
    Model::threads(3).preemptions(2).must_reach(&["sleep"]).check(
        two_shards,
        |counts, _| counts.with(|count| count.add()),
        assert_total(3),
    );
    // The inner call finds this thread's shard held, and would be stuck if it did not move.
    Model::threads(1).check(
        two_shards,
        |counts, _| counts.with(|_| counts.with(|count| count.add())),
        assert_total(1),
    );
}
