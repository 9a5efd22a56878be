//! Sleeping on a wake-up that its waker may fail to send.
//!
//! A waiter announces that it will sleep, and then looks at what it waits for. A waker changes
//! that, and then looks for an announcement. If all four accesses are `SeqCst`, at least one side
//! sees the other, and that is how it is done on every CPU but x86-64.
//!
//! There the waker makes a plain store instead, which saves up to half the cost of an uncontended
//! lock. Each side can then miss the other for as long as that store waits in the CPU's store
//! buffer. So the waiter *watches*: it goes on looking for a while before it sleeps. No CPU
//! promises such a limit, so it also sleeps with a timeout, its *alarm*.

use core::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use core::time::Duration;
use std::time::Instant;

use super::Spin;
use crate::sys;

/// Several times as long as a store waits behind a full buffer of stores that all miss the cache.
/// An interrupt empties the buffer.
const WATCH_NANOS: u64 = 10_000;
/// It is this long because a timer that is due before the scheduler's next tick makes every
/// sleep dearer.
const FIRST_ALARM: Duration = Duration::from_millis(4);
/// Only the first sleep can miss a store, so later alarms double up to this.
const LONGEST_ALARM: Duration = Duration::from_secs(1);
/// How often a waiter looks while its waker is preempted at [`Sight::Ending`].
const POLL: Duration = Duration::from_micros(200);

/// The ordering for a waker's store, which needs `weak` for its own sake.
#[inline(always)]
pub(crate) fn store_order(weak: Ordering) -> Ordering {
    if sys::stores_may_lag() { weak } else { SeqCst }
}

/// The ordering for the waker's load. Calling this keeps the compiler from putting it first.
#[inline(always)]
pub(crate) fn load_order() -> Ordering {
    core::sync::atomic::compiler_fence(SeqCst);
    store_order(Relaxed)
}

/// What a waiter sees after its announcement.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sight {
    /// There is no more need to wait.
    Over,
    /// The waker has yet to look for an announcement.
    Pending,
    /// The waker is about to end the wait, and may have looked already.
    Ending,
}

impl From<bool> for Sight {
    fn from(is_over: bool) -> Self {
        if is_over { Self::Over } else { Self::Pending }
    }
}

/// For how long the next sleep of one wait may last, if there is a limit.
pub(crate) struct Alarm(Option<Duration>);

impl Alarm {
    /// For a wait whose waker always uses `SeqCst`.
    pub(crate) const NONE: Self = Self(None);

    /// For a wait whose waker uses [`store_order`] and [`load_order`].
    pub(crate) fn new() -> Self {
        Self(sys::stores_may_lag().then_some(FIRST_ALARM))
    }

    /// Follows an announcement, and returns what the caller should sleep on.
    pub(crate) fn watch(&self, mut look: impl FnMut() -> Sight) -> Sight {
        // The watch only repeats a look, so most models leave it out.
        let mut watch = Spin::always(sys::overrule(WATCH_NANOS, &[0], 0));
        loop {
            match look() {
                Sight::Pending if self.0.is_some() && watch.pause() => {}
                Sight::Ending if watch.pause() => {}
                sight => return sight,
            }
        }
    }

    /// Calls `sleep` unless the wait is over, and returns its result: whether the thread was
    /// woken before the time that it was given.
    pub(crate) fn sleep(
        &mut self,
        sight: Sight,
        deadline: Option<Instant>,
        sleep: impl FnOnce(Option<Instant>) -> bool,
    ) -> bool {
        let longest = match sight {
            Sight::Over => return false,
            Sight::Pending => self.0,
            Sight::Ending => Some(POLL),
        };
        let is_woken = sleep(longest.map(|it| sys::now() + it).into_iter().chain(deadline).min());
        self.0 =
            self.0.map(|last| if is_woken { FIRST_ALARM } else { LONGEST_ALARM.min(last * 2) });
        is_woken
    }
}
