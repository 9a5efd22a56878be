//! Atomics and cells that pay for their cache lines. They have the sizes of the real
//! ones, so values share lines as they really do. Every ordering acts as `SeqCst`.

#![allow(dead_code, reason = "every type gets every method")]

use std::cell::Cell;
use std::ops::{BitAnd, BitOr};
pub(crate) use std::sync::atomic::Ordering;

use num_traits::{WrappingAdd, WrappingSub};

use crate::machine::cache::{self, Access};
use crate::machine::spend;

pub(crate) fn fence(_: Ordering) {
    spend(|machine| machine.profile.atomic.picos());
}

#[derive(Default)]
pub(crate) struct Atomic<T>(Cell<T>);

// SAFETY: all the threads of a run are coroutines of one OS thread.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Atomic<T> {}

impl<T: Copy + PartialEq> Atomic<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(Cell::new(value))
    }

    pub(crate) fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// The value, at no cost.
    pub(crate) fn peek(&self) -> T {
        self.0.get()
    }

    #[inline]
    pub(crate) fn load(&self, _: Ordering) -> T {
        cache::touch(self.address(), Access::Load, || self.0.get())
    }

    #[inline]
    pub(crate) fn store(&self, value: T, order: Ordering) {
        let access = if order == Ordering::SeqCst { Access::Atomic } else { Access::Store };
        cache::touch(self.address(), access, || self.0.set(value));
    }

    #[inline]
    fn modify(&self, new: impl FnOnce(T) -> T) -> T {
        cache::touch(self.address(), Access::Atomic, || self.0.replace(new(self.0.get())))
    }

    pub(crate) fn swap(&self, value: T, _: Ordering) -> T {
        self.modify(|_| value)
    }

    #[inline]
    pub(crate) fn compare_exchange(
        &self,
        from: T,
        to: T,
        _: Ordering,
        _: Ordering,
    ) -> Result<T, T> {
        let old = self.modify(|old| if old == from { to } else { old });
        if old == from { Ok(old) } else { Err(old) }
    }
}

impl<T: Copy + PartialEq + WrappingAdd + WrappingSub + BitOr<Output = T> + BitAnd<Output = T>>
    Atomic<T>
{
    pub(crate) fn fetch_add(&self, value: T, _: Ordering) -> T {
        self.modify(|old| old.wrapping_add(&value))
    }

    pub(crate) fn fetch_sub(&self, value: T, _: Ordering) -> T {
        self.modify(|old| old.wrapping_sub(&value))
    }

    pub(crate) fn fetch_or(&self, value: T, _: Ordering) -> T {
        self.modify(|old| old | value)
    }

    pub(crate) fn fetch_and(&self, value: T, _: Ordering) -> T {
        self.modify(|old| old & value)
    }
}

macro_rules! aliases {
    ($($atomic:ident: $value:ty),*) => {$(pub(crate) type $atomic = Atomic<$value>;)*};
}

aliases!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
aliases!(AtomicI8: i8, AtomicI16: i16, AtomicI32: i32, AtomicI64: i64, AtomicIsize: isize);
aliases!(AtomicBool: bool);
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

#[derive(Default)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    pub(crate) fn into_inner(self) -> T {
        self.0.into_inner()
    }

    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        cache::touch(self.0.get().addr(), Access::Load, || read(self.0.get()))
    }

    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        cache::touch(self.0.get().addr(), Access::Store, || write(self.0.get()))
    }
}
