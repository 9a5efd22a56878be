//! lock_api 0.4's traits, passed on to lock_api 0.5's.
//!
//! Each `unsafe impl` and block here rests on one fact: a method has the same contract in both
//! versions, but for the guards of 0.5, which in breakstep carry no state, and for panics.
//!
//! In 0.4 a guard lives on as if nothing had happened when its `unlocked` fails to relock, or
//! when a change of mode panics. So a panic in those calls aborts. Only having too many read
//! guards causes one.

use std::mem::DropGuard;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use breakstep::lock_api::{
    GetThreadId as _, RawMutex as _, RawMutexFair as _, RawMutexTimed as _, RawRwLock as _,
    RawRwLockDowngrade as _, RawRwLockFair as _, RawRwLockTimed as _, RawRwLockUpgrade as _,
    RawRwLockUpgradeDowngrade as _, RawRwLockUpgradeFair as _, RawRwLockUpgradeTimed as _,
};

#[cfg(feature = "send_guard")]
type GuardMarker = lock_api::GuardSend;
#[cfg(not(feature = "send_guard"))]
type GuardMarker = lock_api::GuardNoSend;

/// Defines methods that call the one of the same name on the inner lock, in the stated way.
macro_rules! forward {
    ($($way:ident $name:ident $(($limit:ty))?),* $(,)?) => {$(forward!(@$way $name $($limit)?);)*};
    (@blocks $name:ident) => {
        #[inline]
        #[track_caller]
        fn $name(&self) {
            let abort = DropGuard::new((), |()| std::process::abort());
            self.0.$name();
            DropGuard::dismiss(abort);
        }
    };
    (@asks $name:ident) => {
        #[inline]
        fn $name(&self) -> bool {
            self.0.$name()
        }
    };
    (@tries $name:ident) => {
        #[inline]
        #[track_caller]
        fn $name(&self) -> bool {
            self.0.$name().is_some()
        }
    };
    (@tries $name:ident $limit:ty) => {
        #[inline]
        #[track_caller]
        fn $name(&self, limit: $limit) -> bool {
            self.0.$name(limit).is_some()
        }
    };
    (@consumes $name:ident) => {
        #[inline]
        #[track_caller]
        unsafe fn $name(&self) {
            let abort = DropGuard::new((), |()| std::process::abort());
            unsafe { self.0.$name(Default::default()) };
            DropGuard::dismiss(abort);
        }
    };
    (@bumps $name:ident) => {
        #[inline]
        #[track_caller]
        unsafe fn $name(&self) {
            unsafe { self.0.$name(&mut Default::default()) }
        }
    };
    (@upgrades $name:ident $limit:ty) => {
        #[inline]
        #[track_caller]
        unsafe fn $name(&self, limit: $limit) -> bool {
            unsafe { self.0.$name(Default::default(), limit) }.is_ok()
        }
    };
}

macro_rules! mutexes {
    ($($name:ident),*) => {$(
        pub struct $name(pub(crate) breakstep::$name);

        unsafe impl lock_api::RawMutex for $name {
            const INIT: Self = Self(breakstep::$name::INIT);

            type GuardMarker = GuardMarker;

            forward!(blocks lock, tries try_lock, consumes unlock, asks is_locked);
        }

        unsafe impl lock_api::RawMutexFair for $name {
            forward!(consumes unlock_fair, bumps bump);
        }

        unsafe impl lock_api::RawMutexTimed for $name {
            type Duration = Duration;
            type Instant = Instant;

            forward!(tries try_lock_for(Duration), tries try_lock_until(Instant));
        }
    )*};
}

mutexes!(RawMutex, RawFairMutex);

pub struct RawThreadId;

unsafe impl lock_api::GetThreadId for RawThreadId {
    const INIT: Self = Self;

    #[inline]
    fn nonzero_thread_id(&self) -> NonZeroUsize {
        breakstep::RawThreadId.nonzero_thread_id()
    }
}

pub struct RawRwLock(breakstep::RawRwLock);

unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self(breakstep::RawRwLock::INIT);

    type GuardMarker = GuardMarker;

    forward!(blocks lock_shared, tries try_lock_shared, consumes unlock_shared);
    forward!(blocks lock_exclusive, tries try_lock_exclusive, consumes unlock_exclusive);
    forward!(asks is_locked, asks is_locked_exclusive);
}

unsafe impl lock_api::RawRwLockFair for RawRwLock {
    forward!(consumes unlock_shared_fair, bumps bump_shared);
    forward!(consumes unlock_exclusive_fair, bumps bump_exclusive);
}

unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    forward!(consumes downgrade);
}

unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    forward!(tries try_lock_shared_for(Duration), tries try_lock_shared_until(Instant));
    forward!(tries try_lock_exclusive_for(Duration), tries try_lock_exclusive_until(Instant));
}

unsafe impl lock_api::RawRwLockRecursive for RawRwLock {
    #[inline]
    #[track_caller]
    fn lock_shared_recursive(&self) {
        self.0.as_recursive().lock_shared();
    }

    #[inline]
    #[track_caller]
    fn try_lock_shared_recursive(&self) -> bool {
        self.0.as_recursive().try_lock_shared().is_some()
    }
}

unsafe impl lock_api::RawRwLockRecursiveTimed for RawRwLock {
    #[inline]
    #[track_caller]
    fn try_lock_shared_recursive_for(&self, timeout: Duration) -> bool {
        self.0.as_recursive().try_lock_shared_for(timeout).is_some()
    }

    #[inline]
    #[track_caller]
    fn try_lock_shared_recursive_until(&self, deadline: Instant) -> bool {
        self.0.as_recursive().try_lock_shared_until(deadline).is_some()
    }
}

unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    forward!(blocks lock_upgradable, tries try_lock_upgradable, consumes unlock_upgradable);
    forward!(consumes upgrade);

    #[inline]
    unsafe fn try_upgrade(&self) -> bool {
        unsafe { self.0.try_upgrade(Default::default()) }.is_ok()
    }
}

unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    forward!(consumes unlock_upgradable_fair, bumps bump_upgradable);
}

unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    forward!(consumes downgrade_upgradable, consumes downgrade_to_upgradable);
}

unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    forward!(tries try_lock_upgradable_for(Duration), tries try_lock_upgradable_until(Instant));
    forward!(upgrades try_upgrade_for(Duration), upgrades try_upgrade_until(Instant));
}
