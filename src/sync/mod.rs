//! `std::sync`, with breakstep's [`Mutex`], [`RwLock`] and [`Condvar`] in place of its own.
//!
//! They have std's stable methods, poisoning, auto traits and error types. Everything else here is
//! std's, so a program switches by replacing `std::sync` with `breakstep::sync`.
//!
//! ```
//! use breakstep::sync::{Arc, Mutex};
//!
//! let total = Arc::new(Mutex::new(0));
//! let theirs = Arc::clone(&total);
//! std::thread::spawn(move || *theirs.lock().unwrap() += 1).join().unwrap();
//! assert_eq!(*total.lock().unwrap(), 1);
//! ```
//!
//! The bounds and limits are those of [`crate::Mutex`], [`crate::RwLock`] and [`crate::Condvar`].
//! In particular, `try_lock` and `try_write` fail while the lock is reserved for a waiter,
//! although no guard exists.

mod condvar;
mod flag;
mod mutex;
mod rwlock;

#[doc(no_inline)]
pub use std::sync::*;

pub use condvar::{Condvar, WaitTimeoutResult};
pub use mutex::{Mutex, MutexGuard};
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The methods and traits that both locks have. `$try` is the method that `Debug` looks with.
macro_rules! lock_basics {
    ($lock:ident, $try:ident) => {
        impl<T> $lock<T> {
            /// Makes a lock that is free and not poisoned.
            #[inline]
            pub const fn new(data: T) -> Self {
                Self { poison: Poison::new(), lock: crate::$lock::new(data) }
            }

            /// Unwraps the data, which is in the error if the lock is poisoned.
            pub fn into_inner(self) -> LockResult<T> {
                self.poison.check(self.lock.into_inner())
            }
        }

        impl<T: ?Sized> $lock<T> {
            /// Whether a thread has begun to panic while it had exclusive access.
            #[inline]
            pub fn is_poisoned(&self) -> bool {
                self.poison.check(()).is_err()
            }

            /// Makes the lock no longer poisoned.
            #[inline]
            pub fn clear_poison(&self) {
                self.poison.clear();
            }

            /// The data, which nobody else can be using. It is in the error if the lock is poisoned.
            pub fn get_mut(&mut self) -> LockResult<&mut T> {
                self.poison.check(self.lock.get_mut())
            }
        }

        impl<T: ?Sized> core::panic::UnwindSafe for $lock<T> {}
        impl<T: ?Sized> core::panic::RefUnwindSafe for $lock<T> {}

        impl<T> From<T> for $lock<T> {
            fn from(data: T) -> Self {
                Self::new(data)
            }
        }

        impl<T: Default> Default for $lock<T> {
            fn default() -> Self {
                Self::new(T::default())
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut fields = f.debug_struct(stringify!($lock));
                match self.lock.$try() {
                    Some(data) => fields.field("data", &&*data),
                    None => fields.field("data", &format_args!("<locked>")),
                };
                fields.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
            }
        }
    };
}

/// The traits of a guard. An `exclusive` one holds the lock of its `owner` without an inner guard, so that it
/// fits in two registers. With three words, an empty section takes half as long again.
macro_rules! guard_basics {
    (exclusive $guard:ident, $unlock:ident) => {
        super::guard_basics!($guard);

        impl<T: ?Sized> Deref for $guard<'_, T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: the guard has exclusive access, and is borrowed for as long.
                unsafe { &*self.owner.lock.data_ptr() }
            }
        }

        impl<T: ?Sized> core::ops::DerefMut for $guard<'_, T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: as in `deref`.
                unsafe { &mut *self.owner.lock.data_ptr() }
            }
        }

        impl<T: ?Sized> Drop for $guard<'_, T> {
            #[inline(always)]
            fn drop(&mut self) {
                self.owner.poison.note_unlock(self.was_calm);
                // SAFETY: `wrap` forgot the inner guard, which has no state.
                unsafe { self.owner.lock.$unlock(Default::default()) }
            }
        }
    };
    ($guard:ident) => {
        // SAFETY: a reference to the guard gives nothing but a reference to the data.
        unsafe impl<T: ?Sized + Sync> Sync for $guard<'_, T> {}

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }

        impl<T: ?Sized + fmt::Display> fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}

use {guard_basics, lock_basics};

/// Keeps a guard from being `Send`, as in std, even with the feature `send_guard`.
type NotSend = core::marker::PhantomData<*const ()>;
