//! FIFO queues of tickets that live with their owners.
//!
//! A ticket is a node in a doubly linked ring, not a number. So drawing one
//! allocates nothing, no counter can wrap, and leaving from any position takes
//! constant time and leaves nothing behind.
//!
//! All queues are in one static table, and not in their primitives. So a primitive stays small,
//! it can be freed while its last user is still closing the queue, and a forked child can forget
//! the tickets of the threads that it does not have. An entry of the table has a latch, and any
//! number of queues. Only their heads are in its [`tree`], so finding one queue never walks past
//! the waiters of another.
//!
//! A waiter owns its ticket through a [`Place`], and [`mod@wake`] has the ways to wake it.
//!
//! Invariants:
//!
//! 1. Links are read and written only through a [`Queue`], which holds the latch.
//! 2. A ticket stays alive and in place for as long as it is in a queue.
//! 3. Hence a `Queue` may touch any of its tickets. Once it is closed, only their
//!    addresses may be used, as futex keys.
//! 4. The key of a queue names the type of its tickets, so they are all of that type.
//! 5. Two queues may share a latch, so no thread opens one while it has another open.

mod latch;
mod place;
mod tree;
mod wake;

use core::any::TypeId;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::task::Waker;

use latch::Latch;
pub(crate) use place::{Left, Place};
use tree::{Branches, Link};
pub(crate) use wake::wake;

use crate::sys::{self, UnsafeCell};
use crate::wait::Signal;

/// A pointer to a ticket of any type.
type Node = NonNull<Ticket<()>>;

/// The address that a queue is for, and the type of its tickets.
type Key = (usize, TypeId);

/// One waiter's node in a queue, and what others need to know about it.
#[repr(C)] // The fields before `data` lie in the same places, whatever that is.
pub(crate) struct Ticket<T> {
    key: Latched<Key>,
    behind: Latched<Node>,
    ahead: Latched<Node>,
    /// Empty unless this is a head.
    branches: Branches,
    is_queued: Latched<bool>,
    /// Wakes the owner, unless that is a task.
    pub(crate) signal: Signal,
    /// Wakes the owner if it is a task. The latch guards it.
    waker: UnsafeCell<Option<Waker>>,
    pub(crate) data: T,
}

/// A plain field that several threads use, one at a time. What orders them,
/// usually a latch, is stated where the field is declared, and the models check it.
pub(crate) struct Latched<V>(UnsafeCell<V>);

impl<V: Copy> Latched<V> {
    pub(crate) const fn new(value: V) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub(crate) fn get(&self) -> V {
        // SAFETY: this is not `Sync`, so whoever shares it has vouched for the order.
        self.0.with(|value| unsafe { *value })
    }

