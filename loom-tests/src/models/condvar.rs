//! The condition variable: no lost, spurious or miscounted notification.

use std::cell::{Cell, RefCell};

use super::{Count, Tiny, final_count};
use crate::checker::Model;
use crate::checker::world::{
    TIMEOUT, expire_timeouts, reach, reach_if, settle, settle_last, sleep_for, unobserved,
};
use crate::tuned::{Condvar, Mutex, MutexGuard};

#[derive(Default)]
struct Monitor {
    mutex: Mutex<Count, Tiny>,
    condvar: Condvar<Tiny>,
    /// What the notify calls reported.
    notified: Cell<usize>,
    /// The threads whose waits ended with a notification, in order.
    woken: RefCell<Vec<usize>>,
}

impl Monitor {
    fn wait(&self, thread: usize, timed: bool) {
        let mut guard = self.mutex.lock();
        if guard.get() > 0 {
            return;
        }
        if timed && self.condvar.wait_for(&mut guard, TIMEOUT).timed_out() {
            return reach("timed out");
        } else if !timed {
            self.condvar.wait(&mut guard);
        }
        assert!(guard.get() > 0, "a spurious wake-up");
        reach_if(timed, "notified in time");
        self.woken.borrow_mut().push(thread);
    }

    fn notify(&self, all: bool, holding: bool) {
        let guard = self.mutex.lock();
        guard.add();
        let _guard = holding.then_some(guard);
        let count = if all { self.condvar.notify_all() } else { self.condvar.notify_one().into() };
        self.notified.update(|notified| notified + count);
    }

    fn verify(&self) {
        assert_eq!(self.notified.get(), self.woken.borrow().len(), "the count was not exact");
        assert!(self.woken.borrow().is_sorted(), "a later waiter got the lock first");
        assert!(final_count(&self.mutex) > 0);
        assert!(!self.condvar.notify_one(), "a ticket was left behind");
    }
}

fn one_waiter(model: Model, timed: bool, holding: bool) {
    model.check(
        Monitor::default,
        move |monitor, thread| match thread {
            0 => monitor.wait(thread, timed),
            _ => monitor.notify(false, holding),
        },
        Monitor::verify,
    );
}

#[test]
fn no_notification_is_lost() {
    let model = Model::threads(2).preemptions(4).without_alarms().must_reach(&["sleep"]);
    one_waiter(model, false, false);
    one_waiter(model, false, true);
    one_waiter(Model::threads(2).preemptions(2).spinning(1), false, true);
}

#[test]
fn a_wait_is_either_notified_or_timed_out() {
    let paths = &["timed out", "notified in time", "spurious wake-up"];
    one_waiter(Model::threads(2).preemptions(3).faults(1).must_reach(paths), true, false);
}

/// Threads 0 and 1 wait, in that order; `timed` is the one with a timeout, if any.
/// Then thread 2 notifies, just as the timeout expires.
fn two_waiters(model: Model, timed: Option<usize>, notify: fn(&Monitor)) {
    model.check(
        Monitor::default,
        move |monitor, thread| {
            settle();
            if thread < 2 {
                return monitor.wait(thread, timed == Some(thread));
            }
            expire_timeouts();
            notify(monitor);
        },
        Monitor::verify,
    );
}

#[test]
fn a_waiter_that_times_out_passes_the_notification_on() {
    let paths = &["timed out", "notified in time"];
    let model = Model::threads(3).preemptions(2).without_alarms().must_reach(paths);
    two_waiters(model, Some(0), |monitor| {
        monitor.notify(false, false);
        assert_eq!(monitor.notified.get(), 1, "thread 1 was waiting");
        settle();
        assert_eq!(monitor.woken.borrow().len(), 1);
        monitor.notify(false, false);
    });
    two_waiters(model, Some(1), |monitor| monitor.notify(true, false));
}

#[test]
fn waiters_notified_under_the_lock_get_it_in_waiting_order() {
    let model = Model::threads(3).preemptions(2).must_reach(&["sleep"]);
    for model in [model, model.without_alarms()] {
        two_waiters(model, None, |monitor| monitor.notify(true, true));
        two_waiters(model, Some(1), |monitor| monitor.notify(true, true));
    }
}

