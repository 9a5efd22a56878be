//! The reader-writer locks and `Once`, on real threads.

#[macro_use]
mod common;

use std::mem::forget;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use breakstep::{
    Once, OnceState, RecursiveRwLock, RwLock, RwLockReadGuard,
    RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard,
};
use common::*;

fn tickets<T>(lock: &RwLock<T>) -> usize {
    // SAFETY: this only formats it.
    only_number(&format!("{:?}", unsafe { lock.raw() }))
}

/// Runs `test` on a lock whose readers count, and on one where this thread's reads take a slot.
fn in_both_modes(test: impl Fn(&RwLock<u32>)) {
    test(&RwLock::new(0));
    let lock = RwLock::new(0);
    bias(&lock);
    test(&lock);
}

#[test]
fn rare_writes_let_a_reader_leave_the_lock_untouched_and_frequent_ones_do_not() {
    let lock = RwLock::new(());
    // SAFETY: the lock ends with eight bytes of atomics, and there is one thread.
    let bytes = || unsafe { std::ptr::from_ref(&lock).cast::<u64>().add(1).read_volatile() };
    let is_untouched = || {
        let (before, _guard) = (bytes(), lock.read());
        bytes() == before
    };
    bias(&lock);
    assert!((0..1_000).all(|_| is_untouched()));
    let after_a_write = |_: &u32| {
        drop(lock.write());
        is_untouched()
    };
    assert_eq!((0..1_000).filter(after_a_write).count(), 0);
}

#[test]
fn readers_share_and_a_writer_excludes() {
    in_both_modes(|lock| {
        let reading = lock.read();
        assert!(lock.is_locked() && !lock.is_locked_exclusive() && lock.try_write().is_none());
        let upgradable = lock.try_upgradable_read().unwrap();
        assert!(lock.try_read().is_some() && lock.try_upgradable_read().is_none());
        let upgradable = Upgradable::try_upgrade(upgradable).unwrap_err();
        drop(reading);
        let writing = Upgradable::try_upgrade(upgradable).unwrap();
        assert!(lock.is_locked_exclusive() && lock.try_read().is_none());
        drop(Upgradable::downgrade(RwLockWriteGuard::downgrade_to_upgradable(writing)));
        assert!(!lock.is_locked());
    });
}

#[test]
fn a_writer_that_relocks_lets_a_reader_and_a_writer_in() {
    for wait in [|lock: &RwLock<u32>| *lock.read(), |lock: &RwLock<u32>| *lock.write()] {
        let lock = RwLock::new(0);
        thread::scope(|scope| {
            let mut writing = lock.write();
            let waiter = scope.spawn(|| wait(&lock));
            eventually(|| tickets(&lock) == 1);
            while tickets(&lock) == 1 && *writing < 100 {
                *writing += 1;
                thread::sleep(Duration::from_micros(500));
                drop(writing);
                writing = lock.write();
            }
            drop(writing);
            // Twice the longest turn, in sections of 500 µs.
            assert!(waiter.join().unwrap() <= 17);
        });
    }
}

#[test]
fn readers_that_overlap_for_ever_let_a_writer_in() {
    in_both_modes(|lock| {
        thread::scope(|scope| {
            let mut reading = lock.read();
            scope.spawn(|| *lock.write() = 1);
            eventually(|| lock.try_read().map(|next| reading = next).is_none());
            drop(reading);
            assert_eq!(*lock.read(), 1);
        });
    });
}

#[test]
fn waiting_readers_go_in_together_while_a_writer_relocks() {
    let (lock, served) = (RwLock::new(0), AtomicU32::new(0));
    thread::scope(|scope| {
        let mut writing = lock.write();
        for _ in 0..12 {
            scope.spawn(|| {
                let _reading = lock.read();
                served.fetch_add(1, Relaxed);
            });
        }
        for _ in 0..2 {
            eventually(|| tickets(&lock) + served.load(Relaxed) as usize == 12);
            drop(writing);
            writing = lock.write();
        }
        // The first may not have run yet, and so still have had its first ticket.
        assert!(served.load(Relaxed) >= 11);
    });
}

