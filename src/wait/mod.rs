//! How a thread waits. Every primitive spins, yields and sleeps through this module.
//!
//! | to                                           | use                        |
//! | -------------------------------------------- | -------------------------- |
//! | spin and then yield, while that has paid     | [`Spin`]                   |
//! | sleep until another thread wakes this one    | [`Signal`]                 |
//! | sleep on an address, without joining a queue | [`address`]                |
//! | sleep although the waker has no fence        | [`Alarm`], [`store_order`] |

pub(crate) mod address;
mod alarm;
mod contention;
mod signal;
mod spin;

use core::time::Duration;
use std::time::Instant;

pub(crate) use alarm::{Alarm, Sight, load_order, store_order};
pub(crate) use contention::{charge_spinning, note_contention, spin_allowance};
pub(crate) use signal::{Signal, Wake};
pub(crate) use spin::{Awaited, REPLY_NANOS, Spin, YIELDS_PER_SLEEP};

use crate::sys;
#[allow(unused_imports, reason = "some serve optional features")]
pub(crate) use crate::sys::{futex, sleep, yield_now};

/// How many threads must be waking at once to hide the time that an idle CPU takes to start one.
pub(crate) const CONCURRENT_WAKES: usize = sys::shrunk(8);

/// The deadline for `timeout`. One too far off to represent is as good as none.
#[inline]
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    sys::now().checked_add(timeout)
}

/// Whether `deadline` has come. `None` never does. Where there is no clock, any other
/// deadline has, once the other threads have had a chance to run.
#[inline]
pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    let Some(deadline) = deadline else { return false };
    sys::try_now().map(|now| now >= deadline).unwrap_or_else(|| {
        sys::yield_now();
        true
    })
}
