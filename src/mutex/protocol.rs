//! The mutex protocol: a lock byte in front of a FIFO queue of tickets.
//!
//! A fair lock is slow because every hand-over waits for a sleeper to wake, and
//! a fast lock is unfair because it never hands over. This one hands over once
//! a *turn*. A thread tries the byte, races for it a little, then draws a ticket
//! and sleeps. Only the head of the queue competes with running threads. Each
//! unlock counts one overtake against it, and when the turn's count or time is
//! spent, the unlock reserves the byte for it. The running thread does this
//! because the head may have no CPU to ask with.
//!
//! | `state`     | who may take it | who may change it otherwise              |
//! | ----------- | --------------- | ---------------------------------------- |
//! | `FREE`      | anyone          | nobody                                   |
//! | `HELD`      | nobody          | the holder, to `UNLOCKING` or `RESERVED` |
//! | `UNLOCKING` | nobody          | the holder, to `FREE`                    |
//! | `RESERVED`  | the head        | nobody                                   |
//!
//! Invariants:
//!
//! 1. Exclusion rests on `state` alone. As only the holder writes the byte of a
//!    held lock, unlocking needs only plain stores.
//! 2. Outside the queue's latch, `QUEUED` is set exactly if the queue has a head.
//! 3. `RESERVED` implies a head: it is stored under the latch, and a head that
//!    gives up takes a reserved lock rather than leave it.
//! 4. Only the head's signal is raised. Whoever clears `ASLEEP` raises it.
//! 5. A ticket that becomes head in its sleep has no alarm set. So a promoter
//!    that holds the lock sets `ASLEEP` for its own unlock to see, and any other
//!    promoter wakes it at once.
//! 6. The store of `FREE` or `RESERVED` is an unlock's last access to the lock,
//!    which the next holder may free. So an unlock stores `UNLOCKING` and then
//!    loads `flags`, and a head sets `ASLEEP` and then loads `state`. A head that
//!    sees `HELD` will be woken, and one that sees `UNLOCKING` has to poll.
//! 7. An unlock has no fence between that store and that load, which saves up to
//!    half the cost of an uncontended lock. So each side can miss the other for
//!    as long as the store waits in the CPU's store buffer. The head therefore
//!    goes on [watching](alarm::watch) for a while before it sleeps. No CPU promises
//!    such a limit, so it also sets an [alarm](super::alarm).
//!
//! The way to a ticket and through the queue is in [`waiting`](super::waiting).

use core::marker::PhantomData;
use core::pin::Pin;
use core::time::Duration;
use std::time::Instant;

use super::alarm;
use super::hints::{self, Costs};
use super::policy::Policy;
use super::tactics;
use super::waiter::{Queue, Role, Waiter};
use crate::sys;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sys::atomic::{AtomicU8, AtomicU16, fence};
use crate::ticket::{Left, Place, Ticket};

pub(super) const FREE: u8 = 0;
pub(super) const HELD: u8 = 1;
pub(super) const UNLOCKING: u8 = 2;
pub(super) const RESERVED: u8 = 3;

/// The queue has a head.
pub(super) const QUEUED: u8 = 1;
/// The next unlock must wake the head.
pub(super) const ASLEEP: u8 = 2;
/// The head has seen its wait run out, so the next unlock must hand over.
pub(super) const DUE: u8 = 4;
/// There is no head, but the next unlock must end a timing for the [`hints`].
const TIMED: u8 = 8;
/// The list of [`notified`](super::notified) threads has a ticket.
pub(super) const NOTIFIED: u8 = 16;
/// The next unlock must wake the first of that list.
pub(super) const LIST_ASLEEP: u8 = 32;
/// The last head to judge found the lock *full*: it had no time for one more thread.
/// Only [`tactics`] go by this, so either value is safe.
pub(super) const FULL: u8 = 64;
/// The queue may have [`sharers`](super::sharers).
pub(super) const SHARERS: u8 = 128;
/// The flags that last while the queue is empty, and that a plain unlock need not count for.
const LASTING: u8 = NOTIFIED | LIST_ASLEEP | FULL | SHARERS;

/// The holder reads the clock when the count of overtakes is a power of two or
/// a multiple of this, which costs the shortest sections 1%.
const OVERTAKES_PER_CLOCK_READ: u16 = 512;

pub(super) fn is_unheld(state: u8) -> bool {
    matches!(state, FREE | RESERVED)
}

// It is aligned so that its three fields never straddle two cache lines.
#[repr(align(4))]
pub(crate) struct Lock<P> {
    pub(super) state: AtomicU8,
    /// Written under the latch, or by the head. The store that announces a ticket
    /// is `SeqCst`, as is the first load of an unlock, so an unlock that begins
    /// later counts against it: one that only stores has no other reason to see it.
    /// The flags publish no data, so every other write is `Relaxed`.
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

