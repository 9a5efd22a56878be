//! parking_lot 0.13's interface on breakstep's locks. See `docs/migration.md` in breakstep.

#[cfg(feature = "deadlock_detection")]
compile_error!(
    "breakstep has no deadlock detection. Turn off parking_lot's `deadlock_detection` feature \
     (`cargo tree -e features -i parking_lot` shows what turns it on), or remove the [patch]."
);

#[cfg(feature = "stats")]
pub use breakstep::stats;
#[cfg(feature = "arc_lock")]
pub use breakstep::{
    ArcMutexGuard, ArcReentrantMutexGuard, ArcRwLockReadGuard, ArcRwLockUpgradableReadGuard,
    ArcRwLockWriteGuard,
};
pub use breakstep::{
    Condvar, FairMutex, FairMutexGuard, MappedFairMutexGuard, MappedMutexGuard,
    MappedRecursiveRwLockReadGuard, MappedRecursiveRwLockWriteGuard, MappedReentrantMutexGuard,
    MappedRwLockReadGuard, MappedRwLockWriteGuard, Mutex, MutexGuard, Once, OnceState, RawCondvar,
    RawFairMutex, RawMutex, RawRwLock, RawRwLockRecursive, RawThreadId, RecursiveRwLock,
    RecursiveRwLockReadGuard, RecursiveRwLockUpgradableReadGuard, RecursiveRwLockWriteGuard,
    ReentrantMutex, ReentrantMutexGuard, RwLock, RwLockReadGuard, RwLockUpgradableReadGuard,
    RwLockWriteGuard, WaitTimeoutResult,
};
pub use lock_api;
