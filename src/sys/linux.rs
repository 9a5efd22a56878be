//! The Linux back end. Nothing here allocates.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Sleeping on a 32-bit word.
pub(crate) mod futex {
    use core::sync::atomic::AtomicU32;
    use std::time::Instant;

    use rustix::thread::futex::{self, Flags, Timespec};

    /// Sleeps if `word` holds `expected`, until a wake or the deadline. It may
    /// also return for no reason, so the caller looks again at word and clock.
    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) {
        // A timeout too long for a `timespec` is as good as none.
        let timeout = deadline.and_then(|deadline| {
            Timespec::try_from(deadline.saturating_duration_since(crate::sys::now())).ok()
        });
        // EAGAIN, EINTR and ETIMEDOUT all mean "look again".
        let _ = futex::wait(word, Flags::PRIVATE, expected, timeout.as_ref());
    }

    /// Wakes one thread that sleeps on `word`, which may dangle: the kernel uses
    /// a private futex's address only as a key, and futex(2) tells whoever has
    /// reused that address to expect spurious wake-ups.
    pub(crate) fn wake(word: *const AtomicU32) {
        const FUTEX: libc::c_long = cfg_select! {
            // This architecture never had the call with 32-bit times.
            target_arch = "riscv32" => libc::SYS_futex_time64,
            _ => libc::SYS_futex,
        };
        // rustix takes a reference, which must not dangle, hence libc.
        // SAFETY: FUTEX_WAKE reads and writes no user memory.
        unsafe { libc::syscall(FUTEX, word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, 1) };
    }
}

/// Whether the thread that we wait for could be running now.
///
/// One thread's affinity cannot tell: in a thread-per-core runtime each sees a
/// single CPU. So this pools the main thread's mask with that of every thread
/// that asks, and says no only while all of them name the same one CPU.
#[inline]
pub(crate) fn has_other_cpus() -> bool {
    const UNKNOWN: usize = usize::MAX - 1;
    const SEVERAL: usize = usize::MAX;
    static ONLY_CPU: AtomicUsize = AtomicUsize::new(UNKNOWN);
    std::thread_local!(static POOLED: Cell<bool> = const { Cell::new(false) });

    #[cold]
    fn pool_affinity() {
        use rustix::thread::{CpuSet, sched_getaffinity};
        for thread in [None, Some(rustix::process::getpid())] {
            let cpu = sched_getaffinity(thread)
                .ok()
                .filter(|mask| mask.count() == 1)
                .and_then(|mask| (0..CpuSet::MAX_CPU).find(|&cpu| mask.is_set(cpu)))
                .unwrap_or(SEVERAL);
            if ONLY_CPU.compare_exchange(UNKNOWN, cpu, Relaxed, Relaxed).is_err_and(|c| c != cpu) {
                ONLY_CPU.store(SEVERAL, Relaxed);
            }
        }
    }

    if ONLY_CPU.load(Relaxed) != SEVERAL && !POOLED.replace(true) {
        pool_affinity();
    }
    ONLY_CPU.load(Relaxed) == SEVERAL
}

/// How many CPUs this thread may run on. A cgroup's quota is slow to read, and does
/// not limit how many threads run at once.
#[cfg(feature = "shard")]
pub(crate) fn cpus() -> usize {
    use rustix::thread::{CpuSet, sched_getaffinity};
    // It fails if the machine has more CPUs than a mask holds.
    sched_getaffinity(None).map_or(CpuSet::MAX_CPU, |mask| mask.count() as usize)
}
