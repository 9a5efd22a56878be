//! Progress of the mutex.
//!
//! Any finite load ends, even on an unfair lock. So here the rivals keep going
//! until the victim is served or the documented bound is broken, and each model
//! also demands an execution that reaches the bound.

use std::cell::Cell;
use std::time::Duration;

use super::{Count, Tiny, final_count, has_tickets, held};
use crate::checker::world::{
    TIMEOUT, advance_clock, lost_races, reach, reach_if, settle, sleep_for, unobserved,
};
use crate::checker::{Advising, Model};
use crate::mutex::Lock;
use crate::tuned::{Fifo, Mutex, Policy};

const VICTIM: usize = 0;

/// Rivals lock for as long as the victim has a ticket. `bound` is how many times
/// they may get the lock meanwhile.
pub(super) fn overtaking<P: Policy + 'static>(model: Model, bound: u32, timed: bool) {
    model.must_reach(&["the bound"]).check(
        || (Mutex::<Count, P>::default(), Cell::new(0)),
        move |(mutex, overtakes), thread| {
            if thread == VICTIM {
                // A deadline so far off that only fairness can end the wait.
                let guard =
                    if timed { mutex.try_lock_for(TIMEOUT * 1000) } else { Some(mutex.lock()) };
                return guard.expect("the victim timed out").add();
            }
            mutex.lock().add();
            // Rivals only try, so that any ticket is the victim's.
            while has_tickets(mutex) && overtakes.get() <= bound {
                let Some(guard) = mutex.try_lock() else { break };
                overtakes.set(overtakes.get() + u32::from(has_tickets(mutex)));
                guard.add();
            }
        },
        move |(_, overtakes)| {
            assert!(overtakes.get() <= bound, "starved: overtaken more than {bound} times");
            reach_if(overtakes.get() == bound, "the bound");
        },
    );
}

#[test]
fn the_head_is_overtaken_at_most_overtakes_plus_one_times() {
    overtaking::<Tiny<1>>(Model::threads(2).preemptions(5), 2, false);
    overtaking::<Tiny<2>>(Model::threads(2).preemptions(3).faults(1), 3, false);
    overtaking::<Tiny<1>>(
        Model::threads(2).preemptions(2).advising(Advising::AsShipped(1)),
        2,
        false,
    );
}

#[test]
fn a_timed_waiter_has_the_same_bound() {
    overtaking::<Tiny<1>>(Model::threads(2).preemptions(4), 2, true);
}

#[test]
fn nobody_overtakes_a_fifo_ticket() {
    Model::threads(2).preemptions(4).must_reach(&["came later"]).check(
        Mutex::<Count, Fifo>::default,
        |mutex, thread| {
            mutex.lock().add();
            if thread != VICTIM && has_tickets(mutex) {
                assert_eq!(mutex.lock().get(), 2, "a call that began after the ticket overtook it");
                reach("came later");
            }
        },
        |_| (),
    );
}

/// The lock is held while `waiters` threads queue. Then the holder relocks
/// until they are all served or it has done so too often.
fn relocking<P: Policy + 'static>(model: Model, waiters: usize, bound: u32) {
    model.must_reach(&["the bound"]).check(
        held::<P>,
        move |mutex, thread| {
            settle();
            if thread < waiters {
                return mutex.lock().add();
            }
            // SAFETY: the setup forgot a guard.
            unsafe { mutex.force_unlock(Default::default()) };
            let mut overtakes = 0;
            loop {
                // Behind one waiter, queueing adds nothing that other models lack.
                let guard = if waiters > 1 { Some(mutex.lock()) } else { mutex.try_lock() };
                let Some(guard) = guard.filter(|served| (served.get() as usize) < waiters) else {
                    break reach_if(overtakes == bound, "the bound");
                };
                drop(guard);
                overtakes += 1;
                assert!(overtakes <= bound, "starved: overtaken more than {bound} times");
            }
        },
        |_| (),
    );
}

