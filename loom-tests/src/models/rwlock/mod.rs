//! The reader-writer lock, and `Once`.

mod slots;
mod turns;

use std::cell::{Cell, UnsafeCell};
use std::mem::ManuallyDrop;

use lock_api::{RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard as Writing};

use super::{Count, STORE_LAG, Tiny};
use crate::checker::world::{
    TIMEOUT, expire_timeouts, reach, reach_if, settle, settle_last, unobserved, updates_in,
};
use crate::checker::{Advising, Model};
use crate::once::Once;
use crate::rwlock::{RawRwLock, take_row};
use crate::tuned::Barging;

type RwLock<const RECURSIVE: bool = false> = lock_api::RwLock<RawRwLock<RECURSIVE, Tiny>, Count>;

fn raw<const RECURSIVE: bool>(lock: &RwLock<RECURSIVE>) -> &RawRwLock<RECURSIVE, Tiny> {
    // SAFETY: the models only look at it.
    unsafe { lock.raw() }
}

fn has_tickets(lock: &RwLock) -> bool {
    unobserved(|| raw(lock).is_awaited())
}

fn has_slots<const RECURSIVE: bool>(lock: &RwLock<RECURSIVE>) -> bool {
    raw(lock).readers().has_counts_and_slots().1
}

/// A lock on which readers have met, and whose next reader will take a slot if `is_biased`.
fn shared<const RECURSIVE: bool>(is_biased: bool) -> RwLock<RECURSIVE> {
    // The other threads begin in the first row of this group.
    take_row(0, 1);
    let lock = RwLock::default();
    drop((lock.read(), lock.read()));
    if is_biased {
        drop(lock.read());
    }
    lock
}

fn biased() -> RwLock {
    shared(true)
}

/// A lock whose write guard has been forgotten, for any thread to take up with `resume`.
fn written() -> RwLock {
    let lock = RwLock::default();
    std::mem::forget(lock.write());
    lock
}

fn resume(lock: &RwLock) -> Writing<'_, RawRwLock<false, Tiny>, Count> {
    // SAFETY: each model calls this once, on a lock that is `written`.
    unsafe { lock.make_write_guard_unchecked(Default::default()) }
}

fn read<const RECURSIVE: bool>(lock: &RwLock<RECURSIVE>) -> u32 {
    let guard = lock.read();
    reach(if unobserved(|| has_slots(lock)) { "by slot" } else { "by count" });
    guard.get()
}

/// Asserts that the lock is idle, and has been written this often.
fn ends_at(writes: u32) -> impl Fn(&RwLock) {
    move |lock| {
        assert!(!has_tickets(lock), "a ticket was left behind");
        assert!(lock.try_read().is_some(), "readers were left shut out");
        assert_eq!(lock.try_write().expect("the lock was left held").get(), writes);
    }
}

/// The first `writers` threads write once, and the others read `reads` times.
fn mix(model: Model, setup: fn() -> RwLock, writers: usize, reads: usize) {
    model.check(
        setup,
        move |lock, thread| match thread < writers {
            true => lock.write().add(),
            false => (0..reads).for_each(|_| _ = read(lock)),
        },
        ends_at(writers as u32),
    );
}

#[test]
fn readers_that_count_exclude_writers() {
    let model = Model::threads(2).preemptions(4).must_reach(&["by count", "sleep"]);
    mix(model.without_alarms(), RwLock::default, 1, 1);
    mix(model.preemptions(2).faults(1), RwLock::default, 1, 2);
    mix(Model::threads(3).preemptions(2).without_alarms(), RwLock::default, 2, 1);
}

#[test]
fn readers_in_slots_exclude_writers() {
    let model = Model::threads(2).preemptions(4).must_reach(&["by slot", "by count", "sleep"]);
    mix(model.without_alarms(), biased, 1, 1);
    mix(model.preemptions(2).faults(1).without_alarms(), biased, 1, 1);
    mix(Model::threads(3).preemptions(2).without_alarms(), biased, 1, 1);
}

