//! What must hold in every execution. `docs/guarantees.md` maps claims to models.

mod around;
mod calls;
mod cas;
mod condvar;
mod controls;
mod costs;
mod crowds;
mod event_count;
mod future;
mod future_extras;
mod mutex;
mod progress;
mod rwlock;
mod sleep_scale;
mod ticket;
mod wait;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use crate::sys::UnsafeCell;
use crate::tuned::{Mutex, Policy};
use crate::wait::Signal;

/// The longest that a store has been seen to wait in a CPU's store buffer, with room to spare.
const STORE_LAG: Duration = Duration::from_micros(8);

/// Bounds small enough for a model to reach.
struct Tiny<const OVERTAKES: u16 = 1>;

impl<const OVERTAKES: u16> Policy for Tiny<OVERTAKES> {
    const RETRIES: u32 = 1;
    const OVERTAKES: Option<u16> = Some(OVERTAKES);
    const TURN: Option<Duration> = None;
}

/// A count that loom checks for races: it shows exclusion and visibility at once.
struct Count(UnsafeCell<u32>);

impl Default for Count {
    fn default() -> Self {
        // loom takes the first access for a write, which two readers must not race to make.
        let count = Self(UnsafeCell::new(0));
        count.get();
        count
    }
}

// SAFETY: loom fails the model if two accesses race.
unsafe impl Send for Count {}

impl Count {
    fn get(&self) -> u32 {
        // SAFETY: see above.
        self.0.with(|count| unsafe { *count })
    }

    fn add(&self) {
        // SAFETY: see above.
        self.0.with_mut(|count| unsafe { *count += 1 });
    }
}

/// Whether the mutex has a ticket at this instant.
fn has_tickets<T, P: Policy>(mutex: &Mutex<T, P>) -> bool {
    // SAFETY: this only reads.
    crate::checker::world::unobserved(|| unsafe { mutex.raw() }.0.has_tickets())
}

/// Asserts that the mutex is back in its first state, and returns its count.
fn final_count<P: Policy>(mutex: &Mutex<Count, P>) -> u32 {
    // SAFETY: this only reads.
    let has_flags = || unsafe { mutex.raw() }.0.has_waiters_flags();
    assert!(!crate::checker::world::unobserved(has_flags), "a ticket or its flag was left behind");
    mutex.try_lock().expect("the lock was left held or reserved").get()
}

/// A mutex whose guard has been forgotten, for any thread to unlock.
fn held<P: Policy>() -> Mutex<Count, P> {
    let mutex = Mutex::default();
    std::mem::forget(mutex.lock());
    mutex
}

/// An executor for one task, which it polls only when it has been woken.
fn block_on<F: Future>(task: F) -> F::Output {
    // A waker can outlive its task, and loom cannot see how an `Arc` would order the freeing.
    let (mut task, woken) = (pin!(task), &*Box::leak(Box::new(Signal::new())));
    // SAFETY: the signal is never freed.
    let waker = waker_fn::waker_fn(|| drop(unsafe { Signal::raise(woken) }));
    loop {
        match task.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => _ = woken.wait(None),
        }
    }
}

/// Polls `future` with each of `wakers` in turn, which are numbers below two. Then it calls `wake`,
/// and asserts that only the last was woken, and that the future is done.
fn assert_last_waker_is_woken(wakers: &[usize], future: impl Future, wake: impl FnOnce()) {
    let wakes = Arc::new([const { AtomicU32::new(0) }; 2]);
    let both = [0, 1].map(|waker| {
        let wakes = wakes.clone();
        waker_fn::waker_fn(move || _ = wakes[waker].fetch_add(1, Relaxed))
    });
    let mut future = pin!(future);
    let mut poll = |waker: usize| future.as_mut().poll(&mut Context::from_waker(&both[waker]));
    assert!(wakers.iter().all(|&waker| poll(waker).is_pending()));
    wake();
    let expected = [0, 1].map(|waker| u32::from(wakers.last() == Some(&waker)));
    assert_eq!(wakes.each_ref().map(|wakes| wakes.load(Relaxed)), expected, "after {wakers:?}");
    assert!(poll(0).is_ready());
}

/// Every way to begin with one waker and poll up to twice more, with it or with another.
const WAKER_CHANGES: [&[usize]; 7] =
    [&[0], &[0, 0], &[0, 1], &[0, 0, 0], &[0, 0, 1], &[0, 1, 0], &[0, 1, 1]];
