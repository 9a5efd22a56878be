//! How one sleeping thread is told to look again.

use core::time::Duration;
use std::time::Instant;

use super::{Spin, Waking};
use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::{self, futex};

const LOWERED: u32 = 0;
/// Lowered, and raising it takes a system call.
const OWNER_ASLEEP: u32 = 1;
const RAISED: u32 = 2;

/// A flag that any thread may raise and only its owner waits for.
pub(crate) struct Signal(AtomicU32);

/// The system call that a raised signal still owes its owner, made on drop.
/// Keep it until any lock is released: the call outlasts most critical sections.
#[must_use]
pub(crate) struct Wake(*const AtomicU32);

impl Drop for Wake {
    fn drop(&mut self) {
        futex::wake(self.0);
    }
}

impl Signal {
    pub(crate) const fn new() -> Self {
        Self(AtomicU32::new(LOWERED))
    }

    /// Raises the signal. Its owner may free it from that instant, which is why
    /// this takes a pointer.
    ///
    /// # Safety
    ///
    /// `this` is live until it is raised.
    pub(crate) unsafe fn raise(this: *const Self) -> Option<Wake> {
        // SAFETY: the swap is the last access; `Wake` uses the address as a key.
        unsafe {
            let word = &raw const (*this).0;
            // Release pairs with the Acquire in `lower`.
            ((*word).swap(RAISED, Release) == OWNER_ASLEEP).then(|| Wake(word))
        }
    }

    /// Spends `spin`, then sleeps, until the signal is raised or
    /// the deadline passes. Lowers it, and returns whether it had been raised.
    pub(crate) fn wait(&self, mut spin: Spin, deadline: Option<Instant>) -> bool {
        while spin.poll() && self.0.load(Relaxed) == LOWERED && !has_passed(deadline) {}
        while self.0.compare_exchange(LOWERED, OWNER_ASLEEP, Relaxed, Relaxed) != Err(RAISED)
            && !has_passed(deadline)
        {
            futex::wait(&self.0, OWNER_ASLEEP, deadline);
        }
        self.lower()
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Relaxed) == RAISED
    }

    /// Spins for `nanos`, or until the signal is raised, and then lowers it.
    pub(crate) fn pause(&self, nanos: u64) {
        const LOOKS: u64 = 16;
        let mut spent = sys::pause(0);
        while spent < nanos && !self.is_raised() {
            spent += sys::pause(nanos / LOOKS);
        }
        self.lower();
    }

    fn lower(&self) -> bool {
        self.0.swap(LOWERED, Acquire) == RAISED
    }
}

impl Waking for Signal {
    const NEW: Self = Self::new();

    type Wake = Wake;

    unsafe fn begin_wake(&self) -> Option<Wake> {
        // SAFETY: the reference outlives the call.
        unsafe { Self::raise(self) }
    }
}

/// The deadline for `timeout`. One too far off to represent is as good as none.
#[inline]
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    sys::now().checked_add(timeout)
}

/// Whether `deadline` has come. `None` never does. A user's model has no clock, so there
/// any other has, once the other threads have had a chance to run.
pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    if cfg!(checker) {
        return deadline.inspect(|_| sys::yield_now()).is_some();
    }
    deadline.is_some_and(|deadline| sys::now() >= deadline)
}
