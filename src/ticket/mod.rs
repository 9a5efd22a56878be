//! Waiting in the queue: FIFO queues of tickets that live with their owners.
//!
//! A ticket is a node in a doubly linked ring, not a number. So drawing one
//! allocates nothing, no counter can wrap, and leaving from any position takes
//! constant time and leaves nothing behind.
//!
//! One [`Queues`] holds a queue for each key. Only the head of a queue is in the
//! [`tree`] of keys, so finding a queue never walks past another's waiters.
//!
//! Every primitive keeps its `Queues` in a static table, and not in itself. So it
//! stays small, it can be freed while its last user is still closing the queue, and
//! a forked child can forget the tickets of the threads that it does not have.
//!
//! A waiter owns its ticket through a [`Place`]. Its [`Kind`] says what the ticket carries,
//! how it is woken, and which table has its queues.
//!
//! Invariants:
//!
//! 1. Links are read and written only through a [`Queue`], which holds the latch.
//! 2. A ticket stays alive and in place for as long as it is in a queue.
//! 3. Hence a `Queue` may touch any of its tickets. Once it is closed, only their
//!    addresses may be used, as futex keys.

mod chain;
mod latch;
mod place;
mod signal;
mod spin;
mod task;
mod tree;
mod yielding;

use core::cell::Cell;
use core::ptr::NonNull;

pub(crate) use chain::Chain;
use latch::Latch;
pub(crate) use place::{Left, Place};
pub(crate) use signal::{Signal, deadline_after, has_passed};
pub(crate) use spin::Spin;
pub(crate) use task::ThreadOrTask;
use tree::Branches;
pub(crate) use yielding::{CONCURRENT_WAKES, YIELDS_PER_SLEEP, yield_if_cheap};

use crate::sys::UnsafeCell;

/// A pointer to a ticket, or the end of a chain.
type Link<T> = Latched<Option<NonNull<Ticket<T>>>>;

/// What a ticket carries. Implement it with [`queues`].
pub(crate) trait Kind: Sized + Sync + 'static {
    /// How the owner is woken.
    type Signal: Waking;
    /// What each latch of the table guards besides its queues.
    type State: Default + Send;

    fn queues_at(address: usize) -> &'static Queues<Self>;
}

/// A way to wake the owner of a ticket.
pub(crate) trait Waking {
    const NEW: Self;

    /// What is left to do once the latch is released. Dropping it does that.
    type Wake;

    /// # Safety
    ///
    /// The caller holds the latch of the ticket's queue.
    unsafe fn begin_wake(&self) -> Option<Self::Wake>;
}

/// For a ticket whose owner is woken through another.
impl Waking for () {
    const NEW: Self = ();

    type Wake = ();

    unsafe fn begin_wake(&self) -> Option<()> {
        None
    }
}

/// One waiter's node in a queue, and what others need to know about it.
pub(crate) struct Ticket<T: Kind> {
    pub(crate) signal: T::Signal,
    pub(crate) data: T,
    is_in_queue: Latched<bool>,
    key: Latched<usize>,
    behind: Latched<NonNull<Self>>,
    ahead: Latched<NonNull<Self>>,
    /// Empty unless this is a head.
    branches: Branches<T>,
}

impl<T: Kind> Ticket<T> {
    const fn new(data: T) -> Self {
        Self {
            signal: T::Signal::NEW,
            data,
            is_in_queue: Latched::new(false),
            key: Latched::new(0),
            behind: Latched::new(NonNull::dangling()),
            ahead: Latched::new(NonNull::dangling()),
            branches: Branches::new(),
        }
    }
}

impl<T: Kind<Signal = Signal>> Ticket<T> {
    /// Wakes the owner of a ticket that is in no queue, and may free it at once.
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

impl<T: Kind> Link<T> {
    fn take(&self) -> Option<NonNull<Ticket<T>>> {
        self.get().inspect(|_| self.set(None))
    }
}

/// Any number of queues behind one latch.
#[repr(C)] // Keeps the heads in the cache line of the latch.
pub(crate) struct Queues<T: Kind> {
    latch: Latch,
    heads: Branches<T>,
    state: UnsafeCell<Lazy<T::State>>,
}

/// An `Option` whose `None` is all zeroes, so that a table of them takes no room in the binary.
#[repr(u8)]
enum Lazy<T> {
    Unset = 0,
    Set(T),
}

impl<T: Default> Lazy<T> {
    fn get(&mut self) -> &mut T {
        loop {
            match self {
                Self::Unset => *self = Self::Set(T::default()),
                Self::Set(value) => return value,
            }
        }
    }
}

// SAFETY: the latch guards the links and the state, and other threads get only `&T`.
unsafe impl<T: Kind> Sync for Queues<T> {}

impl<T: Kind> Queues<T> {
    pub(crate) const fn new() -> Self {
        Self { latch: Latch::new(), heads: Branches::new(), state: UnsafeCell::new(Lazy::Unset) }
    }

