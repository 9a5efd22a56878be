//! The tables, from a suite's rows.

use std::time::Duration;

use harness::{Role, Row, markdown, table};
use itertools::{Itertools, iproduct};

use crate::loads::suites::{Suite, View};

/// How many losses of each kind are listed.
const SHOWN: usize = 15;

fn ours(rows: &[Row]) -> impl Iterator<Item = &Row> + Clone {
    rows.iter().filter(|row| row.role == Role::Ours)
}

pub fn for_suite(suite: &Suite, rows: &[Row]) -> String {
    let body = match suite.view {
        View::Ratios => ratios(rows),
        View::Waits | View::Everyone => table(rows),
    };
    let harness::Method { length, rounds, .. } = suite.method;
    format!("{body}\n\nSuite `{}`: {rounds} × {length:?}.", suite.name)
}

/// Loads down, thread counts across, and a summary for each contender that is not a peer.
fn ratios(rows: &[Row]) -> String {
    let shown = || rows.iter().filter(|row| row.role != Role::Peer);
    let threads = Vec::from_iter(rows.iter().map(|row| row.threads).unique().sorted());
    let names = Vec::from_iter(shown().map(|row| &row.contender).unique());
    let line = |(load, name): (&String, &String)| {
        let figure = |&threads| {
            let row = shown()
                .find(|row| (&row.load, &row.contender, row.threads) == (load, name, threads));
            row.and_then(|row| {
                Some(format!(
                    "{} ({:.*})",
                    row.ratio_text()?,
                    if row.mops < 10.0 { 2 } else { 0 },
                    row.mops
                ))
            })
        };
        let label = if names.len() > 1 { format!("{load}: {name}") } else { load.clone() };
        Vec::from_iter(
            [label]
                .into_iter()
                .chain(threads.iter().map(|threads| figure(threads).unwrap_or_default())),
        )
    };
    let titles = ["× best peer (Mops), by threads".into()]
        .into_iter()
        .chain(threads.iter().map(usize::to_string));
    let lines = shown().map(|row| (&row.load, &row.contender)).unique().map(line);
    let summary = |name: &&String| {
        let ratios = Vec::from_iter(
            shown().filter(|row| row.contender == **name).filter_map(|row| row.ratio),
        );
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let lowest = ratios.iter().copied().fold(f64::INFINITY, f64::min);
        (ratios.len() > 1)
            .then(|| format!("\n- {name}: geometric mean {mean:.2}, lowest {lowest:.2}"))
    };
    let text = format!(
        "{}\n{}",
        markdown(&Vec::from_iter(titles), lines, 1),
        names.iter().filter_map(summary).join("")
    );
    text.trim_end().into()
}

/// The cells in which breakstep's throughput is furthest below the best peer's.
pub fn worst_losses(all: &[(&Suite, Vec<Row>)]) -> String {
    const LOSS: f64 = 0.9;
    let cells = all
        .iter()
        .flat_map(|(suite, rows)| ours(rows).filter_map(|row| Some((row.ratio?, suite.name, row))));
    let cells = Vec::from_iter(cells.sorted_by(|a, b| a.0.total_cmp(&b.0)));
    let lines = cells.iter().take(SHOWN).map(|(_, suite, row)| {
        vec![
            suite.to_string(),
            row.load.clone(),
            row.contender.clone(),
            row.threads.to_string(),
            row.ratio_text().unwrap_or_default(),
        ]
    });
    let losses = cells.iter().filter(|(ratio, ..)| *ratio < LOSS).count();
    let table = markdown(&["suite", "load", "contender", "threads", "× best peer"], lines, 3);
    format!("Of {} figures, {losses} are under {LOSS}. The lowest:\n\n{table}", cells.len())
}

/// The cells in which breakstep's waits are furthest above the best peer's.
pub fn worst_waits(all: &[(&Suite, Vec<Row>)]) -> String {
    type Figure = (&'static str, fn(&Row) -> Option<u64>);
    let figures: [Figure; 2] = [("p99", |row| row.p99_ns), ("worst", |row| row.worst_ns)];
    let mut losses = Vec::new();
    for ((suite, rows), (name, figure)) in iproduct!(all, figures) {
        for row in ours(rows) {
            let is_peer =
                |it: &&Row| (it.role, &it.load, it.threads) == (Role::Peer, &row.load, row.threads);
            let Some((our, best)) =
                figure(row).zip(rows.iter().filter(is_peer).filter_map(figure).min())
            else {
                continue;
            };
            let [our_time, best_time] =
                [our, best].map(|it| format!("{:.1?}", Duration::from_nanos(it)));
            let (load, threads) = (row.load.clone(), row.threads.to_string());
            let line = vec![
                suite.name.into(),
                load,
                row.contender.clone(),
                name.into(),
                threads,
                our_time,
                best_time,
            ];
            losses.push((our as f64 / best.max(1) as f64, line));
        }
    }
    losses.sort_by(|a, b| b.0.total_cmp(&a.0));
    let titles = ["suite", "load", "contender", "wait", "threads", "ours", "best peer"];
    markdown(&titles, losses.into_iter().take(SHOWN).map(|(_, line)| line), 4)
}
