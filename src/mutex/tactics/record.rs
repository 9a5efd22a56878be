//! What past heads have measured on a lock, and the turns and crews that follow from it.

use core::cell::Cell;
use core::time::Duration;
use std::time::Instant;

use super::{WAKE_UP, spare_cpus};
use crate::jitter::nanos;
use crate::mutex::protocol::{Queue, Waiter};
use crate::sys;

/// A turn, unless the lock is saturated and either the queue is long or CPUs are spare.
const USUAL_TURN: u64 = 150_000;
/// The longest turn, for long sections, through most of which the head can then sleep.
pub(super) const LONG_TURN: u64 = 400_000;
/// With spare CPUs, turns shrink to this many cold sections. Longer sections gain little from
/// that, and the threads that stay awake for it would cost more CPU time than the work does.
const COLD_SECTIONS_PER_TURN: u64 = 64;
/// The members of a crew should each be able to have the lock once in this time.
const CREW_ROUND: u64 = 4_000;
/// A turn is shorter by this share of the last head's whole wait, so it halves with as many tickets.
const WAIT_SHARE: u64 = 8;
/// A hand-over that takes longer has left the lock idle, because the head was not running.
/// A saturated lock puts up with a whole wake-up, because its turns decide the worst wait.
const PROMPT_HAND_OVER: u64 = 5_000;
/// Turns grow so that the lock is idle like that for no more than one part in this many...
const IDLE_SHARE: u64 = 10;
/// ...but a saturated lock forgives one lost time slice, because any machine has those now and then.
const FORGIVEN_IDLING: u64 = 4_000_000;

sys::thread_local! {
    /// When this thread took a lock as its head, until it unlocks.
    static COLD_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// What past heads have measured on one lock. It is kept as the memo of the lock's queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Record {
    /// How long the lock has been idle for heads that were not running, less its share of the turns.
    idling: u64,
    /// The running average of a *cold section*: the first after a head takes the lock, which
    /// finds the data in the cache of a neighbouring CPU. Zero if none has been timed.
    pub(super) cold_section: u64,
    /// How long the last head had its ticket, which tells the length of the queue.
    last_wait: u64,
    /// The cache group of the last head.
    pub(super) last_group: u8,
    /// Whether the last turn ended with the lock saturated. A verdict that has not lasted so long
    /// may be only a presumption.
    pub(crate) was_saturated: bool,
}

impl Record {
    pub(crate) fn of(queue: &Queue) -> Self {
        let [idling, cold_section, last_wait, bytes] = queue.memo().map(u64::from);
        Self {
            idling,
            cold_section,
            last_wait,
            last_group: bytes as u8,
            was_saturated: bytes > 255,
        }
    }

    fn save(self, queue: &Queue) {
        let bytes = u64::from(self.was_saturated) << 8 | u64::from(self.last_group);
        let fields = [self.idling, self.cold_section, self.last_wait, bytes];
        queue.set_memo(fields.map(|field| field.try_into().unwrap_or(u32::MAX)));
    }

    /// Notes that a `head`, which drew its ticket at `since`, has the lock. Returns whether its
    /// section should be timed. One that follows another group's says nothing about a crew's.
    pub(crate) fn note_served(
        queue: &Queue,
        head: &Waiter,
        since: Option<Instant>,
        was_saturated: bool,
    ) -> bool {
        let (old, now) = (Self::of(queue), sys::now());
        let [hand_over, turn, last_wait] = [head.reserved_at.get(), head.turn_start.get(), since]
            .map(|start| start.map_or(0, |start| nanos(now - start)));
        let prompt = if was_saturated { 2 * WAKE_UP } else { PROMPT_HAND_OVER };
        let idled = if hand_over > prompt { hand_over } else { 0 };
        let idling = old.idling.saturating_add(idled).saturating_sub(turn / IDLE_SHARE);
        let (idling, last_group) = (idling.min(2 * FORGIVEN_IDLING), sys::cache_group());
        Self { idling, last_wait, last_group, was_saturated, ..old }.save(queue);
        last_group == old.last_group
    }

    pub(crate) fn begin_cold_section() {
        COLD_SINCE.set(Some(sys::now()));
    }

    pub(crate) fn is_timing() -> bool {
        COLD_SINCE.get().is_some()
    }

    pub(crate) fn end_cold_section(queue: &Queue, now: Instant) {
        let Some(sample) = COLD_SINCE.get().map(|since| nanos(now - since)) else { return };
        COLD_SINCE.set(None);
        let record @ Self { cold_section: old, .. } = Self::of(queue);
        // Each sample makes up a quarter. A section that was preempted says little about the others.
        let new = if old == 0 { sample } else { old - old / 4 + sample.min(old * 2) / 4 };
        Self { cold_section: new, ..record }.save(queue);
    }

    /// How many threads a crew should have at most. The longer the sections, the fewer it takes.
    pub(crate) fn crew(self) -> usize {
        // Half of the CPUs are left for the threads that are running now.
        ((CREW_ROUND / self.cold_section.max(1)) as usize).min(sys::cpus() / 2)
    }

    /// How many tickets must be awake for each to be running when its turn comes.
    pub(crate) fn heads_awake(self) -> usize {
        (WAKE_UP.div_ceil(nanos(self.turn()).max(1)) as usize).min(spare_cpus())
    }

    /// How long a turn should last.
    pub(crate) fn turn(self) -> Duration {
        let (sections, spare) = (self.cold_section * COLD_SECTIONS_PER_TURN, spare_cpus() as u64);
        let longest = sections.clamp(USUAL_TURN / spare, LONG_TURN);
        let shortest = sections.clamp(WAKE_UP / spare, WAKE_UP);
        let (turn, forgiven) = match self.was_saturated {
            true => {
                (longest.saturating_sub(self.last_wait / WAIT_SHARE).max(shortest), FORGIVEN_IDLING)
            }
            // The head has not been woken early, and may have no CPU or a crew to call.
            false => (USUAL_TURN, 0),
        };
        let turn = turn.max(self.idling.saturating_sub(forgiven) * IDLE_SHARE);
        sys::overrule(Duration::from_nanos(turn), &[Duration::MAX], 0)
    }
}
