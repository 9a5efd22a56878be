//! The rule that decides whether a thread spins and yields.

use std::cell::Cell;
use std::time::Duration;

use crate::checker::world::{advance_clock, settle};
use crate::checker::{Advising, Model};
use crate::wait::{Awaited, Spin};

fn as_shipped(threads: usize) -> Model {
    Model::threads(threads).preemptions(0).advising(Advising::AsShipped(u32::MAX))
}

/// Waits once, and returns whether it looked before it would have slept.
fn looks(spin: Spin, succeeds: bool) -> bool {
    let mut has_looked = false;
    spin.until(None, || {
        has_looked = true;
        succeeds
    });
    has_looked
}

/// How many of 1,000 waits make any look.
fn count_looking(spin: impl Fn() -> Spin, succeeds: bool) -> usize {
    (0..1_000).filter(|_| looks(spin(), succeeds)).count()
}

#[test]
fn a_thread_that_spins_or_yields_in_vain_stops_and_begins_again_once_it_pays() {
    for (nanos, yields) in [(4_000, 0), (0, 4)] {
        as_shipped(1).check(
            || (),
            move |(), _| {
                let spin = || Spin::new(Awaited::Notification, nanos, yields);
                assert!((50..150).contains(&count_looking(spin, false)));
                assert!(count_looking(spin, true) > 980);
            },
            |()| (),
        );
    }
}

#[test]
fn waits_in_vain_stop_no_other_thread_and_no_other_kind_of_wait() {
    as_shipped(2).check(
        || (),
        |(), thread| {
            let spin = |awaited| Spin::new(awaited, 4_000, 0);
            settle();
            if thread == 0 {
                assert!((0..100).any(|_| !looks(spin(Awaited::Notification), false)));
                assert!(looks(spin(Awaited::Unlock), false));
            } else {
                assert!(looks(spin(Awaited::Notification), false));
            }
        },
        |()| (),
    );
}

#[test]
fn yields_that_lose_time_slices_stop_unless_a_crowd_shares_the_loss() {
    const WAITS: usize = 10;
    for (crowd, expected) in [(1, 2), (200, WAITS)] {
        as_shipped(2).timely().check(
            || Cell::new(false),
            move |is_done, thread| {
                if thread == 0 {
                    let spin = || Spin::new(Awaited::Notification, 0, 1).among(crowd);
                    assert_eq!((0..WAITS).filter(|_| looks(spin(), true)).count(), expected);
                    return is_done.set(true);
                }
                // This thread is busy, and keeps the CPU for a time slice whenever it gets it.
                while !is_done.get() {
                    advance_clock(Duration::from_millis(3));
                    crate::sys::yield_now();
                }
            },
            |_| (),
        );
    }
}
