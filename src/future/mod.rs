//! Locks for async tasks: a [`Mutex`] with its [`Condvar`], a [`RwLock`] and a [`Semaphore`].
//!
//! They have the methods of `tokio::sync`'s, and work on any executor. They need no timer and
//! no thread, and neither locking nor waiting allocates. Off Linux, a thread that has to sleep may.
//!
//! # Order
//!
//! **By default this is not tokio's strict order.** A task that finds the lock taken retries
//! for up to 4 µs, and then joins a queue. Those in the queue are served in order. But until
//! the executor polls the first of them, tasks that are already running may overtake it, so
//! that the lock does not stand idle. A writer or a large request that is waiting for holders
//! is overtaken only while one of those has been woken and not yet polled. A lock's first waiter
//! is not overtaken at all.
//!
//! The first waiter is overtaken [`Policy::OVERTAKES`](crate::tuned::Policy::OVERTAKES) times
//! at most, so nobody starves. Within that bound, the lock measures its sections and allows as
//! many as let it serve the whole queue in about a millisecond. With long sections that is three,
//! and a waiter that is polled while an overtaker holds the lock gets it next.
//! These locks use no other constant of the policy.
//!
//! The policy [`Fifo`](crate::tuned::Fifo) gives tokio's order:
//!
//! ```
//! use breakstep::{future::Mutex, tuned::Fifo};
//!
//! static ORDERS: Mutex<Vec<u64>> = Mutex::with_policy::<Fifo>(Vec::new());
//! ```
//!
//! # Yielding
//!
//! A task that makes request after request without waiting yields once in 256 of them. So a
//! loop on a free lock does not stop timers and other tasks, on any executor. That count is apart
//! from tokio's budget. A poll with `Waker::noop`, or with the no-op waker of `now_or_never`,
//! never yields. With any other waker, use a `try_` method for a single attempt.
//!
//! # Dropping a future
//!
//! A future does nothing until it is polled. Dropping it gives up its place in the queue and
//! any permits that it had been given, and the next waiter goes on.
//!
//! A future that is woken but never polled again, because it is leaked or is kept aside by a
//! `select!`, counts as holding what it asked for until it is dropped. The same is true in tokio.
//!
//! # Threads
//!
//! The `blocking_` methods let a thread wait in the same queue as the tasks. Do not call them
//! from a task, because the holder may need that task's thread to go on. Unlike tokio's, they
//! cannot detect this mistake. For a timeout, call [`Acquire::block_for`] on a lock's future.

mod acquire;
mod condvar;
mod error;
mod guard;
mod held;
mod methods;
mod mutex;
mod protocol;
mod rwlock;
mod rwlock_guards;
mod semaphore;
mod tactics;
mod upgradable;
mod waiting;
mod word;

pub use acquire::Acquire;
pub use condvar::Condvar;
pub use error::{AcquireError, TryAcquireError, TryLockError};
pub use mutex::{MappedMutexGuard, Mutex, MutexGuard, OwnedMappedMutexGuard, OwnedMutexGuard};
pub use rwlock::RwLock;
pub use rwlock_guards::*;
pub use semaphore::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
pub use upgradable::{OwnedRwLockUpgradableReadGuard, RwLockUpgradableReadGuard};
#[cfg(feature = "retry")]
pub(crate) use {held::Held, protocol::Permits};
