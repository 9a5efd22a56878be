//! Transactions: when to restart, and releasing everything when they end.
//!
//! Sleeping with locks held makes others sleep behind it, so the first few times
//! that a transaction would have to, it restarts of its own accord. After that the
//! rule decides.

use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::mem::DropGuard;
use core::ops::Deref;
use core::pin::Pin;
use core::ptr::NonNull;

use super::protocol::{Contender, Stance};
use super::{Entry, Mutex, Rule};
use crate::stats::{Caller, Kind};
use crate::sys::atomic::Ordering::Relaxed;
use crate::ticket::Place;
use crate::wait::{self, Awaited, Spin};
use crate::{Backoff, sys};

/// Restarts that a transaction makes of its own accord. It is also how often a
/// waiter lets itself be woken in vain.
const PATIENCE: u32 = sys::for_speed(8) as u32;
/// How long a transaction that holds nothing spins for a lock before it queues.
const SPIN_NANOS: u64 = 1_000;

sys::thread_local! {
    static IS_IN_TRANSACTION: Cell<bool> = const { Cell::new(false) };
}

/// Runs `body` until it ends without having to restart, and returns its result.
/// Its locks are released whenever it returns or panics.
///
/// Pass the error of [`Transaction::lock`] on with `?`. See the [module](super).
///
/// # Errors
///
/// If `body` locks one mutex twice, or if this thread is already in a transaction.
#[inline]
#[track_caller]
pub fn run<'env, R: Rule, T>(
    body: impl for<'t> FnMut(Transaction<'t, 'env, R>) -> Result<T, Abort<'t>>,
) -> Result<T, Error> {
    run_with_patience(PATIENCE, body)
}

#[inline]
#[track_caller]
pub(crate) fn run_with_patience<'env, R: Rule, T>(
    patience: u32,
    mut body: impl for<'t> FnMut(Transaction<'t, 'env, R>) -> Result<T, Abort<'t>>,
) -> Result<T, Error> {
    // The outer transaction could not restart while the inner one waited.
    if IS_IN_TRANSACTION.get() {
        return Err(Error::Nested);
    }
    IS_IN_TRANSACTION.set(true);
    let state = &State {
        me: Place::new(Contender::new()),
        last_locked: Cell::new(None),
        patience,
        restarts: Cell::new(0),
        backoff: Backoff::new(),
        wounds: R::WOUNDS,
    };
    // The state has no drop of its own, whose `&mut` would clash with other threads' use of the ticket.
    let _end = DropGuard::new(state, |state| {
        state.release_all();
        IS_IN_TRANSACTION.set(false);
    });
    loop {
        match body(Transaction { state, brand: PhantomData }) {
            Ok(result) => return Ok(result),
            Err(Abort { lost: None, .. }) => return Err(Error::LockedTwice),
            Err(Abort { lost: Some(entry), .. }) => state.restart(entry, Caller::get()),
        }
    }
}

struct State {
    me: Place<Contender>,
    /// The head of a list through [`Entry::locked_before`].
    last_locked: Cell<Option<NonNull<Entry>>>,
    patience: u32,
    restarts: Cell<u32>,
    backoff: Backoff,
    wounds: bool,
}

impl State {
    #[inline]
    fn acquire<'t>(&self, entry: &'t Entry, caller: Caller) -> Result<(), Abort<'t>> {
        if !entry.lock.try_acquire(&self.me) {
            caller.waits(Kind::Mutex, || self.acquire_contended(entry))?;
        }
        entry.locked_before.set(self.last_locked.replace(Some(entry.into())));
        Ok(())
    }

    #[cold]
    fn acquire_contended<'t>(&self, entry: &'t Entry) -> Result<(), Abort<'t>> {
        let abort = |lost| Err(Abort { lost, brand: PhantomData });
        if entry.lock.is_owned_by(&self.me) {
            return abort(None);
        }
        let holds_locks = self.last_locked.get().is_some();
        if !holds_locks {
            self.backoff.spin();
            let try_acquire = || entry.lock.is_free() && entry.lock.try_acquire(&self.me);
            if Spin::new(Awaited::Unlock, SPIN_NANOS, 0).until(None, try_acquire) {
                return Ok(());
            }
        } else if self.restarts.get() < self.patience {
            return abort(Some(entry));
        }
        // SAFETY: the state never moves, and `run` releases every lock before it is dropped.
        let is_owner = unsafe {
            entry.lock.acquire_in_queue(
                Pin::new_unchecked(&self.me),
                Stance { wounds: self.wounds, holds_locks, patience: self.patience },
            )
        };
        if is_owner { Ok(()) } else { abort(Some(entry)) }
    }

    /// Releases everything, and waits until the lock that we lost is to be had, or
    /// the next try would only lose it again.
    #[cold]
    fn restart(&self, lost: &Entry, caller: Caller) {
        self.release_all();
        // Later losses suggest an owner that is waiting for this CPU.
        if self.restarts.replace(self.restarts.get().saturating_add(1)) < self.patience / 2 {
            self.backoff.spin();
        } else {
            wait::yield_now();
        }
        // This cannot fail, because a transaction that holds nothing is never told to restart.
        let _ = self.acquire(lost, caller);
        self.release_all();
        // Only owners are wounded, and each release came after any wound for it.
        self.me.data.is_wounded.store(false, Relaxed);
    }

    #[inline]
    fn release_all(&self) {
        while let Some(entry) = self.last_locked.get() {
            // SAFETY: the list holds the locks that we own, which outlive `run`.
            unsafe {
                self.last_locked.set(entry.as_ref().locked_before.get());
                entry.as_ref().lock.release(&self.me);
            }
        }
    }
}

