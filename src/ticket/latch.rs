//! The small lock that guards the links of a queue.
//!
//! Drawing a ticket takes the latch, so the latch must not starve anyone either.
//! Yet a strictly fair one would form a convoy behind each preempted holder. So
//! threads race for a word, and the losers join an MCS queue, which takes one
//! swap and cannot be lost. The first in that queue claims the word once it is running.
//!
//! | `word`           | who may take it | what a release does            |
//! | ---------------- | --------------- | ------------------------------ |
//! | `FREE`           | anyone          |                                |
//! | `HELD`           | nobody          | makes it `FREE`                |
//! | `HELD + CLAIMED` | nobody          | makes it `CLAIMED`, and wakes  |
//! | `CLAIMED`        | the first loser |                                |
//!
//! Invariants:
//!
//! 1. Exclusion rests on `word` alone.
//! 2. Only the first loser adds `CLAIMED`, and only it sleeps on the word. It clears the claim
//!    by taking the word, before the next loser becomes the first.
//! 3. A loser's node stays alive until it has left the queue or has promoted the next.

use core::ptr;

use super::signal::Signal;
use super::spin::Spin;
use crate::jitter;
use crate::sys::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicPtr, AtomicU32};
use crate::sys::{self, futex};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CLAIMED: u32 = 2;

/// A holder only relinks a few nodes. After this long it has been preempted.
const SPIN_NANOS: u64 = 4_000;
/// A racer's gaps double from this, so that a crowd spreads out instead of queueing.
const FIRST_GAP_NANOS: u64 = 64;
/// The last gap is about twice `SPIN_NANOS`.
const RACES: usize = 8;

pub(super) struct Latch {
    word: AtomicU32,
    last_loser: AtomicPtr<Loser>,
}

struct Loser {
    /// Raised when this loser is first in the queue.
    first: Signal,
    /// Raised when `next` is set.
    linked: Signal,
    next: AtomicPtr<Loser>,
}

impl Latch {
    pub(super) const fn new() -> Self {
        Self { word: AtomicU32::new(FREE), last_loser: AtomicPtr::new(ptr::null_mut()) }
    }

    fn try_take(&self, from: u32) -> bool {
        // Acquire pairs with the Release in `release`.
        self.word.compare_exchange(from, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub(super) fn acquire(&self) {
        if !self.try_take(FREE) {
            self.acquire_contended();
        }
    }

    #[cold]
    fn acquire_contended(&self) {
        for race in (0..sys::shrunk(RACES)).take_while(|_| sys::has_other_cpus()) {
            sys::pause(jitter::upper_half(FIRST_GAP_NANOS << race, sys::random()));
            if self.word.load(Relaxed) == FREE && self.try_take(FREE) {
                return;
            }
        }

        let me = Loser {
            first: Signal::new(),
            linked: Signal::new(),
            next: AtomicPtr::new(ptr::null_mut()),
        };
        let me_ptr = ptr::from_ref(&me).cast_mut();
        // Release publishes our node, and Acquire receives the one ahead.
        let ahead = self.last_loser.swap(me_ptr, AcqRel);
        if !ahead.is_null() {
            // SAFETY: a loser that is not the last stays until `linked` is raised.
            drop(unsafe {
                (*ahead).next.store(me_ptr, Relaxed);
                Signal::raise(&raw const (*ahead).linked)
            });
            me.first.wait(Spin::NONE, None);
        }

        // We are the first loser now, so the bit is clear (invariant 2).
        self.word.fetch_add(CLAIMED, Relaxed);
        // The latch stands idle while it is claimed, so sleeping at once would stall everyone.
        let mut spin = Spin::up_to(SPIN_NANOS);
        while spin.poll() && self.word.load(Relaxed) != CLAIMED {}
        while !self.try_take(CLAIMED) {
            futex::wait(&self.word, HELD | CLAIMED, None);
        }

        // With Release, the next loser to find the queue empty adds its claim only
        // after ours was cleared (invariant 2).
        if self.last_loser.compare_exchange(me_ptr, ptr::null_mut(), Release, Relaxed).is_err() {
            me.linked.wait(Spin::up_to(SPIN_NANOS), None);
            // SAFETY: the next loser stays until `first` is raised.
            drop(unsafe { Signal::raise(&raw const (*me.next.load(Relaxed)).first) });
        }
    }

    /// The caller holds the latch.
    #[inline]
    pub(super) fn release(&self) {
        if self.word.fetch_sub(HELD, Release) & CLAIMED != 0 {
            futex::wake(&self.word);
        }
    }
}
