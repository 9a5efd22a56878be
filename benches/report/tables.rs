//! The tables, from a suite's rows.

use std::time::Duration;

use harness::{LOSS, Role, Row, Spread, markdown, table};
use itertools::{Itertools, iproduct};

use crate::loads::suites::{Suite, View};

/// How many losses of each kind are listed.
const SHOWN: usize = 10;

fn ours(rows: &[Row]) -> impl Iterator<Item = &Row> + Clone {
    rows.iter().filter(|row| row.role == Role::Ours)
}

/// Every suite's table, under its line of `suites.txt`.
pub fn page(all: &[(&Suite, Vec<Row>)]) -> Result<String, String> {
    let mut page = String::from(
        "# Tables\n\n`cargo bench --bench report` writes this page. [Performance](performance.md) has \
         the hardware, the method and a summary.\n",
    );
    for (suite @ Suite { name, .. }, rows) in all {
        let mut lines = include_str!("suites.txt").lines();
        let about = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        let about = about.ok_or(format!("suites.txt does not describe {name}"))?;
        page += &format!("\n## {name}\n\n{about}\n\n{}\n", for_suite(suite, rows));
    }
    Ok(page)
}

/// One line for each suite that has ratios.
pub fn summary(all: &[(&Suite, Vec<Row>)]) -> String {
    let line = |(Suite { name, .. }, rows): &(&Suite, Vec<Row>)| {
        let ratios = || ours(rows).filter_map(|row| row.ratio);
        let Spread { lowest, mean, highest } = Spread::of(ratios())?;
        let losses = ratios().filter(|&ratio| ratio < LOSS).count();
        let figures = [lowest, mean, highest].map(|ratio| format!("{ratio:.2}"));
        let labels =
            [format!("[{name}](tables.md#{name})"), format!("{losses} of {}", ratios().count())];
        Some([&labels[..], &figures].concat())
    };
    let titles = ["suite", &format!("under {LOSS}"), "lowest", "geometric mean", "highest"];
    markdown(&titles, all.iter().filter_map(line), 1)
}

pub fn for_suite(suite: &Suite, rows: &[Row]) -> String {
    let body = match suite.view {
        View::Ratios => ratios(rows),
        View::Waits | View::Everyone => table(rows),
        View::CpuTime => cpu_times(rows),
        View::InLocks => shares_in_locks(rows),
    };
    let harness::Method { length, rounds, .. } = suite.method;
    format!("{body}\n\nEach figure is from {rounds} × {length:?}.")
}

/// Loads down, and thread counts across. The rows are in pairs, with ours first.
fn shares_in_locks(rows: &[Row]) -> String {
    let threads = rows.iter().map(|row| format!("{} threads", row.threads)).unique();
    let titles = Vec::from_iter(["parking_lot → patched".into()].into_iter().chain(threads));
    let percent = |row: &Row| format!("{:.0}%", 100.0 * row.in_locks.unwrap_or(f64::NAN));
    let line = |rows: &[Row]| {
        let pairs = rows.chunks(2).map(|pair| pair.iter().rev().map(percent).join(" → "));
        [rows[0].load.clone()].into_iter().chain(pairs).collect()
    };
    markdown(&titles, rows.chunk_by(|a, b| a.load == b.load).map(line), 1)
}

/// Contenders down, and cells across.
fn cpu_times(rows: &[Row]) -> String {
    let cells = rows.iter().map(|row| format!("{}, {} threads", row.load, row.threads)).unique();
    let titles = Vec::from_iter(["µs of CPU for each job".into()].into_iter().chain(cells));
    let line = |name: &String| {
        let theirs = rows.iter().filter(|row| row.contender == *name);
        let times = theirs.map(|row| format!("{:.1}", row.cpu / row.mops));
        [name.clone()].into_iter().chain(times).collect()
    };
    markdown(&titles, rows.iter().map(|row| &row.contender).unique().map(line), 1)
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
        let theirs = || shown().filter(|row| row.contender == **name);
        let Spread { lowest, mean, .. } = Spread::of(theirs().filter_map(|row| row.ratio))?;
        let against = |peer: &String| {
            let ratio = |row: &Row| {
                let cell = (&row.load, row.threads, peer);
                let peer = rows.iter().find(|it| (&it.load, it.threads, &it.contender) == cell)?;
                Some(row.mops / peer.mops).filter(|ratio| ratio.is_normal())
            };
            Some(format!("{peer} {:.2}", Spread::of(theirs().filter_map(ratio))?.mean))
        };
        let peers = rows.iter().filter(|row| row.role == Role::Peer).map(|row| &row.contender);
        let peers = peers.unique().filter_map(against).join(", ");
        Some(format!(
            "\n- {name}: geometric mean {mean:.2}, lowest {lowest:.2}. Against each peer: {peers}."
        ))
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
