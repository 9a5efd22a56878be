use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Computation that takes a set time and touches no shared memory.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    steps: u64,
}

impl Work {
    /// Work that lasts about `length` on this machine.
    pub fn new(length: Duration) -> Self {
        static STEP_SECONDS: LazyLock<f64> = LazyLock::new(|| {
            const STEPS: u64 = 200_000;
            let time = |_| {
                let start = Instant::now();
                burn(STEPS, black_box(&mut 1));
                start.elapsed().as_secs_f64() / STEPS as f64
            };
            (0..50).map(time).fold(f64::INFINITY, f64::min)
        });
        Self { steps: (length.as_secs_f64() / *STEP_SECONDS).round() as u64 }
    }

    #[inline(always)]
    pub(crate) fn varied(self, rng: &mut fastrand::Rng) -> Self {
        if self.steps == 0 {
            return self;
        }
        let share = u64::from(rng.u16(..));
        Self { steps: self.steps.div_ceil(2) + ((self.steps * share) >> u16::BITS) }
    }

    /// Does the work. Each piece starts from the result of the last, `chain`, or
    /// the CPU would overlap short pieces and finish them early.
    #[inline]
    pub fn run(self, chain: &mut u64) {
        if self.steps != 0 {
            burn(self.steps, chain);
        }
    }
}

/// Every contender calls this one copy, with the chain in memory, so that neither
/// code alignment nor register allocation favours any of them.
#[inline(never)]
fn burn(steps: u64, chain: &mut u64) {
    let step = |x: u64, _| (x ^ (x >> 7)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    *chain = (0..steps).fold(*black_box(&*chain), step);
}
