//! What a ticket for a mutex carries.

use std::time::Instant;

use super::hints::Costs;
use crate::sys::atomic::AtomicU8;
use crate::ticket::{self, Latched, Signal};

/// The latch of the mutex's line guards every field.
pub(crate) struct Waiter {
    /// When the turn that this ticket waits out as head began.
    pub(super) turn_start: Latched<Option<Instant>>,
    /// When the lock was reserved for it, if it was.
    pub(super) reserved_at: Latched<Option<Instant>>,
    /// How far a [`notified`](super::notified) ticket has come. Its owner may read it any time.
    pub(super) stage: AtomicU8,
}

// SAFETY: see above.
unsafe impl Sync for Waiter {}

ticket::lines!(Waiter, woken by Signal, beside Costs = Costs::UNKNOWN);

pub(super) type Line = ticket::Line<Waiter>;

impl Waiter {
    pub(crate) const fn new() -> Self {
        Self {
            turn_start: Latched::new(None),
            reserved_at: Latched::new(None),
            stage: AtomicU8::new(super::notified::LET_GO),
        }
    }
}
