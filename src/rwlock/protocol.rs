//! How readers share a lock, and how one writer at a time keeps them out.
//!
//! A writer or an upgradable reader holds a mutex throughout, and is called the *owner* here. A
//! plain reader needs only a *read lock*, which is either one in the count of a word or a
//! [slot](super::slots). A reader that is refused waits in a [queue](super::queue).
//!
//! | mode       | a reader may take | the owner is                                        |
//! | ---------- | ----------------- | --------------------------------------------------- |
//! | `OPEN`     | a slot or a count | anyone, or there is none                            |
//! | `TRYING`   | a count           | a writer that will give up if it finds a reader     |
//! | `DRAINING` | nothing¹          | a writer that waits until the read locks are gone   |
//! | `WRITING`  | nothing           | writing                                             |
//!
//! ¹ A recursive reader may take a count while there is another read lock.
//!
//! Invariants:
//!
//! 1. Only the owner changes the mode. It leaves it `OPEN`, unless a fair unlock reserves the
//!    mutex for a writer. Then the mode is `DRAINING`, so that no new reader gets in first.
//! 2. In `WRITING` there is no read lock, and nobody else writes the word. So a write ends
//!    with a plain store.
//! 3. A slot is a read lock only while its group's bit is set in the word. The bits are cleared
//!    only on the way into `WRITING`.
//! 4. A reader fills its slot and then loads the word, and a writer leaves `OPEN` and then
//!    loads the slots. All four are `SeqCst`, so at least one sees the other.
//! 5. Read locks are alike, so a reader may give back another than the one it took.
//! 6. Whoever ends a write, or stops keeping readers out, admits the readers in the queue, unless
//!    it is the writers' [turn](super::turns).
//! 7. Each call that adds a read guard checks the count first, while it can still panic. So the
//!    count passes [`MOST_READERS`] only by the threads that are on their way in.
//! 8. A reader does not touch the lock once it has given back its read lock, because a writer may
//!    free it. So a writer sleeps on the lock's [address].

use std::time::Instant;

use super::queue::Queue;
use super::slots::{self, Filled, Flag, Id};
use super::turns::Patience;
use crate::Backoff;
use crate::mutex::{Lock as Writers, Policy};
use crate::probe::{Call, Want};
use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::wait::{self, Alarm, Awaited, Spin, address, has_passed};

const MODE: u32 = 0b11;
const OPEN: u32 = 0;
const TRYING: u32 = 1;
const DRAINING: u32 = 2;
const WRITING: u32 = 3;
/// Readers have met on this lock. Until they do, slots would gain little. A write clears it unless
/// slots have been used since the last, or the two sides are taking turns.
const SHARED: u32 = 0b100;
/// Next come the bits of the groups whose slots are read locks, and then the count.
const GROUPS_SHIFT: u32 = 3;
const ONE_READER: u32 = 1 << (GROUPS_SHIFT + u8::BITS);
/// Half of the count's range (invariant 7).
const MOST_READERS: u32 = 1 << 20;

/// Most reads and writes are over after this long, and a spin has then saved two system calls.
pub(super) const SPIN_NANOS: u64 = 3_000;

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

/// The readers' fields of a lock, which start as zeroes. They are borrowed, and not a struct in
/// the lock, because its padding would leave no room for the mutex.
#[derive(Clone, Copy)]
pub(crate) struct Readers<'a> {
    pub(super) id: &'a Id,
    word: &'a AtomicU32,
}

impl<'a> Readers<'a> {
    #[inline]
    pub(super) fn new(id: &'a Id, word: &'a AtomicU32) -> Self {
        Self { id, word }
    }

    #[inline]
    pub(super) fn address(self) -> usize {
        core::ptr::from_ref(self.word).addr()
    }

    /// Begins a read, and panics if there are too many. If it `will_wait` otherwise, it backs off
    /// when it collides with another thread on the count.
    #[inline]
    pub(super) fn try_read(self, is_recursive: bool, will_wait: bool) -> bool {
        self.try_read_quickly() || self.check_and_try_read(is_recursive, will_wait)
    }

