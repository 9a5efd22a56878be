//! A profile of the time that threads wait for locks, with the stacks of those who made them wait.
//!
//! With the feature `profile`, name a file in the environment variable `BREAKSTEP_PROFILE`. On Linux
//! the program is then profiled from its start, and writes that file when it exits. A name that ends in
//! `.pb` or `.pprof` gets pprof's format, and any other gets folded stacks. Or do it yourself:
//!
//! ```
//! use breakstep::profile;
//!
//! profile::start()?;
//! // The program runs.
//! profile::snapshot().write_folded(std::io::stdout())?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Each stack has a [`Role`]. A holder is charged the time of all who waited for it, so the
//! holders add up to about as much as the waiters. Its stack is taken where it unlocks.
//!
//! # Limits
//!
//! - It is sampled. A thread of its own looks at who is waiting 500 times a second, so a figure under
//!   about 50 ms is rough. A stack is taken when its wait or its hold ends, so one that never does is missing.
//! - It covers the blocking mutexes, `RwLock` and `Condvar`. For the other primitives, use `stats`.
//! - Recording takes no lock and allocates nothing, so it works inside a global allocator.
//! - Its static tables take about 3.3 MiB, for 1,024 threads that wait at once and 4,096 stacks of 96
//!   frames. Time that finds a table full is listed under a frame that says so.
//! - Inlined functions and lines need debug information. `debug = "line-tables-only"` is enough,
//!   and `"limited"` adds the paths of inlined functions.
//! - A child of `fork` is not profiled. One that runs a program with this feature inherits the variable,
//!   and writes the same file. No file is written if the process is killed or aborts.
//! - 32-bit Windows gives no stacks.

#[cfg(target_os = "linux")]
mod at_exit;
mod pprof;
pub(crate) mod sampler;
mod stacks;
mod symbols;

use core::cmp::Reverse;
use core::time::Duration;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::string::String;
use std::vec::Vec;

pub use sampler::start;

/// Whose stack it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Role {
    /// A thread that held a lock while others waited for it.
    Holder,
    /// A thread that waited for a lock.
    Waiter,
    /// A thread that waited on a `Condvar`, which may be idle time.
    Condvar,
}

impl Role {
    const ALL: [Self; 3] = [Self::Holder, Self::Waiter, Self::Condvar];

    fn name(self) -> &'static str {
        ["holders", "waiters", "condvars"][self as usize]
    }
}

/// One function in a stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// Its name, or else its address.
    pub function: String,
    /// The file and the line that it had reached, if there is debug information.
    pub line: Option<(String, u32)>,
}

/// The time that is charged to one stack.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stack {
    /// Whose it is.
    pub role: Role,
    /// The innermost comes first. Those inside the lock, and those that start a thread, are left out.
    pub frames: Vec<Frame>,
    /// How long threads waited, in all.
    pub time: Duration,
}

/// The profile at one time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// They are in order of role, and then with the most time first.
    pub stacks: Vec<Stack>,
}

/// Returns all that has been sampled since [`start`]. Finding the names can take a second.
pub fn snapshot() -> Profile {
    let (mut names, mut times) = (symbols::Names::default(), BTreeMap::new());
    for (role, addresses, time) in stacks::all() {
        *times.entry((role, names.of(addresses))).or_default() += time;
    }
    let mut stacks = Vec::from_iter(times.into_iter().map(|((role, frames), time)| Stack {
        role,
        frames,
        time,
    }));
    stacks.sort_by_key(|stack| (stack.role, Reverse(stack.time)));
    Profile { stacks }
}

impl Profile {
    /// Writes folded stacks in microseconds, as `inferno-flamegraph` reads them. The outermost frame
    /// is the role, and the innermost has its line. A semicolon in a name becomes a comma, and a
    /// control character a space.
    pub fn write_folded(&self, out: impl Write) -> io::Result<()> {
        let text = |name: &str| name.replace(';', ",").replace(char::is_control, " ");
        let mut out = io::BufWriter::new(out);
        for Stack { role, frames, time } in &self.stacks {
            out.write_all(role.name().as_bytes())?;
            frames.iter().rev().try_for_each(|it| write!(out, ";{}", text(&it.function)))?;
            if let Some(Frame { line: Some((file, line)), .. }) = frames.first() {
                let name = file.rsplit(['/', '\\']).next().unwrap_or(file);
                write!(out, " ({}:{line})", text(name))?;
            }
            writeln!(out, " {}", time.as_micros())?;
        }
        out.flush()
    }

    /// Writes pprof's format, without compression. Its sample types are `holders`, which is the
    /// default, `waiters` and `condvars`.
    pub fn write_pprof(&self, mut out: impl Write) -> io::Result<()> {
        out.write_all(&pprof::encode(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_add_a_frame_or_a_line_to_folded_stacks() {
        let frame =
            Frame { function: "<[u8; 4]>::f\nx 9".into(), line: Some(("/a/b;c.rs".into(), 7)) };
        let stack =
            Stack { role: Role::Waiter, frames: [frame].into(), time: Duration::from_millis(2) };
        let mut text = Vec::new();
        Profile { stacks: [stack].into() }.write_folded(&mut text).unwrap();
        assert_eq!(text, b"waiters;<[u8, 4]>::f x 9 (b,c.rs:7) 2000\n");
    }
}
