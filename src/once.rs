//! One-time initialisation, on a mutex and a condition variable.

use core::fmt;
use core::mem::DropGuard;
use core::panic::RefUnwindSafe;

use crate::sys::Checkpoint;
use crate::sys::atomic::AtomicU8;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::tuned::{Adaptive, Condvar, Mutex, MutexGuard};

/// How far a [`Once`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnceState {
    /// No closure has been called.
    New,
    /// The last closure panicked.
    Poisoned,
    /// A closure is running.
    InProgress,
    /// A closure has returned.
    Done,
}

impl OnceState {
    /// Whether this is [`Poisoned`](Self::Poisoned).
    pub const fn is_poisoned(self) -> bool {
        matches!(self, Self::Poisoned)
    }

    /// The same as [`is_poisoned`](Self::is_poisoned).
    pub const fn poisoned(self) -> bool {
        self.is_poisoned()
    }

    /// Whether this is [`Done`](Self::Done).
    pub const fn is_completed(self) -> bool {
        matches!(self, Self::Done)
    }

    /// The same as [`is_completed`](Self::is_completed).
    pub const fn done(self) -> bool {
        self.is_completed()
    }
}

/// Runs one closure to its end, however many threads offer one. The others wait for it.
///
/// A closure that uses its own `Once` to call or wait deadlocks.
///
/// ```
/// static SET_UP: breakstep::Once = breakstep::Once::new();
///
/// let mut calls = 0;
/// SET_UP.call_once(|| calls += 1);
/// SET_UP.call_once(|| calls += 1);
/// assert_eq!(calls, 1);
/// ```
#[derive(Default)]
pub struct Once {
    /// An [`OnceState`]. It is written only under the mutex.
    state: AtomicU8,
    mutex: Mutex<(), Adaptive>,
    changed: Condvar<Adaptive>,
    checkpoint: Checkpoint,
}

// A panic leaves it poisoned, which every later call sees.
impl RefUnwindSafe for Once {}

impl Once {
    /// One whose closure is yet to be called.
    pub const fn new() -> Self {
        Self::in_state(OnceState::New)
    }

    /// One that is already done, and so never calls a closure.
    pub const fn new_completed() -> Self {
        Self::in_state(OnceState::Done)
    }

    const fn in_state(state: OnceState) -> Self {
        Self {
            state: AtomicU8::new(state as u8),
            mutex: Mutex::new(()),
            changed: Condvar::new(),
            checkpoint: Checkpoint::new(),
        }
    }

    /// How far it has come at this moment.
    pub fn state(&self) -> OnceState {
        self.checkpoint.pass();
        self.load()
    }

    fn load(&self) -> OnceState {
        use OnceState::*;
        [New, Poisoned, InProgress, Done][usize::from(self.state.load(Acquire))]
    }

    /// Whether a closure has returned. If so, the caller sees all that it wrote.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.checkpoint.pass();
        // Acquire pairs with the Release in `finish`.
        self.state.load(Acquire) == OnceState::Done as u8
    }

    /// Calls `f`, unless another closure has returned or is going to.
    ///
    /// # Panics
    ///
    /// If an earlier closure panicked, or one does while this call waits for it.
    #[inline]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        if !self.is_completed() {
            self.call(false, |_| f());
        }
    }

    /// Like [`call_once`](Self::call_once), but after a panic it calls `f`, and tells it so.
    #[inline]
    pub fn call_once_force<F: FnOnce(OnceState)>(&self, f: F) {
        if !self.is_completed() {
            self.call(true, f);
        }
    }

    /// Waits until a closure has returned.
    ///
    /// # Panics
    ///
    /// If one has panicked instead.
    #[inline]
    pub fn wait(&self) {
        if !self.is_completed() {
            drop(self.wait_while(false, |state| state != OnceState::Done));
        }
    }

    /// Like [`wait`](Self::wait), but goes on waiting after a panic.
    #[inline]
    pub fn wait_force(&self) {
        if !self.is_completed() {
            drop(self.wait_while(true, |state| state != OnceState::Done));
        }
    }

    #[cold]
    fn wait_while(
        &self,
        forces: bool,
        waits: fn(OnceState) -> bool,
    ) -> MutexGuard<'_, (), Adaptive> {
        let mut guard = self.mutex.lock();
        let is_refused = |state: OnceState| state.is_poisoned() && !forces;
        self.changed.wait_while(&mut guard, |()| waits(self.load()) && !is_refused(self.load()));
        if is_refused(self.load()) {
            // The panic hook runs before anything is dropped, and may use this `Once`.
            drop(guard);
            panic!("Once instance has previously been poisoned");
        }
        guard
    }

    #[cold]
    fn call(&self, forces: bool, f: impl FnOnce(OnceState)) {
        let guard = self.wait_while(forces, |state| state == OnceState::InProgress);
        let state = self.load();
        if !state.is_completed() {
            self.state.store(OnceState::InProgress as u8, Relaxed);
            drop(guard);
            let mut outcome = DropGuard::new(OnceState::Poisoned, |outcome| self.finish(outcome));
            f(state);
            *outcome = OnceState::Done;
        }
    }

    fn finish(&self, outcome: OnceState) {
        let guard = self.mutex.lock();
        self.checkpoint.pass();
        self.state.store(outcome as u8, Release);
        drop(guard);
        self.changed.notify_all();
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").field("state", &self.state()).finish()
    }
}
