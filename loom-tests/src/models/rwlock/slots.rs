//! The reader-writer lock's table of slots, with two groups of two rows, and two columns.

use std::cell::Cell;
use std::mem::forget;
use std::rc::Rc;

use super::{RwLock, biased, ends_at, has_slots, raw, read, shared};
use crate::checker::Model;
use crate::checker::world::{interrupt_at, reach_if, settle, settle_last, unobserved, updates_in};
use crate::rwlock::take_row;

/// Three locks whose reads take slots. The first and the last have the same column.
fn three() -> [RwLock; 3] {
    [(); 3].map(|()| biased())
}

fn assert_idle(locks: &[RwLock; 3]) {
    locks.iter().for_each(ends_at(0));
}

#[test]
fn a_thread_that_reads_two_locks_gives_each_its_own_read_lock_back() {
    for (other, drops_first) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
        Model::threads(1).check(
            three,
            move |locks, _| {
                let both = [&locks[0], &locks[other]];
                let mut guards = both.map(|lock| Some(lock.read()));
                assert_eq!(both.map(has_slots), [true, other == 1]);
                guards[drops_first] = None;
                let is_free = both.map(|lock| lock.try_write().is_some());
                assert_eq!(is_free, guards.each_ref().map(Option::is_none));
            },
            assert_idle,
        );
    }
}

#[test]
fn a_writer_excludes_a_reader_that_comes_and_goes_on_another_lock() {
    for other in [1, 2] {
        Model::threads(2).preemptions(2).without_alarms().must_reach(&["sleep", "by slot"]).check(
            three,
            move |locks, thread| {
                if thread == 0 {
                    return locks[0].write().add();
                }
                let outer = locks[0].read();
                read(&locks[other]);
                outer.get();
            },
            |locks| (0..3).for_each(|lock| ends_at(u32::from(lock == 0))(&locks[lock])),
        );
    }
}

#[test]
fn a_writer_waits_for_the_readers_of_both_groups() {
    let setup = || {
        let lock = biased();
        take_row(1, 1);
        drop(lock.read());
        lock
    };
    // The readers are in different groups, and then in the same row.
    for rows in [[(0, 0), (1, 0)], [(1, 0), (1, 0)]] {
        Model::threads(3).preemptions(2).without_alarms().must_reach(&["sleep", "by slot"]).check(
            setup,
            move |lock, thread| match rows.get(thread) {
                Some(&(group, row)) => {
                    take_row(group, row);
                    let Some(guard) = lock.try_read() else { return };
                    reach_if(unobserved(|| has_slots(lock)), "by slot");
                    guard.get();
                }
                None => lock.write().add(),
            },
            ends_at(1),
        );
    }
}

/// Begins a read that never ends. Returns whether it took a slot, and did so at the first try.
fn reads_by_slot(lock: &RwLock) -> bool {
    let mut guard = None;
    let updates = updates_in(|| guard = Some(lock.read()));
    let is_by_slot = updates == 1 && !raw(lock).readers().has_counts_and_slots().0;
    forget(guard);
    is_by_slot
}

#[test]
fn four_threads_read_in_four_rows_and_a_fifth_moves_on() {
    Model::threads(1).check(
        biased,
        |lock, _| {
            // One thread plays all. It adds the second group, and leaves each slot filled.
            take_row(1, 0);
            drop(lock.read());
            for (group, row) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
                take_row(group, row);
                assert!(reads_by_slot(lock), "row {row} of group {group} was taken");
            }
            take_row(0, 0);
            assert!(!reads_by_slot(lock));
        },
        |_| (),
    );
}

#[test]
fn a_thread_that_finds_its_slot_filled_moves_to_another_row() {
    Model::threads(1).check(
        biased,
        |lock, _| {
            take_row(0, 0);
            assert!(reads_by_slot(lock));
            take_row(0, 0);
            // The first read moves, and the next may have to add its new group.
            (0..2).for_each(|_| drop(lock.read()));
            assert!(reads_by_slot(lock));
        },
        |_| (),
    );
}

#[cfg(feature = "send_guard")]
#[test]
fn a_thread_gives_back_a_slot_of_the_right_lock_for_another() {
    Model::threads(1).check(
        three,
        |locks, _| {
            for (lock, row) in [(2, 0), (0, 1)] {
                take_row(0, row);
                assert!(reads_by_slot(&locks[lock]));
            }
            take_row(1, 0);
            for lock in [0, 2] {
                assert!(locks[lock].is_locked());
                // SAFETY: a guard was forgotten.
                unsafe { locks[lock].force_unlock_read(Default::default()) };
                assert!(!locks[lock].is_locked());
            }
        },
        assert_idle,
    );
}

