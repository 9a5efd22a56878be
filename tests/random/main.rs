//! Random operations on several locks, guards and futures at once, each against a simple reference.

#[path = "../common/mod.rs"]
mod common;
mod event_count;
mod rwlock;
mod semaphore;

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use proptest::prelude::*;
use proptest::sample::Index;

/// What to do, which lock or future to do it to, and a small number for it to use.
type Operation = (u8, Index, u32);

fn operations(kinds: u8) -> impl Strategy<Value = Vec<Operation>> {
    prop::collection::vec((0..kinds, any::<Index>(), 0..4_u32), 0..120)
}

/// A future that is polled by hand, with any of a few wakers.
struct Task<'a, T> {
    future: Pin<Box<dyn Future<Output = T> + 'a>>,
    wakers: [Waker; 2],
    latest: usize,
    woken: Arc<Mutex<Vec<usize>>>,
}

impl<'a, T> Task<'a, T> {
    fn new(future: impl Future<Output = T> + 'a) -> Self {
        let woken = Arc::new(Mutex::new(Vec::new()));
        let wakers = [0, 1].map(|waker| {
            let woken = woken.clone();
            waker_fn::waker_fn(move || woken.lock().unwrap().push(waker))
        });
        Self { future: Box::pin(future), wakers, latest: 0, woken }
    }

    fn poll(&mut self, waker: u32) -> Poll<T> {
        self.latest = waker as usize % self.wakers.len();
        self.woken.lock().unwrap().clear();
        self.future.as_mut().poll(&mut Context::from_waker(&self.wakers[self.latest]))
    }

    /// Whether it has been woken since it was polled. Only the latest waker may have been.
    fn is_woken(&self) -> bool {
        let woken = self.woken.lock().unwrap();
        assert!(woken.iter().all(|&waker| waker == self.latest), "an old waker was woken");
        !woken.is_empty()
    }
}
