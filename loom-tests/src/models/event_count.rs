//! The event count. Every condition uses `Relaxed` alone, so only its fences order anything.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};

use super::{WAKER_CHANGES, assert_last_waker_is_woken, block_on};
use crate::checker::Model;
use crate::checker::world::{TIMEOUT, expire_timeouts, reach, reach_if, settle};
use crate::event_count::EventCount;
use crate::sys::atomic::AtomicU32;

/// A count of items, which consumers wait to take.
#[derive(Default)]
struct Items {
    count: AtomicU32,
    added: EventCount,
}

impl Items {
    fn add(&self) {
        self.count.fetch_add(1, Relaxed);
        self.added.notify_one();
    }

    fn take(&self) -> Option<()> {
        crate::cas::try_update(&self.count, Relaxed, Relaxed, |count| count.checked_sub(1)).ok()?;
        Some(())
    }

    fn assert_drained(&self) {
        assert_eq!(self.count.load(Relaxed), 0);
        assert!(!self.added.notify_one(), "a ticket was left behind");
    }
}

fn one_item(model: Model, consume: fn(&Items)) {
    model.must_reach(&["sleep"]).check(
        Items::default,
        move |items, thread| if thread == 0 { consume(items) } else { items.add() },
        Items::assert_drained,
    );
}

#[test]
fn no_wake_up_of_a_thread_is_lost() {
    let consume = |items: &Items| items.added.wait(|| items.take());
    one_item(Model::threads(2), consume);
    one_item(Model::threads(2).preemptions(3).faults(1).spinning(1), consume);
}

#[test]
fn no_wake_up_of_a_task_is_lost() {
    one_item(Model::threads(2), |items| block_on(items.added.wait_async(|| items.take())));
}

#[test]
fn two_notifications_serve_two_waiters() {
    Model::threads(3).preemptions(2).must_reach(&["sleep"]).check(
        Items::default,
        |items, thread| match thread {
            0 => items.added.wait(|| items.take()),
            1 => block_on(items.added.wait_async(|| items.take())),
            _ => (0..2).for_each(|_| items.add()),
        },
        Items::assert_drained,
    );
}

#[test]
fn notifying_all_wakes_every_waiter() {
    Model::threads(3).preemptions(2).must_reach(&["both"]).check(
        Items::default,
        |items, thread| {
            let is_open = || (items.count.load(Relaxed) > 0).then_some(());
            match thread {
                0 => items.added.wait(is_open),
                1 => block_on(items.added.wait_async(is_open)),
                _ => {
                    items.count.store(1, Relaxed);
                    reach_if(items.added.notify_all() == 2, "both");
                }
            }
        },
        |items| assert_eq!(items.added.notify_all(), 0),
    );
}

#[test]
fn a_dropped_future_passes_its_notification_on() {
    Model::threads(3).preemptions(2).must_reach(&["dropped", "sleep"]).check(
        Items::default,
        |items, thread| match thread {
            0 => {
                let wait = pin!(items.added.wait_async(|| items.take()));
                if wait.poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                    items.add();
                } else {
                    reach("dropped");
                }
            }
            1 => items.added.wait(|| items.take()),
            _ => items.add(),
        },
        Items::assert_drained,
    );
}

#[test]
fn a_waiter_that_times_out_uses_up_no_notification() {
    Model::threads(3).preemptions(2).must_reach(&["timed out", "served"]).check(
        Items::default,
        |items, thread| match thread {
            0 if items.added.wait_for(TIMEOUT, || items.take()).is_some() => {
                reach("served");
                items.add();
            }
            0 => reach("timed out"),
            1 => items.added.wait(|| items.take()),
            _ => {
                settle();
                expire_timeouts();
                items.add();
            }
        },
        Items::assert_drained,
    );
}

#[test]
fn the_latest_waker_is_woken() {
    for wakers in WAKER_CHANGES {
        Model::threads(1).check(
            Items::default,
            move |items, _| {
                let wait = items.added.wait_async(|| items.take());
                assert_last_waker_is_woken(wakers, wait, || items.add());
            },
            Items::assert_drained,
        );
    }
}

#[test]
fn a_waker_that_changes_during_a_notification_loses_no_wake_up() {
    one_item(Model::threads(2).preemptions(4), |items| {
        let mut wait = pin!(items.added.wait_async(|| items.take()));
        if wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            block_on(wait);
        }
    });
}

#[test]
fn two_event_counts_in_one_entry_of_the_table_keep_their_waiters_apart() {
    Model::threads(3).preemptions(1).must_reach(&["sleep"]).check(
        <[Items; 2]>::default,
        |both, thread| match both.get(thread) {
            Some(items) => items.added.wait(|| items.take()),
            None => both.iter().rev().for_each(Items::add),
        },
        |both| both.iter().for_each(Items::assert_drained),
    );
}
