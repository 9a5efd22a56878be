use std::io;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::{Cell, Role, Sample};

/// One contender's medians in one cell. The fields are the CSV columns.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Row {
    /// The load and its parameters.
    pub load: String,
    /// How many threads contended.
    pub threads: usize,
    /// The contender's name.
    pub contender: String,
    /// Its part in the comparison.
    pub role: Role,
    /// Millions of operations per second.
    pub mops: f64,
    /// Throughput over that of the cell's fastest peer: the median over the rounds.
    pub ratio: Option<f64>,
    /// Half the width of a confidence interval of 90% or more for that median. It takes
    /// five rounds.
    #[serde(default)]
    pub ratio_error: Option<f64>,
    /// The median wait.
    pub p50_ns: Option<u64>,
    /// The 99th percentile of waits.
    pub p99_ns: Option<u64>,
    /// The 99.9th percentile of waits.
    pub p999_ns: Option<u64>,
    /// The longest wait of a run.
    pub worst_ns: Option<u64>,
    /// Jain's fairness index.
    pub jain: f64,
    /// CPU seconds used per second.
    pub cpu: f64,
    /// Attempts per success.
    pub attempts: Option<f64>,
    /// The most attempts that one operation of a run took.
    pub worst_attempts: Option<u64>,
    /// The share of the CPU time that was spent in locks.
    #[serde(default)]
    pub in_locks: Option<f64>,
}

