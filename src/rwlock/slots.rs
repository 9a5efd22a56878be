//! Where readers note that they hold a lock, without writing a cache line that others use.
//!
//! This follows Dice and Kogan's BRAVO. A static table has a *row* for each thread, and a
//! lock's address picks a column. That *slot* holds the address while the thread reads.
//!
//! The rows form eight *groups*. A lock has a bit for each group whose threads may use their
//! slots, so a writer searches only where there have been readers since the last write.
//!
//! A forgotten guard leaves its slot filled. So a lock takes on a group only if no slot there
//! has its address, which may have been an earlier lock's.

use core::cell::Cell;

use crossbeam_utils::CachePadded;

use crate::sys;
use crate::sys::atomic::AtomicUsize;
use crate::sys::atomic::Ordering::{Relaxed, Release, SeqCst};

/// If so, another thread may empty a thread's slot, and a plain store could undo that.
pub(super) const GUARDS_MAY_MOVE: bool = cfg!(feature = "send_guard");

const GROUPS: usize = sys::shrunk(u8::BITS as usize);
/// With more threads than rows some share one, and a thread that finds its slot filled moves.
const ROWS_PER_GROUP: usize = 2 * sys::shrunk(16);
const COLUMNS: usize = sys::shrunk(u8::BITS as usize);
/// Taking on a group and dropping it cost a search each. A thread does the first only once in
/// this many reads, so frequent writes keep a lock on its count.
const READS_PER_SEARCH: u32 = sys::shrunk(16) as u32;

const EMPTY: usize = 0;

type Row = CachePadded<[AtomicUsize; COLUMNS]>;

sys::global!(fn table() -> [[Row; ROWS_PER_GROUP]; GROUPS] =
    [const { [const { CachePadded::new([const { AtomicUsize::new(EMPTY) }; _]) }; _] }; _]);

sys::thread_local! {
    /// Picks this thread's row. Zero until it first asks for a group.
    static NUMBER: Cell<usize> = const { Cell::new(0) };
}
sys::thread_local! {
    /// One bit for each column in which this thread has filled the slot.
    static FILLED: Cell<u8> = const { Cell::new(0) };
}
sys::thread_local! {
    /// Reads of shared locks since this thread last searched a group.
    static READS: Cell<u32> = const { Cell::new(0) };
}

#[inline]
fn column(address: usize) -> usize {
    sys::spread(address, COLUMNS)
}

/// The bit of this thread's group, and its slot for `address`.
#[inline]
fn own_slot(address: usize) -> (u8, &'static AtomicUsize) {
    let (group, row) = (NUMBER.get() % GROUPS, NUMBER.get() / GROUPS % ROWS_PER_GROUP);
    (1 << group, &table()[group][row][column(address)])
}

fn slots_in(address: usize, groups: u8) -> impl Iterator<Item = &'static AtomicUsize> {
    let rows = table().iter().enumerate().filter(move |(group, _)| groups >> group & 1 != 0);
    rows.flat_map(|(_, rows)| rows).map(move |row| &row[column(address)])
}

/// Fills this thread's slot if its group is one of `groups`, and returns the group's bit.
#[inline]
pub(super) fn fill(address: usize, groups: u8) -> Option<u8> {
    let (group, slot) = own_slot(address);
    if groups & group == 0 {
        return None;
    }
    if slot.compare_exchange(EMPTY, address, SeqCst, Relaxed).is_err() {
        move_to_next_row();
        return None;
    }
    FILLED.set(FILLED.get() | 1 << column(address));
    READS.set(READS.get().wrapping_add(1));
    Some(group)
}

/// Threads take the rows in turn, so that those which run together seldom share one.
#[cold]
fn move_to_next_row() {
    sys::global!(fn last_number() -> AtomicUsize = AtomicUsize::new(0));
    if FILLED.get() == 0 {
        NUMBER.set(last_number().fetch_add(1, Relaxed).wrapping_add(1));
    }
}

/// Empties this thread's slot, if it has filled it for `address` and is in one of `groups`.
#[inline]
pub(super) fn empty_own(address: usize, groups: impl FnOnce() -> u8) -> bool {
    let (filled, bit) = (FILLED.get(), 1 << column(address));
    if filled & bit == 0 {
        return false;
    }
    let (group, slot) = own_slot(address);
    let found = slot.load(Relaxed);
    if (found != address || groups() & group == 0) && found != EMPTY {
        return false;
    }
    FILLED.set(filled & !bit);
    if GUARDS_MAY_MOVE {
        return try_empty(slot, address);
    }
    slot.store(EMPTY, Release); // Pairs with the load in `is_any_filled`.
    true
}

fn try_empty(slot: &AtomicUsize, address: usize) -> bool {
    slot.compare_exchange(address, EMPTY, SeqCst, Relaxed).is_ok()
}

/// Empties one slot of `groups` that holds `address`, if it finds one.
#[cold]
pub(super) fn empty_any(address: usize, groups: u8) -> bool {
    slots_in(address, groups).any(|slot| slot.load(Relaxed) == address && try_empty(slot, address))
}

pub(super) fn is_any_filled(address: usize, groups: u8) -> bool {
    slots_in(address, groups).any(|slot| slot.load(SeqCst) == address)
}

/// Counts a read that took no slot. Returns the bit to add to the lock's `groups`, or zero.
#[inline]
pub(super) fn group_to_add(address: usize, groups: u8) -> u8 {
    READS.set(READS.get().wrapping_add(1));
    if READS.get() < READS_PER_SEARCH {
        return 0;
    }
    READS.set(0);
    if NUMBER.get() == 0 {
        move_to_next_row();
    }
    let group = own_slot(address).0 & !groups;
    if is_any_filled(address, group) {
        move_to_next_row();
        return 0;
    }
    group
}
