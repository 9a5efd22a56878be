//! What a mutex promises, under every policy.

#[macro_use]
mod common;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use breakstep::tuned::{Adaptive, Fifo, Mutex, MutexGuard, Policy};
use common::*;

for_each_policy! {
    no_update_is_lost,
    tickets_are_served_in_order,
    unlock_fair_and_bump_hand_the_lock_to_the_head,
    the_queue_drains_after_a_stall,
    a_zero_or_past_timeout_tries_once,
    the_longest_timeout_waits_for_ever,
    a_timeout_does_not_end_early,
    abandoned_tickets_leave_nothing_behind,
    a_forgotten_guard_does_not_haunt_the_address,
    the_others_go_on_after_a_holder_panics,
}

fn no_update_is_lost<P: Policy>() {
    count_together(&Mutex::<_, P>::new(0), 16, 2_000);
}

fn tickets_are_served_in_order<P: Policy>() {
    let order = &Mutex::<_, P>::new(Vec::new());
    thread::scope(|scope| {
        let _held = order.lock();
        for ticket in 0..32 {
            spawn_queued(scope, order, move || match ticket % 2 {
                0 => order.lock().push(ticket),
                _ => order.try_lock_for(FOREVER).unwrap().push(ticket),
            });
        }
    });
    assert_eq!(*order.lock(), Vec::from_iter(0..32));
}

fn unlock_fair_and_bump_hand_the_lock_to_the_head<P: Policy>() {
    let served = &Mutex::<_, P>::new(0);
    thread::scope(|scope| {
        let mut held = served.lock();
        MutexGuard::bump(&mut held);
        spawn_queued(scope, served, || *served.lock() += 1);
        MutexGuard::bump(&mut held);
        assert_eq!(*held, 1);
        spawn_queued(scope, served, || *served.lock() += 1);
        MutexGuard::unlock_fair(held);
        assert_eq!(*served.lock(), 2);
    });
}

/// How often a holder that relocks at once gets in ahead of a ticket.
fn overtakes<P: Policy>(hold: Duration) -> usize {
    let is_served = &Mutex::<_, P>::new(false);
    thread::scope(|scope| {
        let mut held = is_served.lock();
        spawn_queued(scope, is_served, || *is_served.lock() = true);
        (0..).find(|_| {
            thread::sleep(hold);
            MutexGuard::unlocked(&mut held, || ());
            *held
        })
    })
    .unwrap()
}

#[test]
fn a_holder_that_relocks_overtakes_no_more_than_the_bound() {
    struct CountOnly;
    impl Policy for CountOnly {
        const OVERTAKES: Option<u16> = Some(3);
        const TURN: Option<Duration> = None;
    }
    let longest_turn = Adaptive::TURN.unwrap();
    for _ in 0..20 {
        // A hold of a whole turn leaves no time for an overtake.
        assert_eq!(overtakes::<Adaptive>(longest_turn), 0);
        assert!(overtakes::<Adaptive>(longest_turn / 5) <= 8);
        assert!(overtakes::<Adaptive>(Duration::ZERO) <= 32_768);
        assert!(overtakes::<CountOnly>(Duration::from_micros(500)) <= 3);
        assert!(overtakes::<CountOnly>(Duration::ZERO) <= 3);
        assert_eq!(overtakes::<Fifo>(Duration::ZERO), 0);
    }
}

#[test]
fn order_and_exclusion_hold_when_the_count_of_overtakes_wraps() {
    struct Patient<const LIMITED: bool>;
    impl<const LIMITED: bool> Policy for Patient<LIMITED> {
        const OVERTAKES: Option<u16> = if LIMITED { Some(u16::MAX) } else { None };
        const TURN: Option<Duration> = Some(Duration::MAX);
    }
    assert!(overtakes::<Patient<true>>(Duration::ZERO) <= u16::MAX.into());
    count_together(&Mutex::<_, Patient<false>>::new(0), 4, 100_000);
    tickets_are_served_in_order::<Patient<false>>();
}