fn median(samples: &[Sample], figure: impl Fn(&Sample) -> f64) -> f64 {
    let mut figures: Vec<f64> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// By the sign test, which assumes nothing about the distribution.
fn error_of_median(sorted: &[f64]) -> Option<f64> {
    const ONE_TAIL: f64 = 0.05;
    let below = Binomial::new(0.5, sorted.len() as u64).ok()?;
    let rank = (0..sorted.len()).take_while(|&rank| below.cdf(rank as u64) <= ONE_TAIL).last()?;
    Some((sorted[sorted.len() - 1 - rank] - sorted[rank]) / 2.0)
}

impl Row {
    /// The ratio, and its error if that is known.
    pub fn ratio_text(&self) -> Option<String> {
        let error = self.ratio_error.map(|error| format!("±{error:.2}")).unwrap_or_default();
        self.ratio.map(|ratio| format!("{ratio:.2}{error}"))
    }

    /// `samples` holds each contender's throughput runs and clocked runs.
    pub(crate) fn for_cell(cell: &Cell, samples: &[(Vec<Sample>, Vec<Sample>)]) -> Vec<Self> {
        let results = || cell.contenders.iter().zip(samples);
        let peers = results().filter(|(contender, _)| contender.role == Role::Peer);
        let speed = |runs: &&Vec<Sample>| median(runs, Sample::throughput);
        let best_peer =
            peers.map(|(_, (free, _))| free).max_by(|a, b| speed(a).total_cmp(&speed(b)));
        let best_peer = best_peer.filter(|runs| speed(runs) > 0.0);
        results()
            .map(|(contender, (free, clocked))| {
                let wait = |quantile| {
                    (clocked.iter().any(|run| !run.waits.is_empty())).then(|| {
                        median(clocked, |run| run.waits.value_at_quantile(quantile) as f64) as u64
                    })
                };
                let retries = free.iter().any(|run| run.attempts > 0);
                let throughput = median(free, Sample::throughput);
                // Round by round, for what disturbs one run disturbs its neighbours too.
                let pairs = free.iter().zip(best_peer.into_iter().flatten());
                let mut ratios = Vec::from_iter(
                    pairs.map(|(it, peer)| it.throughput() / peer.throughput().max(1.0)),
                );
                ratios.sort_by(f64::total_cmp);
                Self {
                    load: cell.load.clone(),
                    threads: cell.threads,
                    contender: contender.name.clone(),
                    role: contender.role,
                    mops: throughput / 1e6,
                    ratio: ratios.get(ratios.len() / 2).copied(),
                    ratio_error: error_of_median(&ratios),
                    p50_ns: wait(0.5),
                    p99_ns: wait(0.99),
                    p999_ns: wait(0.999),
                    worst_ns: wait(1.0),
                    jain: median(free, Sample::fairness),
                    cpu: median(free, |run| run.cpu.div_duration_f64(run.elapsed)),
                    attempts: retries
                        .then(|| median(free, |run| run.attempts as f64 / run.counted as f64)),
                    worst_attempts: retries
                        .then(|| median(free, |run| run.worst_attempts as f64) as u64),
                    in_locks: free[0]
                        .in_locks
                        .map(|_| median(free, |run| run.in_locks.unwrap_or_default())),
                }
            })
            .collect()
    }
}

/// Writes the rows as CSV, with a header.
pub fn write_csv(rows: &[impl serde::Serialize], mut out: impl io::Write) -> io::Result<()> {
    // In memory first, as csv would hide the kind of a write's error.
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.iter().try_for_each(|row| writer.serialize(row))?;
    out.write_all(&writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// Reads what [`write_csv`] wrote.
pub fn read_csv<R: serde::de::DeserializeOwned>(path: &std::path::Path) -> csv::Result<Vec<R>> {
    csv::Reader::from_path(path)?.into_deserialize().collect()
}

/// Lays the rows out as a Markdown table, without the columns that none fills.
pub fn table(rows: &[Row]) -> String {
    fn time(nanos: Option<u64>) -> Option<String> {
        nanos.map(|nanos| format!("{:.1?}", Duration::from_nanos(nanos)))
    }
    type Column = (&'static str, fn(&Row) -> Option<String>);
    let mut columns: Vec<Column> = vec![
        ("load", |row| Some(row.load.clone())),
        ("threads", |row| Some(row.threads.to_string())),
        ("contender", |row| Some(row.contender.clone())),
        ("Mops", |row| Some(format!("{:.3}", row.mops))),
        ("× best peer", Row::ratio_text),
        ("p50", |row| time(row.p50_ns)),
        ("p99", |row| time(row.p99_ns)),
        ("p99.9", |row| time(row.p999_ns)),
        ("worst wait", |row| time(row.worst_ns)),
        ("Jain", |row| Some(format!("{:.2}", row.jain))),
        ("CPU s/s", |row| Some(format!("{:.3}", row.cpu))),
        ("attempts", |row| row.attempts.map(|attempts| format!("{attempts:.2}"))),
        ("worst attempts", |row| row.worst_attempts.map(|attempts| attempts.to_string())),
    ];
    columns.retain(|(_, show)| rows.iter().any(|row| show(row).is_some()));

    let titles = Vec::from_iter(columns.iter().map(|&(title, _)| title));
    let texts = |row| columns.iter().map(|(_, show)| show(row).unwrap_or_default()).collect();
    markdown(&titles, rows.iter().map(texts), 3)
}

/// A Markdown table, whose columns after the first `labels` hold figures.
pub fn markdown(
    titles: &[impl ToString],
    rows: impl IntoIterator<Item = Vec<String>>,
    labels: usize,
) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::ASCII_MARKDOWN)
        .set_header(titles.iter().map(ToString::to_string))
        .add_rows(rows);
    for figures in table.column_iter_mut().skip(labels) {
        figures.set_cell_alignment(CellAlignment::Right);
    }
    table.to_string()
}

/// Puts `text` between `<!-- name -->` and the next `<!-- end -->` of a Markdown page.
pub fn fill_in(page: &mut String, name: &str, text: &str) -> io::Result<()> {
    let marker = format!("<!-- {name} -->\n");
    let start = page.find(&marker).map(|at| at + marker.len());
    let range = start.and_then(|start| Some(start..start + page[start..].find("<!-- end -->")?));
    let missing = || io::Error::other(format!("the page lacks a marker for {name}"));
    page.replace_range(range.ok_or_else(missing)?, &format!("{text}\n"));
    Ok(())
}