#[test]
fn a_writer_sees_the_id_that_a_reader_has_just_given_the_lock() {
    // The second group is added while the first is in use.
    for (setup, group) in [((|| shared(false)) as fn() -> RwLock, 0), (biased, 1)] {
        Model::threads(2).preemptions(3).without_alarms().must_reach(&["by slot", "sleep"]).check(
            setup,
            move |lock, thread| {
                if thread == 0 {
                    return lock.write().add();
                }
                take_row(group, 0);
                let (first, second) = (lock.try_read(), lock.try_read());
                reach_if(unobserved(|| has_slots(lock)), "by slot");
                // This gives back the slot, and the next read takes it again.
                drop(first);
                let third = lock.try_read();
                [second, third].iter().flatten().for_each(|guard| _ = guard.get());
            },
            ends_at(1),
        );
    }
}

#[test]
fn two_writers_that_sleep_on_one_word_are_both_woken() {
    Model::threads(3).preemptions(2).without_alarms().must_reach(&["sleep"]).check(
        three,
        |locks, thread| {
            if thread < 2 {
                settle();
                return locks[thread].write().add();
            }
            let guards = [locks[0].read(), locks[1].read()];
            settle_last();
            guards.into_iter().rev().for_each(drop);
        },
        |locks| locks[..2].iter().for_each(ends_at(1)),
    );
}

#[test]
fn a_forgotten_guard_holds_its_own_lock_wherever_that_moves_and_no_other() {
    Model::threads(1).check(
        || (),
        |(), _| {
            let mut locks = three();
            forget(locks[0].read());
            assert!(has_slots(&locks[0]));
            locks.swap(0, 2);
            assert!(locks[2].try_write().is_none(), "the lock was released by moving it");
            (0..3).for_each(|_| _ = read(&locks[0]));
            ends_at(0)(&locks[0]);
            // SAFETY: a guard was forgotten.
            unsafe { locks[2].force_unlock_read(Default::default()) };
            assert_idle(&locks);
        },
        |()| (),
    );
}

/// Calls `check` with each point for a signal, until it sets no execution's `was_interrupted`.
fn for_each_point(check: impl Fn(usize, Rc<Cell<bool>>)) {
    let is_reached = |&point: &usize| {
        let was_interrupted = Rc::new(Cell::new(false));
        check(point, was_interrupted.clone());
        was_interrupted.get()
    };
    assert!((0..).take_while(is_reached).count() > 0, "no signal came");
}

#[test]
fn a_signal_handler_may_read_at_any_point_of_a_read() {
    for (own_lock, handlers_lock) in [(0, 0), (1, 1), (0, 1), (0, 2)] {
        for_each_point(|point, was_interrupted| {
            Model::threads(1).check(
                three,
                move |locks, _| {
                    let handler =
                        || drop(locks[handlers_lock].try_read().expect("it has no writer"));
                    was_interrupted.set(interrupt_at(point, &handler, || {
                        let lock = &locks[own_lock];
                        let (outer, inner) = (lock.read(), lock.read());
                        drop(outer);
                        assert!(lock.is_locked());
                        drop(inner);
                    }));
                },
                assert_idle,
            );
        });
    }
}

#[test]
fn a_signal_handler_may_read_while_its_thread_wakes_a_writer() {
    for_each_point(|point, was_interrupted| {
        Model::threads(2).preemptions(1).without_alarms().must_reach(&["sleep"]).check(
            three,
            move |locks, thread| {
                if thread == 0 {
                    settle();
                    return locks[0].write().add();
                }
                let guard = locks[0].read();
                settle_last();
                if interrupt_at(point, &|| drop(locks[1].try_read()), || drop(guard)) {
                    was_interrupted.set(true);
                }
            },
            |locks| (0..3).for_each(|lock| ends_at(u32::from(lock == 0))(&locks[lock])),
        );
    });
}

#[test]
fn a_reader_that_comes_at_any_point_of_a_fair_unlock_stays_behind_the_writer() {
    for_each_point(|point, was_interrupted| {
        Model::threads(2).preemptions(0).without_alarms().check(
            super::written,
            move |lock, thread| {
                settle();
                if thread == 0 {
                    return lock.write().add();
                }
                let try_read = || assert!(lock.try_read().is_none(), "it passed the writer");
                let unlock = || lock_api::RwLockWriteGuard::unlock_fair(super::resume(lock));
                was_interrupted.set(interrupt_at(point, &try_read, unlock));
            },
            ends_at(1),
        );
    });
}
