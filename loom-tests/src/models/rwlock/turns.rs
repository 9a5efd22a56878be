//! The writers' turn and the readers' turn.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use lock_api::RwLockWriteGuard as Writing;

use crate::checker::Model;
use crate::checker::world::{
    TIMEOUT, expire_timeouts, reach, reach_if, settle, settle_last, sleep_for, unobserved,
};
use crate::models::Count;
use crate::rwlock::RawRwLock;
use crate::sys::now;
use crate::tuned::Policy;
use crate::wait::note_contention;

const TURN: Duration = Duration::from_micros(300);

/// A turn lasts a few naps.
struct Short;

impl Policy for Short {
    const RETRIES: u32 = 0;
    const TURN: Option<Duration> = Some(TURN);
}

type RwLock = lock_api::RwLock<RawRwLock<false, Short>, Count>;
type Guard<'a> = Writing<'a, RawRwLock<false, Short>, Count>;

/// Whether it is the writers' turn, and whether it is the readers'.
fn turns(lock: &RwLock) -> (bool, bool) {
    // SAFETY: this only looks.
    let readers = unsafe { lock.raw() }.readers();
    unobserved(|| (readers.is_writers_turn(), readers.is_readers_turn()))
}

fn written() -> RwLock {
    let lock = RwLock::default();
    std::mem::forget(lock.write());
    lock
}

fn resume(lock: &RwLock) -> Guard<'_> {
    // SAFETY: each model calls this once, on a lock that is `written`.
    unsafe { lock.make_write_guard_unchecked(Default::default()) }
}

fn assert_idle(lock: &RwLock, writes: u32) {
    // SAFETY: this only looks.
    assert!(!unsafe { lock.raw() }.is_awaited() && !turns(lock).0);
    assert_eq!(lock.try_write().expect("the lock was left held").get(), writes);
}

/// Thread 0 queues as a writer, and the `readers` after it as constant ones. The last thread then
/// ends a write, which begins the writers' turn. Thread 0 ends its own write with `unlock`.
fn through_a_turn(model: Model, readers: usize, is_timed: bool, unlock: fn(Guard<'_>)) {
    let body = move |lock: &RwLock, thread| {
        settle();
        if thread == 0 {
            let count = lock.write();
            count.add();
            reach_if(turns(lock).0, "wrote in the turn");
            unlock(count);
        } else if thread <= readers {
            note_contention();
            let count = match is_timed && thread == 1 {
                true => lock.try_read_for(TIMEOUT),
                false => Some(lock.read()),
            };
            reach(count.map_or("gave up", |count| ["first", "last"][count.get() as usize]));
        } else {
            if is_timed {
                expire_timeouts();
            }
            drop(resume(lock));
        }
    };
    let (model, verify) = (model.without_alarms(), |lock: &_| assert_idle(lock, 1));
    if readers == 1 {
        model.check(written, body, verify)
    } else {
        model.sample(written, body, verify)
    }
}

#[test]
fn the_writers_turn_ends_when_no_writer_is_left_or_at_a_fair_unlock_or_a_downgrade() {
    let unlocks: [fn(Guard<'_>); 3] =
        [|it| drop(it), |it| Writing::unlock_fair(it), |it| drop(Writing::downgrade(it))];
    for unlock in unlocks {
        let paths = &["wrote in the turn", "last"];
        through_a_turn(Model::threads(3).preemptions(2).must_reach(paths), 1, false, unlock);
        through_a_turn(Model::threads(5).faults(2).must_reach(paths), 3, false, unlock);
    }
}

#[test]
fn a_reader_that_gives_up_while_it_keeps_time_strands_nobody() {
    let paths = &["wrote in the turn", "gave up"];
    through_a_turn(Model::threads(3).preemptions(2).must_reach(paths), 1, true, |it| drop(it));
    through_a_turn(Model::threads(5).must_reach(paths), 3, true, |it| drop(it));
}

#[test]
fn a_downgrade_or_a_fair_unlock_in_the_writers_turn_lets_the_readers_in_at_once() {
    for is_fair in [false, true] {
        Model::threads(3)
            .preemptions(0)
            .punctual()
            .without_alarms()
            .must_reach(&["in turn"])
            .check(
                || (written(), Cell::new(false)),
                move |(lock, has_read), thread| {
                    settle();
                    if thread == 1 {
                        note_contention();
                        let _count = lock.read();
                        return has_read.set(true);
                    } else if thread == 2 {
                        return drop(resume(lock));
                    }
                    let count = lock.write();
                    reach_if(turns(lock).0, "in turn");
                    if is_fair {
                        Writing::unlock_fair(count)
                    } else {
                        drop(Writing::downgrade(count))
                    }
                    // The reader has not run since, so it must have been handed its read lock.
                    assert!(!turns(lock).0 && lock.try_write().is_none());
                    settle_last();
                    assert!(has_read.get());
                },
                |_| (),
            );
    }
}

#[test]
fn sides_that_never_stop_take_turns_and_nobody_waits_for_long() {
    const HOLD: Duration = Duration::from_micros(30);
    const SECTIONS: usize = 40;
    let model = Model::threads(4).punctual().without_alarms();
    model.must_reach(&["writers' turn", "readers' turn"]).sample(
        || (written(), RefCell::new(Vec::new()), <[Cell<Duration>; 2]>::default()),
        |(lock, log, longest), thread| {
            let writes = thread < 2;
            sleep_for(HOLD / 4 * [4, 1, 2, 3][thread]);
            if thread == 0 {
                drop(resume(lock));
            }
            note_contention();
            while log.borrow().len() < SECTIONS {
                let start = now();
                let _guards = (writes.then(|| lock.write()), (!writes).then(|| lock.read()));
                longest[usize::from(writes)].update(|longest| longest.max(now() - start));
                reach_if(writes && turns(lock).0, "writers' turn");
                reach_if(!writes && turns(lock).1, "readers' turn");
                log.borrow_mut().push(writes);
                sleep_for(HOLD);
            }
        },
        |(lock, log, [longest_read, longest_write])| {
            // A writer may wait for the other writer's turn, and then for the readers'.
            assert!(longest_read.get() <= TURN + 4 * HOLD, "{longest_read:?}");
            assert!(longest_write.get() <= 2 * TURN + 4 * HOLD, "{longest_write:?}");
            // With no writer left, the readers end their own turn.
            (0..256).for_each(|_| drop(lock.read()));
            assert_eq!(turns(lock), (false, false));
            let log = log.borrow();
            let longest_run = |side| {
                log.chunk_by(|a, b| a == b).filter(|run| run[0] == side).map(<[_]>::len).max()
            };
            assert!(longest_run(true) >= Some(8) && longest_run(false) >= Some(8), "{log:?}");
        },
    );
}

#[test]
fn queued_writers_pass_together_between_rounds_of_long_reads() {
    const WRITERS: usize = 6;
    const READ: Duration = Duration::from_millis(5);
    Model::threads(WRITERS + 2).punctual().sample(
        || (RwLock::default(), RefCell::new(Vec::new())),
        |(lock, seen), thread| {
            if thread < WRITERS {
                sleep_for(READ / 10);
                return lock.write().add();
            }
            // The second reader comes while the first writer waits for the first reader.
            sleep_for(READ / 5 * (thread - WRITERS) as u32);
            let count = lock.read();
            seen.borrow_mut().push(count.get() as usize);
            sleep_for(READ);
        },
        // It may end the turn when the last writer has left the queue, and has yet to write.
        |(_, seen)| assert!(matches!(seen.borrow()[..], [0, writes] if writes >= WRITERS - 1)),
    );
}
