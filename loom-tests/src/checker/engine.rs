//! The little that differs between loom and shuttle.

use std::sync::atomic::Ordering;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Engine {
    Loom,
    Shuttle,
}

pub(crate) enum Word {
    Loom(loom::sync::atomic::AtomicU64),
    Shuttle(shuttle::sync::atomic::AtomicU64),
}

macro_rules! forward {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        impl Word {$(
            pub(crate) fn $name(&self, $($argument: $type),*) -> $result {
                match self {
                    Self::Loom(word) => word.$name($($argument),*),
                    Self::Shuttle(word) => word.$name($($argument),*),
                }
            }
        )*}
    };
}

forward! {
    fn load(order: Ordering) -> u64;
    fn store(value: u64, order: Ordering) -> ();
    fn swap(value: u64, order: Ordering) -> u64;
    fn fetch_add(value: u64, order: Ordering) -> u64;
    fn fetch_or(value: u64, order: Ordering) -> u64;
    fn fetch_and(value: u64, order: Ordering) -> u64;
    fn compare_exchange(old: u64, new: u64, won: Ordering, lost: Ordering) -> Result<u64, u64>;
}

#[derive(Clone)]
pub(crate) enum Handle {
    Loom(loom::thread::Thread),
    Shuttle(shuttle::thread::Thread),
}

impl Handle {
    pub(crate) fn unpark(&self) {
        match self {
            Self::Loom(thread) => thread.unpark(),
            Self::Shuttle(thread) => thread.unpark(),
        }
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Loom(a), Self::Loom(b)) => a.id() == b.id(),
            (Self::Shuttle(a), Self::Shuttle(b)) => a.id() == b.id(),
            _ => false,
        }
    }
}

impl Engine {
    pub(crate) fn current(self) -> Handle {
        match self {
            Self::Loom => Handle::Loom(loom::thread::current()),
            Self::Shuttle => Handle::Shuttle(shuttle::thread::current()),
        }
    }

    pub(crate) fn park(self) {
        match self {
            Self::Loom => loom::thread::park(),
            Self::Shuttle => shuttle::thread::park(),
        }
    }

    pub(crate) fn spawn(self, body: impl FnOnce() + Send + 'static) {
        match self {
            Self::Loom => drop(loom::thread::spawn(body)),
            Self::Shuttle => drop(shuttle::thread::spawn(body)),
        }
    }
}
