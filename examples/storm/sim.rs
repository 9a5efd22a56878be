//! What the models share: an event queue, and the shape of a result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use harness::Plot;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);

pub struct Report {
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
    pub plot: Plot,
}

/// Events in order of time, and within one instant in their own order.
pub struct Events<E> {
    pub now: Duration,
    queue: BinaryHeap<Reverse<(Duration, E)>>,
}

impl<E: Ord> Events<E> {
    pub fn new() -> Self {
        Self { now: Duration::ZERO, queue: BinaryHeap::new() }
    }

    pub fn after(&mut self, delay: Duration, event: E) {
        self.queue.push(Reverse((self.now + delay, event)));
    }

    /// Moves time on to the next event.
    pub fn pop(&mut self) -> Option<E> {
        let Reverse((at, event)) = self.queue.pop()?;
        self.now = at;
        Some(event)
    }
}

/// How many of `times` fall in each `bin` up to `end`, against seconds.
pub fn per_bin(times: &[Duration], bin: Duration, end: Duration) -> Vec<(f64, f64)> {
    let bins = 0..end.div_duration_f64(bin) as u32;
    let mut counts = Vec::from_iter(bins.map(|index| ((bin * index).as_secs_f64(), 0.0)));
    for time in times {
        if let Some((_, count)) = counts.get_mut(time.div_duration_f64(bin) as usize) {
            *count += 1.0;
        }
    }
    counts
}

pub fn peak(counts: &[(f64, f64)]) -> f64 {
    counts.iter().map(|&(_, count)| count).fold(0.0, f64::max)
}
