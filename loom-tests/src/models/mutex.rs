//! Safety of the mutex: exclusion, wake-ups, order and abandonment.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::mem::ManuallyDrop;

use super::{Count, STORE_LAG, Tiny, final_count, has_tickets, held};
use crate::checker::world::{TIMEOUT, expire_timeouts, reach, reach_if, settle};
use crate::checker::{Advising, Model};
use crate::sys;
use crate::tuned::{Adaptive, Barging, Fifo, Mutex, MutexGuard, Policy};

/// Thread `i` locks and counts `rounds[i]` times.
fn count<P: Policy + 'static>(model: Model, rounds: &'static [u32]) {
    model.check(
        Mutex::<Count, P>::default,
        |mutex, thread| (0..rounds[thread]).for_each(|_| mutex.lock().add()),
        |mutex| assert_eq!(final_count(mutex), rounds.iter().sum()),
    );
}

#[test]
fn no_wake_up_is_lost_by_logic() {
    let model = Model::threads(2).preemptions(3).faults(1).without_alarms().must_reach(&["sleep"]);
    count::<Tiny>(model, &[2, 1]);
    count::<Fifo>(model, &[2, 1]);
    count::<Barging>(model, &[2, 1]);
}

#[test]
fn the_alarm_covers_the_missing_fence() {
    let paths = &["saved by the alarm", "spurious wake-up"];
    count::<Adaptive>(Model::threads(2).preemptions(3).faults(1).must_reach(paths), &[2, 1]);
}

#[test]
fn no_head_needs_its_alarm_while_stores_land_in_time() {
    // The process seems to have one CPU, as when no holder has ever had to wait.
    let model = Model::threads(2).preemptions(2).stores_land_within(STORE_LAG);
    count::<Tiny>(model.must_reach(&["sleep", "polled"]), &[1, 1]);
}

#[test]
fn two_mutexes_in_one_entry_of_the_table_keep_their_waiters_apart() {
    // Each of the first two threads sleeps on a mutex of its own, and the third unlocks both.
    Model::threads(3).preemptions(2).without_alarms().must_reach(&["sleep"]).check(
        || [held::<Tiny>(), held()],
        |mutexes, thread| {
            if let Some(mutex) = mutexes.get(thread) {
                return assert_eq!(mutex.lock().get(), 1, "it got a mutex that was held");
            }
            settle();
            for mutex in mutexes.iter().rev() {
                // SAFETY: the setup forgot a guard, which this stands for.
                unsafe { mutex.make_guard_unchecked(Default::default()) }.add();
            }
        },
        |mutexes| assert_eq!(mutexes.each_ref().map(final_count), [1, 1]),
    );
}

#[test]
fn exhaustively_no_wake_up_is_lost_by_logic() {
    let paths = &["sleep", "late wake-up", "polled"];
    count::<Tiny>(Model::threads(2).without_alarms().must_reach(paths), &[1, 1]);
}

#[test]
fn exhaustively_the_alarm_covers_the_missing_fence() {
    count::<Tiny>(Model::threads(2).must_reach(&["saved by the alarm"]), &[1, 1]);
}

#[test]
fn three_threads_exclude_each_other() {
    let model = Model::threads(3).preemptions(2).must_reach(&["sleep"]);
    count::<Tiny>(model, &[1, 1, 1]);
    count::<Tiny>(model.without_alarms(), &[1, 1, 1]);
}

#[test]
fn spinning_threads_exclude_each_other() {
    for random in [0, 1] {
        let model = Model::threads(2).preemptions(2).spinning(random).must_reach(&["sleep"]);
        count::<Adaptive>(model.without_alarms(), &[1, 1]);
    }
}

#[test]
fn no_advice_loses_a_wake_up_or_breaks_exclusion() {
    let model = Model::threads(2).preemptions(1).advising(Advising::Anything(2));
    count::<Tiny>(model.without_alarms().must_reach(&["sleep"]), &[1, 1]);
}

/// Each thread adds one to a count inside the mutex, and the last frees it at once.
fn free_after_unlock<P: Policy + 'static>(model: Model, unlock: fn(MutexGuard<Count, P>)) {
    model.must_reach(&["freed", "sleep"]).check(
        || UnsafeCell::new(ManuallyDrop::new(Mutex::<Count, P>::default())),
        move |mutex, _| {
            // SAFETY: it is dropped only once both threads have had it. That writes to
            // its atomics, so loom fails the model if an unlock may yet touch them.
            unsafe {
                let guard = (*mutex.get()).lock();
                guard.add();
                let is_last = guard.get() == 2;
                unlock(guard);
                if is_last {
                    ManuallyDrop::drop(&mut *mutex.get());
                    reach("freed");
                }
            }
        },
        |_| (),
    );
}

