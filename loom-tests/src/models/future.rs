//! The async locks. Each task has a thread of its own, which sleeps until its waker is called.

use std::cell::{Cell, RefCell};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{Count, Tiny, WAKER_CHANGES, assert_last_waker_is_woken, block_on};
use crate::checker::Model;
use crate::checker::world::{reach, reach_if, settle};
use crate::future::{Mutex, RwLock, Semaphore};
use crate::tuned::{Fifo, Policy};

/// Polls with a waker that does nothing.
pub(super) fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// A request that has drawn its ticket, and that nobody has polled since.
pub(super) type Queued = RefCell<Option<Pin<Box<dyn Future<Output = bool>>>>>;

/// The request keeps its permits, and returns whether it got them.
pub(super) fn queued(semaphore: &Arc<Semaphore>, wanted: u32) -> Queued {
    let request = semaphore.clone().acquire_many_owned(wanted);
    let mut request = Box::pin(async { request.await.map(|permit| permit.forget()).is_ok() });
    assert!(poll(request.as_mut()).is_pending());
    RefCell::new(Some(request))
}

pub(super) fn empty<P: Policy>() -> Arc<Semaphore> {
    Arc::new(Semaphore::with_policy::<P>(0))
}

/// Asserts that nobody waits, and that a newcomer can take exactly `permits`.
pub(super) fn assert_idle_with(semaphore: &Semaphore, permits: u32) {
    assert!(format!("{semaphore:?}").contains("tickets: 0"), "a ticket was left behind");
    assert_eq!(semaphore.available_permits(), permits as usize, "a permit was lost or made up");
    assert!(semaphore.try_acquire_many(permits).is_ok(), "it was left reserved");
}

fn exclusion<P: Policy>(model: Model, threads: u32, rounds: [u32; 3]) {
    model.must_reach(&["sleep"]).check(
        || Mutex::with_policy::<P>(Count::default()),
        move |mutex, thread| {
            for _ in 0..rounds[thread] {
                if thread == 1 { mutex.blocking_lock() } else { block_on(mutex.lock()) }.add();
            }
        },
        move |mutex| {
            assert_eq!(mutex.try_lock().unwrap().get(), rounds[..threads as usize].iter().sum());
        },
    );
}

#[test]
fn a_task_and_a_thread_exclude_and_wake_each_other() {
    exclusion::<Tiny>(Model::threads(2).preemptions(4), 2, [2, 2, 0]);
    exclusion::<Tiny>(Model::threads(2).preemptions(2).faults(1).spinning(1), 2, [2, 2, 0]);
}

#[test]
fn three_share_a_mutex() {
    exclusion::<Tiny>(Model::threads(3).preemptions(1), 3, [2, 2, 1]);
}

#[test]
fn three_share_a_strict_mutex() {
    exclusion::<Fifo>(Model::threads(3).preemptions(2), 3, [1, 1, 1]);
}

/// A rival takes one permit again and again, until the victim has its `wanted`.
fn overtaking<const OVERTAKES: u16>(wanted: u32, paths: &'static [&'static str]) {
    Model::threads(2).preemptions(3).must_reach(paths).check(
        move || {
            let semaphore = empty::<Tiny<OVERTAKES>>();
            (queued(&semaphore, wanted), semaphore, Cell::new(0))
        },
        move |(victim, semaphore, overtakes), thread| {
            if thread == 0 {
                return assert!(block_on(victim.take().unwrap()));
            }
            semaphore.add_permits(wanted as usize);
            while overtakes.get() <= OVERTAKES && semaphore.try_acquire().is_ok() {
                overtakes.set(overtakes.get() + 1);
            }
        },
        |(_, semaphore, overtakes)| {
            assert!(overtakes.get() <= OVERTAKES, "the victim starved");
            reach_if(overtakes.get() == OVERTAKES, "bound");
            reach_if(overtakes.get() < OVERTAKES, "sooner");
            assert_idle_with(semaphore, 0);
        },
    );
}

