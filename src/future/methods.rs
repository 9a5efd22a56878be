//! The methods that the mutex and the reader-writer lock have in common.

/// Implements the ways to get one kind of `$access`, which takes `$count` permits of the lock
/// `$this`: waiting, trying and blocking, and each of those through an `Arc` too.
macro_rules! ways_to_lock {
    (
        $lock:ident gives $access:literal for |$this:ident| $count:expr, unless $refusal:literal,
        $($guard:ident$(<$life:lifetime>)? from $self:ty, by $wait:ident, $try:ident, $block:ident;)*
    ) => {$(
        #[allow(clippy::needless_arbitrary_self_type, reason = "one form takes an `Arc`")]
        impl<T: ?Sized> $lock<T> {
            #[doc = concat!("Waits for ", $access, ".")]
            #[inline]
            #[track_caller]
            pub fn $wait(self: $self) -> super::Acquire<$guard<$($life,)? T>> {
                let count = { let $this = &self; $count };
                super::Acquire::new(self, count)
            }

            #[doc = concat!("Takes ", $access, " if that needs no waiting.")]
            ///
            /// # Errors
            ///
            #[doc = concat!($refusal, ", or it is reserved for a waiter.")]
            #[inline]
            pub fn $try(self: $self) -> Result<$guard<$($life,)? T>, super::TryLockError> {
                let count = { let $this = &self; $count };
                super::held::Held::try_lock(self, count).map($guard::new)
            }

            #[doc = concat!("Waits for ", $access, " by [blocking the thread](super#threads).")]
            /// For a timeout, see [`Acquire::block_for`](super::Acquire::block_for).
            #[inline]
            #[track_caller]
            pub fn $block(self: $self) -> $guard<$($life,)? T> {
                self.$wait().block()
            }
        }
    )*};
}
pub(super) use ways_to_lock;

/// Implements what a lock with the fields `permits` and `data` does with its data.
macro_rules! holds_data {
    ($lock:ident, peeks by $try_lock:ident) => {
        impl<T> $lock<T> {
            /// An unlocked lock.
            pub const fn new(value: T) -> Self {
                Self::with_policy::<crate::tuned::Adaptive>(value)
            }

            /// The same as [`new`](Self::new), by tokio's name for it.
            pub const fn const_new(value: T) -> Self {
                Self::new(value)
            }
        }

        impl<T: ?Sized> $lock<T> {
            /// The data, which needs no locking while nobody else has a reference.
            pub fn get_mut(&mut self) -> &mut T {
                self.data.get_mut()
            }

            /// Takes the data out.
            pub fn into_inner(self) -> T
            where
                T: Sized,
            {
                self.data.into_inner()
            }
        }

        impl<T: ?Sized> super::held::HasPermits for $lock<T> {
            #[inline]
            fn permits(&self) -> &Permits {
                &self.permits
            }
        }

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> Self {
                Self::new(value)
            }
        }

        impl<T: Default> Default for $lock<T> {
            fn default() -> Self {
                Self::new(T::default())
            }
        }

        impl<T: ?Sized + core::fmt::Debug> core::fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                let mut fields = f.debug_struct(stringify!($lock));
                match self.$try_lock() {
                    Ok(data) => fields.field("data", &data).finish(),
                    Err(_) => fields.field("data", &format_args!("<locked>")).finish(),
                }
            }
        }
    };
}
pub(super) use holds_data;
