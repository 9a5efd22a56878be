//! Turns for the writers and for the readers, while both sides want the lock all the time.
//!
//! A change of sides is dear: a writer waits for every reader to leave, and then wakes them all.
//! If that followed each write, writers would barely move. So a write may begin the *writers'
//! turn*, in which no write admits the readers in the queue, and [constant](Patience) readers join
//! them. The first of those keeps time, because the writers may stop coming. If they use up their
//! turn, the next writer stands back for as long, which is the *readers' turn*.
//!
//! Invariants:
//!
//! 1. Neither turn outlasts the policy's `TURN`. Without one there are no turns.
//! 2. While the queue has a head, [`Flag::WritersTurn`] is set exactly if that one keeps time.
//!    The flags of the readers' turn are only hints.
//! 3. However the writers' turn ends, every reader in the queue is due to be handed a read lock.
//!    No turn begins behind such a head, so a read waits through one turn at most.

use core::cell::Cell;
use core::time::Duration;
use std::time::Instant;

use super::protocol::{Readers, SPIN_NANOS};
use super::queue::{Queue, Reader};
use super::slots::Flag;
use crate::mutex::{Lock as Writers, Policy};
use crate::sys;
use crate::sys::atomic::Ordering::Relaxed;
use crate::ticket::Place;
use crate::wait::{self, Signal, Spin, has_passed};

/// Whoever waits out a turn sleeps for this long between two looks at the other side.
const NAP: Duration = Duration::from_micros(100);
/// A few naps, so that changing sides takes a small part of the time.
const SHORTEST_TURN: Duration = NAP.saturating_mul(4);
/// Each constant reader lengthens a turn by this, which is several times what its sleep costs.
const TURN_PER_READER: Duration = Duration::from_micros(40);
/// A reader that is kept out this often within one `TURN_PER_READER` spends its time passing the
/// lock's cache line to a writer and back.
const TOO_MANY_REFUSALS: u32 = sys::shrunk_to_two(16) as u32;
/// In the readers' turn, a reader looks at the clock once in this many reads.
const READS_PER_CLOCK_READ: u32 = 256;

sys::thread_local! {
    /// The address of the last lock whose readers this thread had to look for.
    static LAST_DRAINED: Cell<usize> = const { Cell::new(0) };
}
sys::thread_local! {
    /// When this thread's current `TURN_PER_READER` began, and how often it has been kept out since.
    static REFUSALS: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
}
sys::thread_local! {
    static READS_IN_TURNS: Cell<u32> = const { Cell::new(0) };
}

/// What decides how long a reader waits for the writers.
#[derive(Clone, Copy, Default)]
pub(super) struct Patience {
    /// When it was kept out, if that was by a writer which was waiting for other readers.
    behind_readers_since: Option<Instant>,
    /// Whether it only reads, does so all the time, and is up against writers that do the same.
    pub(super) is_constant: bool,
}

impl Patience {
    /// About how long other readers have kept the writers waiting, who are owed as much.
    fn behind_readers(self) -> Duration {
        self.behind_readers_since.map_or(Duration::ZERO, |since| sys::now() - since)
    }
}

/// Whether any of the `writers` is queued, or is seen with the lock in a moment's look.
fn are_active<P: Policy>(writers: &Writers<P>) -> bool {
    writers.has_marked_head() || Spin::always(SPIN_NANOS).until(None, || writers.is_locked())
}