    #[inline]
    fn try_read_quickly(self) -> bool {
        let word = self.word.load(Relaxed);
        if word == OPEN { self.try_count(OPEN, 0) } else { self.try_take_slot(word, true) }
    }

    #[inline]
    fn try_take_slot(self, word: u32, minds_flags: bool) -> bool {
        let Some(slot) = self.id.fill_own(open_groups(word), minds_flags) else { return false };
        // Invariant 4. This also acquires the last write.
        let is_valid = open_groups(self.word.load(SeqCst)) & slot.group() != 0;
        if is_valid {
            slot.keep()
        } else {
            self.withdraw(slot)
        }
        is_valid
    }

    #[cold]
    fn withdraw(self, slot: Filled) {
        if slot.withdraw() {
            address::wake(self.address(), wait::load_order());
        } else {
            // SAFETY: a reader gave back our slot as its read lock, and so has left us its own.
            unsafe { self.unlock_read() };
        }
    }

    #[inline(never)]
    fn check_and_try_read(self, is_recursive: bool, may_pause: bool) -> bool {
        let word = self.word.load(Relaxed);
        if count(word) >= MOST_READERS {
            refuse_reader();
        }
        if word & MODE == OPEN && self.id.has_turn() {
            if may_pause && !is_recursive && self.should_mind_turn() {
                return false;
            } else if self.try_take_slot(word, false) {
                return true;
            }
        }
        self.try_read_slowly(word, is_recursive, may_pause)
    }

    /// It loops only while other threads change the word.
    #[inline(always)]
    fn try_read_slowly(self, mut word: u32, is_recursive: bool, may_pause: bool) -> bool {
        let (backoff, mut group) = (Backoff::new(), 0);
        while self.may_count(word, is_recursive) {
            if word & (MODE | SHARED) == SHARED && group == 0 {
                group = self.id.group_to_add(count(word) > 0);
            }
            if self.try_count(word, group) {
                self.id.note_count();
                return true;
            }
            // After a write, one reader of each group is enough to bring its slots back.
            if self.try_take_slot(self.word.load(Relaxed), false) {
                return true;
            } else if may_pause {
                backoff.spin();
            }
            word = self.word.load(Relaxed);
        }
        false
    }

    #[inline]
    fn may_count(self, word: u32, is_recursive: bool) -> bool {
        word & MODE < DRAINING || (is_recursive && self.has_readers(word))
    }

    /// The word, if a reader in the queue may take a count.
    pub(super) fn open_word(self, is_recursive: bool) -> Option<u32> {
        Some(self.word.load(SeqCst)).filter(|&word| self.may_count(word, is_recursive))
    }

    /// Takes a count and adds `group`, if `word` is still the word.
    #[inline]
    pub(super) fn try_count(self, word: u32, group: u8) -> bool {
        let bits = u32::from(group) << GROUPS_SHIFT | if count(word) > 0 { SHARED } else { 0 };
        // Acquire pairs with the Release in `end_write`.
        self.word.compare_exchange(word, (word + ONE_READER) | bits, Acquire, Relaxed).is_ok()
    }

    /// Takes counts for `readers`. The caller is the owner or a reader, so no write can begin.
    #[inline]
    pub(super) fn add_readers(self, readers: u32) {
        self.word.fetch_add(readers * ONE_READER, Relaxed);
    }