/// Ties a value to one try of one transaction.
type Brand<'t> = PhantomData<fn(&'t ()) -> &'t ()>;

/// The locking phase of a transaction. `'t` is this try, and `'env` is a lifetime
/// that outlasts the call of [`run`].
///
/// Writing before the last lock does not compile:
///
/// ```compile_fail,E0382
/// # let (a, b) = (breakstep::ordered::Mutex::new(0), breakstep::ordered::Mutex::new(0));
/// breakstep::ordered::run(|transaction| {
///     let a = transaction.lock(&a)?;
///     *transaction.commit().write(a) += 1;
///     transaction.lock(&b).map(drop)
/// });
/// ```
///
/// Nor does a lock that would not outlive the transaction:
///
/// ```compile_fail,E0597
/// breakstep::ordered::run(|transaction| {
///     let a = breakstep::ordered::Mutex::new(0);
///     transaction.lock(&a).map(drop)
/// });
/// ```
///
/// This does:
///
/// ```
/// # let (a, b) = (breakstep::ordered::Mutex::new(0), breakstep::ordered::Mutex::new(0));
/// breakstep::ordered::run(|transaction| {
///     let a = transaction.lock(&a)?;
///     transaction.lock(&b)?;
///     Ok(*transaction.commit().write(a) += 1)
/// })
/// # .unwrap();
/// ```
pub struct Transaction<'t, 'env: 't, R> {
    state: &'t State,
    /// Invariant in both lifetimes, so that neither can be shortened.
    #[allow(clippy::type_complexity, reason = "it only marks variance")]
    brand: PhantomData<(Brand<'t>, Brand<'env>, R)>,
}

impl<'t, 'env, R: Rule> Transaction<'t, 'env, R> {
    /// Locks `mutex` until the closure ends, waiting if the rule allows.
    ///
    /// # Errors
    ///
    /// If the transaction has to restart, or already holds `mutex`.
    #[inline]
    #[track_caller]
    pub fn lock<T>(&self, mutex: &'env Mutex<T, R>) -> Result<Locked<'t, T>, Abort<'t>> {
        self.state.acquire(&mutex.entry, Caller::get())?;
        // SAFETY: we own the lock for all of `'t`, and can get it only once.
        let data = mutex.data.with_mut(|data| unsafe { &mut *data });
        Ok(Locked { data, brand: PhantomData })
    }

    /// Ends the locking, and with it any chance of a restart.
    #[inline]
    pub fn commit(self) -> Commit<'t> {
        Commit(PhantomData)
    }
}

impl<R> fmt::Debug for Transaction<'_, '_, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

/// Locked data, which can be read now and written after the commit.
#[derive(Debug)]
pub struct Locked<'t, T> {
    data: &'t mut T,
    brand: Brand<'t>,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.data
    }
}

/// Proof that a transaction has all its locks.
#[derive(Debug)]
pub struct Commit<'t>(Brand<'t>);

impl<'t> Commit<'t> {
    /// Opens locked data for writing.
    #[inline]
    pub fn write<T>(&self, locked: Locked<'t, T>) -> &'t mut T {
        locked.data
    }
}

/// Why [`Transaction::lock`] failed. Return it from the closure.
pub struct Abort<'t> {
    /// The lock to restart for, or `None` if it was locked twice.
    lost: Option<&'t Entry>,
    brand: Brand<'t>,
}

impl fmt::Debug for Abort<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.lost.is_some() { "Abort(must restart)" } else { "Abort(locked twice)" })
    }
}

/// A mistake in the use of [`run`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The transaction asked for a mutex that it already held.
    LockedTwice,
    /// The thread was already in a transaction. Pass that one along instead.
    Nested,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LockedTwice => "the transaction locked the same mutex twice",
            Self::Nested => "a transaction was started inside another on the same thread",
        })
    }
}

impl core::error::Error for Error {}
