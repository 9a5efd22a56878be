use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use super::{now, yield_now};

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
    // Only hints, so a lost update does no harm.
    static SKIPS_LEFT: AtomicU32 = AtomicU32::new(0);
    static PENALTY: AtomicU32 = AtomicU32::new(FEWEST_SKIPS);

    if let Some(left) = SKIPS_LEFT.load(Relaxed).checked_sub(1) {
        SKIPS_LEFT.store(left, Relaxed);
        return false;
    }
    let start = now();
    yield_now();
    let penalty = PENALTY.load(Relaxed);
    if now() - start > SLOW && SKIPS_LEFT.load(Relaxed) == 0 {
        SKIPS_LEFT.store(penalty, Relaxed);
        PENALTY.store(MOST_SKIPS.min(penalty * 4), Relaxed);
    } else if penalty > FEWEST_SKIPS {
        PENALTY.store(penalty - penalty / FORGIVEN_SHARE, Relaxed);
    }
    true
}
