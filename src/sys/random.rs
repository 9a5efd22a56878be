//! Random bits for jitter. At spin scale they need only differ between threads,
//! including those of processes that were forked from one parent.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::jitter;

#[cfg(feature = "std")]
std::thread_local! {
    /// Zero until it is seeded.
    static STATE: core::cell::Cell<u64> = const { core::cell::Cell::new(0) };
}

/// 64 random bits, with no allocation and no system call.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn random() -> u64 {
    let mut state = match STATE.get() {
        0 => seed(),
        state => state,
    };
    let bits = jitter::next_random(&mut state);
    STATE.set(state);
    bits
}

#[cfg(feature = "std")]
#[cold]
fn seed() -> u64 {
    jitter::seeded(PROCESS.load(Relaxed).into(), STATE.with(core::ptr::from_ref).addr() as u64)
}

/// The id of this process if it was forked, and so has the same addresses as its siblings.
#[cfg(feature = "std")]
static PROCESS: AtomicU32 = AtomicU32::new(0);

#[cfg(all(feature = "std", target_os = "linux"))]
pub(super) fn reseed_in_child() {
    PROCESS.store(std::process::id(), Relaxed);
    STATE.set(0);
}

/// 64 random bits. The stack address tells threads apart and the counter tells
/// calls apart; a lost increment costs nothing, so this needs no CAS.
#[cfg(not(feature = "std"))]
#[inline]
pub(crate) fn random() -> u64 {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let call = CALLS.load(Relaxed);
    CALLS.store(call.wrapping_add(1), Relaxed);
    let stack = (&raw const call).addr() as u64;
    jitter::next_random(&mut (stack ^ (u64::from(call) << 32)))
}

/// 64 random bits for sleep-scale jitter, which must also differ between processes.
/// A forked child inherits `RandomState`'s keys, so its id and the time are mixed in.
#[cfg(any(feature = "retry", feature = "pace"))]
pub(crate) fn entropy() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    let extra = cfg_select! {
        // There std has no source of randomness, and every instance has the same keys.
        all(target_family = "wasm", target_os = "unknown") => getrandom::u64().ok(),
        _ => cfg!(unix).then(|| (std::process::id(), super::now())),
    };
    RandomState::new().hash_one(extra)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::collections::BTreeSet;
    use std::io::{Read, Write};

    use super::random;

    #[test]
    fn forked_workers_each_draw_their_own_bits() {
        random();
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        let draws = BTreeSet::from_iter((0..4).map(|_| {
            // SAFETY: the child only draws, writes to a pipe and leaves by `_exit`.
            unsafe {
                if libc::fork() == 0 {
                    libc::_exit(writer.write_all(&random().to_le_bytes()).is_err().into());
                }
            }
            let mut bits = [0; 8];
            reader.read_exact(&mut bits).unwrap();
            u64::from_le_bytes(bits)
        }));
        assert_eq!(draws.len(), 4);
        assert!(!draws.contains(&random()));
    }
}
