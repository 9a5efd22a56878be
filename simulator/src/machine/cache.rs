//! Which cores have each cache line, and what it takes to get one.
//!
//! A line serves one transfer at a time, in order of request, but loads of a shared line overlap.
//! The first two shares below were fitted to runs on two real cores, and the third to public
//! measurements of spin locks on many.

use super::{Machine, Picos, spend, suspend, with};

const LINE_BYTES: usize = 64;
/// For how much of a transfer the line is still usable where it was. If it has only just
/// come there, it stays for the profile's `linger` instead.
const USABLE_PERCENT: u64 = 90;
/// What it costs to write a line of which the core has a copy, as a share of a transfer.
const UPGRADE_PERCENT: u64 = 25;
/// For how much of its transfer a load holds up the next request, if several cores have copies.
const SHARED_PERCENT: u64 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Load,
    Store,
    /// A read-modify-write. No later work overlaps it.
    Atomic,
}

#[derive(Default)]
pub(super) struct Line {
    /// One bit for each core that has a copy. A core may write only the sole copy.
    copies: u128,
    /// The same, once the transfers that have been asked for are done.
    copies_later: u128,
    busy_until: Picos,
    /// Threads that spin on their copies, with their epochs.
    spinners: Vec<(usize, u32)>,
}

impl Machine {
    #[inline(always)]
    fn core_bit(&self) -> u128 {
        1 << self.current_core()
    }

    #[inline(always)]
    fn has_line(&mut self, line: usize, access: Access) -> bool {
        let ours = self.core_bit();
        let new = || Line { copies: ours, copies_later: ours, ..Line::default() };
        let copies = self.lines.entry(line).or_insert_with(new).copies;
        if access == Access::Load { copies & ours != 0 } else { copies == ours }
    }

    /// Queues a transfer. Returns the times until the line leaves, and until it arrives.
    fn request(&mut self, line: usize, access: Access) -> (Picos, Picos) {
        let (core, ours) = (self.current_core(), self.core_bit());
        let size = self.profile.cores_per_group.min(super::MOST_CORES);
        let group = (u128::MAX >> (super::MOST_CORES - size)) << (core / size * size);
        let line = self.lines.get_mut(&line).expect("`has_line` made it");
        let others = line.copies_later & !ours;
        // A load takes the nearest copy, and a write has to reach the farthest.
        let is_near =
            if access == Access::Load { others & group != 0 } else { others & !group == 0 };
        let usual = if is_near { &self.profile.near } else { &self.profile.far }.picos();
        let is_upgrade = access != Access::Load && line.copies_later & ours != 0;
        let usual = if is_upgrade { usual * UPGRADE_PERCENT / 100 } else { usual };
        // With no noise, threads would fall into step as real ones do not.
        let length = self.rng.u64(usual - usual / 8..=usual + usual / 8);
        let wait = line.busy_until.saturating_sub(self.now);
        let is_shared = access == Access::Load && others.count_ones() > 1;
        let occupies = if is_shared { length * SHARED_PERCENT / 100 } else { length };
        line.busy_until = self.now + wait + occupies;
        line.copies_later = if access == Access::Load { others | ours } else { ours };
        let lingers = if wait > 0 { wait + self.profile.linger.picos().min(length) } else { 0 };
        (lingers.max(length * USABLE_PERCENT / 100), wait + length)
    }

    /// Gives this core a copy. For a write it takes away all others, and lets the
    /// spinners look again.
    fn claim(&mut self, line: usize, access: Access) {
        let ours = self.core_bit();
        let line = self.lines.get_mut(&line).expect("`has_line` made it");
        if access == Access::Load {
            return line.copies |= ours;
        }
        line.copies = ours;
        for (thread, epoch) in std::mem::take(&mut line.spinners) {
            if self.threads[thread].epoch == epoch {
                let rest_of_pause = self.rng.u64(..=self.profile.pause.picos());
                self.resume_after(thread, rest_of_pause);
            }
        }
    }
}

/// Gets the line of `address`, and runs `operation` at the moment that it has it.
#[inline(always)]
pub fn touch<R>(address: usize, access: Access, operation: impl FnOnce() -> R) -> R {
    let line = address / LINE_BYTES;
    if !with(|machine| machine.has_line(line, access)) {
        fetch(line, access);
    }
    let result = operation();
    spend(|machine| match access {
        Access::Atomic => {
            machine.end_overlap();
            machine.profile.atomic.picos()
        }
        _ => machine.profile.access.picos(),
    });
    result
}

#[inline(never)]
fn fetch(line: usize, access: Access) {
    let (leaves, arrives) = with(|machine| machine.request(line, access));
    spend(|_| leaves);
    with(|machine| machine.claim(line, access));
    spend(|_| arrives - leaves);
    with(|machine| {
        // Others can have come between only if we were preempted on the way.
        machine.claim(line, access);
        machine.threads[machine.current].overlap += arrives;
    });
}

/// Spins until another core wants to write the line of `address`, or until this thread
/// has been preempted. It stands for loads that would all hit the cache.
pub fn await_write(address: usize) {
    let line = address / LINE_BYTES;
    let is_spinning = with(|machine| {
        let (thread, has_line) = (machine.current, machine.has_line(line, Access::Load));
        if has_line {
            let epoch = machine.threads[thread].epoch;
            machine.lines.entry(line).or_default().spinners.push((thread, epoch));
            (machine.threads[thread].resumes_at, machine.threads[thread].overlap) = (None, 0);
        }
        has_line
    });
    if is_spinning {
        suspend();
    }
}
