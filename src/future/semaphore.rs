//! The permits themselves, for users to count with.

use core::fmt;
use std::sync::Arc;

use super::acquire::{Acquire, Acquired};
use super::error::{AcquireError, TryAcquireError};
use super::held::{HasPermits, Held};
use super::protocol::Permits;
use super::word::{MOST_DEBT, Refusal};
use crate::tuned::{Adaptive, Policy};

/// A count of permits that tasks take and give back.
///
/// A request for many permits is not starved by requests for few. See the [module](super)
/// for the order, and for what dropping a future does.
///
/// ```
/// use breakstep::future::{AcquireError, Semaphore};
///
/// /// At most 64 KiB of uploads are in flight.
/// static KIBIBYTES: Semaphore = Semaphore::new(64);
///
/// async fn upload(kibibytes: u32) -> Result<(), AcquireError> {
///     let _in_flight = KIBIBYTES.acquire_many(kibibytes).await?;
///     assert_eq!(KIBIBYTES.available_permits(), 64 - kibibytes as usize);
///     Ok(())
/// }
///
/// assert!(smol::block_on(upload(16)).is_ok());
/// KIBIBYTES.close();
/// assert!(smol::block_on(upload(16)).is_err());
/// ```
pub struct Semaphore(Permits);

impl HasPermits for Semaphore {
    #[inline]
    fn permits(&self) -> &Permits {
        &self.0
    }
}

impl Semaphore {
    /// The most permits that can be free at once: 2⁴⁵ − 1, or 2²⁹ − 1 on a 32-bit target.
    ///
    /// Dropping permits that would make more destroys them and panics, unless the thread is
    /// panicking already.
    pub const MAX_PERMITS: usize = Permits::MOST;

    /// A semaphore with `permits` free permits.
    ///
    /// # Panics
    ///
    /// If that is more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[must_use]
    pub const fn new(permits: usize) -> Self {
        Self::with_policy::<Adaptive>(permits)
    }

    /// The same as [`new`](Self::new), by tokio's name for it.
    #[must_use]
    pub const fn const_new(permits: usize) -> Self {
        Self::new(permits)
    }

    /// Like [`new`](Self::new), with an [order](super#order) that is bounded by `P`.
    #[must_use]
    pub const fn with_policy<P: Policy>(permits: usize) -> Self {
        Self(Permits::new::<P>(permits))
    }

    /// How many permits are free. As in tokio, that is none while a request is waiting.
    pub fn available_permits(&self) -> usize {
        self.0.spare()
    }

    /// Adds new permits.
    ///
    /// # Panics
    ///
    /// If more than [`MAX_PERMITS`](Self::MAX_PERMITS) would be free. Then it adds none.
    pub fn add_permits(&self, permits: usize) {
        assert!(self.0.add(permits as u64), "adding {permits} permits would exceed MAX_PERMITS");
    }

    /// Destroys up to `permits` of the free permits, and returns how many. While a request waits,
    /// the free permits are kept for it, and this destroys none.
    pub fn forget_permits(&self, permits: usize) -> usize {
        self.0.forget(permits as u64) as usize
    }

    /// Destroys `permits` without waiting: the free ones now, and the rest as they come back or are
    /// added. Until then no waiter gets any. It undoes [`add_permits`](Self::add_permits).
    ///
    /// ```
    /// let connections = breakstep::future::Semaphore::new(8);
    /// let in_use = connections.try_acquire_many(6).unwrap();
    /// connections.shrink(5);
    /// assert_eq!(connections.available_permits(), 0);
    /// drop(in_use);
    /// assert_eq!(connections.available_permits(), 3);
    /// ```
    ///
    /// # Panics
    ///
    /// If more than 2³⁹ would be left to destroy. Then it destroys none.
    pub fn shrink(&self, permits: usize) {
        let has_room = self.0.shrink(permits as u64);
        assert!(has_room, "shrinking by {permits} would leave over {MOST_DEBT} permits to destroy");
    }

