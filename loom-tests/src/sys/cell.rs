use std::cell::OnceCell;

use crate::checker::world;

/// A cell whose every access loom checks for a race.
#[derive(Debug, Default)]
pub(crate) struct UnsafeCell<T> {
    value: std::cell::UnsafeCell<T>,
    /// Made at the first access, as loom has no const constructor.
    accesses: OnceCell<loom::cell::UnsafeCell<()>>,
}

impl<T> UnsafeCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { value: std::cell::UnsafeCell::new(value), accesses: OnceCell::new() }
    }

    pub(crate) fn into_inner(self) -> T {
        self.value.into_inner()
    }

    fn accesses(&self) -> Option<&loom::cell::UnsafeCell<()>> {
        world::is_loom().then(|| self.accesses.get_or_init(Default::default))
    }

    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        let _reading = self.accesses().map(loom::cell::UnsafeCell::get);
        read(self.value.get())
    }

    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        let _writing = self.accesses().map(loom::cell::UnsafeCell::get_mut);
        write(self.value.get())
    }
}
