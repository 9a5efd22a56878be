//! Random bits for jitter. At spin scale they need only differ between threads.
//!
//! fastrand's own thread-local generator may allocate when first used, which a
//! lock inside an allocator cannot afford.

use fastrand::Rng;

/// 64 random bits, with no allocation and no system call.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn random() -> u64 {
    std::thread_local!(static STATE: core::cell::Cell<u64> = const { core::cell::Cell::new(0) });
    STATE.with(|state| {
        let mut rng = Rng::with_seed(match state.get() {
            0 => core::ptr::from_ref(state).addr() as u64,
            seed => seed,
        });
        let bits = rng.u64(..);
        state.set(rng.get_seed());
        bits
    })
}

/// 64 random bits. The stack address tells threads apart and the counter tells
/// calls apart; a lost increment costs nothing, so this needs no CAS.
#[cfg(not(feature = "std"))]
#[inline]
pub(crate) fn random() -> u64 {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let call = CALLS.load(Relaxed);
    CALLS.store(call.wrapping_add(1), Relaxed);
    let stack = (&raw const call).addr() as u64;
    Rng::with_seed(stack ^ (u64::from(call) << 32)).u64(..)
}

/// 64 random bits for sleep-scale jitter, which must also differ between processes.
/// A forked child inherits `RandomState`'s keys, so its id and the time are mixed in.
#[cfg(any(feature = "retry", feature = "pace"))]
pub(crate) fn entropy() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(cfg!(unix).then(|| (std::process::id(), super::now())))
}
