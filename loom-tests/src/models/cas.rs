//! CAS loops and the arbiter.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use std::time::Duration;

use super::Count;
use crate::cas::{self, Arbiter};
use crate::checker::Model;
use crate::checker::world::{reach, reach_if, settle, settle_last, sleep_for, unobserved};
use crate::sys;
use crate::sys::atomic::AtomicU8;

/// One try at adding one, with a CAS that may fail spuriously.
fn increment(word: &AtomicU8) -> Option<u8> {
    let seen = word.load(SeqCst);
    word.compare_exchange_weak(seen, seen.wrapping_add(1), Relaxed, Relaxed).ok()
}

#[test]
fn no_update_is_lost() {
    Model::threads(3).preemptions(3).faults(1).must_reach(&["spurious CAS failure"]).check(
        || AtomicU8::new(u8::MAX - 1),
        |word, thread| {
            match thread {
                0 => cas::retry(|| increment(word)),
                _ => cas::update(word, Relaxed, Relaxed, |value| value.wrapping_add(1)),
            };
        },
        |word| assert_eq!(word.load(Relaxed), 1),
    );
}

#[test]
fn update_keeps_the_orderings_that_it_is_given() {
    Model::threads(2).must_reach(&["saw the other"]).check(
        || (AtomicU8::new(0), [(); 2].map(|()| Count::default())),
        |(arrivals, notes), thread| {
            notes[thread].add();
            if cas::update(arrivals, AcqRel, Acquire, |count| count + 1) == 1 {
                assert_eq!(notes[1 - thread].get(), 1);
                reach("saw the other");
            }
        },
        |_| (),
    );
}

/// The victim updates once, and gives its first `forfeits` attempts away to save
/// preemptions. Each rival updates for as long as that spoils the
/// victim's attempts, and never loses itself, so it takes no ticket.
fn victim_attempts(model: Model, threads: u32, forfeits: u32) {
    // The documented bound needs a patience of one attempt for each thread.
    let (patience, bound) = (threads, threads + threads);
    model.must_reach(&["the bound"]).check(
        move || (Arbiter::with_patience(patience), AtomicU8::new(0), Cell::new(0)),
        move |(arbiter, word, attempts), thread| {
            if thread == 0 {
                arbiter.run(|| {
                    attempts.update(|count| count + 1);
                    (attempts.get() > forfeits).then(|| increment(word))?
                });
                return;
            }
            let mut spoiled = None;
            while spoiled.replace(attempts.get()) != Some(attempts.get()) && attempts.get() <= bound
            {
                arbiter.run(|| Some(word.fetch_add(1, Relaxed)));
            }
        },
        move |(_, _, attempts)| {
            assert!(attempts.get() <= bound, "starved: more than {bound} attempts");
            reach_if(attempts.get() == bound, "the bound");
        },
    );
}

#[test]
fn the_head_loses_at_most_once_to_each_other_thread() {
    victim_attempts(Model::threads(2).timely(), 2, 0);
    victim_attempts(Model::threads(3).preemptions(5).timely(), 3, 3);
}

/// Every thread gives away as many attempts as earn it a ticket, `rounds` times over.
/// The victim's attempts are spoiled only by the others' successes, which may come
/// from their attempts with priority, from before they queue, or from standing aside for too long.
fn attempts_among_ticket_holders(model: Model, threads: u32, rounds: u32) {
    let (patience, bound) = (threads, threads + threads);
    model.check(
        move || (Arbiter::with_patience(patience), AtomicU8::new(0)),
        move |(arbiter, word), thread| {
            // A rival's last call succeeds at once, so it may be under way as the head takes priority.
            let calls = if thread == 0 { 1 } else { rounds + 1 };
            for call in 0..calls {
                let (forfeits, mut attempts) = (if call < rounds { patience } else { 0 }, 0);
                arbiter.run(|| {
                    attempts += 1;
                    assert!(attempts <= bound, "starved: more than {bound} attempts");
                    let queues_next = attempts == forfeits && arbiter.has_priority();
                    reach_if(queues_next, "queued behind a head");
                    (attempts > forfeits).then(|| increment(word))?
                });
                reach_if(attempts == bound, "the bound");
            }
        },
        |(arbiter, _)| assert!(!arbiter.has_priority()),
    );
}

#[test]
fn the_bound_holds_against_rivals_that_take_tickets() {
    let paths = &["the bound", "queued behind a head"];
    attempts_among_ticket_holders(
        Model::threads(2).preemptions(5).timely().must_reach(paths),
        2,
        2,
    );
    let paths = &paths[1..];
    attempts_among_ticket_holders(
        Model::threads(3).preemptions(2).timely().must_reach(paths),
        3,
        1,
    );
}