#[test]
fn a_plain_read_passes_a_thread_that_waits_for_an_upgradable_one() {
    let lock = RwLock::new(0);
    thread::scope(|scope| {
        let writing = lock.write();
        scope.spawn(|| drop(lock.upgradable_read()));
        eventually(|| tickets(&lock) == 1);
        let queued_reader = scope.spawn(|| *lock.read());
        eventually(|| tickets(&lock) == 2);
        let _upgradable = RwLockWriteGuard::downgrade_to_upgradable(writing);
        queued_reader.join().unwrap();
        assert!(lock.try_read().is_some());
    });
}

#[test]
fn a_queued_writer_does_not_come_between_an_upgrade_and_a_downgrade() {
    in_both_modes(|lock| {
        thread::scope(|scope| {
            let upgradable = lock.upgradable_read();
            scope.spawn(|| *lock.write() *= 10);
            eventually(|| tickets(lock) == 1);
            let mut writing = Upgradable::upgrade(upgradable);
            *writing += 1;
            let reading = RwLockWriteGuard::downgrade(writing);
            eventually(|| lock.try_read().is_none());
            assert_eq!(*reading, 1);
        });
        assert_eq!(*lock.read(), 10);
    });
}

#[test]
fn readers_go_on_when_a_writer_or_an_upgrader_times_out() {
    const SHORT: Duration = Duration::from_millis(30);
    for upgrades in [false, true] {
        in_both_modes(|lock| {
            let (_reading, is_over) = (lock.read(), AtomicBool::new(false));
            thread::scope(|scope| {
                let reader = scope.spawn(|| {
                    eventually(|| lock.try_read().is_none() || is_over.load(Relaxed));
                    drop(lock.read());
                });
                let _upgradable = if upgrades {
                    Some(Upgradable::try_upgrade_for(lock.upgradable_read(), SHORT).unwrap_err())
                } else {
                    assert!(lock.try_write_for(SHORT).is_none());
                    None
                };
                is_over.store(true, Relaxed);
                reader.join().unwrap();
            });
        });
    }
}

#[test]
fn timeouts_of_zero_the_longest_and_the_past_do_not_panic() {
    let (lock, past) = (RwLock::new(0), Instant::now());
    let writing = lock.try_write_for(Duration::MAX).unwrap();
    assert!(lock.try_read_for(Duration::ZERO).is_none() && lock.try_read_until(past).is_none());
    assert!(lock.try_upgradable_read_for(Duration::ZERO).is_none());
    thread::scope(|scope| {
        scope.spawn(|| assert!(lock.try_read_for(Duration::MAX).is_some()));
        eventually(|| tickets(&lock) == 1);
        drop(writing);
    });
    let reading = lock.try_read_until(past).unwrap();
    assert!(lock.try_write_for(Duration::ZERO).is_none() && lock.try_write_until(past).is_none());
    drop(reading);
    assert!(lock.try_write_until(past).is_some());
}

#[test]
fn a_bump_lets_the_other_side_in() {
    in_both_modes(|lock| {
        thread::scope(|scope| {
            let mut reading = lock.read();
            scope.spawn(|| *lock.write() = 1);
            eventually(|| lock.try_read().is_none());
            RwLockReadGuard::bump(&mut reading);
            assert_eq!(*reading, 1);
        });
        thread::scope(|scope| {
            let mut writing = lock.write();
            let reader = scope.spawn(|| *lock.read());
            eventually(|| tickets(lock) == 1);
            RwLockWriteGuard::bump(&mut writing);
            *writing = 2;
            assert_eq!(reader.join().unwrap(), 1);
        });
    });
}

#[test]
fn a_recursive_read_passes_a_waiting_writer() {
    let lock = RecursiveRwLock::new(0);
    (0..100).for_each(|_| drop((lock.read(), lock.read())));
    thread::scope(|scope| {
        let outer = lock.read();
        scope.spawn(|| *lock.write() = 1);
        eventually(|| lock.try_upgradable_read().is_none());
        assert!((0..100_000).all(|_| *lock.read() == *outer));
    });
    assert_eq!(lock.into_inner(), 1);
}

