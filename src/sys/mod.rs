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
pub(crate) mod fork;
mod hooks;
#[cfg(feature = "stats")]
pub(crate) mod idle;
#[cfg(all(feature = "std", target_os = "linux", not(breakstep_portable)))]
mod linux;
mod pause;
#[cfg(all(feature = "std", any(not(target_os = "linux"), breakstep_portable)))]
mod portable;
mod random;
#[cfg(any(feature = "profile", feature = "deadlock_detection"))]
pub(crate) mod stack;
#[cfg(feature = "std")]
mod table;
#[cfg(feature = "std")]
mod threads;
#[cfg(all(feature = "std", target_os = "linux", not(breakstep_portable)))]
mod topology;

#[cfg(target_has_atomic = "8")]
pub(crate) mod atomic {
    pub(crate) use core::sync::atomic::*;

    #[cfg(all(
        any(
            feature = "future",
            feature = "ordered",
            feature = "pace",
            feature = "profile",
            feature = "shard",
            feature = "stats"
        ),
        not(target_has_atomic = "64")
    ))]
    pub(crate) use portable_atomic::AtomicU64;
}

pub(crate) use hooks::*;
pub(crate) use pause::pause;
pub(crate) use random::*;

cfg_select! {
    feature = "std" => {
        pub(crate) use cell::UnsafeCell;
        pub(crate) use fork::forks;
        pub(crate) use std::thread::sleep;
        pub(crate) use table::{global, spread};

        /// The monotonic clock.
        #[inline]
        pub(crate) fn now() -> std::time::Instant {
            std::time::Instant::now()
        }

        /// The monotonic clock, if there is one.
        #[inline]
        pub(crate) fn try_now() -> Option<std::time::Instant> {
            HAS_CLOCK.then(now)
        }
    }
    _ => {}
}

cfg_select! {
    checker => {
        pub(crate) use checker::*;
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
        pub(crate) use {linux::*, table::address_table, threads::*};
    }
    _ => {
        pub(crate) use {portable::*, table::address_table, threads::*};
    }
}

/// A number from 1 up, larger than any returned before.
#[cfg(any(feature = "ordered", feature = "retry"))]
pub(crate) fn next_sequence_number() -> u64 {
    static NEXT: atomic::AtomicU64 = atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, atomic::Ordering::Relaxed)
}
