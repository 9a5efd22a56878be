//! A lock whose waiters stand in order of age, and whose owner can be asked to go.
//!
//! `word` points to the owner's ticket, with two flags in its low bits. A free lock
//! may be taken by anyone. Only the head of the queue, its oldest waiter, judges the
//! owner, and the others wait for someone older than themselves.
//!
//! Invariants:
//!
//! 1. `WATCHED` is set under the latch, and makes the owner take the latch to
//!    release. So under the latch, a watched owner's ticket is alive.
//! 2. A head sleeps only on a watched lock, whose release wakes it, so it judges
//!    every new owner. A waiter that becomes head in its sleep need not be woken:
//!    the last head, which was older, has judged the owner or is the owner.
//! 3. A head that has often been woken in vain sets `OWED`. The next release then
//!    makes the head the owner, and it cannot be overtaken for ever.
//! 4. Wound-wait: the head wounds a younger owner, and a wounded transaction gives
//!    up instead of sleeping. So no cycle of waits lasts.
//! 5. Wait-die: a transaction that holds locks sleeps only as head, and only for a
//!    younger owner. An older arrival wakes it, to find that it is head no more.

use core::pin::Pin;
use core::ptr;

use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use crate::sys::{self, Checkpoint};
use crate::ticket::{Place, Queue, Ticket};

const WATCHED: usize = 1;
const OWED: usize = 2;

/// What others need to know about a transaction.
pub(super) struct Contender {
    /// Smaller is older. Zero until its first conflict, so that transactions which
    /// never meet do not share a counter.
    birth: AtomicU64,
    pub(super) is_wounded: AtomicBool,
}

type Me = Ticket<Contender>;

impl Contender {
    pub(super) const fn new() -> Self {
        Self { birth: AtomicU64::new(0), is_wounded: AtomicBool::new(false) }
    }

    /// Whichever thread asks first assigns it, and it never changes.
    fn birth(&self) -> u64 {
        match self.birth.load(Relaxed) {
            0 => {
                let birth = sys::next_sequence_number();
                self.birth.compare_exchange(0, birth, Relaxed, Relaxed).err().unwrap_or(birth)
            }
            birth => birth,
        }
    }
}

/// How a waiter behaves.
#[derive(Clone, Copy)]
pub(super) struct Stance {
    /// Wound-wait if set, and otherwise wait-die.
    pub(super) wounds: bool,
    pub(super) holds_locks: bool,
    /// How often a head is woken in vain before it is owed the lock. A hand-over to
    /// a sleeper leaves the lock idle, so it should be rare.
    pub(super) patience: u32,
}

pub(super) struct Lock {
    word: AtomicPtr<Me>,
    checkpoint: Checkpoint,
}

fn word_of(owner: &Me, flags: usize) -> *mut Me {
    ptr::from_ref(owner).cast_mut().map_addr(|address| address | flags)
}

fn owner_in(word: *mut Me) -> *mut Me {
    word.map_addr(|address| address & !(WATCHED | OWED))
}

impl Lock {
    pub(super) const fn new() -> Self {
        Self { word: AtomicPtr::new(ptr::null_mut()), checkpoint: Checkpoint::new() }
    }

    fn queue(&self) -> Queue<Contender> {
        self.checkpoint.pass();
        Queue::of(self)
    }

    #[inline]
    pub(super) fn try_acquire(&self, me: &Me) -> bool {
        self.checkpoint.pass();
        // Acquire pairs with the Release of `release`. Release publishes our ticket.
        self.word.compare_exchange(ptr::null_mut(), word_of(me, 0), AcqRel, Relaxed).is_ok()
    }

    pub(super) fn is_free(&self) -> bool {
        self.word.load(Relaxed).is_null()
    }

    pub(super) fn is_owned_by(&self, me: &Me) -> bool {
        ptr::eq(owner_in(self.word.load(Relaxed)), me)
    }

    /// Waits in the queue. Returns `false` if the rule says to restart instead.
    ///
    /// # Safety
    ///
    /// `place` outlives its ownership of any lock.
    #[cold]
    pub(super) unsafe fn acquire_in_queue(
        &self,
        place: Pin<&Place<Contender>>,
        stance: Stance,
    ) -> bool {
        let me = &**place;
        let birth = me.data.birth();
        let mut queue = self.queue();
        let displaced = queue.head().filter(|head| birth < head.data.birth());
        if let Some(head) = displaced.filter(|_| !stance.wounds) {
            queue.wake(head); // Invariant 5.
        }
        place.join_ahead(&mut queue, |other| birth < other.birth());

        let mut looks = 0;
        let is_owner = loop {
            let is_head = queue.is_head(me);
            let flags = if looks > stance.patience { WATCHED | OWED } else { WATCHED };
            let may_wait = match is_head.then(|| self.take_or_watch(&queue, me, flags)) {
                Some(None) => break true,
                Some(Some(owner)) if birth < owner.data.birth() => {
                    if stance.wounds && !owner.data.is_wounded.swap(true, Relaxed) {
                        queue.wake(owner);
                    }
                    true
                }
                // A release may have made us the owner before an older waiter came.
                None if self.is_owned_by(me) => break true,
                _ => stance.wounds,
            };
            if stance.holds_locks && (!may_wait || me.data.is_wounded.load(Relaxed)) {
                break false;
            }
            drop(queue);
            // The signal orders a wound before our next look.
            me.signal.wait(None);
            queue = self.queue();
            looks += u32::from(is_head);
        };

        place.leave(&mut queue);
        if is_owner && queue.head().is_some() {
            self.take_or_watch(&queue, me, WATCHED); // Invariant 2.
        }
        is_owner
    }

    /// Takes the lock, or else sets `flags` and returns its owner.
    fn take_or_watch<'a>(
        &self,
        _latch: &'a Queue<Contender>,
        me: &Me,
        flags: usize,
    ) -> Option<&'a Me> {
        // A CAS could lose to running threads for ever. Flags change only under
        // the latch, so we know which to add.
        let word = self.word.fetch_byte_add(flags & !self.word.load(Relaxed).addr(), Acquire);
        let owner = owner_in(word);
        if owner.is_null() {
            // Our flags keep everyone else from taking it, and the latch publishes
            // our ticket.
            self.word.swap(word_of(me, 0), Relaxed);
        }
        // SAFETY: invariant 1.
        unsafe { owner.as_ref() }.filter(|&owner| !ptr::eq(owner, me))
    }

    /// # Safety
    ///
    /// `me` owns the lock.
    #[inline]
    pub(super) unsafe fn release(&self, me: &Me) {
        self.checkpoint.pass();
        if self.word.compare_exchange(word_of(me, 0), ptr::null_mut(), Release, Relaxed).is_err() {
            self.release_watched();
        }
    }

    #[cold]
    fn release_watched(&self) {
        let queue = self.queue();
        let is_owed = self.word.load(Relaxed).addr() & OWED != 0;
        let heir = queue.head().filter(|_| is_owed);
        self.word.swap(heir.map_or(ptr::null_mut(), |heir| word_of(heir, WATCHED)), Release);
        if let Some(head) = queue.head() {
            queue.wake(head);
        }
    }
}
