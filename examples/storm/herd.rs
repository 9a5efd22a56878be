//! Every client wants to call at the same instant, and may put it off for 5 s.

use std::time::Duration;

use breakstep::retry::Schedule;
use breakstep::{Jitter, pace};
use harness::{Plot, Scale};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::sim::{MS, Report, SECOND, peak, per_bin};

const WINDOW: Duration = Duration::from_secs(5);

pub fn run(clients: usize, seed: u64) -> Report {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut jittered = |jitter| {
        let delay = |_| Schedule::new(WINDOW, WINDOW).jitter(jitter).seed(rng.random()).delay(0);
        Vec::from_iter((0..clients).map(delay))
    };
    let splay = |node| pace::splay(format!("node-{node}"), seed.to_le_bytes(), WINDOW);
    let title = format!("Simulated: {clients} clients, one spike against a 5 s window");
    let (mut rows, mut plot) = (Vec::new(), Plot::new(title, "seconds", "calls per 100 ms"));
    plot.y_scale = Scale::Log;
    for (name, times) in [
        ("at once", vec![Duration::ZERO; clients]),
        ("equal", jittered(Jitter::Equal)),
        ("full", jittered(Jitter::Full)),
        ("splay", (0..clients).map(splay).collect()),
    ] {
        let counts = per_bin(&times, MS * 100, WINDOW + SECOND);
        let mean = times.iter().sum::<Duration>() / clients as u32;
        rows.push(vec![name.into(), peak(&counts).to_string(), mean.as_millis().to_string()]);
        plot.add(name, counts.into_iter().map(|(at, count)| (at, count.max(1.0))));
    }
    Report { columns: &["strategy", "peak_per_100_ms", "mean_delay_ms"], rows, plot }
}
