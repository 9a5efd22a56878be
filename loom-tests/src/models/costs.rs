//! What the common cases cost, counted in atomic operations and in tickets. A fault here would
//! break no guarantee, and would only make a lock slow.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Waker};

use super::{Count, Tiny, final_count, has_tickets, held};
use crate::checker::world::{TIMEOUT, reach, reach_if, settle, updates_in};
use crate::checker::{Advising, Model};
use crate::future::Semaphore;
use crate::tuned::{Adaptive, Fifo, Mutex, MutexGuard, Policy};

fn assert_uncontended<P: Policy>(mutex: &Mutex<Count, P>) {
    assert_eq!(updates_in(|| drop(mutex.lock())), 1);
    assert_eq!(updates_in(|| MutexGuard::unlock_fair(mutex.lock())), 1);
    assert_eq!(updates_in(|| MutexGuard::bump(&mut mutex.lock())), 1);
}

#[test]
fn a_mutex_without_waiters_takes_one_atomic_operation() {
    fn after_a_wait<P: Policy + 'static>(model: Model) {
        model.preemptions(0).must_reach(&["sleep"]).check(
            held::<P>,
            |mutex, thread| {
                if thread == 0 {
                    drop(mutex.lock());
                    settle();
                    return assert_uncontended(mutex);
                }
                settle();
                // SAFETY: the setup forgot a guard.
                unsafe { mutex.force_unlock(Default::default()) };
            },
            |mutex| assert_eq!(final_count(mutex), 0),
        );
    }
    after_a_wait::<Adaptive>(Model::threads(2));
    after_a_wait::<Fifo>(Model::threads(2));
    after_a_wait::<Adaptive>(Model::threads(2).advising(Advising::AsShipped(0)));
}

#[test]
fn a_racer_takes_a_mutex_that_is_released_soon_and_draws_no_ticket() {
    fn race<P: Policy + 'static>() {
        let model = Model::threads(2).preemptions(1).advising(Advising::AsShipped(2));
        model.must_reach(&["won", "lost"]).check(
            held::<P>,
            |mutex, thread| {
                // SAFETY: the setup forgot a guard, and the racer keeps the lock if it wins.
                let lock = &unsafe { mutex.raw() }.0;
                match thread {
                    0 => reach(if lock.race(Some(crate::sys::now() + TIMEOUT)) {
                        "won"
                    } else {
                        "lost"
                    }),
                    // SAFETY: as above.
                    _ => unsafe { lock.unlock() },
                }
            },
            |mutex| assert!(!has_tickets(mutex)),
        );
    }
    race::<Adaptive>();
    race::<Fifo>();
}

#[test]
fn a_racer_only_reads_a_held_mutex_and_stops_at_its_deadline() {
    Model::threads(1).advising(Advising::AsShipped(4)).check(
        held::<Adaptive>,
        |mutex, _| {
            let start = crate::sys::now();
            assert_eq!(updates_in(|| assert!(mutex.try_lock_until(start).is_none())), 1);
            assert_eq!(crate::sys::now(), start);
            // SAFETY: it cannot win.
            assert_eq!(updates_in(|| assert!(!unsafe { mutex.raw() }.0.race(None))), 0);
            assert!(crate::sys::now() > start);
        },
        |_| (),
    );
}

#[test]
fn a_task_takes_a_permit_that_is_released_soon_and_draws_no_ticket() {
    Model::threads(2).preemptions(2).spinning(1).must_reach(&["retried"]).check(
        || Semaphore::new(0),
        |semaphore, thread| {
            if thread == 1 {
                return semaphore.add_permits(1);
            }
            let (mut request, start) = (pin!(semaphore.acquire()), crate::sys::now());
            let mut outcome = None;
            let updates = updates_in(|| {
                outcome = Some(request.as_mut().poll(&mut Context::from_waker(Waker::noop())))
            });
            reach_if(
                outcome.unwrap().is_ready() && updates == 1 && crate::sys::now() > start,
                "retried",
            );
        },
        |_| (),
    );
}

#[test]
fn a_task_does_not_retry_behind_a_queue() {
    Model::threads(1).spinning(1).check(
        || Semaphore::with_policy::<Tiny>(0),
        |semaphore, _| {
            let (first, second) = (pin!(semaphore.acquire()), pin!(semaphore.acquire()));
            let pauses = [first, second].map(|request| {
                let start = crate::sys::now();
                assert!(request.poll(&mut Context::from_waker(Waker::noop())).is_pending());
                crate::sys::now() > start
            });
            assert_eq!(pauses, [true, false]);
            assert!(format!("{semaphore:?}").contains("tickets: 2"));
        },
        |_| (),
    );
}

#[test]
fn a_waiting_task_takes_the_latch_only_when_it_has_something_to_do_there() {
    Model::threads(1).check(
        || Semaphore::with_policy::<Fifo>(0),
        |semaphore, _| {
            let wakes = Arc::new(AtomicU32::new(0));
            let counted = wakes.clone();
            let waker = waker_fn::waker_fn(move || _ = counted.fetch_add(1, Relaxed));
            let mut request = pin!(semaphore.acquire_many(2));
            let mut poll = || request.as_mut().poll(&mut Context::from_waker(&waker));
            assert!(poll().is_pending());
            assert_eq!(updates_in(|| assert!(poll().is_pending())), 0);
            assert_eq!(updates_in(|| semaphore.add_permits(1)), 1);
            semaphore.add_permits(1);
            let mut outcome = None;
            assert_eq!(updates_in(|| outcome = Some(poll())), 0);
            assert!(outcome.as_ref().is_some_and(|it| it.is_ready()) && wakes.load(Relaxed) == 1);
            assert_eq!(updates_in(|| drop(outcome)), 1);
        },
        |_| (),
    );
}
