//! What each thread holds and waits for.
//!
//! Each has a *record* under a std mutex of its own. A checker locks all of them at once, and so sees
//! one instant. Nothing here allocates through the global allocator.
//!
//! Invariants:
//!
//! 1. A hold is recorded after the lock is taken, and is removed before it is released.
//! 2. A wait is recorded before it begins, and is removed after it ends. So what it borrows is
//!    alive for as long as its record is locked.
//! 3. A thread that is using a record ignores its own locks meanwhile, as those of a signal handler.

use core::cell::Cell;
use core::mem::{self, DropGuard};
use core::panic::Location;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};
use std::time::Instant;
use std::vec::Vec;

use super::stacks;
use crate::probe::{Access, Want};
use crate::stats::Caller;
use crate::sys;

pub(super) const MOST_THREADS: usize = 1_024;
pub(super) const MOST_HOLDS: usize = 32;

pub(super) type Site = Option<&'static Location<'static>>;

#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub(super) lock: usize,
    pub(super) access: Access,
    pub(super) site: Site,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub(super) lock: usize,
    /// See invariant 2 for the lifetime.
    pub(super) want: Want<'static>,
    pub(super) is_timed: bool,
    pub(super) site: Site,
    /// It also tells one wait from the next.
    pub(super) since: Instant,
    /// Whether `check_deadlock` has returned it.
    pub(super) is_reported: bool,
}

#[derive(Clone)]
pub(super) struct Record {
    pub(super) thread: Thread,
    pub(super) holds: [Option<Hold>; MOST_HOLDS],
    pub(super) wait: Option<Wait>,
}

#[repr(align(128))] // CPUs fetch cache lines in pairs.
pub(super) struct Entry {
    /// `None` if the entry is free.
    record: Mutex<Option<Record>>,
    /// The futex that its thread last slept on.
    pub(super) asleep_on: AtomicPtr<AtomicU32>,
}

pub(super) static ENTRIES: [Entry; MOST_THREADS] =
    [const { Entry { record: Mutex::new(None), asleep_on: AtomicPtr::new(ptr::null_mut()) } }; _];
/// No entry from this one on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
pub(super) static HAS_OVERFLOWED: AtomicBool = AtomicBool::new(false);

impl Entry {
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Record>> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The index of a thread's entry, which it frees when it ends.
struct Own(Option<usize>);

impl Own {
    fn claim() -> Self {
        let index = ENTRIES.iter().position(|entry| {
            let mut record = entry.lock();
            let is_free = record.is_none();
            record.get_or_insert_with(|| Record {
                thread: thread::current(),
                holds: [None; _],
                wait: None,
            });
            is_free
        });
        match index {
            Some(index) => _ = USED.fetch_max(index + 1, Relaxed),
            None => HAS_OVERFLOWED.store(true, Relaxed),
        }
        Self(index)
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        unnoticed(|| self.0.map(|index| *ENTRIES[index].lock() = None));
    }
}

std::thread_local! {
    static OWN: Own = Own::claim();
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Whether records are kept. After a fork, a thread that is gone may have had one locked.
pub(super) fn is_on() -> bool {
    sys::HAS_CLOCK && sys::forks() == 0
}

/// Upholds invariant 3.
pub(super) fn unnoticed<R>(action: impl FnOnce() -> Option<R>) -> Option<R> {
    (is_on() && !IS_BUSY.replace(true)).then_some(())?;
    let _done = DropGuard::new((), |()| IS_BUSY.set(false));
    action()
}

fn own_index() -> Option<usize> {
    OWN.try_with(|own| own.0).ok()?
}

fn with_own<R>(action: impl FnOnce(&mut Record) -> Option<R>) -> Option<R> {
    unnoticed(|| action(ENTRIES[own_index()?].lock().as_mut()?))
}

pub(crate) fn add_hold(lock: usize, access: Access, caller: Caller) {
    with_own(|record| {
        // A writer that has the mutex is past its wait for that.
        record.wait = None;
        let room = record.holds.iter_mut().find(|hold| hold.is_none());
        if room.is_none() {
            HAS_OVERFLOWED.store(true, Relaxed);
        }
        room.map(|room| *room = Some(Hold { lock, access, site: caller.location }))
    });
}

/// Changes a hold's access, or with `None` removes it. If this thread has no such hold, a guard has
/// come from another.
pub(crate) fn change_hold(lock: usize, from: Access, to: Option<Access>) {
    let change = |record: &mut Record| {
        let is_it = |hold: &Hold| (hold.lock, hold.access) == (lock, from);
        let hold = record.holds.iter_mut().find(|hold| hold.as_ref().is_some_and(is_it))?;
        *hold = hold.zip(to).map(|(hold, access)| Hold { access, ..hold });
        Some(())
    };
    let in_any = || used().iter().find_map(|entry| change(entry.lock().as_mut()?));
    with_own(change).or_else(|| unnoticed(in_any));
}

fn used() -> &'static [Entry] {
    &ENTRIES[..USED.load(Relaxed)]
}

/// A wait that is in its thread's record.
pub(crate) struct Waiting(());

impl Waiting {
    /// The caller drops the result before `want` ends.
    pub(crate) fn begin(
        lock: usize,
        want: Want<'_>,
        is_timed: bool,
        caller: Caller,
    ) -> Option<Self> {
        // SAFETY: only the lifetime changes, and the closure is called only under invariant 2.
        let want = unsafe { mem::transmute::<Want<'_>, Want<'static>>(want) };
        with_own(|record| {
            let (site, since) = (caller.location, sys::now());
            record.wait = Some(Wait { lock, want, is_timed, site, since, is_reported: false });
            Some(Self(()))
        })
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        with_own(|record| record.wait.take());
    }
}

pub(crate) fn before_sleep(word: &AtomicU32) {
    unnoticed(|| {
        let index = own_index()?;
        ENTRIES[index].asleep_on.store(ptr::from_ref(word).cast_mut(), Relaxed);
        stacks::give_if_asked(index);
        Some(())
    });
}

/// One thread at the instant of [`freeze`].
pub(super) struct Frozen {
    pub(super) index: usize,
    pub(super) record: Record,
    /// For a reader that a waiting writer keeps out, how many readers are in that lock's queue.
    pub(super) queued_readers: Option<usize>,
}

/// Copies every record at one instant.
pub(super) fn freeze() -> Vec<Frozen> {
    // The allocator's lock may be held by a thread that is about to stop at its record.
    let entries = used();
    let (mut guards, mut all) =
        (Vec::with_capacity(entries.len()), Vec::with_capacity(entries.len()));
    unnoticed(|| {
        guards.extend(entries.iter().map(Entry::lock));
        for (index, record) in guards.iter().enumerate() {
            let Some(record) = (**record).clone() else { continue };
            let queued_readers = match record.wait {
                Some(Wait { want: Want::Read(count), .. }) => count(),
                _ => None,
            };
            all.push(Frozen { index, record, queued_readers });
        }
        guards.clear();
        // A thread that has come since could be one of the queued readers.
        if used().len() > entries.len() {
            all.iter_mut().for_each(|it| it.queued_readers = None);
        }
        Some(())
    });
    all
}
