//! A small number for each thread, which picks its row or shard in a table.
//!
//! Threads take the numbers in turn, so those that run together seldom pick the same one.

use core::cell::Cell;

use crate::sys;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};

sys::thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}

/// This thread's number.
#[inline]
pub(crate) fn get() -> usize {
    match NUMBER.get() {
        0 => renew(),
        number => number,
    }
}

/// Gives this thread the next number, as when it has met another thread in a table.
#[cold]
pub(crate) fn renew() -> usize {
    sys::global!(fn last_number() -> AtomicUsize = AtomicUsize::new(0));
    NUMBER.set(last_number().fetch_add(1, Relaxed).wrapping_add(1));
    NUMBER.get()
}
