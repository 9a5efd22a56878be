//! Breaks a copy of the source in one way after another, and runs the checks on each.
//!
//! It fails if a mutant survives without an argument in `survivors`, or if an argument
//! there is for a mutant that did not survive.

mod copy;
mod faults;
mod generated;

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use clap::Parser;
use copy::{Copy, Program};
use faults::Mutant;
use rayon::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Breaks a copy of the source in one way after another, and runs the checks on each.
#[derive(Parser)]
struct Options {
    /// Only the mutants whose names, which begin with their files, contain one of these
    parts: Vec<String>,
    /// Have cargo-mutants choose the mutants, and run the quick models and the tests on them
    #[arg(long)]
    generated: bool,
}

/// Each copy has a build of its own, so more would cost more than they save.
const MOST_COPIES: usize = 4;
/// Far longer than any model takes.
const LONGEST_CHECK: Duration = Duration::from_secs(300);
/// Many generated mutants change nothing that can be checked, and each of those runs every check.
/// So they get only the checks that take less than this.
const QUICK_CHECK: Duration = Duration::from_millis(600);
/// A quick check that takes this long has hung.
const HUNG: Duration = Duration::from_secs(8);

/// The programs that could notice a change to `file`, in the order in which to try them.
fn programs(file: &str, is_generated: bool) -> Vec<Program> {
    let (folder, mut programs) =
        (file.split('/').next().unwrap_or_default(), vec![Program::Models]);
    let tests: &[_] = match folder {
        _ if !is_generated => &[],
        "mutex" => &["mutex", "condvar"],
        "condvar" => &["condvar"],
        "rwlock" => &["random", "rwlock"],
        "future" => &["random", "future"],
        _ => &["around"],
    };
    programs.extend((folder == "rwlock").then_some(Program::SendableModels));
    programs.extend(tests.iter().map(|&test| Program::Test(test)));
    programs
}

/// Runs the checks of `program` on the unbroken source, and returns them with the quickest first.
fn time_checks(
    copy: &Copy,
    program: Program,
    parts: &[&str],
    is_quick: bool,
) -> Result<Vec<String>> {
    let built = copy.build(program)??;
    let parts = match program {
        Program::Models => parts,
        Program::SendableModels => &["models::rwlock"],
        Program::Test(_) => &[],
    };
    let time = |check: String| {
        let start = Instant::now();
        match built.passes(&check, if is_quick { QUICK_CHECK } else { LONGEST_CHECK })? {
            Some(true) => Ok(Some((start.elapsed(), check))),
            None if is_quick => Ok(None),
            _ => Err(format!("{check} fails without any mutant").into()),
        }
    };
    let timed: Result<BTreeSet<_>> =
        built.list(parts)?.into_par_iter().with_max_len(1).map(time).collect();
    Ok(timed?.into_iter().flatten().map(|(_, check)| check).collect())
}

enum Fate<'a> {
    KilledBy(&'a str),
    Survived,
    /// The compiler refuses it. That is an error unless it was generated.
    Unbuildable,
}

struct Run {
    checks: BTreeMap<Program, Vec<String>>,
    is_generated: bool,
}

impl Run {
    /// Runs the checks on `copy`, in which `file` is broken. `parts` picks among the models.
    fn fate(&self, copy: &Copy, file: &str, parts: &[&str]) -> Result<Fate<'_>> {
        for program in programs(file, self.is_generated) {
            let Ok(built) = copy.build(program)? else { return Ok(Fate::Unbuildable) };
            let is_relevant = |check: &&String| {
                program != Program::Models || parts.iter().any(|part| check.contains(part))
            };
            for check in self.checks[&program].iter().filter(is_relevant) {
                match built.passes(check, if self.is_generated { HUNG } else { LONGEST_CHECK })? {
                    Some(true) => {}
                    None if !self.is_generated => return Err(format!("{check} never ended").into()),
                    _ => return Ok(Fate::KilledBy(check)),
                }
            }
        }
        Ok(Fate::Survived)
    }
}

fn main() -> Result {
    let Options { parts: wanted, generated: is_generated } = Options::parse();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    let (root, mut mutants) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Vec::new());
    for &(file, parts) in faults::FILES {
        let source = fs::read_to_string(root.join("src").join(file))?;
        let all = match is_generated {
            false => faults::mutants_of(file, &source)?,
            true if generated::FILES.iter().any(|end| file.ends_with(end)) => {
                generated::mutants_of(&root, file, &source)?
            }
            true => continue,
        };
        mutants
            .extend(all.into_iter().filter(|it| is_wanted(&it.name)).map(|it| (file, parts, it)));
    }
    if mutants.is_empty() {
        return Err(format!("no mutant has any of {wanted:?} in its name").into());
    }

    let threads = std::thread::available_parallelism()?.get().min(MOST_COPIES);
    rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
    let copies: Vec<_> =
        (0..threads).map(|number| Copy::new(&root, number)).collect::<Result<_>>()?;
    let parts = Vec::from_iter(BTreeSet::from_iter(
        mutants.iter().flat_map(|(_, parts, _)| parts.iter().copied()),
    ));
    let needed =
        BTreeSet::from_iter(mutants.iter().flat_map(|(file, ..)| programs(file, is_generated)));
    let timed = |program| Ok((program, time_checks(&copies[0], program, &parts, is_generated)?));
    let run = Run { checks: needed.into_iter().map(timed).collect::<Result<_>>()?, is_generated };

    let try_mutant = |(file, parts, Mutant { name, text }): &(&str, &[&str], Mutant)| {
        let copy = &copies[rayon::current_thread_index().unwrap_or_default()];
        let source = fs::read(copy.source(file))?;
        fs::write(copy.source(file), text)?;
        let fate = run.fate(copy, file, parts).map_err(|error| format!("{name}: {error}"))?;
        fs::write(copy.source(file), source)?;
        match fate {
            Fate::KilledBy(check) => println!("killed    {name}    by {check}"),
            Fate::Survived => println!("SURVIVED  {name}"),
            Fate::Unbuildable => println!("no build  {name}"),
        }
        Ok((name.clone(), fate))
    };
    let fates: Vec<_> =
        mutants.par_iter().with_max_len(1).map(try_mutant).collect::<Result<_>>()?;
    let killed = fates.iter().filter(|(_, fate)| matches!(fate, Fate::KilledBy(_))).count();
    let survivors = fates.iter().filter(|(_, fate)| matches!(fate, Fate::Survived));
    let survivors = BTreeSet::from_iter(survivors.map(|(name, _)| name.as_str()));
    println!("{killed} of {} killed", killed + survivors.len());

    if !is_generated && killed + survivors.len() < fates.len() {
        return Err("the mutants that are marked `no build` need another rule".into());
    }
    let list =
        format!("loom-tests/survivors/{}.txt", if is_generated { "generated" } else { "written" });
    let arguments = fs::read_to_string(root.join(&list))?;
    let is_name = |line: &&str| line.split(' ').next().is_some_and(|file| file.ends_with(".rs"));
    let argued =
        BTreeSet::from_iter(arguments.lines().filter(is_name).filter(|name| is_wanted(name)));
    match Vec::from_iter(survivors.symmetric_difference(&argued)) {
        differences if differences.is_empty() => Ok(()),
        differences => Err(format!("{list} disagrees about {differences:#?}").into()),
    }
}