#[test]
fn the_head_is_overtaken_no_more_than_the_policy_allows() {
    overtaking::<0>(1, &["bound"]);
    overtaking::<2>(1, &["bound", "sooner"]);
}

#[test]
fn a_request_for_many_is_served_among_requests_for_one() {
    overtaking::<2>(3, &["bound", "sooner"]);
}

#[test]
fn a_request_for_many_is_overtaken_only_while_a_task_ahead_of_it_is_unpolled() {
    for drops_ahead in [false, true] {
        Model::threads(1).check(
            empty::<Tiny<3>>,
            move |semaphore, _| {
                let (mut ahead, _many) =
                    (queued(semaphore, 1).take().unwrap(), queued(semaphore, 4));
                semaphore.add_permits(3);
                assert!(semaphore.try_acquire().is_ok());
                assert!(drops_ahead || poll(ahead.as_mut()).is_ready());
                drop(ahead);
                assert!(semaphore.try_acquire().is_err());
            },
            move |semaphore| assert_idle_with(semaphore, 2 + u32::from(drops_ahead)),
        );
    }
}

#[test]
fn a_head_that_has_been_polled_is_not_overtaken_again() {
    Model::threads(1).check(
        empty::<Tiny<5>>,
        |semaphore, _| {
            let mut head = queued(semaphore, 1).take().unwrap();
            semaphore.add_permits(1);
            let overtaker = semaphore.try_acquire().unwrap();
            assert!(poll(head.as_mut()).is_pending());
            drop(overtaker);
            assert!(semaphore.try_acquire().is_err());
            assert_eq!(poll(head.as_mut()), Poll::Ready(true));
        },
        |semaphore| assert_idle_with(semaphore, 0),
    );
}

#[test]
fn overtakes_that_a_dropped_head_had_left_do_not_pass_to_the_next() {
    Model::threads(1).check(
        empty::<Tiny<2>>,
        |semaphore, _| {
            let (dropped, _next) = (queued(semaphore, 1), queued(semaphore, 1));
            semaphore.add_permits(1);
            drop((semaphore.try_acquire().unwrap(), dropped));
            assert_eq!((0..9).take_while(|_| semaphore.try_acquire().is_ok()).count(), 2);
        },
        |semaphore| assert_idle_with(semaphore, 1),
    );
}

#[test]
fn tickets_are_served_in_order() {
    Model::threads(3).preemptions(2).check(
        || {
            let semaphore = empty::<Tiny>();
            ([queued(&semaphore, 1), queued(&semaphore, 1)], semaphore, Count::default())
        },
        |(requests, semaphore, served), thread| {
            if let Some(request) = requests.get(thread) {
                assert!(block_on(request.take().unwrap()));
                assert_eq!(served.get(), thread as u32);
                served.add();
            }
            semaphore.add_permits(1);
        },
        |(_, semaphore, _)| assert_idle_with(semaphore, 1),
    );
}

/// The head is dropped at any point of a release: while it waits, once it has been offered the
/// permit, or once that has been granted. The one behind it must go on.
fn cancellation<P: Policy>(polls_again: bool) {
    Model::threads(3)
        .preemptions(if polls_again { 1 } else { 2 })
        .must_reach(&["sleep", "dropped"])
        .check(
            || {
                let semaphore = empty::<P>();
                (queued(&semaphore, 1), semaphore)
            },
            move |(head, semaphore), thread| match thread {
                0 => {
                    let mut head = head.take().unwrap();
                    if polls_again && poll(head.as_mut()).is_ready() {
                        semaphore.add_permits(1);
                    } else {
                        reach("dropped");
                    }
                }
                1 => drop(block_on(semaphore.acquire()).unwrap()),
                _ => {
                    semaphore.add_permits(1);
                    drop(semaphore.try_acquire());
                }
            },
            |(_, semaphore)| assert_idle_with(semaphore, 1),
        );
}

#[test]
fn dropping_the_head_at_any_step_strands_nobody() {
    cancellation::<Tiny>(false);
}

#[test]
fn dropping_the_head_after_another_poll_strands_nobody() {
    cancellation::<Tiny>(true);
}

