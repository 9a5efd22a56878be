//! The short retry of a task, which may not yield its thread, before it draws a ticket.

use crate::sys::atomic::{AtomicU8, Ordering::Relaxed};
use crate::{jitter, sys};

/// The first pause of a retry, in which a holder can get through several sections. Each of the others is twice as long as the last.
const FIRST_PAUSE_NANOS: u64 = 512;
/// With so many pauses, a retry lasts about as long as a few switches between tasks.
const PAUSES: usize = sys::shrunk(3);
/// After retries that were in vain, up to this many callers do without.
const MOST_SKIPS: u8 = 127;

/// Pauses and calls `look` a few times, until it returns something.
pub(super) fn retry<R>(mut look: impl FnMut() -> Option<R>) -> Option<R> {
    (0..PAUSES).take_while(|_| sys::has_other_cpus()).find_map(|pause| {
        sys::pause(jitter::upper_half(FIRST_PAUSE_NANOS << pause, sys::random()));
        look()
    })
}

/// Whether it has lately paid to retry. It cannot while the holder is not running.
pub(super) struct ShortRetry {
    skips_left: AtomicU8,
    next_skips: AtomicU8,
}

impl ShortRetry {
    pub(super) const fn new() -> Self {
        Self { skips_left: AtomicU8::new(0), next_skips: AtomicU8::new(0) }
    }

    /// Like [`retry`], unless that has been in vain.
    pub(super) fn run<R>(&self, look: impl FnMut() -> Option<R>) -> Option<R> {
        if let Some(left) = self.skips_left.load(Relaxed).checked_sub(1) {
            self.skips_left.store(left, Relaxed);
            return None;
        }
        let (seen, skips) = (retry(look), self.next_skips.load(Relaxed));
        if seen.is_none() {
            self.skips_left.store(skips, Relaxed);
            self.next_skips.store(MOST_SKIPS.min(skips * 2 + 1), Relaxed);
        } else if skips > 0 {
            self.next_skips.store(skips / 2, Relaxed);
        }
        seen
    }
}
