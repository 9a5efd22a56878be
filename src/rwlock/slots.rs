//! Where readers note that they hold a lock, without writing a cache line that others use.
//!
//! This follows Dice and Kogan's BRAVO. A static table has a *row* for each thread, and a
//! lock's [`Id`] picks a column. That *slot* holds the id while the thread reads.
//!
//! The rows form eight *groups*. A lock has a bit for each group whose threads may use their
//! slots, so a writer searches only where there have been readers since the last write.
//!
//! Invariants:
//!
//! 1. No two locks ever have the same id, and a lock keeps its own when it moves. So the slot of
//!    a forgotten guard goes on holding that lock, and never holds another.
//! 2. A thread stays in its row while it has a slot filled.
//! 3. A signal handler that interrupts a change to its thread's row or slots uses no slot.

use core::cell::Cell;

use crate::sys;
use crate::sys::atomic::AtomicUsize;
use crate::sys::atomic::Ordering::{Relaxed, Release, SeqCst};

/// If so, another thread may empty a thread's slot, and a plain store could undo that.
pub(super) const GUARDS_MAY_MOVE: bool =
    cfg!(any(feature = "send_guard", feature = "unlock_on_any_thread"));

const GROUPS: usize = sys::shrunk_to_two(u8::BITS as usize);
/// With more threads than rows some share one, and a thread that finds its slot filled moves.
const ROWS_PER_GROUP: usize = sys::shrunk_to_two(32);
const COLUMNS: usize = sys::shrunk_to_two(u8::BITS as usize);
/// A group costs the next writer a search. A thread adds its group to a lock only once in this
/// many reads, so frequent writes keep a lock on its count.
const READS_PER_SEARCH: u32 = sys::shrunk(16) as u32;

/// What an empty slot holds, and the id of a lock that has not needed one.
const NONE: usize = 0;
/// Half of the range, so that threads which count at once cannot make it wrap.
const LAST_ID: usize = usize::MAX / 2;

#[repr(align(128))] // CPUs fetch cache lines in pairs.
struct Row([AtomicUsize; COLUMNS]);

sys::global!(fn table() -> [[Row; ROWS_PER_GROUP]; GROUPS] =
    [const { [const { Row([const { AtomicUsize::new(NONE) }; _]) }; _] }; _]);

sys::thread_local! {
    /// Picks this thread's row. Zero until it first asks for a group.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}
sys::thread_local! {
    /// One bit for each column in which this thread has filled the slot.
    static FILLED: Cell<u8> = const { Cell::new(0) };
}
sys::thread_local! {
    /// Whether this thread is changing the two above, or a slot.
    static IS_CHANGING: Cell<bool> = const { Cell::new(false) };
}
sys::thread_local! {
    /// Reads of shared locks since this thread last added its group to one.
    static READS: Cell<u32> = const { Cell::new(0) };
}

/// Runs `change`, unless the caller is a signal handler that has interrupted one (invariant 3).
#[inline(always)]
fn uninterrupted<R: Default>(change: impl FnOnce() -> R) -> R {
    if IS_CHANGING.get() {
        core::hint::cold_path();
        return R::default();
    }
    IS_CHANGING.set(true);
    sys::signal_fence();
    let result = change();
    sys::signal_fence();
    IS_CHANGING.set(false);
    result
}

/// The bit of this thread's group.
#[inline]
fn own_group() -> u8 {
    1 << (NUMBER.get() % GROUPS)
}

#[inline]
fn own_slot(id: usize) -> &'static AtomicUsize {
    let number = NUMBER.get();
    &table()[number % GROUPS][number / GROUPS % ROWS_PER_GROUP].0[id % COLUMNS]
}

#[inline]
fn column_bit(id: usize) -> u8 {
    1 << (id % COLUMNS)
}

/// Threads take the rows in turn, so that those which run together seldom share one.
#[cold]
fn move_to_next_row() {
    sys::global!(fn last_number() -> AtomicUsize = AtomicUsize::new(0));
    if FILLED.get() == 0 {
        NUMBER.set(last_number().fetch_add(1, Relaxed).wrapping_add(1));
    }
}

