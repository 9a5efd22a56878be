//! A Treiber stack whose `pop_blocking` sleeps while it is empty, ready for a model checker.
//!
//! Only the import of the atomics differs under a checker. The models are in `tests/stack.rs`:
//!
//! ```sh
//! RUSTFLAGS="--cfg loom" cargo test -p checked
//! RUSTFLAGS="--cfg shuttle" cargo test -p checked
//! ```

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, null_mut};
#[cfg(not(any(loom, shuttle)))]
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use breakstep::{EventCount, Mutex, cas};
#[cfg(loom)]
use loom::sync::atomic::AtomicPtr;
#[cfg(shuttle)]
use shuttle::sync::atomic::AtomicPtr;

/// A stack that threads share.
///
/// Another thread may still be looking at a popped node, so nodes are freed only with the stack.
/// `examples/structures` has one that frees them as it goes.
pub struct Stack<T> {
    top: AtomicPtr<Node<T>>,
    has_items: EventCount,
    popped: Mutex<Vec<*mut Node<T>>>,
    owns: PhantomData<T>,
}

struct Node<T> {
    value: ManuallyDrop<T>,
    below: AtomicPtr<Self>,
}

// SAFETY: each value goes from the thread that pushed it to one that pops it.
unsafe impl<T: Send> Send for Stack<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Sync for Stack<T> {}

impl<T> Stack<T> {
    /// Puts `value` on top.
    pub fn push(&self, value: T) {
        let node = Node { value: ManuallyDrop::new(value), below: AtomicPtr::new(null_mut()) };
        let node = Box::into_raw(Box::new(node));
        cas::update(&self.top, Release, Relaxed, |top| {
            // SAFETY: no node is freed before the stack.
            unsafe { &*node }.below.store(top, Relaxed);
            node
        });
        self.has_items.notify_one();
    }

    /// Takes the top value, if there is one.
    pub fn pop(&self) -> Option<T> {
        // SAFETY: no node is freed before the stack.
        let below = |top: *mut Node<T>| Some(unsafe { top.as_ref() }?.below.load(Relaxed));
        let node = cas::try_update(&self.top, Relaxed, Acquire, below).ok()?;
        self.popped.lock().push(node);
        // SAFETY: only we have unlinked it, and freeing it will not drop the value.
        Some(unsafe { ptr::read(&*(*node).value) })
    }

    /// Waits for a value, and takes it.
    pub fn pop_blocking(&self) -> T {
        self.has_items.wait(|| self.pop())
    }
}

impl<T> Default for Stack<T> {
    fn default() -> Self {
        let (top, has_items) = (AtomicPtr::new(null_mut()), EventCount::new());
        Self { top, has_items, popped: Mutex::default(), owns: PhantomData }
    }
}

impl<T> Drop for Stack<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
        // SAFETY: each came from a box, and nobody else can see it now.
        self.popped.get_mut().drain(..).for_each(|node| drop(unsafe { Box::from_raw(node) }));
    }
}
