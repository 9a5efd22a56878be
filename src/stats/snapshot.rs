//! Reading the records.

use core::cmp::Reverse;
use core::fmt;
use core::panic::Location;
use core::time::Duration;
use std::collections::BTreeMap;
use std::format;
use std::vec::Vec;

use super::{Kind, table};
use crate::sys::atomic::Ordering::Relaxed;

/// The waits of one line of code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// Where the call is. `None` stands for all the sites that found the table full.
    pub location: Option<&'static Location<'static>>,
    /// What it waited for.
    pub kind: Kind,
    /// How many calls had to wait.
    pub waits: u64,
    /// How many of those gave up retrying, and drew a ticket to wait in a queue.
    pub tickets: u64,
    /// How long they waited in all.
    pub total: Duration,
    /// The longest wait.
    pub worst: Duration,
}

/// The records at one time. Its `Display` is a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Each site that has waited, with the largest [`total`](Site::total) first.
    pub sites: Vec<Site>,
}

/// Returns the waits since the process began, or since the last [`reset`]. One that is still
/// going on is in some of its site's figures and not yet in others.
pub fn snapshot() -> Snapshot {
    // Generic code has a copy of its location for each instance, so these go by value.
    let mut sites = BTreeMap::new();
    for (location, kind, tally) in table::all().filter(|(.., it)| it.waits.load(Relaxed) > 0) {
        let (total, worst) = (Duration::ZERO, Duration::ZERO);
        let empty = Site { location, kind, waits: 0, tickets: 0, total, worst };
        let site = sites.entry((location, kind)).or_insert(empty);
        site.waits += tally.waits.load(Relaxed);
        site.tickets += tally.tickets.load(Relaxed);
        site.total += Duration::from_nanos(tally.total_nanos.load(Relaxed));
        site.worst = site.worst.max(Duration::from_nanos(tally.worst_nanos.load(Relaxed)));
    }
    let mut sites = Vec::from_iter(sites.into_values());
    sites.sort_by_key(|site| Reverse(site.total));
    Snapshot { sites }
}

/// Sets every figure to zero, as after a warm-up.
pub fn reset() {
    for (.., table::Tally { waits, tickets, total_nanos, worst_nanos }) in table::all() {
        for figure in [waits, tickets, total_nanos, worst_nanos] {
            figure.store(0, Relaxed);
        }
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("     total      worst      waits    tickets  for      site")?;
        for Site { location, kind, waits, tickets, total, worst } in &self.sites {
            let kind = format!("{kind:?}").to_lowercase();
            write!(f, "\n{total:>10.2?} {worst:>10.2?} {waits:>10} {tickets:>10}  {kind:8} ")?;
            match location {
                Some(location) => write!(f, "{location}")?,
                None => f.write_str("all other sites")?,
            }
        }
        Ok(())
    }
}
