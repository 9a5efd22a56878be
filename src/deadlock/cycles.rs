//! Which threads wait for which, and the cycles among them.
//!
//! An edge is drawn only if its waiter cannot go on before the other thread has. So every cycle is a
//! deadlock, and where that is in doubt, there is no edge.

use std::vec::Vec;

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use super::threads::{Frozen, Hold, Wait};
use crate::probe::{Access, Want};

/// A thread that has locked may have passed the guard on, and nothing would show that.
pub(super) const GUARDS_MAY_MOVE: bool =
    cfg!(any(feature = "send_guard", feature = "moving_guards"));

/// The holds that stand in the way of `wait`, each with its thread's place in `all`.
pub(super) fn obstacles<'a>(
    all: &'a [Frozen],
    wait: &Wait,
) -> impl Iterator<Item = (usize, &'a Hold)> {
    let conflicts = move |thread: &Frozen, hold: &Hold| match (wait.want, hold.access) {
        (Want::Mutex | Want::Writers, Access::Exclusive | Access::Upgradable) => true,
        (Want::Readers, Access::Shared) | (Want::Read(_), Access::Exclusive) => true,
        (Want::Read(_), Access::Upgradable) => thread
            .record
            .wait
            .is_some_and(|it| it.lock == wait.lock && matches!(it.want, Want::Readers)),
        _ => false,
    };
    holds_of(all, wait.lock).filter(move |&(place, hold)| conflicts(&all[place], hold))
}

fn holds_of(all: &[Frozen], lock: usize) -> impl Iterator<Item = (usize, &Hold)> + Clone {
    let holds = all.iter().enumerate().flat_map(|(place, thread)| {
        thread.record.holds.iter().flatten().map(move |hold| (place, hold))
    });
    holds.filter(move |(_, hold)| hold.lock == lock)
}

/// Whether one lock could have all these holds. If not, one is a forgotten guard of an earlier lock.
fn is_consistent(all: &[Frozen], lock: usize) -> bool {
    let count = |access| holds_of(all, lock).filter(|(_, hold)| hold.access == access).count();
    match count(Access::Exclusive) {
        0 => count(Access::Upgradable) <= 1,
        _ => holds_of(all, lock).count() == 1,
    }
}

/// Whether every reader that seems to wait for `lock` is in its queue. One that has been let in
/// and has yet to run would look the same.
fn are_readers_queued(all: &[Frozen], waiter: &Frozen, lock: usize) -> bool {
    let waits = all.iter().filter_map(|thread| thread.record.wait);
    let readers = waits.filter(|it| it.lock == lock && matches!(it.want, Want::Read(_))).count();
    waiter.queued_readers == Some(readers)
}

/// The groups of threads that are deadlocked with each other, as places in `all`.
pub(super) fn find(all: &[Frozen]) -> Vec<Vec<usize>> {
    let mut graph = DiGraphMap::<usize, ()>::new();
    for (place, waiter) in all.iter().enumerate().filter(|_| !GUARDS_MAY_MOVE) {
        let is_endless = |wait: &Wait| !wait.is_timed && is_consistent(all, wait.lock);
        let Some(wait) = waiter.record.wait.filter(is_endless) else { continue };
        for (holder, hold) in obstacles(all, &wait) {
            let is_behind_drain =
                matches!((wait.want, hold.access), (Want::Read(_), Access::Upgradable));
            if !is_behind_drain || are_readers_queued(all, waiter, wait.lock) {
                graph.add_edge(place, holder, ());
            }
        }
    }
    let mut groups = tarjan_scc(&graph);
    groups.retain(|group| group.len() > 1 || graph.contains_edge(group[0], group[0]));
    groups.iter_mut().for_each(|group| group.sort());
    groups
}
