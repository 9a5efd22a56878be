//! How a writer waits for the last readers to leave.
//!
//! A reader may not touch the lock once it has given back its badge, because the writer may
//! free it. So the writer sleeps on a word of a static table, which other locks can share. Waking
//! it takes no latch, so a signal handler can end a read whatever its thread was doing.
//!
//! A reader empties its slot and then loads that word with no fence between, as in the mutex's
//! unlock. The remedy is the same: the writer watches for a while, and then sets an alarm.

use std::time::Instant;

use crate::mutex::{self, Alarm};
use crate::sys::atomic::Ordering::{self, Relaxed, SeqCst};
use crate::sys::atomic::{AtomicU32, fence};
use crate::sys::{self, futex};
use crate::ticket::{Spin, has_passed};

/// Most reads are over by now, and have then been spared a system call.
const SPIN_NANOS: u64 = 2_000;

/// A writer may be asleep on the word. The other bits count the wake-ups.
const ASLEEP: u32 = 1;

/// The word on which the writer of the lock at `address` sleeps.
#[inline]
fn sleepers(address: usize) -> &'static AtomicU32 {
    const ENTRIES: usize = sys::shrunk(1_024);
    sys::global!(fn table() -> [AtomicU32; ENTRIES] = [const { AtomicU32::new(0) }; _]);
    &table()[sys::spread(address, ENTRIES)]
}

/// Follows a failed `attempt`, and repeats it until it succeeds or `deadline` is past.
pub(super) fn wait(address: usize, deadline: Option<Instant>, attempt: impl Fn() -> bool) -> bool {
    let succeeds_within = |mut spin: Spin| {
        core::iter::from_fn(|| (!has_passed(deadline) && spin.poll()).then(&attempt)).any(|won| won)
    };
    let (word, mut alarm) = (sleepers(address), Alarm::new());
    let mut has_succeeded = succeeds_within(Spin::up_to(SPIN_NANOS));
    while !has_succeeded && !has_passed(deadline) {
        let announced = word.fetch_or(ASLEEP, Relaxed) | ASLEEP;
        fence(SeqCst);
        has_succeeded = attempt() || succeeds_within(mutex::watch()) || {
            alarm.sleep_with(false, deadline, |until| {
                futex::wait(word, announced, until);
                word.load(Relaxed) != announced
            });
            attempt()
        };
    }
    has_succeeded
}

/// Wakes the writer of the lock at `address`, if it may be asleep.
#[inline]
pub(super) fn wake(address: usize, order: Ordering) {
    let word = sleepers(address);
    let seen = word.load(order);
    if seen & ASLEEP != 0 {
        wake_sleepers(word, seen);
    }
}

/// The same, for a reader that has emptied a slot with a plain store.
#[inline]
pub(super) fn wake_after_slot(address: usize) {
    sys::light_fence();
    wake(address, Relaxed);
}

#[cold]
fn wake_sleepers(word: &AtomicU32, seen: u32) {
    // Adding one clears the flag. If the word has changed, another reader has done so, and wakes.
    if word.compare_exchange(seen, seen.wrapping_add(1), Relaxed, Relaxed).is_ok() {
        futex::wake_all(word);
    }
}
