//! The plots, from stored results.

use harness::{Plot, Role, Row, Scale};
use itertools::Itertools;

use crate::{Result, results};

/// A line for each contender.
fn lines(mut plot: Plot, rows: &[Row], point: impl Fn(&Row) -> Option<(f64, f64)>) -> Plot {
    for name in rows.iter().map(|row| &row.contender).unique() {
        plot.add(name, rows.iter().filter(|row| row.contender == *name).filter_map(&point));
    }
    plot
}

pub fn all() -> Result<[(&'static str, Plot); 3]> {
    let mut throughput =
        Plot::new("Mutex throughput, empty section".into(), "threads", "million locks a second");
    throughput.x_scale = Scale::Doubling;
    let mut rows = [results("alone")?, results("empty")?].concat();
    rows.retain(|row| row.role != Role::Other);
    let throughput = lines(throughput, &rows, |row| Some((row.threads as f64, row.mops)));

    let mut waits = Plot::new(
        "Worst wait in a third of a second, empty section".into(),
        "threads",
        "milliseconds",
    );
    (waits.x_scale, waits.y_scale) = (Scale::Doubling, Scale::Log);
    let rows = results("waits")?;
    let waits = lines(waits, &rows, |row| {
        (row.load == rows[0].load).then_some((row.threads as f64, row.worst_ns? as f64 / 1e6))
    });

    let title = "CAS on one word, 2 threads: adaptive against each fixed delay";
    let backoff = Plot::new(
        title.into(),
        "nanoseconds between updates (0 is shown as 1)",
        "share of the best fixed delay",
    );
    let mut rows = results("cas-grid")?;
    rows.retain(|row| {
        row.threads == 2 && (row.role == Role::Peer || row.contender == "Backoff::spin")
    });
    let mut backoff = lines(backoff, &rows, |row| {
        let outside =
            row.load.strip_prefix("CAS: 0ns in, ")?.strip_suffix(" out")?.replace('µ', "u");
        Some((humantime::parse_duration(&outside).ok()?.as_nanos().max(1) as f64, row.ratio?))
    });
    backoff.x_scale = Scale::Log;
    Ok([("throughput", throughput), ("worst-wait", waits), ("backoff", backoff)])
}
