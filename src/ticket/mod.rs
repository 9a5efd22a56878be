//! Waiting in line: FIFO queues of tickets that live with their owners.
//!
//! A ticket is a node in a doubly linked ring, not a number. So drawing one
//! allocates nothing, no counter can wrap, and leaving from any position takes
//! constant time and leaves nothing behind.
//!
//! One [`Queues`] holds a line for each key. Only the head of a line is in the
//! [`tree`] of keys, so finding a line never walks past another's waiters.
//!
//! Every primitive keeps its `Queues` in a static table, and not in itself. So it
//! stays small, it can be freed while its last user is still closing the line, and
//! a forked child can forget the tickets of the threads that it does not have.
//!
//! Invariants:
//!
//! 1. Links are read and written only through a [`Line`], which holds the latch.
//! 2. A ticket stays alive and in place for as long as it is in a line.
//! 3. Hence a `Line` may touch any of its tickets. Once it is closed, only their
//!    addresses may be used, as futex keys.

mod latch;
mod signal;
mod spin;
mod tree;
mod yielding;

use core::cell::Cell;
use core::ptr::NonNull;

use latch::Latch;
pub(crate) use signal::{Signal, Wake, has_passed};
pub(crate) use spin::Spin;
use tree::Branches;
pub(crate) use yielding::{CONCURRENT_WAKES, YIELDS_PER_SLEEP, yield_if_cheap};

use crate::sys::UnsafeCell;

/// A pointer to a ticket, or the end of a chain.
pub(crate) type Link<T> = Latched<Option<NonNull<Ticket<T>>>>;

/// One thread's place in a line, and what others need to know about it.
pub(crate) struct Ticket<T> {
    pub(crate) signal: Signal,
    pub(crate) data: T,
    key: Latched<usize>,
    behind: Latched<NonNull<Self>>,
    ahead: Latched<NonNull<Self>>,
    /// Empty unless this is a head.
    branches: Branches<T>,
}

impl<T> Ticket<T> {
    pub(crate) const fn new(data: T) -> Self {
        Self {
            signal: Signal::new(),
            data,
            key: Latched::new(0),
            behind: Latched::new(NonNull::dangling()),
            ahead: Latched::new(NonNull::dangling()),
            branches: Branches::new(),
        }
    }

    /// Wakes the owner of a ticket that is in no line, and may free it at once.
    ///
    /// # Safety
    ///
    /// The owner keeps the ticket alive until it is woken.
    pub(crate) unsafe fn wake(this: NonNull<Self>) {
        // SAFETY: the caller's promise.
        drop(unsafe { Signal::raise(&raw const (*this.as_ptr()).signal) });
    }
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

impl<T> Link<T> {
    fn take(&self) -> Option<NonNull<Ticket<T>>> {
        self.get().inspect(|_| self.set(None))
    }
}

/// Any number of lines behind one latch, which also guards an `S`.
#[repr(C)] // Keeps the heads in the cache line of the latch.
pub(crate) struct Queues<T, S = ()> {
    latch: Latch,
    heads: Branches<T>,
    state: UnsafeCell<S>,
}

// SAFETY: the latch guards the links, and other threads get only `&T`.
unsafe impl<T: Sync, S: Send> Sync for Queues<T, S> {}
// SAFETY: as above; nothing here belongs to one thread.
unsafe impl<T: Sync, S: Send> Send for Queues<T, S> {}

impl<T, S> Queues<T, S> {
    pub(crate) const fn new(state: S) -> Self {
        Self { latch: Latch::new(), heads: Branches::new(), state: UnsafeCell::new(state) }
    }

    /// Takes the latch, which starves nobody, and opens the line for `key`.
    pub(crate) fn open(&self, key: usize) -> Line<'_, T, S> {
        self.latch.acquire();
        Line { queues: self, key, wakes: Default::default() }
    }
}

/// Defines `fn $name(key: usize)`, which opens that key's line in a table of its own.
macro_rules! lines {
    (fn $name:ident() -> Line<$ticket:ty>) => {
        $crate::ticket::lines!(fn $name() -> Line<$ticket, ()> = ());
    };
    (fn $name:ident() -> Line<$ticket:ty, $state:ty> = $initial:expr) => {
        fn $name(key: usize) -> $crate::ticket::Line<'static, $ticket, $state> {
            use $crate::ticket::Queues;
            $crate::sys::address_table!(
                fn queues_at() -> Queues<$ticket, $state> = Queues::new($initial)
            );
            queues_at(key).open(key)
        }
    };
}
pub(crate) use lines;

/// Exclusive access to the line for one key. Keep it briefly, and run no user
/// code meanwhile.
pub(crate) struct Line<'a, T, S = ()> {
    queues: &'a Queues<T, S>,
    key: usize,
    /// Dropped, and so made, after `drop` has released the latch.
    wakes: [Cell<Option<Wake>>; 2],
}

