//! The arbiter's FIFO queue, in which no thread depends on another to go on.
//!
//! It is two counters, as in a ticket lock: the next ticket to give out, and the
//! ticket that is being served. The owner of that ticket is the *head*. When it
//! sees that it is, it takes *priority*, and the other threads stand aside.
//!
//! | `serving` holds              | meaning                       | it may last for |
//! | ---------------------------- | ----------------------------- | --------------- |
//! | a ticket                     | the head has not begun        | the least lease |
//! | a ticket, attempt and lease  | the head is in that attempt   | that lease      |
//!
//! Invariants:
//!
//! 1. `serving` only moves forward, by compare-and-swap, and never passes `tickets`.
//! 2. Standing aside is a courtesy: the operations are correct without it. So any
//!    thread that has seen one value outlast its lease serves the next ticket.
//! 3. Nobody is woken, because whatever wakes a thread may take a lock that a
//!    stopped thread holds. Waiters poll, and sleep between looks if it takes long.

use core::time::Duration;

use crate::sys::atomic::AtomicU32;
use crate::sys::atomic::Ordering::{Relaxed, SeqCst};
use crate::{Backoff, stats, sys, wait};

/// Tickets count in the top 24 bits of a word, and so wrap as the word does.
const ONE_TICKET: u32 = 1 << 8;
/// The next four bits count attempts, and the lowest four hold a [`Lease`].
const ONE_ATTEMPT: u32 = 1 << 4;
/// The most attempts with priority that the word can count.
pub(super) const MOST_ATTEMPTS: u32 = ONE_TICKET / ONE_ATTEMPT - 1;

/// A waiter yields until the queue has stood still for this long, and then sleeps.
/// The shortest sleep takes about an eighth of it.
const YIELD_FOR: Duration = Duration::from_micros(500);
/// Each sleep is this share of the time that the queue has stood still.
const NAP_SHARE: u32 = 8;
/// A ticket's owner must wake in time to take its priority.
const LONGEST_NAP_IN_QUEUE: Duration = Duration::from_millis(1);

/// For how long the others stand aside for one attempt: 3 ms, doubled this often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lease(u32);

impl Lease {
    /// About a time slice, so that a head which loses its CPU once can still finish.
    pub(super) const LEAST: Self = Self(0);
    /// 192 ms, which is enough for an attempt of 50 ms that has half of a CPU.
    const MOST: Self = Self(6);

    /// The least lease that is twice as long as `attempt`, or else the most.
    pub(super) fn covering(attempt: Duration) -> Self {
        (0..Self::MOST.0)
            .map(Self)
            .find(|lease| lease.length() / 2 >= attempt)
            .unwrap_or(Self::MOST)
    }

    fn length(self) -> Duration {
        Duration::from_millis(3 << self.0)
    }
}

/// A value of `serving`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Serving(u32);

impl Serving {
    fn ticket(self) -> u32 {
        self.0 & !(ONE_TICKET - 1)
    }

    /// How many attempts the head has begun with priority.
    pub(super) fn attempts(self) -> u32 {
        self.0 % ONE_TICKET / ONE_ATTEMPT
    }

    #[inline]
    fn has_priority(self) -> bool {
        !self.0.is_multiple_of(ONE_TICKET)
    }

    fn lease(self) -> Lease {
        Lease(self.0 % ONE_ATTEMPT)
    }
}

pub(super) struct Queue {
    tickets: AtomicU32,
    /// Priority is stored and looked for with `SeqCst`, so an attempt that begins
    /// later sees it. Neither word publishes any data.
    serving: AtomicU32,
}

impl Queue {
    pub(super) const fn starting_at(ticket: u32) -> Self {
        let word = ticket.wrapping_mul(ONE_TICKET);
        Self { tickets: AtomicU32::new(word), serving: AtomicU32::new(word) }
    }

    #[inline]
    fn serving(&self) -> Serving {
        Serving(self.serving.load(SeqCst))
    }

    #[inline]
    pub(super) fn has_priority(&self) -> bool {
        self.serving().has_priority()
    }

    /// Draws a ticket and waits until it is served, or until it has been passed over.
    pub(super) fn wait_for_head(&self) -> Option<Serving> {
        stats::note_ticket();
        let ticket = self.tickets.fetch_add(ONE_TICKET, Relaxed);
        let is_waiting = |serving: Serving| {
            let place = |ticket: u32| ticket.wrapping_sub(serving.ticket()).cast_signed();
            // The upper limit matters if the tickets wrapped while we were stopped.
            (1..place(self.tickets.load(Relaxed))).contains(&place(ticket))
        };
        Some(self.wait_while(LONGEST_NAP_IN_QUEUE, is_waiting)).filter(|seen| seen.0 == ticket)
    }

    /// Begins the head's next attempt, unless its ticket is no longer being served.
    pub(super) fn begin_attempt(&self, last: Serving, lease: Lease) -> Option<Serving> {
        let next = last.ticket() + (last.attempts() + 1) * ONE_ATTEMPT + lease.0;
        self.serving.compare_exchange(last.0, next, SeqCst, Relaxed).ok().map(|_| Serving(next))
    }

    /// Serves the next ticket, unless `serving` has changed from `seen`.
    pub(super) fn serve_next(&self, seen: Serving) {
        let next = seen.ticket().wrapping_add(ONE_TICKET);
        let _ = self.serving.compare_exchange(seen.0, next, Relaxed, Relaxed);
    }

    /// Stands aside until nobody has priority.
    pub(super) fn wait_out_priority(&self) {
        let (arrival, mut first) = (sys::now(), None);
        self.wait_while(Duration::MAX, |serving| {
            // Heads may follow each other for ever, and must not starve us.
            let is_first = *first.get_or_insert(serving.ticket()) == serving.ticket();
            serving.has_priority() && (is_first || sys::now() - arrival < Lease::LEAST.length())
        });
    }

    /// Polls `serving`, and returns the first value that `must_wait` lets pass.
    fn wait_while(
        &self,
        longest_nap: Duration,
        mut must_wait: impl FnMut(Serving) -> bool,
    ) -> Serving {
        let (backoff, mut watched) = (Backoff::new(), None);
        loop {
            // The clock is read first, so that the value is known to have lasted until `now`.
            let (now, serving) = (sys::now(), self.serving());
            if !must_wait(serving) {
                return serving;
            }
            watched.take_if(|(earlier, _)| *earlier != serving);
            let lasted = now - watched.get_or_insert_with(|| (serving, sys::now())).1;
            if lasted >= serving.lease().length() {
                self.serve_next(serving); // Invariant 2.
            } else if lasted < YIELD_FOR {
                backoff.snooze();
            } else {
                wait::sleep(longest_nap.min(lasted / NAP_SHARE));
            }
        }
    }
}
