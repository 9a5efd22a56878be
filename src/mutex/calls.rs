//! Waking tickets before they become the head.
//!
//! If only the head were ever woken, the queue would move by one ticket for each wake-up, and
//! those take tens of microseconds. So waiters *call* other tickets. A called thread keeps its
//! place, and if it gets the lock before the head, it is an overtake like any other. No guarantee
//! rests on a call being made, or on who gets it.
//!
//! | caller                                       | whom it calls                    | [`Call`]    |
//! | -------------------------------------------- | -------------------------------- | ----------- |
//! | a thread that queues for a saturated lock    | the next few heads               | `StayAwake` |
//! | the head of a lock that nobody is using      | the same                         | `StayAwake` |
//! | the head of any other lock, as a *leader*    | its *crew*, from its cache group | `Race`      |
//! | a leader, after its crew                     | the first other ticket           | `Lead`      |
//! | a member of a crew that finds the lock idle  | two more from its group          | `Race`      |
//! | an unlock that has been asked to stand aside | an occasional caller             | `Race`      |
//!
//! A crew takes the lock over from the one before, whose threads then use up their time for
//! spinning and queue together. The system calls fall to threads that are waiting anyway.

use core::ptr;

use super::protocol::{Queue, Waiter};
use super::tactics::Record;
use crate::sys;
use crate::ticket::Ticket;
use crate::wait::Signal;

/// The largest crew, with its leader. It takes about two wake-ups' time to call this many.
const CREW: usize = sys::shrunk_to_two(8);
/// How far into the queue a crew is looked for. Threads that run together queue together, so
/// after one round a crew is mostly in one piece.
const CREW_WITHIN: usize = 64;
/// How far from the back an unlock looks for an occasional caller, who has only just come.
const OCCASIONAL_WITHIN: usize = 16;

/// What a ticket behind the head has been woken for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Call {
    /// It has not been called, and may be.
    None,
    /// The same, and it would like the next unlock to call it.
    Wanted,
    /// It will soon be the head.
    StayAwake,
    Race,
    /// It should call its own crew, so that the next one is waking while this one runs.
    Lead,
    /// It is not to be called, because it is racing already or is to be woken only as the head.
    Busy,
}

fn is_uncalled(ticket: &Ticket<Waiter>) -> bool {
    matches!(ticket.data.call.get(), Call::None | Call::Wanted)
}

fn call(queue: &Queue, ticket: &Ticket<Waiter>, call: Call) {
    ticket.data.call.set(call);
    queue.wake(ticket);
}

/// Makes sure that the next few heads are awake when their turns come. `ours` has just joined.
pub(super) fn call_next_heads(queue: &Queue, ours: &Ticket<Waiter>) {
    let is_served = queue.head().is_some_and(|head| head.data.reserved_at.get().is_some());
    let next =
        queue.tickets().take(Record::of(queue).heads_awake() + usize::from(is_served)).skip(1);
    // A queue can put off two system calls until it is closed.
    for ticket in next.filter(|&it| !ptr::eq(it, ours) && is_uncalled(it)).take(2) {
        call(queue, ticket, Call::StayAwake);
    }
}

/// Wakes two more of the next tickets, for a lock that nobody else is using.
pub(super) fn call_in_order(queue: &Queue) {
    let next = queue.tickets().take(CREW).skip(1).filter(|it| is_uncalled(it));
    next.take(2).for_each(|ticket| call(queue, ticket, Call::StayAwake));
}

/// Calls the crew of `ours`, which is in `queue`, and then the leader of the next crew.
pub(super) fn call_crew(queue: Queue, ours: &Ticket<Waiter>) {
    ours.data.call.set(Call::Busy);
    let size = Record::of(&queue).crew().min(CREW).saturating_sub(1);
    let (mut wakes, mut count, mut leader) = ([const { None }; CREW], 0, None);
    let mut call = |index: usize, ticket: &Ticket<Waiter>, call| {
        ticket.data.call.set(call);
        // SAFETY: its owner needs the latch to free it.
        wakes[index] = unsafe { Signal::raise(&ticket.signal) };
    };
    let group = sys::cache_group();
    // An earlier leader that has yet to wake is chosen again, so that there is only ever one.
    let may_lead = |it: &&Ticket<Waiter>| !matches!(it.data.call.get(), Call::Race | Call::Busy);
    for ticket in queue.tickets().take(CREW_WITHIN).skip(1).filter(may_lead) {
        if count < size && ticket.data.group == group {
            call(count, ticket, Call::Race);
            count += 1;
        } else if leader.is_none() {
            leader = Some(ticket);
        }
        if count == size && leader.is_some() {
            break;
        }
    }
    if let Some(leader) = leader {
        call(count, leader, Call::Lead);
    }
    drop(queue);
    drop(wakes);
}

/// Calls the newest occasional caller that is asleep behind the head. Returns whether there was one.
pub(super) fn call_occasional(queue: &Queue) -> bool {
    let mut newest = queue.tickets_from_back().take(OCCASIONAL_WITHIN);
    let found = newest.find(|it| it.data.call.get() == Call::Wanted && !queue.is_head(it));
    found.inspect(|ticket| call(queue, ticket, Call::Race)).is_some()
}

/// Calls two more sleepers from this CPU's group, so that a queue for an idle lock empties fast.
pub(super) fn call_more(queue: &Queue) {
    let (group, sleepers) = (sys::cache_group(), queue.tickets().take(CREW_WITHIN).skip(1));
    let neighbours = sleepers.filter(|it| is_uncalled(it) && it.data.group == group);
    neighbours.take(2).for_each(|ticket| call(queue, ticket, Call::Race));
}
