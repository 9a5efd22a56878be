//! Compares breakstep with its peers on this machine.

// The benchmarks share these loads, and use more of them.
#[allow(dead_code)]
#[path = "../../benches/loads"]
mod loads {
    pub mod cas;
    pub mod locks;
    pub mod mutexes;
    pub mod rwlocks;
    pub mod tasks;
}

use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use harness::flags::{count, duration, share};
use harness::{Cell, Method, Role, Row};
use itertools::Itertools;
use loads::cas::{Against, Updating};
use loads::locks::Counting;
use loads::rwlocks::Mixed;
use loads::tasks::{Shared, Tasks};

/// Compares breakstep with its peers on this machine.
///
/// Lists are separated by commas, and every combination is run. Waits are timed
/// in runs of their own, because reading the clock slows the load.
#[derive(Debug, Parser)]
struct Options {
    /// What the threads contend for
    #[arg(long, value_enum, ignore_case = true, default_value_t = Load::Mutex)]
    load: Load,
    /// Numbers of threads, or of tasks for an async load, up to 4096 [default: up to this
    /// machine's CPUs, and four for each]
    #[arg(long, visible_alias = "tasks", value_delimiter = ',', value_parser = count(1..=4096))]
    threads: Vec<usize>,
    /// Times inside the lock or update, such as 20ns or 1.5us, up to 10ms
    #[arg(long, value_delimiter = ',', default_value = "0", value_parser = work)]
    inside: Vec<Duration>,
    /// Times between operations, up to 10ms
    #[arg(long, value_delimiter = ',', default_value = "0,1us", value_parser = work)]
    outside: Vec<Duration>,
    /// Numbers of locks to pick from at random, up to 100000000
    #[arg(long, value_delimiter = ',', default_value = "1", value_parser = count(1..=100_000_000))]
    locks: Vec<usize>,
    /// Shares of writes for the reader-writer locks, such as 1%, 0.01 or 1/100 [default: 0.1%]
    #[arg(long, value_delimiter = ',', value_parser = share)]
    writes: Vec<f64>,
    /// Shares of async sections that await, such as 1%, 0.01 or 1/100 [default: 1%]
    #[arg(long, value_delimiter = ',', value_parser = share)]
    awaits: Vec<f64>,
    /// Numbers of permits for --load async-semaphore, up to 1000000 [default: 4]
    #[arg(long, value_delimiter = ',', value_parser = count(1..=1_000_000))]
    permits: Vec<usize>,
    /// The length of one run, from 1ms to 1h
    #[arg(long, default_value = "50ms", value_parser = run_length)]
    time: Duration,
    /// Runs of each contender, of which the median is shown, up to 1000
    #[arg(long, default_value_t = 3, value_parser = count(1..=1000))]
    rounds: usize,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Load {
    /// A counter behind a mutex
    Mutex,
    /// Two counters behind a reader-writer lock
    #[value(alias = "rw-lock")]
    Rwlock,
    /// A mutex for async tasks, on two workers of tokio
    AsyncMutex,
    /// A reader-writer lock for such tasks
    #[value(alias = "async-rw-lock")]
    AsyncRwlock,
    /// A semaphore for such tasks
    AsyncSemaphore,
    /// One word, in a CAS loop that reloads it after a failure
    Cas,
    /// One word, in a CAS loop that retries with the value the failure returned
    StaleCas,
}

fn work(text: &str) -> Result<Duration, String> {
    duration(text, "ns", Duration::ZERO..=Duration::from_millis(10))
}

fn run_length(text: &str) -> Result<Duration, String> {
    duration(text, "s", Duration::from_millis(1)..=Duration::from_secs(3600))
}

fn or<'a, T>(given: &'a [T], default: &'a [T]) -> &'a [T] {
    if given.is_empty() { default } else { given }
}

/// Numbers of threads up to `cpus`, and then beyond. They are few, so that a run takes under a minute.
fn sweep(cpus: usize) -> Vec<usize> {
    let below = [1, 2, 8, 32].into_iter().filter(|&threads| threads < cpus);
    below.chain([cpus, 4 * cpus]).collect()
}

/// The lists of CPUs that share their last cache, from the same files as the mutex reads.
fn cache_groups() -> String {
    let list = |cpu| {
        fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/cache/index3/shared_cpu_list"))
    };
    match (0..1024).flat_map(list).unique().map(|list| format!("[{}]", list.trim())).join(" ") {
        groups if groups.is_empty() => "unknown".into(),
        groups => groups,
    }
}

impl Options {
    fn cells(&self) -> Result<Vec<Cell>, &'static str> {
        use Load::{AsyncMutex, AsyncRwlock, AsyncSemaphore, Mutex, Rwlock};
        let is_for = |loads: &[Load]| loads.contains(&self.load);
        if self.locks != [1] && !is_for(&[Mutex, Rwlock]) {
            return Err("--locks goes with --load mutex or rwlock");
        }
        if !self.writes.is_empty() && !is_for(&[Rwlock, AsyncRwlock]) {
            return Err("--writes goes with --load rwlock or async-rwlock");
        }
        if !self.awaits.is_empty() && !is_for(&[AsyncMutex, AsyncRwlock, AsyncSemaphore]) {
            return Err("--awaits goes with --load async-mutex, async-rwlock or async-semaphore");
        }
        if !self.permits.is_empty() && !is_for(&[AsyncSemaphore]) {
            return Err("--permits goes with --load async-semaphore");
        }
        let longest = |times: &[Duration]| times.iter().copied().max().unwrap_or_default();
        if self.time < 2 * (longest(&self.inside) + longest(&self.outside)) {
            return Err("--time is too short to measure: it must fit --inside and --outside twice");
        }
        let sweep = sweep(std::thread::available_parallelism().map_or(1, usize::from));
        let combinations = itertools::iproduct!(
            or(&self.writes, &[0.001]),
            or(&self.awaits, &[0.01]),
            or(&self.permits, &[4]),
            &self.locks,
            &self.inside,
            &self.outside,
            or(&self.threads, &sweep)
        );
        let cell = |(&writes, &awaits, &permits, &locks, &inside, &outside, &threads)| {
            let tasks =
                |shared| Tasks { shared, awaits, inside, outside, workers: 2 }.cell(threads);
            match self.load {
                Mutex => Counting { inside, outside, locks }.cell_with_all(threads),
                Rwlock => Mixed { writes, inside, outside, locks }.cell(threads),
                AsyncMutex => tasks(Shared::Mutex),
                AsyncRwlock => tasks(Shared::RwLock(writes)),
                AsyncSemaphore => tasks(Shared::Semaphore(permits)),
                Load::Cas | Load::StaleCas => {
                    Updating { inside, outside, stale: self.load == Load::StaleCas }
                        .cell(threads, Against::Everything)
                }
            }
        };
        Ok(combinations.map(cell).collect())
    }

