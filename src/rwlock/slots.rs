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
//! 3. A thread gives back its slot only after any counts that it has since taken on that lock.
//!    So a signal handler that begins and ends a read leaves its thread's slots as it found them,
//!    and the code that it interrupted may store an [`Own`] that it had loaded before.

use core::cell::Cell;

use crate::sys::atomic::AtomicUsize;
use crate::sys::atomic::Ordering::{self, Relaxed, Release, SeqCst};
use crate::{sys, thread_number, wait};

/// If so, another thread may empty a thread's slot, and a plain store could undo that.
pub(super) const GUARDS_MAY_MOVE: bool =
    cfg!(any(feature = "send_guard", feature = "unlock_on_any_thread"));

const GROUPS: usize = sys::shrunk_to_two(u8::BITS as usize);
/// With more threads than rows some share one, and a thread that finds its slot filled moves.
const ROWS_PER_GROUP: usize = sys::shrunk_to_two(32);
const COLUMNS: usize = sys::shrunk_to_two(u8::BITS as usize);
/// A group costs the next writer a search. A thread adds its group to a lock only once in this
/// many reads, so frequent writes keep a lock on its count.
const READS_PER_SEARCH: u32 = sys::shrunk(64) as u32;
/// A read by slot, or beside another reader, counts as this many, because it shows that slots pay.
const SHARED_READ_WEIGHT: u32 = 4;

/// What an empty slot holds, and the id of a lock that has not needed one.
const NONE: usize = 0;
/// The top bits of an [`Id`] are no part of the id. They hold each [`Flag`].
const FLAGS: usize = 0b1111 << (usize::BITS - 4);
/// Threads that count at once can pass this, each by one, and Linux allows 2²² of them.
const LAST_ID: usize = !FLAGS - (1 << 22);

/// What a lock notes about its readers' [queue](super::queue) and the [turns](super::turns).
#[derive(Clone, Copy)]
pub(super) enum Flag {
    HasWaiters,
    WritersTurn,
    ReadersTurn,
    /// No writer has yet stood back for the readers' turn.
    ReadersAreOwed,
}

impl Flag {
    #[inline]
    fn bit(self) -> usize {
        1 << (usize::BITS - 1 - self as u32)
    }
}

#[repr(align(128))] // CPUs fetch cache lines in pairs.
struct Row([AtomicUsize; COLUMNS]);

sys::global!(fn table() -> [[Row; ROWS_PER_GROUP]; GROUPS] =
    [const { [const { Row([const { AtomicUsize::new(NONE) }; _]) }; _] }; _]);

sys::thread_local! {
    static OWN: Cell<Own> = const { Cell::new(Own(0)) };
}
sys::thread_local! {
    /// A byte for each column, which counts the reads of invariant 3 until it is full.
    static NESTED: Cell<u64> = const { Cell::new(0) };
}
sys::thread_local! {
    /// Reads of shared locks since this thread last added its group to one.
    static READS: Cell<u32> = const { Cell::new(0) };
}

/// A thread's place in the table, as one word. The low byte has a bit for each column in which it
/// has filled the slot. The rest is a number that picks its row, and is zero until it needs one.
#[derive(Clone, Copy)]
struct Own(usize);

impl Own {
    fn numbered(number: usize) -> Self {
        Self(number << u8::BITS)
    }

    #[inline]
    fn number(self) -> usize {
        self.0 >> u8::BITS
    }

    #[inline]
    fn is_idle(self) -> bool {
        self.0 as u8 == 0
    }

    #[inline]
    fn group(self) -> u8 {
        1 << (self.number() % GROUPS)
    }

    #[inline]
    fn slot(self, id: usize) -> &'static AtomicUsize {
        &table()[self.number() % GROUPS][self.number() / GROUPS % ROWS_PER_GROUP].0[id % COLUMNS]
    }
}

#[inline]
fn column_bit(id: usize) -> usize {
    1 << (id % COLUMNS)
}

/// Where the column of `id` is in `NESTED`.
#[inline]
fn column_shift(id: usize) -> usize {
    id % COLUMNS * u8::BITS as usize
}

#[cold]
fn move_to_next_row() {
    if OWN.get().is_idle() {
        OWN.set(Own::numbered(thread_number::renew()));
    }
}

fn try_empty(slot: &AtomicUsize, id: usize) -> bool {
    slot.compare_exchange(id, NONE, SeqCst, Relaxed).is_ok()
}

/// Empties a slot that this thread has filled. Returns `false` if another thread has done so.
#[inline]
fn empty(slot: &AtomicUsize, id: usize) -> bool {
    if GUARDS_MAY_MOVE {
        return try_empty(slot, id);
    }
    slot.store(NONE, wait::store_order(Release)); // Pairs with the load in `is_any_filled`.
    true
}

/// A slot that has been filled, but is not yet known to be a read lock.
pub(super) struct Filled {
    own: Own,
    id: usize,
}

impl Filled {
    #[inline]
    pub(super) fn group(&self) -> u8 {
        self.own.group()
    }

    #[inline]
    pub(super) fn keep(self) {
        OWN.set(Own(self.own.0 | column_bit(self.id)));
        READS.update(|reads| reads.wrapping_add(SHARED_READ_WEIGHT));
    }

