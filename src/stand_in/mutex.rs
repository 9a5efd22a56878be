//! The mutex is the checker's own, whose guard is kept for as long as the lock is held.

use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use std::time::Instant;

use crate::sys::checker::{self, PerExecution, sync};
use crate::wait::{Signal, Spin};

#[derive(Default)]
struct State {
    /// A failed execution leaves it behind, and only that execution could drop it.
    guard: ManuallyDrop<Cell<Option<sync::MutexGuard<'static, ()>>>>,
    mutex: sync::Mutex<()>,
    #[cfg(checker = "loom")]
    tries: Tries,
}

/// loom blocks a thread that is about to try a mutex when another locks it, as if it were going to
/// wait. Unparking that thread orders memory, which a failed try must not. So a try begins with a
/// step of its own, and loom also explores the order in which the mutex is locked before that.
#[cfg(checker = "loom")]
#[derive(Default)]
struct Tries {
    step: checker::Step,
    under_way: Cell<usize>,
    past_the_step: core::cell::RefCell<std::vec::Vec<loom::thread::Thread>>,
}

#[cfg(checker = "loom")]
impl Tries {
    fn run<R>(&self, attempt: impl FnOnce() -> R) -> R {
        let me = loom::thread::current();
        self.under_way.update(|tries| tries + 1);
        self.step.take();
        self.past_the_step.borrow_mut().push(me.clone());
        let result = attempt();
        self.past_the_step.borrow_mut().retain(|thread| thread.id() != me.id());
        self.under_way.update(|tries| tries - 1);
        result
    }

    /// Follows the locking of the mutex.
    fn let_fail(&self) {
        self.past_the_step.borrow().iter().for_each(loom::thread::Thread::unpark);
        if self.under_way.get() > 0 {
            self.step.take();
        }
    }
}

impl State {
    fn keep(&self, guard: sync::MutexGuard<'static, ()>) {
        self.guard.set(Some(guard));
        #[cfg(checker = "loom")]
        self.tries.let_fail();
    }

    fn try_lock(&'static self) -> Option<sync::MutexGuard<'static, ()>> {
        cfg_select! {
            checker = "loom" => self.tries.run(|| self.mutex.try_lock().ok()),
            _ => self.mutex.try_lock().ok(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lock<Real>(PerExecution<State>, PhantomData<fn() -> Real>);

impl<Real> Lock<Real> {
    pub(crate) const fn new() -> Self {
        Self(PerExecution::new(), PhantomData)
    }

    pub(crate) fn lock(&self) {
        let state = self.0.get();
        state.keep(state.mutex.lock().expect("the model has failed"));
    }

    pub(crate) fn try_lock(&self) -> bool {
        let state = self.0.get();
        state.try_lock().map(|guard| state.keep(guard)).is_some()
    }

    /// A try before a wait would only add states.
    pub(crate) fn lock_at_once(&self) -> bool {
        false
    }

    pub(crate) fn spin(&self, _is_constant: bool, _is_timed: bool, _must_yield: bool) -> Spin {
        Spin::always(0)
    }

    pub(crate) fn race_until(&self, _stop: &Signal, _on_spinning: impl FnOnce()) -> bool {
        self.race(None)
    }

    pub(super) fn race(&self, deadline: Option<Instant>) -> bool {
        if deadline.is_some() {
            return self.try_lock() || time_out();
        }
        self.lock();
        true
    }

    pub(crate) fn lock_contended(&self, _is_marked: bool, deadline: Option<Instant>) -> bool {
        self.race(deadline)
    }

    pub(crate) fn lock_in_queue(&self, _is_marked: bool, deadline: Option<Instant>) -> bool {
        self.race(deadline)
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    pub(crate) unsafe fn unlock(&self) {
        if !checker::has_failed() {
            let state = self.0.get();
            // This try always fails, but it is a step. Without one, loom would never let a try find the lock held.
            #[cfg(checker = "loom")]
            drop(state.mutex.try_lock());
            drop(state.guard.take());
        }
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    pub(crate) unsafe fn unlock_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.unlock() }
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.0.get().try_lock().is_none()
    }

    /// # Safety
    ///
    /// It has no conditions, because it knows of no ticket.
    pub(crate) unsafe fn hand_over_to_marked(&self, _: impl FnOnce()) -> bool {
        false
    }

    pub(crate) fn has_marked_head(&self) -> bool {
        false
    }

    /// Someone may always be about to wait, so a `bump` always unlocks.
    pub(crate) fn is_awaited(&self) -> bool {
        true
    }

    pub(crate) fn count_tickets(&self) -> usize {
        0
    }
}

/// Returns `false`. It yields, so that a loop of timed waits lets the holder run.
pub(super) fn time_out() -> bool {
    checker::yield_now();
    false
}
