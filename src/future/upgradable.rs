//! Shared access that can become exclusive.
//!
//! An upgradable reader first takes the lock's *gate*, so there is only one at a time, and others
//! wait where they hold up no plain reader. Then it takes a reader's one permit, which keeps writers
//! out. To upgrade, it asks for all the rest from the front of the queue.

use core::fmt;
use core::ops::Deref;
use std::sync::Arc;

use super::acquire::Acquire;
use super::error::TryLockError;
use super::held::{HasPermits, Held};
use super::protocol::Permits;
use super::rwlock::RwLock;
use super::rwlock_guards::{
    OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLockReadGuard, RwLockWriteGuard,
};

/// Leads from a lock to its gate.
struct Gate<L>(L);

macro_rules! upgradable {
    (
        $(#[$doc:meta])*
        $guard:ident$(<$life:lifetime>)? of $lock:ty, to $read:ident or $write:ident,
        by $wait:ident, $try:ident, $block:ident
    ) => {
        $(#[$doc])*
        #[must_use = "the lock is released at once if the guard is unused"]
        #[clippy::has_significant_drop]
        pub struct $guard<$($life,)? T: ?Sized> {
            read: Held<$lock>,
            _gate: Held<Gate<$lock>>,
        }

        impl<$($life,)? T: ?Sized> Deref for Gate<$lock> {
            type Target = Permits;

            fn deref(&self) -> &Permits {
                &self.0.gate
            }
        }

        #[allow(clippy::needless_arbitrary_self_type, reason = "one form takes an `Arc`")]
        impl<T: ?Sized> RwLock<T> {
            /// Waits for shared access that can become exclusive. One task has that at a time,
            /// beside any number of plain readers.
            #[track_caller]
            pub fn $wait$(<$life>)?(self: $lock) -> impl Future<Output = $guard<$($life,)? T>> {
                let gate = Acquire::<Held<_>>::new(Gate(Clone::clone(&self)), 1);
                let read = Acquire::<Held<_>>::new(self, 1);
                async { $guard { _gate: gate.await, read: read.await } }
            }

            /// Takes shared access that can become exclusive, if that needs no waiting.
            ///
            /// # Errors
            ///
            /// A writer or another upgradable reader holds the lock, or it is reserved for a waiter.
            pub fn $try$(<$life>)?(self: $lock) -> Result<$guard<$($life,)? T>, TryLockError> {
                let _gate = Held::try_lock(Gate(Clone::clone(&self)), 1)?;
                Ok($guard { _gate, read: Held::try_lock(self, 1)? })
            }

            /// Waits for shared access that can become exclusive, by [blocking the thread](super#threads).
            #[track_caller]
            pub fn $block$(<$life>)?(self: $lock) -> $guard<$($life,)? T> {
                let _gate = Acquire::<Held<_>>::new(Gate(Clone::clone(&self)), 1).block();
                $guard { _gate, read: Acquire::<Held<_>>::new(self, 1).block() }
            }
        }

        impl<$($life,)? T: ?Sized> $guard<$($life,)? T> {
            /// Keeps new readers out, waits for the others to leave, and gives exclusive access. No
            /// writer gets in between. Dropping the future gives up the shared access too.
            #[track_caller]
            pub fn upgrade(this: Self) -> impl Future<Output = $write<$($life,)? T>> {
                let request = this.request_rest();
                async { let rest = request.await; this.join(rest) }
            }

            /// Like [`upgrade`](Self::upgrade), by [blocking the thread](super#threads).
            #[track_caller]
            pub fn blocking_upgrade(this: Self) -> $write<$($life,)? T> {
                let rest = this.request_rest().block();
                this.join(rest)
            }

            /// Upgrades if there is no other reader.
            ///
            /// # Errors
            ///
            /// Returns the guard if there is one.
            pub fn try_upgrade(this: Self) -> Result<$write<$($life,)? T>, Self> {
                let (lock, count) = (Clone::clone(&this.read.lock), this.read.lock.most_readers - 1);
                match lock.permits().try_upgrade(count) {
                    true => Ok(this.join(Held { lock, count: count as usize })),
                    false => Err(this),
                }
            }

            /// Keeps plain shared access, and lets the next upgradable reader in.
            pub fn downgrade(this: Self) -> $read<$($life,)? T> {
                $read::new(this.read)
            }

            #[track_caller]
            fn request_rest(&self) -> Acquire<Held<$lock>> {
                Acquire::upgrade(Clone::clone(&self.read.lock), self.read.lock.most_readers - 1)
            }

            fn join(mut self, mut rest: Held<$lock>) -> $write<$($life,)? T> {
                self.read.count += core::mem::take(&mut rest.count);
                $write::new(self.read)
            }
        }

        impl<$($life,)? T: ?Sized> Deref for $guard<$($life,)? T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: we hold a reader's permit.
                unsafe { &*self.read.lock.data.get() }
            }
        }

        impl<$($life,)? T: ?Sized + fmt::Debug> fmt::Debug for $guard<$($life,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<$($life,)? T: ?Sized + fmt::Display> fmt::Display for $guard<$($life,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}

upgradable! {
    /// Shared access to a [`RwLock`] that can become exclusive, with no writer in between.
    ///
    /// ```
    /// use breakstep::future::{RwLock, RwLockUpgradableReadGuard};
    ///
    /// let names = RwLock::new(Vec::new());
    /// smol::block_on(async {
    ///     let seen = names.upgradable_read().await;
    ///     if !seen.contains(&"ada") {
    ///         RwLockUpgradableReadGuard::upgrade(seen).await.push("ada");
    ///     }
    ///     assert_eq!(*names.read().await, ["ada"]);
    /// });
    /// ```
    RwLockUpgradableReadGuard<'a> of &'a RwLock<T>, to RwLockReadGuard or RwLockWriteGuard,
    by upgradable_read, try_upgradable_read, blocking_upgradable_read
}

upgradable! {
    /// A [`RwLockUpgradableReadGuard`] for a lock in an `Arc`.
    OwnedRwLockUpgradableReadGuard of Arc<RwLock<T>>, to OwnedRwLockReadGuard or OwnedRwLockWriteGuard,
    by upgradable_read_owned, try_upgradable_read_owned, blocking_upgradable_read_owned
}