#[test]
fn exhaustively_a_sleeping_head_is_overtaken_at_most_overtakes_times() {
    relocking::<Tiny<1>>(Model::threads(2), 1, 1);
}

#[test]
fn the_second_ticket_waits_two_turns_at_most() {
    // Both were drawn before the unlock, so there is no "plus one".
    relocking::<Tiny<1>>(Model::threads(3).preemptions(2), 2, 2);
}

/// If the victim has a ticket before the rival's first unlock, the rival comes back
/// through `relock` until the victim is served or `relock` gives up.
fn against_a_racer<const OVERTAKES: u16>(
    mutex: &Mutex<Count, Tiny<OVERTAKES>>,
    thread: usize,
    relock: fn(&Lock<Tiny<OVERTAKES>>) -> bool,
) {
    // SAFETY: the setup forgot a guard, which is the rival's, and each guard made
    // below follows a call that took the lock.
    let (lock, guard) =
        unsafe { (&mutex.raw().0, || mutex.make_guard_unchecked(Default::default())) };
    if thread == VICTIM {
        lock.lock_in_queue(false, None);
        return guard().add();
    }
    let mut held = guard();
    if !lock.has_tickets() {
        return;
    }
    for overtakes in 0.. {
        assert!(overtakes <= OVERTAKES, "starved: overtaken more than {OVERTAKES} times");
        // Time passes in each section, so a head that is watching soon decides.
        advance_clock(Duration::from_micros(200));
        drop(held);
        reach_if(unobserved(|| lock.is_reserved()), "raced for a reserved lock");
        match relock(lock).then(guard).filter(|served| served.get() == 0) {
            Some(again) => held = again,
            None => return reach_if(overtakes == OVERTAKES, "the bound"),
        }
    }
}

/// All of `lock` that comes before a ticket.
fn race<P: Policy>(lock: &Lock<P>) -> bool {
    lock.try_lock() || lock.race(None)
}

/// How many kinds of advice there are.
const KINDS: usize = 5;

#[test]
fn a_racer_cannot_take_a_reservation() {
    let model = Model::threads(2).preemptions(1).advising(Advising::Anything(1));
    model.must_reach(&["the bound", "raced for a reserved lock"]).check(
        held,
        |mutex, thread| against_a_racer::<1>(mutex, thread, race),
        |_| (),
    );
}

#[test]
fn the_bound_holds_against_a_rival_that_races_and_queues_whatever_the_advice() {
    let lock = |lock: &Lock<_>| lock.try_lock() || lock.lock_contended(false, None);
    let stubborn = (0..KINDS).map(Advising::Always);
    for advising in stubborn.chain([Advising::AsShipped(u32::MAX), Advising::Anything(u32::MAX)]) {
        let model = Model::threads(2).advising(advising);
        model.must_reach(&["the bound", "raced for a reserved lock"]).sample(
            held,
            move |mutex, thread| against_a_racer::<2>(mutex, thread, lock),
            |_| (),
        );
    }
}

struct TimeOnly;

impl Policy for TimeOnly {
    const OVERTAKES: Option<u16> = None;
    const TURN: Option<Duration> = Some(Duration::from_micros(500));
}

/// If the victim draws a ticket during the rival's first section, the rival relocks
/// until it is refused. `section` gets the number of overtakes so far.
fn timed_turn(model: Model, section: fn(u32), bound: u32) {
    model.must_reach(&["the bound"]).check(
        held::<TimeOnly>,
        move |mutex, thread| {
            if thread == VICTIM {
                return mutex.lock().add();
            }
            // SAFETY: the setup forgot a guard, which this stands for.
            let mut guard = unsafe { mutex.make_guard_unchecked(Default::default()) };
            // SAFETY: this only reads.
            if !unsafe { mutex.raw() }.0.has_tickets() {
                return;
            }
            for overtakes in 0.. {
                assert!(overtakes <= bound, "starved: overtaken more than {bound} times");
                section(overtakes);
                drop(guard);
                match mutex.try_lock().filter(|served| served.get() == 0) {
                    Some(again) => guard = again,
                    None => return reach_if(overtakes == bound, "the bound"),
                }
            }
        },
        |mutex| assert_eq!(final_count(mutex), 1),
    );
}

