//! What a forked child must do differently from its parent. Only Linux has this.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between the first process and this one. If it changes while
/// user code runs, the other threads are gone, and so are all tickets.
#[inline]
pub(crate) fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// The part of the fork handler that is not about the table of queues.
#[cfg(target_os = "linux")]
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
    super::random::reseed_in_child();
}

/// Has the loader run `$body` before `main`, and before any constructor of the program. Those
/// have priority 101 or later, so this has 99.
#[cfg(target_os = "linux")]
macro_rules! run_at_load {
    ($body:block) => {
        #[used]
        #[unsafe(link_section = ".init_array.00099")]
        static RUN_AT_LOAD: extern "C" fn() = {
            extern "C" fn run() $body
            run
        };
    };
}
#[cfg(target_os = "linux")]
pub(crate) use run_at_load;