#[test]
fn a_new_lock_works_at_the_address_of_one_whose_guard_was_forgotten() {
    let mut lock = RwLock::new(0);
    for _ in 0..20 {
        bias(&lock);
        forget(lock.read());
        assert!(lock.try_write().is_none());
        let _moved = std::mem::take(&mut lock);
        on_threads(3, |_| bias(&lock));
        bias(&lock);
        let reading = lock.read();
        assert!(lock.try_write().is_none());
        drop(reading);
        assert!(lock.try_write().is_some());
    }
}

#[test]
fn a_forgotten_read_guard_can_be_unlocked_by_force() {
    in_both_modes(|lock| {
        forget((lock.read(), lock.read()));
        for _ in 0..2 {
            assert!(lock.try_write().is_none());
            // SAFETY: two guards were forgotten.
            unsafe { lock.force_unlock_read(Default::default()) };
        }
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn hundreds_of_nested_reads_on_several_locks_are_all_given_back() {
    let locks = [(); 9].map(RwLock::new);
    locks.iter().for_each(bias);
    let guards = locks.each_ref().map(|lock| Vec::from_iter((0..300).map(|_| lock.read())));
    for (lock, mut guards) in locks.iter().zip(guards) {
        guards.truncate(1);
        assert!(lock.try_write().is_none());
        drop(guards);
        assert!(lock.try_write().is_some());
    }
}

#[test]
fn a_forgotten_guard_goes_with_its_lock_and_holds_no_other() {
    let mut locks = Vec::from([RwLock::new(0), RwLock::new(1)]);
    locks.iter().for_each(bias);
    forget(locks[0].read());
    let held = locks.remove(0);
    assert!(locks[0].try_write().is_some() && held.try_write().is_none());
    // SAFETY: a guard was forgotten.
    unsafe { held.force_unlock_read(Default::default()) };
    assert!(held.try_write().is_some());
}

/// Forgets the guards that it gets from `read` until that panics.
fn fill_with_readers<'a>(read: impl Fn() -> RwLockReadGuard<'a, ()>) {
    let panic = catch_unwind(AssertUnwindSafe(|| (0..1 << 22).for_each(|_| forget(read()))));
    assert!(panic.unwrap_err().downcast_ref::<String>().unwrap().contains("read guards"));
}

#[test]
fn every_way_to_too_many_read_guards_panics_and_lets_no_writer_in() {
    type Way = fn(&RwLock<()>) -> RwLockReadGuard<'_, ()>;
    let ways: [Way; _] = [
        |lock| lock.read(),
        |lock| lock.try_read().unwrap(),
        |lock| lock.try_read_for(FOREVER).unwrap(),
        |lock| Upgradable::downgrade(lock.upgradable_read()),
    ];
    let lock = RwLock::new(());
    for way in ways {
        fill_with_readers(|| way(&lock));
        assert!(lock.try_write().is_none() && lock.try_upgradable_read().is_some());
    }
}

#[test]
fn a_bump_gets_its_read_back_from_a_lock_that_is_full() {
    let lock = RwLock::new(());
    let upgradable = || Upgradable::downgrade(lock.upgradable_read());
    let (mut reading, is_over) = (upgradable(), AtomicBool::new(false));
    fill_with_readers(upgradable);
    thread::scope(|scope| {
        // Each time that the writer gives up, it takes any room that the bump has left.
        scope.spawn(|| {
            for _ in 0..20 {
                let upgrade =
                    Upgradable::try_upgrade_for(lock.upgradable_read(), Duration::from_millis(1));
                _ = catch_unwind(AssertUnwindSafe(|| {
                    forget(Upgradable::downgrade(upgrade.unwrap_err()))
                }));
            }
            is_over.store(true, Relaxed);
        });
        while !is_over.load(Relaxed) {
            RwLockReadGuard::bump(&mut reading);
        }
    });
    drop(reading);
    assert!(lock.try_write().is_none());
}

#[test]
fn after_a_fair_unlock_no_new_reader_gets_in_before_a_waiting_writer() {
    for round in 0..40 {
        let lock = RwLock::new(0);
        thread::scope(|scope| {
            let writing = lock.write();
            let reader = (round % 4 < 2).then(|| scope.spawn(|| *lock.read()));
            eventually(|| tickets(&lock) == reader.iter().count());
            scope.spawn(|| *lock.write() = 1);
            eventually(|| tickets(&lock) > reader.iter().count());
            match round % 2 {
                0 => RwLockWriteGuard::unlock_fair(writing),
                _ => Upgradable::unlock_fair(RwLockWriteGuard::downgrade_to_upgradable(writing)),
            }
            assert_ne!(lock.try_read().as_deref(), Some(&0));
            assert_eq!(*lock.read(), 1);
            // A reader that a downgrade has only woken must try again, and may be too late.
            assert!(reader.is_none_or(|reader| reader.join().unwrap() == 0 || round % 2 == 1));
        });
    }
}

#[test]
fn a_panic_under_a_guard_frees_the_lock() {
    in_both_modes(|lock| {
        let reads = || Some(lock.read()).map(|_guard| panic!("in a read"));
        let writes = || Some(lock.write()).map(|_guard| panic!("in a write"));
        assert!(catch_unwind(AssertUnwindSafe(reads)).is_err());
        assert!(catch_unwind(AssertUnwindSafe(writes)).is_err());
        assert!(lock.try_write().is_some());
    });
}

#[cfg(feature = "send_guard")]
#[test]
fn read_guards_can_be_dropped_on_other_threads() {
    let (lock, passed) = (RwLock::new((0, 0)), breakstep::Mutex::new(None));
    on_threads(8, |thread| {
        for round in 0..20_000 {
            if thread == 0 && round % 100 == 0 {
                if let Some(mut pair) = lock.try_write_for(Duration::from_micros(200)) {
                    *pair = (pair.0 + 1, pair.1 + 1);
                }
            } else if let Some(pair) = lock.try_read() {
                assert_eq!(pair.0, pair.1);
                drop(passed.lock().replace(pair));
            } else {
                drop(passed.lock().take());
            }
        }
    });
    assert_eq!(passed.lock().is_some(), lock.is_locked());
    drop(passed);
    assert!(lock.try_write().is_some());
}

#[test]
fn once_runs_one_closure_while_the_others_wait() {
    let (once, calls) = (Once::new(), AtomicU32::new(0));
    on_threads(8, |thread| {
        match thread {
            0 => once.wait(),
            _ => once.call_once(|| {
                assert_eq!(once.state(), OnceState::InProgress);
                thread::sleep(Duration::from_millis(5));
                calls.fetch_add(1, Relaxed);
            }),
        }
        assert_eq!(calls.load(Relaxed), 1);
    });
    assert!(once.is_completed() && Once::new_completed().state().done());
}

#[test]
fn a_panic_poisons_once_until_a_forced_call_returns() {
    let once = Once::new();
    assert!(catch_unwind(|| once.call_once(|| panic!("the first try"))).is_err());
    assert!(
        catch_unwind(|| once.call_once(|| ())).is_err() && catch_unwind(|| once.wait()).is_err()
    );
    thread::scope(|scope| {
        scope.spawn(|| once.wait_force());
        once.call_once_force(|state| assert!(state.poisoned()));
    });
    assert_eq!(format!("{once:?}"), "Once { state: Done }");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))] // An emulator cannot start another process.
fn the_panic_hook_may_use_a_poisoned_once() {
    static ONCE: Once = Once::new();
    in_own_process(|| {
        assert!(catch_unwind(|| ONCE.call_once(|| panic!("the first try"))).is_err());
        std::panic::set_hook(Box::new(|_| ONCE.call_once_force(|_| ())));
        let call = thread::spawn(|| ONCE.call_once(|| ()));
        eventually(|| call.is_finished());
        drop(std::panic::take_hook());
        assert!(call.join().is_err() && ONCE.is_completed());
    });
}