    pub(crate) fn set(&self, new: V) {
        // SAFETY: as in `get`.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

/// Any number of queues behind one latch. It starts as zeroes, which take no room in the binary.
#[repr(C)] // Keeps the heads in the cache line of the latch.
struct Entry {
    latch: Latch,
    heads: Branches,
    /// See [`Queue::memo`]. It begins with the address that it is for.
    memo: Latched<(usize, [u32; 4])>,
}

// SAFETY: the latch guards the other fields.
unsafe impl Sync for Entry {}

impl Entry {
    const fn new() -> Self {
        Self { latch: Latch::new(), heads: Branches::new(), memo: Latched::new((0, [0; 4])) }
    }
}

sys::address_table!(fn entry_for() -> Entry = Entry::new());

/// Exclusive access to one queue. Keep it briefly, and run no user code meanwhile.
pub(crate) struct Queue<T> {
    entry: &'static Entry,
    key: Key,
    /// Where the last search for `key` ended. It is forgotten whenever the tree may change shape.
    link: Cell<Option<NonNull<Link>>>,
    /// Dropped, and so made, after `drop` has released the latch.
    wakes: [Cell<Option<wake::Pending>>; 2],
    tickets: PhantomData<*mut T>,
}

impl<T> Drop for Queue<T> {
    fn drop(&mut self) {
        self.entry.latch.release();
    }
}

impl<T: Sync + 'static> Queue<T> {
    /// Takes the latch, which starves nobody, and opens the queue for the address of `owner`.
    #[inline]
    pub(crate) fn of<O>(owner: *const O) -> Self {
        Self::open(entry_for(owner.addr()), owner.addr())
    }

    #[inline]
    fn open(entry: &'static Entry, address: usize) -> Self {
        entry.latch.acquire();
        let key = (address, TypeId::of::<T>());
        Self { entry, key, link: Cell::new(None), wakes: Default::default(), tickets: PhantomData }
    }

    /// Works on the queue for another `address`, behind the same latch.
    pub(crate) fn with_address<R>(
        &mut self,
        address: usize,
        action: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let ours = core::mem::replace(&mut self.key.0, address);
        self.link.set(None);
        let result = action(self);
        self.key.0 = ours;
        self.link.set(None);
        result
    }

    /// What `set_memo` last stored for this address, or zeroes if another has used the entry since.
    pub(crate) fn memo(&self) -> [u32; 4] {
        let (address, memo) = self.entry.memo.get();
        if address == self.key.0 { memo } else { [0; 4] }
    }

    pub(crate) fn set_memo(&self, memo: [u32; 4]) {
        self.entry.memo.set((self.key.0, memo));
    }

    /// The link to the head, which may lie in the head of another queue.
    #[inline]
    fn link(&self) -> &Link {
        let link = self.link.get().unwrap_or_else(|| self.entry.heads.find(self.key).into());
        self.link.set(Some(link));
        // SAFETY: we have held the latch since the search, and have taken no head out of the tree.
        unsafe { link.as_ref() }
    }

    fn first(&self) -> Option<Node> {
        self.link().get()
    }

    /// The ticket that has waited longest.
    pub(crate) fn head(&self) -> Option<&Ticket<T>> {
        // SAFETY: invariants 2 and 4.
        self.first().map(|head| unsafe { head.cast().as_ref() })
    }

    /// Every ticket, head first.
    pub(crate) fn tickets(&self) -> impl Iterator<Item = &Ticket<T>> {
        let head = self.first();
        core::iter::successors(self.head(), move |ticket| {
            let behind = Some(ticket.behind.get()).filter(|&behind| Some(behind) != head);
            // SAFETY: invariants 2 and 4.
            behind.map(|ticket| unsafe { ticket.cast().as_ref() })
        })
    }

    /// Every ticket, newest first.
    pub(crate) fn tickets_from_back(&self) -> impl Iterator<Item = &Ticket<T>> {
        // SAFETY: invariants 2 and 4.
        let ahead_of = |ticket: &Ticket<T>| unsafe { ticket.ahead.get().cast().as_ref() };
        let head = self.head();
        core::iter::successors(head.map(ahead_of), move |&ticket| {
            head.filter(|&head| !ptr::eq(head, ticket)).map(|_| ahead_of(ticket))
        })
    }

    pub(crate) fn is_head(&self, ticket: &Ticket<T>) -> bool {
        self.head().is_some_and(|head| ptr::eq(head, ticket))
    }

    /// Puts `ticket` at the back, moves it up past the tickets that it `precedes`, and returns
    /// whether that made it the head.
    ///
    /// # Safety
    ///
    /// `ticket` is in no queue, and stays alive and in place until it is removed.
    pub(crate) unsafe fn insert(
        &mut self,
        ticket: NonNull<Ticket<T>>,
        precedes: impl Fn(&T) -> bool,
    ) -> bool {
        let (link, new): (_, Node) = (self.link(), ticket.cast());
        // SAFETY: the caller's promise, and invariants 2 and 4 for the other tickets.
        unsafe {
            let precedes = |other: Node| precedes(&other.cast::<Ticket<T>>().as_ref().data);
            new.as_ref().key.set(self.key);
            new.as_ref().is_queued.set(true);
            let Some(head) = link.get() else {
                link.set(Some(new));
                join(new, new);
                return true;
            };
            let (is_head, mut ahead) = (precedes(head), head.as_ref().ahead.get());
            while !is_head && precedes(ahead) {
                ahead = ahead.as_ref().ahead.get();
            }
            join(new, ahead.as_ref().behind.get());
            join(ahead, new);
            if is_head {
                self.entry.heads.put(link, new);
            }
            is_head
        }
    }

    /// Takes `ticket` out, and returns whether it was the head. Its own links stay as they are.
    ///
    /// # Safety
    ///
    /// `ticket` is in this queue.
    unsafe fn remove(&mut self, ticket: Node) -> bool {
        let link = self.link();
        let was_head = link.get() == Some(ticket);
        // SAFETY: it is in the queue, and so are its neighbours (invariant 2).
        unsafe {
            let (ahead, behind) = (ticket.as_ref().ahead.get(), ticket.as_ref().behind.get());
            ticket.as_ref().is_queued.set(false);
            if behind == ticket {
                self.entry.heads.remove(link);
                self.link.set(None);
            } else if was_head {
                self.entry.heads.put(link, behind);
            }
            join(ahead, behind);
        }
        was_head
    }

    /// Takes the head out. The pointer is the one that was inserted.
    pub(crate) fn pop(&mut self) -> Option<NonNull<Ticket<T>>> {
        // SAFETY: the head is in this queue.
        self.first().inspect(|&head| _ = unsafe { self.remove(head) }).map(NonNull::cast)
    }

    /// Takes out up to `at_most` tickets from the front, to deal with them once the queue is
    /// closed. The iterator is done with each one that it yields.
    ///
    /// # Safety
    ///
    /// Each of them stays alive, and joins no queue, until it has been yielded.
    pub(crate) unsafe fn take_out(
        &mut self,
        at_most: usize,
    ) -> impl ExactSizeIterator<Item = NonNull<Ticket<T>>> + use<T> {
        self.entry.heads.prefetch_for_write();
        let mut next = self.first().unwrap_or(NonNull::dangling());
        let count = (0..at_most).map_while(|_| self.pop()).count();
        (0..count).map(move |_| {
            // SAFETY: the caller's promise. Each still links to the one that was behind it.
            let behind = unsafe { next.as_ref() }.behind.get();
            core::mem::replace(&mut next, behind).cast()
        })
    }

    /// The address of the head, or zero. A leaked ticket is never freed, so no other has its address.
    #[inline]
    pub(crate) fn head_address(&self) -> usize {
        self.first().map_or(0, |head| head.addr().get())
    }

    /// Empties the queue unless it has the head that its owner last noted, and returns whether it
    /// did. A leaked future leaves its ticket behind, for whatever next has that address to find.
    #[inline]
    pub(crate) fn forget_leaked(&mut self, noted_head: usize) -> bool {
        let is_foreign = self.head_address() != noted_head;
        while is_foreign && self.pop().is_some() {}
        is_foreign
    }
}

/// # Safety
///
/// Both tickets are alive.
unsafe fn join(ahead: Node, behind: Node) {
    // SAFETY: the caller's promise.
    unsafe {
        ahead.as_ref().behind.set(behind);
        behind.as_ref().ahead.set(ahead);
    }
}
