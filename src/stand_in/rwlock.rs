//! The reader-writer lock is made of mutexes, on which a checker blocks a thread at no cost.
//!
//! As in the real lock, writers and upgradable readers hold the *gate*. A reader passes through
//! the *door*, and there locks a new mutex, its *badge*. A writer keeps the door, and waits for
//! every badge. So a recursive read deadlocks here wherever it could in the real lock.
//!
//! A writer with a timeout keeps readers out too. Its timeout would end that deadlock, so if
//! the timeout is long and a reader is waiting, the writer does without it.

use core::cell::{Cell, RefCell};
use core::num::NonZeroUsize;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::vec::Vec;

use super::mutex::{self, time_out};
use crate::rwlock::Read;
use crate::stats::Caller;
use crate::sys::checker::{self, Checkpoint, PerExecution};

/// Readers that only a longer timeout than this would set free count as deadlocked.
const LONGEST_STALL: Duration = Duration::from_secs(1);

/// Why the door is held, if it is held for more than a moment.
#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Open,
    Draining,
    Writing,
}

struct Badge {
    mutex: mutex::Lock<()>,
    reader: Option<NonZeroUsize>,
    is_held: Cell<bool>,
}

#[derive(Default)]
struct State {
    mode: Cell<Mode>,
    /// How many readers wait at the door with no timeout.
    waiting_readers: Cell<usize>,
    /// Those that are held, and those that no writer has yet been ordered after.
    badges: RefCell<Vec<Rc<Badge>>>,
}

impl State {
    fn held_badge(&self, prefers: impl Fn(&Badge) -> bool) -> Option<Rc<Badge>> {
        let badges = self.badges.borrow();
        badges
            .iter()
            .filter(|badge| badge.is_held.get())
            .max_by_key(|badge| prefers(badge))
            .cloned()
    }

    fn has_readers(&self) -> bool {
        self.held_badge(|_| true).is_some()
    }
}

pub(crate) struct Lock<P> {
    pub(crate) gate: mutex::Lock<P>,
    door: mutex::Lock<P>,
    /// Orders a reader that passes a waiting writer, and so the door, after the last write.
    written: Checkpoint,
    state: PerExecution<State>,
}

impl<P> Lock<P> {
    pub(crate) const fn new() -> Self {
        let [gate, door] = [const { mutex::Lock::new() }; _];
        Self { gate, door, written: Checkpoint::new(), state: PerExecution::new() }
    }

    pub(crate) fn try_read(&self, read: Read) -> bool {
        // A try before a wait would only add states.
        if read.may_pause && !read.is_recursive {
            return false;
        }
        let state = self.state.get();
        while !self.door.try_lock() {
            match state.mode.get() {
                Mode::Open => checker::yield_now(),
                Mode::Draining if read.is_recursive && state.has_readers() => {
                    self.add_reader();
                    self.written.pass();
                    return true;
                }
                _ => return false,
            }
        }
        self.leave_door_as_reader()
    }

    pub(crate) fn read_contended(&self, read: Read, deadline: Option<Instant>) -> bool {
        if deadline.is_some() {
            return self.try_read(Read { may_pause: false, ..read }) || time_out();
        }
        // A `bump` comes here without a try.
        if read.is_recursive && self.try_read(read) {
            return true;
        }
        let waiting = &self.state.get().waiting_readers;
        waiting.update(|readers| readers + 1);
        self.door.lock();
        waiting.update(|readers| readers - 1);
        self.leave_door_as_reader()
    }

    fn leave_door_as_reader(&self) -> bool {
        self.add_reader();
        // SAFETY: the caller has locked it.
        unsafe { self.door.unlock() };
        true
    }

    fn add_reader(&self) {
        let (mutex, reader) = (mutex::Lock::new(), checker::try_thread_id());
        let badge = Rc::new(Badge { mutex, reader, is_held: Cell::new(true) });
        // It is listed first, because a writer may run while the checker locks it.
        self.state.get().badges.borrow_mut().push(badge.clone());
        badge.mutex.lock();
    }

    /// # Safety
    ///
    /// The caller is reading.
    pub(crate) unsafe fn unlock_read(&self) {
        if !checker::has_failed() {
            let me = checker::try_thread_id();
            let badge = self.state.get().held_badge(|badge| badge.reader == me);
            let badge = badge.expect("the lock has a reader");
            badge.is_held.set(false);
            // SAFETY: it was held, and badges are alike.
            unsafe { badge.mutex.unlock() };
        }
    }

    /// Begins a write, if it `gets` every badge. The caller has the door.
    fn drain(&self, gets: impl Fn(&Badge) -> bool) -> bool {
        let state = self.state.get();
        while let Some(badge) = { state.badges.borrow().first().cloned() } {
            if !gets(&badge) {
                // SAFETY: see above.
                unsafe { self.door.unlock() };
                state.mode.set(Mode::Open);
                return false;
            }
            // SAFETY: we have just got it.
            unsafe { badge.mutex.unlock() };
            // A reader that has not locked its badge yet is still to be waited for.
            if badge.is_held.get() {
                checker::yield_now();
            } else {
                state.badges.borrow_mut().remove(0);
            }
        }
        state.mode.set(Mode::Writing);
        true
    }

    pub(crate) fn try_upgrade(&self) -> bool {
        self.door.lock(); // We hold the gate, so only a passing reader can have it.
        self.drain(|badge| badge.mutex.try_lock())
    }

    pub(crate) fn upgrade(&self, _: Caller, deadline: impl FnOnce() -> Option<Instant>) -> bool {
        let (state, deadline) = (self.state.get(), deadline());
        let is_long = deadline.is_some_and(|at| at > Instant::now() + LONGEST_STALL);
        self.door.lock();
        state.mode.set(Mode::Draining);
        self.drain(|badge| {
            badge.mutex.lock_contended(deadline)
                || (is_long && state.waiting_readers.get() > 0 && badge.mutex.lock_contended(None))
        }) || time_out()
    }

    /// # Safety
    ///
    /// The caller is writing.
    pub(crate) unsafe fn end_write(&self, reads_on: bool) {
        if !checker::has_failed() {
            if reads_on {
                self.add_reader();
            }
            self.written.pass();
            // SAFETY: a writer has the door.
            unsafe { self.door.unlock() };
            self.state.get().mode.set(Mode::Open);
        }
    }

    pub(crate) fn keep_gate(&self) {}

    /// # Safety
    ///
    /// The caller holds the gate.
    pub(crate) unsafe fn leave_gate(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.gate.unlock() }
    }

    /// # Safety
    ///
    /// The caller holds the gate.
    pub(crate) unsafe fn hand_over_gate(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.leave_gate() }
    }

    /// # Safety
    ///
    /// The caller holds the gate.
    pub(crate) unsafe fn trade_gate_for_badge(&self) {
        self.add_reader();
        // SAFETY: the caller's promise.
        unsafe { self.leave_gate() }
    }

    /// # Safety
    ///
    /// The caller is writing.
    pub(crate) unsafe fn unlock_write_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            self.end_write(false);
            self.leave_gate();
        }
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.gate.is_locked() || self.door.is_locked() || self.state.get().has_readers()
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.door.is_locked() && self.state.get().mode.get() == Mode::Writing
    }

    /// A writer may always be about to wait, so a `bump` always unlocks.
    pub(crate) fn is_draining(&self) -> bool {
        true
    }
}
