//! The `lock_api` traits, as a thin layer over the protocol.

use core::fmt;
use core::time::Duration;
use std::time::Instant;

use lock_api::{RawRwLockDowngrade, RawRwLockFair, RawRwLockUpgrade, RawRwLockUpgradeFair};

use super::{Lock, Read};
use crate::mutex::{Adaptive, Guard, Policy, Role};
use crate::stats::{Caller, Kind};
use crate::sys::abort_on_unwind;
use crate::ticket::deadline_after;

/// The 16-byte lock of an [`RwLock`](crate::RwLock), without the data.
///
/// If it is `RECURSIVE`, a reader passes a waiting writer as long as there is another reader.
/// Without the `send_guard` feature, a read lock must be released on the thread that took it.
/// `P` has the bounds for writers.
#[repr(transparent)]
pub struct RawRwLock<const RECURSIVE: bool = false, P = Adaptive>(pub(crate) Lock<P>);

impl<P> RawRwLock<false, P> {
    /// The same lock, for a single read that may be recursive.
    pub const fn as_recursive(&self) -> &RawRwLock<true, P> {
        // SAFETY: both are transparent wrappers of one type, which allows both kinds of read.
        unsafe { &*core::ptr::from_ref(self).cast() }
    }
}

// Each deadline is worked out only if there is a wait.
impl<const RECURSIVE: bool, P: Policy> RawRwLock<RECURSIVE, P> {
    const READ: Read = Read { is_recursive: RECURSIVE, may_pause: true };

    #[inline]
    #[track_caller]
    fn read_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        let wait = || self.0.read_contended(Self::READ, deadline());
        (self.0.try_read(Self::READ) || Caller::get().waits(Kind::Read, wait)).then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn write_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        if self.0.gate.lock_at_once() {
            return self.write_or_release(self.0.upgrade(Caller::get(), deadline));
        }
        Caller::get().waits(Kind::Write, || self.write_contended(deadline()))
    }

    #[cold]
    fn write_contended(&self, deadline: Option<Instant>) -> Option<Guard> {
        self.0.gate.lock_contended_as(Role::Writer, deadline).then_some(())?;
        self.write_or_release(self.0.upgrade(Caller::UNRECORDED, || deadline))
    }

    /// The caller holds the gate.
    #[inline]
    fn write_or_release(&self, is_writing: bool) -> Option<Guard> {
        if !is_writing {
            // SAFETY: see above.
            unsafe { self.0.leave_gate() };
        }
        is_writing.then(Guard::new)
    }

    #[inline]
    #[track_caller]
    fn upgradable_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<Guard> {
        self.0.gate.lock_until(Kind::Write, deadline).then(|| self.read_on())
    }

    /// The caller holds the gate, and keeps it as an upgradable reader.
    #[inline]
    fn read_on(&self) -> Guard {
        self.0.keep_gate();
        Guard::new()
    }

    #[inline]
    #[track_caller]
    fn upgrade_until(&self, deadline: impl FnOnce() -> Option<Instant>) -> Result<Guard, Guard> {
        if self.0.upgrade(Caller::get(), deadline) { Ok(Guard::new()) } else { Err(self.read_on()) }
    }
}

// SAFETY: a writer holds the gate and has seen every badge gone, and no reader gets one until
// the write has ended with Release. Waiters borrow the lock, so its queues are empty when it moves.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLock for RawRwLock<RECURSIVE, P> {
    const INIT: Self = Self(Lock::new());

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
        self.0.try_read(Read { may_pause: false, ..Self::READ }).then(Guard::new)
    }

    #[inline]
    unsafe fn unlock_shared(&self, _: Guard) {
        // SAFETY: the caller has a badge.
        unsafe { self.0.unlock_read() }
    }

    #[inline]
    #[track_caller]
    fn lock_exclusive(&self) -> Guard {
        self.write_until(|| None);
        Guard::new()
    }

    #[inline]
    fn try_lock_exclusive(&self) -> Option<Guard> {
        // Taking the gate in vain could make another thread's `try_upgradable_read` fail.
        (!self.0.is_locked() && self.0.gate.try_lock()).then_some(())?;
        self.write_or_release(self.0.try_upgrade())
    }

    #[inline]
    unsafe fn unlock_exclusive(&self, _: Guard) {
        // SAFETY: the caller is writing, and so holds the gate.
        unsafe {
            self.0.end_write(false);
            self.0.leave_gate();
        }
    }

    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.0.is_writing()
    }
}

