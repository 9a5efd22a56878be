//! Whether this thread is fighting over a hot word.
//!
//! On the hottest word a thread seldom loses twice in a row, because a failed CAS
//! leaves it owning the cache line. So this remembers losses across operations.
//! That takes a thread-local and a clock, and without them no word is hot.

#[cfg(not(all(feature = "std", not(target_family = "wasm"))))]
pub(super) use blind::*;
#[cfg(all(feature = "std", not(target_family = "wasm")))]
pub(super) use timed::*;

#[cfg(all(feature = "std", not(target_family = "wasm")))]
mod timed {
    use core::cell::Cell;
    use core::time::Duration;
    use std::time::Instant;

    use crate::sys;

    /// Losses between two readings of the clock.
    const WINDOW: u64 = 6;
    /// Threads that collide this often get less done than one would alone.
    const HOT_WINDOW: Duration = Duration::from_nanos(WINDOW * 420);

    sys::thread_local! {
        static LOSSES: Cell<(u64, Option<Instant>)> = const { Cell::new((0, None)) };
    }

    /// Counts a loss, and returns whether the last few came close
    /// together.
    pub(crate) fn count_loss() -> bool {
        let (losses, since) = LOSSES.get();
        if losses + 1 < WINDOW {
            LOSSES.set((losses + 1, since));
            return false;
        }
        let now = sys::now();
        let is_hot = since.is_some_and(|since| now - since < HOT_WINDOW);
        // A random head start, or the same thread would give way every time.
        LOSSES.set((if is_hot { sys::random() % WINDOW } else { 0 }, Some(now)));
        is_hot
    }

    /// Starts afresh, because this thread has had to wait for another. Threads that
    /// need each other gain nothing when one of them stays away.
    pub(crate) fn forget() {
        LOSSES.set((0, None));
    }
}

#[cfg(not(all(feature = "std", not(target_family = "wasm"))))]
mod blind {
    pub(crate) fn count_loss() -> bool {
        false
    }

    pub(crate) fn forget() {}
}