#[test]
fn the_holder_ends_a_turn_in_time_although_the_head_never_runs() {
    // The advice is for an endless turn. The clock is read at unlocks 1, 2, 3 and 5: at 150, 300, 450 and 750 µs.
    timed_turn(Model::threads(2).preemptions(2), |_| advance_clock(Duration::from_micros(150)), 4);
    timed_turn(Model::threads(2).preemptions(3), |_| advance_clock(Duration::from_micros(500)), 0);
}

/// The holder would not read the clock again until the ninth unlock.
fn section_that_grows_long(overtakes: u32) {
    if overtakes >= 5 {
        advance_clock(TIMEOUT);
        settle();
    }
}

#[test]
fn the_head_ends_a_turn_when_sections_suddenly_grow_long() {
    timed_turn(Model::threads(2).preemptions(2), section_that_grows_long, 6);
}

#[test]
fn the_head_ends_a_turn_that_has_run_out_with_one_preemption() {
    timed_turn(Model::threads(2).preemptions(1), section_that_grows_long, 6);
}

#[test]
fn a_head_that_times_out_does_not_renew_the_turn() {
    Model::threads(3).preemptions(1).must_reach(&["sleep"]).check(
        held::<TimeOnly>,
        |mutex, thread| {
            settle();
            match thread {
                0 => assert!(mutex.try_lock_for(Duration::from_micros(300)).is_none()),
                1 => mutex.lock().add(),
                _ => {
                    // The first head leaves within its turn, which ends while the second sleeps.
                    sleep_for(Duration::from_micros(550));
                    // SAFETY: the setup forgot a guard.
                    unsafe { mutex.force_unlock(Default::default()) };
                    assert_eq!(mutex.lock().get(), 1, "the turn was over");
                }
            }
        },
        |_| (),
    );
}

#[test]
fn a_turn_of_one_lock_does_not_lengthen_a_turn_of_another() {
    Model::threads(3).preemptions(0).must_reach(&["sleep"]).check(
        || [held::<TimeOnly>(), held()],
        |mutexes, thread| {
            settle();
            if let Some(mutex) = mutexes.get(thread) {
                // The second lock's turn begins as the first one's ends.
                advance_clock(Duration::from_micros(500) * thread as u32);
                return mutex.lock().add();
            }
            // SAFETY: the setup forgot both guards.
            mutexes.iter().rev().for_each(|it| unsafe { it.force_unlock(Default::default()) });
            assert!(mutexes[0].is_locked() && !mutexes[1].is_locked());
        },
        |_| (),
    );
}

#[test]
fn a_thread_stops_racing_after_retries_losses() {
    const BOUND: u32 = <Tiny>::RETRIES;
    Model::threads(2)
        .preemptions(6)
        .advising(Advising::AsShipped(3))
        .must_reach(&["the bound"])
        .check(
            || (Mutex::<Count, Tiny>::default(), Cell::new(false)),
            |(mutex, is_done), thread| {
                if thread == VICTIM {
                    crate::wait::note_contention(); // Only a constant caller goes on to yield.
                    // SAFETY: if it wins, the lock stays held and the rival only tries it.
                    unsafe { mutex.raw() }.0.race(None);
                    assert!(lost_races(VICTIM) <= BOUND, "starved: it went on racing");
                    reach_if(lost_races(VICTIM) == BOUND, "the bound");
                    return is_done.set(true);
                }
                for _ in (0..=BOUND).take_while(|&round| round == 0 || !is_done.get()) {
                    drop(mutex.try_lock());
                }
            },
            |_| (),
        );
}
