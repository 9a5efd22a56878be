//! Each primitive inside a user's model: a bug that the checker must find, and its mended twin.

#![cfg(any(loom, shuttle))]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use breakstep::cas::{self, Arbiter};
use breakstep::combine::Combiner;
use breakstep::shard::Sharded;
use breakstep::{
    Backoff, Condvar, EventCount, Mutex, Once, RecursiveRwLock, ReentrantMutex, RwLock,
    RwLockUpgradableReadGuard as Upgradable, future, ordered,
};
use checker::future::block_on;
use checker::sync::atomic::{AtomicBool, AtomicUsize};
use checker::thread;
#[cfg(loom)]
use loom as checker;
#[cfg(shuttle)]
use shuttle as checker;

const LONG: Duration = Duration::from_secs(60);

/// Runs `body(state, index)` on `threads` threads and then `verify`, in every order that the
/// checker tries. Returns how many that were.
fn check<S: Default + Send + Sync + 'static>(
    threads: usize,
    body: impl Fn(&S, usize) + Copy + Send + Sync + 'static,
    verify: impl Fn(&S) + Send + Sync + 'static,
) -> usize {
    let executions = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counted = executions.clone();
    let model = move || {
        counted.fetch_add(1, Relaxed);
        let state = Arc::new(S::default());
        let others = Vec::from_iter((1..threads).map(|index| {
            let state = state.clone();
            thread::spawn(move || body(&state, index))
        }));
        body(&state, 0);
        others.into_iter().for_each(|other| other.join().unwrap());
        verify(&state);
    };
    cfg_select! {
        loom => loom::model(model),
        _ => shuttle::check_random(model, 1_000),
    }
    executions.load(Relaxed)
}

/// Defines two tests of a model, which must pass if `$is_right` and fail for `$reason` if not.
macro_rules! twins {
    ($name:ident, $reason:literal, |$is_right:ident| $model:expr) => {
        mod $name {
            use super::*;

            fn model($is_right: bool) {
                $model;
            }

            #[test]
            fn mended() {
                model(true);
            }

            #[test]
            #[should_panic = $reason]
            fn broken() {
                model(false);
            }
        }
    };
}

/// Adds one in two steps, which is safe only under a lock.
fn add_one(count: &AtomicUsize) {
    count.store(count.load(Relaxed) + 1, Relaxed);
}

fn assert_two(count: usize) {
    assert!(count == 2, "an update was lost");
}

twins!(a_mutex_that_is_locked_twice_for_one_update, "lost", |is_right| check(
    2,
    move |count: &Mutex<usize>, _| match is_right {
        true => *count.lock() += 1,
        false => {
            let seen = *count.lock();
            *count.lock() = seen + 1;
        }
    },
    |count| assert_two(*count.lock()),
));

twins!(an_atomic_of_the_checker_under_a_guard, "lost", |is_right| check(
    2,
    move |(mutex, count): &(Mutex<()>, AtomicUsize), _| {
        let _guard = is_right.then_some(mutex.lock());
        add_one(count);
    },
    |(_, count)| assert_two(count.load(Relaxed)),
));

twins!(two_mutexes_in_opposite_order, "deadlock", |is_right| check(
    2,
    move |mutexes: &[Mutex<()>; 2], index| {
        let _first = mutexes[index].lock();
        let second = &mutexes[1 - index];
        drop(if is_right && index == 0 { second.try_lock() } else { Some(second.lock()) });
    },
    |_| (),
));

twins!(a_try_that_is_taken_to_succeed, "lost", |is_right| check(
    2,
    move |count: &Mutex<usize>, index| {
        let guard = if index == 0 { Some(count.lock()) } else { count.try_lock() };
        guard.or_else(|| is_right.then(|| count.lock())).into_iter().for_each(|mut it| *it += 1);
    },
    |count| assert_two(*count.lock()),
));

twins!(a_timeout_that_is_taken_never_to_pass, "lost", |is_right| check(
    2,
    move |count: &Mutex<usize>, index| {
        let mut tries = std::iter::repeat_with(|| count.try_lock_for(LONG));
        let guard =
            if is_right || index == 0 { tries.flatten().next() } else { tries.next().unwrap() };
        guard.into_iter().for_each(|mut it| *it += 1);
    },
    |count| assert_two(*count.lock()),
));

twins!(a_reentrant_mutex_tells_threads_apart, "lost", |is_right| check(
    2,
    move |(mutex, count): &(ReentrantMutex<()>, AtomicUsize), _| {
        let _outer = is_right.then_some(mutex.lock());
        drop(mutex.lock());
        add_one(count);
    },
    |(_, count)| assert_two(count.load(Relaxed)),
));

