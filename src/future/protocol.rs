//! The protocol of every async lock: a count of permits in front of a FIFO queue of tickets.
//!
//! A lock that hands its permits to the next waiter stands idle until the executor polls that
//! task, and sends every running task to the back of the queue. This one only *offers* them:
//! it wakes the head, and lets running tasks overtake it until it is polled, a limited number
//! of times. That is the head's turn. After it, the permits are *granted*: they are taken out
//! of the count on the head's behalf.
//!
//! A head that wants several permits must also wait for their holders. Overtaking it then gains
//! nothing, unless one of those has been woken and is itself waiting for the executor.
//!
//! | stage     | the ticket is                            | it moves on to                   |
//! | --------- | ---------------------------------------- | -------------------------------- |
//! | `WAITING` | in the queue                             | any other                        |
//! | `OFFERED` | woken as the head, without its permits   | `WAITING` when polled, or an end |
//! | `GRANTED` | out of the queue, with its permits       | nothing                          |
//! | `REFUSED` | out of the queue, as the count is closed | nothing                          |
//!
//! Invariants:
//!
//! 1. Exclusion rests on the [word](super::word) alone. Whoever takes permits out of it does
//!    so with Acquire, which pairs with the Release of whoever put them back.
//! 2. Outside the latch, `QUEUED` is set exactly if the queue has a head. Then a newcomer that
//!    takes permits uses up one overtake in the same step, and is refused if none is left.
//! 3. A release that leaves `serve_at` free permits or more serves the queue. That is what the
//!    head wants, or one more once it has been offered that.
//! 4. Whoever lowers `serve_at` then modifies the word with Release, and serves the queue. A
//!    release modifies the word with Acquire, and then loads `serve_at`. So one sees the other.
//! 5. The head is granted its permits as soon as there are more than it wants. So a task that
//!    is woken and never polled keeps no more than its own permits from the others.
//! 6. The store of `GRANTED` or `REFUSED` is the last access to a ticket, which its owner may
//!    then free without the latch.
//! 7. Only an upgrade joins at the front. Nobody overtakes it, nor the head that it displaces.
//!
//! The owner's half is in [`waiting`](super::waiting).

use core::pin::Pin;
use std::panic::RefUnwindSafe;

use super::tactics::{FEWEST_OVERTAKES, Plan};
use super::word::Refusal::{Reserved, TooFew};
use super::word::{CLOSED, MOST_PERMITS, NONE_FREE, OVERTAKES, QUEUED, Refusal, Word};
use crate::sys::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use crate::sys::{Checkpoint, UnsafeCell};
use crate::ticket::{self, Latched, Left, Place, Ticket};
use crate::tuned::Policy;
use crate::{cas, sys};

pub(super) const WAITING: u8 = 0;
pub(super) const OFFERED: u8 = 1;
pub(super) const GRANTED: u8 = 2;
pub(super) const REFUSED: u8 = 3;

/// A release of up to this many permits adds first and checks after. The word has room for
/// 60,000 such releases at once beyond the limit.
const MOST_UNCHECKED: u64 = MOST_PERMITS >> 16;

/// What a ticket carries.
pub(super) struct Request {
    pub(super) wanted: u32,
    /// Written under the latch.
    pub(super) stage: AtomicU8,
    is_upgrade: bool,
    /// See invariant 7. The latch guards it.
    may_be_overtaken: Latched<bool>,
    /// Whether it counts as `unpolled`. It is written before `stage` ends, and read after.
    is_counted: Latched<bool>,
}

// SAFETY: see above.
unsafe impl Sync for Request {}

pub(super) type Queue = ticket::Queue<Request>;

impl Request {
    pub(super) const fn new(wanted: u32, is_upgrade: bool) -> Self {
        let (may_be_overtaken, is_counted) = (Latched::new(!is_upgrade), Latched::new(false));
        Self { wanted, stage: AtomicU8::new(WAITING), is_upgrade, may_be_overtaken, is_counted }
    }
}

/// The state of an async lock.
pub struct Permits {
    word: AtomicU64,
    /// Written under the latch.
    serve_at: AtomicU32,
    /// How many tickets have been granted permits with some to spare, and have not been polled since.
    /// Any value is safe, as is any value of `is_offered`.
    unpolled: AtomicU32,
    /// Whether the head's stage is `OFFERED`.
    is_offered: AtomicBool,
    most_overtakes: u16,
    plan: UnsafeCell<Plan>,
    /// The address of the head's ticket, or zero.
    head: Latched<usize>,
    pub(super) checkpoint: Checkpoint,
}

