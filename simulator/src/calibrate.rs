//! Compares the simulation with this machine, on loads that are drawn at random.

use std::io;

use serde::{Deserialize, Serialize};

use crate::cell::Cell;
use crate::measure::{self, median};
use crate::profile::Profile;
use crate::{native, simulated};

const LOADS: usize = 20;
/// Each figure is the median of this many runs, real or simulated.
const ROUNDS: usize = 5;
pub const TOLERANCE: f64 = 0.25;

#[derive(Deserialize, Serialize)]
pub struct Comparison {
    pub load: String,
    pub threads: usize,
    pub busy: usize,
    pub contender: String,
    /// Whether the two CPUs were near each other, and were simulated so.
    pub is_near: bool,
    pub measured_mops: f64,
    pub simulated_mops: f64,
}

impl Comparison {
    pub fn is_close(&self) -> bool {
        (self.simulated_mops - self.measured_mops).abs() <= TOLERANCE * self.measured_mops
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

/// Runs until `ROUNDS` runs have had the CPUs equally far apart, before and after, for a
/// hypervisor may move them at any time. Returns whether that was near, and the median.
fn measure_steadily(profile: &Profile, run: impl Fn() -> f64) -> (bool, f64) {
    let is_near = || measure::transfer() < (profile.near.ns * profile.far.ns).sqrt();
    let mut rates = [Vec::new(), Vec::new()];
    loop {
        let (was_near, rate) = (is_near(), run());
        let rates = &mut rates[usize::from(was_near)];
        rates.extend((was_near == is_near()).then_some(rate));
        if rates.len() == ROUNDS {
            return (was_near, median(rates.clone()));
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
        for ((name, _, real), (.., model)) in contenders.zip(simulated::load::contenders(cell.load))
        {
            let (is_near, measured) = measure_steadily(profile, || real(&cell).throughput());
            cell.profile.cores_per_group = if is_near { 2 } else { 1 };
            let simulate = |seed| model(&Cell { seed, ..cell.clone() }).throughput();
            let simulated = median((0..ROUNDS as u64).map(simulate).collect());
            all.push(Comparison {
                load: cell.name(),
                threads: cell.threads(),
                busy: cell.busy,
                contender: name.into(),
                is_near,
                measured_mops: measured / 1e6,
                simulated_mops: simulated / 1e6,
            });
        }
    }
    let close = all.iter().filter(|it| it.is_close()).count();
    eprintln!("{close} of {} cells are within {}%", all.len(), TOLERANCE * 100.0);
    harness::write_csv(&all, out)
}