twins!(a_write_under_a_read_guard, "lost", |is_right| check(
    2,
    move |(lock, count): &(RwLock<()>, AtomicUsize), index| {
        let _guard = if is_right && index == 0 { Ok(lock.write()) } else { Err(lock.read()) };
        count.store(count.fetch_add(0, Relaxed) + 1, Relaxed);
    },
    |(_, count)| assert_two(count.load(Relaxed)),
));

twins!(an_upgrade_by_unlocking, "lost", |is_right| check(
    2,
    move |count: &RwLock<usize>, _| {
        let reader = count.upgradable_read();
        let seen = *reader;
        let mut writer = if is_right {
            Upgradable::upgrade(reader)
        } else {
            drop(reader);
            count.write()
        };
        *writer = seen + 1;
    },
    |count| assert_two(*count.read()),
));

twins!(a_try_to_read_or_write_that_is_taken_to_succeed, "refused", |is_right| for reads in
    [false, true]
{
    check(
        2,
        move |lock: &RwLock<()>, index| match (index, reads) {
            (0, true) => assert!(lock.try_read().is_some(), "it was refused"),
            (0, false) => assert!(lock.try_write().is_some() || is_right, "it was refused"),
            _ => drop(lock.read()),
        },
        |lock| assert!(lock.try_write().is_some()),
    );
});

twins!(a_second_read_behind_a_writer, "deadlock", |is_right| check(
    2,
    move |(plain, recursive): &(RwLock<()>, RecursiveRwLock<()>), index| match (is_right, index) {
        (true, 0) => drop((recursive.read(), recursive.read())),
        (true, _) => drop(recursive.write()),
        (false, 0) => drop((plain.read(), plain.read())),
        (false, _) => drop(plain.write()),
    },
    |_| (),
));

twins!(a_second_read_behind_a_writer_with_a_long_timeout, "deadlock", |is_right| check(
    2,
    move |lock: &RwLock<()>, index| match index {
        0 => drop((lock.read(), lock.read())),
        _ => drop(lock.try_write_for(Duration::from_millis(if is_right { 1 } else { 3_600_000 }))),
    },
    |_| (),
));

twins!(a_bump_of_one_of_two_reads, "deadlock", |is_right| check(
    2,
    move |(plain, recursive): &(RwLock<()>, RecursiveRwLock<()>), index| match (is_right, index) {
        (true, 0) => {
            let (_outer, mut inner) = (recursive.read(), recursive.read());
            breakstep::RecursiveRwLockReadGuard::bump(&mut inner);
        }
        (true, _) => drop(recursive.write()),
        (false, 0) => {
            let outer = plain.read();
            plain.try_read().iter_mut().for_each(breakstep::RwLockReadGuard::bump);
            drop(outer);
        }
        (false, _) => drop(plain.write()),
    },
    |_| (),
));

// A writer that waits for a reader is not overtaken, as on real threads.
twins!(a_second_async_read_behind_a_writer, "deadlock", |is_right| check(
    2,
    move |lock: &future::RwLock<()>, index| match index {
        0 => {
            let _outer = lock.blocking_read();
            drop(if is_right { lock.try_read().ok() } else { Some(lock.blocking_read()) });
        }
        _ => drop(lock.blocking_write()),
    },
    |_| (),
));

twins!(one_notification_for_waiters_with_different_conditions, "deadlock", |is_right| check(
    3,
    move |(is_ready, changed): &(AtomicBool, EventCount), index| match index {
        0 => _ = changed.wait_for(LONG, || None::<()>),
        1 => changed.wait(|| is_ready.load(Relaxed).then_some(())),
        _ => {
            is_ready.store(true, Relaxed);
            _ = if is_right { changed.notify_all() > 0 } else { changed.notify_one() };
        }
    },
    |_| (),
));

/// Only loom finds data races: shuttle has no cell to check, and runs all memory in one order.
#[cfg(loom)]
mod a_read_after_a_failed_try {
    use super::*;

    #[derive(Default)]
    struct Data(loom::cell::UnsafeCell<()>);

    // SAFETY: loom fails the model if two accesses race.
    unsafe impl Sync for Data {}

