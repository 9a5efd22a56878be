//! What is built on the async locks' protocol: the condition variable, upgrades, timeouts and
//! shrinking. In each, a wait is dropped after any number of polls.

use std::cell::Cell;
use std::pin::pin;
use std::task::Poll;

use super::future::{assert_idle_with, empty, poll, queued};
use super::{Count, Tiny, block_on};
use crate::checker::Model;
use crate::checker::world::{TIMEOUT, expire_timeouts, reach, reach_if};
use crate::future::{Condvar, Mutex, RwLock, RwLockUpgradableReadGuard as Upgradable};

/// Polls `future` up to `polls` times, and then drops it.
fn try_polling<F: Future>(future: F, polls: usize) -> Option<F::Output> {
    let mut future = pin!(future);
    let ready = |poll| if let Poll::Ready(output) = poll { Some(output) } else { None };
    let output = (0..polls).find_map(|_| ready(poll(future.as_mut())));
    reach(if output.is_some() { "finished" } else { "dropped" });
    output
}

#[test]
fn a_condvar_loses_no_notification() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        || (Mutex::with_policy::<Tiny>(Count::default()), Condvar::new()),
        |(mutex, condvar), thread| {
            if thread == 0 {
                return drop(block_on(
                    condvar.wait_while(mutex.blocking_lock(), |it| it.get() == 0),
                ));
            }
            mutex.blocking_lock().add();
            condvar.notify_one();
        },
        |(_, condvar)| assert!(!condvar.notify_one()),
    );
}

#[test]
fn a_condvar_wait_that_finishes_passes_nothing_on() {
    Model::threads(1).check(
        || (Mutex::new(()), Condvar::new()),
        |(mutex, condvar), _| {
            let wait = || Box::pin(async { drop(condvar.wait(mutex.lock().await).await) });
            let mut waits = [wait(), wait()];
            for expected in [[false, false], [true, false]] {
                assert_eq!(waits.each_mut().map(|it| poll(it.as_mut()).is_ready()), expected);
                assert!(condvar.notify_one());
            }
        },
        |_| (),
    );
}

#[test]
fn a_condvar_wait_that_is_dropped_at_any_step_leaves_the_item_to_the_next() {
    for polls in 1..=3 {
        Model::threads(3).preemptions(1).must_reach(&["dropped", "sleep"]).check(
            || (Mutex::with_policy::<Tiny>(Count::default()), Condvar::new()),
            move |(mutex, condvar), thread| {
                let wait = || condvar.wait_while(mutex.blocking_lock(), |it| it.get() == 0);
                match thread {
                    // If it finishes, it may have used the notification.
                    0 => _ = try_polling(wait(), polls).map(|_| condvar.notify_one()),
                    1 => drop(block_on(wait())),
                    _ => {
                        let count = mutex.blocking_lock();
                        count.add();
                        condvar.notify_one();
                    }
                }
            },
            |(mutex, condvar)| assert!(mutex.try_lock().is_ok() && !condvar.notify_one()),
        );
    }
}

fn assert_free(lock: &RwLock<Count>, writes: u32) {
    let upgradable = lock.try_upgradable_read().expect("it was left held");
    assert_eq!(Upgradable::try_upgrade(upgradable).ok().map(|it| it.get()), Some(writes));
}

async fn add_by_upgrade(lock: &RwLock<Count>) {
    let reading = lock.upgradable_read().await;
    let (seen, writing) = (reading.get(), Upgradable::upgrade(reading).await);
    assert_eq!(writing.get(), seen, "a writer came in between");
    writing.add();
}

#[test]
fn no_writer_or_second_upgrader_comes_before_an_upgrade() {
    for rival_upgrades in [false, true] {
        Model::threads(3).preemptions(1).must_reach(&["sleep"]).check(
            || RwLock::with_policy::<Tiny>(Count::default()),
            move |lock, thread| match thread {
                0 => assert!(lock.blocking_read().get() <= 2),
                1 if !rival_upgrades => block_on(lock.write()).add(),
                _ => block_on(add_by_upgrade(lock)),
            },
            |lock| assert_free(lock, 2),
        );
    }
}