    /// Follows a failed `try_read`, or the end of a read that the caller now wants back. It returns
    /// `false` only once `deadline` is past.
    #[cold]
    #[inline(never)]
    pub(super) fn read_contended<P: Policy>(
        self,
        is_recursive: bool,
        writers: &Writers<P>,
        deadline: Option<Instant>,
    ) -> bool {
        let attempt = || {
            let word = Some(self.word.load(Relaxed)).filter(|word| word & MODE < DRAINING)?;
            Some(self.try_take_slot(word, false) || self.try_read_slowly(word, is_recursive, true))
        };
        let is_contending = wait::note_contention();
        let patience = match P::TURN {
            Some(_) => self.mind_turn(writers, is_contending && !is_recursive),
            None => Patience::default(),
        };
        let wait = |mut spin: Spin, is_second_wait| {
            spin.race(deadline, |_| false, attempt)
                || (!has_passed(deadline)
                    && self.wait_in_queue(
                        is_recursive,
                        is_second_wait,
                        patience,
                        writers,
                        deadline,
                    ))
        };
        let spin = if patience.is_constant {
            Spin::always(0)
        } else if P::TURN.is_some() && self.id.has_turn() && attempt() == Some(true) {
            return true; // It was kept out only to mind the turn.
        } else {
            // A writer that is draining waits for readers, one of which may need this CPU.
            writers.spin(is_contending, deadline.is_some(), self.is_draining())
        };
        wait(spin, false)
            || attempt() == Some(true)
            || wait(Spin::new(Awaited::Unlock, SPIN_NANOS, 0), true)
    }

    /// # Safety
    ///
    /// The caller has a read lock.
    #[inline]
    pub(super) unsafe fn unlock_read(self) {
        let address = self.address();
        if self.id.empty_own() {
            return address::wake(address, wait::load_order());
        }
        // Releasing pairs with the Acquire of `try_begin_write`, and SeqCst with a sleeping writer.
        let word = if slots::GUARDS_MAY_MOVE {
            self.give_back_any()
        } else {
            self.word.fetch_sub(ONE_READER, SeqCst)
        };
        debug_assert!(slots::GUARDS_MAY_MOVE || count(word) > 0, "this thread has no read lock");
        if word & MODE == DRAINING && count(word) <= 1 {
            address::wake(address, SeqCst);
        }
    }

    /// The caller's read lock may be another thread's slot (invariant 5). Returns a word that
    /// says whether to wake a writer.
    #[inline]
    fn give_back_any(self) -> u32 {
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

    fn has_readers(self, word: u32) -> bool {
        count(word) > 0 || self.id.is_any_filled(groups(word))
    }

    pub(super) fn is_reading(self) -> bool {
        self.has_readers(self.word.load(Relaxed))
    }

    pub(super) fn is_writing(self) -> bool {
        self.word.load(Relaxed) & MODE == WRITING
    }

    pub(super) fn is_closed(self) -> bool {
        self.word.load(Relaxed) & MODE >= DRAINING
    }

    pub(crate) fn is_draining(self) -> bool {
        self.word.load(Relaxed) & MODE == DRAINING
    }
}

// The caller of each of these is the owner.
impl Readers<'_> {
    /// Goes from `word` to `WRITING`, if that is still the word. It must have no read locks.
    #[inline]
    fn try_begin_write(self, word: u32) -> bool {
        // In a turn, readers must stay off the quickest path, which does not mind turns.
        let is_idle = word & SHARED == 0 || (groups(word) == 0 && !self.id.has_turn());
        let kept = if is_idle { 0 } else { SHARED };
        self.word.compare_exchange(word, kept | WRITING, Acquire, Relaxed).is_ok()
    }

    #[inline]
    fn try_begin_write_if_idle(self) -> bool {
        self.try_begin_write(self.word.load(Relaxed) & SHARED)
    }

    /// Follows a change of mode that keeps readers from the slots.
    fn try_begin_write_if_drained(self) -> bool {
        let word = self.word.load(SeqCst);
        !self.has_readers(word) && self.try_begin_write(word)
    }

    /// Begins a write if there is no reader. It never makes a `try_read` fail in vain.
    #[inline]
    pub(super) fn try_upgrade(self) -> bool {
        self.try_begin_write_if_idle()
            || self.upgrade_in(TRYING, || self.try_begin_write_if_drained())
    }

    /// Waits for the readers to leave, and begins a write. Returns `false` only once `deadline` is past.
    #[inline]
    pub(super) fn upgrade<P: Policy>(
        self,
        call: Call,
        deadline: impl FnOnce() -> Option<Instant>,
    ) -> bool {
        self.try_begin_write_if_idle() || self.drain::<P>(call, deadline())
    }

