//! When yielding pays.

use core::time::Duration;

use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sys::{self, now, yield_now};

/// How many threads must be getting up at once to hide the time that an idle CPU
/// takes to wake.
pub(crate) const CONCURRENT_WAKES: usize = sys::shrunk(8);

/// How many yields cost about as much as one sleep and wake-up.
pub(crate) const YIELDS_PER_SLEEP: u32 = sys::shrunk(8) as u32;

/// Yields, unless yielding has lately been dear. Returns whether it did.
///
/// Beside a busy thread, a yield gives away a whole time slice, where a sleeper
/// would have been woken at once. So a slow yield makes all threads skip some,
/// and more of them if slow yields keep coming.
pub(crate) fn yield_if_cheap() -> bool {
    /// Longer than other waiters take to look and yield back.
    const SLOW: Duration = Duration::from_millis(1);
    /// After one slow yield: about a slice's worth of sleeps.
    const FEWEST_SKIPS: u32 = 256;
    /// So many sleeps take a hundred times as long as a lost slice.
    const MOST_SKIPS: u32 = 65_536;
    /// Each fast yield forgives this share of the penalty.
    const FORGIVEN_SHARE: u32 = 256;
    // These are only hints, so a lost update does no harm.
    sys::global!(fn hints() -> [AtomicU32; 2] = [AtomicU32::new(0), AtomicU32::new(FEWEST_SKIPS)]);
    // To a protocol, yields before a sleep are only more looks, so the models make none.
    if !sys::overrule(true, &[false], u32::MAX) {
        return false;
    }
    let [skips_left, next_penalty] = hints();

    if let Some(left) = skips_left.load(Relaxed).checked_sub(1) {
        skips_left.store(left, Relaxed);
        return false;
    }
    let start = now();
    yield_now();
    let penalty = next_penalty.load(Relaxed);
    if now() - start > SLOW && skips_left.load(Relaxed) == 0 {
        skips_left.store(penalty, Relaxed);
        next_penalty.store(MOST_SKIPS.min(penalty * 4), Relaxed);
    } else if penalty > FEWEST_SKIPS {
        next_penalty.store(penalty - penalty / FORGIVEN_SHARE, Relaxed);
    }
    true
}
