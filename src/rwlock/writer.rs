//! How a writer waits for the last readers to leave.
//!
//! A reader may not touch the lock once it has given back its badge, because the writer may
//! free it. So a writer that is going to sleep says so in a static table of counts.
//!
//! A reader empties its slot and then loads that count with no fence between, as in the mutex's
//! unlock. The remedy is the same: the writer looks on for a while, and then sets an alarm.

use core::pin::pin;
use std::time::Instant;

use crate::mutex::{Alarm, STORE_DELAY_NANOS};
use crate::sys;
use crate::sys::atomic::Ordering::{self, Relaxed, SeqCst};
use crate::sys::atomic::{AtomicU32, fence};
use crate::ticket::{self, Line, Place, Signal, Spin, has_passed};

/// Most reads are over by now, and have then been spared the call of `wake_sleeper`.
const SPIN_NANOS: u64 = 2_000;

struct Writer;

ticket::lines!(Writer, woken by Signal);

/// How many writers may be asleep on this lock and on those that share its entry.
#[inline]
fn sleepers(address: usize) -> &'static AtomicU32 {
    const ENTRIES: usize = sys::shrunk(256);
    sys::global!(fn table() -> [AtomicU32; ENTRIES] = [const { AtomicU32::new(0) }; _]);
    &table()[sys::spread(address, ENTRIES)]
}

/// Follows a failed `attempt`, and repeats it until it succeeds or `deadline` is past.
pub(super) fn wait(address: usize, deadline: Option<Instant>, attempt: impl Fn() -> bool) -> bool {
    let spin_for = |nanos| {
        let mut spin = Spin::up_to(nanos);
        while !has_passed(deadline) && spin.poll() {
            if attempt() {
                return true;
            }
        }
        false
    };
    let mut has_succeeded = spin_for(SPIN_NANOS);
    if has_succeeded || has_passed(deadline) {
        return has_succeeded;
    }

    let (place, mut alarm) = (pin!(Place::new(Writer)), Alarm::new());
    place.as_ref().join(&mut Line::open(address));
    sleepers(address).fetch_add(1, Relaxed);
    fence(SeqCst);
    has_succeeded = attempt() || spin_for(STORE_DELAY_NANOS);
    while !has_succeeded && !has_passed(deadline) {
        alarm.sleep(&place.signal, false, deadline);
        has_succeeded = attempt();
    }
    sleepers(address).fetch_sub(1, Relaxed);
    has_succeeded
}

/// Wakes the writer of the lock at `address`, if it may be asleep.
#[inline]
pub(super) fn wake(address: usize, order: Ordering) {
    if sleepers(address).load(order) != 0 {
        wake_sleeper(address);
    }
}

#[cold]
fn wake_sleeper(address: usize) {
    let line = Line::<Writer>::open(address);
    if let Some(writer) = line.head() {
        line.wake(writer);
    }
}
