//! Busy-waiting for a length of time. One pause instruction lasts from under a
//! nanosecond to about fifty, depending on the CPU, so it is measured once.

/// The length of a pause where there is no clock to measure it, in picoseconds.
const NOMINAL_PAUSE_PICOS: u32 = cfg_select! {
    // These have no pause instruction, and run a round of the bare loop in about this.
    any(
        target_family = "wasm",
        target_arch = "powerpc",
        target_arch = "powerpc64",
        target_arch = "s390x",
    ) => 500,
    // This is the middle of the range on x86.
    _ => 20_000,
};

/// Spins for about `nanos`, and for one pause instruction at least. Returns the
/// nanoseconds that this should have taken, for callers that keep a budget.
#[inline]
pub(crate) fn pause(nanos: u64) -> u64 {
    let picos = u64::from(pause_picos());
    let pauses = (nanos.saturating_mul(1000) / picos).max(1);
    spin(pauses);
    let nanos = (pauses * picos).div_ceil(1000);
    #[cfg(feature = "stats")]
    super::idle::add(nanos);
    nanos
}

#[inline]
fn spin(pauses: u64) {
    let mut done = 0;
    for pause in 0..pauses {
        core::hint::spin_loop();
        // On some targets that hint compiles to nothing, and an empty loop would be deleted.
        // SAFETY: it is a local variable.
        unsafe { (&raw mut done).write_volatile(pause) };
    }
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
        /// Long enough to dwarf the reading of the clock.
        const SAMPLE_NANOS: u128 = 1_000;
        let time = |pauses| {
            let start = super::now();
            spin(pauses);
            (super::now() - start).as_nanos()
        };
        // An interrupt can only lengthen a sample, so the shortest is the truest.
        let sample = |pauses| {
            let nanos = time(pauses).min(time(pauses)).min(time(pauses));
            (nanos >= SAMPLE_NANOS).then(|| nanos * 1000 / u128::from(pauses))
        };
        let picos = match [100, 1_000, 10_000].into_iter().find_map(sample) {
            Some(plausible @ ..=200_000) => plausible as u32,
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
