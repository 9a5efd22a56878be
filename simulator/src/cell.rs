//! One load on one machine, as the flags describe it.

use std::time::Duration;

use clap::{Args, ValueEnum};
use harness::flags::{count, duration, share};
use harness::{Contender, Method, Row, Sample};

use crate::machine::MOST_CORES;
use crate::profile::Profile;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Load {
    /// Data behind a mutex
    Mutex,
    /// Data behind a reader-writer lock
    #[value(alias = "rw-lock")]
    Rwlock,
    /// One word, in a CAS loop
    Cas,
    /// Data behind a mutex, with a barrier after every 32 operations of each thread
    Burst,
    /// A queue of 64 jobs on a mutex and two condition variables. Half of the threads produce
    Jobs,
    /// Sixteen mutexes, of which the nth is picked in proportion to 1/n
    Shards,
    /// Data behind a Combiner, against breakstep's mutex
    Combiner,
}

#[derive(Args, Clone, Debug)]
pub struct Cell {
    /// What the threads contend for
    #[arg(long, value_enum, ignore_case = true, default_value_t = Load::Mutex)]
    pub load: Load,
    /// intel, amd, arm, host, or a file like those in simulator/profiles
    #[arg(long, default_value = "intel", value_parser = Profile::load)]
    pub profile: Profile,
    /// Multiplies the times that the profile gives for moving a cache line, by 0.1 to 10
    #[arg(long, default_value_t = 1.0, value_parser = factor)]
    pub latencies: f64,
    /// How many cores, up to 128
    #[arg(long, default_value_t = 64, value_parser = count(1..=MOST_CORES))]
    pub cores: usize,
    /// How many threads contend, up to 4096 [default: one for each core]
    #[arg(long, value_parser = count(1..=4096))]
    pub threads: Option<usize>,
    /// How many unrelated threads only burn CPU, up to 1024
    #[arg(long, default_value_t = 0, value_parser = count(0..=1024))]
    pub busy: usize,
    /// The mean time inside the lock or update, such as 20ns or 1.5us, up to 10ms.
    /// Each is drawn from a half to one and a half times this
    #[arg(long, default_value = "50ns", value_parser = work)]
    pub inside: Duration,
    /// The mean time between operations, likewise
    #[arg(long, default_value = "500ns", value_parser = work)]
    pub outside: Duration,
    /// How many cache lines a holder writes besides the lock's own, up to 1024
    #[arg(long, default_value_t = 0, value_parser = count(0..=1024))]
    pub lines: usize,
    /// How many mutexes to pick from at random, up to 1024
    #[arg(long, default_value_t = 1, value_parser = count(1..=1024))]
    pub locks: usize,
    /// The share of writes for --load rwlock, such as 1%, 0.01 or 1/100
    #[arg(long, default_value = "0", value_parser = share)]
    pub writes: f64,
    /// How much time to simulate, from 100us to 10s
    #[arg(long, default_value = "50ms", value_parser = run_length)]
    pub time: Duration,
    /// Picks the random draws
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

fn work(text: &str) -> Result<Duration, String> {
    duration(text, "ns", Duration::ZERO..=Duration::from_millis(10))
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let factor = text.trim().trim_end_matches(['x', '×']).parse().ok();
    factor.filter(|it| (0.1..=10.0).contains(it)).ok_or("expected a number from 0.1 to 10")
}

fn run_length(text: &str) -> Result<Duration, String> {
    duration(text, "s", Duration::from_micros(100)..=Duration::from_secs(10))
}

impl Cell {
    /// The cell that these flags describe, which must be valid.
    pub fn from_flags(flags: &str) -> Self {
        <crate::Options as clap::Parser>::parse_from(
            ["simulator"].into_iter().chain(flags.split(' ')),
        )
        .cell
    }

    pub fn threads(&self) -> usize {
        self.threads.unwrap_or(self.cores)
    }

    pub fn check(&self) -> Result<(), &'static str> {
        if matches!(self.load, Load::Rwlock | Load::Cas) && self.lines > 0 {
            Err("--lines does not go with --load rwlock or cas")
        } else if self.load != Load::Mutex && self.locks > 1 {
            Err("--locks goes with --load mutex")
        } else if self.load == Load::Jobs && self.threads() < 2 {
            Err("--load jobs takes two threads or more")
        } else if self.load != Load::Rwlock && self.writes > 0.0 {
            Err("--writes goes with --load rwlock")
        } else if self.time < 2 * (self.inside + self.outside) {
            Err("--time is too short: it must fit --inside and --outside twice")
        } else {
            Ok(())
        }
    }

    pub fn name(&self) -> String {
        let Self { inside, outside, lines, busy, .. } = self;
        let extra = |count: usize, what| {
            if count > 0 { format!(", {count} {what}") } else { String::new() }
        };
        let load = match self.load {
            Load::Mutex => "mutex".into(),
            Load::Rwlock => format!("rwlock, {}% writes", (self.writes * 1e8).round() / 1e6),
            Load::Cas => "CAS".into(),
            Load::Burst => "bursts".into(),
            Load::Jobs => "job queue".into(),
            Load::Shards => "skewed shards".into(),
            Load::Combiner => "combiner".into(),
        };
        format!(
            "{load}: {inside:?} in, {outside:?} out{}{}{}",
            extra(*lines, "lines"),
            extra(if self.locks > 1 { self.locks } else { 0 }, "locks"),
            extra(*busy, "busy")
        )
    }

    /// A row for each contender whose name `is_wanted`.
    pub fn simulate(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Row> {
        let contenders = crate::simulated::contenders(self.load).into_iter();
        let contenders =
            contenders.filter(|(name, ..)| is_wanted(name)).map(|(name, role, run)| {
                // Timing a wait is free here, so one run gives both throughput and waits.
                let sample: Sample = run(self);
                Contender::new(name, role, move |_| sample.clone())
            });
        let cell = harness::Cell {
            load: format!("simulated on {} cores, {}", self.cores, self.name()),
            threads: self.threads(),
            contenders: contenders.collect(),
        };
        harness::compare(&[cell], Method { length: self.time, rounds: 1, waits: true })
    }
}
