//! Fills in the tables and draws the plots of `docs/simulation.md`.

use std::path::PathBuf;
use std::{fs, io};

use harness::{Plot, Role, Row, Scale, Spread, fill_in, markdown};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use crate::calibrate::{Comparison, TOLERANCE};
use crate::cell::Cell;
use crate::many_cores;
use crate::measure::median;

const CORES: [usize; 4] = [2, 8, 32, 128];
pub const PROFILES: [&str; 3] = ["intel", "amd", "arm"];
/// Nanoseconds inside and outside, and threads for each core.
type Work = (u64, u64, usize);
const WORK: [Work; 5] = [(0, 0, 1), PLOTTED, (100, 1_000, 4), (200, 20_000, 1), (5_000, 50_000, 1)];
const PLOTTED: Work = (50, 500, 1);
/// A plot has eight colours.
const NOT_PLOTTED: [&str; 3] = ["ticket", "spin-yield-park", "test-and-test-and-set 300ns"];

pub fn docs(file: &str) -> PathBuf {
    PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "../docs", file])
}

fn share_close(cells: &[&Comparison]) -> String {
    format!("{}%", 100 * cells.iter().filter(|it| it.is_close()).count() / cells.len())
}

fn calibration_table(all: &[Comparison]) -> String {
    type Group = (&'static str, fn(&Comparison) -> bool);
    let groups: [Group; 7] = [
        ("all", |_| true),
        ("breakstep", |it| it.contender == "breakstep"),
        ("mutexes, a core for each thread", |it| {
            it.load.starts_with("mutex") && it.threads + it.busy <= 2
        }),
        ("of those, the ticket, MCS and cohort locks", |it| {
            ["ticket", "mcs", "cohort"].contains(&it.contender.as_str())
                && it.threads + it.busy <= 2
        }),
        ("mutexes, more threads than cores", |it| it.threads > 2 && it.busy == 0),
        ("mutexes, beside busy threads", |it| it.busy > 0),
        ("CAS loops", |it| it.load.starts_with("CAS")),
    ];
    let row = |(name, is_in): Group| {
        let cells = Vec::from_iter(all.iter().filter(|it| is_in(it)));
        let errors = cells.iter().map(|it| (it.ratio() - 1.0).abs());
        let error = format!("{:.0}%", 100.0 * median(errors.collect()));
        let bias = Spread::of(cells.iter().map(|it| it.ratio())).map_or(1.0, |it| it.mean);
        vec![name.into(), cells.len().to_string(), share_close(&cells), error, format!("{bias:.2}")]
    };
    let close = format!("within {}%", TOLERANCE * 100.0);
    markdown(&["cells", "count", &close, "median error", "simulated / real"], groups.map(row), 1)
}

/// The rows for each number of cores.
fn sweep(load: &str, profile: &str, (inside, outside, per_core): Work) -> Vec<Vec<Row>> {
    let cell = |cores: usize| {
        let machine = format!("--profile {profile} --cores {cores} --threads {}", cores * per_core);
        let work = format!("--load {load} --inside {inside} --outside {outside} --time 10ms");
        Cell::from_flags(&format!("{machine} {work}")).simulate(|_| true)
    };
    CORES.into_par_iter().with_max_len(1).map(cell).collect()
}

fn plots(load: &str, sweep: &[Vec<Row>], trust: &str) -> io::Result<()> {
    type Figure = (&'static str, &'static str, fn(&Row) -> f64);
    let figures: [Figure; 2] = [
        ("throughput", "million operations a second", |row| row.mops),
        ("worst-wait", "worst wait, milliseconds", |row| row.worst_ns.unwrap_or(1) as f64 / 1e6),
    ];
    for (name, unit, figure) in figures {
        let title = format!("Simulated {load}, 50 ns in, 500 ns out ({trust})");
        let mut plot = Plot::new(title, "cores of a simulated Intel server, and threads", unit);
        (plot.x_scale, plot.y_scale) = (Scale::Doubling, Scale::Log);
        for (index, Row { contender, .. }) in sweep[0].iter().enumerate() {
            let points =
                sweep.iter().map(|rows| (rows[index].threads as f64, figure(&rows[index])));
            if !NOT_PLOTTED.contains(&contender.as_str()) {
                plot.add(&contender.replace("test-and-test-and-set", "TTAS"), points);
            }
        }
        fs::write(docs(&format!("plots/simulated-{load}-{name}.svg")), plot.svg())?;
    }
    Ok(())
}

/// Our throughput over the best baseline's, and that baseline's name.
fn summary(rows: &[Row]) -> String {
    let baselines = rows.iter().filter(|row| row.role == Role::Peer);
    let best = baselines.max_by(|a, b| a.mops.total_cmp(&b.mops)).expect("there are baselines");
    let name = best.contender.replace("test-and-test-and-set", "TTAS");
    format!("{:.2} ({name})", rows[0].mops / best.mops)
}

/// Each contender's throughput over that of breakstep on one core.
fn rwlock_table() -> String {
    const CORES: [usize; 4] = [2, 8, 64, 128];
    // Rare writes are steady at once, and the slowest to simulate.
    const LOADS: [(&str, &str); 4] =
        [("0%", "3ms"), ("0.01%", "3ms"), ("1%", "20ms"), ("50%", "10ms")];
    let row = |((writes, time), profile): ((&str, &str), &str)| {
        let run = |cores| {
            let load = format!("--load rwlock --writes {writes} --inside 20 --outside 50");
            Cell::from_flags(&format!("{load} --profile {profile} --cores {cores} --time {time}"))
                .simulate(|_| true)
        };
        let alone = run(1)[0].mops;
        let figure =
            |cores| run(cores).iter().map(|row| format!("{:.1}", row.mops / alone)).join(" / ");
        [writes.into(), profile.into()].into_iter().chain(CORES.map(figure)).collect()
    };
    let titles = ["writes".into(), "profile".into()].into_iter();
    let titles = titles.chain(CORES.map(|cores| format!("{cores} cores"))).collect_vec();
    let rows: Vec<_> = iproduct!(LOADS, PROFILES).collect_vec().into_par_iter().map(row).collect();
    markdown(&titles, rows, 2)
}

/// How the futex lock compares with two others in public measurements, and in simulation.
fn public_table() -> String {
    const LOCK_BENCH: &str = "--cores 32 --inside 2 --outside 5 --locks";
    const STEPS: &str = "--inside 10 --outside 10 --cores";
    let cases = [
        ("parking_lot issue 418", "Xeon 8580; 32 threads, 2 locks", LOCK_BENCH, 2, "3.6", "1.4"),
        ("parking_lot issue 201", "2 × Xeon E5-2690 v3; the same", LOCK_BENCH, 2, "2.9", "1.2"),
        ("parking_lot issue 201", "the same, with 64 locks", LOCK_BENCH, 64, "0.6", "0.6"),
        ("parking_lot issue 338", "i7-10750H; 6 threads", STEPS, 6, "0.8", "-"),
        ("parking_lot issue 338", "i9-10980XE; 9 threads", STEPS, 9, "1.8", "-"),
        ("parking_lot issue 338", "i9-10980XE; 18 threads", STEPS, 18, "17", "-"),
    ];
    let row =
        |(source, machine, flags, last, parked, spinning): (&str, &str, &str, u32, &str, &str)| {
            let cell = Cell::from_flags(&format!("--time 5ms {flags} {last}"));
            let [futex, parks, spins] = ["futex", "spin-yield-park", "test-and-test-and-set 0ns"]
                .map(|name| cell.simulate(|it| it == name)[0].mops);
            let both = |real, other: f64| format!("{real} / {:.1}", futex / other);
            vec![source.into(), machine.into(), both(parked, parks), both(spinning, spins)]
        };
    markdown(&["source", "machine and load", "× parking_lot", "× a spin lock"], cases.map(row), 2)
}

/// A section of the page.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    Trust,
    ManyCores,
    MutexPlots,
    Rwlock,
    Cas,
}

