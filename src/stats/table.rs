//! The records: a hash table of call sites, whose entries are claimed and never given back.
//!
//! It is all zeroes at first, so it takes no room in the binary. Nothing here publishes data.

use core::panic::Location;
use core::ptr;
use core::time::Duration;

use super::Kind;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::atomic::{AtomicPtr, AtomicU8, AtomicU64};
use crate::{sys, thread_number};

const SITES: usize = 1_024;
/// A site that finds this many entries taken by others is not told apart from the rest.
const MOST_PROBES: usize = 64;
/// Threads that run together then seldom write one cache line.
const SHARDS: usize = 4;

/// Every kind, in order of its number.
const KINDS: [Kind; 6] =
    [Kind::Mutex, Kind::Read, Kind::Write, Kind::Async, Kind::Arbiter, Kind::Condvar];
/// So many low bits of [`Tally::sleepers`] hold a count. The rest wrap after 25 days of waiting.
const COUNT_BITS: u32 = 22;

/// The location of each entry, or null.
static LOCATIONS: [AtomicPtr<Location<'static>>; SITES] =
    [const { AtomicPtr::new(ptr::null_mut()) }; _];
/// The number of each entry's kind, which is that of the first wait at its location.
static KIND_NUMBERS: [AtomicU8; SITES] = [const { AtomicU8::new(0) }; _];
/// One for each entry, and then one for each kind at all the other sites.
static TALLIES: [[Tally; SITES + KINDS.len()]; SHARDS] = [const { [const { Tally::new() }; _] }; _];

#[repr(align(64))] // None straddles two cache lines.
pub(super) struct Tally {
    pub(super) waits: AtomicU64,
    pub(super) tickets: AtomicU64,
    pub(super) total_nanos: AtomicU64,
    pub(super) worst_nanos: AtomicU64,
    /// How many waits are going on, and the sum of their starts. In one word, the two always agree.
    sleepers: AtomicU64,
}

impl Tally {
    const fn new() -> Self {
        let [waits, tickets, total_nanos, worst_nanos, sleepers] = [const { AtomicU64::new(0) }; _];
        Self { waits, tickets, total_nanos, worst_nanos, sleepers }
    }

    pub(super) fn count_wait(&self) {
        self.waits.fetch_add(1, Relaxed);
    }

    pub(super) fn begin_sleep(&self, micros: u64) {
        self.tickets.fetch_add(1, Relaxed);
        self.sleepers.fetch_add(micros << COUNT_BITS | 1, Relaxed);
    }

    pub(super) fn end_sleep(&self, began: u64) {
        self.sleepers.fetch_sub(began << COUNT_BITS | 1, Relaxed);
    }

    /// How many waits are going on, and how long they have taken in all. It asks for the time
    /// afterwards, so that none has begun later.
    pub(super) fn sleepers(&self, now: impl FnOnce() -> u64) -> (u64, Duration) {
        let word = self.sleepers.load(Relaxed);
        let count = word % (1 << COUNT_BITS);
        let ends = if count > 0 { now().wrapping_mul(count) << COUNT_BITS | count } else { word };
        // Each start has been rounded, and another CPU's clock may be a little ahead.
        let micros = ends.wrapping_sub(word).cast_signed().max(0) >> COUNT_BITS;
        (count, Duration::from_micros(micros as u64))
    }

    #[inline]
    pub(super) fn add_time(&self, nanos: u64) {
        self.total_nanos.fetch_add(nanos, Relaxed);
        if nanos > self.worst_nanos.load(Relaxed) {
            self.worst_nanos.fetch_max(nanos, Relaxed);
        }
    }
}

/// This thread's tally for a site.
pub(super) fn tally(location: &'static Location<'static>, kind: Kind) -> &'static Tally {
    let key = ptr::from_ref(location).cast_mut();
    let is_ours = |&index: &usize| match LOCATIONS[index].load(Relaxed) {
        found if !found.is_null() => found == key,
        null => LOCATIONS[index]
            .compare_exchange(null, key, Relaxed, Relaxed)
            .map(|_| KIND_NUMBERS[index].store(kind as u8, Relaxed))
            .map_or_else(|found| found == key, |()| true),
    };
    let home = sys::spread(key.addr(), SITES);
    let index = (home..home + MOST_PROBES).map(|index| index % SITES).find(is_ours);
    &TALLIES[thread_number::get() % SHARDS][index.unwrap_or(SITES + kind as usize)]
}

/// Every tally, with its site.
pub(super) fn all()
-> impl Iterator<Item = (Option<&'static Location<'static>>, Kind, &'static Tally)> {
    let sites = LOCATIONS.iter().zip(&KIND_NUMBERS).map(|(location, kind)| {
        // SAFETY: it is null, or came from a static reference.
        (unsafe { location.load(Relaxed).as_ref() }, KINDS[usize::from(kind.load(Relaxed))])
    });
    sites.chain(KINDS.map(|kind| (None, kind))).enumerate().flat_map(|(index, (location, kind))| {
        TALLIES.iter().map(move |shard| (location, kind, &shard[index]))
    })
}

#[cfg(test)]
mod tests {
    use std::boxed::Box;

    use super::*;

    #[test]
    fn sites_that_find_the_table_full_are_added_up_under_no_location() {
        let here = Location::caller();
        (0..2 * SITES).for_each(|_| tally(Box::leak(Box::new(*here)), Kind::Read).count_wait());
        let sites = crate::stats::snapshot().sites;
        let waits_at = |at| sites.iter().find(|site| site.location == at).unwrap().waits as usize;
        assert!((SITES * 9 / 10..=SITES).contains(&waits_at(Some(here))));
        assert_eq!(waits_at(Some(here)) + waits_at(None), 2 * SITES);
    }
}
