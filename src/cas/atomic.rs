use core::sync::atomic::Ordering;

use crossbeam_utils::CachePadded;

use crate::sys;

/// A value that can be loaded, and compared and swapped.
///
/// It is implemented for the integer, `bool` and pointer atomics of the standard library, and
/// for those of loom or shuttle under their `--cfg`. An atomic may be behind a reference, a
/// `Box`, an `Arc` or a `CachePadded`. Implement it for an atomic of your own:
///
/// ```
/// use breakstep::cas;
/// use std::sync::atomic::{AtomicU64, Ordering, Ordering::Relaxed};
///
/// struct AtomicF64(AtomicU64);
///
/// impl cas::Atomic for AtomicF64 {
///     type Value = f64;
///
///     fn load(&self, order: Ordering) -> f64 {
///         f64::from_bits(self.0.load(order))
///     }
///
///     fn compare_exchange(
///         &self,
///         current: f64,
///         new: f64,
///         success: Ordering,
///         failure: Ordering,
///     ) -> Result<f64, f64> {
///         let result = self.0.compare_exchange(current.to_bits(), new.to_bits(), success, failure);
///         result.map(f64::from_bits).map_err(f64::from_bits)
///     }
/// }
///
/// let total = std::sync::Arc::new(AtomicF64(AtomicU64::new(0)));
/// cas::update(&total, Relaxed, Relaxed, |total| total + 0.5);
/// assert_eq!(cas::update(&total, Relaxed, Relaxed, f64::sqrt), 0.5);
/// ```
pub trait Atomic {
    /// What it holds.
    type Value: Copy;

    /// Returns the value.
    fn load(&self, order: Ordering) -> Self::Value;

    /// Stores `new` if the value is `current`, as the standard library's method does. It should
    /// not fail spuriously, because a failure is taken for contention.
    ///
    /// # Errors
    ///
    /// Returns the value that it found instead.
    fn compare_exchange(
        &self,
        current: Self::Value,
        new: Self::Value,
        success: Ordering,
        failure: Ordering,
    ) -> Result<Self::Value, Self::Value>;
}

/// One round of `try_update`. `None` means that it lost a race.
#[inline(always)]
pub(super) fn attempt<A: Atomic>(
    atomic: &A,
    set_order: Ordering,
    fetch_order: Ordering,
    f: impl FnOnce(A::Value) -> Option<A::Value>,
) -> Option<Result<A::Value, A::Value>> {
    let seen = atomic.load(fetch_order);
    let Some(new) = f(seen) else { return Some(Err(seen)) };
    atomic.compare_exchange(seen, new, set_order, fetch_order).ok().map(Ok)
}

/// Implements the trait by the methods of the same names on `$inner`.
macro_rules! forward {
    ([$($generics:tt)*] $atomic:ty, as $inner:ty, holding $value:ty) => {
        impl<$($generics)*> Atomic for $atomic {
            type Value = $value;

            #[inline(always)]
            fn load(&self, order: Ordering) -> $value {
                <$inner>::load(self, order)
            }

            #[inline(always)]
            fn compare_exchange(
                &self,
                current: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                <$inner>::compare_exchange(self, current, new, success, failure)
            }
        }
    };
}

forward!([A: Atomic + ?Sized] &A, as A, holding A::Value);
forward!([A: Atomic + ?Sized] &mut A, as A, holding A::Value);
forward!([A: Atomic] CachePadded<A>, as A, holding A::Value);
#[cfg(feature = "std")]
forward!([A: Atomic + ?Sized] std::boxed::Box<A>, as A, holding A::Value);
#[cfg(feature = "std")]
forward!([A: Atomic + ?Sized] std::sync::Arc<A>, as A, holding A::Value);
sys::only_under!(loom, forward!([A: Atomic] loom::sync::Arc<A>, as A, holding A::Value););

macro_rules! atomics {
    ($($exists:meta => $($atomic:ident $(<$generic:ident>)? = $value:ty),*;)*) => {$($(
        #[cfg($exists)]
        forward!([$($generic)?] sys::atomic::$atomic $(<$generic>)?, as Self, holding $value);
        #[cfg($exists)]
        sys::only_under!(any checker, forward!(
            [$($generic)?] sys::checker::sync::atomic::$atomic $(<$generic>)?, as Self, holding $value
        ););
    )*)*};
}

atomics! {
    target_has_atomic = "8" => AtomicBool = bool, AtomicU8 = u8, AtomicI8 = i8;
    target_has_atomic = "16" => AtomicU16 = u16, AtomicI16 = i16;
    target_has_atomic = "32" => AtomicU32 = u32, AtomicI32 = i32;
    target_has_atomic = "64" => AtomicI64 = i64;
    // These features have `sys` emulate it where there is none.
    any(target_has_atomic = "64", feature = "future", feature = "pace") => AtomicU64 = u64;
    target_has_atomic = "ptr" => AtomicUsize = usize, AtomicIsize = isize, AtomicPtr<T> = *mut T;
}