fn cas_table(trust: &str) -> io::Result<String> {
    let (mut table, mut all) = (Vec::new(), Vec::new());
    for (work, profile) in iproduct!(WORK, PROFILES) {
        let sweep = sweep("cas", profile, work);
        if (work, profile) == (PLOTTED, PROFILES[0]) {
            plots("cas", &sweep, trust)?;
        }
        let figures = sweep.iter().map(|rows| summary(rows));
        let name = format!("{} in, {} out, {} a core", work.0, work.1, work.2);
        table.push([name, profile.into()].into_iter().chain(figures).collect());
        let named = |row: Row| Row { load: format!("{profile}: {}", row.load), ..row };
        all.extend(sweep.into_iter().flatten().map(named));
    }
    harness::write_csv(&all, fs::File::create(docs("results/simulated-cas.csv"))?)?;
    let cores = CORES.iter().map(|cores| format!("{cores} cores"));
    let titles = ["simulated load (ns), and threads".into(), "profile".into()].into_iter();
    Ok(markdown(&titles.chain(cores).collect_vec(), table, 2))
}

pub fn run(part: Part) -> io::Result<()> {
    let mut page = fs::read_to_string(docs("simulation.md"))?;
    let calibration: Vec<Comparison> = harness::read_csv(&docs("results/calibration.csv"))?;
    let close = share_close(&calibration.iter().collect_vec());
    let trust = format!("on 2 real cores, {close} within {}%", TOLERANCE * 100.0);
    match part {
        Part::Trust => {
            fill_in(&mut page, "calibration", &calibration_table(&calibration))?;
            fill_in(&mut page, "public", &public_table())?;
        }
        Part::ManyCores => many_cores::fill_in_tables(&mut page)?,
        Part::MutexPlots => plots("mutex", &sweep("mutex", PROFILES[0], PLOTTED), &trust)?,
        Part::Rwlock => fill_in(&mut page, "rwlock", &rwlock_table())?,
        Part::Cas => fill_in(&mut page, "cas", &cas_table(&trust)?)?,
    }
    fs::write(docs("simulation.md"), page)
}
