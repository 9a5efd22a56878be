//! What a condition variable promises, under every policy.

#[macro_use]
mod common;

use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use breakstep::tuned::{Condvar, Mutex, MutexGuard, Policy};
use common::*;

for_each_policy! {
    notify_one_wakes_exactly_the_oldest_waiter,
    waiters_notified_under_the_lock_get_it_in_waiting_order,
    a_fair_unlock_serves_a_notified_waiter,
    notifications_are_not_stored_and_timeouts_do_not_end_early,
    no_notification_is_lost_to_a_waiter_that_timed_out,
    waiters_may_use_different_mutexes,
}

/// How many threads have begun to wait, and which have been woken.
type Log<P> = Mutex<(usize, Vec<usize>), P>;

/// Returns once one more thread is waiting.
fn spawn_waiter<'s, P: Policy>(scope: &'s Scope<'s, '_>, log: &'s Log<P>, on: &'s Condvar<P>) {
    let index = log.lock().0;
    scope.spawn(move || {
        let mut log = log.lock();
        log.0 += 1;
        if index.is_multiple_of(2) {
            on.wait(&mut log);
        } else {
            assert!(!on.wait_for(&mut log, Duration::MAX).timed_out());
        }
        log.1.push(index);
    });
    eventually(|| log.lock().0 > index);
}

fn notify_one_wakes_exactly_the_oldest_waiter<P: Policy>() {
    let (log, condvar) = (Log::<P>::default(), Condvar::new());
    thread::scope(|scope| {
        (0..8).for_each(|_| spawn_waiter(scope, &log, &condvar));
        for woken in 1..=8 {
            assert!(condvar.notify_one());
            eventually(|| log.lock().1.len() >= woken);
            assert_eq!(log.lock().1, Vec::from_iter(0..woken));
        }
        assert!(!condvar.notify_one());
    });
}

fn waiters_notified_under_the_lock_get_it_in_waiting_order<P: Policy>() {
    const WAITERS: usize = 64;
    for at_once in [true, false] {
        let (log, condvar) = (Log::<P>::default(), Condvar::new());
        thread::scope(|scope| {
            (0..WAITERS).for_each(|_| spawn_waiter(scope, &log, &condvar));
            let held = log.lock();
            let notified = if at_once {
                condvar.notify_all()
            } else {
                (0..).take_while(|_| condvar.notify_one()).count()
            };
            assert_eq!((notified, condvar.notify_all()), (WAITERS, 0));
            assert!(held.1.is_empty());
        });
        assert_eq!(log.lock().1, Vec::from_iter(0..WAITERS));
    }
}

fn a_fair_unlock_serves_a_notified_waiter<P: Policy>() {
    let (log, condvar) = (Log::<P>::default(), Condvar::new());
    thread::scope(|scope| {
        for served in 1..=100 {
            spawn_waiter(scope, &log, &condvar);
            let mut held = log.lock();
            assert!(condvar.notify_one());
            if served % 2 == 0 {
                MutexGuard::bump(&mut held);
            } else {
                MutexGuard::unlock_fair(held);
                held = log.lock();
            }
            assert_eq!(held.1.len(), served);
        }
    });
}

fn notifications_are_not_stored_and_timeouts_do_not_end_early<P: Policy>() {
    let (mutex, condvar) = (Mutex::<_, P>::new(()), Condvar::new());
    assert_eq!((condvar.notify_one(), condvar.notify_all()), (false, 0));
    let mut held = mutex.lock();
    for timeout in [0, 10, 5_000].map(Duration::from_micros) {
        let start = Instant::now();
        assert!(condvar.wait_for(&mut held, timeout).timed_out());
        assert!(start.elapsed() >= timeout);
        assert!(condvar.wait_until(&mut held, start).timed_out());
        assert!(mutex.is_locked() && !condvar.notify_one());
    }
}

fn no_notification_is_lost_to_a_waiter_that_timed_out<P: Policy>() {
    const NOTIFICATIONS: usize = 2_000;
    let (is_over, condvar) = (Mutex::<_, P>::new(false), Condvar::new());
    let counts = on_threads(7, |thread| {
        let mut count = 0;
        if thread == 0 {
            while count < NOTIFICATIONS {
                count +=
                    if count % 5 == 0 { condvar.notify_all() } else { condvar.notify_one().into() };
                thread::yield_now();
            }
            *is_over.lock() = true;
            return count + condvar.notify_all();
        }
        let timeout = if thread < 3 { FOREVER } else { Duration::from_micros(3 * thread as u64) };
        let mut is_over = is_over.lock();
        while !*is_over {
            count += usize::from(!condvar.wait_for(&mut is_over, timeout).timed_out());
        }
        count
    });
    assert_eq!(counts[0], counts[1..].iter().sum(), "sent and received differ");
}

fn waiters_may_use_different_mutexes<P: Policy>() {
    let (logs, condvar) = (<[Log<P>; 3]>::default(), Condvar::new());
    thread::scope(|scope| {
        logs.iter().cycle().take(30).for_each(|log| spawn_waiter(scope, log, &condvar));
        let _held = logs[0].lock();
        assert_eq!(condvar.notify_all(), 30);
        eventually(|| logs[1..].iter().all(|log| log.lock().1.len() == 10));
    });
    assert_eq!(logs[0].lock().1.len(), 10);
}
