//! A server is down from second 10 to second 20 of a minute.
//!
//! Each client makes a request every 5 s on average, with up to 8 attempts, through
//! one of 10 gateways that each have a budget and a breaker. When the server fails,
//! each client also loses a connection, which it retries for as long as it takes.
//! The server can do a quarter more than the usual load. Turning a call away costs
//! it a third as much as serving one, which is how a storm sustains itself.

use std::time::Duration;

use breakstep::Jitter;
use breakstep::clock::{Clock, ManualClock};
use breakstep::retry::{Breaker, Budget, Schedule};
use harness::Plot;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::Exp1;

use crate::sim::{Events, MS, Report, SECOND, peak, per_bin};

const DOWN: std::ops::Range<Duration> = Duration::from_secs(10)..Duration::from_secs(20);
const END: Duration = Duration::from_secs(60);
const THINK: Duration = Duration::from_secs(5);
const GATEWAYS: usize = 10;
/// The server turns calls away while it has this much work queued...
const BACKLOG: Duration = Duration::from_millis(100);
/// ...and beyond this much, they are lost before they cost it anything.
const OVERFLOW: Duration = Duration::from_millis(500);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Request,
    Attempt(usize),
}

struct Job {
    schedule: Schedule,
    is_connection: bool,
}

#[derive(Default)]
struct Outcome {
    calls: Vec<Duration>,
    requests: u32,
    request_calls: u32,
    served: u32,
    reconnected: Vec<Duration>,
}

struct Strategy {
    schedule: Schedule,
    has_budget: bool,
    has_breaker: bool,
}

fn simulate(clients: usize, strategy: &Strategy, rng: &mut StdRng) -> Outcome {
    let (clock, mut outcome) = (ManualClock::new(), Outcome::default());
    let gateways = [(); GATEWAYS].map(|()| {
        let breaker = Breaker::new(10, SECOND).expect("the settings are valid");
        // The default has a floor, which would follow the real clock.
        let budget = Budget::new(0.1, 10).expect("the settings are valid");
        (budget, breaker.seed(rng.random()).clock(&clock))
    });
    let gap = THINK / clients as u32;
    let (service, mut busy_until) = (gap.div_f64(1.25), Duration::ZERO);
    let mut serve = |now: Duration| {
        let backlog = busy_until.saturating_sub(now);
        let is_reached = !DOWN.contains(&now) && backlog < OVERFLOW;
        if is_reached {
            busy_until = now + backlog + if backlog < BACKLOG { service } else { service / 3 };
        }
        is_reached && backlog < BACKLOG
    };

    let (mut events, mut jobs) = (Events::new(), Vec::new());
    for client in 0..clients {
        let schedule = strategy.schedule.clone().unlimited_attempts().seed(rng.random());
        jobs.push(Job { schedule, is_connection: true });
        events.after(DOWN.start, Event::Attempt(client));
    }
    events.after(Duration::ZERO, Event::Request);
    while let Some(event) = events.pop().filter(|_| events.now < END) {
        clock.sleep(events.now - clock.elapsed());
        let Event::Attempt(index) = event else {
            outcome.requests += 1;
            gateways[jobs.len() % GATEWAYS].0.deposit();
            events.after(Duration::ZERO, Event::Attempt(jobs.len()));
            events.after(gap.mul_f64(rng.sample(Exp1)), Event::Request);
            let schedule = strategy.schedule.clone().attempts(8).seed(rng.random());
            jobs.push(Job { schedule, is_connection: false });
            continue;
        };
        let (job, (budget, breaker)) = (&mut jobs[index], &gateways[index % GATEWAYS]);
        let call = || {
            outcome.calls.push(events.now);
            outcome.request_calls += u32::from(!job.is_connection);
            serve(events.now).then_some(()).ok_or(())
        };
        match breaker.call(call, |()| strategy.has_breaker) {
            Ok(()) if job.is_connection => outcome.reconnected.push(events.now),
            Ok(()) => outcome.served += 1,
            Err(_) => {
                let is_paid = || job.is_connection || !strategy.has_budget || budget.withdraw();
                if let Some(delay) = job.schedule.next().filter(|_| is_paid()) {
                    events.after(delay, Event::Attempt(index));
                }
            }
        }
    }
    outcome
}

pub fn run(clients: usize, seed: u64) -> Report {
    let growing = Schedule::new(MS * 200, SECOND * 20);
    let title =
        format!("Simulated: {clients} clients, and a server that is down from 10 s to 20 s");
    let (mut rows, mut plot) = (Vec::new(), Plot::new(title, "seconds", "calls per second"));
    for (name, schedule, has_budget, has_breaker) in [
        ("fixed 1 s", Schedule::new(SECOND, SECOND).jitter(Jitter::None), false, false),
        ("exponential", growing.clone().jitter(Jitter::None), false, false),
        ("full", growing.clone(), false, false),
        ("full + budget", growing.clone(), true, false),
        ("full + budget + breaker", growing, true, true),
    ] {
        let strategy = Strategy { schedule, has_budget, has_breaker };
        let outcome = simulate(clients, &strategy, &mut StdRng::seed_from_u64(seed));
        let (counts, requests) =
            (per_bin(&outcome.calls, SECOND, END), f64::from(outcome.requests));
        // The time by which nine in ten were back.
        let reconnected = outcome.reconnected.get((clients * 9).div_ceil(10) - 1);
        rows.push(vec![
            name.into(),
            format!("{:.2}", f64::from(outcome.request_calls) / requests),
            peak(&counts).to_string(),
            format!("{:.1}", 100.0 * f64::from(outcome.served) / requests),
            reconnected
                .map_or("never".into(), |&at| format!("{:.1}", (at - DOWN.end).as_secs_f64())),
        ]);
        plot.add(name, counts);
    }
    let columns =
        &["strategy", "calls_per_request", "peak_per_s", "served_percent", "reconnected_s"];
    Report { columns, rows, plot }
}
