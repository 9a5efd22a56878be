//! The `lock_api` traits, which combine the writers' mutex with the readers' protocol.

use core::fmt;
use core::time::Duration;
use std::time::Instant;

use lock_api::{RawRwLockDowngrade, RawRwLockFair, RawRwLockUpgrade, RawRwLockUpgradeFair};

use super::protocol;
use super::slots::Id;
use crate::mutex::{self, Adaptive, Guard, Policy};
use crate::stats::{Caller, Kind};
use crate::sys::abort_on_unwind;
use crate::sys::atomic::AtomicU32;
use crate::wait::deadline_after;

type Readers<'a> = crate::stand_in::Readers<protocol::Readers<'a>>;

/// The 16-byte lock of an [`RwLock`](crate::RwLock), without the data.
///
/// If it is `RECURSIVE`, a reader passes a waiting writer as long as there is another reader.
/// Without the `send_guard` feature, a read lock must be released on the thread that took it.
/// `P` has the bounds for writers.
// The two fields that change never straddle two cache lines, and are next to the user's data.
#[repr(C, align(8))]
pub struct RawRwLock<const RECURSIVE: bool = false, P = Adaptive> {
    id: Id,
    /// Held by a writer or an upgradable reader. A writer draws a marked ticket for it.
    mutex: mutex::Lock<P>,
    word: AtomicU32,
}

impl<P> RawRwLock<false, P> {
    /// The same lock, for a single read that may be recursive.
    pub const fn as_recursive(&self) -> &RawRwLock<true, P> {
        // SAFETY: both have the same fields in the same order, which allow both kinds of read.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

// Each deadline is worked out only if there is a wait.
impl<const RECURSIVE: bool, P: Policy> RawRwLock<RECURSIVE, P> {
    #[inline]
    pub(crate) fn readers(&self) -> Readers<'_> {
        Readers::new(&self.id, &self.word)
    }

    pub(crate) fn count_tickets(&self) -> usize {
        self.mutex.count_tickets() + self.readers().count_tickets()
    }

    #[inline]
    pub(crate) fn is_awaited(&self) -> bool {
        self.mutex.is_awaited() || self.readers().has_waiters()
    }

    #[inline(always)]
    #[track_caller]
    fn read_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        let wait = || self.read_contended(deadline());
        (self.readers().try_read(RECURSIVE, true) || Caller::get().waits(Kind::Read, wait))
            .then(Guard::new)
    }

    #[cold]
    fn read_contended(&self, deadline: Option<Instant>) -> bool {
        self.readers().read_contended(RECURSIVE, &self.mutex, deadline)
    }

    #[inline]
    #[track_caller]
    fn write_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        if self.mutex.lock_at_once() {
            return self.write_or_unlock(self.readers().upgrade::<P>(Caller::get(), deadline));
        }
        Caller::get().waits(Kind::Write, || self.write_contended(deadline()))
    }

    #[cold]
    fn write_contended(&self, deadline: Option<Instant>) -> Option<Guard> {
        self.mutex.lock_contended(true, deadline).then_some(())?;
        self.write_or_unlock(self.readers().upgrade::<P>(Caller::UNRECORDED, || deadline))
    }

    /// The caller holds the mutex.
    #[inline]
    fn write_or_unlock(&self, is_writing: bool) -> Option<Guard> {
        if !is_writing {
            // SAFETY: see above.
            unsafe { self.mutex.unlock() };
        }
        is_writing.then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn upgrade_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Result<Guard, Guard> {
        self.readers().upgrade::<P>(Caller::get(), deadline).then(Guard::new).ok_or_else(Guard::new)
    }

    /// Unlocks the mutex fairly. If a writer is next, no new reader gets in before it.
    ///
    /// # Safety
    ///
    /// The caller holds the mutex, and is not writing.
    #[cold]
    unsafe fn hand_over(&self) {
        // SAFETY: the caller's promise. A writer opens the lock again, even if it gives up.
        unsafe {
            if !self.mutex.hand_over_to_marked(|| self.readers().close()) {
                self.readers().open();
                self.mutex.unlock_fair();
            }
        }
    }
}

