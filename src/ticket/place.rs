//! The safe way into a queue and out again.

use core::cell::Cell;
use core::marker::PhantomPinned;
use core::ops::Deref;
use core::pin::Pin;
use core::ptr;

use super::{Kind, Queue, Queues, Ticket};
use crate::{stats, sys};

/// A ticket that cannot outlive its place in a queue.
///
/// It has to be pinned to join one, so it is dropped before its memory is reused. If it is
/// still in the queue then, it leaves, and if it was the head, it wakes the next.
pub(crate) struct Place<K: Kind> {
    ticket: Ticket<K>,
    joined: Cell<Option<Joined<K>>>,
    _pinned: PhantomPinned,
}

// SAFETY: a ticket belongs to no thread, and other threads only ever share its data.
unsafe impl<K: Kind + Send> Send for Place<K> {}

/// The queue that a ticket has joined, and that another thread may have taken it out of.
struct Joined<K: Kind> {
    queues: &'static Queues<K>,
    key: usize,
    /// If this count has changed, a fork has emptied the queue.
    forks: u32,
}

/// Where a ticket was when its owner left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Left {
    Head,
    Behind,
    /// It was in no queue, as when another thread has taken it out.
    Out,
}

impl<K: Kind> Place<K> {
    pub(crate) const fn new(data: K) -> Self {
        Self { ticket: Ticket::new(data), joined: Cell::new(None), _pinned: PhantomPinned }
    }

    /// Goes to the back of `queue`, and returns whether that is its head.
    pub(crate) fn join(self: Pin<&Self>, queue: &mut Queue<K>) -> bool {
        self.join_ahead(queue, |_| false)
    }

    /// Like [`join`](Self::join), but moves up past the tickets that it `precedes`.
    pub(crate) fn join_ahead(
        self: Pin<&Self>,
        queue: &mut Queue<K>,
        precedes: impl Fn(&K) -> bool,
    ) -> bool {
        assert!(self.take_joined().is_none(), "a ticket can be in only one queue");
        stats::note_ticket();
        // SAFETY: it is in no queue, and `drop` takes it out of this one.
        unsafe {
            self.note_moved_to(Some(queue));
            queue.insert((&self.ticket).into(), precedes)
        }
    }

    /// Leaves `queue`, and wakes nobody.
    pub(crate) fn leave(&self, queue: &mut Queue<K>) -> Left {
        let Some(Joined { queues, key, .. }) = self.take_joined() else { return Left::Out };
        assert!(ptr::eq(queues, queue.queues) && key == queue.key, "it joined another queue");
        if !self.ticket.is_in_queue.get() {
            return Left::Out;
        }
        // SAFETY: it joined this queue, and nobody has taken it out.
        if unsafe { queue.remove(&self.ticket) } { Left::Head } else { Left::Behind }
    }

    /// Notes that another thread has put the ticket in `queue`, or has taken it out for good.
    /// The latter spares `drop` the latch.
    ///
    /// # Safety
    ///
    /// That is so, and the other thread is done with the ticket's links.
    pub(crate) unsafe fn note_moved_to(self: Pin<&Self>, queue: Option<&Queue<K>>) {
        let forks = sys::forks();
        self.joined.set(queue.map(|queue| Joined { queues: queue.queues, key: queue.key, forks }));
    }

    /// Whether it has joined a queue in this process, and has not left.
    pub(crate) fn has_joined(&self) -> bool {
        let joined = self.take_joined();
        let has_joined = joined.is_some();
        self.joined.set(joined);
        has_joined
    }

    /// Whether it has joined `queue`, and nobody has taken it out.
    pub(crate) fn is_in(&self, _queue: &Queue<K>) -> bool {
        self.has_joined() && self.ticket.is_in_queue.get()
    }

    #[inline]
    fn take_joined(&self) -> Option<Joined<K>> {
        self.joined.take().filter(|joined| joined.forks == sys::forks())
    }

    #[cold]
    fn leave_and_promote(&self, joined: Joined<K>) {
        let mut queue = joined.queues.open(joined.key);
        self.joined.set(Some(joined));
        if self.leave(&mut queue) == Left::Head
            && let Some(next) = queue.head()
        {
            queue.wake(next);
        }
    }
}

impl<K: Kind> Deref for Place<K> {
    type Target = Ticket<K>;

    fn deref(&self) -> &Ticket<K> {
        &self.ticket
    }
}

impl<K: Kind> Drop for Place<K> {
    #[inline]
    fn drop(&mut self) {
        if let Some(joined) = self.take_joined() {
            self.leave_and_promote(joined);
        }
    }
}