// SAFETY: the latch guards the plan and the head.
unsafe impl Sync for Permits {}
impl RefUnwindSafe for Permits {}

impl Permits {
    pub(crate) const MOST: usize = match usize::MAX >> 3 {
        most if most as u64 <= MOST_PERMITS => most,
        _ => MOST_PERMITS as usize,
    };

    pub(crate) const fn new<P: Policy>(permits: usize) -> Self {
        assert!(permits <= Self::MOST, "a semaphore can have MAX_PERMITS permits at most");
        Self {
            word: AtomicU64::new(NONE_FREE + Word::of_permits(permits as u64)),
            serve_at: AtomicU32::new(0),
            unpolled: AtomicU32::new(0),
            is_offered: AtomicBool::new(false),
            most_overtakes: if let Some(most) = P::OVERTAKES { most } else { u16::MAX },
            plan: UnsafeCell::new(Plan::FIRST),
            head: Latched::new(0),
            checkpoint: Checkpoint::new(),
        }
    }

    #[inline]
    fn load(&self) -> Word {
        Word(self.word.load(Relaxed))
    }

    pub(crate) fn has_free(&self, permits: u32) -> bool {
        self.load().permits() >= permits.into()
    }

    /// The free permits, or none while a request is waiting for them.
    pub(super) fn spare(&self) -> usize {
        self.checkpoint.pass();
        let word = self.load();
        if word.has(QUEUED) { 0 } else { word.permits().try_into().unwrap_or(usize::MAX) }
    }

    pub(super) fn has_queue(&self) -> bool {
        self.load().has(QUEUED)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.checkpoint.pass();
        // Acquire pairs with the Release in `close`.
        Word(self.word.load(Acquire)).has(CLOSED)
    }

    pub(crate) fn count_tickets(&self) -> usize {
        self.queue().tickets().count()
    }

    /// One attempt by a newcomer. `Ok(false)` means that it lost a race for the word.
    #[inline]
    pub(super) fn attempt(&self, wanted: u32) -> Result<bool, Refusal> {
        let after_taking = |word: Word| match word.after_taking(wanted) {
            Ok(_) if word.has(QUEUED) && wanted > 0 && !self.waits_for_executor(word) => {
                Err(Reserved)
            }
            after => after,
        };
        self.checkpoint.pass_if(|| !matches!(after_taking(self.load()), Err(TooFew | Reserved)));
        let word = self.load();
        Ok(self.word.compare_exchange(word.0, after_taking(word)?, Acquire, Relaxed).is_ok())
    }

    /// Whether the head is held up by a task that has been woken, or is about to be.
    #[inline]
    fn waits_for_executor(&self, word: Word) -> bool {
        self.is_offered.load(Relaxed)
            || self.unpolled.load(Relaxed) > 0
            || word.permits() >= self.serve_at.load(Relaxed).into()
    }

    /// Follows the end of a `request` whose owner has seen that.
    pub(super) fn note_polled(&self, request: &Request) {
        if request.is_counted.get() {
            self.unpolled.fetch_sub(1, Relaxed);
        }
    }

    /// Takes `wanted` permits if they are free, whoever is waiting. The caller holds the others.
    pub(super) fn try_upgrade(&self, wanted: u32) -> bool {
        self.checkpoint.pass();
        let wanted = u64::from(wanted);
        let take = |word| (Word(word).permits() >= wanted).then(|| word - Word::of_permits(wanted));
        cas::try_update(&self.word, Acquire, Relaxed, take).is_ok()
    }

    /// Gives permits back. If that would make more than [`MOST`](Self::MOST), it panics instead.
    #[inline]
    pub(crate) fn release(&self, permits: u64) {
        if permits > MOST_UNCHECKED {
            return self.release_many(permits);
        }
        self.checkpoint.pass();
        let old = Word(self.word.fetch_add(Word::of_permits(permits), AcqRel));
        self.serve_if_enough(old, permits);
        if old.has_more_than(Self::MOST as u64 - permits) {
            self.take_back(permits);
        }
    }

    #[cold]
    fn release_many(&self, permits: u64) {
        if !self.add(permits) {
            refuse_release(permits);
        }
    }

