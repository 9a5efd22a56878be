//! The waiter's half of the [`protocol`](super::protocol), for a task or a thread.

use core::pin::Pin;
use core::task::Waker;

use super::error::AcquireError;
use super::protocol::{GRANTED, OFFERED, Permits, REFUSED, Request, WAITING};
use super::word::Refusal;
use crate::cas;
use crate::stats::{Caller, Kind, Wait};
use crate::sys::atomic::Ordering::{Acquire, Relaxed};
use crate::ticket::Place;
use crate::wait::{Awaited, Spin};

/// A task spins for this long, which is about as long as a few switches between tasks.
const SPIN_NANOS: u64 = 2_000;
/// Its gaps double from this, in which a holder can get through several sections.
const FIRST_GAP_NANOS: u64 = 512;

type Outcome = Result<(), AcquireError>;

impl Permits {
    /// Takes `wanted` permits if a newcomer may. It takes no latch.
    #[inline]
    pub(super) fn try_acquire(&self, wanted: u32) -> Result<(), Refusal> {
        cas::retry(|| self.attempt(wanted).map(|has_won| has_won.then_some(())).transpose())
    }

    /// Follows a `first` attempt that failed. Returns `None` if it is time to draw a ticket.
    fn race(&self, wanted: u32, first: Result<bool, Refusal>) -> Option<Outcome> {
        let spin = match first {
            // Whoever won the word is running.
            Ok(_) => Spin::always(SPIN_NANOS),
            // A queue is a sign that the holders are not.
            Err(Refusal::TooFew) if !self.has_queue() => Spin::new(Awaited::Permits, SPIN_NANOS, 0),
            Err(_) => Spin::always(0),
        };
        let mut last = first;
        spin.gaps(FIRST_GAP_NANOS, 1).until(None, || {
            last = self.attempt(wanted);
            !matches!(last, Ok(false) | Err(Refusal::TooFew))
        });
        match last {
            Ok(true) => Some(Ok(())),
            Err(Refusal::Closed) => Some(Err(AcquireError(()))),
            _ => None,
        }
    }

    /// Goes on with `waiting`, which is made now if the `first` attempt has just failed.
    #[cold]
    #[inline(never)]
    pub(super) fn wait(
        &self,
        mut waiting: Pin<&mut Option<Waiting>>,
        first: Option<(Result<bool, Refusal>, Caller)>,
        (wanted, is_upgrade): (u32, bool),
        waker: Option<&Waker>,
    ) -> Option<Outcome> {
        if let Some((first, caller)) = first {
            let caller = if first == Err(Refusal::Closed) { Caller::UNRECORDED } else { caller };
            let mut wait = Wait::begin(caller, Kind::Async);
            if let Some(outcome) = wait.during(|| self.race(wanted, first)) {
                return Some(outcome);
            }
            let place = Place::new(Request::new(wanted, is_upgrade));
            waiting.set(Some(Waiting { place, identity: None, wait: Some(wait) }));
        }
        // SAFETY: the place is never moved.
        let Waiting { place, identity, wait } = unsafe { waiting.get_unchecked_mut() }.as_mut()?;
        // SAFETY: as above.
        let place = unsafe { Pin::new_unchecked(&*place) };
        let outcome = wait.as_mut()?.during(|| self.wait_in_queue(place, identity, waker))?;
        *wait = None;
        self.note_polled(&place.data);
        Some(outcome)
    }

    fn wait_in_queue(
        &self,
        place: Pin<&Place<Request>>,
        identity: &mut Option<Identity>,
        waker: Option<&Waker>,
    ) -> Option<Outcome> {
        let is_same = |waker| *identity == Some(identity_of(waker));
        match place.data.stage.load(Relaxed) {
            GRANTED | REFUSED => return outcome_of(place),
            // It is likely to be served now, and then needs no waker.
            OFFERED if self.has_free(place.data.wanted) => {
                if let Some(outcome) = self.visit_queue(place, None) {
                    return Some(outcome);
                }
            }
            // Something else has had the task polled, and the ticket still has its waker. A thread
            // cannot skip the latch, because it is woken before its stage is stored.
            WAITING if place.has_joined() && waker.is_some_and(is_same) => return None,
            _ => {}
        }
        let waker = waker.cloned();
        *identity = waker.as_ref().map(identity_of);
        self.visit_queue(place, waker)
    }

    fn visit_queue(&self, place: Pin<&Place<Request>>, waker: Option<Waker>) -> Option<Outcome> {
        // The queue is declared last, so that it is closed before any waker is dropped.
        let (_old_waker, mut queue);
        queue = self.queue();
        if outcome_of(place).is_none() {
            if !place.has_joined() {
                self.draw(&mut queue, place); // A fork may have lost an earlier ticket.
            }
            _old_waker = waker.and_then(|waker| queue.replace_waker(&place, waker));
            // An upgrade may have displaced it since the offer.
            let was_offered = place.data.stage.load(Relaxed) == OFFERED;
            if was_offered {
                place.data.stage.store(WAITING, Relaxed);
            }
            if queue.is_head(&place) {
                if was_offered {
                    self.claim(&place);
                }
                self.serve(&mut queue, Some(&place));
            }
        }
        outcome_of(place)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn give_up(&self, place: &Place<Request>) {
        self.withdraw(&mut self.queue(), place);
        if place.data.stage.load(Relaxed) == GRANTED {
            self.note_polled(&place.data);
            self.release(place.data.wanted.into());
        }
    }
}

/// How a wait in the queue has ended, if it has.
fn outcome_of(place: Pin<&Place<Request>>) -> Option<Outcome> {
    // Acquire pairs with the Release in `dismiss_head`.
    let outcome = match place.data.stage.load(Acquire) {
        GRANTED => Ok(()),
        REFUSED => Err(AcquireError(())),
        _ => return None,
    };
    // SAFETY: the ticket has been taken out for good (invariant 6).
    unsafe { place.note_moved_to(None) };
    Some(outcome)
}

/// What `Waker::will_wake` compares, which can be done without the latch.
type Identity = [usize; 2];

fn identity_of(waker: &Waker) -> Identity {
    [waker.data().addr(), core::ptr::from_ref(waker.vtable()).addr()]
}

/// What a request has once it has raced in vain.
pub(super) struct Waiting {
    pub(super) place: Place<Request>,
    /// Of the waker that the ticket was last given.
    identity: Option<Identity>,
    /// Until the wait has ended.
    wait: Option<Wait>,
}