    #[inline]
    fn open(&'static self, key: usize) -> Queue<T> {
        self.latch.acquire();
        Queue { queues: self, key, wakes: Default::default() }
    }
}

/// Makes a type a [`Kind`], with a table of queues of its own.
macro_rules! queues {
    ($kind:ty, woken by $signal:ty) => {
        $crate::ticket::queues!($kind, woken by $signal, beside ());
    };
    ($kind:ty, woken by $signal:ty, beside $state:ty) => {
        impl $crate::ticket::Kind for $kind {
            type Signal = $signal;
            type State = $state;

            fn queues_at(address: usize) -> &'static $crate::ticket::Queues<Self> {
                use $crate::ticket::Queues;
                $crate::sys::address_table!(fn table() -> Queues<$kind> = Queues::new());
                table(address)
            }
        }
    };
}
pub(crate) use queues;

/// Exclusive access to the queue for one key. Keep it briefly, and run no user
/// code meanwhile.
pub(crate) struct Queue<T: Kind> {
    queues: &'static Queues<T>,
    key: usize,
    /// Dropped, and so made, after `drop` has released the latch.
    wakes: [Cell<Option<<T::Signal as Waking>::Wake>>; 2],
}

impl<T: Kind> Drop for Queue<T> {
    fn drop(&mut self) {
        self.queues.latch.release();
    }
}

impl<T: Kind> Queue<T> {
    /// Takes the latch, which starves nobody, and opens the queue for `key`.
    #[inline]
    pub(crate) fn open(key: usize) -> Self {
        T::queues_at(key).open(key)
    }

    /// Opens the queue whose key is the address of `owner`.
    #[inline]
    pub(crate) fn of<O>(owner: &O) -> Self {
        Self::open(core::ptr::from_ref(owner).addr())
    }

    /// The state that all queues behind this latch share.
    pub(crate) fn with_state<R>(&mut self, action: impl FnOnce(&mut T::State) -> R) -> R {
        // SAFETY: we hold the latch, and `&mut self` rules out a nested call.
        self.queues.state.with_mut(|state| action(unsafe { &mut *state }.get()))
    }

    /// Works on the queue for another `key` behind the same latch.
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
            // SAFETY: it is in the queue (invariant 2).
            behind.map(|ticket| unsafe { ticket.as_ref() })
        })
    }

    pub(crate) fn is_head(&self, ticket: &Ticket<T>) -> bool {
        self.link_to_head().get() == Some(ticket.into())
    }

    /// Puts another thread's `ticket` at the back, and returns whether that made it the head.
    ///
    /// # Safety
    ///
    /// `ticket` is in no queue, and stays alive and in place until it is removed.
    pub(crate) unsafe fn push(&mut self, ticket: NonNull<Ticket<T>>) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.insert(ticket, |_| false) }
    }

    /// Like [`push`](Self::push), but moves it up past the tickets that it `precedes`.
    ///
    /// # Safety
    ///
    /// As for `push`.
    unsafe fn insert(&mut self, ticket: NonNull<Ticket<T>>, precedes: impl Fn(&T) -> bool) -> bool {
        let link = self.link_to_head();
        // SAFETY: the caller's promise, and invariant 2 for the other tickets.
        unsafe {
            let new = ticket.as_ref();
            new.key.set(self.key);
            new.is_in_queue.set(true);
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
    /// `ticket` is in this queue.
    unsafe fn remove(&mut self, ticket: &Ticket<T>) -> bool {
        let (link, behind) = (self.link_to_head(), ticket.behind.get());
        let was_head = link.get() == Some(ticket.into());
        ticket.is_in_queue.set(false);
        // SAFETY: it is in the queue, and so are its neighbours (invariant 2).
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
        // SAFETY: the head is in this queue (invariant 2).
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

    /// Wakes the owner of `ticket`. The system call or the call of a waker is put off
    /// until the queue is closed or two more tickets are woken.
    pub(crate) fn wake(&self, ticket: &Ticket<T>) {
        // SAFETY: we hold the latch.
        if let Some(wake) = unsafe { ticket.signal.begin_wake() } {
            self.wakes[1].set(self.wakes[0].replace(Some(wake)));
        }
    }
}
