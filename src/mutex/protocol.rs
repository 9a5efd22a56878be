//! The mutex protocol: a lock byte in front of a FIFO queue of tickets.
//!
//! A fair lock is slow because every hand-over waits for a sleeper to wake, and a fast lock is
//! unfair because it never hands over. This one hands over once a *turn*. A thread tries the
//! byte, races for it a little, then draws a ticket and sleeps. Only the first ticket, the *head*,
//! competes with running threads. Each unlock counts one overtake against it, and when the turn's
//! count or time is spent, the unlock reserves the byte for it. The running thread does this
//! because the head may have no CPU to ask with.
//!
//! | `state`     | who may take it | who may change it otherwise              |
//! | ----------- | --------------- | ---------------------------------------- |
//! | `FREE`      | anyone          | nobody                                   |
//! | `OFFERED`   | anyone          | nobody                                   |
//! | `HELD`      | nobody          | the holder, to `UNLOCKING` or `RESERVED` |
//! | `UNLOCKING` | nobody          | the holder, to `FREE` or `OFFERED`       |
//! | `RESERVED`  | the head        | nobody                                   |
//!
//! An `OFFERED` lock is free, but the first try of `lock` fails on it. That makes the running
//! threads stand aside for a moment, when an occasional caller has asked them to.
//!
//! The wake-up of a thread that will need the lock can be *deferred* until an unlock. Such
//! threads are in a second queue, and each unlock takes the first one out. A hand-over moves it
//! to the lock's queue. Any other unlock wakes it, and it then locks as any thread would.
//!
//! Invariants:
//!
//! 1. Exclusion rests on `state` alone. As only the holder writes the byte of a
//!    held lock, unlocking needs only plain stores.
//! 2. Outside the latch, `QUEUED` is set exactly if the queue has a head, and `DEFERRED`
//!    exactly if the second queue has one.
//! 3. `RESERVED` implies a head: it is stored under the latch, and a head that
//!    gives up takes a reserved lock rather than leave it.
//! 4. Whoever clears `ASLEEP` wakes the head. Any other ticket is woken only by a [call](calls).
//! 5. A ticket that becomes head in its sleep has no alarm set. So if the last head has the lock,
//!    it sets `ASLEEP` for its own unlock to see. Otherwise, or if the new head is awake,
//!    it raises that one's signal at once.
//! 6. The store that lets another thread take the lock is an unlock's last access to it, as the next
//!    holder may free it. So an unlock stores `UNLOCKING` and then loads `flags`, and a head sets
//!    `ASLEEP` and then loads `state`. A head that sees `HELD` will be woken, with the help of
//!    its [alarm](wait::Alarm) if the unlock has no fence. One that sees `UNLOCKING` has to poll.
//! 7. A deferred thread has no alarm, so it sets `FENCED` while it still holds the lock. As long
//!    as any is deferred, either an unlock is sure to see that, or a thread that has been woken
//!    is yet to lock and unlock.

use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::time::Duration;
use std::time::Instant;

use super::calls::{self, Call};
use super::policy::Policy;
use super::tactics::{Habit, Record};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sys::atomic::{AtomicU8, AtomicU16};
use crate::ticket::{self, Latched, Left, Place, Ticket};
use crate::{sys, wait};

pub(super) const FREE: u8 = 0;
pub(super) const HELD: u8 = 1;
pub(super) const UNLOCKING: u8 = 2;
pub(super) const RESERVED: u8 = 3;
pub(super) const OFFERED: u8 = 4;

/// The queue has a head.
pub(super) const QUEUED: u8 = 1;
/// The next unlock must wake the head.
pub(super) const ASLEEP: u8 = 2;
/// The head has seen its turn run out, so the next unlock must hand over.
pub(super) const DUE: u8 = 4;
/// There is no head, but the next unlock must end the timing of a section for the [`Record`].
const TIMED: u8 = 8;
/// The flags above, which are replaced when the head changes.
const HEAD_FLAGS: u8 = QUEUED | ASLEEP | DUE | TIMED;
/// The second queue has a head.
const DEFERRED: u8 = 16;
/// Every unlock has a fence, from now on.
const FENCED: u8 = 32;
/// The last head to judge found the lock [saturated](super::tactics). Either value is safe.
pub(super) const SATURATED: u8 = 64;
/// An occasional caller would like the next unlock to offer it the lock. Either value is safe.
pub(super) const ASKED: u8 = 128;