    /// One thread writes and then `holds` the lock. The other reads once it has found the lock
    /// held, and if it `is_right`, only after it `waits` for the lock.
    fn model<L: Default + Send + Sync + 'static>(
        holds: fn(&L),
        is_free: fn(&L) -> bool,
        waits: fn(&L),
    ) {
        let run = |holder, is_right| {
            let body = move |(lock, data): &(L, Data), index| {
                if index == holder {
                    data.0.with_mut(|_| ());
                    holds(lock);
                } else if !is_free(lock) {
                    if is_right {
                        waits(lock);
                    }
                    data.0.with(|_| ());
                }
            };
            std::panic::catch_unwind(|| check(2, body, |_| ()))
        };
        for holder in [0, 1] {
            assert!(run(holder, true).is_ok());
            let panic = run(holder, false).expect_err("loom found no race");
            assert!(panic.downcast_ref::<String>().unwrap().contains("Causality violation"));
        }
    }

    #[test]
    fn of_a_mutex() {
        let locks = |mutex: &Mutex<()>| drop(mutex.lock());
        model(locks, |mutex| mutex.try_lock().is_some(), locks);
    }

    #[test]
    fn of_a_reader_writer_lock() {
        let [reads, writes]: [fn(&RwLock<()>); _] = [|it| drop(it.read()), |it| drop(it.write())];
        model(writes, |lock| lock.try_read().is_some(), reads);
        model(reads, |lock| lock.try_write().is_some(), writes);
    }

    #[test]
    fn of_an_async_mutex() {
        let locks = |mutex: &future::Mutex<()>| drop(mutex.blocking_lock());
        model(locks, |mutex| mutex.try_lock().is_ok(), locks);
    }
}

twins!(a_condvar_wait_without_its_condition, "deadlock", |is_right| check(
    2,
    move |(is_ready, changed): &(Mutex<bool>, Condvar), index| match index {
        0 if is_right => changed.wait_while(&mut is_ready.lock(), |is_ready| !*is_ready),
        0 => changed.wait(&mut is_ready.lock()),
        _ => {
            *is_ready.lock() = true;
            changed.notify_one();
        }
    },
    |_| (),
));

twins!(a_timed_condvar_wait_that_ignores_its_result, "not ready", |is_right| check(
    2,
    move |(is_ready, changed): &(Mutex<bool>, Condvar), index| {
        if index == 0 {
            let mut is_ready = is_ready.lock();
            let result = changed.wait_while_for(&mut is_ready, |is_ready| !*is_ready, LONG);
            assert!(*is_ready || (is_right && result.timed_out()), "it is not ready");
        } else if is_right {
            *is_ready.lock() = true;
            changed.notify_all();
        }
    },
    |_| (),
));

twins!(a_cas_loop_that_uses_an_old_value, "lost", |is_right| check(
    2,
    move |count: &Arc<AtomicUsize>, _| {
        let old = count.fetch_add(0, Relaxed);
        cas::update(count, Relaxed, Relaxed, |now| 1 + if is_right { now } else { old });
    },
    |count| assert_two(count.load(Relaxed)),
));

twins!(an_arbiter_is_no_lock, "lost", |is_right| {
    static ARBITER: Arbiter = Arbiter::new();
    check(
        2,
        move |count: &AtomicUsize, _| match is_right {
            true => _ = ARBITER.update(count, Relaxed, Relaxed, |count| count + 1),
            false => ARBITER.run(|| {
                count.store(count.fetch_add(0, Relaxed) + 1, Relaxed);
                Some(())
            }),
        },
        |count| assert_two(count.load(Relaxed)),
    )
});

twins!(a_spin_wait_for_a_flag_that_is_set_too_soon, "lost", |is_right| check(
    2,
    move |(is_ready, data): &(AtomicBool, AtomicUsize), index| {
        if index == 0 {
            let backoff = Backoff::new();
            while !is_ready.load(Acquire) {
                backoff.spin();
            }
            return assert_two(data.load(Relaxed));
        }
        is_ready.store(!is_right, Release);
        data.store(2, Relaxed);
        is_ready.store(true, Release);
    },
    |_| (),
));

twins!(a_sleep_after_backoff_that_can_miss_its_wake_up, "deadlock", |is_right| check(
    2,
    move |(is_ready, mutex, changed): &(AtomicBool, Mutex<()>, Condvar), index| {
        if index == 1 {
            is_ready.store(true, SeqCst);
            let _guard = mutex.lock();
            changed.notify_one();
            return;
        }
        let backoff = Backoff::new();
        while !is_ready.load(SeqCst) {
            if !backoff.is_completed() {
                backoff.snooze();
                continue;
            }
            let mut guard = mutex.lock();
            if !(is_right && is_ready.load(SeqCst)) {
                changed.wait(&mut guard);
            }
        }
    },
    |_| (),
));

