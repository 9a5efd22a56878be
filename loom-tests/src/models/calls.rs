//! The mutex on many CPUs: the spin queue, tickets that are called early, and offers.
//!
//! These only make it fast. So the models show that each of them happens, and that exclusion,
//! wake-ups and the bound hold when it does.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::{Count, Tiny, final_count, has_tickets, held};
use crate::checker::world::{
    TIMEOUT, advance_clock, expire_timeouts, reach, reach_if, settle, settle_last, sleepers,
};
use crate::checker::{Advising, Model};
use crate::mutex::Lock;
use crate::tuned::{Adaptive, Condvar, Mutex, MutexGuard, Policy};

fn lock_of<P: Policy>(mutex: &Mutex<Count, P>) -> &Lock<P> {
    // SAFETY: whoever locks through it makes a guard.
    &unsafe { mutex.raw() }.0
}

/// The guard for a lock that the setup, or a call on [`lock_of`], has left held.
fn guard<P: Policy>(mutex: &Mutex<Count, P>) -> MutexGuard<'_, Count, P> {
    // SAFETY: see above.
    unsafe { mutex.make_guard_unchecked(Default::default()) }
}

/// Draws a ticket at once, as a constant caller.
fn queue<P: Policy>(mutex: &Mutex<Count, P>, is_timed: bool) -> Option<MutexGuard<'_, Count, P>> {
    let deadline = is_timed.then(|| crate::sys::now() + TIMEOUT);
    lock_of(mutex).lock_in_queue(false, deadline).then(|| guard(mutex))
}

/// The lock starts out held, and `waiters` threads queue in order of index. When all are asleep,
/// one more unlocks, just as the timeout of waiter `timed` expires.
fn release_to_crews(model: Model, waiters: usize, timed: Option<usize>) {
    let body = move |(mutex, order): &(_, RefCell<Vec<_>>), thread| {
        settle();
        if thread == waiters {
            timed.inspect(|_| expire_timeouts());
            return drop(guard::<Tiny<8>>(mutex));
        }
        let Some(count) = queue(mutex, timed == Some(thread)) else { return reach("abandoned") };
        count.add();
        order.borrow_mut().push(thread);
    };
    let verify = move |(mutex, order): &(_, RefCell<Vec<usize>>)| {
        let order = order.borrow();
        assert!((0..waiters).all(|thread| order.contains(&thread) || timed == Some(thread)));
        assert_eq!(final_count(mutex) as usize, order.len());
        reach_if(order.first().is_some_and(|first| first % 2 == 0 && *first > 0), "crew first");
        reach_if(order.first() == Some(&1), "leader first");
    };
    let (model, setup) = (model.without_alarms(), || (held(), RefCell::default()));
    if waiters <= 3 { model.check(setup, body, verify) } else { model.sample(setup, body, verify) }
}

#[test]
fn a_head_calls_its_crew_and_the_next_leader_and_all_are_served() {
    let model = Model::threads(4).preemptions(1).on_many_cpus(Advising::AsShipped(2));
    release_to_crews(model.must_reach(&["crew first", "leader first"]), 3, None);
}

#[test]
fn a_called_ticket_that_times_out_strands_nobody() {
    let model = Model::threads(3).preemptions(1).on_many_cpus(Advising::AsShipped(2));
    release_to_crews(model.must_reach(&["abandoned", "leader first"]), 2, Some(1));
}

#[test]
fn crews_of_two_groups_are_all_served_whatever_the_advice() {
    for advising in [Advising::AsShipped(u32::MAX), Advising::Anything(u32::MAX)] {
        let model = Model::threads(10).faults(4).on_many_cpus(advising);
        release_to_crews(model.must_reach(&["crew first", "abandoned"]), 9, Some(4));
    }
}

#[test]
fn a_ticket_that_is_woken_early_either_becomes_the_head_or_sleeps_again() {
    // With this random number, every leader presumes that the lock is saturated.
    let model = Model::threads(6).on_many_cpus(Advising::AsShipped(u32::MAX)).random(0);
    model.without_alarms().must_reach(&["woken early"]).sample(
        Mutex::<Count, Tiny<2>>::default,
        |mutex, _| {
            for _ in 0..6 {
                let count = mutex.lock();
                reach_if(lock_of(mutex).has_woken_early(), "woken early");
                count.add();
            }
        },
        |mutex| assert_eq!(final_count(mutex), 36),
    );
}

#[test]
fn racers_of_two_groups_on_two_locks_exclude_each_other() {
    // The locks collide in every table of the spin queue, and two of the threads share a slot.
    let model = Model::threads(3).preemptions(1).on_many_cpus(Advising::AsShipped(2));
    model.without_alarms().must_reach(&["sleep"]).check(
        <[Mutex<Count, Tiny>; 2]>::default,
        |mutexes, thread| {
            let outer = (thread < 2).then(|| mutexes[0].lock());
            outer.iter().for_each(|count| count.add());
            if thread > 0 {
                mutexes[1].lock().add();
            }
        },
        |mutexes| assert_eq!(mutexes.each_ref().map(final_count), [2, 2]),
    );
}

#[test]
fn a_racer_that_is_stopped_in_the_spin_queue_holds_up_nobody_for_long() {
    // Threads 0 and 2 are in one group, and thread 1 is in the other.
    let model = Model::threads(3).preemptions(0).freezes(0).on_many_cpus(Advising::AsShipped(1));
    model.must_reach(&["frozen"]).check(
        held::<Adaptive>,
        |mutex, _| {
            let start = crate::sys::now();
            assert!(!lock_of(mutex).race(None));
            assert!(crate::sys::now() - start < TIMEOUT);
        },
        |_| (),
    );
}

