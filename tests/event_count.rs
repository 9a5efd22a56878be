//! The event count, on real threads and polled by hand.

mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use breakstep::EventCount;
use common::*;
use crossbeam_queue::ArrayQueue;

fn waiters(event: &EventCount) -> usize {
    only_number(&format!("{event:?}"))
}

#[test]
fn threads_and_tasks_pass_every_job_through_a_queue_of_one() {
    const JOBS: usize = 5_000;
    let (queue, has_room, has_jobs) = (ArrayQueue::new(1), EventCount::new(), EventCount::new());
    let sums = on_threads(8, |thread| {
        let step = |job| {
            let (awaited, notified) =
                if thread < 4 { (&has_room, &has_jobs) } else { (&has_jobs, &has_room) };
            let attempt =
                || if thread < 4 { queue.push(job).ok().map(|()| 0) } else { queue.pop() };
            let timed = || awaited.wait_for(Duration::from_micros(20), attempt);
            let popped = match thread % 4 {
                0 => smol::future::block_on(awaited.wait_async(attempt)),
                1 => std::iter::repeat_with(timed).flatten().next().unwrap(),
                _ => awaited.wait(attempt),
            };
            notified.notify_one();
            popped
        };
        (1..=JOBS).map(step).sum::<usize>()
    });
    assert_eq!(sums.iter().sum::<usize>(), 2 * JOBS * (JOBS + 1));
}

#[test]
fn a_timeout_of_zero_only_looks_and_the_longest_waits() {
    let (event, looks) = (EventCount::new(), AtomicUsize::new(0));
    let second_look = || (looks.fetch_add(1, SeqCst) > 0).then_some(());
    assert_eq!(event.wait_for(Duration::ZERO, second_look), None);
    assert_eq!(event.wait_until(Instant::now(), second_look), Some(()));
    let (start, timeout) = (Instant::now(), Duration::from_millis(3));
    assert!(event.wait_for(timeout, || None::<()>).is_none() && start.elapsed() >= timeout);
    assert_eq!(event.wait_for(Duration::MAX, || (waiters(&event) == 1).then_some(7)), Some(7));
    assert_eq!(waiters(&event), 0);
}

#[test]
fn tasks_are_woken_oldest_first_however_often_they_are_polled() {
    let (event, woken) = (EventCount::new(), Arc::new(breakstep::Mutex::new(Vec::new())));
    let mut tasks = [0, 1, 2, 3].map(|_| Some(Box::pin(event.wait_async(|| None::<()>))));
    for task in [0, 1, 2, 3, 1, 0] {
        let woken = woken.clone();
        let waker = waker_fn::waker_fn(move || woken.lock().push(task));
        let future = tasks[task].as_mut().unwrap().as_mut();
        assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
    }
    assert!(event.notify_one());
    tasks[0] = None;
    assert_eq!(*woken.lock(), [0, 1]);
    assert_eq!((event.notify_all(), event.notify_one()), (2, false));
    assert_eq!(*woken.lock(), [0, 1, 2, 3]);
}

#[test]
fn a_condition_that_panics_leaves_no_ticket() {
    let event = EventCount::new();
    let condition = || (waiters(&event) == 1).then(|| panic!("a bad condition"));
    assert!(catch_unwind(AssertUnwindSafe(|| event.wait::<()>(condition))).is_err());
    assert_eq!(waiters(&event), 0);
}

#[test]
fn a_leaked_future_takes_no_notification_from_a_new_event_count_at_its_address() {
    let mut event = EventCount::new();
    for _ in 0..3 {
        let mut wait = Box::pin(event.wait_async(|| None::<()>));
        assert!(wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert!(event.notify_one());
        assert!(wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(waiters(&event), 1);
        std::mem::forget(wait);
        event = EventCount::new();
    }
}

#[test]
fn an_event_count_that_is_moved_inherits_no_leaked_future_of_another() {
    let mut events = Vec::from([EventCount::new(), EventCount::new()]);
    for event in [0, 0, 0, 1] {
        let mut wait = Box::pin(events[event].wait_async(|| None::<()>));
        assert!(wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        std::mem::forget(wait);
    }
    events.remove(0);
    assert_eq!(events[0].notify_all(), 0);
}

#[test]
fn the_future_can_move_between_threads() {
    static EVENT: EventCount = EventCount::new();
    assert_eq!(smol::block_on(smol::spawn(EVENT.wait_async(|| Some(1)))), 1);
}
