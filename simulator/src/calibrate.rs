//! Compares the simulation with this machine, on loads that are drawn at random.

use std::io;

use serde::{Deserialize, Serialize};

use crate::cell::Cell;
use crate::profile::Profile;
use crate::{measure, native, simulated};

const LOADS: usize = 20;
/// Each cell runs this many times, and keeps the run whose error is the median.
const ROUNDS: usize = 5;
pub const TOLERANCE: f64 = 0.25;

#[derive(Deserialize, Serialize)]
pub struct Comparison {
    pub load: String,
    pub threads: usize,
    pub busy: usize,
    pub contender: String,
    /// How long a cache line took between the two CPUs, in the real run and so in the simulated one.
    pub transfer_ns: f64,
    pub measured_mops: f64,
    pub simulated_mops: f64,
}

impl Comparison {
    /// The simulated throughput over the real one.
    pub fn ratio(&self) -> f64 {
        self.simulated_mops / self.measured_mops
    }

    pub fn is_close(&self) -> bool {
        (self.ratio() - 1.0).abs() <= TOLERANCE
    }
}

/// Of every five loads, two have a core for each thread, one has more threads than cores,
/// one has busy neighbours, and one is a CAS loop.
fn draw_load(index: usize, rng: &mut fastrand::Rng) -> Cell {
    let mut nanos = |most: f64| most.powf(rng.f64()) as u64;
    let mutex = format!("--inside {} --outside {}", 10 * nanos(300.0), 10 * nanos(1_000.0));
    let cas = format!("--load cas --inside {} --outside {}", nanos(100.0), nanos(1_000.0));
    let mutex = format!("{mutex} --lines {}", rng.usize(..4).saturating_sub(1));
    let flags = match index % 5 {
        0 | 1 => mutex,
        2 => format!("{mutex} --threads {}", rng.usize(3..=32)),
        3 => format!("{mutex} --threads {} --busy 2", rng.usize(2..=8)),
        _ => cas,
    };
    Cell::from_flags(&format!("--cores 2 --time 100ms {flags}"))
}

/// Runs until the CPUs are about as far apart after a run as before, for a hypervisor may move
/// them at any time. Returns the time of a transfer, and the result.
fn measure_steadily(run: impl Fn() -> f64) -> (f64, f64) {
    loop {
        let (before, rate, after) = (measure::transfer(), run(), measure::transfer());
        if before.max(after) < 1.5 * before.min(after) {
            return (before.midpoint(after), rate);
        }
    }
}

pub fn run(profile: &Profile, seed: u64, out: impl io::Write) -> io::Result<()> {
    if std::thread::available_parallelism()?.get() != 2 {
        return Err(io::Error::other("calibration takes exactly two CPUs: use taskset -c 0,1"));
    }
    let (mut rng, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
    for index in 0..LOADS {
        let mut cell = Cell { profile: profile.clone(), ..draw_load(index, &mut rng) };
        let contenders = native::load::contenders(cell.load).into_iter();
        for ((name, _, real), (.., model)) in contenders.zip(simulated::contenders(cell.load)) {
            let round = |seed| {
                let (transfer, measured) = measure_steadily(|| real(&cell).throughput());
                (cell.profile.near.ns, cell.profile.far.ns, cell.seed) = (transfer, transfer, seed);
                Comparison {
                    load: cell.name(),
                    threads: cell.threads(),
                    busy: cell.busy,
                    contender: name.into(),
                    transfer_ns: transfer.round(),
                    measured_mops: measured / 1e6,
                    simulated_mops: model(&cell).throughput() / 1e6,
                }
            };
            let mut rounds = Vec::from_iter((0..ROUNDS as u64).map(round));
            rounds.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
            all.push(rounds.swap_remove(ROUNDS / 2));
        }
    }
    let close = all.iter().filter(|it| it.is_close()).count();
    eprintln!("{close} of {} cells are within {}%", all.len(), TOLERANCE * 100.0);
    harness::write_csv(&all, out)
}
