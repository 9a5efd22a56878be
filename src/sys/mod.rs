//! Atomics, cells, sleeping, time and randomness: all that the protocols ask of
//! the machine.
//!
//! The `loom-tests` crate swaps this one module for a model of it, so a protocol
//! that reaches past it to `core` or `std` escapes the model checker.

#[cfg(feature = "std")]
mod cell;
#[cfg(checker)]
pub(crate) mod checker;
#[cfg(feature = "std")]
mod fork;
#[cfg(feature = "stats")]
pub(crate) mod idle;
#[cfg(all(feature = "std", target_os = "linux", not(breakstep_portable)))]
mod linux;
mod pause;
#[cfg(all(feature = "std", any(not(target_os = "linux"), breakstep_portable)))]
mod portable;
mod random;
#[cfg(feature = "std")]
mod table;
#[cfg(feature = "std")]
mod threads;

#[cfg(target_has_atomic = "8")]
pub(crate) mod atomic {
    pub(crate) use core::sync::atomic::*;

    #[cfg(all(
        any(
            feature = "future",
            feature = "ordered",
            feature = "pace",
            feature = "shard",
            feature = "stats"
        ),
        not(target_has_atomic = "64")
    ))]
    pub(crate) use portable_atomic::AtomicU64;
}

#[cfg(feature = "std")]
pub(crate) use cell::UnsafeCell;
#[cfg(all(feature = "std", target_os = "linux"))]
pub(crate) use fork::run_at_load;
#[cfg(feature = "std")]
pub(crate) use fork::{forks, run_in_forked_child};
pub(crate) use pause::pause;
#[cfg(any(feature = "retry", feature = "pace"))]
pub(crate) use random::entropy;
pub(crate) use random::random;
#[cfg(feature = "std")]
pub(crate) use table::{address_table, global, spread};

cfg_select! {
    checker => {
        pub(crate) use checker::{
            Checkpoint, cpus, futex, has_other_cpus, thread_id, thread_local, yield_now,
        };
    }
    not(feature = "std") => {
        /// Without an OS to ask, assume that another CPU may be running.
        pub(crate) fn has_other_cpus() -> bool {
            true
        }

        /// Without a scheduler there is nobody to yield to.
        pub(crate) fn yield_now() {
            core::hint::spin_loop();
        }
    }
    all(target_os = "linux", not(breakstep_portable)) => {
        #[cfg(feature = "shard")]
        pub(crate) use linux::cpus;
        pub(crate) use linux::{futex, has_other_cpus};
    }
    _ => {
        #[cfg(feature = "shard")]
        pub(crate) use portable::cpus;
        pub(crate) use portable::{futex, has_other_cpus};
    }
}

#[cfg(feature = "std")]
pub(crate) use std::thread::sleep;

#[cfg(all(feature = "std", not(checker)))]
pub(crate) use threads::{Checkpoint, thread_id, thread_local, yield_now};

/// The monotonic clock.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn now() -> std::time::Instant {
    std::time::Instant::now()
}

/// Keeps the compiler, but not the CPU, from moving a later load ahead of an
/// earlier store. The models run it both as nothing and as a full fence.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn light_fence() {
    atomic::compiler_fence(atomic::Ordering::SeqCst);
}

/// Whether a store before a [`light_fence`] can stay hidden from other CPUs for a while. It does not
/// go by `has_other_cpus`, which knows nothing of threads that never wait.
#[cfg(feature = "std")]
pub(crate) const fn stores_may_lag() -> bool {
    true
}

/// Runs `relock`, and aborts if it panics. A guard that has let go of its lock must not live on.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn abort_on_unwind<R>(relock: impl FnOnce() -> R) -> R {
    use core::mem::DropGuard;
    // A checker reports a deadlock by a panic, after which no guard unlocks anything.
    if cfg!(checker) {
        return relock();
    }
    let abort = DropGuard::new((), |()| std::process::abort());
    let result = relock();
    DropGuard::dismiss(abort);
    result
}

/// Returns `advice`, which is for the `look`th look of a wait. The models may return any of
/// `kinds` instead, and mostly return the first, to show that no guarantee rests on it.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn overrule<T: Copy>(advice: T, kinds: &[T], _look: u32) -> T {
    // A user's model must do the same in each execution, whatever the clock says.
    if cfg!(checker) { kinds[0] } else { advice }
}

/// Returns `count`. The models return one instead, where more would only repeat a step.
#[cfg(feature = "std")]
pub(crate) const fn shrunk(count: usize) -> usize {
    count
}

/// Returns `count`. The models return two instead, which lets things both collide and stay apart.
#[cfg(feature = "std")]
pub(crate) const fn shrunk_to_two(count: usize) -> usize {
    count
}

/// A number from 1 up, larger than any returned before.
#[cfg(any(feature = "ordered", feature = "retry"))]
pub(crate) fn next_sequence_number() -> u64 {
    static NEXT: atomic::AtomicU64 = atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, atomic::Ordering::Relaxed)
}

/// Asks for the cache line of `value` in a state that allows writing.
#[cfg(feature = "std")]
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(value: &T) {
    cfg_select! {
        // SAFETY: a prefetch has no effect that a program can see.
        all(target_arch = "x86_64", not(miri)) => unsafe {
            core::arch::asm!("prefetchw [{}]", in(reg) value, options(nostack, readonly, preserves_flags));
        },
        _ => {
            let _ = value;
        }
    }
}
