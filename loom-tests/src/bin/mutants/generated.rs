//! The mutants that cargo-mutants chooses. Only its list is used, because it would build and run
//! every test for each of them.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::faults::{self, Mutant};

/// The files that it is run on end in one of these.
pub const FILES: [&str; 5] =
    ["/protocol.rs", "/racing.rs", "rwlock/queue.rs", "/slots.rs", "/waiting.rs"];

/// Functions in those files that are not shipped.
const ONLY_FOR_MODELS: &str =
    "has_counts_and_slots|has_waiters_flags|has_woken_early|is_reserved|take_row";

pub fn mutants_of(root: &Path, file: &str, source: &str) -> Result<Vec<Mutant>> {
    let list = Command::new(env!("CARGO"))
        .args(["mutants", "--list", "--json", "--file", &format!("src/{file}")])
        .args(["--exclude-re", ONLY_FOR_MODELS])
        .current_dir(root)
        .output()?;
    if !list.status.success() {
        return Err("cargo-mutants did not run. `cargo install cargo-mutants` installs it".into());
    }
    // Lines and columns count characters, from one.
    let offset = |position: &Value| {
        let [line, column] =
            ["line", "column"].map(|key| position[key].as_u64().map(|n| n as usize - 1));
        let start: usize = source.split_inclusive('\n').take(line?).map(str::len).sum();
        Some(start + source[start..].char_indices().nth(column?)?.0)
    };
    let read = |listed: &Value| {
        let (start, end) = (offset(&listed["span"]["start"])?, offset(&listed["span"]["end"])?);
        let (_, change) = listed["name"].as_str()?.split_once(": ")?;
        let text = [&source[..start], listed["replacement"].as_str()?, &source[end..]].concat();
        Some((format!("{file} {}", change.replace("<P>", "")), text))
    };
    let mut mutants = Vec::new();
    for listed in serde_json::from_slice::<Vec<Value>>(&list.stdout)? {
        let (change, text) = read(&listed).ok_or(format!("cargo-mutants listed {listed}"))?;
        faults::push(&mut mutants, &change, text);
    }
    Ok(mutants)
}
