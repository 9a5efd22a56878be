//! Permits that go back when they are dropped. Every guard is built on this.

use core::mem::ManuallyDrop;
use core::ops::Deref;

use super::error::TryLockError;
use super::protocol::Permits;
use super::word::Refusal;

/// A lock that is made of permits.
pub trait HasPermits {
    /// Its state.
    fn permits(&self) -> &Permits;
}

impl HasPermits for Permits {
    #[inline]
    fn permits(&self) -> &Permits {
        self
    }
}

/// `count` permits of a lock, which is borrowed or is in an `Arc`.
pub struct Held<L: Deref<Target: HasPermits>> {
    pub(super) lock: L,
    pub(super) count: usize,
}

impl<L: Deref<Target: HasPermits>> Held<L> {
    #[inline]
    pub(super) fn try_acquire(lock: L, wanted: u32) -> Result<Self, Refusal> {
        lock.permits().try_acquire(wanted).map(|()| Self { lock, count: wanted as usize })
    }

    #[inline]
    pub(super) fn try_lock(lock: L, wanted: u32) -> Result<Self, TryLockError> {
        Self::try_acquire(lock, wanted).map_err(|_| TryLockError(()))
    }

    /// Gives back all permits but one.
    pub(super) fn keep_one(mut self) -> Self {
        let spare = core::mem::replace(&mut self.count, 1) - 1;
        self.lock.permits().release(spare as u64);
        self
    }
}

impl<'a, Lock: HasPermits + ?Sized> Held<&'a Lock> {
    /// The same permits, in a type that does not name the lock's data.
    #[inline]
    pub(super) fn erase(self) -> Held<&'a Permits> {
        let this = ManuallyDrop::new(self);
        Held { lock: this.lock.permits(), count: this.count }
    }
}

impl<L: Deref<Target: HasPermits>> Drop for Held<L> {
    #[inline]
    fn drop(&mut self) {
        self.lock.permits().release(self.count as u64);
    }
}
