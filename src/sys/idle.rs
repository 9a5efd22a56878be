//! How long this thread has spent in pauses and yields, for `stats`.
//!
//! A short wait ends under the lock, where reading the clock would hold up everyone else.

use core::cell::Cell;

std::thread_local!(static NANOS: Cell<u64> = const { Cell::new(0) });

/// The total so far, which wraps.
#[inline]
pub(crate) fn nanos() -> u64 {
    NANOS.get()
}

#[inline]
pub(super) fn add(nanos: u64) {
    NANOS.update(|total| total.wrapping_add(nanos));
}