#[test]
fn a_try_to_upgrade_is_ordered_after_the_last_reader() {
    Model::threads(2).preemptions(3).must_reach(&["upgraded", "refused"]).check(
        || RwLock::new(Count::default()),
        |lock, thread| match thread {
            0 => _ = lock.blocking_read().get(),
            _ => {
                let writing = Upgradable::try_upgrade(lock.blocking_upgradable_read());
                reach(writing.map_or("refused", |count| (count.add(), "upgraded").1));
            }
        },
        |_| (),
    );
}

#[test]
fn an_upgrade_that_is_dropped_at_any_step_strands_nobody() {
    for (leaves_first, polls_after) in [(false, 0), (true, 0), (true, 1)] {
        let outcome = if polls_after == 0 { &["dropped"] } else { &["finished"] };
        Model::threads(3).preemptions(1).must_reach(outcome).check(
            || (RwLock::with_policy::<Tiny>(Count::default()), Cell::new(1)),
            move |(lock, writes), thread| match thread {
                0 => {
                    // This reader keeps the upgrade waiting.
                    let mut reading = Some(lock.blocking_read());
                    let mut upgrade = Box::pin(add_by_upgrade(lock));
                    assert!(poll(upgrade.as_mut()).is_pending());
                    reading.take_if(|_| leaves_first);
                    try_polling(upgrade, polls_after).inspect(|()| writes.set(2));
                }
                1 => block_on(lock.write()).add(),
                _ => _ = lock.blocking_upgradable_read().get(),
            },
            |(lock, writes)| assert_free(lock, writes.get()),
        );
    }
}

#[test]
fn upgrades_cannot_starve_the_writer_that_they_displace() {
    Model::threads(1).check(
        || RwLock::with_policy::<Tiny<2>>(Count::default()),
        |lock, _| {
            let (upgradable, reader) = (lock.blocking_upgradable_read(), lock.blocking_read());
            let (mut writer, mut upgrade) =
                (pin!(lock.write()), pin!(Upgradable::upgrade(upgradable)));
            assert!(poll(writer.as_mut()).is_pending() && poll(upgrade.as_mut()).is_pending());
            drop(reader);
            assert!(lock.try_read().is_err() && poll(upgrade).is_ready());
            assert!(lock.try_upgradable_read().is_err() && poll(writer).is_ready());
        },
        |lock| assert_free(lock, 0),
    );
}

#[test]
fn a_reader_that_an_upgrade_displaces_after_an_offer_is_woken_again() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        || RwLock::with_max_readers(Count::default(), 3),
        |lock, thread| {
            if thread == 0 {
                return assert!(block_on(lock.read()).get() <= 1);
            }
            let upgradable = lock.blocking_upgradable_read();
            let [first, second] = [(); 2].map(|()| lock.try_read());
            let mut upgrade = pin!(Upgradable::upgrade(upgradable));
            drop(first);
            let early = poll(upgrade.as_mut());
            drop(second);
            if let Poll::Ready(count) = early { count } else { block_on(upgrade) }.add();
        },
        |lock| assert_free(lock, 1),
    );
}

#[test]
fn a_thread_that_times_out_at_any_step_strands_nobody() {
    Model::threads(3).preemptions(1).must_reach(&["timed out", "served"]).check(
        empty::<Tiny>,
        |semaphore, thread| match thread {
            0 => reach(semaphore.acquire().block_for(TIMEOUT).map_or("timed out", |_| "served")),
            1 => drop(block_on(semaphore.acquire())),
            _ => {
                expire_timeouts();
                semaphore.add_permits(1);
            }
        },
        |semaphore| assert_idle_with(semaphore, 1),
    );
}

#[test]
fn shrinking_loses_no_permit_and_no_wake_up_whenever_the_head_is_dropped() {
    for polls in 0..=2 {
        Model::threads(3).preemptions(1).must_reach(&["dropped", "sleep"]).check(
            || {
                let semaphore = empty::<Tiny>();
                (queued(&semaphore, 1), semaphore)
            },
            move |(head, semaphore), thread| match thread {
                0 => {
                    let has_kept_permit = try_polling(head.take().unwrap(), polls).is_some();
                    reach_if(has_kept_permit, "served");
                    semaphore.add_permits(has_kept_permit.into());
                }
                1 => drop(block_on(semaphore.acquire())),
                _ => {
                    semaphore.add_permits(1);
                    semaphore.shrink(2);
                    semaphore.add_permits(2);
                }
            },
            |(_, semaphore)| assert_idle_with(semaphore, 1),
        );
    }
}
