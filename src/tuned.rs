//! Locks with other bounds, chosen by a [`Policy`].
//!
//! ```
//! use breakstep::tuned::{Barging, Mutex};
//!
//! let counter = Mutex::<_, Barging>::new(0);
//! *counter.lock() += 1;
//! assert_eq!(counter.into_inner(), 1);
//! ```

pub use crate::condvar::RawCondvar;
pub use crate::mutex::{Adaptive, Barging, Fifo, Policy, RawMutex};

/// A [`Mutex`](crate::Mutex) with the bounds of `P`.
pub type Mutex<T, P> = lock_api::Mutex<RawMutex<P>, T>;

/// Unlocks a tuned [`Mutex`] when dropped.
pub type MutexGuard<'a, T, P> = lock_api::MutexGuard<'a, RawMutex<P>, T>;

/// A [`Condvar`](crate::Condvar) for mutexes with the bounds of `P`.
pub type Condvar<P> = lock_api::Condvar<RawCondvar<P>>;
