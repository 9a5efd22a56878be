//! What the simulated `sys` stands for.

#[allow(dead_code, unexpected_cfgs, reason = "it serves more of breakstep")]
#[path = "../../../src/sys/cell.rs"]
mod cell;
#[path = "../../../src/sys/pause.rs"]
mod pause;

pub use std::sync::atomic;
pub use std::thread::yield_now;

pub(crate) use cell::UnsafeCell;
pub(crate) use pause::pause;

fn now() -> std::time::Instant {
    std::time::Instant::now()
}

pub fn pause_times(count: u32) {
    (0..count).for_each(|_| std::hint::spin_loop());
}

#[inline(always)]
pub fn spin_until<A: atomic_traits::Atomic<Type: Copy>>(
    atomic: &A,
    is_wanted: impl Fn(A::Type) -> bool,
) -> A::Type {
    loop {
        match atomic.load(atomic::Ordering::Acquire) {
            value if is_wanted(value) => return value,
            // A queue lock with more threads than cores could take minutes to drain.
            _ if harness::is_winding_down() => yield_now(),
            _ => pause_times(1),
        }
    }
}

pub mod futex {
    /// No baseline wakes more than one thread.
    pub fn wake(word: *const super::atomic::AtomicU32, _threads: i32) {
        atomic_wait::wake_one(word);
    }

    pub fn wait(word: &super::atomic::AtomicU32, expected: u32, _: Option<std::time::Instant>) {
        atomic_wait::wait(word, expected);
    }
}

/// The two CPUs of a calibration count as one group, wherever they are.
pub fn cache_group() -> u8 {
    0
}
