//! The Linux back end. Nothing here allocates.

use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::Relaxed};

pub(crate) use super::topology::cache_group;
use super::topology::{MOST_CPUS, find_groups};

/// Sleeping on a 32-bit word.
pub(crate) mod futex {
    use core::sync::atomic::AtomicU32;
    use std::time::Instant;

    const FUTEX: libc::c_long = cfg_select! {
        // This architecture never had the call with 32-bit times.
        target_arch = "riscv32" => libc::SYS_futex_time64,
        _ => libc::SYS_futex,
    };

    /// A field of that call's `timespec`, which may differ from the C library's.
    type Time = cfg_select! {
        any(target_arch = "riscv32", target_arch = "x86_64") => i64,
        _ => libc::c_long,
    };

    /// Sleeps if `word` holds `expected`, until a wake or the deadline. It may
    /// also return for no reason, so the caller looks again at word and clock.
    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) {
        // A timeout too long for a `timespec` is as good as none.
        let timeout = deadline.and_then(|deadline| {
            let left = deadline.saturating_duration_since(crate::sys::now());
            Some([Time::try_from(left.as_secs()).ok()?, left.subsec_nanos() as Time])
        });
        let timeout = timeout.as_ref().map_or(core::ptr::null(), |timeout| timeout.as_ptr());
        let operation = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: both pointers are valid for the call. EAGAIN, EINTR and ETIMEDOUT
        // all mean "look again".
        unsafe { libc::syscall(FUTEX, word.as_ptr(), operation, expected, timeout) };
    }

    /// Wakes up to this many `threads` that sleep on `word`, which may dangle: the kernel uses
    /// a private futex's address only as a key, and futex(2) tells whoever has
    /// reused that address to expect spurious wake-ups.
    pub(crate) fn wake(word: *const AtomicU32, threads: i32) {
        // SAFETY: FUTEX_WAKE reads and writes no user memory.
        unsafe { libc::syscall(FUTEX, word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, threads) };
    }
}

/// Whether the thread that we wait for could be running now. It is only a hint.
///
/// Affinity cannot tell, because each thread has its own and may change it, and a sandbox may
/// forbid the call that reads it. So this goes by where the threads that ask are running. It says
/// no while all have been on one CPU, if that is two threads or the process began with one CPU.
#[inline]
pub(crate) fn has_other_cpus() -> bool {
    const UNKNOWN: i32 = i32::MIN;
    /// This is also what `sched_getcpu` returns if it fails.
    const SEVERAL: i32 = -1;
    static ONLY_CPU: AtomicI32 = AtomicI32::new(UNKNOWN);
    static LAST_THREAD: AtomicUsize = AtomicUsize::new(0);
    static HAS_TWO_THREADS: AtomicBool = AtomicBool::new(false);

    #[cold]
    fn note_cpu() -> bool {
        // SAFETY: it has no preconditions.
        let (cpu, thread) = (unsafe { libc::sched_getcpu() }, super::thread_id().get());
        if ONLY_CPU.load(Relaxed) != cpu
            && ONLY_CPU.compare_exchange(UNKNOWN, cpu, Relaxed, Relaxed).is_err_and(|it| it != cpu)
        {
            ONLY_CPU.store(SEVERAL, Relaxed);
            return true;
        }
        if !HAS_TWO_THREADS.load(Relaxed)
            && ![0, thread].contains(&LAST_THREAD.swap(thread, Relaxed))
        {
            HAS_TWO_THREADS.store(true, Relaxed);
        }
        !HAS_TWO_THREADS.load(Relaxed) && cpus() > 1
    }

    ONLY_CPU.load(Relaxed) == SEVERAL || note_cpu()
}

/// How many CPUs the process could run on when it began. A cgroup's quota is slow to read, and
/// does not limit how many threads run at once.
pub(crate) fn cpus() -> usize {
    /// With more than this, the call below fails.
    static CPUS: AtomicUsize = AtomicUsize::new(MOST_CPUS);
    super::fork::run_at_load!({
        // SAFETY: all zeroes is an empty set, and the call writes no more than its size.
        unsafe {
            let mut allowed: libc::cpu_set_t = core::mem::zeroed();
            if libc::sched_getaffinity(0, size_of_val(&allowed), &raw mut allowed) == 0 {
                CPUS.store(libc::CPU_COUNT(&allowed) as usize, Relaxed);
            }
            // With two CPUs, racers have no use for the groups.
            if libc::CPU_COUNT(&allowed) > 2 {
                find_groups((0..MOST_CPUS).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed)));
            }
        }
    });
    CPUS.load(Relaxed)
}