    fn print(&self, cells: &[Cell], mut out: impl Write) -> io::Result<()> {
        let rows =
            harness::compare(cells, Method { length: self.time, rounds: self.rounds, waits: true });
        let is_unmeasured =
            |row: &&Row| row.role == Role::Ours && !row.ratio.unwrap_or(row.mops).is_normal();
        if let Some(Row { load, threads, .. }) = rows.iter().find(is_unmeasured) {
            return Err(io::Error::other(format!(
                "--time {:?} is too short to measure {load} on {threads} threads",
                self.time
            )));
        }
        if self.csv {
            return harness::write_csv(&rows, out);
        }
        for cell in rows.chunk_by(|a, b| (&a.load, a.threads) == (&b.load, b.threads)) {
            writeln!(out, "{}\n", harness::table(cell))?;
        }
        writeln!(out, "{}", harness::verdict(&rows))?;
        let cpu = harness::cpu()?;
        writeln!(out, "CPUs that share a cache: {}.", cache_groups())?;
        writeln!(
            out,
            "Measured on {cpu}. More threads than that test scheduling, not cache traffic."
        )
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let cells = options.cells().unwrap_or_else(|why| {
        <Options as clap::CommandFactory>::command()
            .error(clap::error::ErrorKind::ArgumentConflict, why)
            .exit()
    });
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build. Add --release for figures that mean something.");
    }
    harness::exit_code(options.print(&cells, io::stdout().lock()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(flags: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(["contend"].into_iter().chain(flags.split(' ')))
    }

    #[test]
    fn times_have_many_spellings() {
        let options =
            parse("--inside 1500,1500ns,1.5us,1.5µs,0.0015ms,1500.0,1.5e3,1_500 --time 0.5")
                .unwrap();
        assert_eq!(options.inside, [Duration::from_nanos(1500); 8]);
        assert_eq!(parse("--inside 0.0").unwrap().inside, [Duration::ZERO]);
        assert_eq!(options.time, Duration::from_millis(500));
    }

    #[test]
    fn the_default_threads_go_up_to_the_cpus_and_beyond() {
        assert_eq!((sweep(2), sweep(64)), (vec![1, 2, 8], vec![1, 2, 8, 32, 64, 256]));
    }

    #[test]
    fn shares_have_many_spellings() {
        assert_eq!(parse("--writes 25%,0.25,1/4,2.5e-1").unwrap().writes, [0.25; 4]);
    }

    #[test]
    fn a_bad_flag_is_named() {
        for flags in [
            "--threads 0",
            "--threads 9999",
            "--inside fast",
            "--outside 1h",
            "--time 0",
            "--time 1e300",
            "--time 18446744073709551615s1000ms",
            "--time nan",
            "--writes 101%",
            "--writes 1/0",
        ] {
            let error = parse(flags).unwrap_err().to_string();
            assert!(error.contains(flags.split(' ').next().unwrap()), "{error}");
        }
        for (flags, name) in [
            ("--load cas --locks 2", "--locks"),
            ("--writes 1%", "--writes"),
            ("--awaits 1%", "--awaits"),
            ("--load async-mutex --permits 2", "--permits"),
            ("--inside 1ms --time 1ms", "--time"),
        ] {
            assert!(parse(flags).unwrap().cells().is_err_and(|why| why.starts_with(name)));
        }
    }

    #[test]
    fn the_verdict_names_the_largest_win_and_loss() {
        let options = parse("--threads 1,2,3 --outside 0 --time 2ms --rounds 1").unwrap();
        let method = Method { length: options.time, rounds: 1, waits: false };
        let mut rows = harness::compare(&options.cells().unwrap(), method);
        for row in &mut rows {
            row.mops = if row.contender == "usync" { 2.0 } else { 1.0 };
            row.ratio = Some([0.5, 1.0, 3.0][row.threads - 1]);
        }
        let verdict = harness::verdict(&rows);
        for part in
            ["won 1, lost 1 and was within 10% in 1", "win: 3.00× usync", "loss: 0.50× usync"]
        {
            assert!(verdict.contains(part), "{verdict}");
        }
    }

    #[test]
    fn every_contender_runs_and_gets_a_csv_row() {
        for (load, contenders) in [
            ("mutex", 9),
            ("rwlock", 6),
            ("async-mutex", 5),
            ("async-rwlock", 3),
            ("async-semaphore", 3),
            ("cas", 15),
            ("stale-cas", 13),
        ] {
            // On a busy machine no thread may get a CPU in a short run, which is an error.
            let measure = |time| {
                let flags =
                    format!("--load {load} --threads 3 --outside 0 --time {time} --rounds 1 --csv");
                let (options, mut csv) = (parse(&flags).unwrap(), Vec::new());
                options.print(&options.cells().unwrap(), &mut csv).map(|()| csv)
            };
            let csv = measure("2ms").or_else(|_| measure("250ms")).unwrap();
            assert_eq!(String::from_utf8(csv).unwrap().lines().count(), 1 + contenders);
        }
    }
}