/// The reader never waits, so any alarm is the writer's.
fn write_beside_a_try_to_read(model: Model) {
    model.check(
        biased,
        |lock, thread| match thread {
            0 => lock.write().add(),
            _ => _ = lock.try_read().map(|guard| guard.get()),
        },
        ends_at(1),
    );
}

#[test]
fn the_alarm_covers_a_slot_that_is_emptied_without_a_fence() {
    write_beside_a_try_to_read(
        Model::threads(2).preemptions(2).must_reach(&["saved by the alarm"]),
    );
}

#[test]
fn no_writer_needs_its_alarm_while_stores_land_in_time() {
    let model = Model::threads(2).preemptions(2).stores_land_within(STORE_LAG);
    write_beside_a_try_to_read(model.must_reach(&["sleep"]));
}

/// The writer never waits, so any alarm is a reader's.
fn read_as_a_write_ends(model: Model) {
    model.check(
        written,
        |lock, thread| if thread == 0 { drop(resume(lock)) } else { _ = read(lock) },
        ends_at(0),
    );
}

#[test]
fn the_alarm_covers_a_write_that_ends_without_a_fence() {
    for model in [Model::threads(2).preemptions(3), Model::threads(3).preemptions(1)] {
        read_as_a_write_ends(model.faults(1).must_reach(&["saved by the alarm"]));
    }
}

#[test]
fn no_reader_needs_its_alarm_while_stores_land_in_time() {
    for model in [Model::threads(2).preemptions(3), Model::threads(3).preemptions(2)] {
        read_as_a_write_ends(model.stores_land_within(STORE_LAG).must_reach(&["sleep"]));
    }
}

#[test]
fn the_lock_changes_between_count_and_slots_under_a_writer() {
    let model = Model::threads(2).preemptions(3).must_reach(&["by slot", "by count"]);
    mix(model.without_alarms(), || shared(false), 1, 2);
}

#[test]
fn no_advice_lets_a_reader_in_or_strands_it() {
    let model = Model::threads(2).preemptions(1).advising(Advising::Anything(1));
    mix(model.without_alarms().must_reach(&["sleep"]), biased, 1, 1);
}

#[test]
fn of_a_try_to_read_and_a_try_to_write_exactly_one_succeeds() {
    for setup in [RwLock::default, biased] {
        Model::threads(2).preemptions(4).must_reach(&["read", "written"]).check(
            move || (setup(), Cell::new(0)),
            |(lock, successes), thread| {
                let has_won = match thread {
                    0 => lock.try_read().map(std::mem::forget).is_some(),
                    _ => lock.try_write().map(std::mem::forget).is_some(),
                };
                reach_if(has_won, ["read", "written"][thread]);
                successes.set(successes.get() + u32::from(has_won));
            },
            |(_, successes)| assert_eq!(successes.get(), 1),
        );
    }
}

#[test]
fn a_writer_waits_only_for_the_readers_that_were_there() {
    for setup in [RwLock::default, biased] {
        Model::threads(2).preemptions(3).must_reach(&["shut out"]).check(
            setup,
            |lock, thread| {
                if thread == 0 {
                    return lock.write().add();
                }
                // Reads that overlap could go on for ever. The writer runs until it sleeps.
                let Some(first) = lock.try_read().filter(|first| first.get() == 0) else { return };
                settle();
                assert!(lock.try_read().is_none(), "starved: a new reader passed the writer");
                reach("shut out");
                drop(first);
            },
            ends_at(1),
        );
    }
}

