//! Seeded simulations of crowds that retry, driven by breakstep's real schedules,
//! budgets and breakers. Every figure is simulated.

mod collide;
mod herd;
mod occ;
mod outage;
mod sim;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use sim::Report;

/// Seeded simulations of crowds that retry. Every figure is simulated.
#[derive(Parser)]
struct Options {
    /// What to simulate
    #[arg(long, value_enum, ignore_case = true, default_value_t = Model::Collide)]
    model: Model,
    /// How many clients, up to 100000 (1000 for collide and occ) [default: by model]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    clients: Option<u32>,
    /// The same seed gives the same figures
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
    /// Also draw a plot in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Model {
    /// Attempts that overlap all fail (50 clients)
    Collide,
    /// Everyone starts at once, or within 5 s (10000 clients)
    Herd,
    /// A server fails for 10 s and recovers (4000 clients)
    Outage,
    /// Optimistic writes to one row, as in AWS's "Exponential Backoff And Jitter" (100 clients)
    Occ,
}

impl Options {
    fn simulate(&self) -> Result<Report, String> {
        let (run, usual, most): (fn(usize, u64) -> Report, _, _) = match self.model {
            Model::Collide => (collide::run, 50, 1_000),
            Model::Herd => (herd::run, 10_000, u32::MAX),
            Model::Outage => (outage::run, 4_000, u32::MAX),
            Model::Occ => (occ::run, 100, 1_000),
        };
        match self.clients.unwrap_or(usual) {
            clients if clients > most => Err(format!("--clients is at most {most} for this model")),
            clients => Ok(run(clients as usize, self.seed)),
        }
    }

    fn print(&self, mut out: impl Write) -> io::Result<()> {
        let Report { columns, rows, plot } = self.simulate().map_err(io::Error::other)?;
        if let Some(path) = &self.svg {
            let named = |error| io::Error::other(format!("{}: {error}", path.display()));
            std::fs::write(path, plot.svg()).map_err(named)?;
        }
        if !self.csv {
            return writeln!(out, "{}\n\n{}", plot.title, harness::markdown(columns, rows, 1));
        }
        let header = columns.iter().map(ToString::to_string).collect();
        harness::write_csv(&[vec![header], rows].concat(), out)
    }
}

fn main() -> ExitCode {
    harness::exit_code(Options::parse().print(io::stdout().lock()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(report: &Report, strategy: &str, column: &str) -> f64 {
        let row = report.rows.iter().find(|row| row[0] == strategy).expect(strategy);
        let column = report.columns.iter().position(|&name| name == column).expect(column);
        row[column].parse().unwrap_or(f64::INFINITY)
    }

    #[test]
    fn occ_is_within_five_percent_of_the_published_simulator() {
        let report = occ::run(100, 1);
        for (strategy, calls, time) in [
            ("none", 2423.0, 2027.0),
            ("exponential", 1871.0, 63984.0),
            ("equal", 813.0, 6585.0),
            ("full", 795.0, 4915.0),
            ("decorrelated", 1005.0, 4455.0),
        ] {
            for (column, theirs) in [("calls", calls), ("time_ms", time)] {
                let ours = figure(&report, strategy, column);
                assert!((ours / theirs - 1.0).abs() <= 0.05, "{strategy} {column}: {ours}");
            }
        }
    }

    #[test]
    fn fixed_delays_livelock_jitter_drains_and_escalation_bounds_the_last() {
        let report = collide::run(50, 1);
        for strategy in ["fixed 10 ms", "fixed 10 s", "exponential"] {
            assert_eq!(figure(&report, strategy, "finished"), 0.0);
        }
        for strategy in ["full", "equal", "decorrelated", "full + lane"] {
            assert_eq!(figure(&report, strategy, "finished"), 50.0);
        }
        assert!(figure(&report, "full + lane", "last_ms") < figure(&report, "full", "last_ms"));
    }

    #[test]
    fn a_window_flattens_the_herd() {
        let report = herd::run(10_000, 1);
        assert_eq!(figure(&report, "at once", "peak_per_100_ms"), 10_000.0);
        assert!(
            ["full", "splay"].iter().all(|name| figure(&report, name, "peak_per_100_ms") < 300.0)
        );
    }

    #[test]
    fn a_budget_and_a_breaker_tame_an_outage() {
        let report = outage::run(4_000, 1);
        let amplification = |strategy| figure(&report, strategy, "calls_per_request");
        assert!(amplification("full") > 2.0 && amplification("full + budget") < 1.15);
        assert!(amplification("full + budget + breaker") < 1.0);
        let reconnected = |strategy| figure(&report, strategy, "reconnected_s");
        assert!(reconnected("full + budget") < reconnected("fixed 1 s"));
    }

    #[test]
    fn a_seed_fixes_the_output() {
        let output = |seed: &str| {
            let mut csv = Vec::new();
            let flags = ["storm", "--model", "occ", "--clients", "5", "--csv", "--seed", seed];
            Options::parse_from(flags).print(&mut csv).unwrap();
            String::from_utf8(csv).unwrap()
        };
        assert!(output("1").starts_with("strategy,calls,time_ms\nnone,"));
        assert!(output("1") == output("1") && output("1") != output("2"));
    }
}
