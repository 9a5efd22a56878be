//! Measures the suites, and rewrites the tables and plots of `docs/performance.md`.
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

/// Measures breakstep beside its peers, and rewrites docs/performance.md.
#[derive(Parser)]
struct Options {
    /// Which suites to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// Measure nothing, and only draw the stored results again
    #[arg(long)]
    redraw: bool,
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

fn measure(suite: &Suite) -> Result {
    // Locks count the CPUs once, so this suite needs a process of its own.
    if suite.name == ONE_CPU && std::thread::available_parallelism()?.get() > 1 {
        let status = Command::new("taskset")
            .args(["-c", "0"])
            .arg(std::env::current_exe()?)
            .arg(ONE_CPU)
            .status();
        if !status.is_ok_and(|status| status.success()) {
            eprintln!("{ONE_CPU} was not measured: it needs taskset, and CPU 0");
        }
        return Ok(());
    }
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
    SUITES.iter().filter(is_wanted).filter(|_| !options.redraw).try_for_each(measure)?;

    let mut page = fs::read_to_string(docs("performance.md"))?;
    let all: Vec<_> =
        SUITES.iter().map(|suite| Ok((suite, results(suite.name)?))).collect::<Result<_>>()?;
    for (suite, rows) in &all {
        harness::fill_in(&mut page, suite.name, &tables::for_suite(suite, rows))?;
    }
    harness::fill_in(&mut page, "losses", &tables::worst_losses(&all))?;
    fs::write(docs("performance.md"), page)?;
    plots::all()?
        .iter()
        .try_for_each(|(name, plot)| Ok(fs::write(docs(&format!("plots/{name}.svg")), plot.svg())?))
}