impl<T, S> Drop for Line<'_, T, S> {
    fn drop(&mut self) {
        self.queues.latch.release();
    }
}

impl<T, S> Line<'_, T, S> {
    /// The state that all lines behind this latch share.
    pub(crate) fn with_state<R>(&mut self, action: impl FnOnce(&mut S) -> R) -> R {
        // SAFETY: we hold the latch, and `&mut self` rules out a nested call.
        self.queues.state.with_mut(|state| action(unsafe { &mut *state }))
    }

    /// Works on the line for another `key` behind the same latch.
    pub(crate) fn with_key<R>(&mut self, key: usize, action: impl FnOnce(&mut Self) -> R) -> R {
        let ours = core::mem::replace(&mut self.key, key);
        let result = action(self);
        self.key = ours;
        result
    }

    fn link_to_head(&self) -> &Link<T> {
        self.queues.heads.find(self.key)
    }

    /// The ticket that has waited longest.
    pub(crate) fn head(&self) -> Option<&Ticket<T>> {
        self.queues.heads.follow(self.link_to_head())
    }

    /// Every ticket, head first.
    pub(crate) fn tickets(&self) -> impl Iterator<Item = &Ticket<T>> {
        let head = self.link_to_head().get();
        core::iter::successors(self.head(), move |ticket| {
            let behind = Some(ticket.behind.get()).filter(|&behind| Some(behind) != head);
            // SAFETY: it is in the line (invariant 2).
            behind.map(|ticket| unsafe { ticket.as_ref() })
        })
    }

    pub(crate) fn is_head(&self, ticket: &Ticket<T>) -> bool {
        self.link_to_head().get() == Some(ticket.into())
    }

    /// Puts `ticket` at the back, and returns whether that made it the head.
    ///
    /// # Safety
    ///
    /// `ticket` is in no line, and stays alive and in place until it is removed.
    pub(crate) unsafe fn push(&mut self, ticket: NonNull<Ticket<T>>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.insert(ticket, |_| false) }
    }

    /// Like [`push`](Self::push), but moves it up past the tickets that it `precedes`.
    ///
    /// # Safety
    ///
    /// As for `push`.
    pub(crate) unsafe fn insert(
        &mut self,
        ticket: NonNull<Ticket<T>>,
        precedes: impl Fn(&T) -> bool,
    ) -> bool {
        let link = self.link_to_head();
        // SAFETY: the caller's promise, and invariant 2 for the other tickets.
        unsafe {
            let new = ticket.as_ref();
            new.key.set(self.key);
            let Some(head) = link.get() else {
                link.set(Some(ticket));
                Self::join(ticket, ticket);
                return true;
            };
            let is_head = precedes(&head.as_ref().data);
            let mut ahead = head.as_ref().ahead.get();
            while !is_head && precedes(&ahead.as_ref().data) {
                ahead = ahead.as_ref().ahead.get();
            }
            Self::join(ticket, ahead.as_ref().behind.get());
            Self::join(ahead, ticket);
            if is_head {
                self.queues.heads.put(link, ticket);
            }
            is_head
        }
    }

    /// Takes `ticket` out, and returns whether it was the head.
    ///
    /// # Safety
    ///
    /// `ticket` is in this line.
    pub(crate) unsafe fn remove(&mut self, ticket: &Ticket<T>) -> bool {
        let (link, behind) = (self.link_to_head(), ticket.behind.get());
        let was_head = link.get() == Some(ticket.into());
        // SAFETY: it is in the line, and so are its neighbours (invariant 2).
        unsafe {
            if behind == ticket.into() {
                self.queues.heads.remove(link);
            } else if was_head {
                self.queues.heads.put(link, behind);
            }
            Self::join(ticket.ahead.get(), behind);
        }
        was_head
    }

    /// Takes the head out. The pointer is the one that was pushed.
    pub(crate) fn pop(&mut self) -> Option<NonNull<Ticket<T>>> {
        let head = self.link_to_head().get()?;
        // SAFETY: the head is in this line (invariant 2).
        unsafe { self.remove(head.as_ref()) };
        Some(head)
    }

    /// # Safety
    ///
    /// Both tickets are alive.
    unsafe fn join(ahead: NonNull<Ticket<T>>, behind: NonNull<Ticket<T>>) {
        // SAFETY: the caller's promise.
        unsafe {
            ahead.as_ref().behind.set(behind);
            behind.as_ref().ahead.set(ahead);
        }
    }

    /// Raises the signal of `ticket`. The system call, if one is needed, waits
    /// until the line is closed or two more tickets are woken.
    pub(crate) fn wake(&self, ticket: &Ticket<T>) {
        // SAFETY: the reference outlives the call.
        if let Some(wake) = unsafe { Signal::raise(&ticket.signal) } {
            self.wakes[1].set(self.wakes[0].replace(Some(wake)));
        }
    }
}
