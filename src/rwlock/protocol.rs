//! The reader-writer protocol: a mutex, called the *gate*, beside a word for the readers.
//!
//! A writer or an upgradable reader holds the gate throughout. A plain reader needs only a
//! *badge*, which is either one in the word's count or a [slot](super::slots). A reader that
//! is refused waits in the gate's queue. Whoever ends a write, or gets the gate only to read,
//! *admits* every reader in that queue. The first time, that only wakes a reader to try again,
//! because a writer would have to wait for a sleeper that had a badge. If it is refused
//! again, its second ticket gets a badge. A fair unlock gives every ticket one.
//!
//! | mode       | a reader may take | the gate's holder is                            |
//! | ---------- | ----------------- | ----------------------------------------------- |
//! | `OPEN`     | a slot or a count | anyone, or there is none                        |
//! | `TRYING`   | a count           | a writer that will give up if it finds a badge  |
//! | `DRAINING` | nothing¹          | a writer that waits until the badges are gone   |
//! | `WRITING`  | nothing           | writing                                         |
//!
//! ¹ A recursive reader may take a count while there is another badge.
//!
//! Invariants:
//!
//! 1. Only the gate's holder changes the mode. It leaves it `OPEN`, unless a fair unlock reserves
//!    the gate and a writer is next. Then the mode is `DRAINING`, so that no new reader gets in
//!    first, and a reader that gets the gate on its way out of the queue passes it on.
//! 2. In `WRITING` there is no badge, and nobody else writes the word. So a write ends with
//!    plain stores.
//! 3. A slot is a badge only while its group's bit is set in the word. The bits are cleared
//!    only on the way into `WRITING`.
//! 4. A reader fills its slot and then loads the word, and a writer leaves `OPEN` and then
//!    loads the slots. All four are `SeqCst`, so at least one sees the other.
//! 5. Badges are alike, so a reader may give back another than the one it took.
//! 6. No reader sleeps in the queue while the gate's holder only reads. Such a holder admits the
//!    readers that are there, and a reader looks at the word again once it is in the queue.
//! 7. Each call that adds a read guard checks the count first, while it can still panic. So the
//!    count passes [`MOST_READERS`] only by the threads that are on their way in.

use std::time::Instant;

use super::slots::{self, Filled, Id};
use super::{Read, writer};
use crate::Backoff;
use crate::mutex::{self, Batch, Policy, Wants};
use crate::stats::{Caller, Kind};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sys::atomic::{AtomicU32, fence};
use crate::ticket::has_passed;

const MODE: u32 = 0b11;
const OPEN: u32 = 0;
const TRYING: u32 = 1;
const DRAINING: u32 = 2;
const WRITING: u32 = 3;
/// Readers have met on this lock. Until they do, slots would gain little.
const SHARED: u32 = 0b100;
/// Next come the bits of the groups whose slots are badges, and then the count.
const GROUPS_SHIFT: u32 = 3;
const ONE_READER: u32 = 1 << (GROUPS_SHIFT + u8::BITS);
/// Half of the count's range (invariant 7).
const MOST_READERS: u32 = 1 << 20;

fn count(word: u32) -> u32 {
    word / ONE_READER
}

fn groups(word: u32) -> u8 {
    (word >> GROUPS_SHIFT) as u8
}

/// The groups whose threads may take a slot.
fn open_groups(word: u32) -> u8 {
    if word & MODE == OPEN { groups(word) } else { 0 }
}

#[cold]
fn refuse_reader() -> ! {
    panic!("an RwLock has over {MOST_READERS} read guards")
}

// The two fields that change never straddle two cache lines, and are next to the user's data.
#[repr(C, align(8))]
pub(crate) struct Lock<P> {
    id: Id,
    pub(crate) gate: mutex::Lock<P>,
    word: AtomicU32,
}

// Readers.
impl<P: Policy> Lock<P> {
    pub(crate) const fn new() -> Self {
        Self { gate: mutex::Lock::new(), word: AtomicU32::new(OPEN), id: Id::new() }
    }

