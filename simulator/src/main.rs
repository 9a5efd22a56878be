//! Runs breakstep's source files, unchanged, on a simulated machine.
//!
//! They are compiled on another [`sys`], whose atomics, clock and system calls belong to
//! the [`machine`]. `docs/simulation.md` says what it models, and how well.

#[macro_use]
#[path = "../../loom-tests/src/shipped.rs"]
mod shipped;

mod calibrate;
mod cell;
mod machine;
mod many_cores;
mod measure;
mod native;
mod profile;
mod publish;
mod simulated;
mod sys;

shipped! {
    backoff = "../../src/backoff/mod.rs";
    cas = "../../src/cas/mod.rs";
    combine = "../../src/combine.rs";
    condvar = "../../src/condvar/mod.rs";
    jitter = "../../src/jitter.rs";
    mutex = "../../src/mutex/mod.rs";
    probe = "../../src/probe.rs";
    rwlock = "../../src/rwlock/mod.rs";
    stand_in = "../../src/stand_in/mod.rs";
    stats = "../../src/stats/mod.rs";
    thread_number = "../../src/thread_number.rs";
    ticket = "../../src/ticket/mod.rs";
    tuned = "../../src/tuned.rs";
    wait = "../../src/wait/mod.rs";
}

use std::io::{self, Write};
use std::process::ExitCode;

use backoff::Backoff;
use cell::Cell;
use clap::{Parser, Subcommand, ValueEnum};
use profile::Profile;

/// Runs breakstep and textbook baselines on a simulated machine.
///
/// The same flags give the same output.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true, allow_negative_numbers = true)]
struct Options {
    #[command(flatten)]
    cell: Cell,
    /// Run only these contenders
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one")]
enum Command {
    /// Measure this machine, and print its profile
    Measure {
        /// What to call it
        #[arg(default_value = "this machine")]
        name: String,
    },
    /// Run loads on this machine, which must have two CPUs, and print CSV that compares
    /// them with the simulation
    Calibrate {
        /// This machine's profile
        #[arg(long, default_value = "host", value_parser = Profile::load)]
        profile: Profile,
        /// Picks the loads
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
    /// Rewrite the figures and plots of docs/simulation.md
    Publish {
        /// Which sections [default: all]
        parts: Vec<publish::Part>,
    },
}

impl Options {
    fn run(&self, mut out: impl Write) -> io::Result<()> {
        match &self.command {
            Some(Command::Measure { name }) => {
                let profile = measure::profile(name.clone()).map_err(io::Error::other)?;
                write!(out, "{}", toml::to_string(&profile).map_err(io::Error::other)?)
            }
            Some(Command::Calibrate { profile, seed }) => calibrate::run(profile, *seed, out),
            Some(Command::Publish { parts }) => {
                let parts = if parts.is_empty() { publish::Part::value_variants() } else { parts };
                parts.iter().copied().try_for_each(publish::run)
            }
            None => self.simulate(out),
        }
    }

    fn simulate(&self, mut out: impl Write) -> io::Result<()> {
        self.cell.check().map_err(io::Error::other)?;
        let names = Vec::from_iter(simulated::contenders(self.cell.load).iter().map(|it| it.0));
        if let Some(unknown) = self.only.iter().find(|name| !names.contains(&name.as_str())) {
            return Err(io::Error::other(format!("--only: {unknown:?} is none of {names:?}")));
        }
        let rows = self
            .cell
            .simulate(|name| self.only.is_empty() || self.only.iter().any(|it| it == name));
        if self.csv {
            return harness::write_csv(&rows, out);
        }
        writeln!(out, "Simulated: {}\n\n{}", self.cell.profile.name, harness::table(&rows))
    }
}

fn main() -> ExitCode {
    harness::exit_code(Options::parse().run(io::stdout().lock()))
}
