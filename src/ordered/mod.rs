//! Several locks in any order, with ties broken by age.
//!
//! A transaction locks what it needs as it goes. If that could deadlock, the younger
//! party *restarts*: its locks are released and its closure runs again. It keeps its
//! age, so in time it is the oldest, and the oldest always wins. There is no
//! deadlock, livelock or starvation, as long as every thread gets to run.
//!
//! **Nothing is rolled back.** So lock first and write after: a lock gives only
//! shared access until [`Transaction::commit`], after which there are no more locks
//! and no restart. Any other effect of the closure before then may happen again.
//!
//! ```
//! use breakstep::ordered::{self, Mutex};
//!
//! fn transfer(from: &Mutex<u64>, to: &Mutex<u64>, amount: u64) -> Result<bool, ordered::Error> {
//!     ordered::run(|transaction| {
//!         let from = transaction.lock(from)?;
//!         if *from < amount {
//!             return Ok(false);
//!         }
//!         let to = transaction.lock(to)?;
//!         let commit = transaction.commit();
//!         *commit.write(from) -= amount;
//!         *commit.write(to) += amount;
//!         Ok(true)
//!     })
//! }
//!
//! let (alice, bob) = (Mutex::new(10), Mutex::new(10));
//! std::thread::scope(|scope| {
//!     scope.spawn(|| transfer(&alice, &bob, 3));
//!     scope.spawn(|| transfer(&bob, &alice, 5));
//! });
//! assert_eq!(transfer(&bob, &bob, 1), Err(ordered::Error::LockedTwice));
//! assert_eq!([alice.into_inner(), bob.into_inner()], [12, 8]);
//! ```
//!
//! Every lock is held until the closure ends, and so must outlive the call of
//! [`run`]. In a linked structure, link by index or by reference into an arena.

mod protocol;
mod transaction;

use core::fmt;
use core::marker::PhantomData;
use core::ptr::NonNull;

#[allow(unused_imports, reason = "the models need fewer free restarts")]
pub(crate) use transaction::run_with_patience;
pub use transaction::{Abort, Commit, Error, Locked, Transaction, run};

use crate::sys::UnsafeCell;
use crate::ticket::Latched;

/// Who restarts when a transaction that holds locks meets another. One transaction
/// takes locks of one rule only.
pub trait Rule: sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        const WOUNDS: bool;
    }
}

/// An older transaction *wounds* a younger owner, which restarts rather than wait
/// for another lock. A younger one waits. This restarts less, and is the default.
#[derive(Debug)]
pub struct WoundWait;

/// An older transaction waits for a younger owner. A younger one *dies*, which is
/// to say restarts. Nobody is disturbed by another.
#[derive(Debug)]
pub struct WaitDie;

impl Rule for WoundWait {}
impl Rule for WaitDie {}

impl sealed::Sealed for WoundWait {
    const WOUNDS: bool = true;
}

impl sealed::Sealed for WaitDie {
    const WOUNDS: bool = false;
}

/// Data that a [`Transaction`] can lock. A panic does not poison it. The
/// [limits of `Mutex`](crate::Mutex#limits) apply too.
pub struct Mutex<T, R = WoundWait> {
    entry: Entry,
    data: UnsafeCell<T>,
    rule: PhantomData<R>,
}

/// A lock, and a link in its owner's list of locks.
struct Entry {
    lock: protocol::Lock,
    /// The lock itself guards this.
    locked_before: Latched<Option<NonNull<Entry>>>,
}

// SAFETY: the lock lends the data, and the link, to one thread at a time.
unsafe impl<T: Send, R> Sync for Mutex<T, R> {}
// SAFETY: the link means nothing once the lock is free, as it is when it can move.
unsafe impl<T: Send, R> Send for Mutex<T, R> {}

impl<T> Mutex<T> {
    /// Wraps `data`, under [`WoundWait`].
    pub const fn new(data: T) -> Self {
        Self::with_rule(data, WoundWait)
    }
}

impl<T, R: Rule> Mutex<T, R> {
    /// Wraps `data`, under [`WoundWait`] or [`WaitDie`].
    pub const fn with_rule(data: T, rule: R) -> Self {
        core::mem::forget(rule);
        let entry = Entry { lock: protocol::Lock::new(), locked_before: Latched::new(None) };
        Self { entry, data: UnsafeCell::new(data), rule: PhantomData }
    }

    /// The data, which nobody else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        // SAFETY: `&mut self` is exclusive.
        self.data.with_mut(|data| unsafe { &mut *data })
    }

    /// Unwraps the data.
    pub fn into_inner(self) -> T {
        self.data.into_inner()
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T, R> fmt::Debug for Mutex<T, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").field("locked", &!self.entry.lock.is_free()).finish_non_exhaustive()
    }
}
