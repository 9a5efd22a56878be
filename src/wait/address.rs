//! Sleeping on an address, as a futex does, but for any condition.
//!
//! The sleepers use a word of a static table, which other addresses can share. Waking them takes
//! no lock, so a signal handler may do it. Nor does it touch the address, which may be freed.

use std::time::Instant;

use super::{Alarm, has_passed};
use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{self, Relaxed, SeqCst};
use crate::sys::{self, futex};

/// A thread may be asleep on the word. The other bits count the wake-ups.
const ASLEEP: u32 = 1;

#[inline]
fn word_for(address: usize) -> &'static AtomicU32 {
    const WORDS: usize = sys::shrunk(1_024);
    sys::global!(fn table() -> [AtomicU32; WORDS] = [const { AtomicU32::new(0) }; _]);
    &table()[sys::spread(address, WORDS)]
}

/// Sleeps until `is_over`, whose loads must be `SeqCst`. Returns `false` once `deadline` is past.
pub(crate) fn sleep_until(
    address: usize,
    mut alarm: Alarm,
    deadline: Option<Instant>,
    is_over: impl Fn() -> bool,
) -> bool {
    let (word, mut has_ended) = (word_for(address), is_over());
    while !has_ended && !has_passed(deadline) {
        let announced = word.fetch_or(ASLEEP, SeqCst) | ASLEEP;
        let sight = alarm.watch(|| is_over().into());
        alarm.sleep(sight, deadline, |until| {
            crate::stats::note_ticket();
            crate::probe::sleep(word, announced, until);
            word.load(Relaxed) != announced
        });
        has_ended = sight == super::Sight::Over || is_over();
    }
    has_ended
}

/// Wakes every thread that sleeps on `address`. It looks for them with a load of this `order`.
#[inline]
pub(crate) fn wake(address: usize, order: Ordering) {
    let word = word_for(address);
    let seen = word.load(order);
    if seen & ASLEEP != 0 {
        wake_sleepers(word, seen);
    }
}

#[cold]
fn wake_sleepers(word: &AtomicU32, seen: u32) {
    // Adding one clears the flag. If the word has changed, another thread has done so, and wakes.
    if word.compare_exchange(seen, seen.wrapping_add(1), Relaxed, Relaxed).is_ok() {
        futex::wake(word, i32::MAX);
    }
}
