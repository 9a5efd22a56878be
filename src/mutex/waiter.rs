//! The lines of every mutex and condition variable. They live in a table keyed
//! by address, so that the primitives themselves hold only a few flags.

use core::ptr;
use std::time::Instant;

use super::hints::Costs;
use crate::sys::atomic::AtomicU8;
use crate::ticket::{self, Latched, Link};

ticket::lines!(fn line_at() -> Line<Waiter, Costs> = Costs::UNKNOWN);

pub(crate) type Line = ticket::Line<'static, Waiter, Costs>;

/// Opens the line of `owner`, a mutex or a condition variable.
#[inline]
pub(crate) fn line_of<T>(owner: &T) -> Line {
    line_at(ptr::from_ref(owner).addr())
}

/// What a ticket in the table carries.
pub(crate) struct Waiter {
    /// When the turn that this ticket waits out as head began. The latch of the
    /// mutex's line guards it.
    pub(crate) turn_start: Latched<Option<Instant>>,
    /// When the lock was reserved for it, if it was. The same latch guards it.
    pub(super) reserved_at: Latched<Option<Instant>>,
    /// When the owner gives up.
    pub(crate) deadline: Option<Instant>,
    /// For a condition variable: the mutex to lock again.
    pub(crate) mutex: *const (),
    /// For a condition variable, whose latch guards it: a notification has taken
    /// this ticket out of the line.
    pub(crate) notified: Latched<bool>,
    /// The next ticket that the same call has notified. Only that call uses it.
    pub(crate) next_notified: Link<Self>,
    /// How far a [`notified`](super::notified) ticket has come. Written under the latch.
    pub(super) stage: AtomicU8,
}

// SAFETY: each field says what orders the accesses to it.
unsafe impl Sync for Waiter {}

impl Waiter {
    /// `mutex` is null unless the ticket is for a condition variable.
    pub(crate) const fn new(mutex: *const (), deadline: Option<Instant>) -> Self {
        Self {
            turn_start: Latched::new(None),
            reserved_at: Latched::new(None),
            mutex,
            deadline,
            notified: Latched::new(false),
            next_notified: Latched::new(None),
            stage: AtomicU8::new(super::notified::LET_GO),
        }
    }
}