#[test]
fn a_writer_is_overtaken_at_most_overtakes_times() {
    Model::threads(2).preemptions(3).must_reach(&["the bound"]).check(
        written,
        |lock, thread| {
            if thread == 0 {
                return drop(lock.write());
            }
            settle();
            drop(resume(lock));
            let mut overtakes = 0;
            while let Some(guard) = lock.try_write().filter(|_| has_tickets(lock)) {
                overtakes += 1;
                assert!(overtakes <= 1, "starved: overtaken more than once");
                drop(guard);
            }
            reach_if(overtakes == 1, "the bound");
        },
        ends_at(0),
    );
}

#[test]
fn a_reader_in_queue_is_let_in_by_the_second_write_to_end() {
    // The writers' mutex never hands over, so only the end of a write can help the reader.
    Model::threads(2).preemptions(3).must_reach(&["the bound"]).check(
        || {
            let lock = lock_api::RwLock::<RawRwLock<false, Barging>, Count>::default();
            std::mem::forget(lock.write());
            lock
        },
        |lock, thread| {
            if thread == 0 {
                return reach_if(lock.read().get() == 2, "the bound");
            }
            // SAFETY: the setup forgot a guard, which this stands for.
            let (raw, mut writing) =
                unsafe { (lock.raw(), Some(lock.make_write_guard_unchecked(Default::default()))) };
            while let Some(guard) = writing {
                settle();
                if !unobserved(|| raw.is_awaited()) {
                    return;
                }
                assert!(guard.get() < 2, "starved: it is in the queue for a third write");
                guard.add();
                drop(guard);
                writing = lock.try_write();
            }
        },
        |lock| assert!(lock.try_write().is_some()),
    );
}

/// Makes readers that are in the queue draw their second tickets, unless they get in.
fn rewrite(lock: &RwLock) -> Writing<'_, RawRwLock<false, Tiny>, Count> {
    drop(resume(lock));
    let writing = lock.write();
    settle_last();
    writing
}

#[test]
fn the_readers_in_queue_go_in_together() {
    Model::threads(3).preemptions(1).without_alarms().must_reach(&["a batch"]).check(
        written,
        |lock, thread| {
            settle();
            if thread < 2 {
                return assert_eq!(read(lock), 0, "a writer split the batch");
            }
            let writing = rewrite(lock);
            reach_if(raw(lock).count_tickets() == 2, "a batch");
            drop(writing);
            lock.write().add();
        },
        ends_at(1),
    );
}

#[test]
fn a_bump_lets_in_a_reader_with_its_first_ticket() {
    Model::threads(2).preemptions(2).without_alarms().check(
        written,
        |lock, thread| {
            if thread == 0 {
                return assert_eq!(read(lock), 0, "the writer passed the reader");
            }
            let mut writing = resume(lock);
            settle();
            Writing::bump(&mut writing);
            writing.add();
        },
        ends_at(1),
    );
}

#[test]
fn after_a_fair_unlock_no_new_reader_gets_in_before_a_waiting_writer() {
    // With three threads, a reader is in the queue ahead of the writer, and goes first.
    let models = [Model::threads(2).preemptions(3), Model::threads(3).preemptions(1)];
    for (threads, model) in (2..).zip(models) {
        for is_upgradable in [false, true] {
            model.without_alarms().must_reach(&["refused"]).check(
                written,
                move |lock, thread| {
                    settle();
                    match threads - thread {
                        3 => return assert_eq!(read(lock), 0, "the writer passed the reader"),
                        2 => return lock.write().add(),
                        _ if is_upgradable => {
                            let upgradable = Writing::downgrade_to_upgradable(resume(lock));
                            settle();
                            Upgradable::unlock_fair(upgradable);
                        }
                        _ => Writing::unlock_fair(resume(lock)),
                    }
                    let seen = lock.try_read().map(|guard| guard.get());
                    assert_ne!(seen, Some(0), "a new reader passed the writer");
                    reach_if(seen.is_none(), "refused");
                    assert_eq!(read(lock), 1, "a new reader passed the writer");
                },
                ends_at(1),
            );
        }
    }
}

