//! Unchanged crates, with parking_lot and with the crates that replace it. Those cannot be in one
//! binary, so each run is a process of `compat/programs`.

use std::fs;
use std::process::Command;

use harness::{Cell, Contender, Plan, Role, Sample};

pub const PROGRAMS: [&str; 12] = [
    "cached",
    "log4rs",
    "moka",
    "prometheus",
    "quick-cache",
    "r2d2-sleep",
    "r2d2-work",
    "sled",
    "tokio-blocking",
    "tokio-channels",
    "tokio-semaphore",
    "ustr",
];

/// Builds `compat/programs`, and returns the path of a copy called `name`.
fn build(name: &str, cargo_flags: &[&str]) -> String {
    let target = format!("{}/programs", env!("CARGO_TARGET_TMPDIR"));
    let cargo = |arguments: &[&str]| {
        let status = Command::new(env!("CARGO"))
            .args(arguments)
            .args(["--quiet", "--manifest-path", "compat/programs/Cargo.toml"])
            .args(cargo_flags)
            .env("CARGO_TARGET_DIR", &target)
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .status();
        assert!(status.expect("cargo starts").success(), "compat/programs did not build");
    };
    cargo(&["generate-lockfile"]); // An older lock file could keep the patch from being used.
    cargo(&["build", "--release"]);
    let copy = format!("{target}/{name}");
    fs::copy(format!("{target}/release/programs"), &copy).expect("the program is there");
    copy
}

fn run(program: &str, load: &str, is_profiled: bool, plan: Plan) -> Sample {
    let output = Command::new(program)
        .args([load, &plan.threads.to_string(), &plan.length.as_millis().to_string()])
        .args(plan.clocked.then_some("--clocked"))
        .args(is_profiled.then_some("--profiled"))
        .output()
        .expect("the program starts");
    assert!(output.status.success(), "{load}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).expect("it prints a sample")
}

/// A cell for each load and number of threads.
pub fn cells(loads: &[&'static str], threads: &[usize], is_profiled: bool) -> Vec<Cell> {
    let programs = [
        ("patched", Role::Ours, build("patched", &["--config", "compat/patch.toml"])),
        ("parking_lot", Role::Peer, build("unpatched", &[])),
    ];
    let cell = |(&load, &threads): (&&'static str, _)| {
        let contenders = programs.clone().map(|(name, role, program)| {
            let role = if is_profiled { Role::Other } else { role };
            Contender::new(name, role, move |plan| run(&program, load, is_profiled, plan))
        });
        Cell { load: load.into(), threads, contenders: contenders.into() }
    };
    itertools::iproduct!(loads, threads).map(cell).collect()
}
