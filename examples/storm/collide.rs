//! Every client starts at once. An attempt takes 10 ms, and fails if it overlaps
//! another. The cap is twice clients × service time.

use std::collections::VecDeque;
use std::time::Duration;

use breakstep::Jitter;
use breakstep::retry::Schedule;
use harness::Plot;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::sim::{Events, MS, Report, SECOND};

const SERVICE: Duration = Duration::from_millis(10);
/// A client that fails this often is taken to be livelocked.
const ATTEMPTS: u32 = 200;
const ATTEMPTS_BEFORE_LANE: u32 = 3;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    End(usize),
    Start(usize),
}

/// Returns the number of calls, and when each client finished.
fn simulate(mut schedules: Vec<Schedule>, has_lane: bool) -> (usize, Vec<Duration>) {
    let (mut events, mut lane) = (Events::new(), VecDeque::new());
    let (mut calls, mut finished) = (0, Vec::new());
    let mut attempts = vec![0; schedules.len()];
    // Since the server was last idle: attempts under way, and attempts begun.
    let (mut active, mut begun) = (0, 0);
    (0..schedules.len()).for_each(|client| events.after(Duration::ZERO, Event::Start(client)));
    while let Some(event) = events.pop() {
        match event {
            Event::Start(client) => {
                begun = if active == 0 { 1 } else { begun + 1 };
                (active, calls, attempts[client]) = (active + 1, calls + 1, attempts[client] + 1);
                events.after(SERVICE, Event::End(client));
            }
            Event::End(client) => {
                active -= 1;
                let was_head = lane.front() == Some(&client);
                if begun == 1 {
                    finished.push(events.now);
                    if was_head && let Some(&next) = lane.pop_front().and(lane.front()) {
                        events.after(Duration::ZERO, Event::Start(next));
                    }
                } else if has_lane && attempts[client] == ATTEMPTS_BEFORE_LANE {
                    lane.push_back(client);
                    if lane.len() == 1 {
                        events.after(Duration::ZERO, Event::Start(client));
                    }
                } else if let Some(delay) = schedules[client].next() {
                    events.after(delay, Event::Start(client));
                }
            }
        }
    }
    (calls, finished)
}

pub fn run(clients: usize, seed: u64) -> Report {
    let mut rng = StdRng::seed_from_u64(seed);
    let growing = |jitter| Schedule::new(SERVICE, SERVICE * 2 * clients as u32).jitter(jitter);
    let fixed = |delay| Schedule::new(delay, delay).jitter(Jitter::None);
    let title = format!("Simulated: {clients} clients whose overlapping attempts all fail");
    let (mut rows, mut plot) = (Vec::new(), Plot::new(title, "seconds", "clients finished"));
    for (name, schedule, has_lane) in [
        ("fixed 10 ms", fixed(MS * 10), false),
        ("fixed 10 s", fixed(SECOND * 10), false),
        ("exponential", growing(Jitter::None), false),
        ("full", growing(Jitter::Full), false),
        ("equal", growing(Jitter::Equal), false),
        ("decorrelated", growing(Jitter::Decorrelated), false),
        ("full + lane", growing(Jitter::Full), true),
    ] {
        let schedules =
            (0..clients).map(|_| schedule.clone().attempts(ATTEMPTS).seed(rng.random()));
        let (calls, finished) = simulate(schedules.collect(), has_lane);
        let last =
            finished.get(clients - 1).map_or("never".into(), |at| at.as_millis().to_string());
        rows.push(vec![name.into(), finished.len().to_string(), calls.to_string(), last]);
        let points =
            finished.iter().zip(1..).map(|(at, count)| (at.as_secs_f64(), f64::from(count)));
        plot.add(name, [(0.0, 0.0)].into_iter().chain(points));
    }
    Report { columns: &["strategy", "finished", "calls", "last_ms"], rows, plot }
}
