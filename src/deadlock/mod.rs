//! Finds deadlocks, and says who waits for what.
//!
//! With the feature `deadlock_detection`, every thread notes the blocking mutexes and `RwLock`s that
//! it holds and waits for. A watchdog can call [`check_deadlock`], which is parking_lot's, or print a [`report`]:
//!
//! ```
//! use breakstep::deadlock;
//! use std::{thread, time::Duration};
//!
//! thread::spawn(|| loop {
//!     thread::sleep(Duration::from_secs(10));
//!     let report = deadlock::report();
//!     if report.waits.iter().any(|wait| wait.time > Duration::from_secs(5) && !wait.holders.is_empty()) {
//!         eprintln!("{report}");
//!     }
//! });
//! ```
//!
//! ```text
//! DEADLOCK: "main" has waited 9.98s at src/bank.rs:31:22 for the mutex at 0x55d0c8a1f2a4
//!     "audit" has exclusive access, which it took at src/audit.rs:12:18
//! DEADLOCK: "audit" has waited 9.98s at src/audit.rs:13:20 for the mutex at 0x55d0c8a1f2b0
//!     "main" has exclusive access, which it took at src/bank.rs:30:20
//! ```
//!
//! # Limits
//!
//! - A wait with a timeout is part of no deadlock. Nor is a wait on a `Condvar`, even once it needs only
//!   its mutex. The async locks, `Once`, `ordered` and `Combiner` are not covered.
//! - With `send_guard`, the thread that took a lock need not be the one that has it. The report then
//!   lists each wait and where its lock was taken, but nothing is called a deadlock. parking_lot refuses to
//!   build with both features. Unsafe code that unlocks on another thread should turn `send_guard` on too.
//! - A guard that is forgotten counts as held until its thread ends. If its lock is freed, it can be
//!   taken for a hold on the next lock at that address.
//! - It has room for 1,024 threads with 32 locks each. Past that it can miss a deadlock, and the report says so.
//! - Every lock and unlock takes a std mutex of its own thread. Nothing allocates through the global
//!   allocator, except the two functions here.
//! - It is off in a child of `fork`.

mod cycles;
mod stacks;
pub(crate) mod threads;

use core::fmt;
use core::panic::Location;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use std::format;
use std::string::String;
use std::sync::{Mutex, PoisonError};
use std::thread::{Thread, ThreadId};
use std::vec::Vec;

pub use backtrace::Backtrace;

pub use crate::probe::Access;
pub use crate::stats::Kind;
use crate::sys;

/// A thread that can never go on.
#[derive(Debug)]
pub struct DeadlockedThread {
    thread_id: ThreadId,
    backtrace: Backtrace,
}

impl DeadlockedThread {
    /// Which thread it is.
    pub fn thread_id(&self) -> ThreadId {
        self.thread_id
    }

    /// Where it is waiting. This is empty if the thread did not get a CPU within a second.
    pub fn backtrace(&self) -> &Backtrace {
        &self.backtrace
    }
}

/// Returns each group of threads that are deadlocked with each other. As in parking_lot, it
/// returns each deadlock only once.
pub fn check_deadlock() -> Vec<Vec<DeadlockedThread>> {
    static CHECKING: Mutex<()> = Mutex::new(());
    let _alone = threads::is_on().then(|| CHECKING.lock().unwrap_or_else(PoisonError::into_inner));
    let all = threads::freeze();
    let is_new = |&place: &usize| all[place].record.wait.is_some_and(|wait| !wait.is_reported);
    let describe = |place: usize| {
        let threads::Frozen { index, record, .. } = &all[place];
        threads::unnoticed(|| {
            threads::ENTRIES[*index].lock().as_mut()?.wait.as_mut().map(|it| it.is_reported = true)
        });
        DeadlockedThread { thread_id: record.thread.id(), backtrace: stacks::ask(*index) }
    };
    let groups = cycles::find(&all).into_iter().filter(|group| group.iter().any(is_new));
    groups.map(|group| group.into_iter().map(describe).collect()).collect()
}