// SAFETY: a writer holds the mutex and has seen every read lock gone, and no reader gets one until
// the write has ended with Release. Waiters borrow the lock, so its queues are empty when it moves.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLock for RawRwLock<RECURSIVE, P> {
    const INIT: Self = Self { id: Id::new(), mutex: mutex::Lock::new(), word: AtomicU32::new(0) };

    type SharedGuard = Guard;
    type ExclusiveGuard = Guard;

    #[inline]
    #[track_caller]
    fn lock_shared(&self) -> Guard {
        self.read_until(|| None);
        Guard::new()
    }

    #[inline]
    fn try_lock_shared(&self) -> Option<Guard> {
        self.readers().try_read(RECURSIVE, false).then(Guard::new)
    }

    #[inline]
    unsafe fn unlock_shared(&self, _: Guard) {
        // SAFETY: the caller has a read lock.
        unsafe { self.readers().unlock_read() }
    }

    #[inline]
    #[track_caller]
    fn lock_exclusive(&self) -> Guard {
        self.write_until(|| None);
        Guard::new()
    }

    #[inline]
    fn try_lock_exclusive(&self) -> Option<Guard> {
        // Taking the mutex in vain could make another thread's `try_upgradable_read` fail.
        (!self.is_locked() && self.mutex.try_lock()).then_some(())?;
        self.write_or_unlock(self.readers().try_upgrade())
    }

    #[inline(always)]
    unsafe fn unlock_exclusive(&self, _: Guard) {
        // SAFETY: the caller is writing, and so holds the mutex.
        unsafe { self.readers().end_write(false, Some(&self.mutex), || self.mutex.unlock()) }
    }

    fn is_locked(&self) -> bool {
        self.mutex.is_locked() || self.readers().is_reading()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.readers().is_writing()
    }
}

