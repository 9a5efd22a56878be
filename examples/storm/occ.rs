//! The model of AWS's "Exponential Backoff And Jitter". Each client reads a row's
//! version and writes it conditionally, until it succeeds once. Each of the four
//! network legs takes |Normal(10, 2)| ms, and calls are writes.

use std::time::Duration;

use breakstep::Jitter;
use breakstep::retry::Schedule;
use harness::Plot;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::Normal;

use crate::sim::{Events, MS, Report, SECOND};

const TRIALS: u32 = 100;

/// What arrives at the server.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Read { client: usize },
    Write { client: usize, version: u32 },
}

/// Returns the calls, and when the last reply arrived.
fn trial(clients: usize, schedule: &Schedule, rng: &mut StdRng) -> (u32, Duration) {
    let mut schedules = Vec::from_iter((0..clients).map(|_| schedule.clone().seed(rng.random())));
    let network = Normal::<f64>::new(10.0, 2.0).expect("the parameters are valid");
    let mut leg = || MS.mul_f64(rng.sample(network).abs());
    let (mut events, mut current, mut calls, mut end) = (Events::new(), 0, 0, Duration::ZERO);
    (0..clients).for_each(|client| events.after(leg(), Event::Read { client }));
    while let Some(event) = events.pop() {
        match event {
            Event::Read { client } => {
                events.after(leg() + leg(), Event::Write { client, version: current })
            }
            Event::Write { version, .. } if version == current => {
                (calls, current, end) = (calls + 1, current + 1, end.max(events.now + leg()));
            }
            Event::Write { client, .. } => {
                calls += 1;
                let delay = schedules[client].next().expect("attempts are unlimited");
                events.after(leg() + delay + leg(), Event::Read { client });
            }
        }
    }
    (calls, end)
}

pub fn run(clients: usize, seed: u64) -> Report {
    let title =
        format!("Simulated: up to {clients} clients write one row, mean of {TRIALS} trials");
    let (mut rows, mut plot) = (Vec::new(), Plot::new(title, "clients", "calls"));
    // Their ceiling after the first failure is 5 ms × 2, which is our base.
    for (name, base, jitter) in [
        ("none", 0, Jitter::None),
        ("exponential", 10, Jitter::None),
        ("equal", 10, Jitter::Equal),
        ("full", 10, Jitter::Full),
        ("decorrelated", 5, Jitter::Decorrelated),
    ] {
        let schedule = Schedule::new(MS * base, SECOND * 2).jitter(jitter).unlimited_attempts();
        let mut rng = StdRng::seed_from_u64(seed);
        let means = [8, 4, 2, 1].map(|share| {
            let clients = clients.div_ceil(share);
            let (calls, times): (Vec<_>, Vec<_>) =
                (0..TRIALS).map(|_| trial(clients, &schedule, &mut rng)).unzip();
            (
                clients,
                f64::from(calls.iter().sum::<u32>()) / f64::from(TRIALS),
                times.iter().sum::<Duration>() / TRIALS,
            )
        });
        let [.., (_, calls, time)] = means;
        rows.push(vec![name.into(), format!("{calls:.0}"), time.as_millis().to_string()]);
        plot.add(name, means.map(|(clients, calls, _)| (clients as f64, calls)));
    }
    Report { columns: &["strategy", "calls", "time_ms"], rows, plot }
}
