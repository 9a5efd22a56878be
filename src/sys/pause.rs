//! Busy-waiting for a length of time. One pause instruction lasts from under a
//! nanosecond to about fifty, depending on the CPU, so it is measured once.

use core::hint::spin_loop;

/// The length of a pause where there is no clock to measure it, in picoseconds:
/// the middle of the range on x86.
const NOMINAL_PAUSE_PICOS: u32 = 20_000;

/// Spins for about `nanos`, and for one pause instruction at least. Returns the
/// nanoseconds that this should have taken, for callers that keep a budget.
#[inline]
pub(crate) fn pause(nanos: u64) -> u64 {
    let picos = u64::from(pause_picos());
    let pauses = (nanos.saturating_mul(1000) / picos).max(1);
    for _ in 0..pauses {
        spin_loop();
    }
    (pauses * picos).div_ceil(1000)
}

// On wasm, `Instant::now` may panic.
#[cfg(any(not(feature = "std"), target_family = "wasm"))]
fn pause_picos() -> u32 {
    NOMINAL_PAUSE_PICOS
}

#[cfg(all(feature = "std", not(target_family = "wasm")))]
#[inline]
fn pause_picos() -> u32 {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    /// Zero until measured. Racing threads measure much the same, so any may win.
    static PICOS: AtomicU32 = AtomicU32::new(0);

    #[cold]
    fn measure() -> u32 {
        /// Enough to dwarf the clock read, few enough to finish in microseconds.
        const PAUSES: u32 = 100;
        let time_once = || {
            let start = super::now();
            (0..PAUSES).for_each(|_| spin_loop());
            (super::now() - start).as_nanos() * 1000 / u128::from(PAUSES)
        };
        // An interrupt can only lengthen a sample, so the shortest is the truest.
        let picos = match time_once().min(time_once()).min(time_once()) {
            plausible @ 100..=200_000 => plausible as u32,
            _ => NOMINAL_PAUSE_PICOS, // The clock is too coarse for this.
        };
        PICOS.store(picos, Relaxed);
        picos
    }

    match PICOS.load(Relaxed) {
        0 => measure(),
        picos => picos,
    }
}