#[test]
fn the_bound_holds_while_called_tickets_and_occasional_callers_overtake() {
    // Five turns of two overtakes, the four heads before it, and the first holder.
    const BOUND: u32 = 5 * 2 + 4 + 1;
    let stubborn = (0..5).map(Advising::Always);
    for advising in stubborn.chain([Advising::AsShipped(u32::MAX), Advising::Anything(u32::MAX)]) {
        Model::threads(6).on_many_cpus(advising).must_reach(&["overtaken"]).sample(
            || (held::<Tiny<2>>(), Cell::new(false)),
            |(mutex, is_served), thread| {
                // Thread 4 has the last of five tickets. The rest lock until it is served.
                settle();
                let mut count =
                    if thread == 5 { guard(mutex) } else { queue(mutex, false).unwrap() };
                reach_if(thread == 4 && count.get() > 5, "overtaken");
                is_served.update(|it| it || thread == 4);
                while !is_served.get() {
                    count.add();
                    assert!(count.get() <= BOUND, "starved: overtaken {} times", count.get());
                    drop(count);
                    advance_clock(Duration::from_micros(250) * u32::from(thread % 3 == 0));
                    count = mutex.lock();
                }
            },
            |_| (),
        );
    }
}

#[test]
fn a_notified_thread_that_a_hand_over_has_queued_is_woken_only_as_the_head() {
    let model = Model::threads(5).on_many_cpus(Advising::AsShipped(u32::MAX));
    model.without_alarms().must_reach(&["sleep"]).sample(
        || (Mutex::<Count, Tiny>::default(), Condvar::<Tiny>::new()),
        |(mutex, condvar), thread| {
            if thread == 0 {
                let mut count = mutex.lock();
                condvar.wait(&mut count);
                return count.add();
            }
            settle();
            let count = queue(mutex, false).unwrap();
            count.add();
            if thread == 1 {
                // The others queue meanwhile, and the notified thread goes behind them.
                settle_last();
                condvar.notify_one();
                MutexGuard::unlock_fair(count);
            }
        },
        |(mutex, _)| assert_eq!(final_count(mutex), 5),
    );
}

#[test]
fn a_notified_thread_that_becomes_the_head_before_it_sleeps_knows_that_it_has_a_ticket() {
    Model::threads(3).preemptions(2).without_alarms().must_reach(&["notified"]).check(
        || (held::<Tiny>(), Condvar::<Tiny>::new()),
        |(mutex, condvar), thread| {
            if thread == 0 {
                settle();
                let mut count = guard(mutex);
                reach_if(!condvar.wait_for(&mut count, TIMEOUT).timed_out(), "notified");
                return count.add();
            }
            let count = queue(mutex, false).unwrap();
            count.add();
            condvar.notify_one();
            MutexGuard::unlock_fair(count);
        },
        |(mutex, _)| assert_eq!(final_count(mutex), 3),
    );
}

/// Thread 0 is a constant caller and the head. Thread 1 is an occasional one, asleep behind it.
/// Thread 2 then unlocks and does `next`.
fn unlock_when_asked(model: Model, next: fn(&Mutex<Count, Tiny<4>>)) {
    model.without_alarms().check(
        held,
        move |mutex, thread| {
            settle();
            match thread {
                0 => queue(mutex, false).unwrap().add(),
                1 => {
                    let count = mutex.lock();
                    reach_if(count.get() == 0 && has_tickets(mutex), "passed the head");
                    count.add();
                }
                _ => {
                    assert_eq!(sleepers(), 2);
                    drop(guard(mutex));
                    next(mutex);
                }
            }
        },
        |mutex| assert_eq!(final_count(mutex), 2),
    );
}

#[test]
fn an_occasional_caller_is_woken_by_the_next_unlock() {
    unlock_when_asked(Model::threads(3).preemptions(2).must_reach(&["passed the head"]), |_| ());
}

#[test]
fn an_offered_lock_is_free_to_every_call_but_the_first_try() {
    let model = Model::threads(3).preemptions(0);
    unlock_when_asked(model, |mutex| {
        assert!(!mutex.is_locked() && !lock_of(mutex).lock_at_once());
        assert!(mutex.try_lock().is_some());
    });
    unlock_when_asked(model, |mutex| assert!(mutex.try_lock_for(Duration::ZERO).is_some()));
}

#[test]
fn an_occasional_caller_yields_only_to_a_queue_of_its_own_kind() {
    for head in ["none", "constant", "occasional"] {
        let model = Model::threads(2).preemptions(0).advising(Advising::AsShipped(u32::MAX));
        model.without_alarms().check(
            held::<Tiny<4>>,
            move |mutex, thread| match (thread, head) {
                (0, "constant") => queue(mutex, false).unwrap().add(),
                (0, "occasional") => mutex.lock().add(),
                (0, _) => {}
                _ => {
                    settle_last();
                    // Only a yield lets this much time pass.
                    let late = crate::sys::now() + Duration::from_micros(250);
                    assert!(!lock_of(mutex).race(None));
                    assert_eq!(crate::sys::now() >= late, head == "occasional");
                    drop(guard(mutex));
                }
            },
            move |mutex| assert_eq!(final_count(mutex), u32::from(head != "none")),
        );
    }
}
