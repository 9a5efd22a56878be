//! The records: a hash table of stacks, whose entries are claimed and never given back.
//!
//! It is all zeroes at first, so it takes no room in the binary.

use core::hash::BuildHasher;
use core::time::Duration;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::vec::Vec;

use super::Role;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicU64, AtomicUsize};
use crate::sys::stack::{self, MOST_FRAMES};

const STACKS: usize = 4_096;
const MOST_PROBES: usize = 64;

struct Entry {
    /// The hash of its addresses, which is taken to tell any two apart. It is never zero.
    hash: AtomicU64,
    /// Zero until the addresses have been written, and then one more than their number.
    end: AtomicUsize,
    addresses: [AtomicUsize; MOST_FRAMES],
    nanos: [AtomicU64; Role::ALL.len()],
}

static TABLE: [Entry; STACKS] = [const {
    let (hash, end) = (AtomicU64::new(0), AtomicUsize::new(0));
    let addresses = [const { AtomicUsize::new(0) }; _];
    Entry { hash, end, addresses, nanos: [const { AtomicU64::new(0) }; _] }
}; _];
static WITHOUT_ROOM: [AtomicU64; Role::ALL.len()] = [const { AtomicU64::new(0) }; _];

#[cold]
#[inline(never)]
pub(super) fn charge_this_thread(role: Role, nanos: u64) {
    let (mut addresses, mut length) = ([0; MOST_FRAMES], 0);
    stack::walk(|depth, frame| (addresses[depth], length) = (frame.ip().addr(), depth + 1));
    charge(role, &addresses[..length], nanos);
}

/// For time that some table has no room for.
pub(super) fn charge_nobody(role: Role, nanos: u64) {
    WITHOUT_ROOM[role as usize].fetch_add(nanos, Relaxed);
}

fn charge(role: Role, addresses: &[usize], nanos: u64) {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(addresses).max(1);
    let is_ours = |entry: &&Entry| match entry.hash.compare_exchange(0, hash, Relaxed, Relaxed) {
        Ok(_) => {
            entry.addresses.iter().zip(addresses).for_each(|(to, &from)| to.store(from, Relaxed));
            entry.end.store(addresses.len() + 1, Release); // Pairs with the Acquire in `all`.
            true
        }
        Err(found) => found == hash,
    };
    let mut entries =
        (0..MOST_PROBES).map(|probe| &TABLE[(hash as usize).wrapping_add(probe) % STACKS]);
    match entries.find(is_ours) {
        Some(entry) => _ = entry.nanos[role as usize].fetch_add(nanos, Relaxed),
        None => charge_nobody(role, nanos),
    }
}

/// Each stack that has been charged, innermost first. `None` stands for the time that found no room.
pub(super) fn all() -> impl Iterator<Item = (Role, Option<Vec<usize>>, Duration)> {
    let recorded = TABLE.iter().filter_map(|entry| {
        let addresses = &entry.addresses[..entry.end.load(Acquire).checked_sub(1)?];
        Some((Some(Vec::from_iter(addresses.iter().map(|it| it.load(Relaxed)))), &entry.nanos))
    });
    let by_role = |(addresses, nanos): (Option<Vec<_>>, &[AtomicU64; Role::ALL.len()])| {
        let time = |role| Duration::from_nanos(nanos[role as usize].load(Relaxed));
        Role::ALL.map(|role| (role, addresses.clone(), time(role)))
    };
    recorded.chain([(None, &WITHOUT_ROOM)]).flat_map(by_role).filter(|(.., time)| !time.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_table_loses_no_time_and_says_so() {
        (0..2 * STACKS).for_each(|address| charge(Role::Holder, &[address + 1], 1_000));
        let stacks = crate::profile::snapshot().stacks;
        assert_eq!(stacks.iter().map(|it| it.time.as_micros()).sum::<u128>(), 2 * STACKS as u128);
        assert!(stacks[0].frames[0].function.contains("full") && stacks.len() <= STACKS + 1);
    }
}