/// The holder reads the clock when the count of overtakes is a power of two or
/// a multiple of this, which costs the shortest sections 1%.
const OVERTAKES_PER_CLOCK_READ: u16 = 512;

sys::thread_local! {
    /// The address of a lock, and the start and advised length of its turn, as this thread last
    /// saw them under the latch. Any later turn there has started later.
    static LAST_TURN: Cell<Option<(usize, Instant, Duration)>> = const { Cell::new(None) };
}

/// What a ticket carries. The latch guards every field that changes.
pub(crate) struct Waiter {
    pub(super) call: Latched<Call>,
    pub(super) habit: Habit,
    /// The cache group that its owner was running in.
    pub(super) group: u8,
    /// Whether a hand-over has moved it from the second queue to the lock's.
    pub(super) was_moved: Latched<bool>,
    /// See [`Lock::hand_over_to_marked`].
    is_marked: bool,
    /// When the turn that this ticket waits out as head began.
    pub(super) turn_start: Latched<Option<Instant>>,
    /// When the lock was reserved for it, if it was.
    pub(super) reserved_at: Latched<Option<Instant>>,
}

// SAFETY: see above.
unsafe impl Sync for Waiter {}

impl Waiter {
    /// For a thread that may be deferred. Its owner takes any wake-up for its last, so it is never called.
    pub(crate) const fn deferred() -> Self {
        let [turn_start, reserved_at] = [const { Latched::new(None) }; _];
        let (call, was_moved) = (Latched::new(Call::Busy), Latched::new(false));
        let habit = Habit::Occasional;
        Self { call, habit, group: 0, was_moved, is_marked: false, turn_start, reserved_at }
    }

    pub(super) fn in_queue(habit: Habit, is_marked: bool) -> Self {
        let (call, group) = (Latched::new(Call::None), sys::cache_group());
        Self { call, habit, group, is_marked, ..Self::deferred() }
    }
}

pub(super) type Queue = ticket::Queue<Waiter>;

fn is_head_marked(queue: &Queue) -> bool {
    queue.head().is_some_and(|head| head.data.is_marked)
}

// It is aligned so that its three fields never straddle two cache lines.
#[repr(align(4))]
pub(crate) struct Lock<P> {
    pub(super) state: AtomicU8,
    /// The write that announces a ticket is `SeqCst`, as is the first load of an unlock. So an
    /// unlock that begins later counts against that ticket. The flags publish no data.
    pub(super) flags: AtomicU8,
    /// Unlocks so far this turn. The holder counts them.
    pub(super) overtakes: AtomicU16,
    policy: PhantomData<fn() -> P>,
}

impl<P: Policy> Lock<P> {
    pub(super) const IS_FIFO: bool = matches!(P::OVERTAKES, Some(0));

