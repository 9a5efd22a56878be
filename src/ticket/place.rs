//! The safe way into a queue and out again.

use core::any::TypeId;
use core::cell::Cell;
use core::marker::PhantomPinned;
use core::ops::Deref;
use core::pin::Pin;
use core::ptr::{self, NonNull};

use super::{Branches, Entry, Latched, Queue, Ticket};
use crate::sys::UnsafeCell;
use crate::wait::Signal;
use crate::{stats, sys};

/// A ticket that cannot outlive its place in a queue.
///
/// It has to be pinned to join one, so it is dropped before its memory is reused. If it is
/// still in the queue then, it leaves, and if it was the head, it wakes the next.
pub(crate) struct Place<K: Sync + 'static> {
    ticket: Ticket<K>,
    joined: Cell<Option<Joined>>,
    _pinned: PhantomPinned,
}

// SAFETY: a ticket belongs to no thread, and other threads only ever share its data.
unsafe impl<K: Send + Sync + 'static> Send for Place<K> {}

/// The queue that a ticket has joined, and that another thread may have taken it out of.
#[derive(Clone, Copy)]
struct Joined {
    entry: &'static Entry,
    address: usize,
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

impl<K: Sync + 'static> Place<K> {
    pub(crate) const fn new(data: K) -> Self {
        let ticket = Ticket {
            signal: Signal::new(),
            is_queued: Latched::new(false),
            waker: UnsafeCell::new(None),
            key: Latched::new((0, TypeId::of::<K>())),
            behind: Latched::new(NonNull::dangling()),
            ahead: Latched::new(NonNull::dangling()),
            branches: Branches::new(),
            data,
        };
        Self { ticket, joined: Cell::new(None), _pinned: PhantomPinned }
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
        assert!(!self.has_joined(), "a ticket can be in only one queue");
        stats::note_ticket();
        // SAFETY: it is in no queue, and `drop` takes it out of this one.
        unsafe {
            self.note_moved_to(Some(queue));
            queue.insert((&self.ticket).into(), precedes)
        }
    }

    /// Leaves `queue`, and wakes nobody.
    pub(crate) fn leave(&self, queue: &mut Queue<K>) -> Left {
        let joined = self.joined.take().filter(|joined| joined.forks == sys::forks());
        let Some(Joined { entry, address, .. }) = joined else { return Left::Out };
        assert!(ptr::eq(entry, queue.entry) && address == queue.key.0, "it joined another queue");
        if !self.ticket.is_queued.get() {
            return Left::Out;
        }
        // SAFETY: it joined this queue, and nobody has taken it out.
        if unsafe { queue.remove(NonNull::from(&self.ticket).cast()) } {
            Left::Head
        } else {
            Left::Behind
        }
    }

    /// Notes that another thread has put the ticket in `queue`, or has taken it out for good.
    /// The latter spares `drop` the latch.
    ///
    /// # Safety
    ///
    /// That is so, and the other thread is done with the ticket's links.
    pub(crate) unsafe fn note_moved_to(self: Pin<&Self>, queue: Option<&Queue<K>>) {
        let forks = sys::forks();
        self.joined.set(queue.map(|queue| Joined {
            entry: queue.entry,
            address: queue.key.0,
            forks,
        }));
    }

    /// Whether it has joined a queue in this process, and has not left.
    #[inline]
    pub(crate) fn has_joined(&self) -> bool {
        self.joined.get().is_some_and(|joined| joined.forks == sys::forks())
    }

    /// Whether it has joined `queue`, and nobody has taken it out.
    pub(crate) fn is_in(&self, _queue: &Queue<K>) -> bool {
        self.has_joined() && self.ticket.is_queued.get()
    }

    #[cold]
    fn leave_and_promote(&self) {
        let Some(Joined { entry, address, .. }) = self.joined.get() else { return };
        let mut queue = Queue::open(entry, address);
        if self.leave(&mut queue) == Left::Head
            && let Some(next) = queue.head()
        {
            queue.wake(next);
        }
    }
}

impl<K: Sync + 'static> Deref for Place<K> {
    type Target = Ticket<K>;

    fn deref(&self) -> &Ticket<K> {
        &self.ticket
    }
}

impl<K: Sync + 'static> Drop for Place<K> {
    #[inline]
    fn drop(&mut self) {
        if self.has_joined() {
            self.leave_and_promote();
        }
    }
}
