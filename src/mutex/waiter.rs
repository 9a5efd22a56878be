//! What a ticket for a mutex carries.

use std::time::Instant;

use super::hints::Costs;
use crate::sys::atomic::{AtomicU8, Ordering::Relaxed};
use crate::ticket::{self, Latched, Signal};

// The stages of a ticket that a condition variable has notified. `notified` describes them.
pub(super) const LET_GO: u8 = 0;
pub(super) const RACING: u8 = 1;
pub(super) const LISTED: u8 = 2;
pub(super) const IN_QUEUE: u8 = 3;
// The stages of a sharer: waiting, served as head, and served from further back.
pub(super) const SHARER: u8 = 4;
pub(super) const SERVED: u8 = 5;
pub(super) const TAKEN_OUT: u8 = 6;

/// What a ticket's owner wants the lock for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// To keep [sharers](super::sharers) out.
    Writer,
    Sharer,
}

/// The latch of the mutex's queue guards every field.
pub(crate) struct Waiter {
    /// When the turn that this ticket waits out as head began.
    pub(super) turn_start: Latched<Option<Instant>>,
    /// When the lock was reserved for it, if it was.
    pub(super) reserved_at: Latched<Option<Instant>>,
    /// How far a notified ticket or a sharer has come. Its owner may read it at any time.
    pub(super) stage: AtomicU8,
    pub(super) role: Role,
    pub(super) is_owed: Latched<bool>,
}

// SAFETY: see above.
unsafe impl Sync for Waiter {}

ticket::queues!(Waiter, woken by Signal, beside Costs);

pub(super) type Queue = ticket::Queue<Waiter>;

impl Waiter {
    pub(crate) const fn new(role: Role) -> Self {
        Self::at(role, LET_GO, false)
    }

    pub(super) const fn sharer(is_owed: bool) -> Self {
        Self::at(Role::Sharer, SHARER, is_owed)
    }

    const fn at(role: Role, stage: u8, is_owed: bool) -> Self {
        Self {
            turn_start: Latched::new(None),
            reserved_at: Latched::new(None),
            stage: AtomicU8::new(stage),
            role,
            is_owed: Latched::new(is_owed),
        }
    }

    /// Whether it is a [sharer](super::sharers) that no longer needs the lock.
    pub(super) fn is_served(&self) -> bool {
        self.role == Role::Sharer && self.stage.load(Relaxed) != SHARER
    }
}