    #[inline]
    fn address(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }

    /// Begins a read, and panics if there are too many.
    #[inline]
    pub(crate) fn try_read(&self, read: Read) -> bool {
        self.try_read_quickly() || self.check_and_try_read(read)
    }

    #[inline]
    fn try_read_quickly(&self) -> bool {
        let word = self.word.load(Relaxed);
        if word == OPEN { self.try_count(OPEN, 0) } else { self.try_take_slot(word) }
    }

    #[inline]
    fn try_take_slot(&self, word: u32) -> bool {
        let Some(slot) = self.id.fill_own(open_groups(word)) else { return false };
        // Invariant 4. This also acquires the last write.
        let is_badge = open_groups(self.word.load(SeqCst)) & slot.group() != 0;
        if is_badge {
            slot.keep()
        } else {
            self.withdraw(slot)
        }
        is_badge
    }

    #[cold]
    fn withdraw(&self, slot: Filled) {
        if slot.withdraw() {
            writer::wake_after_slot(self.address());
        } else {
            // SAFETY: a reader took our slot for its badge, and so has left us its own.
            unsafe { self.unlock_read() };
        }
    }

    #[inline(never)]
    fn check_and_try_read(&self, read: Read) -> bool {
        let word = self.word.load(Relaxed);
        if count(word) >= MOST_READERS {
            refuse_reader();
        }
        self.try_read_slowly(word, read)
    }

    /// It loops only while other threads change the word.
    #[inline(always)]
    fn try_read_slowly(&self, mut word: u32, read: Read) -> bool {
        let (backoff, mut group) = (Backoff::new(), 0);
        while self.may_count(word, read) {
            if word & (MODE | SHARED) == SHARED && group == 0 {
                group = self.id.group_to_add();
            }
            if self.try_count(word, group) {
                self.id.note_count();
                return true;
            }
            // After a write, one reader of each group is enough to bring its slots back.
            if self.try_take_slot(self.word.load(Relaxed)) {
                return true;
            } else if read.may_pause {
                backoff.spin();
            }
            word = self.word.load(Relaxed);
        }
        false
    }

    #[inline]
    fn may_count(&self, word: u32, read: Read) -> bool {
        word & MODE < DRAINING || (read.is_recursive && self.has_readers(word))
    }

    /// Takes a count and adds `group`, if `word` is still the word.
    #[inline]
    fn try_count(&self, word: u32, group: u8) -> bool {
        let bits = u32::from(group) << GROUPS_SHIFT | if count(word) > 0 { SHARED } else { 0 };
        // Acquire pairs with the Release in `end_write`.
        self.word.compare_exchange(word, (word + ONE_READER) | bits, Acquire, Relaxed).is_ok()
    }

    /// Follows a failed `try_read`, or the end of a read that the caller now wants back. Returns
    /// `false` only once `deadline` is past.
    #[cold]
    #[inline(never)]
    pub(crate) fn read_contended(&self, read: Read, deadline: Option<Instant>) -> bool {
        let is_open = || self.word.load(Relaxed) & MODE < DRAINING;
        let try_read =
            || self.try_read_quickly() || self.try_read_slowly(self.word.load(Relaxed), read);
        [(Wants::Share, false), (Wants::ShareAgain, true)].into_iter().any(|(wants, is_owed)| {
            self.gate.race_for(wants, deadline, is_open, try_read)
                || (!has_passed(deadline) && self.read_in_queue(read, is_owed, deadline))
        })
    }

    /// Returns whether it has a badge. One that `is_owed` has, unless `deadline` is past.
    fn read_in_queue(&self, read: Read, is_owed: bool, deadline: Option<Instant>) -> bool {
        let outcome = self.gate.share_in_queue(is_owed, deadline, || {
            fence(SeqCst); // Invariant 6. Pairs with the fence in `keep_gate`.
            let words = core::iter::repeat_with(|| self.word.load(Relaxed));
            words.take_while(|&word| self.may_count(word, read)).any(|word| self.try_count(word, 0))
        });
        if outcome.holds_lock {
            if !outcome.has_share {
                self.add_reader();
            }
            // SAFETY: we hold the gate.
            unsafe { if self.is_draining() { self.hand_over_gate() } else { self.leave_gate() } };
        }
        outcome.holds_lock || outcome.has_share
    }