    /// Returns `false` if another thread has given back the slot as its own read lock.
    #[inline]
    pub(super) fn withdraw(self) -> bool {
        empty(self.own.slot(self.id), self.id)
    }
}

/// What a lock is called in the table. It is set once, before the lock first gets a group.
///
/// A group is added together with a count, which only a thread that has seen the id can give back.
/// So a writer that has acquired a count of zero sees the id. A reader that does not takes a count.
#[repr(align(8))]
pub(super) struct Id(AtomicUsize);

// Inside a user's model, the stand-in keeps its key here.
impl AsRef<AtomicUsize> for Id {
    fn as_ref(&self) -> &AtomicUsize {
        &self.0
    }
}

impl Id {
    pub(super) const fn new() -> Self {
        Self(AtomicUsize::new(NONE))
    }

    #[inline]
    fn get(&self) -> Option<usize> {
        Some(self.0.load(Relaxed) & !FLAGS).filter(|&id| id != NONE)
    }

    #[inline]
    pub(super) fn has(&self, flag: Flag, order: Ordering) -> bool {
        self.0.load(order) & flag.bit() != 0
    }

    #[inline]
    pub(super) fn has_turn(&self) -> bool {
        self.0.load(Relaxed) & (Flag::WritersTurn.bit() | Flag::ReadersTurn.bit()) != 0
    }

    pub(super) fn set(&self, flag: Flag, is_set: bool) {
        match is_set {
            true => self.0.fetch_or(flag.bit(), SeqCst),
            false => self.0.fetch_and(!flag.bit(), SeqCst),
        };
    }

    /// It can fail, as when the ids have run out on a 32-bit target.
    #[cold]
    fn assign(&self) -> bool {
        sys::global!(fn last_id() -> AtomicUsize = AtomicUsize::new(NONE));
        let id = (last_id().load(Relaxed) < LAST_ID).then(|| last_id().fetch_add(1, Relaxed) + 1);
        let flags = self.0.load(Relaxed) & FLAGS;
        id.is_some_and(|id| self.0.compare_exchange(flags, flags | id, Relaxed, Relaxed).is_ok())
    }

    /// Fills this thread's slot, if its group is one of `groups`. If it `minds_flags`, it does
    /// nothing while any is set.
    #[inline]
    pub(super) fn fill_own(&self, groups: u8, minds_flags: bool) -> Option<Filled> {
        let own = OWN.get();
        if groups & own.group() == 0 {
            return None;
        }
        let id = match minds_flags {
            true => Some(self.0.load(Relaxed)).filter(|id| (NONE + 1..=!FLAGS).contains(id))?,
            false => self.get()?,
        };
        if own.slot(id).compare_exchange(NONE, id, SeqCst, Relaxed).is_err() {
            move_to_next_row();
            return None;
        }
        Some(Filled { own, id })
    }

    /// The id, if this thread has filled its slot for this lock. That includes a slot which another
    /// thread has emptied for it, so that its bit gets cleared.
    #[inline]
    fn if_filled_by(&self, own: Own) -> Option<usize> {
        // A thread with no slot spares the lock's cache line a load.
        let id = (!own.is_idle()).then(|| self.get())??;
        let is_filled =
            own.0 & column_bit(id) != 0 && [id, NONE].contains(&own.slot(id).load(Relaxed));
        is_filled.then_some(id)
    }

    /// Notes that this thread has taken a count (invariant 3). If guards may move, any read lock is
    /// given back by a compare-and-swap, which is safe in any order.
    #[inline]
    pub(super) fn note_count(&self) {
        if !GUARDS_MAY_MOVE && let Some(id) = self.if_filled_by(OWN.get()) {
            let has_room = |nested| (nested >> column_shift(id)) as u8 != u8::MAX;
            NESTED.update(|nested| nested + (u64::from(has_room(nested)) << column_shift(id)));
        }
    }

    /// Empties this thread's slot, if that is the read lock that it should give back.
    #[inline]
    pub(super) fn empty_own(&self) -> bool {
        let (own, nested) = (OWN.get(), NESTED.get());
        let Some(id) = self.if_filled_by(own) else { return false };
        if nested != 0 && (nested >> column_shift(id)) as u8 != 0 {
            core::hint::cold_path();
            NESTED.set(nested - (1 << column_shift(id)));
            return false;
        }
        OWN.set(Own(own.0 & !column_bit(id)));
        empty(own.slot(id), id)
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
    pub(super) fn group_to_add(&self, meets_reader: bool) -> u8 {
        READS.update(|reads| reads.wrapping_add(if meets_reader { SHARED_READ_WEIGHT } else { 1 }));
        if READS.get() < READS_PER_SEARCH {
            return 0;
        }
        READS.set(0);
        if OWN.get().0 == 0 {
            OWN.set(Own::numbered(thread_number::get()));
        }
        if self.get().is_some() || self.assign() { OWN.get().group() } else { 0 }
    }
}

/// Lets a model put this thread in a row of its choice.
#[cfg(feature = "model")]
pub(crate) fn take_row(group: usize, row: usize) {
    OWN.set(Own::numbered((ROWS_PER_GROUP + row) * GROUPS + group));
}
