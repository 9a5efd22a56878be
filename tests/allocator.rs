//! The locks inside a global allocator.

#![cfg(all(target_os = "linux", not(breakstep_portable)))]

#[macro_use]
mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use breakstep::tuned::{Condvar, Mutex, Policy};
use common::*;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Locked(breakstep::Mutex<u64>);

#[global_allocator]
static ALLOCATOR: Locked = Locked(breakstep::Mutex::new(0));

// SAFETY: it forwards to `System`.
unsafe impl GlobalAlloc for Locked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_INSIDE.replace(true) {
            std::process::abort(); // The lock allocated.
        }
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        let mut total = self.0.lock();
        *total += 1;
        if total.is_multiple_of(512) {
            std::thread::sleep(Duration::from_micros(50)); // The others queue.
        }
        drop(total);
        IS_INSIDE.set(false);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_contended_lock_guards_the_allocator() {
    #[cfg(feature = "profile")]
    breakstep::profile::start().unwrap();
    let before = *ALLOCATOR.0.lock();
    on_threads(16, |_| (0..10_000).for_each(|item| drop(std::hint::black_box(Box::new(item)))));
    assert!(*ALLOCATOR.0.lock() - before >= 160_000);
    #[cfg(feature = "stats")]
    assert!(breakstep::stats::snapshot().sites.iter().any(|site| {
        site.location.is_some_and(|at| at.file() == file!() && at.line() < line!())
            && site.tickets > 0
    }));
    #[cfg(feature = "profile")]
    assert_ne!(breakstep::profile::snapshot().stacks, []);
    #[cfg(feature = "deadlock_detection")]
    on_threads(8, |_| {
        (0..200).for_each(|_| assert!(breakstep::deadlock::check_deadlock().is_empty()))
    });
}

for_each_policy!(waiting_allocates_nothing);

fn waiting_allocates_nothing<P: Policy>() {
    let (mutex, condvar) = (Mutex::<_, P>::new(()), Condvar::new());
    let allocations = on_threads(12, |_| {
        let before = ALLOCATIONS.get();
        for _ in 0..100 {
            drop(mutex.try_lock_for(Duration::from_micros(30)));
            let mut held = mutex.lock();
            condvar.wait_for(&mut held, Duration::from_micros(100));
            condvar.notify_all();
            std::thread::sleep(Duration::from_micros(1));
        }
        ALLOCATIONS.get() - before
    });
    assert_eq!(allocations, [0; 12]);
}

#[test]
fn reading_and_writing_allocate_nothing() {
    let lock = breakstep::RwLock::new(());
    let allocations = on_threads(12, |thread| {
        let before = ALLOCATIONS.get();
        for round in thread..thread + 500 {
            let _guard = if round % 100 == 0 { Ok(lock.write()) } else { Err(lock.read()) };
            std::thread::sleep(Duration::from_micros(1));
        }
        ALLOCATIONS.get() - before
    });
    assert_eq!(allocations, [0; 12]);
}

#[test]
fn combining_allocates_nothing() {
    let combiner = breakstep::combine::Combiner::new(());
    let allocations = on_threads(12, |_| {
        let before = ALLOCATIONS.get();
        (0..100).for_each(|_| combiner.apply(|()| std::thread::sleep(Duration::from_micros(1))));
        ALLOCATIONS.get() - before
    });
    assert_eq!(allocations, [0; 12]);
}

#[test]
fn a_retry_that_succeeds_at_once_allocates_nothing() {
    use breakstep::retry::{Budget, Retry, Schedule};
    let (budget, before) = (Budget::default(), ALLOCATIONS.get());
    let retry = Retry::new(Schedule::new(FOREVER, FOREVER).deadline(FOREVER)).budget(&budget);
    assert_eq!(retry.run(|| Ok::<_, ()>(1), |()| true), Ok(1));
    let run = std::pin::pin!(retry.run_tokio(|| async { Ok::<_, ()>(2) }, |()| true));
    assert_eq!(
        run.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())),
        Ok(2).into()
    );
    let retry = retry.clone().timeout(FOREVER, || ());
    let call = std::pin::pin!(retry.call_tokio(async || Ok(3), |()| true));
    assert_eq!(
        call.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())),
        Ok(3).into()
    );
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn waiting_for_an_async_lock_allocates_nothing() {
    let lock = breakstep::future::RwLock::new(());
    let allocations = on_threads(12, |thread| {
        smol::future::block_on(async {}); // The executor allocates on first use.
        let before = ALLOCATIONS.get();
        for _ in 0..50 {
            let _guard = if thread % 2 == 0 {
                smol::future::block_on(lock.write())
            } else {
                lock.blocking_write()
            };
            std::thread::sleep(Duration::from_micros(20));
        }
        ALLOCATIONS.get() - before
    });
    assert_eq!(allocations, [0; 12]);
}

#[test]
fn waiting_on_an_event_count_allocates_nothing() {
    let event = breakstep::EventCount::new();
    let allocations = on_threads(12, |_| {
        let before = ALLOCATIONS.get();
        for _ in 0..50 {
            event.wait_for(Duration::from_micros(100), || None::<()>);
            event.notify_all();
        }
        ALLOCATIONS.get() - before
    });
    assert_eq!(allocations, [0; 12]);
}