    /// The caller holds the gate, and is not writing.
    fn admit_readers(&self, is_fair: bool) -> Batch {
        self.gate.serve_sharers(is_fair, |owed| _ = self.word.fetch_add(owed * ONE_READER, Relaxed))
    }

    /// Upholds invariant 6 for an upgradable reader.
    #[inline]
    pub(crate) fn keep_gate(&self) {
        fence(SeqCst);
        if self.gate.may_have_sharers() {
            drop(self.admit_readers(false));
        }
    }

    /// Admits the readers in the queue and releases the gate. One that this misses will be woken as head.
    ///
    /// # Safety
    ///
    /// The caller holds the gate, and the mode is `OPEN`.
    #[inline]
    pub(crate) unsafe fn leave_gate(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.gate.may_have_sharers() {
                self.admit_and_leave_gate()
            } else {
                self.gate.unlock()
            }
        }
    }

    /// # Safety
    ///
    /// As for `leave_gate`.
    #[cold]
    unsafe fn admit_and_leave_gate(&self) {
        let _batch = self.admit_readers(false);
        // SAFETY: the caller's promise.
        unsafe { self.gate.unlock() }
    }

    /// Releases the gate fairly, and leaves the mode as invariant 1 says.
    ///
    /// # Safety
    ///
    /// The caller holds the gate, and is not writing.
    #[cold]
    pub(crate) unsafe fn hand_over_gate(&self) {
        // A reader that is refused looks again under the latch, under which this runs too.
        let set_mode = |is_writer_next| {
            if is_writer_next {
                self.word.fetch_or(DRAINING, Relaxed);
            } else {
                self.word.fetch_and(!MODE, Relaxed);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.gate.hand_over(set_mode) }
    }

    /// Ends a write. The readers in the queue get in, and then the first other waiter.
    ///
    /// # Safety
    ///
    /// The caller is writing.
    pub(crate) unsafe fn unlock_write_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.gate.has_tickets() {
                self.end_write(false);
                return self.leave_gate();
            }
            self.end_write_with(DRAINING);
            let _batch = self.admit_readers(true);
            self.hand_over_gate();
        }
    }

    /// # Safety
    ///
    /// The caller has a badge.
    #[inline]
    pub(crate) unsafe fn unlock_read(&self) {
        let address = self.address();
        if self.id.empty_own() {
            return writer::wake_after_slot(address);
        }
        // Releasing pairs with the Acquire of `try_begin_write`, and SeqCst with a sleeping writer.
        let word = if slots::GUARDS_MAY_MOVE {
            self.give_back_any_badge()
        } else {
            self.word.fetch_sub(ONE_READER, SeqCst)
        };
        debug_assert!(slots::GUARDS_MAY_MOVE || count(word) > 0, "this thread has no read lock");
        if word & MODE == DRAINING && count(word) <= 1 {
            writer::wake(address, SeqCst);
        }
    }

    /// The caller's badge may be another thread's slot (invariant 5). Returns a word that
    /// says whether to wake a writer.
    #[inline]
    fn give_back_any_badge(&self) -> u32 {
        loop {
            let word = self.word.load(Relaxed);
            match word.checked_sub(ONE_READER) {
                Some(less) if self.word.compare_exchange(word, less, SeqCst, Relaxed).is_ok() => {
                    return word;
                }
                None if self.id.empty_any(groups(word)) => return DRAINING,
                _ => {}
            }
        }
    }

    fn has_readers(&self, word: u32) -> bool {
        count(word) > 0 || self.id.is_any_filled(groups(word))
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.gate.is_locked() || self.has_readers(self.word.load(Relaxed))
    }

    pub(crate) fn is_writing(&self) -> bool {
        self.word.load(Relaxed) & MODE == WRITING
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.word.load(Relaxed) & MODE == DRAINING
    }
}

