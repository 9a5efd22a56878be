//! Runs the models, and writes their sizes to `docs/model-sizes.md`.
//!
//! `cargo run -p loom-tests --bin sizes`

use std::collections::BTreeSet;
use std::error::Error;
use std::process::Command;

use regex::Regex;

const INTRODUCTION: &str = "\
# Model sizes

`cargo run -p loom-tests --bin sizes` writes this page. Each thread does one to three operations, and a rival as many as
the bound allows. A model has a row for each of its variants. [Guarantees](guarantees.md) says what they show.

| model | threads | schedules | faults | executions |
| --- | --: | --- | --: | --: |
";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments =
        ["test", "-p", "loom-tests", "--lib", "--", "--nocapture", "--skip", "controls"];
    let run = Command::new(env!("CARGO")).args(arguments).output()?;
    if !run.status.success() {
        return Err(format!("the models fail:\n{}", String::from_utf8_lossy(&run.stderr)).into());
    }
    let (output, row) = (String::from_utf8(run.stdout)?, Regex::new(r"\| `.* \|\n")?);
    let rows =
        String::from_iter(BTreeSet::from_iter(row.find_iter(&output).map(|row| row.as_str())));
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/model-sizes.md");
    Ok(std::fs::write(page, format!("{INTRODUCTION}{rows}"))?)
}
