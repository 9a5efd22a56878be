//! Measures the suites, and rewrites `docs/tables.md`, the plots, and the summaries in
//! `docs/performance.md`.
//!
//! Each suite's rows are kept in `docs/results`, so that one can be measured again
//! without the others.

#[path = "../loads/mod.rs"]
mod loads;
mod plots;
mod tables;

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use harness::Row;
use loads::suites::{ONE_CPU, SUITES, Suite};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Measures breakstep beside its peers, and rewrites docs/tables.md and docs/performance.md.
#[derive(Parser)]
struct Options {
    /// Which suites to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// Measure nothing, and only draw the stored results again
    #[arg(long)]
    redraw: bool,
    /// Passed to the process that measures one suite
    #[arg(long, hide = true)]
    in_this_process: bool,
    /// Passed by cargo bench
    #[arg(long, hide = true)]
    bench: bool,
}

fn docs(file: &str) -> PathBuf {
    PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "docs", file])
}

fn results(suite: &str) -> Result<Vec<Row>> {
    let path = docs(&format!("results/{suite}.csv"));
    harness::read_csv(&path).map_err(|error| format!("{}: {error}", path.display()).into())
}

/// Locks keep some state for the whole process, so one suite would colour the next.
fn measure_in_new_process(suite: &Suite) -> Result {
    let program = std::env::current_exe()?;
    let mut command =
        Command::new(if suite.name == ONE_CPU { "taskset".into() } else { program.clone() });
    if suite.name == ONE_CPU {
        command.args(["-c", "0"]).arg(program);
    }
    match command.args(["--in-this-process", suite.name]).status() {
        Ok(status) if status.success() => Ok(()),
        _ if suite.name == ONE_CPU => {
            eprintln!("{ONE_CPU} was not measured: it needs taskset, and CPU 0");
            Ok(())
        }
        status => Err(format!("{} failed: {}", suite.name, status?).into()),
    }
}

fn measure(suite: &Suite) -> Result {
    let rows = harness::compare(&(suite.cells)(), suite.method);
    harness::write_csv(&rows, fs::File::create(docs(&format!("results/{}.csv", suite.name)))?)?;
    println!("{}\n\n{}\n", suite.name, tables::for_suite(suite, &rows));
    Ok(())
}

fn main() -> Result {
    let options = Options::parse();
    let is_wanted = |suite: &&Suite| {
        options.suites.is_empty() || options.suites.iter().any(|name| name == suite.name)
    };
    let mut suites = SUITES.iter().filter(is_wanted).filter(|_| !options.redraw);
    if options.in_this_process {
        return suites.try_for_each(measure);
    }
    suites.try_for_each(measure_in_new_process)?;

    let mut page = fs::read_to_string(docs("performance.md"))?;
    let all: Vec<_> =
        SUITES.iter().map(|suite| Ok((suite, results(suite.name)?))).collect::<Result<_>>()?;
    fs::write(docs("tables.md"), tables::page(&all)?)?;
    harness::fill_in(&mut page, "summary", &tables::summary(&all))?;
    harness::fill_in(&mut page, "losses", &tables::worst_losses(&all))?;
    harness::fill_in(&mut page, "wait-losses", &tables::worst_waits(&all))?;
    fs::write(docs("performance.md"), page)?;
    plots::all()?
        .iter()
        .try_for_each(|(name, plot)| Ok(fs::write(docs(&format!("plots/{name}.svg")), plot.svg())?))
}
