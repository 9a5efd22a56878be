//! Threads count requests by route, as a server does, while one of them serves a scrape now and then.

use std::time::Duration;

use harness::{Cell, Contender, Method, Plan, Probe, Role, Sample};
use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts};

const ROUTES: usize = 200;
const REQUESTS_PER_SCRAPE: usize = 100_000;

fn serve(plan: Plan) -> Sample {
    let options = Opts::new("requests", "Requests by route and status.");
    let requests = &IntCounterVec::new(options, &["route", "status"]).expect("the names are valid");
    let routes = &Vec::from_iter((0..ROUTES).map(|route| format!("/items/{route}")));
    let sample = harness::run(plan, |thread| {
        let mut served = 0;
        move |_: &mut Probe| {
            served += 1;
            let route = &routes[served * (2 * thread + 7) % ROUTES];
            requests.with_label_values(&[route.as_str(), "200"]).inc();
            if thread == 0 && served % REQUESTS_PER_SCRAPE == 0 {
                std::hint::black_box(requests.collect());
            }
        }
    });
    let counted =
        routes.iter().map(|route| requests.with_label_values(&[route.as_str(), "200"]).get());
    assert_eq!(counted.sum::<u64>(), sample.total(), "a request was not counted");
    sample
}

fn main() {
    let cells = [1, 2, 16].map(|threads| Cell {
        load: "labelled counters".into(),
        threads,
        contenders: vec![Contender::new("prometheus", Role::Other, serve)],
    });
    let method = Method { length: Duration::from_millis(200), rounds: 9, waits: false };
    println!("{}", harness::table(&harness::compare(&cells, method)));
}