    pub(crate) const fn new() -> Self {
        Self {
            state: AtomicU8::new(FREE),
            flags: AtomicU8::new(0),
            overtakes: AtomicU16::new(0),
            policy: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn has_tickets(&self) -> bool {
        self.flags.load(SeqCst) & QUEUED != 0
    }

    pub(crate) fn count_tickets(&self) -> usize {
        Queue::of(self).tickets().count()
    }

    /// Whether a fair unlock would have anyone to hand the lock to.
    #[inline]
    pub(crate) fn is_awaited(&self) -> bool {
        self.flags.load(SeqCst) & (QUEUED | DEFERRED) != 0
    }

    #[inline]
    pub(crate) fn is_locked(&self) -> bool {
        !matches!(self.state.load(Relaxed), FREE | OFFERED)
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.flags.load(Relaxed) & SATURATED != 0
    }

    /// On failure, returns the state that it found.
    #[inline]
    fn take(&self, from: u8) -> Result<u8, u8> {
        // Acquire pairs with the Release stores in `release` and `wake_head`.
        self.state.compare_exchange(from, HELD, Acquire, Relaxed)
    }

    /// `from` is `FREE` or `OFFERED`.
    #[inline]
    pub(super) fn take_unreserved(&self, from: u8) -> bool {
        !(Self::IS_FIFO && self.has_tickets()) && self.take(from).is_ok()
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> bool {
        self.take_unreserved(FREE) || self.take_offer()
    }

    /// The last try of a call whose first one may have failed only because the lock was offered.
    #[inline]
    pub(super) fn take_offer(&self) -> bool {
        self.state.load(Relaxed) == OFFERED && self.take_unreserved(OFFERED)
    }

    pub(super) fn try_lock_as_head(&self) -> bool {
        match self.take(FREE) {
            Err(found @ (OFFERED | RESERVED)) => self.take(found).is_ok(),
            taken => taken.is_ok(),
        }
    }

    /// Begins the turn that a new `head` waits out. The caller holds the latch.
    pub(super) fn start_turn(&self, head: &Ticket<Waiter>, flags: u8) {
        head.data.turn_start.set(P::TURN.map(|_| sys::now()));
        self.overtakes.store(0, Relaxed);
        self.set_head_flags(flags);
    }

    /// The caller holds the latch. Only the head changes these flags without it, and is not doing so.
    fn set_head_flags(&self, flags: u8) {
        self.flags.fetch_add(flags.wrapping_sub(self.flags.load(Relaxed) & HEAD_FLAGS), SeqCst);
    }

    /// No advice can make a turn outlast `TURN`.
    pub(super) fn rest_of_turn(
        start: Instant,
        advised: Duration,
        now: Instant,
    ) -> Option<Duration> {
        Some(advised.min(P::TURN?).saturating_sub(now - start))
    }

    /// Spares this thread's unlocks the latch for as long as the turn surely lasts.
    fn note_turn(&self, queue: &Queue) {
        let start = queue.head().and_then(|head| head.data.turn_start.get());
        let length = || Record::of(queue).turn();
        LAST_TURN.set(start.map(|start| (ptr::from_ref(self).addr(), start, length())));
    }

    /// Whether the turn that this thread last noted is over, if that was a turn of this lock.
    fn is_noted_turn_over(&self, now: Instant) -> Option<bool> {
        let (lock, start, length) = LAST_TURN.get()?;
        (lock == ptr::from_ref(self).addr())
            .then(|| Self::rest_of_turn(start, length, now) == Some(Duration::ZERO))
    }

    /// Takes `ticket`, which was drawn at `since`, out of the queue and promotes the next.
    /// `held` says whether the caller holds the lock; the result says whether it does now.
    pub(super) fn leave(&self, ticket: &Place<Waiter>, held: bool, since: Option<Instant>) -> bool {
        wait::note_contention();
        let mut queue = Queue::of(self);
        if ticket.leave(&mut queue) != Left::Head {
            self.note_turn(&queue);
            return held;
        }
        let held = held || self.try_lock_as_head(); // Invariant 3.
        let is_timed = held
            && !Self::IS_FIFO
            && Record::note_served(&queue, &ticket.data, since, self.is_saturated());
        match queue.head() {
            None if is_timed && sys::has_other_cpus() => {
                self.overtakes.store(0, Relaxed);
                self.set_head_flags(TIMED);
            }
            None => self.set_head_flags(0),
            Some(next) if held => {
                let is_awake = !Self::IS_FIFO && next.signal.raise_if_awake(); // Invariant 5.
                self.start_turn(next, if is_awake { QUEUED } else { QUEUED | ASLEEP });
            }
            Some(next) => {
                // The next head inherits what is left of this turn. With a new turn, a stream
                // of heads that time out could put off the hand-over for ever.
                next.data.turn_start.set(ticket.data.turn_start.get());
                queue.wake(next); // Invariant 5.
            }
        }
        self.note_turn(&queue);
        if is_timed {
            Record::begin_cold_section();
        }
        held
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    #[inline]
    pub(crate) unsafe fn unlock(&self) {
        // If a rival has taken the cache line, the load alone would fetch it to
        // read, and the store would have to fetch it again.
        sys::prefetch_for_write(self);
        match self.flags.load(SeqCst) {
            flags if flags & !SATURATED == 0 => self.release(0),
            flags => self.unlock_with(flags),
        }
    }

    /// Ends an unlock that began by loading `flags`, and does not hand over.
    #[inline]
    fn release(&self, flags: u8) {
        let awaited = if flags & FENCED == 0 {
            self.state.store(UNLOCKING, wait::store_order(Relaxed)); // Invariant 6.
            self.flags.load(wait::load_order())
        } else {
            self.state.store(UNLOCKING, SeqCst);
            self.flags.load(SeqCst)
        };
        if awaited & (ASLEEP | DEFERRED | ASKED) == 0 {
            self.state.store(FREE, Release);
        } else {
            self.release_and_wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn release_and_wake(&self) {
        let mut queue = Queue::of(self);
        self.wake_first_deferred(&mut queue);
        let (flags, mut state) = (self.flags.load(Relaxed), FREE);
        if flags & ASKED != 0 {
            wait::note_contention(); // This thread is one of those that should stand aside.
            state = OFFERED;
            if !calls::call_occasional(&queue) {
                self.flags.fetch_and(!ASKED, Relaxed);
            }
        }
        if flags & ASLEEP != 0 {
            self.wake_head(queue, state);
        } else {
            self.state.store(state, Release);
        }
    }

    // This is the fast path while threads wait in the queue. Every call in it is a tail call,
    // so that it need not save any registers. In the first two arms, each test of a flag folds away.
    #[inline(never)]
    fn unlock_with(&self, flags: u8) {
        match flags & !SATURATED {
            QUEUED => self.unlock_past_head(QUEUED),
            FENCED => self.release(FENCED),
            flags if flags & HEAD_FLAGS != 0 || (Self::IS_FIFO && flags & DEFERRED != 0) => {
                self.unlock_past_head(flags)
            }
            flags => self.release(flags),
        }
    }

    #[inline(always)]
    fn unlock_past_head(&self, flags: u8) {
        let count = self.overtakes.load(Relaxed);
        if flags & DUE != 0 || P::OVERTAKES.is_some_and(|limit| count >= limit) {
            self.end_turn();
        } else if count.is_multiple_of(OVERTAKES_PER_CLOCK_READ) || count.is_power_of_two() {
            self.unlock_by_the_clock(count, flags);
        } else {
            self.overtake(count, flags);
        }
    }

    #[inline]
    fn overtake(&self, count: u16, flags: u8) {
        self.overtakes.store(count.wrapping_add(1), Relaxed);
        self.release(flags);
    }

    #[cold]
    #[inline(never)]
    fn unlock_by_the_clock(&self, count: u16, flags: u8) {
        let now = sys::now();
        let ends_timing = flags & TIMED != 0 || (count == 0 && Record::is_timing());
        let mut is_turn_over = false;
        if ends_timing || self.is_noted_turn_over(now) != Some(false) {
            let queue = Queue::of(self);
            if count == 0 {
                Record::end_cold_section(&queue, now);
            }
            if queue.head().is_none() {
                self.set_head_flags(0); // The timing that `TIMED` asked for is done.
            }
            self.note_turn(&queue);
            is_turn_over = self.is_noted_turn_over(now) == Some(true);
        }
        if is_turn_over { self.end_turn() } else { self.overtake(count, flags) }
    }

    #[cold]
    #[inline(never)]
    fn end_turn(&self) {
        self.hand_over(Queue::of(self));
        if !Self::IS_FIFO {
            wait::note_contention();
        }
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    #[inline]
    pub(crate) unsafe fn unlock_fair(&self) {
        // SAFETY: the caller's promise.
        if self.is_awaited() { self.hand_over(Queue::of(self)) } else { unsafe { self.unlock() } }
    }

    pub(crate) fn has_marked_head(&self) -> bool {
        self.has_tickets() && is_head_marked(&Queue::of(self))
    }

    /// If the head drew a marked ticket, calls `prepare` under the latch and then unlocks fairly.
    /// Otherwise returns `false`, and the caller still holds the lock.
    ///
    /// # Safety
    ///
    /// The caller holds the lock.
    pub(crate) unsafe fn hand_over_to_marked(&self, prepare: impl FnOnce()) -> bool {
        let queue = Queue::of(self);
        let is_marked = is_head_marked(&queue);
        if is_marked {
            prepare();
            self.hand_over(queue);
        }
        is_marked
    }

    /// Unlocks, and reserves the lock for the head.
    #[cold]
    #[inline(never)]
    fn hand_over(&self, mut queue: Queue) {
        if let Some(ticket) = self.pop_deferred(&mut queue) {
            ticket.data.was_moved.set(true);
            // SAFETY: it has left the second queue, and `relock` takes it out of this one.
            if unsafe { queue.insert(ticket.into(), |_| false) } {
                self.start_turn(ticket, QUEUED);
            }
        }
        if let Some(head) = queue.head() {
            head.data.reserved_at.set(P::TURN.map(|_| sys::now()));
        }
        self.wake_head(queue, RESERVED);
    }

    /// Ends an unlock by storing `for_head`, or `FREE` if there is no head after all.
    fn wake_head(&self, queue: Queue, for_head: u8) {
        let head = queue.head();
        if head.is_some() {
            self.flags.fetch_and(!ASLEEP, Relaxed);
        } else {
            // The head has timed out, or was lost in a fork. The next thread to draw a ticket
            // needs the latch that we hold, so it will see that the lock is free.
            self.set_head_flags(0);
        }
        self.state.store(head.map_or(FREE, |_| for_head), Release);
        if let Some(head) = head {
            queue.wake(head);
        }
    }

    /// Lets others [`defer`](Self::defer) this thread once it has unlocked (invariant 7).
    /// The caller holds the lock.
    #[inline]
    pub(crate) fn allow_deferring(&self) {
        if self.flags.load(Relaxed) & FENCED == 0 {
            self.flags.fetch_or(FENCED, Relaxed);
        }
    }

    /// Has the next unlocks wake the owners of `tickets`, one each. Unless the caller knows that
    /// another thread `will_lock`, or the lock is held, the first is woken now.
    ///
    /// # Safety
    ///
    /// The tickets are in no queue, and only the caller has them. Their owners have called
    /// `allow_deferring`, wait to be woken, and then call [`relock`](Self::relock).
    pub(crate) unsafe fn defer(
        &self,
        tickets: impl Iterator<Item = NonNull<Ticket<Waiter>>>,
        will_lock: bool,
    ) {
        let mut queue = Queue::of(self);
        // SAFETY: the caller's promise.
        let insert =
            |it: &mut Queue| tickets.filter(|&new| unsafe { it.insert(new, |_| false) }).count();
        if self.in_second_queue(&mut queue, insert) > 0 {
            self.flags.fetch_or(DEFERRED, SeqCst); // As a head does in invariant 6.
            if !will_lock && self.state.load(SeqCst) != HELD {
                self.wake_first_deferred(&mut queue);
            }
        }
    }

    /// No lock's address is the complement of another's.
    fn in_second_queue<R>(&self, queue: &mut Queue, action: impl FnOnce(&mut Queue) -> R) -> R {
        queue.with_address(!ptr::from_ref(self).addr(), action)
    }

    fn pop_deferred(&self, queue: &mut Queue) -> Option<&Ticket<Waiter>> {
        if self.flags.load(Relaxed) & DEFERRED == 0 {
            return None;
        }
        let (first, is_empty) = self.in_second_queue(queue, |it| (it.pop(), it.head().is_none()));
        if is_empty {
            self.flags.fetch_and(!DEFERRED, Relaxed);
        }
        // SAFETY: its owner keeps it until it is woken.
        first.map(|first| unsafe { first.as_ref() })
    }

    fn wake_first_deferred(&self, queue: &mut Queue) {
        if let Some(ticket) = self.pop_deferred(queue) {
            // SAFETY: its owner keeps it until it is woken.
            unsafe { queue.wake_removed(ticket.into()) };
        }
    }

    /// Lets a model tell that a ticket has been called to stay awake.
    #[cfg(feature = "model")]
    pub(crate) fn has_woken_early(&self) -> bool {
        Queue::of(self).tickets().any(|ticket| ticket.data.call.get() == Call::StayAwake)
    }

    /// Lets a model tell that a head has left a flag behind, which would slow every later unlock.
    #[cfg(feature = "model")]
    pub(crate) fn has_waiters_flags(&self) -> bool {
        self.flags.load(Relaxed) & (QUEUED | ASLEEP | DUE | DEFERRED) != 0
    }

    /// Lets a model tell that it has reached a hand-over.
    #[cfg(feature = "model")]
    pub(crate) fn is_reserved(&self) -> bool {
        self.state.load(Relaxed) == RESERVED
    }
}
