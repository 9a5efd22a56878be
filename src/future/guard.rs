//! What the guards of the mutex and the reader-writer lock have in common.

use core::marker::PhantomData;
use core::ptr::NonNull;

/// Stands for a `&mut T` that is valid while a guard holds its permits.
pub(super) struct Exclusive<T: ?Sized>(pub(super) NonNull<T>, PhantomData<*mut T>);

/// Stands for a `&T` in the same way. The guard's lifetime keeps `T` from outliving the data.
pub(super) struct Shared<T: ?Sized, Variance = ()>(pub(super) NonNull<T>, PhantomData<Variance>);

/// The same for a guard that has no lifetime. There only the lifetimes in `T` say for how long
/// the data is valid, so it is invariant: `fn(&'a ())` must not turn into `fn(&'static ())`.
pub(super) type SharedInvariant<T> = Shared<T, *mut T>;

// SAFETY: these are the bounds of the references that they stand for.
unsafe impl<T: ?Sized + Send> Send for Exclusive<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Exclusive<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync, Variance> Send for Shared<T, Variance> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync, Variance> Sync for Shared<T, Variance> {}

impl<T: ?Sized> From<NonNull<T>> for Exclusive<T> {
    fn from(data: NonNull<T>) -> Self {
        Self(data, PhantomData)
    }
}

impl<T: ?Sized, Variance> From<NonNull<T>> for Shared<T, Variance> {
    fn from(data: NonNull<T>) -> Self {
        Self(data, PhantomData)
    }
}

/// The address of a lock's data.
pub(super) fn address<T: ?Sized>(data: &core::cell::UnsafeCell<T>) -> NonNull<T> {
    // SAFETY: it comes from a reference.
    unsafe { NonNull::new_unchecked(data.get()) }
}

/// Defines a guard with the fields `held` and `data`. Whoever builds one vouches that the
/// permits allow that access to the data.
///
/// After `for` come its generics as an `impl` states them, and then as a type does. After `with` come
/// those of `map`, in tokio's order, and after `to` the guard for a part `Part` of the data, and the
/// function that converts `held`.
///
/// The closure that picks a part may return anything that lives as long as the lifetimes in the
/// data's type, and the new guard no longer names that type. So it must not outlive them: either
/// the data outlives the guard's lifetime, or its type is kept, or else `if` demands `'static`.
macro_rules! guard {
    (
        $(#[$doc:meta])*
        struct $name:ident[$($declared:tt)*] for [$($generics:tt)*] [$($arguments:tt)*]
        { held: $lock:ty, data: $access:ident<$data:ident> }
        maps [$($mut:tt)?] with [$($parameters:tt)*] to $mapped:ident[$($kept:tt)*] by $convert:path $(, if $needed:lifetime)?
    ) => {
        $(#[$doc])*
        #[must_use = "the lock is released at once if the guard is unused"]
        #[clippy::has_significant_drop]
        pub struct $name<$($declared)*> {
            held: Held<$lock>,
            data: $access<$data>,
        }

        impl<$($generics)*> $name<$($arguments)*> {
            /// Narrows the guard to a part of the data.
            pub fn map<$($parameters)*>($($mut)? this: Self, part: F) -> $mapped<$($kept)*, Part>
            where
                F: FnOnce(&$($mut)? $data) -> &$($mut)? Part,
                $($data: $needed,)?
            {
                let data = core::ptr::NonNull::from(part(&$($mut)? this)).into();
                $mapped { held: $convert(this.held), data }
            }

            /// Narrows the guard to a part of the data, if there is one.
            ///
            /// # Errors
            ///
            /// Returns the guard if `part` returns `None`.
            pub fn try_map<$($parameters)*>(
                $($mut)? this: Self,
                part: F,
            ) -> Result<$mapped<$($kept)*, Part>, Self>
            where
                F: FnOnce(&$($mut)? $data) -> Option<&$($mut)? Part>,
                $($data: $needed,)?
            {
                match part(&$($mut)? this).map(core::ptr::NonNull::from) {
                    Some(data) => Ok($mapped { held: $convert(this.held), data: data.into() }),
                    None => Err(this),
                }
            }
        }

        impl<$($generics)*> core::ops::Deref for $name<$($arguments)*> {
            type Target = $data;

            #[inline]
            fn deref(&self) -> &$data {
                // SAFETY: we hold the permits for this.
                unsafe { self.data.0.as_ref() }
            }
        }

        guard!(@if [$($mut)?] impl<$($generics)*> core::ops::DerefMut for $name<$($arguments)*> {
            #[inline]
            fn deref_mut(&mut self) -> &mut $data {
                // SAFETY: we hold all the permits.
                unsafe { self.data.0.as_mut() }
            }
        });

        impl<$($generics)*> core::fmt::Debug for $name<$($arguments)*> where $data: core::fmt::Debug {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                (**self).fmt(f)
            }
        }

        impl<$($generics)*> core::fmt::Display for $name<$($arguments)*> where $data: core::fmt::Display {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                (**self).fmt(f)
            }
        }
    };
    (@if [mut] $item:item) => { $item };
    (@if [] $item:item) => {};
}
pub(super) use guard;
