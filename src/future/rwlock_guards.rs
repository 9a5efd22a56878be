//! The guards of the [`RwLock`].

use core::convert::identity;
use core::ptr::NonNull;
use std::sync::Arc;

use super::acquire::acquired;
use super::guard::{Exclusive, Shared, SharedInvariant, address, guard};
use super::held::Held;
use super::protocol::Permits;
use super::rwlock::RwLock;

guard! {
    /// Gives up shared access to a [`RwLock`] when dropped.
    struct RwLockReadGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a Permits, data: Shared<T> }
    maps [] with [F, Part: ?Sized] to RwLockReadGuard['a] by identity
}

guard! {
    /// Gives up exclusive access to a [`RwLock`] when dropped.
    struct RwLockWriteGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a RwLock<T>, data: Exclusive<T> }
    maps [mut] with [F, Part: ?Sized] to RwLockMappedWriteGuard['a] by Held::erase
}

guard! {
    /// A [`RwLockWriteGuard`] for a part of the data. It cannot be downgraded, because the
    /// part may allow changes through a shared reference.
    struct RwLockMappedWriteGuard['a, T: ?Sized + 'a] for ['a, T: ?Sized] ['a, T]
    { held: &'a Permits, data: Exclusive<T> }
    maps [mut] with [F, Part: ?Sized] to RwLockMappedWriteGuard['a] by identity
}

guard! {
    /// Gives up shared access to a [`RwLock`] in an `Arc` when dropped. `U` is the data, or a
    /// part of it.
    struct OwnedRwLockReadGuard[T: ?Sized, U: ?Sized = T] for [T: ?Sized, U: ?Sized] [T, U]
    { held: Arc<RwLock<T>>, data: SharedInvariant<U> }
    maps [] with [F, Part: ?Sized] to OwnedRwLockReadGuard[T] by identity, if 'static
}

guard! {
    /// Gives up exclusive access to a [`RwLock`] in an `Arc` when dropped.
    struct OwnedRwLockWriteGuard[T: ?Sized] for [T: ?Sized] [T]
    { held: Arc<RwLock<T>>, data: Exclusive<T> }
    maps [mut] with [F, Part: ?Sized] to OwnedRwLockMappedWriteGuard[T] by identity
}

guard! {
    /// An [`OwnedRwLockWriteGuard`] for a part `U` of the data.
    struct OwnedRwLockMappedWriteGuard[T: ?Sized, U: ?Sized = T] for [T: ?Sized, U: ?Sized] [T, U]
    { held: Arc<RwLock<T>>, data: Exclusive<U> }
    maps [mut] with [F, Part: ?Sized] to OwnedRwLockMappedWriteGuard[T] by identity, if 'static
}

/// Implements the ways from a write guard to the others.
macro_rules! conversions {
    ($write:ident[$($generics:tt)*] to $read:ident, $mapped:ident[$kept:tt] by $convert:expr) => {
        impl<$($generics)*: ?Sized> $write<$($generics)*> {
            /// Turns this into a mapped guard for all of the data.
            pub fn into_mapped(this: Self) -> $mapped<$kept, T> {
                Self::map(this, |data| data)
            }

            /// Keeps shared access only. No writer gets in between.
            pub fn downgrade(self) -> $read<$kept, T> {
                Self::downgrade_map(self, |data| data)
            }

            /// Downgrades to a part of the data, which `part` picks before any reader gets in.
            pub fn downgrade_map<F, Part: ?Sized>(this: Self, part: F) -> $read<$kept, Part>
            where
                F: FnOnce(&T) -> &Part,
            {
                let data = NonNull::from(part(&this)).into();
                $read { held: $convert(this.held.keep_one()), data }
            }

            /// Downgrades to a part of the data, if there is one.
            ///
            /// # Errors
            ///
            /// Returns the write guard if `part` returns `None`.
            pub fn try_downgrade_map<F, Part: ?Sized>(
                this: Self,
                part: F,
            ) -> Result<$read<$kept, Part>, Self>
            where
                F: FnOnce(&T) -> Option<&Part>,
            {
                match part(&this).map(NonNull::from) {
                    Some(data) => Ok($read { held: $convert(this.held.keep_one()), data: data.into() }),
                    None => Err(this),
                }
            }
        }
    };
}

conversions!(RwLockWriteGuard['a, T] to RwLockReadGuard, RwLockMappedWriteGuard['a] by Held::erase);
conversions!(OwnedRwLockWriteGuard[T] to OwnedRwLockReadGuard, OwnedRwLockMappedWriteGuard[T] by identity);

acquired!(['a, T: ?Sized] RwLockReadGuard<'a, T>, from &'a RwLock<T>, by Self::new);
acquired!(['a, T: ?Sized] RwLockWriteGuard<'a, T>, from &'a RwLock<T>, by Self::new);
acquired!([T: ?Sized] OwnedRwLockReadGuard<T>, from Arc<RwLock<T>>, by Self::new);
acquired!([T: ?Sized] OwnedRwLockWriteGuard<T>, from Arc<RwLock<T>>, by Self::new);

impl<'a, T: ?Sized> RwLockReadGuard<'a, T> {
    #[inline]
    pub(super) fn new(held: Held<&'a RwLock<T>>) -> Self {
        Self { data: address(&held.lock.data).into(), held: held.erase() }
    }
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    #[inline]
    pub(super) fn new(held: Held<&'a RwLock<T>>) -> Self {
        Self { data: address(&held.lock.data).into(), held }
    }
}

impl<T: ?Sized> OwnedRwLockReadGuard<T> {
    #[inline]
    pub(super) fn new(held: Held<Arc<RwLock<T>>>) -> Self {
        Self { data: address(&held.lock.data).into(), held }
    }
}

impl<T: ?Sized, U: ?Sized> OwnedRwLockReadGuard<T, U> {
    /// The lock that this guard is for.
    pub fn rwlock(this: &Self) -> &Arc<RwLock<T>> {
        &this.held.lock
    }
}

impl<T: ?Sized> OwnedRwLockWriteGuard<T> {
    #[inline]
    pub(super) fn new(held: Held<Arc<RwLock<T>>>) -> Self {
        Self { data: address(&held.lock.data).into(), held }
    }

    /// The lock that this guard is for.
    pub fn rwlock(this: &Self) -> &Arc<RwLock<T>> {
        &this.held.lock
    }
}

impl<T: ?Sized, U: ?Sized> OwnedRwLockMappedWriteGuard<T, U> {
    /// The lock that this guard is for.
    pub fn rwlock(this: &Self) -> &Arc<RwLock<T>> {
        &this.held.lock
    }
}
