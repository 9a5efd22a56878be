//! What a forked child must do differently from its parent. Only Linux has this.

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

/// Has `fork` call an `unsafe extern "C" fn()` in the child.
///
/// The handler is registered at load time. On first use would be too late:
/// `pthread_atfork` may allocate and takes a lock that `fork` holds, and the
/// child runs handlers in order of registration, so ours must precede any that
/// unlocks a mutex.
macro_rules! run_in_forked_child {
    ($handler:path) => {
        #[cfg(target_os = "linux")]
        $crate::sys::run_at_load!({
            // SAFETY: the handler runs in the child, while it has one thread.
            unsafe { libc::pthread_atfork(None, None, Some($handler)) };
        });
        #[cfg(not(target_os = "linux"))]
        const _: unsafe extern "C" fn() = $handler;
    };
}
pub(crate) use run_in_forked_child;

/// How many forks lie between the first process and this one. If it changes while
/// user code runs, the other threads are gone, and so are all tickets.
#[inline]
pub(crate) fn forks() -> u32 {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    static FORKS: AtomicU32 = AtomicU32::new(0);
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    run_in_forked_child!(count);
    FORKS.load(Relaxed)
}