#[test]
fn a_fair_unlock_keeps_no_reader_out_for_an_upgradable_one() {
    Model::threads(2).preemptions(3).without_alarms().must_reach(&["sleep"]).check(
        written,
        |lock, thread| {
            if thread == 0 {
                return drop(lock.upgradable_read());
            }
            settle();
            Writing::unlock_fair(resume(lock));
            assert!(lock.try_read().is_some());
        },
        ends_at(0),
    );
}

#[test]
fn a_writer_that_gives_up_during_a_fair_unlock_shuts_no_reader_out() {
    let models = [Model::threads(2).preemptions(3), Model::threads(3).preemptions(2)];
    for (threads, model) in (2..).zip(models) {
        model.without_alarms().must_reach(&["gave up", "served"]).check(
            written,
            move |lock, thread| {
                settle();
                match threads - thread {
                    3 => _ = read(lock),
                    2 => reach(lock.try_write_for(TIMEOUT).map_or("gave up", |_| "served")),
                    _ => {
                        expire_timeouts();
                        Writing::unlock_fair(resume(lock));
                    }
                }
            },
            ends_at(0),
        );
    }
}

#[test]
fn a_reader_that_was_let_in_does_not_sleep_on() {
    // The holder keeps the writers' mutex, so no unlock comes that could wake the reader again.
    let model = Model::threads(2).preemptions(1).advising(Advising::Anything(1));
    model.without_alarms().must_reach(&["sleep"]).check(
        || (written(), Cell::new(false)),
        |(lock, has_read), thread| {
            if thread == 0 {
                return has_read.set(read(lock) == 0);
            }
            let _upgradable = Writing::downgrade_to_upgradable(resume(lock));
            settle();
            assert!(has_read.get(), "the reader's wake-up was lost");
        },
        |(lock, _)| ends_at(0)(lock),
    );
}

#[test]
fn a_reader_never_waits_for_an_upgradable_one() {
    // With three threads, a second upgradable reader may be ahead of it in the queue.
    for model in [Model::threads(2).preemptions(4), Model::threads(3).preemptions(2)] {
        model.without_alarms().must_reach(&["sleep"]).check(
            || (written(), Cell::new(false)),
            |(lock, has_read), thread| match thread {
                0 => {
                    let _upgradable = Writing::downgrade_to_upgradable(resume(lock));
                    settle();
                    assert!(has_read.get(), "a reader waited for an upgradable one");
                }
                1 => has_read.set(read(lock) == 0),
                _ => drop(lock.upgradable_read()),
            },
            |(lock, _)| ends_at(0)(lock),
        );
    }
}

#[test]
fn no_writer_comes_between_an_upgrade_and_a_downgrade() {
    Model::threads(3).preemptions(2).without_alarms().must_reach(&["sleep"]).check(
        biased,
        |lock, thread| match thread {
            0 => {
                let upgradable = lock.upgradable_read();
                let before = upgradable.get();
                let writing = Upgradable::upgrade(upgradable);
                writing.add();
                assert_eq!(Writing::downgrade(writing).get(), before + 1);
            }
            1 => lock.write().add(),
            _ => _ = lock.try_read().map(|guard| guard.get()),
        },
        ends_at(2),
    );
}

#[test]
fn a_writer_or_upgrader_that_gives_up_lets_the_readers_go_on() {
    let models = [Model::threads(2).preemptions(3), Model::threads(2).preemptions(2).faults(3)];
    for (model, upgrades) in models.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        model.without_alarms().must_reach(&["timeout"]).check(
            || {
                let lock: RwLock = RwLock::default();
                std::mem::forget(lock.read());
                (lock, Cell::new(false))
            },
            move |(lock, has_read), thread| {
                if thread == 0 {
                    return has_read.set(read(lock) == 0);
                }
                let _upgradable = if upgrades {
                    Some(
                        Upgradable::try_upgrade_for(lock.upgradable_read(), TIMEOUT).err().unwrap(),
                    )
                } else {
                    assert!(lock.try_write_for(TIMEOUT).is_none());
                    None
                };
                settle();
                assert!(has_read.get(), "the reader was left waiting");
            },
            |_| (),
        );
    }
}

