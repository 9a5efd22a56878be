//! Statics that start afresh in each run, and thread-locals for threads that share one OS
//! thread. The simulator mounts this file too.

use std::cell::Cell;

macro_rules! address_table {
    (fn $name:ident() -> $entry:ty = $empty:expr) => {
        fn $name(address: usize) -> &'static $entry {
            static KEY: u8 = 0;
            let key = ((&raw const KEY).addr(), Some($crate::sys::table_index(address)));
            $crate::sys::value_of(key, || $empty)
        }
    };
}
pub(crate) use address_table;

macro_rules! global {
    (fn $name:ident() -> $value:ty = $initial:expr) => {
        fn $name() -> &'static $value {
            $crate::sys::address_table!(fn table() -> $value = $initial);
            table(0)
        }
    };
}
pub(crate) use global;

pub(crate) struct Local<T>(pub(crate) fn() -> Cell<T>);

impl<T: Copy + 'static> Local<T> {
    pub(crate) fn get(&'static self) -> T {
        self.cell().get()
    }

    pub(crate) fn set(&'static self, value: T) {
        self.cell().set(value);
    }

    pub(crate) fn update(&'static self, change: impl FnOnce(T) -> T) {
        self.cell().update(change);
    }

    pub(crate) fn with<R>(&'static self, action: impl FnOnce(&Cell<T>) -> R) -> R {
        action(self.cell())
    }

    fn cell(&'static self) -> &'static Cell<T> {
        super::value_of((std::ptr::from_ref(self).addr(), super::current_thread()), self.0)
    }
}

macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: Cell<$value:ty> = const $initial:block;) => {
        static $name: $crate::sys::Local<$value> = $crate::sys::Local(|| $initial);
    };
}
pub(crate) use local;

/// The threads share one OS thread, so their indices tell them apart.
pub(crate) fn thread_id() -> std::num::NonZeroUsize {
    std::num::NonZeroUsize::MIN.saturating_add(super::current_thread().map_or(0, |index| index + 1))
}
