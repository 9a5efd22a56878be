//! Watching retries.

use core::time::Duration;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What a hook learns about a retry, besides the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retrying {
    /// How many attempts have failed.
    pub attempts: u32,
    /// The sleep that comes next.
    pub delay: Duration,
    /// Whether the next attempt is made in the [`Lane`](super::Lane).
    pub is_escalated: bool,
}

/// Sees each retry: `()` for nobody, or a closure given to [`Retry::on_retry`](super::Retry::on_retry).
pub trait Hook<E> {
    /// Called before the sleep.
    fn on_retry(&mut self, error: &E, retrying: Retrying);
}

impl<E> Hook<E> for () {
    fn on_retry(&mut self, _: &E, _: Retrying) {}
}

impl<E, F: FnMut(&E, Retrying)> Hook<E> for F {
    fn on_retry(&mut self, error: &E, retrying: Retrying) {
        self(error, retrying);
    }
}

/// Lets the runs that share a policy call its hook, one at a time.
#[derive(Debug)]
pub(super) struct Shared<H>(Mutex<H>);

impl<H> Shared<H> {
    pub(super) const fn new(hook: H) -> Self {
        Self(Mutex::new(hook))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, H> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<H: Clone> Clone for Shared<H> {
    fn clone(&self) -> Self {
        Self::new(self.lock().clone())
    }
}
