//! Atomics with std's const constructors, backed by the checker's.
//!
//! They add what loom leaves out. A weak CAS may fail for no reason. A `SeqCst` load, which
//! loom treats as `Acquire`, sees the latest store. As a fault it may miss another thread's
//! stores, if they were not `SeqCst` and that thread has not fenced since. And building a node and
//! dropping an atomic are writes, so touching a stack node too early or too late is a race.

#![allow(dead_code, reason = "every type gets every method")]

use std::cell::{Cell, OnceCell, RefCell};
pub(crate) use std::sync::atomic::Ordering;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use crate::checker::engine::Word;
use crate::checker::world;

pub(crate) fn fence(order: Ordering) {
    // Under shuttle, everything is sequentially consistent already.
    if world::is_loom() {
        loom::sync::atomic::fence(order);
        if order == SeqCst {
            world::count_fence();
        }
    }
}

/// A value that fits a word.
pub(crate) trait Bits: Copy + PartialEq {
    const WIDTH: u32 = size_of::<Self>() as u32 * 8;
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
    /// Called before the value is written to an atomic.
    fn announce(self) {}
}

pub(crate) struct Atomic<T> {
    initial: T,
    /// Taken at first use from words that the execution made beforehand. It holds
    /// the distance from `initial` in its top bits, so it starts at zero and
    /// wraps as `T` does.
    word: OnceCell<Word>,
    /// What was last written to `word`, for `world::unobserved`.
    written: Cell<u64>,
    /// Every write since the last that was `SeqCst`, oldest first.
    weak_writes: RefCell<Vec<WeakWrite>>,
    /// If the model limits the lag of stores: each earlier value, and until when a load may see it.
    lingering: RefCell<Vec<(u64, Instant)>>,
}

struct WeakWrite {
    overwrote: u64,
    thread: Option<usize>,
    /// How many fences its thread had made by then.
    fences: u32,
}

// SAFETY: all the threads of an execution are coroutines of one OS thread.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Atomic<T> {}

impl<T> Drop for Atomic<T> {
    fn drop(&mut self) {
        if let Some(Word::Loom(word)) = self.word.get_mut().filter(|_| !std::thread::panicking()) {
            word.with_mut(|_| ());
        }
    }
}

impl<T> std::fmt::Debug for Atomic<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Atomic")
    }
}

impl<T: Bits + Default> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: Bits> Atomic<T> {
    const SHIFT: u32 = 64 - T::WIDTH;

    pub(crate) const fn new(initial: T) -> Self {
        Self {
            initial,
            word: OnceCell::new(),
            written: Cell::new(0),
            weak_writes: RefCell::new(Vec::new()),
            lingering: RefCell::new(Vec::new()),
        }
    }

    fn encode(&self, value: T) -> u64 {
        value.announce();
        value.to_bits().wrapping_sub(self.initial.to_bits()) << Self::SHIFT
    }

    fn decode(&self, word: u64) -> T {
        T::from_bits((word >> Self::SHIFT).wrapping_add(self.initial.to_bits()))
    }

    fn word(&self) -> &Word {
        world::maybe_freeze();
        world::maybe_interrupt();
        world::check_initialised(std::ptr::from_ref(self).addr());
        self.word.get_or_init(world::fresh_word)
    }

    /// A CAS that cannot succeed reads the latest store and orders nothing.
    fn load_latest(&self, order: Ordering) -> u64 {
        const NEVER_STORED: u64 = 0x5EED_0BAD_5EED_0BAD;
        self.word().compare_exchange(NEVER_STORED, 0, order, order).unwrap_err()
    }

    fn note_write(&self, new: u64, order: Ordering) {
        let (overwrote, thread) = (self.written.replace(new), world::current());
        let write = WeakWrite { overwrote, thread, fences: world::fences(thread) };
        match order {
            SeqCst => self.weak_writes.borrow_mut().clear(),
            _ => self.weak_writes.borrow_mut().push(write),
        }
        let lands = world::with(|world| Some(world.now + world.model.longest_lag?));
        self.lingering.borrow_mut().extend(lands.map(|lands| (overwrote, lands)));
        world::maybe_interrupt();
    }

    /// loom picks any store that `order` allows. If that has lagged too long, this takes the latest.
    fn load_weak(&self, order: Ordering) -> u64 {
        let seen = self.word().load(order);
        let (now, is_limited) = world::with(|world| (world.now, world.model.longest_lag.is_some()));
        let lingers =
            self.lingering.borrow().iter().any(|&(old, until)| old == seen && now < until);
        if !is_limited || lingers || seen == self.written.get() {
            seen
        } else {
            self.load_latest(order)
        }
    }

