//! Waking the owner of a ticket, which is a thread or a task.
//!
//! No waker is cloned, woken or dropped under the latch, because that runs the user's code.

use core::any::Any;
use core::ptr::NonNull;
use core::task::Waker;
use std::boxed::Box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Queue, Ticket};
use crate::wait::{Signal, Wake};

/// Wakes the thread that owns a ticket which is in no queue. The thread may free it at once.
///
/// # Safety
///
/// The owner keeps the ticket alive until it is woken.
pub(crate) unsafe fn wake<T>(ticket: NonNull<Ticket<T>>) {
    // SAFETY: the caller's promise.
    drop(unsafe { Signal::raise(&raw const (*ticket.as_ptr()).signal) });
}

/// A wake-up that is made on drop.
pub(super) enum Pending {
    Thread { _wake: Wake },
    Task(Option<Waker>),
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Self::Task(waker) = self
            && let Some(waker) = waker.take()
        {
            waker.wake();
        }
    }
}

impl<T> Queue<T> {
    /// Wakes the thread that owns `ticket`, which needs this latch to free it.
    pub(crate) fn wake(&self, ticket: &Ticket<T>) {
        // SAFETY: the reference outlives the call.
        unsafe { self.wake_removed(ticket.into()) }
    }

    /// Wakes the thread that owns `ticket`, which may free it at once.
    ///
    /// # Safety
    ///
    /// The owner keeps the ticket alive until it is woken.
    pub(crate) unsafe fn wake_removed(&self, ticket: NonNull<Ticket<T>>) {
        // SAFETY: the caller's promise.
        if let Some(_wake) = unsafe { Signal::raise(&raw const (*ticket.as_ptr()).signal) } {
            self.put_off(Pending::Thread { _wake });
        }
    }

    /// Wakes the task or the thread that owns `ticket`, which is in this queue.
    pub(crate) fn wake_task_or_thread(&self, ticket: &Ticket<T>) {
        // SAFETY: we hold the latch.
        match ticket.waker.with_mut(|waker| unsafe { (*waker).take() }) {
            None => self.wake(ticket),
            waker => self.put_off(Pending::Task(waker)),
        }
    }

    /// Puts `wake` off until the queue is closed, or until two more tickets are woken.
    fn put_off(&self, wake: Pending) {
        self.wakes[1].set(self.wakes[0].replace(Some(wake)));
    }

    /// Gives `ticket`, which is in this queue, a waker. Drop the old one once the queue is closed.
    #[must_use]
    pub(crate) fn replace_waker(&self, ticket: &Ticket<T>, waker: Waker) -> Option<Waker> {
        // SAFETY: we hold the latch.
        ticket.waker.with_mut(|old| unsafe { old.replace(Some(waker)) })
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
        self.link.set(None);
        self.entry.latch.release();
        let panic = catch_unwind(AssertUnwindSafe(|| drop(wakes))).err();
        self.entry.latch.acquire();
        panic
    }
}