#[test]
fn dropping_a_head_that_has_been_granted_its_permit_strands_nobody() {
    cancellation::<Fifo>(false);
}

#[test]
fn dropping_a_request_for_many_lets_those_behind_it_in() {
    Model::threads(3).preemptions(2).must_reach(&["sleep"]).check(
        || {
            let semaphore = empty::<Fifo>();
            ([queued(&semaphore, 2), queued(&semaphore, 1), queued(&semaphore, 1)], semaphore)
        },
        |([many, middle, last], semaphore), thread| match thread {
            0 => drop((middle.take(), many.take())),
            1 => assert!(block_on(last.take().unwrap())),
            _ => semaphore.add_permits(1),
        },
        |(_, semaphore)| assert_idle_with(semaphore, 0),
    );
}

#[test]
fn a_request_that_is_never_polled_again_keeps_only_its_own_permits() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        || {
            let semaphore = empty::<Tiny>();
            ([queued(&semaphore, 1), queued(&semaphore, 1), queued(&semaphore, 1)], semaphore)
        },
        |([_, _, last], semaphore), thread| match thread {
            0 => assert!(block_on(last.take().unwrap())),
            _ => (0..3).for_each(|_| semaphore.add_permits(1)),
        },
        |(unpolled, semaphore)| {
            unpolled.iter().for_each(|request| drop(request.take()));
            assert_idle_with(semaphore, 2);
        },
    );
}

#[test]
fn one_permit_more_than_an_unpolled_head_wants_goes_to_the_next() {
    Model::threads(1).check(
        empty::<Tiny>,
        |semaphore, _| {
            let (_unpolled, next) = (queued(semaphore, 1), queued(semaphore, 1));
            (0..2).for_each(|_| semaphore.add_permits(1));
            assert!(block_on(next.take().unwrap()));
        },
        |semaphore| assert_idle_with(semaphore, 1),
    );
}

#[test]
fn the_latest_waker_is_woken() {
    for wakers in WAKER_CHANGES {
        Model::threads(1).check(
            empty::<Tiny>,
            move |semaphore, _| {
                assert_last_waker_is_woken(wakers, semaphore.acquire(), || {
                    semaphore.add_permits(1)
                });
            },
            |semaphore| assert_idle_with(semaphore, 1),
        );
    }
}

#[test]
fn a_waker_that_changes_during_a_release_loses_no_wake_up() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        empty::<Tiny>,
        |semaphore, thread| {
            if thread == 0 {
                semaphore.add_permits(1);
                return drop(semaphore.try_acquire());
            }
            let mut request = pin!(semaphore.acquire());
            if poll(request.as_mut()).is_pending() && poll(request.as_mut()).is_pending() {
                drop(block_on(request));
            }
        },
        |semaphore| assert_idle_with(semaphore, 1),
    );
}

#[test]
fn two_semaphores_in_one_entry_of_the_table_keep_their_waiters_apart() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        || [(); 2].map(|()| empty::<Tiny>()).map(|semaphore| (queued(&semaphore, 1), semaphore)),
        |both, thread| {
            both[1 - thread].1.add_permits(1);
            assert!(block_on(both[thread].0.take().unwrap()));
        },
        |both| both.iter().for_each(|(_, semaphore)| assert_idle_with(semaphore, 0)),
    );
}

#[test]
fn forgetting_takes_only_the_permits_that_no_waiter_wants() {
    Model::threads(3).preemptions(1).must_reach(&["spare", "none"]).check(
        || {
            let semaphore = empty::<Tiny>();
            (queued(&semaphore, 1), semaphore, Cell::new(0))
        },
        |(waiter, semaphore, forgotten), thread| match thread {
            0 => assert!(block_on(waiter.take().unwrap())),
            _ => {
                semaphore.add_permits(1);
                let lost = semaphore.forget_permits(1);
                reach(if lost == 1 { "spare" } else { "none" });
                forgotten.update(|total| total + lost);
            }
        },
        |(_, semaphore, forgotten)| {
            assert_eq!(forgotten.get(), 1, "one of the two permits was spare");
            assert_idle_with(semaphore, 0);
        },
    );
}

