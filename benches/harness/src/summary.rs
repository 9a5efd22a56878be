//! Many rows in a few words.

use statrs::statistics::Statistics;
use sysinfo::{CpuRefreshKind, RefreshKind, System};

use crate::{Role, Row};

/// A ratio below this is a loss, and one above its inverse is a win. The rest is noise.
pub const LOSS: f64 = 0.9;

/// The range of some ratios, and their geometric mean.
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    pub lowest: f64,
    pub mean: f64,
    pub highest: f64,
}

impl Spread {
    /// Returns `None` if there are no ratios.
    pub fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let all = &Vec::from_iter(ratios);
        let (lowest, highest) = (Statistics::min(all), Statistics::max(all));
        (!all.is_empty()).then(|| Self { lowest, mean: all.geometric_mean(), highest })
    }
}

/// The name of the CPU, and how many this process may use.
pub fn cpu() -> std::io::Result<String> {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()))
            .map_err(std::io::Error::other)?;
    let name = system.cpus().first().map_or("an unknown CPU", |cpu| cpu.brand().trim());
    let count = std::thread::available_parallelism()?.get();
    Ok(format!("{name}, {count} CPU{}", if count == 1 { "" } else { "s" }))
}

/// Says where breakstep won and lost against the best peer of each cell, and by how much.
pub fn verdict(rows: &[Row]) -> String {
    let mut ours = Vec::from_iter(
        rows.iter().filter(|row| row.role == Role::Ours).filter_map(|row| Some((row.ratio?, row))),
    );
    ours.sort_by(|a, b| b.0.total_cmp(&a.0));
    let peers = |row: &Row| {
        let cell = (Role::Peer, row.load.clone(), row.threads);
        rows.iter().filter(move |it| (it.role, &it.load, it.threads) == (cell.0, &cell.1, cell.2))
    };
    let name = |Row { contender, load, threads, .. }: &Row| {
        format!("{contender}; {load}; {threads} thread{}", if *threads == 1 { "" } else { "s" })
    };
    let describe = |&(ratio, row): &(f64, &Row)| {
        let best = peers(row).max_by(|a, b| a.mops.total_cmp(&b.mops));
        format!("{ratio:.2}× {} ({})", best.map_or("", |best| &best.contender), name(row))
    };
    let wins = ours.iter().take_while(|(ratio, _)| *ratio > 1.0 / LOSS).count();
    let losses = ours.iter().filter(|(ratio, _)| *ratio < LOSS).count();
    let mut lines = vec![format!(
        "Against the fastest peer in each of {} comparisons, breakstep won {wins}, lost {losses} and was within 10% in {}.",
        ours.len(),
        ours.len() - wins - losses
    )];
    lines.extend(
        ours.first().filter(|_| wins > 0).map(|it| format!("Largest win: {}.", describe(it))),
    );
    lines.extend(
        ours.last().filter(|_| losses > 0).map(|it| format!("Largest loss: {}.", describe(it))),
    );
    let waits = ours.iter().filter_map(|&(_, row)| {
        Some((row.worst_ns?, peers(row).filter_map(|peer| peer.worst_ns).min()?, row))
    });
    lines.extend(waits.max_by_key(|&(worst, ..)| worst).map(|(worst, best, row)| {
        let [worst, best] = [worst, best].map(std::time::Duration::from_nanos);
        format!("Longest wait: {worst:.1?}, where the best peer's was {best:.1?} ({}).", name(row))
    }));
    lines.join("\n")
}