#[test]
fn a_reader_that_gives_up_as_it_is_admitted_leaves_no_read_lock() {
    // With three threads, one is behind the other, and is taken out of the queue.
    for model in [Model::threads(2).preemptions(3), Model::threads(3).preemptions(1)] {
        model.without_alarms().must_reach(&["admitted", "gave up"]).check(
            written,
            |lock, thread| {
                if thread == 0 {
                    settle_last();
                    let writing = rewrite(lock);
                    expire_timeouts();
                    writing.add();
                    return drop(Writing::downgrade(writing));
                }
                settle();
                let count = lock.try_read_for(TIMEOUT).map(|guard| guard.get());
                reach_if(count == Some(1), "admitted");
                reach_if(count.is_none(), "gave up");
            },
            ends_at(1),
        );
    }
}

#[test]
fn a_reader_that_gives_up_strands_no_other() {
    Model::threads(3).preemptions(1).without_alarms().must_reach(&["sleep"]).check(
        written,
        |lock, thread| match thread {
            0 => assert!(lock.try_read_for(TIMEOUT).is_none()),
            1 => _ = read(lock),
            _ => {
                settle();
                expire_timeouts();
                settle();
                drop(resume(lock));
            }
        },
        ends_at(0),
    );
}

#[test]
fn a_recursive_reader_passes_a_waiting_writer() {
    for setup in [RwLock::<true>::default, || shared(true)] {
        Model::threads(2).preemptions(3).without_alarms().must_reach(&["passed"]).check(
            setup,
            |lock, thread| {
                if thread == 0 {
                    return lock.write().add();
                }
                let outer = lock.read();
                assert!(lock.is_locked()); // The writer may run here.
                reach_if(unobserved(|| raw(lock).readers().is_draining()), "passed");
                let (before, inner) = (outer.get(), lock.read());
                drop(outer);
                assert_eq!(inner.get(), before);
            },
            |lock| assert_eq!(lock.try_write().expect("the lock was left held").get(), 1),
        );
    }
}

#[test]
fn a_recursive_reader_does_not_follow_a_slot_that_is_filled_too_late() {
    Model::threads(2).preemptions(2).must_reach(&["written"]).check(
        || shared::<true>(true),
        |lock, thread| {
            if thread == 0 {
                return lock.try_read().iter().for_each(|guard| _ = guard.get());
            }
            let Some(writing) = lock.try_write() else { return };
            assert!(lock.try_read().is_none(), "a reader got in beside a writer");
            writing.add();
            reach("written");
        },
        |_| (),
    );
}

#[test]
fn a_lock_that_no_readers_have_met_on_costs_two_atomic_operations_and_no_slot() {
    Model::threads(1).check(
        RwLock::<false>::default,
        |lock, _| {
            for _ in 0..3 {
                assert_eq!(updates_in(|| drop(lock.write())), 2);
                assert_eq!(updates_in(|| lock_api::RwLockReadGuard::bump(&mut lock.read())), 2);
                assert_eq!(updates_in(|| drop(lock.read())), 2);
            }
            // Readers meet here, and the next to come adds its group.
            drop((lock.read(), lock.read()));
            assert_eq!([(); 2].map(|()| (lock.read(), has_slots(lock)).1), [false, true]);
        },
        ends_at(0),
    );
}

#[test]
fn a_reader_gets_in_without_a_ticket_when_a_write_ends_soon() {
    let model = Model::threads(2).preemptions(1).advising(Advising::AsShipped(2));
    model.must_reach(&["raced"]).check(
        written,
        |lock, thread| {
            if thread == 0 {
                return drop(resume(lock));
            }
            let start = crate::sys::now();
            let updates = updates_in(|| drop(lock.read()));
            reach_if(updates == 2 && crate::sys::now() > start, "raced");
        },
        ends_at(0),
    );
}

