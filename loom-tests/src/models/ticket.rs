//! The ticket queue and its latch.

use std::cell::Cell;
use std::pin::pin;

use super::Count;
use crate::checker::Model;
use crate::checker::world::{reach, reach_if, settle, sleepers};
use crate::ticket::{self, Place};
use crate::wait::{Signal, Spin};

/// Which thread has the ticket.
struct Owner(usize);

fn open(address: usize) -> ticket::Queue<Owner> {
    ticket::Queue::of(std::ptr::without_provenance::<()>(address))
}

fn latch_counts(model: Model, threads: u32, rounds: u32) {
    model.check(
        Count::default,
        move |count, _| {
            for _ in 0..rounds {
                let _queue = open(0);
                count.add();
            }
        },
        move |count| assert_eq!(count.get(), threads * rounds),
    );
}

#[test]
fn the_latch_excludes_and_wakes() {
    let paths = &["sleep", "spurious wake-up"];
    latch_counts(Model::threads(2).faults(1).must_reach(paths), 2, 1);
    latch_counts(Model::threads(2).preemptions(4), 2, 2);
    latch_counts(Model::threads(3).preemptions(3).must_reach(&["sleep"]), 3, 1);
    latch_counts(Model::threads(3).preemptions(3).faults(1), 3, 1);
    latch_counts(Model::threads(3).preemptions(2).spinning(1), 3, 1);
}

#[test]
fn a_loser_that_has_claimed_the_latch_is_never_overtaken() {
    Model::threads(2).must_reach(&["claimed"]).check(
        || Cell::new(false),
        |is_served, thread| {
            let queue = open(0);
            if thread == 0 {
                return is_served.set(true);
            }
            // The claim comes before the sleep.
            settle();
            let has_claimed = sleepers() == 1;
            drop(queue);
            let _queue = open(0);
            assert!(!has_claimed || is_served.get(), "starved of the latch");
            reach_if(has_claimed, "claimed");
        },
        |_| (),
    );
}

#[test]
fn queues_that_share_a_latch_stay_apart() {
    // Threads 0 and 2 share a key. Thread 1 has another, on the same branch of the tree.
    Model::threads(3).preemptions(2).must_reach(&["queued behind another"]).check(
        || (),
        |(), thread| {
            let (key, place) = (thread % 2 * 5, pin!(Place::new(Owner(thread))));
            if !place.as_ref().join(&mut open(key)) {
                reach("queued behind another");
                place.signal.wait(None);
            }
            let queue = open(key);
            assert!(queue.is_head(&place), "it was woken out of turn");
            assert!(queue.tickets().all(|ticket| ticket.data.0 % 2 == thread % 2));
        },
        |()| assert!([0, 5].into_iter().all(|key| open(key).head().is_none())),
    );
}

#[test]
fn a_signal_carries_what_came_before_it() {
    let paths = &["sleep", "late wake-up", "spurious wake-up"];
    Model::threads(2).faults(2).spinning(1).must_reach(paths).check(
        || (Signal::new(), Count::default()),
        |(signal, count), thread| {
            if thread == 0 {
                assert!(signal.spin_and_wait(Spin::always(1), None));
                return assert_eq!(count.get(), 1);
            }
            count.add();
            // SAFETY: it outlives both threads.
            drop(unsafe { Signal::raise(signal) });
        },
        |_| (),
    );
}
