//! The mutex on 8 to 128 cores, summed up over many cells.

use std::time::Duration;
use std::{fs, io};

use harness::{Role, Row, Spread, fill_in, markdown};
use itertools::{Itertools, iproduct};
use rayon::prelude::*;

use crate::cell::{Cell, Load};
use crate::publish::{PROFILES, docs};

/// Nanoseconds inside and outside, and data lines.
type Work = (u64, u64, usize);
/// Cores, and threads for each.
type Size = (usize, usize);

/// Cells that share a row of the table on each profile.
struct Group {
    name: &'static str,
    flags: &'static str,
    work: &'static [Work],
    sizes: &'static [Size],
}

const BUSY: &[Work] =
    &[(0, 0, 0), (20, 100, 1), (50, 500, 0), (50, 200, 4), (100, 1_000, 2), (300, 1_500, 4)];
const UNTUNED: &[Work] =
    &[(10, 50, 3), (30, 300, 2), (150, 600, 1), (500, 3_000, 0), (1_000, 4_000, 3), (80, 0, 2)];
const PROGRAMS: &[Work] = &[(50, 500, 1), (100, 3_000, 2)];
const ALL_SIZES: &[Size] =
    &[(8, 1), (8, 4), (16, 1), (16, 4), (32, 1), (32, 4), (64, 1), (64, 4), (128, 1), (128, 4)];
const OTHER_SIZES: &[Size] = &[(12, 1), (24, 4), (48, 1), (96, 1)];
const FEW_SIZES: &[Size] = &[(8, 1), (32, 1), (32, 4), (128, 1)];
const LARGE_SIZES: &[Size] = &[(32, 1), (32, 4), (128, 1)];

const fn group(
    name: &'static str,
    flags: &'static str,
    work: &'static [Work],
    sizes: &'static [Size],
) -> Group {
    Group { name, flags, work, sizes }
}

const GROUPS: [Group; 11] = [
    group("a busy lock", "--time 30ms", BUSY, ALL_SIZES),
    group("other loads and sizes", "--time 20ms --seed 2", UNTUNED, OTHER_SIZES),
    group("those, latencies halved", "--time 20ms --seed 3 --latencies 0.5", UNTUNED, OTHER_SIZES),
    group("those, latencies doubled", "--time 20ms --seed 4 --latencies 2", UNTUNED, OTHER_SIZES),
    group(
        "much work outside",
        "--time 20ms",
        &[(50, 5_000, 1), (200, 20_000, 0), (5_000, 50_000, 1)],
        FEW_SIZES,
    ),
    group("the first millisecond", "--time 1ms", PROGRAMS, FEW_SIZES),
    group("bursts", "--time 20ms --load burst", PROGRAMS, FEW_SIZES),
    group("job queue", "--time 20ms --load jobs", PROGRAMS, FEW_SIZES),
    group("skewed shards", "--time 20ms --load shards", PROGRAMS, FEW_SIZES),
    group(
        "4 and 8 lines",
        "--time 20ms --load combiner",
        &[(50, 500, 4), (100, 2_000, 8)],
        LARGE_SIZES,
    ),
    group(
        "16 and 32 lines",
        "--time 20ms --load combiner",
        &[(100, 2_000, 16), (200, 4_000, 32)],
        LARGE_SIZES,
    ),
];

/// With more threads than cores these collapse, and take long to simulate. The rest of the spin
/// locks are never the best on eight cores or more.
const SPIN_LOCKS: [&str; 5] =
    ["ticket", "mcs", "cohort", "test-and-test-and-set 3us", "test-and-test-and-set 30us"];
/// They are steady from the start, and the slowest to simulate.
const SPIN_LOCKS_TIME: Duration = Duration::from_millis(3);
const SLEEPING_LOCKS: [&str; 4] = ["combiner", "breakstep", "futex", "spin-yield-park"];