/// A thread that stands in another's way.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holder {
    /// The thread that took the lock.
    pub thread: Thread,
    /// How it holds it.
    pub access: Access,
    /// Where it took it.
    pub location: &'static Location<'static>,
}

/// A thread that is waiting.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Wait {
    /// The thread.
    pub thread: Thread,
    /// What it waits for.
    pub kind: Kind,
    /// An address inside the lock or the condition variable, which tells it from others.
    pub address: usize,
    /// Where it waits.
    pub location: &'static Location<'static>,
    /// For how long it has waited.
    pub time: Duration,
    /// Whether it has a timeout.
    pub is_timed: bool,
    /// Whether it is part of a cycle of waits that can never end.
    pub is_deadlocked: bool,
    /// Those that it waits for. There are none while a lock is changing hands.
    pub holders: Vec<Holder>,
}

/// Who waits for what at one instant. Its `Display` is for people to read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// Deadlocks come first, then the other waits for locks, and then those on a `Condvar`.
    /// Within each, the longest is first.
    pub waits: Vec<Wait>,
    /// Whether there has been room for every thread and hold, and this is no child of `fork`.
    pub is_complete: bool,
}

/// Says who is waiting for what now, and where each lock was taken. Every thread that locks or
/// unlocks meanwhile waits for a moment.
pub fn report() -> Report {
    let all = threads::freeze();
    let deadlocked = cycles::find(&all).concat();
    let describe = |(place, frozen): (usize, &threads::Frozen)| {
        let wait = frozen.record.wait?;
        let holders = cycles::obstacles(&all, &wait).filter_map(|(holder, hold)| {
            let thread = all[holder].record.thread.clone();
            Some(Holder { thread, access: hold.access, location: hold.site? })
        });
        Some(Wait {
            thread: frozen.record.thread.clone(),
            kind: wait.want.kind(),
            address: wait.lock,
            location: wait.site?,
            time: sys::now() - wait.since,
            is_timed: wait.is_timed,
            is_deadlocked: deadlocked.contains(&place),
            holders: holders.collect(),
        })
    };
    let mut waits = Vec::from_iter(all.iter().enumerate().filter_map(describe));
    waits.sort_by_key(|it| {
        (!it.is_deadlocked, it.kind == Kind::Condvar, core::cmp::Reverse(it.time))
    });
    Report { waits, is_complete: threads::is_on() && !threads::HAS_OVERFLOWED.load(Relaxed) }
}

fn name(thread: &Thread) -> String {
    thread.name().map_or_else(|| format!("{:?}", thread.id()), |name| format!("{name:?}"))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for wait @ Wait { address, location, time, .. } in &self.waits {
            let alarm = if wait.is_deadlocked { "DEADLOCK: " } else { "" };
            let what = match wait.kind {
                Kind::Read => "to read the RwLock",
                Kind::Write => "to write or upgrade the RwLock",
                Kind::Condvar => "on the Condvar",
                _ => "for the mutex",
            };
            let (who, limit) =
                (name(&wait.thread), if wait.is_timed { ", with a timeout" } else { "" });
            writeln!(
                f,
                "{alarm}{who} has waited {time:.2?} at {location} {what} at {address:#x}{limit}"
            )?;
            for Holder { thread, access, location } in &wait.holders {
                let (who, access) = (name(thread), format!("{access:?}").to_lowercase());
                writeln!(f, "    {who} has {access} access, which it took at {location}")?;
            }
        }
        let notes = [
            (self.waits.is_empty(), "No thread is waiting."),
            (cycles::GUARDS_MAY_MOVE, "Guards may have changed threads, so no deadlock is marked."),
            (!self.is_complete, "Some are missing: a table was full, or this is a child of fork."),
        ];
        notes.iter().filter(|(holds, _)| *holds).try_for_each(|(_, note)| writeln!(f, "{note}"))
    }
}
