//! A copy-on-write map. Readers never wait. A writer copies the map, edits the
//! copy and swaps it in, so without the arbiter a slow edit would lose for ever.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use breakstep::cas::Arbiter;
use crossbeam_epoch::{self as epoch, Atomic, Owned};

pub struct CowMap<K, V> {
    current: Atomic<BTreeMap<K, V>>,
    arbiter: Arbiter,
}

impl<K: Clone + Send + Sync + 'static, V: Clone + Send + Sync + 'static> CowMap<K, V> {
    pub fn new() -> Self {
        Self { current: Atomic::new(BTreeMap::new()), arbiter: Arbiter::new() }
    }

    pub fn read<R>(&self, read: impl FnOnce(&BTreeMap<K, V>) -> R) -> R {
        let guard = &epoch::pin();
        // SAFETY: the pointer is never null, and the pin keeps the map alive.
        read(unsafe { self.current.load(Acquire, guard).deref() })
    }

    /// `edit` may run several times, each on a fresh copy.
    pub fn write(&self, mut edit: impl FnMut(&mut BTreeMap<K, V>)) {
        self.arbiter.run(|| self.try_write(&mut edit));
    }

    /// One attempt. `None` means that another writer got in first.
    pub fn try_write(&self, edit: impl FnOnce(&mut BTreeMap<K, V>)) -> Option<()> {
        let guard = &epoch::pin();
        let seen = self.current.load(Acquire, guard);
        // SAFETY: as in `read`.
        let mut copy = Owned::new(unsafe { seen.deref() }.clone());
        edit(&mut copy);
        self.current.compare_exchange(seen, copy, Release, Relaxed, guard).ok()?;
        // SAFETY: we unlinked it, so only threads that are pinned now can see it.
        unsafe { guard.defer_destroy(seen) };
        Some(())
    }
}

impl<K, V> Drop for CowMap<K, V> {
    fn drop(&mut self) {
        // SAFETY: nobody else can reach the current map.
        drop(unsafe { std::mem::take(&mut self.current).into_owned() });
    }
}