fn the_queue_drains_after_a_stall<P: Policy>() {
    const ARRIVALS: usize = 8;
    let (mutex, is_over) = (Mutex::<_, P>::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let stall = mutex.lock();
        for _ in 0..ARRIVALS {
            spawn_queued(scope, &mutex, || {
                while !is_over.load(Relaxed) {
                    *mutex.lock() += 1;
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
        thread::sleep(Duration::from_millis(50));
        drop(stall);
        eventually(|| queued(&mutex) == 0 && mutex.try_lock().is_some_and(|n| *n > ARRIVALS));
        is_over.store(true, Relaxed);
    });
    assert!((0..100_000).all(|_| mutex.try_lock().is_some()), "it is not optimistic again");
}

fn a_zero_or_past_timeout_tries_once<P: Policy>() {
    let (mutex, past) = (Mutex::<_, P>::new(()), Instant::now());
    assert!(mutex.try_lock_for(Duration::ZERO).is_some());
    assert!(mutex.try_lock_until(past).is_some());
    let _held = mutex.lock();
    assert!(mutex.try_lock_for(Duration::ZERO).is_none());
    assert!(mutex.try_lock_until(past).is_none());
}

fn the_longest_timeout_waits_for_ever<P: Policy>() {
    let mutex = &Mutex::<_, P>::new(());
    thread::scope(|scope| {
        let held = mutex.lock();
        let waiters = [Duration::MAX, Duration::from_secs(u64::MAX / 4)].map(|timeout| {
            spawn_queued(scope, mutex, move || mutex.try_lock_for(timeout).is_some())
        });
        thread::sleep(Duration::from_millis(20));
        drop(held);
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [true; 2]);
    });
}

fn a_timeout_does_not_end_early<P: Policy>() {
    let mutex = Mutex::<_, P>::new(());
    let _held = mutex.lock();
    on_threads(6, |thread| {
        let (start, timeout) = (Instant::now(), Duration::from_micros(7_u64.pow(thread as u32)));
        assert!(mutex.try_lock_for(timeout).is_none());
        assert!(start.elapsed() >= timeout);
    });
}

fn abandoned_tickets_leave_nothing_behind<P: Policy>() {
    let order = &Mutex::<_, P>::new(Vec::new());
    let abandon_many = || {
        on_threads(8, |_| {
            assert!((0..200).all(|_| order.try_lock_for(Duration::from_micros(60)).is_none()));
        })
    };
    thread::scope(|scope| {
        let _held = order.lock();
        for ticket in 0..2 {
            abandon_many();
            assert_eq!(queued(order), ticket);
            spawn_queued(scope, order, move || order.lock().push(ticket));
        }
    });
    assert_eq!(*order.try_lock().unwrap(), [0, 1]);
}

fn a_forgotten_guard_does_not_haunt_the_address<P: Policy>() {
    let mut slot = Box::new(Mutex::<_, P>::new(7));
    std::mem::forget(slot.lock());
    assert!(slot.try_lock_for(Duration::from_millis(1)).is_none());
    let moved = std::mem::take(&mut *slot);
    count_together(&slot, 4, 1_000);
    assert!(moved.try_lock_for(Duration::from_millis(1)).is_none());
    assert_eq!(moved.into_inner(), 7);
}

fn the_others_go_on_after_a_holder_panics<P: Policy>() {
    let mutex = &Mutex::<_, P>::new(0);
    thread::scope(|scope| {
        let held = mutex.lock();
        let doomed = spawn_queued(scope, mutex, || {
            let _held = mutex.lock();
            std::panic::resume_unwind(Box::new("on purpose"));
        });
        spawn_queued(scope, mutex, || *mutex.lock() += 1);
        drop(held);
        assert!(doomed.join().is_err());
    });
    assert_eq!(*mutex.lock(), 1);
}

#[test]
fn more_locks_than_table_entries_each_keep_their_own_queue() {
    let locks = Vec::from_iter((0..300).map(|_| breakstep::Mutex::new(false)));
    let held = Vec::from_iter(locks.iter().map(|lock| lock.lock()));
    thread::scope(|scope| {
        let waiters = locks.iter().map(|lock| spawn_queued(scope, lock, || *lock.lock() = true));
        for (waiter, held) in Vec::from_iter(waiters).into_iter().zip(held).rev() {
            assert!(!*held);
            drop(held);
            waiter.join().unwrap();
        }
    });
    assert!(locks.into_iter().all(|lock| lock.into_inner()));
}

#[test]
fn a_reentrant_mutex_admits_its_holder_and_nobody_else() {
    let mutex = breakstep::ReentrantMutex::new(std::cell::Cell::new(0));
    on_threads(8, |_| {
        for _ in 0..1_000 {
            let outer = mutex.lock();
            let seen = mutex.try_lock().unwrap().get();
            outer.set(seen + 1);
        }
    });
    let held = mutex.lock();
    assert_eq!(held.get(), 8_000);
    assert_eq!(on_threads(1, |_| mutex.try_lock_for(Duration::from_millis(1)).is_none()), [true]);
}