fn try_empty(slot: &AtomicUsize, id: usize) -> bool {
    slot.compare_exchange(id, NONE, SeqCst, Relaxed).is_ok()
}

/// What a lock is called in the table. It is set once, before the lock first gets a group, so
/// whoever has acquired a word with a group sees it.
pub(super) struct Id(AtomicUsize);

impl Id {
    pub(super) const fn new() -> Self {
        Self(AtomicUsize::new(NONE))
    }

    #[inline]
    fn get(&self) -> Option<usize> {
        Some(self.0.load(Relaxed)).filter(|&id| id != NONE)
    }

    /// Returns `false` if the ids have run out, which they can on a 32-bit target.
    #[cold]
    fn assign(&self) -> bool {
        sys::global!(fn last_id() -> AtomicUsize = AtomicUsize::new(NONE));
        let id = (last_id().load(Relaxed) < LAST_ID).then(|| last_id().fetch_add(1, Relaxed) + 1);
        id.map(|id| self.0.compare_exchange(NONE, id, Relaxed, Relaxed)).is_some()
    }

    /// Fills this thread's slot if its group is one of `groups`, and returns the group's bit.
    #[inline]
    pub(super) fn fill_own(&self, groups: u8) -> Option<u8> {
        if groups & own_group() == 0 {
            return None;
        }
        let id = self.get()?;
        uninterrupted(|| {
            if own_slot(id).compare_exchange(NONE, id, SeqCst, Relaxed).is_err() {
                move_to_next_row();
                return None;
            }
            FILLED.update(|filled| filled | column_bit(id));
            READS.update(|reads| reads.wrapping_add(1));
            Some(own_group())
        })
    }

    /// Empties this thread's slot, if it has filled it for this lock.
    #[inline]
    pub(super) fn empty_own(&self) -> bool {
        if FILLED.get() == 0 {
            return false;
        }
        let Some(id) = self.get() else { return false };
        uninterrupted(|| {
            let (filled, slot) = (FILLED.get(), own_slot(id));
            // A slot that another thread has emptied for us still has its bit to be cleared.
            if filled & column_bit(id) == 0 || ![id, NONE].contains(&slot.load(Relaxed)) {
                return false;
            }
            FILLED.set(filled & !column_bit(id));
            if GUARDS_MAY_MOVE {
                return try_empty(slot, id);
            }
            slot.store(NONE, Release); // Pairs with the load in `is_any_filled`.
            true
        })
    }

    /// Whether any slot of `groups` in this lock's column `is_wanted`, given the id.
    fn any_slot(&self, groups: u8, is_wanted: impl Fn(&AtomicUsize, usize) -> bool) -> bool {
        let Some(id) = (groups != 0).then(|| self.get()).flatten() else { return false };
        let rows = table().iter().enumerate().filter(|(group, _)| groups >> group & 1 != 0);
        rows.flat_map(|(_, rows)| rows).any(|row| is_wanted(&row.0[id % COLUMNS], id))
    }

    /// Empties one slot of `groups` that holds this lock, if it finds one.
    #[cold]
    pub(super) fn empty_any(&self, groups: u8) -> bool {
        self.any_slot(groups, |slot, id| slot.load(Relaxed) == id && try_empty(slot, id))
    }

    pub(super) fn is_any_filled(&self, groups: u8) -> bool {
        self.any_slot(groups, |slot, id| slot.load(SeqCst) == id)
    }

    /// Counts a read that took no slot. Returns a group to add to the lock's, or zero.
    #[inline]
    pub(super) fn group_to_add(&self) -> u8 {
        READS.update(|reads| reads.wrapping_add(1));
        if READS.get() < READS_PER_SEARCH {
            return 0;
        }
        READS.set(0);
        if NUMBER.get() == 0 {
            uninterrupted(move_to_next_row);
        }
        if self.get().is_some() || self.assign() { own_group() } else { 0 }
    }
}

/// Lets a model put this thread in a row of its choice.
#[cfg(feature = "model")]
pub(crate) fn take_row(group: usize, row: usize) {
    NUMBER.set((ROWS_PER_GROUP + row) * GROUPS + group);
}