    /// Whether a fair unlock would have anyone to hand the lock to.
    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.flags.load(SeqCst) & (QUEUED | NOTIFIED) != 0
    }

    #[inline]
    pub(crate) fn is_locked(&self) -> bool {
        self.state.load(Relaxed) != FREE
    }

    /// On failure, returns the state that it found.
    #[inline]
    fn take(&self, from: u8) -> Result<u8, u8> {
        // Acquire pairs with the Release stores in `release` and `wake_head`.
        self.state.compare_exchange(from, HELD, Acquire, Relaxed)
    }

    #[inline]
    pub(crate) fn try_lock(&self) -> bool {
        !(Self::IS_FIFO && self.has_tickets()) && self.take(FREE).is_ok()
    }

    pub(super) fn try_lock_as_head(&self) -> bool {
        match self.take(FREE) {
            Err(RESERVED) => self.take(RESERVED).is_ok(),
            taken => taken.is_ok(),
        }
    }

    /// The try with which a call that may wait begins.
    #[inline]
    pub(crate) fn lock_at_once(&self) -> bool {
        self.try_lock()
    }

    #[inline]
    pub(crate) fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended(None);
        }
    }

    /// Puts `ticket` in `queue`, which is ours. Returns whether it is the head.
    pub(super) fn draw(&self, queue: &mut Queue, ticket: Pin<&Place<Waiter>>) -> bool {
        let is_head = ticket.join(queue);
        if is_head {
            self.start_turn(&ticket, QUEUED);
        }
        is_head
    }

    pub(crate) fn count_tickets(&self) -> usize {
        Queue::of(self).tickets().count()
    }

    /// Needs the latch.
    pub(super) fn start_turn(&self, head: &Ticket<Waiter>, flags: u8) {
        head.data.turn_start.set(P::TURN.map(|_| sys::now()));
        self.overtakes.store(0, Relaxed);
        self.set_flags(flags);
    }

    /// Replaces the flags that are about the queue. Needs the latch.
    pub(super) fn set_flags(&self, flags: u8) {
        self.flags.store(flags | (self.flags.load(Relaxed) & LASTING), SeqCst);
    }

    /// Follows a flag that asks the next unlock for a wake-up. Returns the state once
    /// it is safe to sleep on (invariant 7), or sooner if the wake-up `has_come`.
    pub(super) fn settled_state(&self, has_come: impl Fn() -> bool) -> u8 {
        // Pairs with the light fence in `release`.
        fence(SeqCst);
        let mut spin = alarm::watch();
        loop {
            let state = self.state.load(Relaxed);
            if is_unheld(state) || !spin.poll() || has_come() {
                return state;
            }
        }
    }

    /// Takes `ticket` out of the queue and promotes the next. `held` says whether
    /// the caller holds the lock; the result says whether it does now.
    pub(super) fn leave(&self, ticket: &Place<Waiter>, held: bool) -> bool {
        hints::note_contention();
        let mut queue = Queue::of(self);
        if ticket.leave(&mut queue) != Left::Head {
            return false;
        }
        let held = held || self.try_lock_as_head(); // Invariant 3.
        let is_timed = held && !Self::IS_FIFO;
        match queue.head() {
            None if is_timed && sys::has_other_cpus() => {
                self.overtakes.store(0, Relaxed);
                self.set_flags(TIMED);
            }
            None => self.set_flags(0),
            Some(next) if held => self.start_turn(next, QUEUED | ASLEEP),
            Some(next) => {
                // The next head inherits what is left of this turn. With a new turn, a stream
                // of heads that time out could put off the hand-over for ever.
                next.data.turn_start.set(ticket.data.turn_start.get());
                queue.wake(next); // Invariant 5.
            }
        }
        if is_timed {
            let reserved_at = ticket.data.reserved_at.get();
            self.with_costs(&mut queue, |costs| costs.begin_cold_section(reserved_at, sys::now()));
        }
        held
    }

    pub(super) fn with_costs<R>(
        &self,
        queue: &mut Queue,
        action: impl FnOnce(&mut Costs) -> R,
    ) -> R {
        queue.with_state(|costs| action(costs.of(core::ptr::from_ref(self).addr())))
    }

    /// When the turn that the head is waiting out ends. No advice can make it outlast `TURN`.
    pub(super) fn end_of_turn(&self, queue: &mut Queue) -> Option<Instant> {
        let advised = tactics::turn(self.with_costs(queue, |costs| costs.hand_over));
        let advised = sys::overrule(Duration::from_nanos(advised), &[Duration::MAX], 0);
        queue.head()?.data.turn_start.get()?.checked_add(advised.min(P::TURN?))
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    #[inline]
    pub(crate) unsafe fn unlock(&self) {
        // If a rival has taken the cache line, the load alone would fetch it to
        // read, and the store would have to fetch it again.
        sys::prefetch_for_write(self);
        let uncounted = if Self::IS_FIFO { 0 } else { LASTING };
        if self.flags.load(SeqCst) & !uncounted == 0 {
            self.release()
        } else {
            self.unlock_counting()
        }
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    #[inline]
    pub(crate) unsafe fn unlock_fair(&self) {
        // SAFETY: the caller's promise.
        if self.is_awaited() { unsafe { self.hand_over(|_| ()) } } else { self.release() }
    }

    #[inline]
    fn release(&self) {
        self.state.store(UNLOCKING, Relaxed); // Invariant 6.
        sys::light_fence(); // Invariant 7.
        if self.flags.load(Relaxed) & (ASLEEP | LIST_ASLEEP) == 0 {
            self.state.store(FREE, Release);
        } else {
            self.release_and_wake();
        }
    }

    #[cold]
    #[inline(never)]
    fn release_and_wake(&self) {
        let mut queue = Queue::of(self);
        let flags = self.flags.load(Relaxed);
        if flags & LIST_ASLEEP != 0 {
            self.let_notified_go(&mut queue);
        }
        if flags & ASLEEP != 0 {
            self.wake_head(queue, FREE);
        } else {
            self.state.store(FREE, Release);
        }
    }

    // This is the fast path while threads wait in the queue. Every call in it is a tail call,
    // so that it need not save any registers.
    #[inline(never)]
    fn unlock_counting(&self) {
        let count = self.overtakes.load(Relaxed);
        if self.flags.load(Relaxed) & DUE != 0 || P::OVERTAKES.is_some_and(|limit| count >= limit) {
            self.end_turn();
        } else if count.is_multiple_of(OVERTAKES_PER_CLOCK_READ) || count.is_power_of_two() {
            self.unlock_by_the_clock(count);
        } else {
            self.overtake(count);
        }
    }

    #[inline]
    fn overtake(&self, count: u16) {
        self.overtakes.store(count.wrapping_add(1), Relaxed);
        self.release();
    }

    #[cold]
    #[inline(never)]
    fn unlock_by_the_clock(&self, count: u16) {
        let (now, mut queue) = (sys::now(), Queue::of(self));
        if count == 0 {
            self.with_costs(&mut queue, |costs| costs.end_cold_section(now));
        }
        if queue.head().is_none() {
            self.set_flags(0); // The timing that `TIMED` asked for is done.
        }
        let is_turn_over = self.end_of_turn(&mut queue).is_some_and(|end| now >= end);
        drop(queue);
        if is_turn_over { self.end_turn() } else { self.overtake(count) }
    }

    #[cold]
    #[inline(never)]
    fn end_turn(&self) {
        // SAFETY: only an unlock ends a turn.
        unsafe { self.hand_over(|_| ()) };
        if !Self::IS_FIFO {
            hints::note_contention();
        }
    }

    /// Unlocks, and reserves the lock for the head. Just before that, and under the latch, it tells
    /// `prepare` whether the first ticket that needs the lock is a writer's.
    ///
    /// # Safety
    ///
    /// The caller holds the lock.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn hand_over(&self, prepare: impl FnOnce(bool)) {
        let mut queue = Queue::of(self);
        if self.flags.load(Relaxed) & NOTIFIED != 0 {
            self.queue_notified(&mut queue);
        }
        if let Some(head) = queue.head() {
            head.data.reserved_at.set(P::TURN.map(|_| sys::now()));
        }
        // A sharer that has been served needs no lock, and may be long in getting a CPU.
        let next = queue.tickets().find(|ticket| !ticket.data.is_served()).map(|it| it.data.role);
        prepare(next == Some(Role::Writer));
        self.wake_head(queue, if next.is_some() { RESERVED } else { FREE });
    }

    /// Ends an unlock by storing `for_head`, or `FREE` if there is no head after all.
    fn wake_head(&self, queue: Queue, for_head: u8) {
        let head = queue.head();
        if head.is_some() {
            self.flags.fetch_and(!ASLEEP, Relaxed);
        } else {
            // The head has timed out, or was lost in a fork. The next thread to draw a ticket
            // needs the latch that we hold, so it will see that the lock is free.
            self.set_flags(0);
        }
        self.state.store(head.map_or(FREE, |_| for_head), Release);
        if let Some(head) = head {
            queue.wake(head);
        }
    }
}

/// What the models need to tell that they have reached a path.
#[cfg(feature = "model")]
impl<P> Lock<P> {
    pub(crate) fn is_reserved(&self) -> bool {
        self.state.load(Relaxed) == RESERVED
    }
}
