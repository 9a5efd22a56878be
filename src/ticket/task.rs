//! How a ticket is woken if its owner may be a thread or a task.

use core::task::Waker;

use super::signal::Wake;
use super::{Kind, Line, Signal, Ticket, Waking};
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

impl<K: Kind<Signal = ThreadOrTask>> Line<K> {
    /// Gives `ticket`, which is in this line, a waker. Drop the old one once the line is closed.
    #[must_use]
    pub(crate) fn replace_waker(&self, ticket: &Ticket<K>, waker: Waker) -> Option<Waker> {
        // SAFETY: we hold the latch.
        ticket.signal.task.with_mut(|task| unsafe { task.replace(Some(waker)) })
    }
}
