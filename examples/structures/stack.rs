//! A Treiber stack.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_epoch::{self as epoch, Atomic, Owned};

use super::Backoff;

pub struct Stack<T> {
    top: Atomic<Node<T>>,
}

struct Node<T> {
    value: ManuallyDrop<T>,
    below: Atomic<Self>,
}

impl<T> Stack<T> {
    pub fn new() -> Self {
        Self { top: Atomic::null() }
    }

    pub fn push(&self, value: T) {
        let mut node = Owned::new(Node { value: ManuallyDrop::new(value), below: Atomic::null() });
        let (guard, backoff) = (&epoch::pin(), Backoff::new());
        loop {
            let top = self.top.load(Relaxed, guard);
            node.below.store(top, Relaxed);
            match self.top.compare_exchange(top, node, Release, Relaxed, guard) {
                Ok(_) => return,
                Err(lost) => node = lost.new,
            }
            backoff.spin();
        }
    }

    pub fn pop(&self) -> Option<T> {
        let (guard, backoff) = (&epoch::pin(), Backoff::new());
        loop {
            let top = self.top.load(Acquire, guard);
            // SAFETY: no node is freed while a thread that can see it is pinned.
            let node = unsafe { top.as_ref() }?;
            let below = node.below.load(Relaxed, guard);
            if self.top.compare_exchange(top, below, Relaxed, Relaxed, guard).is_ok() {
                // SAFETY: only we unlinked it, and freeing it does not drop the value.
                unsafe {
                    guard.defer_destroy(top);
                    return Some(std::ptr::read(&*node.value));
                }
            }
            backoff.spin();
        }
    }
}

impl<T> Drop for Stack<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
