//! A copy of the project, in which the models and tests are built and run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use regex::Regex;
use wait_timeout::ChildExt;

use crate::Result;

/// One test program, and how to build it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Models,
    /// The models, for guards that may change threads.
    SendableModels,
    /// A file of `tests`, which runs on real threads.
    Test(&'static str),
}

pub struct Copy(PathBuf);

impl Copy {
    pub fn new(root: &Path, number: usize) -> Result<Self> {
        let copy = root.join(format!("target/mutants/{number}"));
        let folders = "src loom-tests benches examples simulator tests";
        for folder in folders.split(' ') {
            // An earlier run may have left files that have since gone.
            if copy.join(folder).exists() {
                fs::remove_dir_all(copy.join(folder))?;
            }
            dircpy::CopyBuilder::new(root.join(folder), copy.join(folder)).overwrite(true).run()?;
        }
        for file in ["build.rs", "Cargo.toml", "Cargo.lock"] {
            fs::copy(root.join(file), copy.join(file))?;
        }
        Ok(Self(copy))
    }

    pub fn source(&self, file: &str) -> PathBuf {
        self.0.join("src").join(file)
    }

    /// Returns the compiler's messages if the source does not build.
    pub fn build(&self, program: Program) -> Result<std::result::Result<Built, String>> {
        let target = match program {
            Program::Models => &["loom-tests", "--lib"][..],
            Program::SendableModels => &["loom-tests", "--lib", "--features", "send_guard"],
            Program::Test(name) => &["platform-tests", "--test", name],
        };
        let build = Command::new(env!("CARGO"))
            .args(["test", "--no-run", "-p"])
            .args(target)
            .args(["--config", "profile.test.package.loom-tests.opt-level=0"])
            .args(["--config", "profile.test.debug=false"])
            .env("CARGO_TARGET_DIR", self.0.join("target"))
            .env("CARGO_TERM_COLOR", "never")
            .current_dir(&self.0)
            .output()?;
        let log = String::from_utf8_lossy(&build.stderr);
        let binary = Regex::new(r"Executable .* \((.*)\)")?.captures(&log);
        Ok(binary.map(|binary| Built(self.0.join(&binary[1]))).ok_or_else(|| log.to_string()))
    }
}

/// A built test program.
pub struct Built(PathBuf);

impl Built {
    /// The names that contain any of `parts`, or all if there are none.
    pub fn list(&self, parts: &[&str]) -> Result<Vec<String>> {
        let list = Command::new(&self.0).arg("--list").args(parts).output()?.stdout;
        let list = String::from_utf8(list)?;
        Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
    }

    /// Returns `None` if it does not end within `limit`. Each test has a process of its own,
    /// because one that fails may abort.
    pub fn passes(&self, test: &str, limit: Duration) -> Result<Option<bool>> {
        let mut run = Command::new(&self.0)
            .args(["--exact", test])
            .env("RUST_BACKTRACE", "0")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let status = run.wait_timeout(limit)?;
        run.kill()?;
        run.wait()?;
        Ok(status.map(|status| status.success()))
    }
}