    /// The values that a `SeqCst` load may see besides the latest.
    fn stale_values(&self) -> Vec<u64> {
        let writes = self.weak_writes.borrow();
        let is_unfenced = |write: &&WeakWrite| write.fences == world::fences(write.thread);
        let is_theirs =
            |write: &&WeakWrite| write.thread.is_some_and(|it| Some(it) != world::current());
        let missable = writes.iter().rev().take_while(is_unfenced).take_while(is_theirs);
        missable.map(|write| write.overwrote).filter(|&old| old != self.written.get()).collect()
    }

    /// loom picks any store that `Acquire` could see. If that is too old, this takes the latest.
    fn load_seq_cst(&self) -> u64 {
        let seen =
            (!self.stale_values().is_empty() && world::fault()).then(|| self.word().load(SeqCst));
        seen.filter(|seen| self.stale_values().contains(seen))
            .unwrap_or_else(|| self.load_latest(SeqCst))
    }

    /// What the kernel would see.
    pub(crate) fn latest(&self) -> T {
        self.decode(self.load_latest(Relaxed))
    }

    pub(crate) fn load(&self, order: Ordering) -> T {
        self.decode(match order {
            _ if world::is_unobserved() => self.written.get(),
            SeqCst => self.load_seq_cst(),
            _ => self.load_weak(order),
        })
    }

    pub(crate) fn store(&self, value: T, order: Ordering) {
        self.word().store(self.encode(value), order);
        self.note_write(self.encode(value), order);
    }

    pub(crate) fn swap(&self, value: T, order: Ordering) -> T {
        world::count_update();
        let old = self.word().swap(self.encode(value), order);
        self.note_write(self.encode(value), order);
        self.decode(old)
    }

    pub(crate) fn compare_exchange(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        world::count_update();
        let new = self.encode(new);
        let result = self.word().compare_exchange(self.encode(current), new, success, failure);
        match result {
            Ok(_) => self.note_write(new, success),
            Err(_) => world::count_lost_race(),
        }
        result.map(|old| self.decode(old)).map_err(|old| self.decode(old))
    }

    pub(crate) fn compare_exchange_weak(
        &self,
        current: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        if world::fault() {
            world::reach("spurious CAS failure");
            return Err(self.load(failure));
        }
        self.compare_exchange(current, new, success, failure)
    }

    fn modify(
        &self,
        order: Ordering,
        apply: impl FnOnce(&Word) -> u64,
        new: impl FnOnce(u64) -> u64,
    ) -> T {
        world::count_update();
        let old = apply(self.word());
        self.note_write(new(old), order);
        self.decode(old)
    }

    pub(crate) fn fetch_add(&self, value: T, order: Ordering) -> T {
        let value = value.to_bits() << Self::SHIFT;
        self.modify(order, |word| word.fetch_add(value, order), |old| old.wrapping_add(value))
    }

    pub(crate) fn fetch_sub(&self, value: T, order: Ordering) -> T {
        self.fetch_add(T::from_bits(value.to_bits().wrapping_neg()), order)
    }

    /// The word holds a difference, whose bits match the value's only below the lowest bit
    /// of the initial one.
    fn mask(&self, changed: u64) -> u64 {
        let changed = changed << Self::SHIFT;
        let matching = (self.initial.to_bits() << Self::SHIFT).trailing_zeros();
        assert_eq!(changed.unbounded_shr(matching), 0, "the initial value hides these bits");
        changed
    }

    pub(crate) fn fetch_or(&self, value: T, order: Ordering) -> T {
        let mask = self.mask(value.to_bits());
        self.modify(order, |word| word.fetch_or(mask, order), |old| old | mask)
    }

    pub(crate) fn fetch_and(&self, value: T, order: Ordering) -> T {
        let mask = !self.mask(!value.to_bits());
        self.modify(order, |word| word.fetch_and(mask, order), |old| old & mask)
    }
}

macro_rules! integers {
    ($($atomic:ident: $int:ty),*) => {$(
        pub(crate) type $atomic = Atomic<$int>;

        impl Bits for $int {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                bits as Self
            }
        }
    )*};
}

integers!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
integers!(AtomicI8: i8, AtomicI16: i16, AtomicI32: i32, AtomicI64: i64, AtomicIsize: isize);

pub(crate) type AtomicBool = Atomic<bool>;

impl Bits for bool {
    const WIDTH: u32 = 1;

    fn to_bits(self) -> u64 {
        self.into()
    }

    fn from_bits(bits: u64) -> Self {
        bits & 1 == 1
    }
}

pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

impl<T> Bits for *mut T {
    fn to_bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }

    fn announce(self) {
        world::initialise(self.addr()..self.addr() + size_of::<T>());
    }
}

impl<T> AtomicPtr<T> {
    pub(crate) fn fetch_byte_add(&self, bytes: usize, order: Ordering) -> *mut T {
        self.fetch_add(std::ptr::without_provenance_mut(bytes), order)
    }
}
