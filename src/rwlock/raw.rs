//! The `lock_api` traits, which combine the writers' mutex with the readers' protocol.

use core::fmt;
use core::time::Duration;
use std::time::Instant;

use lock_api::{RawRwLockDowngrade, RawRwLockFair, RawRwLockUpgrade, RawRwLockUpgradeFair};

use super::protocol;
use super::slots::Id;
use crate::mutex::{self, Adaptive, Guard, Policy};
use crate::probe::Access::{self, Exclusive, Shared, Upgradable};
use crate::probe::{self, Call, Want};
use crate::sys::abort_on_unwind;
use crate::sys::atomic::AtomicU32;
use crate::wait::deadline_after;

type Readers<'a> = crate::stand_in::Readers<protocol::Readers<'a>>;

const AS_UPGRADABLE: (Want<'_>, Access) = (Want::Writers, Upgradable);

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

    /// The diagnostic features know this lock by the address of its mutex.
    #[inline(always)]
    #[track_caller]
    fn call(&self) -> Call {
        Call::on(&self.mutex)
    }

    #[inline(always)]
    #[track_caller]
    fn read_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        let call = self.call();
        let has_lock =
            self.readers().try_read(RECURSIVE, true) || self.read_contended(call, deadline());
        call.holds_if(has_lock, Shared).then(Guard::new)
    }

    #[cold]
    fn read_contended(&self, call: Call, deadline: Option<Instant>) -> bool {
        let count_shut_out =
            || (!RECURSIVE && self.readers().is_draining()).then(|| self.readers().count_tickets());
        let wait = || self.readers().read_contended(RECURSIVE, &self.mutex, deadline);
        call.waits(Want::Read(&count_shut_out), deadline, wait)
    }

    #[inline]
    #[track_caller]
    fn write_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        match self.mutex.lock_at_once() {
            true => self
                .write_or_unlock(self.call(), |call| self.readers().upgrade::<P>(call, deadline)),
            false => self.write_contended(self.call(), deadline()),
        }
    }

    #[cold]
    fn write_contended(&self, call: Call, deadline: Option<Instant>) -> Option<Guard> {
        call.waits(Want::Writers, deadline, || {
            self.mutex.lock_contended(true, deadline).then_some(())?;
            self.write_or_unlock(call.inner(), |call| {
                self.readers().upgrade::<P>(call, || deadline)
            })
        })
    }

    /// The caller has just locked the mutex.
    #[inline]
    fn write_or_unlock(&self, call: Call, begin_write: impl FnOnce(Call) -> bool) -> Option<Guard> {
        call.holds(Upgradable);
        let writing = self.upgraded_if(begin_write(call)).ok();
        if writing.is_none() {
            // SAFETY: see above.
            unsafe { self.unlock_upgradable(Guard::new()) };
        }
        writing
    }

    #[inline]
    fn upgraded_if(&self, is_writing: bool) -> Result<Guard, Guard> {
        if is_writing {
            probe::changes(&self.mutex, Upgradable, Exclusive);
        }
        is_writing.then(Guard::new).ok_or_else(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn upgrade_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Result<Guard, Guard> {
        self.upgraded_if(self.readers().upgrade::<P>(self.call(), deadline))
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
    #[track_caller]
    fn try_lock_shared(&self) -> Option<Guard> {
        self.call().holds_if(self.readers().try_read(RECURSIVE, false), Shared).then(Guard::new)
    }

    #[inline]
    unsafe fn unlock_shared(&self, _: Guard) {
        probe::releases(&self.mutex, Shared);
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
    #[track_caller]
    fn try_lock_exclusive(&self) -> Option<Guard> {
        // Taking the mutex in vain could make another thread's `try_upgradable_read` fail.
        (!self.is_locked() && self.mutex.try_lock()).then_some(())?;
        self.write_or_unlock(self.call(), |_| self.readers().try_upgrade())
    }

    #[inline(always)]
    unsafe fn unlock_exclusive(&self, _: Guard) {
        probe::releases(&self.mutex, Exclusive);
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
        probe::releases(&self.mutex, Shared);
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
            probe::releases(&self.mutex, Exclusive);
            self.readers().end_write_and_close();
            self.hand_over();
        }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_shared(&self, _: &mut Guard) {
        if self.readers().is_draining() {
            // SAFETY: the caller has a read lock.
            unsafe { self.unlock_shared_fair(Guard::new()) };
            let call = self.call();
            call.holds_if(abort_on_unwind(|| self.read_contended(call, None)), Shared);
        }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_exclusive(&self, _: &mut Guard) {
        if self.is_awaited() {
            // SAFETY: the caller is writing.
            unsafe { self.unlock_exclusive_fair(Guard::new()) };
            let call = self.call();
            abort_on_unwind(|| self.write_contended(call, None));
        }
    }
}

// SAFETY: as above. The caller has its read lock before it releases the mutex.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockDowngrade for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn downgrade(&self, _: Guard) -> Guard {
        probe::changes(&self.mutex, Exclusive, Shared);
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
        self.mutex.lock_until(AS_UPGRADABLE, || None);
        Guard::new()
    }

    #[inline]
    #[track_caller]
    fn try_lock_upgradable(&self) -> Option<Guard> {
        self.call().holds_if(self.mutex.try_lock(), Upgradable).then(Guard::new)
    }

    #[inline]
    unsafe fn unlock_upgradable(&self, _: Guard) {
        probe::releases(&self.mutex, Upgradable);
        // SAFETY: the caller holds the mutex.
        unsafe { self.mutex.unlock() }
    }

    #[inline]
    #[track_caller]
    unsafe fn upgrade(&self, guard: Guard) -> Guard {
        _ = self.upgrade_until(|| None);
        guard
    }

    #[inline]
    unsafe fn try_upgrade(&self, _: Guard) -> Result<Guard, Guard> {
        self.upgraded_if(self.readers().try_upgrade())
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockUpgradeFair for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn unlock_upgradable_fair(&self, _: Guard) {
        probe::releases(&self.mutex, Upgradable);
        // SAFETY: the caller holds the mutex.
        unsafe { if self.mutex.is_awaited() { self.hand_over() } else { self.mutex.unlock() } }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_upgradable(&self, _: &mut Guard) {
        if self.mutex.is_awaited() {
            // SAFETY: the caller holds the mutex.
            unsafe { self.unlock_upgradable_fair(Guard::new()) };
            self.mutex.lock_again(AS_UPGRADABLE);
        }
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLockUpgradeDowngrade
    for RawRwLock<RECURSIVE, P>
{
    #[inline]
    #[track_caller]
    unsafe fn downgrade_upgradable(&self, guard: Guard) -> Guard {
        probe::releases(&self.mutex, Upgradable);
        // SAFETY: the caller is an upgradable reader.
        self.readers().downgrade(|| unsafe { self.mutex.unlock() });
        self.call().holds(Shared);
        guard
    }

    #[inline]
    unsafe fn downgrade_to_upgradable(&self, guard: Guard) -> Guard {
        probe::changes(&self.mutex, Exclusive, Upgradable);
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
        self.mutex.lock_until(AS_UPGRADABLE, || deadline_after(timeout)).then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn try_lock_upgradable_until(&self, deadline: Instant) -> Option<Guard> {
        self.mutex.lock_until(AS_UPGRADABLE, || Some(deadline)).then(Guard::new)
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