#[test]
fn a_notifier_need_not_be_the_holder() {
    let model = Model::threads(3).preemptions(2).must_reach(&["held by another"]);
    // A notified waiter has no alarm, so a load that misses a store would leave it stuck.
    for model in [model, model.without_alarms(), model.preemptions(1).faults(1)] {
        model.check(
            Monitor::default,
            |monitor, thread| {
                settle();
                match thread {
                    0 => monitor.wait(thread, false),
                    1 => {
                        monitor.mutex.lock().add();
                        sleep_for(TIMEOUT);
                        reach_if(unobserved(|| monitor.mutex.is_locked()), "held by another");
                        monitor.notified.set(monitor.condvar.notify_all());
                    }
                    _ => {
                        let _guard = monitor.mutex.lock();
                        expire_timeouts(); // The unlock races with the notification.
                    }
                }
            },
            Monitor::verify,
        );
    }
}

/// Notifies everyone under the lock, and lets the first in with a fair unlock.
fn notify_and_bump(monitor: &Monitor) {
    let mut guard = monitor.mutex.lock();
    guard.add();
    monitor.notified.set(monitor.condvar.notify_all());
    MutexGuard::bump(&mut guard);
    if monitor.notified.get() > 0 {
        assert_eq!(monitor.woken.borrow().first(), Some(&0), "the first waiter was not served");
        reach("served");
    }
}

#[test]
fn a_fair_unlock_serves_the_first_notified_waiter() {
    let one = Model::threads(2).preemptions(2).must_reach(&["served"]);
    for model in [one, one.without_alarms(), one.preemptions(1).spinning(1)] {
        model.check(
            Monitor::default,
            |monitor, thread| match thread {
                0 => monitor.wait(thread, false),
                _ => notify_and_bump(monitor),
            },
            Monitor::verify,
        );
    }
    let two = Model::threads(3).preemptions(2).without_alarms().must_reach(&["served"]);
    two_waiters(two, None, notify_and_bump);
}

#[test]
fn a_fair_unlock_puts_a_notified_waiter_behind_the_head() {
    Model::threads(3).preemptions(2).without_alarms().must_reach(&["sleep"]).check(
        Monitor::default,
        |monitor, thread| {
            settle();
            match thread {
                0 => monitor.wait(thread, false),
                1 => {
                    let guard = monitor.mutex.lock();
                    guard.add();
                    settle_last();
                    monitor.notified.set(monitor.condvar.notify_all());
                    MutexGuard::unlock_fair(guard);
                }
                _ => {
                    let _guard = monitor.mutex.lock();
                    assert!(monitor.woken.borrow().is_empty(), "the head was overtaken");
                }
            }
        },
        Monitor::verify,
    );
}

#[test]
fn a_notified_waiter_is_not_starved_of_the_mutex() {
    // One unlock lets it go, and one overtakes the ticket that it then draws.
    const BOUND: u32 = 2;
    let model = Model::threads(2).preemptions(3).must_reach(&["the bound"]);
    model.check(
        Monitor::default,
        |monitor, thread| {
            settle();
            if thread == 0 {
                return monitor.wait(thread, false);
            }
            let mut guard = monitor.mutex.lock();
            guard.add();
            monitor.notified.set(monitor.condvar.notify_all());
            for overtakes in 0.. {
                assert!(overtakes <= BOUND, "starved: overtaken more than {BOUND} times");
                settle();
                drop(guard);
                match monitor.mutex.try_lock().filter(|_| monitor.woken.borrow().is_empty()) {
                    Some(again) => guard = again,
                    None => return reach_if(overtakes == BOUND, "the bound"),
                }
            }
        },
        Monitor::verify,
    );
}

#[test]
fn waiters_with_two_mutexes_on_one_condvar_each_get_their_own_back() {
    for holds_both in [false, true] {
        Model::threads(3).preemptions(2).without_alarms().must_reach(&["sleep"]).check(
            <([Mutex<Count, Tiny>; 2], Condvar<Tiny>)>::default,
            move |(mutexes, condvar), thread| {
                settle();
                if let Some(mutex) = mutexes.get(thread) {
                    let mut guard = mutex.lock();
                    condvar.wait(&mut guard);
                    assert_eq!(guard.get(), 1);
                    return guard.add();
                }
                let [first, second] = mutexes.each_ref().map(|mutex| mutex.lock());
                first.add();
                second.add();
                let _first = holds_both.then_some(first);
                assert_eq!(condvar.notify_all(), 2);
            },
            |(mutexes, _)| assert_eq!(mutexes.each_ref().map(final_count), [2, 2]),
        );
    }
}