    /// Fails every request that has not returned, and every later one. Permits that are out stay valid.
    pub fn close(&self) {
        self.0.close();
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

/// Implements each way to ask for permits, and the permit that it gives.
macro_rules! requests {
    (
        $(#[$doc:meta])*
        $permit:ident$(<$life:lifetime>)? of $lock:ty,
        by $acquire:ident, $acquire_many:ident, $try:ident, $try_many:ident,
        $blocking:ident, $blocking_many:ident
    ) => {
        $(#[$doc])*
        #[must_use = "the permits go back at once if this is unused"]
        #[clippy::has_significant_drop]
        pub struct $permit$(<$life>)?(Held<$lock>);

        #[allow(clippy::needless_arbitrary_self_type, reason = "one form takes an `Arc`")]
        impl Semaphore {
            /// Waits for one permit.
            ///
            /// # Errors
            ///
            /// The semaphore is closed.
            #[inline]
            #[track_caller]
            pub fn $acquire$(<$life>)?(
                self: $lock,
            ) -> Acquire<$permit$(<$life>)?> {
                self.$acquire_many(1)
            }

            /// Waits until it can take `permits` at once.
            ///
            /// # Errors
            ///
            /// The semaphore is closed.
            #[inline]
            #[track_caller]
            pub fn $acquire_many$(<$life>)?(
                self: $lock,
                permits: u32,
            ) -> Acquire<$permit$(<$life>)?> {
                Acquire::new(self, permits)
            }

            /// Takes one permit if that needs no waiting.
            ///
            /// # Errors
            ///
            /// The semaphore is closed, or has no permit to spare.
            #[inline]
            pub fn $try$(<$life>)?(self: $lock) -> Result<$permit$(<$life>)?, TryAcquireError> {
                self.$try_many(1)
            }

            /// Takes `permits` if that needs no waiting.
            ///
            /// # Errors
            ///
            /// The semaphore is closed, or has too few to spare.
            #[inline]
            pub fn $try_many$(<$life>)?(
                self: $lock,
                permits: u32,
            ) -> Result<$permit$(<$life>)?, TryAcquireError> {
                Held::try_acquire(self, permits).map($permit).map_err(|refusal| match refusal {
                    Refusal::Closed => TryAcquireError::Closed,
                    Refusal::TooFew | Refusal::Reserved => TryAcquireError::NoPermits,
                })
            }

            /// Waits for one permit by [blocking the thread](super#threads).
            /// For a timeout, see [`Acquire::block_for`].
            ///
            /// # Errors
            ///
            /// The semaphore is closed.
            #[inline]
            #[track_caller]
            pub fn $blocking$(<$life>)?(self: $lock) -> Result<$permit$(<$life>)?, AcquireError> {
                self.$blocking_many(1)
            }

            /// Waits for `permits` by [blocking the thread](super#threads).
            /// For a timeout, see [`Acquire::block_for`].
            ///
            /// # Errors
            ///
            /// The semaphore is closed.
            #[inline]
            #[track_caller]
            pub fn $blocking_many$(<$life>)?(
                self: $lock,
                permits: u32,
            ) -> Result<$permit$(<$life>)?, AcquireError> {
                self.$acquire_many(permits).block()
            }
        }

        impl$(<$life>)? Acquired for $permit$(<$life>)? {
            type Lock = $lock;
            type Output = Result<Self, AcquireError>;

            #[inline]
            fn finish(held: Result<Held<$lock>, AcquireError>) -> Self::Output {
                held.map(Self)
            }
        }

        impl$(<$life>)? $permit$(<$life>)? {
            /// How many permits this holds.
            pub fn num_permits(&self) -> usize {
                self.0.count
            }

            /// Destroys the permits instead of giving them back.
            pub fn forget(mut self) {
                self.0.count = 0;
            }

            /// Takes over the permits of `other`.
            ///
            /// # Panics
            ///
            /// If they are of another semaphore, or would make more than
            /// [`MAX_PERMITS`](Semaphore::MAX_PERMITS).
            #[track_caller]
            pub fn merge(&mut self, other: Self) {
                let is_ours = core::ptr::eq(self.0.lock.permits(), other.0.lock.permits());
                assert!(is_ours, "permits of different semaphores cannot be merged");
                let count = self.0.count + other.0.count;
                assert!(count <= Semaphore::MAX_PERMITS, "merging would exceed MAX_PERMITS");
                self.0.count = count;
                other.forget();
            }

            /// Splits `permits` off, unless this holds fewer.
            pub fn split(&mut self, permits: usize) -> Option<Self> {
                self.0.count = self.0.count.checked_sub(permits)?;
                Some(Self(Held { lock: Clone::clone(&self.0.lock), count: permits }))
            }
        }

        impl$(<$life>)? fmt::Debug for $permit$(<$life>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($permit)).field("permits", &self.0.count).finish()
            }
        }
    };
}

requests! {
    /// Permits that go back to their [`Semaphore`] when dropped.
    SemaphorePermit<'a> of &'a Semaphore,
    by acquire, acquire_many, try_acquire, try_acquire_many,
    blocking_acquire, blocking_acquire_many
}

requests! {
    /// Permits that keep the `Arc` of their [`Semaphore`], and go back to it when dropped.
    OwnedSemaphorePermit of Arc<Semaphore>,
    by acquire_owned, acquire_many_owned, try_acquire_owned, try_acquire_many_owned,
    blocking_acquire_owned, blocking_acquire_many_owned
}

impl<'a> SemaphorePermit<'a> {
    /// The semaphore that these permits are of.
    pub fn semaphore(&self) -> &'a Semaphore {
        self.0.lock
    }
}

impl OwnedSemaphorePermit {
    /// The semaphore that these permits are of.
    pub fn semaphore(&self) -> &Arc<Semaphore> {
        &self.0.lock
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("permits", &self.available_permits())
            .field("tickets", &self.0.count_tickets())
            .field("closed", &self.is_closed())
            .finish()
    }
}