    #[inline(never)]
    fn drain<P: Policy>(self, call: Call, deadline: Option<Instant>) -> bool {
        self.note_drain();
        if P::TURN.is_some()
            && self.id.has(Flag::ReadersAreOwed, Relaxed)
            && deadline.is_none()
            && !self.is_draining()
        {
            call.waits(Want::Readers, None, || self.stand_back::<P>());
        }
        let attempt = || self.try_begin_write_if_drained();
        let wait = || {
            Spin::new(Awaited::Unlock, SPIN_NANOS, 0).until(deadline, attempt)
                || address::sleep_until(self.address(), Alarm::new(), deadline, attempt)
        };
        self.upgrade_in(DRAINING, || attempt() || call.waits(Want::Readers, deadline, wait))
    }

    fn upgrade_in(self, mode: u32, begin_write: impl FnOnce() -> bool) -> bool {
        self.word.fetch_or(mode, SeqCst); // Invariant 4. A fair unlock may have set it already.
        let is_writing = begin_write();
        if !is_writing {
            self.open();
        }
        is_writing
    }

    /// Keeps new readers out for the writer that will be the next owner. The caller is not writing.
    pub(super) fn close(self) {
        self.word.fetch_or(DRAINING, Relaxed);
    }

    /// Lets readers in again. The caller is not writing.
    pub(super) fn open(self) {
        self.word.fetch_and(!MODE, SeqCst);
        if self.has_waiters() {
            self.admit(Queue::of(self.id), false, || ());
        }
    }

    /// Goes back to `OPEN`, with a read lock for the caller if it `reads_on`, and calls `unlock`.
    /// Given the `writers`, it may begin their turn.
    ///
    /// # Safety
    ///
    /// The caller is writing.
    #[inline]
    pub(super) unsafe fn end_write<P: Policy>(
        self,
        reads_on: bool,
        writers: Option<&Writers<P>>,
        unlock: impl FnOnce(),
    ) {
        // The first look cannot miss a reader that queued before this call.
        let had_waiters = self.has_waiters();
        self.replace_writing(u32::from(reads_on) * ONE_READER);
        if had_waiters || self.id.has(Flag::HasWaiters, wait::load_order()) {
            self.end_write_with_waiters(writers, unlock)
        } else {
            unlock()
        }
    }

    #[inline(never)]
    fn end_write_with_waiters<P: Policy>(
        self,
        writers: Option<&Writers<P>>,
        unlock: impl FnOnce(),
    ) {
        match writers.filter(|_| P::TURN.is_some()) {
            Some(_) if self.id.has(Flag::WritersTurn, SeqCst) => unlock(),
            Some(writers) => self.admit_or_begin_turn(writers, unlock),
            None => self.admit(Queue::of(self.id), false, unlock),
        }
    }

    /// Ends a write by letting in the readers that are waiting, and no others.
    ///
    /// # Safety
    ///
    /// The caller is writing.
    pub(super) unsafe fn end_write_and_close(self) {
        self.replace_writing(DRAINING);
        if self.has_waiters() {
            self.admit(Queue::of(self.id), true, || ());
        }
    }

    #[inline]
    fn replace_writing(self, word: u32) {
        // Invariant 2.
        self.word.store(self.word.load(Relaxed) & SHARED | word, wait::store_order(Release));
    }

    /// Takes a read lock and calls `unlock`. If there are too many, it only unlocks, and panics.
    #[inline]
    pub(super) fn downgrade(self, unlock: impl FnOnce()) {
        let has_room = count(self.word.load(Relaxed)) < MOST_READERS;
        self.add_readers(has_room.into());
        unlock();
        if !has_room {
            refuse_reader();
        }
    }

    /// Lets a model tell whether there are readers by count, and whether there are any by slot.
    #[cfg(feature = "model")]
    pub(crate) fn has_counts_and_slots(self) -> (bool, bool) {
        let word = self.word.load(Relaxed);
        (count(word) > 0, self.id.is_any_filled(groups(word)))
    }
}
