//! Sharding: spread the threads out, so that they do not meet.
//!
//! Each thread has one number, which names its shard in every sharded value. When it meets
//! another thread there, it takes a new number.
//!
//! # Reading the whole
//!
//! A read visits the shards one after another, so it is not a snapshot. It sees
//! every update that finished before it began, and each concurrent update either
//! whole or not at all. But it may see a later update and miss an earlier one, even
//! of one thread, so the total it finds may never have existed. Do not use it to
//! enforce a limit, or as a reference count.

use std::boxed::Box;

use crossbeam_utils::CachePadded;

use crate::sys::atomic::{AtomicU64, Ordering::Relaxed};
use crate::tuned::{Adaptive, Mutex};
use crate::{sys, thread_number};

/// With this many shards for each CPU, a thread that moves most likely finds one
/// to itself.
const SHARDS_PER_CPU: usize = 4;
/// A process that begins on one CPU may move its threads to others.
const FEWEST_SHARDS: usize = 16;
/// Far beyond any number of threads that can run at once.
const MOST_SHARDS: usize = 1 << 16;

/// A power of two of cache-padded values.
#[derive(Debug)]
struct Shards<T>(Box<[CachePadded<T>]>);

impl<T> Shards<T> {
    fn new(count: usize, mut new: impl FnMut() -> T) -> Self {
        let count = sys::for_speed(count).min(MOST_SHARDS).next_power_of_two();
        Self((0..count).map(|_| CachePadded::new(new())).collect())
    }

    #[inline]
    fn mine(&self) -> &T {
        &self.0[thread_number::get() & (self.0.len() - 1)]
    }
}

fn usual_count() -> usize {
    FEWEST_SHARDS.max(sys::cpus() * SHARDS_PER_CPU)
}

/// A counter that many threads can add to at once. Adding is wait-free where the
/// CPU has an atomic add. It wraps at 2⁶⁴, and orders no other memory.
///
/// ```
/// let hits = breakstep::shard::Counter::new();
/// std::thread::scope(|scope| {
///     for _ in 0..4 {
///         scope.spawn(|| hits.add(10));
///     }
/// });
/// assert_eq!(hits.sum(), 40);
/// ```
#[derive(Debug)]
pub struct Counter(Shards<AtomicU64>);

impl Counter {
    /// A zero, with four shards for each CPU that the process began with, and 16 at least.
    #[must_use]
    pub fn new() -> Self {
        Self::with_shards(usual_count())
    }

    /// A zero, with `shards` rounded up to a power of two, and 65,536 at most.
    #[must_use]
    pub fn with_shards(shards: usize) -> Self {
        Self(Shards::new(shards, || AtomicU64::new(0)))
    }

    /// Adds `amount`.
    #[inline]
    pub fn add(&self, amount: u64) {
        /// Looking for company costs a load, so it is done when the count passes a
        /// multiple of this.
        const LOOK_EVERY: u64 = 64;
        let shard = self.0.mine();
        let before = shard.fetch_add(amount, Relaxed);
        let after = before.wrapping_add(amount);
        if before ^ after >= LOOK_EVERY && shard.load(Relaxed) != after {
            thread_number::renew();
        }
    }

    /// The total. While it only grows and does not wrap, this lies between its values
    /// at the start and at the end of the call. See the [module](self).
    pub fn sum(&self) -> u64 {
        self.0.0.iter().fold(0, |sum, shard| sum.wrapping_add(shard.load(Relaxed)))
    }
}

impl Default for Counter {
    fn default() -> Self {
        Self::new()
    }
}

/// Several copies of a value, each behind a [`Mutex`](crate::Mutex), for updates
/// that may go to any of them: statistics, free lists, batches to flush. Every
/// method is starvation-free.
///
/// ```
/// use breakstep::shard::Sharded;
///
/// let samples = Sharded::new(Vec::new);
/// std::thread::scope(|scope| {
///     for sample in 0..4 {
///         let samples = &samples;
///         scope.spawn(move || samples.with(|shard| shard.push(sample)));
///     }
/// });
/// let mut all = Vec::new();
/// samples.for_each(|shard| all.append(shard));
/// assert_eq!(all.len(), 4);
/// ```
#[derive(Debug)]
pub struct Sharded<T>(Shards<Mutex<T, Adaptive>>);

impl<T> Sharded<T> {
    /// Makes as many shards as [`Counter::new`], each with `new`.
    pub fn new(new: impl FnMut() -> T) -> Self {
        Self::with_shards(usual_count(), new)
    }

    /// Makes as many shards as [`Counter::with_shards`], each with `new`.
    pub fn with_shards(shards: usize, mut new: impl FnMut() -> T) -> Self {
        Self(Shards::new(shards, || Mutex::new(new())))
    }

    /// Runs `update` on one shard, not always the same. It must not use this value
    /// again, which could deadlock. A panic releases the shard.
    #[inline]
    #[track_caller]
    pub fn with<R>(&self, update: impl FnOnce(&mut T) -> R) -> R {
        /// After this many moves most shards must be busy, so it is time to wait.
        const MOVES: usize = 3;
        let free_shard = (0..MOVES).find_map(|_| {
            self.0.mine().try_lock().or_else(|| {
                thread_number::renew();
                None
            })
        });
        // A closure here would hide the caller's location from `stats`.
        let mut shard = if let Some(shard) = free_shard { shard } else { self.0.mine().lock() };
        update(&mut shard)
    }

    /// Runs `visit` on each shard in turn, with only that one locked. See the
    /// [module](self) for what it sees. It must not use this value again.
    pub fn for_each(&self, mut visit: impl FnMut(&mut T)) {
        self.0.0.iter().for_each(|shard| visit(&mut shard.lock()));
    }

    /// Takes the shards apart.
    pub fn into_shards(self) -> impl Iterator<Item = T> {
        self.0.0.into_iter().map(|shard| CachePadded::into_inner(shard).into_inner())
    }
}

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}