// SAFETY: as above. Each `bump` returns with the lock in its old mode, or aborts.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockFair for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn unlock_shared_fair(&self, _: Guard) {
        // SAFETY: the caller has a read lock. A writer that waits for it cannot be overtaken.
        unsafe { self.readers().unlock_read() }
    }

    #[inline]
    unsafe fn unlock_exclusive_fair(&self, guard: Guard) {
        // SAFETY: the caller is writing, and so holds the mutex.
        unsafe {
            if !self.is_awaited() {
                return lock_api::RawRwLock::unlock_exclusive(self, guard);
            }
            self.readers().end_write_and_close();
            self.hand_over();
        }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_shared(&self, _: &mut Guard) {
        if self.readers().is_draining() {
            // SAFETY: the caller has a read lock.
            unsafe { self.readers().unlock_read() };
            let relock = || abort_on_unwind(|| self.read_contended(None));
            Caller::get().waits(Kind::Read, relock);
        }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_exclusive(&self, _: &mut Guard) {
        if self.is_awaited() {
            // SAFETY: the caller is writing.
            unsafe { self.unlock_exclusive_fair(Guard::new()) };
            Caller::get().waits(Kind::Write, || abort_on_unwind(|| self.write_contended(None)));
        }
    }
}

// SAFETY: as above. The caller has its read lock before it releases the mutex.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockDowngrade for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn downgrade(&self, _: Guard) -> Guard {
        // SAFETY: the caller is writing, and so holds the mutex.
        unsafe { self.readers().end_write::<P>(true, None, || self.mutex.unlock()) };
        Guard::new()
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLockTimed for RawRwLock<RECURSIVE, P> {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    #[track_caller]
    fn try_lock_shared_for(&self, timeout: Duration) -> Option<Guard> {
        self.read_until(|| deadline_after(timeout))
    }

    #[inline]
    #[track_caller]
    fn try_lock_shared_until(&self, deadline: Instant) -> Option<Guard> {
        self.read_until(|| Some(deadline))
    }

    #[inline]
    #[track_caller]
    fn try_lock_exclusive_for(&self, timeout: Duration) -> Option<Guard> {
        self.write_until(|| deadline_after(timeout))
    }

    #[inline]
    #[track_caller]
    fn try_lock_exclusive_until(&self, deadline: Instant) -> Option<Guard> {
        self.write_until(|| Some(deadline))
    }
}

// SAFETY: as above. An upgradable reader holds the mutex, so no writer gets in before it.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockUpgrade for RawRwLock<RECURSIVE, P> {
    type UpgradableGuard = Guard;

    #[inline]
    #[track_caller]
    fn lock_upgradable(&self) -> Guard {
        self.mutex.lock_until(Kind::Write, || None);
        Guard::new()
    }

    #[inline]
    fn try_lock_upgradable(&self) -> Option<Guard> {
        self.mutex.try_lock().then(Guard::new)
    }

    #[inline]
    unsafe fn unlock_upgradable(&self, _: Guard) {
        // SAFETY: the caller holds the mutex.
        unsafe { self.mutex.unlock() }
    }

    #[inline]
    #[track_caller]
    unsafe fn upgrade(&self, guard: Guard) -> Guard {
        self.readers().upgrade::<P>(Caller::get(), || None);
        guard
    }

    #[inline]
    unsafe fn try_upgrade(&self, guard: Guard) -> Result<Guard, Guard> {
        if self.readers().try_upgrade() { Ok(guard) } else { Err(guard) }
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockUpgradeFair for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn unlock_upgradable_fair(&self, _: Guard) {
        // SAFETY: the caller holds the mutex.
        unsafe { if self.mutex.is_awaited() { self.hand_over() } else { self.mutex.unlock() } }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_upgradable(&self, _: &mut Guard) {
        if self.mutex.is_awaited() {
            // SAFETY: the caller holds the mutex.
            unsafe { self.hand_over() };
            Caller::get().waits(Kind::Write, || abort_on_unwind(|| self.mutex.lock()));
        }
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLockUpgradeDowngrade
    for RawRwLock<RECURSIVE, P>
{
    #[inline]
    unsafe fn downgrade_upgradable(&self, guard: Guard) -> Guard {
        // SAFETY: the caller is an upgradable reader.
        self.readers().downgrade(|| unsafe { self.mutex.unlock() });
        guard
    }

    #[inline]
    unsafe fn downgrade_to_upgradable(&self, guard: Guard) -> Guard {
        // SAFETY: the caller is writing.
        unsafe { self.readers().end_write::<P>(false, None, || ()) };
        guard
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLockUpgradeTimed
    for RawRwLock<RECURSIVE, P>
{
    #[inline]
    #[track_caller]
    fn try_lock_upgradable_for(&self, timeout: Duration) -> Option<Guard> {
        self.mutex.lock_until(Kind::Write, || deadline_after(timeout)).then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn try_lock_upgradable_until(&self, deadline: Instant) -> Option<Guard> {
        self.mutex.lock_until(Kind::Write, || Some(deadline)).then(Guard::new)
    }

    #[inline]
    #[track_caller]
    unsafe fn try_upgrade_for(&self, _: Guard, timeout: Duration) -> Result<Guard, Guard> {
        self.upgrade_until(|| deadline_after(timeout))
    }

    #[inline]
    #[track_caller]
    unsafe fn try_upgrade_until(&self, _: Guard, deadline: Instant) -> Result<Guard, Guard> {
        self.upgrade_until(|| Some(deadline))
    }
}

impl<const RECURSIVE: bool, P: Policy> fmt::Debug for RawRwLock<RECURSIVE, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRwLock")
            .field("locked", &lock_api::RawRwLock::is_locked(self))
            .field("tickets", &self.count_tickets())
            .finish()
    }
}
