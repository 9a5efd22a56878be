//! A real HTTP client, paced and budgeted, against a loopback server that sheds load.

mod common;

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use breakstep::pace::Bucket;
use breakstep::retry::{Budget, Retry, Schedule, Verdict, jittered_retry_after, parse_retry_after};
use common::on_threads;
use tiny_http::{Header, Response, Server};

const CLIENTS: usize = 8;
const REQUESTS: usize = 200;
const RESERVE: u32 = 8;
const PER_SECOND: u32 = 500;
const BURST: u32 = 10;

/// Sheds one arrival in twelve, but no request twice. Returns the arrivals.
fn serve(server: &Server) -> usize {
    let (mut arrivals, mut not_before) = (0, HashMap::new());
    for request in server.incoming_requests() {
        arrivals += 1;
        let response = match not_before.get(request.url()) {
            Some(&at) if Instant::now() < at => Response::empty(400),
            None if arrivals % 12 == 0 => {
                let seconds = jittered_retry_after(Duration::ZERO, Duration::from_secs(1));
                not_before.insert(
                    request.url().to_owned(),
                    Instant::now() + Duration::from_secs(seconds),
                );
                Response::empty(503)
                    .with_header(format!("Retry-After: {seconds}").parse::<Header>().unwrap())
            }
            _ => Response::empty(200),
        };
        request.respond(response).unwrap();
    }
    arrivals
}

#[test]
fn everyone_finishes_and_retries_stay_within_budget() {
    let server = Server::http("127.0.0.1:0").unwrap();
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let client =
        config.max_idle_connections(0).timeout_global(Some(common::FOREVER)).build().new_agent();
    let pacer = Bucket::token(PER_SECOND, Duration::from_secs(1), BURST).unwrap();
    let budget = Budget::new(0.1, RESERVE).unwrap();
    let retry =
        Retry::new(Schedule::new(Duration::from_millis(5), Duration::from_secs(1))).budget(&budget);
    let get = |id: usize| {
        pacer.acquire(1).unwrap();
        let response = client.get(format!("http://{}/{id}", server.server_addr())).call().unwrap();
        let hint = response.headers().get("retry-after").and_then(|value| value.to_str().ok());
        match hint.and_then(|hint| parse_retry_after(hint, SystemTime::now())) {
            _ if response.status() == 200 => Ok(()),
            Some(wait) if response.status() == 503 => Err(Verdict::RetryAfter(wait)),
            _ => Err(Verdict::Stop),
        }
    };

    let start = Instant::now();
    let (results, arrivals) = thread::scope(|scope| {
        let arrivals = scope.spawn(|| serve(&server));
        let run = |id| retry.run(|| get(id), |&verdict| verdict);
        let clients = scope.spawn(move || {
            on_threads(CLIENTS, |client| {
                Vec::from_iter((client..REQUESTS).step_by(CLIENTS).map(run))
            })
        });
        let results = clients.join();
        server.unblock();
        (results.unwrap().concat(), arrivals.join().unwrap())
    });
    assert_eq!(results, [Ok(()); REQUESTS]);
    assert!((10..=REQUESTS / 10 + RESERVE as usize).contains(&(arrivals - REQUESTS)));
    assert!(
        arrivals as f64 <= f64::from(BURST) + f64::from(PER_SECOND) * start.elapsed().as_secs_f64()
    );
}