/// Thread 0 makes attempts that take `length(attempt)`, and the rival, which runs
/// meanwhile, succeeds whenever it does not stand aside.
fn slow_attempts(length: fn(u32) -> Duration, bound: u32) {
    Model::threads(2).preemptions(0).punctual().must_reach(&["the bound"]).check(
        || (Arbiter::with_patience(2), AtomicU8::new(0), Cell::new(false)),
        move |(arbiter, word, is_done), thread| {
            if thread == 1 {
                while !is_done.get() {
                    arbiter.run(|| Some(word.fetch_add(1, Relaxed)));
                    sleep_for(Duration::from_millis(1));
                }
                return;
            }
            let mut attempts = 0;
            arbiter.run(|| {
                attempts += 1;
                assert!(attempts <= bound, "starved: more than {bound} attempts");
                let seen = word.load(SeqCst);
                sleep_for(length(attempts));
                word.compare_exchange(seen, seen.wrapping_add(1), Relaxed, Relaxed).ok()
            });
            reach_if(attempts == bound, "the bound");
            is_done.set(true);
        },
        |_| (),
    );
}

#[test]
fn a_slow_attempt_gets_a_lease_to_match() {
    slow_attempts(|_| Duration::from_millis(20), 3);
    // Its first lease is too short, so it queues again at once.
    slow_attempts(|attempt| Duration::from_millis(if attempt < 3 { 1 } else { 20 }), 4);
}

/// Fails `failures` times before it tries in earnest.
fn escalate(arbiter: &Arbiter, word: &AtomicU8, failures: u32) {
    let mut attempts = 0..;
    arbiter.run(|| attempts.next().filter(|&made| made >= failures).and_then(|_| increment(word)));
}

#[test]
fn heads_take_turns_and_lose_no_update() {
    let check = |model: Model, threads| {
        model.check(
            || (Arbiter::with_patience(1), AtomicU8::new(0)),
            |(arbiter, word), _| escalate(arbiter, word, 1),
            move |(arbiter, word)| {
                assert_eq!(word.load(Relaxed), threads);
                assert!(!arbiter.has_priority());
            },
        );
    };
    let paths = &["nap", "spurious CAS failure"];
    check(Model::threads(2).preemptions(2).faults(1).must_reach(paths), 2);
    check(Model::threads(3).preemptions(2).must_reach(&["nap"]), 3);
}

#[test]
fn a_head_begins_as_soon_as_the_last_one_leaves_and_in_order() {
    Model::threads(3).preemptions(1).timely().must_reach(&["yield"]).check(
        || (Arbiter::with_patience(1), Cell::new(0), sys::now()),
        |(arbiter, served, start), thread| {
            let mut attempts = 0;
            arbiter.run(|| {
                attempts += 1;
                match (attempts, thread) {
                    (1, _) => settle(),
                    (_, 0 | 1) => settle_last(),
                    _ => {}
                }
                assert!(attempts == 1 || unobserved(|| arbiter.has_priority()), "it is not head");
                (attempts > 1).then(|| assert_eq!(served.replace(thread + 1), thread))
            });
            assert!(sys::now() - *start < Duration::from_millis(1), "it waited for a timeout");
        },
        |_| (),
    );
}

#[test]
fn a_thread_frozen_anywhere_delays_the_others_once() {
    let paths = &["frozen", "delayed", "frozen with priority"];
    Model::threads(2).preemptions(0).freezes(0).must_reach(paths).check(
        || (Arbiter::with_patience(1), AtomicU8::new(0)),
        |(arbiter, word), thread| {
            if thread == 0 {
                return escalate(arbiter, word, 1);
            }
            settle();
            reach_if(unobserved(|| arbiter.has_priority()), "frozen with priority");
            let time_call = |failures| {
                let start = sys::now();
                escalate(arbiter, word, failures);
                sys::now() - start
            };
            let mut delays = [0, 1, 1].map(time_call);
            delays.sort();
            assert!(delays[2] < Duration::from_millis(4), "delayed by {delays:?}");
            assert!(delays[1] < Duration::from_micros(100), "delayed twice: {delays:?}");
            reach_if(delays[2] >= Duration::from_millis(3), "delayed");
        },
        |(_, word)| assert_eq!(word.load(Relaxed), 4),
    );
}