    /// Undoes a release that has passed the limit.
    #[cold]
    fn take_back(&self, permits: u64) {
        self.destroy_free(permits, 0);
        refuse_release(permits);
    }

    /// Releases permits, unless that would make too many. Returns whether it did.
    pub(super) fn add(&self, permits: u64) -> bool {
        self.checkpoint.pass();
        let room = |word| (Self::MOST as u64).saturating_sub(Word(word).permits());
        let add = |word| (permits <= room(word)).then(|| word + Word::of_permits(permits));
        let old = cas::try_update(&self.word, AcqRel, Relaxed, add);
        old.map(|old| self.serve_if_enough(Word(old), permits)).is_ok()
    }

    /// Destroys up to `permits` of the free permits that no waiter wants, and returns how many.
    pub(super) fn forget(&self, permits: u64) -> u64 {
        self.checkpoint.pass();
        let destroy = || self.destroy_free(permits, QUEUED);
        let once_served = || {
            // Permits may be on their way to a queue that wants only some of them.
            let mut queue = self.queue();
            self.serve(&mut queue, None);
            destroy()
        };
        destroy().or_else(once_served).unwrap_or(0)
    }

    /// Destroys `permits`, now or when they come back. Returns `false` instead if too many would be owed.
    pub(super) fn shrink(&self, permits: u64) -> bool {
        self.checkpoint.pass();
        cas::try_update(&self.word, Relaxed, Relaxed, |word| Word(word).after_destroying(permits))
            .is_ok()
    }

    /// Returns how many it has destroyed, or `None` if the word has the flag `unless`.
    fn destroy_free(&self, permits: u64, unless: u64) -> Option<u64> {
        let lost = |word| Word(word).permits().min(permits);
        let take = |word| (!Word(word).has(unless)).then(|| word - Word::of_permits(lost(word)));
        cas::try_update(&self.word, Relaxed, Relaxed, take).ok().map(lost)
    }

    pub(super) fn close(&self) {
        self.checkpoint.pass();
        self.word.fetch_or(CLOSED, Release);
        self.serve_anew();
    }

    /// Upholds invariant 3.
    #[inline]
    fn serve_if_enough(&self, old: Word, added: u64) {
        if old.has(QUEUED) && old.permits() + added >= self.serve_at.load(Relaxed).into() {
            self.serve_anew();
        }
    }

    #[cold]
    #[inline(never)]
    fn serve_anew(&self) {
        self.serve(&mut self.queue(), None);
    }

    /// Opens the queue, and restores invariant 2 if a leak or a fork has broken it.
    #[inline(always)]
    pub(super) fn queue(&self) -> Queue {
        self.checkpoint.pass();
        let mut queue = Queue::of(self);
        if queue.forget_leaked(self.head.get()) {
            self.head.set(0);
            self.word.fetch_and(!(QUEUED | OVERTAKES), Relaxed);
        }
        queue
    }

    /// Puts `ticket` in the queue. If it is the head there, the caller then serves the queue.
    pub(super) fn draw(&self, queue: &mut Queue, ticket: Pin<&Place<Request>>) {
        let is_upgrade = ticket.data.is_upgrade;
        match queue.head() {
            None => self.with_plan(Plan::begin_queue),
            Some(head) if is_upgrade => {
                head.data.may_be_overtaken.set(false);
                self.end_overtaking(Relaxed);
            }
            Some(_) => {}
        }
        self.with_plan(|plan| plan.tickets = plan.tickets.saturating_add(1));
        if ticket.join_ahead(queue, |_| is_upgrade) {
            self.begin_turn(queue);
        }
    }

    fn end_overtaking(&self, order: Ordering) {
        let old = Word(self.word.fetch_and(!OVERTAKES, order));
        self.with_plan(|plan| plan.take_back(old.overtakes()));
    }

    /// Needs the latch.
    fn with_plan<R>(&self, action: impl FnOnce(&mut Plan) -> R) -> R {
        // SAFETY: the caller holds the latch, and no action comes back here.
        self.plan.with_mut(|plan| action(unsafe { &mut *plan }))
    }

