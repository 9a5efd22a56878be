//! How much of a load's CPU time is spent in locks.

use harness::Sample;
use pprof::{ProfilerGuardBuilder, Symbol};

const SAMPLES_A_SECOND: i32 = 1_000;

/// The source of either parking_lot, its helpers, or the patch. lock_api is left out, because
/// its frames also surround users' closures.
fn is_in_lock(symbol: &Symbol) -> bool {
    ["parking_lot", "compat/locks/"].iter().any(|folder| symbol.filename().contains(folder))
}

/// A sample counts if any frame of its stack is in a lock, even an inlined one. Time in the
/// kernel counts for the code that made the system call.
pub fn run(load: impl FnOnce() -> Sample) -> pprof::Result<Sample> {
    let profiler = ProfilerGuardBuilder::default().frequency(SAMPLES_A_SECOND).build()?;
    let sample = load();
    let (mut in_locks, mut total) = (0, 0);
    for (stack, count) in profiler.report().build()?.data {
        total += count;
        in_locks += if stack.frames.iter().flatten().any(is_in_lock) { count } else { 0 };
    }
    Ok(Sample { in_locks: Some(in_locks as f64 / total as f64), ..sample })
}
