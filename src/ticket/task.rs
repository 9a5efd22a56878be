//! How a ticket is woken if its owner may be a thread or a task.

use core::any::Any;
use core::task::Waker;
use std::boxed::Box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::signal::Wake;
use super::{Kind, Queue, Signal, Ticket, Waking};
use crate::sys::UnsafeCell;

/// A [`Signal`] for a thread, and a waker for a task. The latch guards the waker, which
/// is never cloned, woken or dropped under it, because that runs the user's code.
pub(crate) struct ThreadOrTask {
    pub(crate) thread: Signal,
    task: UnsafeCell<Option<Waker>>,
}

/// Wakes a task when dropped.
pub(crate) struct TaskWake(Option<Waker>);

impl Drop for TaskWake {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.wake();
        }
    }
}

impl Waking for ThreadOrTask {
    const NEW: Self = Self { thread: Signal::new(), task: UnsafeCell::new(None) };

    type Wake = (Option<Wake>, TaskWake);

    unsafe fn begin_wake(&self) -> Option<Self::Wake> {
        // SAFETY: the caller holds the latch, so the ticket also outlives this call.
        unsafe {
            let task = self.task.with_mut(|task| (*task).take());
            let thread = if task.is_none() { Signal::raise(&self.thread) } else { None };
            Some((thread, TaskWake(task)))
        }
    }
}

impl<K: Kind<Signal = ThreadOrTask>> Queue<K> {
    /// Gives `ticket`, which is in this queue, a waker. Drop the old one once the queue is closed.
    #[must_use]
    pub(crate) fn replace_waker(&self, ticket: &Ticket<K>, waker: Waker) -> Option<Waker> {
        // SAFETY: we hold the latch.
        ticket.signal.task.with_mut(|task| unsafe { task.replace(Some(waker)) })
    }

    /// The address of the head, or zero. A leaked ticket is never freed, so no other has its address.
    #[inline]
    pub(crate) fn head_address(&self) -> usize {
        self.head().map_or(0, |head| core::ptr::from_ref(head).addr())
    }

    /// Empties the queue unless it has the head that its owner last noted. A leaked future leaves its
    /// ticket behind, for whatever is next made at that address, or moved there, to find.
    /// Returns whether the head was another.
    #[inline]
    pub(crate) fn forget_leaked(&mut self, noted_head: usize) -> bool {
        let is_foreign = self.head_address() != noted_head;
        while is_foreign && self.pop().is_some() {}
        is_foreign
    }

    /// Takes `step`, which wakes one ticket at most, until it returns `true`. The latch is released
    /// between steps, to call the waker. If one panics, so does this, once it is done.
    #[inline]
    pub(crate) fn wake_in_steps(&mut self, mut step: impl FnMut(&mut Self) -> bool) {
        let mut first_panic = None;
        while !step(self) {
            let panic = self.call_wakers();
            first_panic = first_panic.or(panic);
        }
        if let Some(panic) = first_panic {
            self.call_wakers();
            resume_unwind(panic);
        }
    }

    /// Returns the panic of a waker, if there is one.
    #[cold]
    fn call_wakers(&mut self) -> Option<Box<dyn Any + Send>> {
        let wakes = core::mem::take(&mut self.wakes);
        self.queues.latch.release();
        let panic = catch_unwind(AssertUnwindSafe(|| drop(wakes))).err();
        self.queues.latch.acquire();
        panic
    }
}
