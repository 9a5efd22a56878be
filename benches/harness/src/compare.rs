use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{Plan, Row, Sample};

/// A contender's part in the comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// From breakstep.
    Ours,
    /// Ratios are against the best of these.
    Peer,
    /// Shown for reference.
    Other,
}

/// One way to do a cell's job.
pub struct Contender {
    /// What the reports call it.
    pub name: String,
    /// Its part in the comparison.
    pub role: Role,
    run: Box<dyn Fn(Plan) -> Sample>,
}

impl Contender {
    /// `run` does one run on fresh state, and panics if the result is wrong.
    pub fn new(
        name: impl Into<String>,
        role: Role,
        run: impl Fn(Plan) -> Sample + 'static,
    ) -> Self {
        Self { name: name.into(), role, run: Box::new(run) }
    }
}

/// One load at one thread count.
pub struct Cell {
    /// The load and its parameters.
    pub load: String,
    /// How many threads contend.
    pub threads: usize,
    /// Who takes part.
    pub contenders: Vec<Contender>,
}

/// How long and how often to measure.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// The length of one run.
    pub length: Duration,
    /// Runs for each contender, at least one. Rows report medians.
    pub rounds: usize,
    /// Whether a clocked run follows each throughput run.
    pub waits: bool,
}

/// Measures every cell, with a progress bar on a terminal. Contenders take
/// turns, so that a change in the machine's mood falls on all of them.
pub fn compare(cells: &[Cell], method: Method) -> Vec<Row> {
    let contenders: usize = cells.iter().map(|cell| cell.contenders.len()).sum();
    let style = ProgressStyle::with_template("{bar:30} {eta:>4} left  {wide_msg}");
    let progress = ProgressBar::new((contenders * method.rounds) as u64)
        .with_style(style.expect("the template is valid"));
    let mut rows = Vec::new();
    for cell in cells {
        let plan = |clocked| Plan { threads: cell.threads, length: method.length, clocked };
        let mut samples = vec![(Vec::new(), Vec::new()); cell.contenders.len()];
        for _ in 0..method.rounds {
            for (contender, (free, clocked)) in cell.contenders.iter().zip(&mut samples) {
                let Cell { load, threads, .. } = cell;
                progress.set_message(format!("{load}, {threads} threads: {}", contender.name));
                free.push((contender.run)(plan(false)));
                clocked.extend(method.waits.then(|| (contender.run)(plan(true))));
                progress.inc(1);
            }
        }
        rows.extend(Row::for_cell(cell, &samples));
    }
    progress.finish_and_clear();
    rows
}

/// Benchmarks every cell with criterion, as time per operation.
///
/// Runs are bounded in time, not in operations, because some contenders
/// collapse. Each run's rate is scaled to the count that criterion asked for.
pub fn bench(criterion: &mut Criterion, suite: &str, cells: &[Cell]) {
    const RUN: Duration = Duration::from_millis(50);
    const SAMPLES: u32 = 10;
    for cell in cells {
        let mut group =
            criterion.benchmark_group(format!("{suite}/{}/{}", cell.load, cell.threads));
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1));
        group.sample_size(SAMPLES as usize).warm_up_time(Duration::from_nanos(1));
        group.measurement_time(RUN * SAMPLES);
        for contender in &cell.contenders {
            let plan = Plan { threads: cell.threads, length: RUN, clocked: false };
            group.bench_function(&contender.name, |bencher| {
                bencher.iter_custom(|operations| {
                    let rate = (contender.run)(plan).throughput().max(1.0);
                    Duration::from_secs_f64(operations as f64 / rate)
                });
            });
        }
    }
}
