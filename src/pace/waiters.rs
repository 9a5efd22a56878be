//! The callers that are waiting for a bucket's tokens, in order of arrival.
//!
//! Each has taken its tokens already, as debt. Its due time is not stored, but follows
//! from the bucket's level and the tokens of those behind it. So when one leaves and
//! its tokens are refunded, all behind it move up at no cost.
//!
//! Invariants:
//!
//! 1. Debt is made, refunded or repriced only by a caller that has `&mut Waiters`.
//! 2. Every waiter has a timer of its own, and whoever looks releases all that are due.
//!    So a future that is leaked, or never polled again, holds up nobody.
//! 3. The first waiter is woken if its timer is later than its due time.

use core::task::Waker;
use std::collections::BTreeMap;
use std::vec::Vec;

use super::cell::Level;
use crate::{jitter, sys};

/// A waiter's key. Later arrivals have larger ones.
pub(super) type Id = u64;

#[derive(Debug, Default)]
pub(super) struct Waiters {
    queue: BTreeMap<Id, Waiter>,
    arrivals: Id,
    /// The tokens of all the waiters.
    owed: u64,
    /// The tokens of all that have ever joined.
    joined: u64,
    /// To be woken once the lock is released.
    pub(super) to_wake: Vec<Waker>,
}

#[derive(Debug)]
struct Waiter {
    tokens: u32,
    /// `joined`, just after this one did.
    position: u64,
    random: u64,
    /// When its timer is due, and how to wake it sooner.
    timer: Option<(u64, Waker)>,
}

impl Waiter {
    /// When it is released, if `behind` tokens were taken after its own.
    fn due(&self, level: Level, behind: u64) -> u64 {
        let later = level.fill.saturating_add(behind.saturating_mul(level.token_cost));
        // The bucket is then too far from full to waste what drips in meanwhile,
        // and the next caller is not yet due, so the limit holds with the jitter.
        let spread = level.token_cost.min(level.fill - level.cost(self.tokens));
        level.full_at().saturating_sub(later) + jitter::uniform(0, spread, self.random)
    }
}

impl Waiters {
    pub(super) fn join(&mut self, tokens: u32) -> Id {
        self.arrivals += 1;
        self.owed += u64::from(tokens);
        self.joined = self.joined.wrapping_add(tokens.into());
        let waiter = Waiter { tokens, position: self.joined, random: sys::entropy(), timer: None };
        self.queue.insert(self.arrivals, waiter);
        self.arrivals
    }

    /// Takes a waiter out. Returns its tokens, unless it had been released.
    pub(super) fn leave(&mut self, id: Id) -> Option<u32> {
        let waiter = self.queue.remove(&id)?;
        self.owed -= u64::from(waiter.tokens);
        // Dropping a waker can run any code, so that too waits for the lock's release.
        self.to_wake.extend(waiter.timer.map(|(_, waker)| waker));
        Some(waiter.tokens)
    }

    /// Releases all that are due by `now`, and upholds invariant 3.
    pub(super) fn release(&mut self, level: Level, now: u64) {
        while let Some(mut first) = self.queue.first_entry() {
            let (id, first) = (*first.key(), first.get_mut());
            let due = first.due(level, self.owed - u64::from(first.tokens));
            if due > now {
                let late_timer = first.timer.take_if(|(timer, _)| *timer > due);
                return self.to_wake.extend(late_timer.map(|(_, waker)| waker));
            }
            self.leave(id);
        }
    }

    /// Returns the time for which `id` must have a timer, or `None` if it is released.
    /// The time is too late by the tokens of any that have left between it and the first.
    pub(super) fn due(&self, id: Id, level: Level) -> Option<u64> {
        let (waiter, (_, first)) = self.queue.get(&id).zip(self.queue.first_key_value())?;
        let behind_first = self.owed - u64::from(first.tokens);
        let behind = behind_first.saturating_sub(waiter.position.wrapping_sub(first.position));
        Some(waiter.due(level, behind).max(first.due(level, behind_first)))
    }

    /// Records the timer of `id`. Returns the waker that is no longer needed.
    pub(super) fn set_timer(&mut self, id: Id, due: u64, waker: Waker) -> Option<Waker> {
        self.queue.get_mut(&id)?.timer.replace((due, waker)).map(|(_, old)| old)
    }
}
