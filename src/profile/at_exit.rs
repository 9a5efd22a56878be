//! Profiles a whole run, if the environment names a file.

use std::fs::File;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::sync::OnceLock;

use crate::sys;

const VARIABLE: &str = "BREAKSTEP_PROFILE";

static PATH: OnceLock<PathBuf> = OnceLock::new();

sys::fork::run_at_load!({
    if let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        // The program may change its directory.
        PATH.get_or_init(|| path::absolute(&path).unwrap_or_else(|_| path.into()));
        // SAFETY: the handler is a function that lasts as long as this library.
        report(super::start().map(|()| _ = unsafe { libc::atexit(write_file) }));
    }
});

extern "C" fn write_file() {
    let Some(path) = PATH.get().filter(|_| sys::forks() == 0) else { return };
    let is_pprof =
        |end: &std::ffi::OsStr| ["pb", "pprof"].iter().any(|it| end.eq_ignore_ascii_case(it));
    report(File::create(path).and_then(|file| match path.extension().is_some_and(is_pprof) {
        true => super::snapshot().write_pprof(file),
        false => super::snapshot().write_folded(file),
    }));
}

/// The program goes on, or ends with its own status.
fn report(result: io::Result<()>) {
    if let (Err(error), Some(path)) = (result, PATH.get()) {
        let path = path.display();
        _ = writeln!(
            io::stderr(),
            "breakstep: no profile is written to {path} ({VARIABLE}): {error}"
        );
    }
}
