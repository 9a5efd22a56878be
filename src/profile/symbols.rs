//! From addresses to the names of functions.

use std::collections::HashMap;
use std::format;
use std::string::ToString;
use std::vec::Vec;

use super::Frame;

/// Frames of these crates lie between the user's call and the taking of a stack.
const INSIDE_LOCKS: [&str; 5] = ["backtrace", "breakstep", "lock_api", "parking_lot", "core"];

#[derive(Default)]
pub(super) struct Names(HashMap<usize, Vec<Frame>>);

impl Names {
    /// The frames of a stack, without those that are inside the lock or that start a thread.
    pub(super) fn of(&mut self, addresses: Option<Vec<usize>>) -> Vec<Frame> {
        let Some(addresses) = addresses else {
            return [Frame { function: "(a table of the profiler was full)".into(), line: None }]
                .into();
        };
        let look_up = |address| self.0.entry(address).or_insert_with(|| resolve(address)).clone();
        let frames = addresses.into_iter().filter(|&address| address != 0).flat_map(look_up);
        // std marks where a thread's own code begins, and cuts its backtraces there too.
        let is_own = |frame: &Frame| !frame.function.contains("__rust_begin_short_backtrace");
        frames.skip_while(is_inside_lock).take_while(is_own).collect()
    }
}

/// One address has a frame for each function that is inlined there.
fn resolve(address: usize) -> Vec<Frame> {
    let (mut frames, unnamed) = (Vec::new(), || format!("{address:#x}"));
    backtrace::resolve(core::ptr::without_provenance_mut(address), |symbol| {
        let file = symbol.filename().map(|file| file.display().to_string());
        let function = symbol.name().map_or_else(unnamed, |name| format!("{name:#}"));
        frames.push(Frame { function, line: file.zip(symbol.lineno()) });
    });
    if frames.is_empty() {
        frames.push(Frame { function: unnamed(), line: None });
    }
    frames
}

/// With only line tables, an inlined function has no path in its name, and so goes by its file.
fn is_inside_lock(Frame { function, line }: &Frame) -> bool {
    let file = line.as_ref().map_or("", |(file, _)| file);
    let is_our_file = file
        .strip_prefix(env!("CARGO_MANIFEST_DIR"))
        .is_some_and(|rest| ["/src/", "/../../src/"].iter().any(|folder| rest.starts_with(folder)));
    let path = function.trim_start_matches('<').split("::").next();
    let is_of = |name: &&str| {
        let is_its_folder = |folder: &str| {
            let version = folder.strip_prefix(name).and_then(|rest| rest.strip_prefix('-'));
            version.is_some_and(|version| version.starts_with(char::is_numeric))
        };
        path == Some(name) || file.split(['/', '\\']).any(is_its_folder)
    };
    is_our_file || file.contains("/library/core/") || INSIDE_LOCKS.iter().any(is_of)
}
