//! Reading the records.

use core::cmp::Reverse;
use core::fmt;
use core::panic::Location;
use core::time::Duration;
use std::collections::BTreeMap;
use std::format;
use std::vec::Vec;

use super::{Kind, period, table};
use crate::sys;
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
    /// How many of those gave up retrying, and went on to sleep or to queue.
    pub tickets: u64,
    /// How many of those are still waiting.
    pub waiting: u64,
    /// How long they have waited in all, so far.
    pub total: Duration,
    /// The longest wait.
    pub worst: Duration,
}

/// The records at one time. Its `Display` is a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Each site that has waited for a lock, with the largest [`total`](Site::total) first.
    pub sites: Vec<Site>,
    /// The same for waits on a `Condvar`.
    pub condvar_sites: Vec<Site>,
    /// The length of the period that the figures are for.
    pub elapsed: Duration,
    /// How many threads have begun a wait in it.
    pub threads: u32,
}

impl Snapshot {
    /// What part of the threads' time `site` has lost, where one is all of it. Tasks can lose
    /// more than that, because many can wait on one thread.
    #[must_use]
    pub fn share(&self, site: &Site) -> f64 {
        let all = self.elapsed.as_secs_f64() * f64::from(self.threads.max(1));
        if all > 0.0 { site.total.as_secs_f64() / all } else { 0.0 }
    }
}

/// Returns the waits since the process began, or since the last [`reset`].
pub fn snapshot() -> Snapshot {
    let now = || period::micros(sys::try_now());
    // Generic code has a copy of its location for each instance, so these go by value.
    let mut sites = BTreeMap::new();
    for (location, kind, tally) in table::all() {
        let (waits, (waiting, so_far)) = (tally.waits.load(Relaxed), tally.sleepers(now));
        if waits == 0 && waiting == 0 {
            continue;
        }
        let (total, worst) = (Duration::ZERO, Duration::ZERO);
        let empty = Site { location, kind, waits: 0, tickets: 0, waiting: 0, total, worst };
        let site = sites.entry((location, kind)).or_insert(empty);
        site.waits += waits;
        site.tickets += tally.tickets.load(Relaxed);
        site.waiting += waiting;
        site.total += Duration::from_nanos(tally.total_nanos.load(Relaxed)) + so_far;
        let worst = Duration::from_nanos(tally.worst_nanos.load(Relaxed));
        site.worst = site.worst.max(worst).max(so_far / waiting.max(1) as u32);
    }
    let mut sites = Vec::from_iter(sites.into_values());
    sites.sort_by_key(|site| Reverse(site.total));
    let condvar_sites = sites.extract_if(.., |site| site.kind == Kind::Condvar).collect();
    let (elapsed, threads) = period::until(now());
    Snapshot { sites, condvar_sites, elapsed, threads }
}

/// Begins a new period, as after a warm-up. A wait that is going on stays, with all of its time.
pub fn reset() {
    period::restart();
    for (.., table::Tally { waits, tickets, total_nanos, worst_nanos, .. }) in table::all() {
        for figure in [waits, tickets, total_nanos, worst_nanos] {
            figure.store(0, Relaxed);
        }
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sites, condvar_sites, elapsed, threads } = self;
        let subject = if *threads == 1 { "thread has" } else { "threads have" };
        writeln!(f, "{threads} {subject} waited, in {elapsed:.2?}.")?;
        f.write_str(" share      total      worst      waits      slept  now  for      site")?;
        for (index, site) in sites.iter().chain(condvar_sites).enumerate() {
            if index == sites.len() {
                f.write_str("\nWaits for a notification, which may be idle time:")?;
            }
            let Site { location, kind, waits, tickets, waiting, total, worst } = site;
            let (share, kind) = (100.0 * self.share(site), format!("{kind:?}").to_lowercase());
            write!(f, "\n{share:5.1}% {total:>10.2?} {worst:>10.2?} {waits:>10} {tickets:>10}")?;
            write!(f, " {waiting:>4}  {kind:8} ")?;
            match location {
                Some(location) => write!(f, "{location}")?,
                None => f.write_str("other sites, for which the table has no room")?,
            }
        }
        Ok(())
    }
}