#[test]
fn a_request_that_is_closed_before_it_returns_gives_its_permits_back() {
    Model::threads(2).preemptions(3).must_reach(&["served", "refused"]).check(
        || {
            let semaphore = empty::<Fifo>();
            (queued(&semaphore, 1), semaphore, Cell::new(false))
        },
        |(request, semaphore, is_served), thread| {
            if thread == 0 {
                semaphore.add_permits(1);
                return semaphore.close();
            }
            let was_closed = semaphore.is_closed();
            is_served.set(block_on(request.take().unwrap()));
            assert!(!(was_closed && is_served.get()), "it was served after the semaphore closed");
            reach(if is_served.get() { "served" } else { "refused" });
        },
        |(_, semaphore, is_served)| {
            assert_eq!(semaphore.available_permits(), usize::from(!is_served.get()));
        },
    );
}

#[test]
fn closing_ends_every_wait() {
    Model::threads(3).preemptions(2).must_reach(&["sleep"]).check(
        empty::<Tiny>,
        |semaphore, thread| match thread {
            0 => assert!(block_on(semaphore.acquire()).is_err()),
            1 => assert!(semaphore.blocking_acquire().is_err()),
            _ => semaphore.close(),
        },
        |semaphore| assert!(format!("{semaphore:?}").contains("tickets: 0")),
    );
}

#[test]
fn whoever_finds_it_closed_sees_what_came_before() {
    Model::threads(2).must_reach(&["closed"]).check(
        || (Semaphore::new(0), Count::default()),
        |(semaphore, before_closing), thread| {
            if thread == 0 {
                before_closing.add();
                semaphore.close();
            } else if semaphore.is_closed() {
                reach("closed");
                assert_eq!(before_closing.get(), 1);
            }
        },
        |_| (),
    );
}

#[test]
fn readers_share_and_no_writer_gets_in_at_a_downgrade() {
    Model::threads(3).preemptions(1).must_reach(&["sleep"]).check(
        || RwLock::with_policy::<Tiny>(Count::default()),
        |lock, thread| match thread {
            0 => {
                let writer = block_on(lock.write());
                writer.add();
                let written = writer.get();
                assert_eq!(writer.downgrade().get(), written);
            }
            1 => lock.blocking_write().add(),
            _ => assert!(block_on(lock.read()).get() <= 2),
        },
        |lock| assert_eq!(lock.try_write().unwrap().get(), 2),
    );
}

#[test]
fn a_downgrade_admits_the_readers_in_queue() {
    Model::threads(2).preemptions(3).must_reach(&["sleep"]).check(
        || RwLock::new(Count::default()),
        |lock, thread| {
            if thread == 0 {
                let writer = lock.blocking_write();
                writer.add();
                let _reader = writer.downgrade();
                settle();
                assert_eq!(crate::checker::world::sleepers(), 0);
            } else {
                block_on(pin!(lock.read())).get();
            }
        },
        |lock| assert!(lock.try_write().is_ok()),
    );
}

#[test]
fn a_crowd_with_long_turns_loses_no_permit() {
    Model::threads(6).spinning(1).must_reach(&["sleep"]).sample(
        || (Semaphore::new(3), Cell::new(0)),
        |(semaphore, out), thread| {
            for round in 0..4 {
                let wanted = 1 + (thread as u32 + round) % 3;
                let mut request = pin!(semaphore.acquire_many(wanted));
                let permit = match poll(request.as_mut()) {
                    Poll::Ready(permit) => permit,
                    Poll::Pending if thread % 3 == 0 => continue,
                    Poll::Pending => block_on(request),
                };
                out.set(out.get() + wanted);
                // Another thread may run during this load.
                assert!(semaphore.available_permits() <= 3 - wanted as usize && out.get() <= 3);
                out.set(out.get() - wanted);
                drop(permit);
            }
        },
        |(semaphore, _)| assert_idle_with(semaphore, 3),
    );
}