#[test]
fn the_next_holder_may_free_the_lock() {
    let model = Model::threads(2).preemptions(3);
    free_after_unlock::<Adaptive>(model, |guard| drop(guard));
    free_after_unlock::<Fifo>(model, |guard| drop(guard));
    free_after_unlock::<Barging>(model, |guard| MutexGuard::unlock_fair(guard));
}

#[test]
fn unlock_fair_hands_the_lock_to_the_head() {
    Model::threads(2).preemptions(3).without_alarms().must_reach(&["handed over"]).check(
        Mutex::<Count, Barging>::default,
        |mutex, thread| {
            let guard = mutex.lock();
            guard.add();
            if thread == 0 {
                assert!(mutex.is_locked()); // The other may run here.
                let had_head = has_tickets(mutex);
                MutexGuard::unlock_fair(guard);
                let count = mutex.lock().get();
                assert!(!had_head || count == 2, "the head was overtaken");
                reach_if(had_head, "handed over");
            }
        },
        |mutex| assert_eq!(final_count(mutex), 2),
    );
}

/// The lock starts out held, and `waiters` threads queue in order of index. When
/// all are asleep, one more thread unlocks.
/// Waiter `timed` has a timeout, which expires just then.
fn queue_then_release<P: Policy + 'static>(model: Model, waiters: usize, timed: Option<usize>) {
    model.check(
        || (held::<P>(), RefCell::new(Vec::new())),
        move |(mutex, order), thread| {
            settle();
            if thread == waiters {
                expire_timeouts();
                // SAFETY: the setup forgot a guard.
                return unsafe { mutex.force_unlock(Default::default()) };
            }
            let guard = if timed == Some(thread) {
                mutex.try_lock_for(TIMEOUT)
            } else {
                Some(mutex.lock())
            };
            let Some(guard) = guard else { return reach("abandoned") };
            reach_if(timed == Some(thread), "served in time");
            guard.add();
            order.borrow_mut().push(thread);
        },
        move |(mutex, order)| {
            let order = order.borrow();
            assert!(order.is_sorted(), "tickets were served in the order {order:?}");
            assert!((0..waiters).all(|thread| order.contains(&thread) || timed == Some(thread)));
            assert_eq!(final_count(mutex) as usize, order.len());
        },
    );
}

#[test]
fn tickets_are_served_in_order() {
    let model = Model::threads(4).preemptions(1).without_alarms().must_reach(&["sleep"]);
    queue_then_release::<Tiny>(model, 3, None);
}

#[test]
fn tickets_stay_in_order_on_many_cpus_while_no_other_thread_locks() {
    let model = Model::threads(4).preemptions(1).on_many_cpus(Advising::AsShipped(2));
    queue_then_release::<Tiny>(model.without_alarms().must_reach(&["sleep"]), 3, None);
}

#[test]
fn a_waiter_that_leaves_strands_nobody() {
    let model = Model::threads(3).preemptions(2).without_alarms();
    for timed in [0, 1] {
        let model = model.must_reach(&["abandoned", "served in time"]);
        queue_then_release::<Tiny>(model, 2, Some(timed));
        queue_then_release::<Fifo>(model, 2, Some(timed));
    }
}

#[test]
fn a_waiter_leaves_from_the_middle() {
    let model = Model::threads(4).preemptions(1).without_alarms().must_reach(&["abandoned"]);
    queue_then_release::<Tiny>(model, 3, Some(1));
}

#[test]
fn a_timeout_at_any_point_never_leaves_the_lock_reserved() {
    fn race<P: Policy + 'static>(model: Model) {
        model.faults(1).must_reach(&["abandoned", "served in time"]).check(
            || (Mutex::<Count, P>::default(), Cell::new(1)),
            |(mutex, expected), thread| {
                if thread == 0 {
                    return mutex.lock().add();
                }
                let deadline = sys::now() + TIMEOUT;
                if let Some(guard) = mutex.try_lock_until(deadline) {
                    guard.add();
                    expected.set(2);
                    reach("served in time");
                } else {
                    assert!(sys::now() >= deadline, "it gave up early");
                    reach("abandoned");
                    // The holder may still be handing over to nobody.
                    if let Some(count) = mutex.try_lock() {
                        count.add();
                        expected.set(2);
                    }
                }
            },
            |(mutex, expected)| assert_eq!(final_count(mutex), expected.get()),
        );
    }
    race::<Fifo>(Model::threads(2).preemptions(4).without_alarms());
    race::<Adaptive>(Model::threads(2).preemptions(4));
}