    /// Takes `ticket` out of the queue, if it is still there.
    pub(super) fn withdraw(&self, queue: &mut Queue, ticket: &Place<Request>) {
        match ticket.leave(queue) {
            Left::Head => {
                self.with_plan(|plan| plan.end_turn(0));
                self.end_overtaking(Relaxed);
                self.begin_turn(queue);
                self.serve(queue, None);
            }
            Left::Behind => self.with_plan(|plan| plan.tickets = plan.tickets.saturating_sub(1)),
            Left::Out => {}
        }
    }

    /// Ends the turn of a `head` that is running, so that the next permits go to it.
    /// The caller then serves the queue.
    pub(super) fn claim(&self, head: &Ticket<Request>) {
        self.is_offered.store(false, Relaxed);
        self.serve_at.store(head.data.wanted, Relaxed);
        self.end_overtaking(Release); // Invariant 4.
    }

    /// Follows a change of head, with no overtakes left in the word.
    fn begin_turn(&self, queue: &mut Queue) {
        self.head.set(queue.head_address());
        self.is_offered.store(false, Relaxed);
        let Some(Request { wanted, may_be_overtaken, .. }) = queue.head().map(|head| &head.data)
        else {
            self.word.fetch_and(!QUEUED, Relaxed);
            return;
        };
        let waits = self.load().permits() <= u64::from(*wanted);
        let advised = self.with_plan(|plan| plan.begin_turn(self.most_overtakes, waits));
        // A model gets the shortest turn that allows overtaking, so a user's sees what a short real run would.
        let overtakes =
            sys::overrule(advised, &[FEWEST_OVERTAKES, u16::MAX, 0], 0).min(self.most_overtakes);
        let overtakes = if may_be_overtaken.get() { overtakes } else { 0 };
        self.serve_at.store(*wanted, Relaxed);
        self.word.fetch_or(QUEUED | Word::of_overtakes(overtakes), Release); // Invariant 4.
    }

    /// Gives the tickets all that they are due. `running` is the caller's own ticket, which
    /// needs no waking.
    pub(super) fn serve(&self, queue: &mut Queue, running: Option<&Ticket<Request>>) {
        queue.wake_in_steps(|queue| self.serve_until_second_wake(queue, running));
    }

    /// Returns whether nobody else is due anything.
    fn serve_until_second_wake(
        &self,
        queue: &mut Queue,
        running: Option<&Ticket<Request>>,
    ) -> bool {
        let mut has_woken = false;
        while let Some(head) = queue.head() {
            let is_running = running.is_some_and(|running| queue.is_head(running));
            let (word, wanted) = (self.load(), u64::from(head.data.wanted));
            let stage = match word.permits() {
                _ if word.has(CLOSED) => REFUSED,
                free if free < wanted => break,
                free if free > wanted || is_running || !word.has(OVERTAKES) => GRANTED,
                _ if head.data.stage.load(Relaxed) == OFFERED => break,
                _ => OFFERED,
            };
            if has_woken && !is_running {
                return false;
            }
            if stage == OFFERED {
                self.serve_at.store(head.data.wanted.saturating_add(1), Relaxed);
                head.data.stage.store(OFFERED, Relaxed);
                self.is_offered.store(true, Relaxed);
                queue.wake_task_or_thread(head);
                break;
            }
            let taken = if stage == GRANTED { Word::of_permits(wanted) } else { 0 };
            let new = (word.0 & !OVERTAKES) - taken;
            if self.word.compare_exchange(word.0, new, Acquire, Relaxed).is_ok() {
                self.with_plan(|plan| plan.end_turn(word.overtakes()));
                if !is_running && stage == GRANTED && word.permits() > wanted {
                    head.data.is_counted.set(true);
                    self.unpolled.fetch_add(1, Relaxed);
                }
                if !is_running {
                    queue.wake_task_or_thread(head);
                    has_woken = true;
                }
                self.dismiss_head(queue, stage);
            }
        }
        true
    }

    fn dismiss_head(&self, queue: &mut Queue, stage: u8) {
        let Some(head) = queue.pop() else { return };
        self.begin_turn(queue);
        // SAFETY: its owner keeps it until it has the latch, or has seen the store below.
        let ended = unsafe { &(*head.as_ptr()).data.stage };
        // Release pairs with the Acquire in `outcome_of` (invariant 6).
        ended.store(stage, Release);
    }
}

/// Panics, unless that would abort. Permits are given back by `drop`, perhaps many in a row.
fn refuse_release(permits: u64) {
    assert!(std::thread::panicking(), "giving back {permits} permits would exceed MAX_PERMITS");
}
