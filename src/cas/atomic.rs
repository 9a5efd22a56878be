use core::sync::atomic::Ordering;

/// An integer, `bool` or pointer atomic of the standard library.
pub trait Atomic: sealed::Attempt<Self::Value> {
    /// What it holds.
    type Value: Copy;
}

mod sealed {
    use super::Ordering;

    pub trait Attempt<V> {
        /// One round of `try_update`. `None` means that it lost a race.
        fn attempt(
            &self,
            set_order: Ordering,
            fetch_order: Ordering,
            f: impl FnOnce(V) -> Option<V>,
        ) -> Option<Result<V, V>>;
    }
}

macro_rules! atomics {
    ($($exists:meta => $($atomic:ident $(<$generic:ident>)? = $value:ty),*;)*) => {$($(
        #[cfg($exists)]
        impl $(<$generic>)? Atomic for crate::sys::atomic::$atomic $(<$generic>)? {
            type Value = $value;
        }

        #[cfg($exists)]
        impl $(<$generic>)? sealed::Attempt<$value> for crate::sys::atomic::$atomic $(<$generic>)? {
            #[inline(always)]
            fn attempt(
                &self,
                set_order: Ordering,
                fetch_order: Ordering,
                f: impl FnOnce($value) -> Option<$value>,
            ) -> Option<Result<$value, $value>> {
                let seen = self.load(fetch_order);
                let Some(new) = f(seen) else { return Some(Err(seen)) };
                // Strong, or a spurious failure would be taken for contention.
                self.compare_exchange(seen, new, set_order, fetch_order).ok().map(Ok)
            }
        }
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
