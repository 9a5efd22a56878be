//! The Linux back end. Nothing here allocates.

use core::cell::Cell;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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

    /// Wakes one thread that sleeps on `word`, which may dangle: the kernel uses
    /// a private futex's address only as a key, and futex(2) tells whoever has
    /// reused that address to expect spurious wake-ups.
    pub(crate) fn wake(word: *const AtomicU32) {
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
        for thread in [THIS_THREAD, std::process::id().cast_signed()] {
            let cpu = affinity(thread)
                .filter(|mask| count(mask) == 1)
                .and_then(|mask| {
                    let word = mask.iter().position(|&word| word != 0)?;
                    Some(word * usize::BITS as usize + mask[word].trailing_zeros() as usize)
                })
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
    affinity(THIS_THREAD).map_or(MOST_CPUS, |mask| count(&mask))
}

const THIS_THREAD: libc::pid_t = 0;
const MOST_CPUS: usize = 1024;

/// One bit for each CPU.
type Mask = [usize; MOST_CPUS / usize::BITS as usize];

/// The CPUs that `thread` may run on, unless the machine has more than a mask holds.
fn affinity(thread: libc::pid_t) -> Option<Mask> {
    let mut mask: Mask = [0; _];
    // SAFETY: it writes no more than the size that it is given.
    let result =
        unsafe { libc::sched_getaffinity(thread, size_of::<Mask>(), (&raw mut mask).cast()) };
    (result == 0).then_some(mask)
}

fn count(mask: &Mask) -> usize {
    mask.iter().map(|word| word.count_ones() as usize).sum()
}
