//! A program on tokio, with parking_lot and with the crate that replaces it. Those cannot be in
//! one binary, so each run is a process.

use std::process::Command;
use std::time::Duration;

use harness::{Cell, Contender, Plan, Role, Sample};

const PATCH: &str = "patch.crates-io.parking_lot.path='compat/parking_lot-0.13'";

/// Builds `compat/blocking-pool` in a folder of its own, and returns its path.
fn build(folder: &str, cargo_flags: &[&str]) -> String {
    let target = format!("{}/{folder}", env!("CARGO_TARGET_TMPDIR"));
    let cargo = |arguments: &[&str]| {
        let status = Command::new(env!("CARGO"))
            .args(arguments)
            .args(["--quiet", "--manifest-path", "compat/blocking-pool/Cargo.toml"])
            .args(cargo_flags)
            .env("CARGO_TARGET_DIR", &target)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .status();
        assert!(status.expect("cargo starts").success(), "compat/blocking-pool did not build");
    };
    cargo(&["generate-lockfile"]); // An older lock file could keep the patch from being used.
    cargo(&["build", "--release"]);
    format!("{target}/release/blocking-pool")
}

fn run(program: &str, job_nanos: u64, plan: Plan) -> Sample {
    let arguments = [plan.threads as u64, job_nanos, plan.length.as_millis() as u64];
    let output = Command::new(program).args(arguments.map(|it| it.to_string())).output();
    let output = output.expect("the program starts");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8_lossy(&output.stdout);
    let mut numbers = text.split_whitespace().map(|it| it.parse().expect("it prints numbers"));
    let [elapsed, cpu] =
        [(); 2].map(|()| Duration::from_nanos(numbers.next().expect("it prints two times")));
    // A sample also counts the operation that each task ends after the run.
    Sample { cpu, operations: numbers.map(|jobs| jobs + 1).collect(), ..Sample::empty(elapsed) }
}

/// A cell for each length of job, in nanoseconds, and number of tasks.
pub fn blocking_pool(loads: impl IntoIterator<Item = (u64, usize)>) -> Vec<Cell> {
    let programs = [
        ("breakstep", Role::Ours, build("patched", &["--config", PATCH])),
        ("parking_lot 0.13", Role::Peer, build("unpatched", &[])),
    ];
    let cell = |(job_nanos, threads)| {
        let contenders = programs.clone().map(|(name, role, program)| {
            Contender::new(name, role, move |plan| run(&program, job_nanos, plan))
        });
        let load = format!("spawn_blocking, {:?} jobs", Duration::from_nanos(job_nanos));
        Cell { load, threads, contenders: contenders.into() }
    };
    loads.into_iter().map(cell).collect()
}