// Writers. The caller of each of these holds the gate.
impl<P: Policy> Lock<P> {
    /// Goes from `word` to `WRITING`, if that is still the word. It must have no badges.
    #[inline]
    fn try_begin_write(&self, word: u32) -> bool {
        self.word.compare_exchange(word, (word & SHARED) | WRITING, Acquire, Relaxed).is_ok()
    }

    #[inline]
    fn try_begin_write_if_idle(&self) -> bool {
        self.try_begin_write(self.word.load(Relaxed) & SHARED)
    }

    /// Follows a change of mode that keeps readers from the slots.
    fn try_begin_write_if_drained(&self) -> bool {
        let word = self.word.load(SeqCst);
        !self.has_readers(word) && self.try_begin_write(word)
    }

    /// Begins a write if there is no reader. It never makes a `try_read` fail in vain.
    #[inline]
    pub(crate) fn try_upgrade(&self) -> bool {
        self.try_begin_write_if_idle()
            || self.upgrade_in(TRYING, || self.try_begin_write_if_drained())
    }

    /// Waits for the readers to leave, and begins a write. Returns `false` only once
    /// `deadline` is past, and then the caller must admit readers or release the gate.
    #[inline]
    pub(crate) fn upgrade(
        &self,
        caller: Caller,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        self.try_begin_write_if_idle() || self.drain(caller, deadline())
    }

    #[inline(never)]
    fn drain(&self, caller: Caller, deadline: Option<Instant>) -> bool {
        let attempt = || self.try_begin_write_if_drained();
        let wait = || caller.waits(Kind::Write, || writer::wait(self.address(), deadline, attempt));
        self.upgrade_in(DRAINING, || attempt() || wait())
    }

    fn upgrade_in(&self, mode: u32, begin_write: impl FnOnce() -> bool) -> bool {
        self.word.fetch_or(mode, SeqCst); // Invariant 4. A fair unlock may have set it already.
        let is_writing = begin_write();
        if !is_writing {
            self.word.fetch_sub(mode, Relaxed);
        }
        is_writing
    }

    /// Goes back to `OPEN`, with a badge for the caller if it `reads_on`.
    ///
    /// # Safety
    ///
    /// The caller is writing.
    #[inline]
    pub(crate) unsafe fn end_write(&self, reads_on: bool) {
        self.end_write_with(u32::from(reads_on) * ONE_READER);
    }

    #[inline]
    fn end_write_with(&self, word: u32) {
        self.word.store(self.word.load(Relaxed) & SHARED | word, Release); // Invariant 2.
    }

    /// Takes a badge while the mode is `OPEN`. The gate orders it between two writes.
    #[inline]
    fn add_reader(&self) {
        self.word.fetch_add(ONE_READER, Relaxed);
    }

    /// Trades the gate for a badge. If there are too many, it releases the gate and panics.
    ///
    /// # Safety
    ///
    /// The caller is an upgradable reader.
    #[inline]
    pub(crate) unsafe fn trade_gate_for_badge(&self) {
        let has_room = count(self.word.load(Relaxed)) < MOST_READERS;
        if has_room {
            self.add_reader();
        }
        // SAFETY: the caller's promise.
        unsafe { self.gate.unlock() };
        if !has_room {
            refuse_reader();
        }
    }
}

/// What the models need to tell that they have reached a path.
#[cfg(feature = "model")]
impl<P: Policy> Lock<P> {
    pub(crate) fn has_counted_readers(&self) -> bool {
        count(self.word.load(Relaxed)) > 0
    }

    pub(crate) fn has_slot_badges(&self) -> bool {
        self.id.is_any_filled(groups(self.word.load(Relaxed)))
    }
}