twins!(a_notification_before_the_change, "deadlock", |is_right| check(
    2,
    move |(is_ready, changed): &(AtomicBool, EventCount), index| {
        if index == 0 {
            return changed.wait(|| is_ready.load(Relaxed).then_some(()));
        }
        is_ready.store(is_right, Relaxed);
        changed.notify_one();
        is_ready.store(true, Relaxed);
    },
    |_| (),
));

twins!(an_async_mutex_that_is_unlocked_too_soon, "lost", |is_right| check(
    2,
    move |(mutex, count): &(future::Mutex<()>, AtomicUsize), index| {
        let guard = if index == 0 { block_on(mutex.lock()) } else { mutex.blocking_lock() };
        let _guard = is_right.then_some(guard);
        add_one(count);
    },
    |(_, count)| assert_two(count.load(Relaxed)),
));

twins!(a_transaction_that_is_split_in_two, "lost", |is_right| check(
    2,
    move |counts: &[ordered::Mutex<usize>; 2], index| {
        let update = |new: &dyn Fn(usize) -> usize| {
            let seen = ordered::run(|transaction| {
                let both =
                    [transaction.lock(&counts[index])?, transaction.lock(&counts[1 - index])?];
                let (seen, commit) = (*both[0], transaction.commit());
                both.into_iter().for_each(|count| *commit.write(count) = new(seen));
                Ok(seen)
            });
            seen.unwrap()
        };
        let old = if is_right { 0 } else { update(&|seen| seen) };
        update(&|seen| 1 + if is_right { seen } else { old });
    },
    |counts| assert_two(ordered::run(|transaction| Ok(*transaction.lock(&counts[0])?)).unwrap()),
));

#[test]
fn what_is_built_on_the_mutex_excludes_too() {
    type All = (Combiner<()>, Sharded<()>, Once, [AtomicUsize; 3]);
    let verify =
        |kind: usize, expected| move |all: &All| assert_eq!(all.3[kind].load(Relaxed), expected);
    check(2, |all: &All, _| all.0.apply(|()| add_one(&all.3[0])), verify(0, 2));
    check(2, |all: &All, _| all.1.with(|()| add_one(&all.3[1])), verify(1, 2));
    let once = move |all: &All, _| {
        all.2.call_once(|| add_one(&all.3[2]));
        verify(2, 1)(all);
    };
    check(2, once, verify(2, 1));
}

#[test]
fn a_static_lock_starts_afresh_in_each_execution() {
    static LOCK: Mutex<()> = Mutex::new(());
    let add = |count: &AtomicUsize, _| {
        let _guard = LOCK.lock();
        add_one(count);
    };
    let verify = |count: &AtomicUsize| {
        assert_two(count.load(Relaxed));
        std::mem::forget(LOCK.lock());
    };
    assert!(check(2, add, verify) > 1);
}

#[test]
fn a_thread_may_lock_while_its_locals_are_destroyed() {
    static LOCK: Mutex<()> = Mutex::new(());
    struct Registered;
    impl Drop for Registered {
        fn drop(&mut self) {
            drop(LOCK.lock());
        }
    }
    checker::thread_local!(static ME: Registered = { drop(LOCK.lock()); Registered });
    assert!(check(2, |(): &(), _| ME.with(|_| ()), |()| ()) > 1);
}

#[cfg(loom)]
#[test]
fn the_locks_add_few_executions_to_those_of_looms_own() {
    /// Three threads each use the lock once.
    fn executions<L: Default + Send + Sync + 'static>(section: fn(&L, usize, &dyn Fn())) -> usize {
        let body = move |(lock, count): &(L, AtomicUsize), index| {
            section(lock, index, &|| _ = count.fetch_add(1, Relaxed));
        };
        check(3, body, |(_, count)| assert_eq!(count.load(Relaxed), 3))
    }
    let mutexes = [
        executions(|lock: &Mutex<()>, _, section| _ = (lock.lock(), section())),
        executions(|lock: &loom::sync::Mutex<()>, _, section| _ = (lock.lock(), section())),
    ];
    let rwlocks = [
        executions(|lock: &RwLock<()>, index, section| match index {
            0 => _ = (lock.write(), section()),
            _ => _ = (lock.read(), section()),
        }),
        executions(|lock: &loom::sync::RwLock<()>, index, section| match index {
            0 => _ = (lock.write(), section()),
            _ => _ = (lock.read(), section()),
        }),
    ];
    println!("ours and loom's: mutexes {mutexes:?}, reader-writer locks {rwlocks:?}");
    assert!(mutexes[0] <= mutexes[1] && rwlocks[0] <= 4 * rwlocks[1]);
}
