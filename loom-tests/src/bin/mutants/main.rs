//! Breaks a copy of the source in one way after another, and runs the models on each.
//!
//! `cargo run -p loom-tests --bin mutants [parts of paths]`
//!
//! It fails if a mutant survives without an argument in `survivors.txt`, or if an
//! argument there is for a mutant that did not survive.

mod copy;
mod faults;

use std::collections::BTreeSet;
use std::error::Error;
use std::fs;
use std::path::Path;
use std::time::Instant;

use copy::Copy;
use rayon::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Each copy has a build of its own, so more would cost more than they save.
const MOST_COPIES: usize = 4;

/// The models of the reader-writer lock are also run with this feature.
const SENDABLE: (&str, &str) = ("send_guard", "models::rwlock");

/// Runs the models on the unbroken source, and returns them with the quickest first.
fn time_models(copy: &Copy, features: &str, parts: &[&str]) -> Result<Vec<String>> {
    let models = copy.build(features)?;
    let time = |model: String| {
        let start = Instant::now();
        let passes = models.passes(&model)?;
        passes
            .then_some((start.elapsed(), model.clone()))
            .ok_or(format!("{model} fails without any mutant").into())
    };
    let timed: Result<BTreeSet<_>> =
        models.list(parts)?.into_par_iter().with_max_len(1).map(time).collect();
    Ok(timed?.into_iter().map(|(_, model)| model).collect())
}

/// The first of `models` that fails and whose name contains one of `parts`.
fn first_failure<'a>(
    copy: &Copy,
    features: &str,
    models: &'a [String],
    parts: &[&str],
) -> Result<Option<&'a String>> {
    let built = copy.build(features)?;
    for model in models.iter().filter(|model| parts.iter().any(|part| model.contains(part))) {
        if !built.passes(model)? {
            return Ok(Some(model));
        }
    }
    Ok(None)
}

fn main() -> Result {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let files =
        Vec::from_iter(faults::FILES.iter().filter(|(file, _)| {
            wanted.is_empty() || wanted.iter().any(|part| file.contains(part))
        }));
    if files.is_empty() {
        return Err(format!("no file with mutants has any of {wanted:?} in its path").into());
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut mutants = Vec::new();
    for &&(file, parts) in &files {
        let source = fs::read_to_string(root.join("src").join(file))?;
        mutants.extend(faults::mutants_of(file, &source)?.into_iter().map(|it| (file, parts, it)));
    }

    let threads = std::thread::available_parallelism()?.get().min(MOST_COPIES);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    let copies: Vec<_> =
        (0..threads).map(|number| Copy::new(&root, number)).collect::<Result<_>>()?;
    let all_parts = Vec::from_iter(files.iter().flat_map(|(_, parts)| parts.iter().copied()));
    let models = time_models(&copies[0], "", &all_parts)?;
    let has_sendable = files.iter().any(|(_, parts)| *parts == [SENDABLE.1]);
    let sendable =
        if has_sendable { time_models(&copies[0], SENDABLE.0, &[SENDABLE.1])? } else { Vec::new() };

    let survivor = |(file, parts, (name, text)): &(&str, &[&str], (String, String))| {
        let copy = &copies[rayon::current_thread_index().unwrap_or_default()];
        let source = fs::read(copy.source(file))?;
        fs::write(copy.source(file), text)?;
        let mut killer = first_failure(copy, "", &models, parts);
        if matches!(killer, Ok(None)) && *parts == [SENDABLE.1] {
            killer = first_failure(copy, SENDABLE.0, &sendable, parts);
        }
        let killer = killer.map_err(|error| format!("{name}: {error}"))?;
        fs::write(copy.source(file), source)?;
        match killer {
            Some(model) => println!("killed    {name}    by {model}"),
            None => println!("SURVIVED  {name}"),
        }
        Ok(killer.is_none().then(|| name.clone()))
    };
    let survivors: Result<BTreeSet<_>> =
        mutants.par_iter().with_max_len(1).map(survivor).filter_map(Result::transpose).collect();
    let survivors = survivors?;
    println!("{} of {} killed", mutants.len() - survivors.len(), mutants.len());

    let is_ours = |line: &&str| files.iter().any(|(file, _)| line.starts_with(file));
    let argued = BTreeSet::from_iter(
        include_str!("../../../survivors.txt").lines().filter(is_ours).map(String::from),
    );
    match Vec::from_iter(survivors.symmetric_difference(&argued)) {
        differences if differences.is_empty() => Ok(()),
        differences => Err(format!("survivors.txt disagrees about {differences:#?}").into()),
    }
}