#[test]
fn a_writer_may_free_the_lock_as_a_reader_leaves() {
    Model::threads(2).preemptions(3).must_reach(&["freed", "by slot"]).check(
        || (UnsafeCell::new(ManuallyDrop::new(RwLock::default())), Cell::new(false)),
        |(lock, has_read), thread| {
            // SAFETY: it is dropped only after the reader's last read. That writes to its
            // atomics, so loom fails the model if the unlock may yet touch them.
            unsafe {
                let shared: &RwLock = &*lock.get();
                if thread == 1 {
                    drop((shared.try_read(), shared.try_read(), shared.try_read()));
                    let last = shared.try_read();
                    reach_if(unobserved(|| has_slots(shared)), "by slot");
                    return has_read.set(last.is_some());
                }
                let writing = shared.write();
                let is_last = has_read.get();
                drop(writing);
                if is_last {
                    ManuallyDrop::drop(&mut *lock.get());
                    reach("freed");
                }
            }
        },
        |_| (),
    );
}

#[cfg(feature = "send_guard")]
#[test]
fn a_read_lock_can_be_given_back_by_another_thread() {
    // Thread 0 gives back the slot that the setup filled, and thread 2 may take one too.
    for model in [Model::threads(2).preemptions(4), Model::threads(3).preemptions(2)] {
        model.without_alarms().must_reach(&["sleep"]).check(
            || {
                let lock = Box::new(biased());
                std::mem::forget(lock.read());
                assert!(has_slots(&lock));
                lock
            },
            |lock, thread| match thread {
                // SAFETY: the setup forgot a guard, which this stands for.
                0 => assert_eq!(
                    unsafe { lock.make_read_guard_unchecked(Default::default()) }.get(),
                    0
                ),
                1 => lock.write().add(),
                _ => _ = lock.try_read().map(|guard| guard.get()),
            },
            |lock| ends_at(1)(lock),
        );
    }
}

#[test]
fn a_crowd_reads_writes_and_upgrades() {
    let model = Model::threads(6).advising(Advising::Anything(4)).faults(2);
    model.must_reach(&["by slot", "by count", "timeout"]).sample(
        || (biased(), Cell::new(0), Cell::new(0)),
        |(lock, readers, writes), thread| {
            let reading = |guard: &Count| {
                let before = guard.get();
                readers.set(readers.get() + 1);
                assert!(lock.is_locked()); // Others may run here.
                readers.set(readers.get() - 1);
                assert_eq!(guard.get(), before, "a writer overlapped a reader");
            };
            let writing = |guard: &Count| {
                assert_eq!(readers.get(), 0, "a writer overlapped a reader");
                guard.add();
                writes.set(writes.get() + 1);
            };
            for step in thread..thread + 3 {
                match step % 6 {
                    0 => _ = read(lock),
                    1 => writing(&lock.write()),
                    2 => reading(&lock.read()),
                    3 => writing(&Upgradable::upgrade(lock.upgradable_read())),
                    4 => _ = lock.try_read_for(TIMEOUT).map(|guard| reading(&guard)),
                    _ => _ = lock.try_write_for(TIMEOUT).map(|guard| writing(&guard)),
                }
            }
        },
        |(lock, _, writes)| ends_at(writes.get())(lock),
    );
}

#[test]
fn once_runs_one_closure_and_everyone_sees_it() {
    for waits in [false, true] {
        Model::threads(2).preemptions(3).without_alarms().must_reach(&["sleep"]).check(
            || (Once::new(), Count::default()),
            move |(once, count), thread| {
                assert!(!once.state().done() || count.get() == 1);
                if waits && thread == 0 {
                    once.wait()
                } else {
                    once.call_once(|| count.add())
                }
                assert_eq!(count.get(), 1);
            },
            |_| (),
        );
    }
}
