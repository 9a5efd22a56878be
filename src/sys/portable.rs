//! The back end for everything but Linux, where `--cfg breakstep_portable`
//! selects it. It may allocate, and its sleepers outlive a `fork`.

use core::cell::Cell;
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Sleeping on a 32-bit word. See the Linux back end for the contract.
pub(crate) mod futex {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use std::time::Instant;

    use parking_lot_core::{DEFAULT_UNPARK_TOKEN, FilterOp, ParkToken};

    /// parking_lot_core demands keys that the caller controls, and a late wake
    /// names a word that is gone. So the key is an address in this array, and
    /// the word's address rides in the park token. The length is prime, to
    /// spread words that sit at one offset in different stacks.
    static KEYS: [u8; 1021] = [0; _];

    fn key(word: *const AtomicU32) -> usize {
        (&raw const KEYS[word.addr() % KEYS.len()]).addr()
    }

    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Option<Instant>) {
        let token = ParkToken(core::ptr::from_ref(word).addr());
        let unchanged = || word.load(Relaxed) == expected;
        // SAFETY: the key is ours, and no callback panics or parks.
        unsafe { parking_lot_core::park(key(word), unchanged, || (), |_, _| (), token, deadline) };
    }

    /// It wakes every sleeper, as any of them may be woken for no reason.
    pub(crate) fn wake(word: *const AtomicU32, _threads: i32) {
        let filter = |ParkToken(address)| {
            if address == word.addr() { FilterOp::Unpark } else { FilterOp::Skip }
        };
        // SAFETY: the key is ours, and no callback panics or parks.
        unsafe { parking_lot_core::unpark_filter(key(word), filter, |_| DEFAULT_UNPARK_TOKEN) };
    }
}

/// Whether the thread that we wait for could be running now. It is only a hint.
pub(crate) fn has_other_cpus() -> bool {
    cpus() > 1
}

/// The most CPUs that any caller could use when it first asked, or two if the system will not say.
/// A thread that is pinned may see only its own, so each thread asks until one has seen several.
pub(crate) fn cpus() -> usize {
    // This is no `LazyLock`, in which a stopped thread would stop the lock-free callers too.
    static CPUS: AtomicUsize = AtomicUsize::new(1);
    std::thread_local!(static HAS_ASKED: Cell<bool> = const { Cell::new(false) });
    if CPUS.load(Relaxed) == 1 && !HAS_ASKED.replace(true) {
        CPUS.fetch_max(std::thread::available_parallelism().map_or(2, NonZeroUsize::get), Relaxed);
    }
    CPUS.load(Relaxed)
}

/// The groups of CPUs that share a cache are unknown here, so there is one.
pub(crate) fn cache_group() -> u8 {
    0
}