impl Group {
    /// The rows of each cell. Ours comes first.
    fn simulate(&self, profile: &str) -> Vec<Vec<Row>> {
        let simulate = |(&(inside, outside, lines), &(cores, each)): (&Work, &Size)| {
            let machine = format!("--profile {profile} --cores {cores} --threads {}", cores * each);
            let work = format!("--inside {inside} --outside {outside} --lines {lines}");
            let cell = Cell::from_flags(&format!("{machine} {work} {}", self.flags));
            let mut rows = cell.simulate(|it| SLEEPING_LOCKS.contains(&it));
            if each == 1 && cell.load == Load::Mutex {
                let time = cell.time.min(SPIN_LOCKS_TIME.max(100 * (cell.inside + cell.outside)));
                rows.extend(Cell { time, ..cell }.simulate(|it| SPIN_LOCKS.contains(&it)));
            }
            // The ratios of the two runs would be against different peers.
            rows.iter_mut().for_each(|row| row.ratio = None);
            let named =
                |row: Row| Row { load: format!("{}, {profile}: {}", self.name, row.load), ..row };
            rows.into_iter().map(named).collect()
        };
        iproduct!(self.work, self.sizes)
            .collect_vec()
            .into_par_iter()
            .with_max_len(1)
            .map(simulate)
            .collect()
    }

    fn is_for_combiner(&self) -> bool {
        self.flags.ends_with("combiner")
    }
}

/// The figures of one row of a table, in which `cells` are held against the contender `reference`.
fn figures(cells: &[Vec<Row>], reference: &str) -> [String; 7] {
    let spread = |figure: &dyn Fn(&Row, &Row, &[Row]) -> f64| {
        let of_cell = |rows: &Vec<Row>| {
            let reference = rows.iter().find(|row| row.contender == reference);
            figure(&rows[0], reference.expect("it runs in every cell"), rows)
        };
        Spread::of(cells.iter().map(of_cell)).expect("a group has cells")
    };
    let against_best = |rows: &[Row]| {
        let peers = rows.iter().filter(|row| row.role == Role::Peer);
        rows[0].mops / peers.map(|row| row.mops).fold(0.0, f64::max)
    };
    let worst = |row: &Row| row.worst_ns.unwrap_or(0).max(1) as f64;
    let both = |Spread { mean, lowest, .. }| format!("{mean:.2} ({lowest:.2})");
    [
        cells.len().to_string(),
        both(spread(&|ours, other, _| ours.mops / other.mops)),
        format!("{:.2}", spread(&|ours, other, _| worst(ours) / worst(other)).mean),
        format!(
            "{:.2}",
            spread(&|ours, other, _| ours.mops / ours.cpu * other.cpu / other.mops).mean
        ),
        both(spread(&|ours, _, _| ours.jain)),
        both(spread(&|_, _, rows| against_best(rows))),
        cells.iter().filter(|rows| against_best(rows) < 0.85).count().to_string(),
    ]
}

pub fn fill_in_tables(page: &mut String) -> io::Result<()> {
    let titles = [
        "simulated load",
        "profile",
        "cells",
        "throughput",
        "worst wait",
        "work per CPU",
        "Jain",
        "× best baseline",
        "under 0.85",
    ];
    let mut all = Vec::new();
    // A combiner has only the one baseline, so its table leaves out the last two columns.
    for (table, reference, columns) in [("many-cores", "futex", 9), ("combiner", "breakstep", 7)] {
        let groups = GROUPS.iter().filter(|it| it.is_for_combiner() == (table == "combiner"));
        let row = |(group, profile): (&Group, &str)| {
            let cells = group.simulate(profile);
            let row =
                [group.name.into(), profile.into()].into_iter().chain(figures(&cells, reference));
            all.extend(cells.into_iter().flatten());
            row.take(columns).collect()
        };
        let rows = iproduct!(groups, PROFILES).map(row).collect_vec();
        fill_in(page, table, &markdown(&titles[..columns], rows, 2))?;
    }
    harness::write_csv(&all, fs::File::create(docs("results/simulated-many-cores.csv"))?)
}
