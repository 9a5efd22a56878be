//! A copy of the project, in which the models are built and run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use regex::Regex;
use wait_timeout::ChildExt;

use crate::Result;

/// Far longer than any model takes.
const LONGEST_MODEL: Duration = Duration::from_secs(300);

pub struct Copy(PathBuf);

impl Copy {
    pub fn new(root: &Path, number: usize) -> Result<Self> {
        let copy = root.join(format!("target/mutants/{number}"));
        let folders = "src loom-tests benches examples platform-tests simulator tests wasm-tests";
        for folder in folders.split(' ') {
            dircpy::CopyBuilder::new(root.join(folder), copy.join(folder)).overwrite(true).run()?;
        }
        for file in ["Cargo.toml", "Cargo.lock"] {
            fs::copy(root.join(file), copy.join(file))?;
        }
        Ok(Self(copy))
    }

    pub fn source(&self, file: &str) -> PathBuf {
        self.0.join("src").join(file)
    }

    pub fn build(&self, features: &str) -> Result<Models> {
        let build = Command::new(env!("CARGO"))
            .args(["test", "-p", "loom-tests", "--lib", "--no-run", "--features", features])
            .args(["--config", "profile.test.package.loom-tests.opt-level=0"])
            .args(["--config", "profile.test.debug=false"])
            .env("CARGO_TARGET_DIR", self.0.join("target"))
            .env("CARGO_TERM_COLOR", "never")
            .current_dir(&self.0)
            .output()?;
        let log = String::from_utf8_lossy(&build.stderr);
        let binary = Regex::new(r"Executable .* \((.*)\)")?.captures(&log);
        Ok(Models(self.0.join(&binary.ok_or(format!("it does not build:\n{log}"))?[1])))
    }
}

/// A built test program.
pub struct Models(PathBuf);

impl Models {
    /// The names that contain any of `parts`.
    pub fn list(&self, parts: &[&str]) -> Result<Vec<String>> {
        let list = Command::new(&self.0).arg("--list").args(parts).output()?.stdout;
        let list = String::from_utf8(list)?;
        Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
    }

    /// Each model has a process of its own, because one that fails may abort.
    pub fn passes(&self, model: &str) -> Result<bool> {
        let mut run = Command::new(&self.0)
            .args(["--exact", model])
            .env("RUST_BACKTRACE", "0")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let status = run.wait_timeout(LONGEST_MODEL)?;
        run.kill()?;
        Ok(status.ok_or(format!("{model} took over {LONGEST_MODEL:?}"))?.success())
    }
}
