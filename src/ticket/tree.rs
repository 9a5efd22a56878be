//! How to find one key's queue among all those that share a latch.
//!
//! The heads of the queues form a digital search tree: each head has four branches,
//! and the hash of a key picks a branch at each level. It needs no memory besides
//! the tickets and no balancing, and a search passes about log₄ n of n heads.
//!
//! Invariant: the hash of every head's key spells out the way to it from the root.

use super::{Key, Latched, Node, Ticket};
use crate::sys;

pub(super) type Link = Latched<Option<Node>>;

impl Link {
    fn take(&self) -> Option<Node> {
        self.get().inspect(|_| self.set(None))
    }
}

/// Four links and a latch fit in one cache line.
const BITS_PER_LEVEL: u32 = 2;

/// The root of a tree, or the part of it below one head. The latch guards it, and
/// every ticket that it leads to is in a queue, and so alive.
pub(super) struct Branches([Link; 1 << BITS_PER_LEVEL]);

impl Branches {
    pub(super) const fn new() -> Self {
        Self([const { Latched::new(None) }; _])
    }

    fn follow<'a>(&'a self, link: &Link) -> Option<&'a Ticket<()>> {
        // SAFETY: a link of the tree leads to a ticket that is in a queue.
        link.get().map(|ticket| unsafe { ticket.as_ref() })
    }

    /// Prepares to write the heads of this level, of which there is seldom more than one. A search
    /// would fetch the first cache line of one only to read it, and the second not at all.
    #[inline]
    pub(super) fn prefetch_for_write(&self) {
        for head in self.0.iter().filter_map(|link| self.follow(link)) {
            sys::prefetch_for_write(&head.key);
            sys::prefetch_for_write(&head.data);
        }
    }

    /// The link to the head for `key`, or else the empty one where that belongs.
    #[inline]
    pub(super) fn find(&self, key: Key) -> &Link {
        // The multiplier is odd, so no two addresses have the same way. It is not the
        // table's, because the keys in one tree agree in the top bits of that hash.
        let (mut level, mut way) = (self, (key.0 as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93));
        loop {
            let link = &level.0[(way >> (u64::BITS - BITS_PER_LEVEL)) as usize];
            match self.follow(link) {
                Some(other) if other.key.get() != key => level = &other.branches,
                _ => return link,
            }
            way <<= BITS_PER_LEVEL;
        }
    }

    /// Makes `link` lead to `new`, which takes over the branches of any head there.
    ///
    /// # Safety
    ///
    /// `new` is in a queue but not in the tree, and the way of its key passes `link`.
    pub(super) unsafe fn put(&self, link: &Link, new: Node) {
        if let Some(old) = self.follow(link) {
            // SAFETY: the caller's promise.
            let heirs = unsafe { &new.as_ref().branches.0 };
            for (branch, heir) in old.branches.0.iter().zip(heirs) {
                heir.set(branch.take());
            }
        }
        link.set(Some(new));
    }

    /// Takes the head at `link` out of the tree, and fills the gap with a leaf.
    pub(super) fn remove(&self, link: &Link) {
        let down = |link: &&Link| {
            self.follow(link)?.branches.0.iter().find(|branch| branch.get().is_some())
        };
        match core::iter::successors(down(&link), down).last().and_then(Link::take) {
            // SAFETY: the leaf was below `link`, so its way passes there.
            Some(leaf) => unsafe { self.put(link, leaf) },
            None => link.set(None),
        }
    }
}

#[cfg(all(test, not(feature = "model")))]
mod tests {
    use std::boxed::Box;
    use std::collections::VecDeque;
    use std::vec::Vec;

    use super::super::{Entry, Left, Place, Queue};
    use super::*;

    struct Number(usize);

    /// Each test has an entry to itself.
    fn open(test: usize) -> Queue<Number> {
        static ENTRIES: [Entry; 2] = [const { Entry::new() }; _];
        Queue::open(&ENTRIES[test], 0)
    }

    fn depth(level: &Branches) -> usize {
        let heads = level.0.iter().filter_map(|link| level.follow(link));
        heads.map(|head| 1 + depth(&head.branches)).max().unwrap_or(0)
    }

    #[test]
    fn queues_stay_whole_while_others_come_and_go() {
        const KEYS: usize = 200;
        let places = Vec::from_iter((0..2 * KEYS).map(|at| Box::pin(Place::new(Number(at)))));
        let (mut latch, mut rng) = (open(0), fastrand::Rng::with_seed(1));
        let mut expected = std::vec![VecDeque::new(); KEYS];
        for _ in 0..20_000 {
            let (number, at_front) = (rng.usize(..places.len()), rng.bool());
            let (place, ours) = (places[number].as_ref(), &mut expected[number % KEYS]);
            latch.with_address(number % KEYS, |queue| {
                if let Some(index) = ours.iter().position(|&other| other == number) {
                    assert_eq!(place.leave(queue) == Left::Head, index == 0);
                    ours.remove(index);
                } else {
                    place.join_ahead(queue, |_| at_front);
                    ours.insert(if at_front { 0 } else { ours.len() }, number);
                }
            });
            let key = rng.usize(..KEYS);
            latch.with_address(key, |queue| {
                assert!(queue.tickets().map(|ticket| &ticket.data.0).eq(&expected[key]));
            });
        }
        drop((latch, places));
        assert_eq!(depth(&open(0).entry.heads), 0, "a dropped place stayed in its queue");
    }

    #[test]
    fn a_search_among_thousands_of_queues_passes_few() {
        for stride in [1, 8, 4_096, 2 << 20] {
            let places = Vec::from_iter((0..1_024).map(|at| Box::pin(Place::new(Number(at)))));
            let mut latch = open(1);
            for place in &places {
                latch.with_address(place.data.0 * stride, |queue| place.as_ref().join(queue));
            }
            assert!((5..=9).contains(&depth(&latch.entry.heads)));
        }
    }
}