// The readers' half.
impl Readers<'_> {
    #[inline]
    pub(crate) fn is_writers_turn(self) -> bool {
        self.id.has(Flag::WritersTurn, Relaxed)
    }

    /// Whether a reader that may wait should call `mind_turn`, although the lock may be open.
    #[inline]
    pub(super) fn should_mind_turn(self) -> bool {
        if self.is_readers_turn() {
            READS_IN_TURNS.update(|reads| reads.wrapping_add(1));
            READS_IN_TURNS.get().is_multiple_of(READS_PER_CLOCK_READ)
        } else {
            self.is_writers_turn() && self.only_reads()
        }
    }

    /// A thread that also writes belongs to neither side, and turns would only hold it up.
    fn only_reads(self) -> bool {
        LAST_DRAINED.get() != self.address()
    }

    /// Follows a read that was kept out, or that should mind the turn.
    pub(super) fn mind_turn<P: Policy>(
        self,
        writers: &Writers<P>,
        is_contending: bool,
    ) -> Patience {
        let (now, is_in_turn) = (sys::now(), self.is_readers_turn() && !self.is_closed());
        let recent = REFUSALS.get().filter(|&(start, _)| now - start < TURN_PER_READER);
        let (mut start, refusals) = recent.unwrap_or((now, 0));
        if is_in_turn && recent.is_none() {
            self.make_way(writers);
            start = sys::now();
        }
        REFUSALS.set(Some((start, refusals.saturating_add(u32::from(!is_in_turn)))));
        let is_constant = is_contending
            && !is_in_turn
            && self.only_reads()
            && (refusals >= TOO_MANY_REFUSALS
                || self.is_writers_turn()
                || writers.has_marked_head());
        Patience { behind_readers_since: self.is_draining().then_some(now), is_constant }
    }

    /// A writer needs a CPU to end the readers' turn with. If none is waiting, that is over.
    fn make_way<P: Policy>(self, writers: &Writers<P>) {
        match writers.is_awaited() || writers.is_locked() {
            true => wait::yield_now(),
            false => [Flag::ReadersTurn, Flag::ReadersAreOwed]
                .into_iter()
                .for_each(|flag| self.id.set(flag, false)),
        }
    }

    /// Waits until `ticket` is admitted, or else until the writers' turn is over, and ends that.
    pub(super) fn keep_time<P: Policy>(
        self,
        mut queue: Queue,
        ticket: &Place<Reader>,
        writers: &Writers<P>,
        deadline: Option<Instant>,
    ) -> Queue {
        let start = sys::now();
        let waited = ticket.data.patience.behind_readers();
        loop {
            let constant = queue.tickets().filter(|it| it.data.patience.is_constant).count();
            ticket.signal.lower();
            drop(queue);
            let length = waited.max(SHORTEST_TURN + TURN_PER_READER * constant as u32);
            let end = start + length.min(P::TURN.unwrap_or_default());
            let end = deadline.map_or(end, |deadline| deadline.min(end));
            let has_writers =
                if constant > 0 { are_active(writers) } else { writers.has_marked_head() };
            let is_over = !has_writers || has_passed(Some(end));
            if !is_over {
                ticket.signal.wait(Some(end.min(sys::now() + NAP)));
            }
            queue = Queue::of(self.id);
            if !ticket.is_in(&queue) {
                return queue;
            } else if is_over {
                ticket.data.keeps_time.set(false);
                queue.tickets().for_each(|it| it.data.is_handed_lock.set(true)); // Invariant 3.
                if has_writers && constant > 0 {
                    queue.set_memo([(sys::now() - start).as_micros() as u32, 0, 0, 0]);
                    self.id.set(Flag::ReadersTurn, true);
                    self.id.set(Flag::ReadersAreOwed, true);
                }
                self.id.set(Flag::WritersTurn, false);
                return queue;
            }
        }
    }
}

// The writers' half. The caller of each of these is the owner.
impl Readers<'_> {
    #[inline]
    pub(super) fn note_drain(self) {
        LAST_DRAINED.set(self.address());
    }

    /// Ends a write that has found readers in the queue, and calls `unlock`.
    #[cold]
    pub(super) fn admit_or_begin_turn<P: Policy>(
        self,
        writers: &Writers<P>,
        unlock: impl FnOnce(),
    ) {
        let has_queue = writers.has_marked_head();
        let is_patient = |Reader { is_handed_lock, patience, .. }: &Reader| {
            !is_handed_lock.get()
                && (patience.is_constant || (has_queue && patience.behind_readers() > NAP))
        };
        let queue = Queue::of(self.id);
        let Some(head) = queue.head().filter(|head| is_patient(&head.data)) else {
            return self.admit(queue, false, unlock);
        };
        head.data.keeps_time.set(true);
        self.id.set(Flag::ReadersTurn, false);
        self.id.set(Flag::WritersTurn, true);
        queue.wake(head);
        drop(queue);
        unlock();
    }

    #[inline]
    pub(crate) fn is_readers_turn(self) -> bool {
        self.id.has(Flag::ReadersTurn, Relaxed)
    }

    /// Lets the readers have their turn, for as long as they use it. That lasts until the writers'
    /// next, so that readers go on making way for a writer that has no CPU.
    #[cold]
    pub(super) fn stand_back<P: Policy>(self) {
        self.id.set(Flag::ReadersAreOwed, false);
        // Another lock may have replaced the memo, or left it at this address.
        let length = Duration::from_micros(Queue::of(self.id).memo()[0].into()).max(SHORTEST_TURN);
        let end = sys::now() + length.min(P::TURN.unwrap_or_default());
        while !has_passed(Some(end)) && Spin::always(SPIN_NANOS).until(None, || self.is_reading()) {
            Signal::new().wait(Some(end.min(sys::now() + NAP)));
        }
        wait::note_contention();
    }
}
