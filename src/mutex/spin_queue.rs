//! Racers queue on cache lines of their own, so that only one at a time looks at the lock.
//!
//! Each group of CPUs that share a cache has its own queue for a lock, and one group is
//! *favoured*. The front racer of any other group holds back while the favoured queue has racers,
//! which keeps the lock and its data in one cache.
//!
//! All of this is only a hint. It grants nothing, a racer stops waiting when its time is up, and
//! any value in any word is safe. So every access is `Relaxed`, a fork needs no handler, and locks
//! and threads may collide in the static tables, which at worst lets more racers look or delays one.
//!
//! A queue is like Craig, Landin and Hagersten's. Each thread has a *slot*, which counts its
//! races. A racer swaps its [`Entry`] into the queue's tail, and watches the slot of the entry
//! that was there until that count moves on.

use crate::sys::atomic::{AtomicU32, Ordering::Relaxed};
use crate::{sys, thread_number};

/// An index into a table fits a byte.
const WORDS: usize = sys::shrunk_to_two(256);

#[repr(align(128))] // CPUs fetch cache lines in pairs.
struct Word(AtomicU32);

sys::global!(fn slots() -> [Word; WORDS] = [const { Word(AtomicU32::new(0)) }; _]);
sys::global!(fn tails() -> [Word; WORDS] = [const { Word(AtomicU32::new(0)) }; _]);
sys::global!(fn favoured_groups() -> [Word; WORDS] = [const { Word(AtomicU32::new(0)) }; _]);

/// One race of one thread.
#[derive(Clone, Copy, PartialEq)]
struct Entry {
    /// The hash of its lock. It is odd, so an unused tail belongs to no lock.
    lock: u8,
    slot: u8,
    /// What the slot holds for as long as the race lasts. It wraps.
    count: u16,
}

impl Entry {
    fn unpack(word: u32) -> Self {
        Self { lock: word as u8, slot: (word >> 8) as u8, count: (word >> 16) as u16 }
    }

    fn pack(self) -> u32 {
        u32::from(self.lock) | u32::from(self.slot) << 8 | u32::from(self.count) << 16
    }
}

fn slot(index: u8) -> &'static AtomicU32 {
    &slots()[usize::from(index)].0
}

/// The queues of one lock.
#[derive(Clone, Copy)]
pub(super) struct SpinQueues {
    lock: u8,
}

impl SpinQueues {
    pub(super) fn of<L>(lock: &L) -> Self {
        Self { lock: sys::spread(core::ptr::from_ref(lock).addr(), WORDS) as u8 | 1 }
    }

    fn tail(self, group: u32) -> &'static AtomicU32 {
        &tails()[usize::from(self.lock).wrapping_add(group as usize) % WORDS].0
    }

    fn favoured(self) -> &'static AtomicU32 {
        &favoured_groups()[usize::from(self.lock)].0
    }

    fn is_racing(self, entry: Entry) -> bool {
        entry.lock == self.lock && slot(entry.slot).load(Relaxed) == u32::from(entry.count)
    }

    /// Goes to the back of the queue of `group`.
    pub(super) fn join(self, group: u8) -> Racer {
        let (index, group) = ((thread_number::get() % WORDS) as u8, group.into());
        let ours = Entry { lock: self.lock, slot: index, count: slot(index).load(Relaxed) as u16 };
        let ahead = Entry::unpack(self.tail(group).swap(ours.pack(), Relaxed));
        Racer { queues: self, group, ours, ahead }
    }

    /// Whether the favoured group has no racers.
    pub(super) fn is_empty(self) -> bool {
        !self.is_racing(Entry::unpack(self.tail(self.favoured().load(Relaxed)).load(Relaxed)))
    }

    pub(super) fn favours(self, group: u8) -> bool {
        self.favoured().load(Relaxed) == u32::from(group)
    }

    pub(super) fn favour(self, group: u8) {
        self.favoured().store(group.into(), Relaxed);
    }
}

/// A place in a queue, which it leaves on drop.
pub(super) struct Racer {
    queues: SpinQueues,
    group: u32,
    ours: Entry,
    ahead: Entry,
}

impl Racer {
    /// Whether the racer ahead has left. That one may have given up before it reached the front.
    pub(super) fn is_at_front(&self) -> bool {
        self.ahead == self.ours || !self.queues.is_racing(self.ahead)
    }

    /// Whether its group is favoured, which it makes so if the favoured one has no racers.
    pub(super) fn claim_favour(&self) -> bool {
        if self.queues.favoured().load(Relaxed) != self.group {
            if !self.queues.is_empty() {
                return false;
            }
            self.queues.favoured().store(self.group, Relaxed);
        }
        true
    }
}

impl Drop for Racer {
    fn drop(&mut self) {
        slot(self.ours.slot).store(self.ours.count.wrapping_add(1).into(), Relaxed);
    }
}

#[cfg(all(test, not(feature = "model")))]
mod tests {
    use std::thread;

    use super::*;

    /// Each racer gets a thread, and so a slot, of its own. No two tests use the same tails.
    fn join<const N: usize>(lock: u8, groups: [u8; N]) -> [Racer; N] {
        groups.map(|group| thread::spawn(move || SpinQueues { lock }.join(group)).join().unwrap())
    }

    #[test]
    fn racers_come_to_the_front_in_order_and_each_group_has_its_own() {
        let [first, second, third, stranger] = join(11, [0, 0, 0, 1]);
        assert_eq!(
            [&first, &second, &third, &stranger].map(Racer::is_at_front),
            [true, false, false, true]
        );
        drop(first);
        assert_eq!([&second, &third].map(Racer::is_at_front), [true, false]);
        drop(second);
        assert!(third.is_at_front());
    }

    #[test]
    fn the_favour_stays_with_a_group_until_it_has_no_racers_or_a_leader_takes_it() {
        let [ours, next, stranger] = join(21, [0, 0, 1]);
        assert!(ours.claim_favour() && !stranger.claim_favour());
        drop(ours);
        assert!(next.claim_favour() && !stranger.claim_favour());
        drop(next);
        assert!(stranger.claim_favour());
        let [leader] = join(21, [2]);
        assert!(!leader.claim_favour());
        leader.queues.favour(2);
        assert!(leader.claim_favour() && !stranger.claim_favour());
    }

    #[test]
    fn nobody_waits_behind_a_racer_for_another_lock() {
        let ([_first], [second]) = (join(31, [2]), join(33, [0]));
        assert!(second.ahead.lock == 31 && second.is_at_front());
    }

    #[test]
    fn a_thread_does_not_wait_behind_itself_when_its_count_wraps() {
        let queues = SpinQueues { lock: 41 };
        drop(queues.join(0));
        (1..1 << 16).for_each(|_| drop(queues.join(1)));
        let again = queues.join(0);
        assert!(again.ahead == again.ours && again.is_at_front());
    }
}