// SAFETY: as above. Each `bump` returns with the lock in its old mode, or aborts.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockFair for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn unlock_shared_fair(&self, _: Guard) {
        // SAFETY: the caller has a badge. A writer that waits for it cannot be overtaken.
        unsafe { self.0.unlock_read() }
    }

    #[inline]
    unsafe fn unlock_exclusive_fair(&self, _: Guard) {
        // SAFETY: the caller is writing, and so holds the gate.
        unsafe { self.0.unlock_write_fair() }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_shared(&self, _: &mut Guard) {
        if self.0.is_draining() {
            // SAFETY: the caller has a badge.
            unsafe { self.0.unlock_read() };
            let relock = || abort_on_unwind(|| self.0.read_contended(Self::READ, None));
            Caller::get().waits(Kind::Read, relock);
        }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_exclusive(&self, _: &mut Guard) {
        if self.0.gate.has_tickets() {
            // SAFETY: the caller is writing.
            unsafe { self.0.unlock_write_fair() };
            Caller::get().waits(Kind::Write, || abort_on_unwind(|| self.write_contended(None)));
        }
    }
}

// SAFETY: as above. The caller has its badge before it releases the gate.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockDowngrade for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn downgrade(&self, _: Guard) -> Guard {
        // SAFETY: the caller is writing, and so holds the gate.
        unsafe {
            self.0.end_write(true);
            self.0.leave_gate();
        }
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

// SAFETY: as above. An upgradable reader holds the gate, so no writer gets in before it.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockUpgrade for RawRwLock<RECURSIVE, P> {
    type UpgradableGuard = Guard;

    #[inline]
    #[track_caller]
    fn lock_upgradable(&self) -> Guard {
        self.0.gate.lock_until(Kind::Write, || None);
        self.read_on()
    }

    #[inline]
    fn try_lock_upgradable(&self) -> Option<Guard> {
        self.0.gate.try_lock().then(|| self.read_on())
    }

    #[inline]
    unsafe fn unlock_upgradable(&self, _: Guard) {
        // SAFETY: the caller holds the gate.
        unsafe { self.0.gate.unlock() }
    }

    #[inline]
    #[track_caller]
    unsafe fn upgrade(&self, guard: Guard) -> Guard {
        self.0.upgrade(Caller::get(), || None);
        guard
    }

    #[inline]
    unsafe fn try_upgrade(&self, guard: Guard) -> Result<Guard, Guard> {
        if self.0.try_upgrade() { Ok(guard) } else { Err(guard) }
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> RawRwLockUpgradeFair for RawRwLock<RECURSIVE, P> {
    #[inline]
    unsafe fn unlock_upgradable_fair(&self, _: Guard) {
        // SAFETY: the caller holds the gate.
        unsafe {
            if self.0.gate.has_tickets() { self.0.hand_over_gate() } else { self.0.gate.unlock() }
        }
    }

    #[inline]
    #[track_caller]
    unsafe fn bump_upgradable(&self, _: &mut Guard) {
        if self.0.gate.has_tickets() {
            // SAFETY: the caller holds the gate.
            unsafe { self.0.hand_over_gate() };
            Caller::get().waits(Kind::Write, || abort_on_unwind(|| self.0.gate.lock()));
            self.0.keep_gate();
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
        unsafe { self.0.trade_gate_for_badge() };
        guard
    }

    #[inline]
    unsafe fn downgrade_to_upgradable(&self, _: Guard) -> Guard {
        // SAFETY: the caller is writing.
        unsafe { self.0.end_write(false) };
        self.read_on()
    }
}

// SAFETY: as above.
unsafe impl<const RECURSIVE: bool, P: Policy> lock_api::RawRwLockUpgradeTimed
    for RawRwLock<RECURSIVE, P>
{
    #[inline]
    #[track_caller]
    fn try_lock_upgradable_for(&self, timeout: Duration) -> Option<Guard> {
        self.upgradable_until(|| deadline_after(timeout))
    }

    #[inline]
    #[track_caller]
    fn try_lock_upgradable_until(&self, deadline: Instant) -> Option<Guard> {
        self.upgradable_until(|| Some(deadline))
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
            .field("locked", &self.0.is_locked())
            .field("tickets", &self.0.gate.count_tickets())
            .finish()
    }
}
