//! How one sleeping thread is told to look again.

use std::time::Instant;

use super::{Spin, has_passed};
use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::futex;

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
        futex::wake(self.0, 1);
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

    /// Raises the signal unless that would take a system call. Returns whether it is raised.
    pub(crate) fn raise_if_awake(&self) -> bool {
        // Release pairs with the Acquire in `lower`.
        self.0.compare_exchange(LOWERED, RAISED, Release, Relaxed) != Err(OWNER_ASLEEP)
    }

    /// Sleeps until the signal is raised or `deadline` is past, and then [lowers](Self::lower) it.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> bool {
        while self.0.compare_exchange(LOWERED, OWNER_ASLEEP, Relaxed, Relaxed) != Err(RAISED)
            && !has_passed(deadline)
        {
            crate::probe::sleep(&self.0, OWNER_ASLEEP, deadline);
        }
        self.lower()
    }

    #[inline(never)]
    pub(crate) fn spin_and_wait(&self, spin: Spin, deadline: Option<Instant>) -> bool {
        if spin.until(deadline, || self.is_raised()) { self.lower() } else { self.wait(deadline) }
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Relaxed) == RAISED
    }

    /// Returns whether it had been raised.
    #[inline]
    pub(crate) fn lower(&self) -> bool {
        self.0.swap(LOWERED, Acquire) == RAISED
    }
}
