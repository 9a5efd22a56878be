//! The readers' protocol is made of mutexes, on which a checker blocks a thread at no cost.
//!
//! A reader passes through the mutex `entry`, and there locks a new mutex, its read lock. A writer
//! keeps `entry`, and waits for every read lock. So a recursive read deadlocks here wherever it
//! could in the real lock.
//!
//! A writer with a timeout keeps readers out too. Its timeout would end that deadlock, so if
//! the timeout is long and a reader is waiting, the writer does without it.

use core::cell::{Cell, RefCell};
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicU32, AtomicUsize};
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::vec::Vec;

use super::mutex::{self, time_out};
use crate::mutex::Lock as Writers;
use crate::probe::Call;
use crate::sys::checker::{self, Checkpoint, PerExecution};

/// Readers that only a longer timeout than this would set free count as deadlocked.
const LONGEST_STALL: Duration = Duration::from_secs(1);

/// Why `entry` is held, if it is held for more than a moment.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Open,
    Draining,
    Writing,
}

struct ReadLock {
    mutex: mutex::Lock<()>,
    reader: Option<NonZeroUsize>,
    is_held: Cell<bool>,
}

#[derive(Default)]
struct State {
    entry: mutex::Lock<()>,
    /// Orders a reader that passes a waiting writer, and so `entry`, after the last write.
    written: Checkpoint,
    mode: Cell<Mode>,
    /// How many readers wait for `entry` with no timeout.
    waiting_readers: Cell<usize>,
    /// Those that are held, and those that no writer has yet been ordered after.
    read_locks: RefCell<Vec<Rc<ReadLock>>>,
}

/// The state can be looked up only while the model has not failed.
pub(crate) struct Readers<Real>(Option<&'static State>, PhantomData<Real>);

impl<Real> Readers<Real> {
    pub(crate) fn new(key: &impl AsRef<AtomicUsize>, _: &AtomicU32) -> Self {
        Self((!checker::has_failed()).then(|| PerExecution::named_by(key.as_ref())), PhantomData)
    }

    fn state(&self) -> &'static State {
        self.0.expect("the model has failed")
    }

    fn held(&self, prefers: impl Fn(&ReadLock) -> bool) -> Option<Rc<ReadLock>> {
        let locks = self.state().read_locks.borrow();
        locks.iter().filter(|lock| lock.is_held.get()).max_by_key(|lock| prefers(lock)).cloned()
    }

    pub(crate) fn try_read(&self, is_recursive: bool, will_wait: bool) -> bool {
        // A try before a wait would only add states.
        if will_wait && !is_recursive {
            return false;
        }
        let state = self.state();
        while !state.entry.try_lock() {
            match state.mode.get() {
                Mode::Open => checker::yield_now(),
                Mode::Draining if is_recursive && self.held(|_| true).is_some() => {
                    self.downgrade(|| state.written.pass());
                    return true;
                }
                _ => return false,
            }
        }
        // SAFETY: we have just locked it.
        self.downgrade(|| unsafe { state.entry.unlock() });
        true
    }

    pub(crate) fn read_contended<P>(
        &self,
        is_recursive: bool,
        _: &Writers<P>,
        deadline: Option<Instant>,
    ) -> bool {
        if deadline.is_some() {
            return self.try_read(is_recursive, false) || time_out();
        }
        // A `bump` comes here without a try.
        if !self.try_read(is_recursive, true) {
            let State { entry, waiting_readers, .. } = self.state();
            waiting_readers.update(|readers| readers + 1);
            entry.lock();
            waiting_readers.update(|readers| readers - 1);
            // SAFETY: we have just locked it.
            self.downgrade(|| unsafe { entry.unlock() });
        }
        true
    }

    /// Takes a read lock, and then calls `unlock`.
    pub(crate) fn downgrade(&self, unlock: impl FnOnce()) {
        let (mutex, reader) = (mutex::Lock::new(), checker::try_thread_id());
        let lock = Rc::new(ReadLock { mutex, reader, is_held: Cell::new(true) });
        // It is listed first, because a writer may run while the checker locks it.
        self.state().read_locks.borrow_mut().push(lock.clone());
        lock.mutex.lock();
        unlock();
    }

    /// # Safety
    ///
    /// The caller is reading.
    pub(crate) unsafe fn unlock_read(&self) {
        if self.0.is_some() {
            let me = checker::try_thread_id();
            let lock = self.held(|lock| lock.reader == me).expect("the lock has a reader");
            lock.is_held.set(false);
            // SAFETY: it was held, and read locks are alike.
            unsafe { lock.mutex.unlock() };
        }
    }

    /// Begins a write, if it `gets` every read lock. The caller is the only writer.
    fn drain(&self, mode: Mode, gets: impl Fn(&mutex::Lock<()>) -> bool) -> bool {
        let state = self.state();
        state.entry.lock();
        state.mode.set(mode);
        while let Some(lock) = { state.read_locks.borrow().first().cloned() } {
            if !gets(&lock.mutex) {
                // SAFETY: it was locked above.
                unsafe { state.entry.unlock() };
                state.mode.set(Mode::Open);
                return false;
            }
            // SAFETY: we have just got it.
            unsafe { lock.mutex.unlock() };
            // A reader that has not locked its mutex yet is still to be waited for.
            if lock.is_held.get() {
                checker::yield_now();
            } else {
                state.read_locks.borrow_mut().remove(0);
            }
        }
        state.mode.set(Mode::Writing);
        true
    }

    pub(crate) fn try_upgrade(&self) -> bool {
        self.drain(Mode::Open, mutex::Lock::try_lock)
    }

    #[allow(clippy::extra_unused_type_parameters, reason = "it has the signature of the real one")]
    pub(crate) fn upgrade<P>(&self, _: Call, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        let deadline = deadline();
        let is_long = deadline.is_some_and(|at| at > Instant::now() + LONGEST_STALL);
        let stalls_readers = || is_long && self.state().waiting_readers.get() > 0;
        self.drain(Mode::Draining, |it| it.race(deadline) || (stalls_readers() && it.race(None)))
            || time_out()
    }

    /// # Safety
    ///
    /// The caller is writing.
    pub(crate) unsafe fn end_write<P>(
        &self,
        reads_on: bool,
        _: Option<&Writers<P>>,
        unlock: impl FnOnce(),
    ) {
        let Some(state) = self.0 else { return };
        if reads_on {
            self.downgrade(|| ());
        }
        state.written.pass();
        // SAFETY: a writer holds it.
        unsafe { state.entry.unlock() };
        state.mode.set(Mode::Open);
        unlock();
    }

    /// # Safety
    ///
    /// The caller is writing.
    pub(crate) unsafe fn end_write_and_close(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.end_write::<()>(false, None, || ()) }
    }

    // A fair unlock is like any other here, and nobody is known to wait.
    pub(crate) fn close(&self) {}

    pub(crate) fn open(&self) {}

    pub(crate) fn has_waiters(&self) -> bool {
        false
    }

    pub(crate) fn count_tickets(&self) -> usize {
        0
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.state().entry.is_locked() || self.held(|_| true).is_some()
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.state().entry.is_locked() && self.state().mode.get() == Mode::Writing
    }

    /// A writer may always be about to wait, so a `bump` always unlocks.
    pub(crate) fn is_draining(&self) -> bool {
        true
    }
}
