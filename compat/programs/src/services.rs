//! What a server does beside its work: metrics, a log, and an embedded database.

use std::fs;

use harness::{Plan, Probe, Sample};
use log4rs::append::{Append, file::FileAppender};
use prometheus::core::Collector;
use prometheus::{IntCounterVec, Opts};

const ROUTES: usize = 200;
const REQUESTS_PER_SCRAPE: usize = 100_000;

/// Threads count requests by route, and one of them serves a scrape now and then.
pub fn metrics(plan: Plan) -> Sample {
    let options = Opts::new("requests", "Requests by route and status.");
    let requests = &IntCounterVec::new(options, &["route", "status"]).expect("the names are valid");
    let routes = &Vec::from_iter((0..ROUTES).map(|route| format!("/items/{route}")));
    let sample = harness::run(plan, |thread| {
        let mut served = 0;
        move |probe: &mut Probe| {
            served += 1;
            let route = &routes[served * (2 * thread + 7) % ROUTES];
            probe.wait(|| requests.with_label_values(&[route.as_str(), "200"]).inc());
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

/// Threads write lines to one file.
pub fn log(plan: Plan) -> Sample {
    let file = tempfile::NamedTempFile::new().expect("there is room for a log");
    let appender = &FileAppender::builder().build(file.path()).expect("the log opens");
    let sample = harness::run(plan, |thread| {
        move |probe: &mut Probe| {
            let message = format_args!("served a request on thread {thread}");
            let record = log::Record::builder().args(message).build();
            probe.wait(|| appender.append(&record)).expect("the line is written");
        }
    });
    let lines = fs::read_to_string(file.path()).expect("the log is text").lines().count();
    assert_eq!(lines as u64, sample.total(), "a line was lost");
    sample
}

/// One key in ten is written, and the others are read.
pub fn database(plan: Plan) -> Sample {
    let database = sled::Config::new().temporary(true).open().expect("the database opens");
    let keys = 0..10_000_u64;
    let write = |key: u64| database.insert(key.to_be_bytes(), &key.to_le_bytes());
    keys.clone().try_for_each(|key| write(key).map(drop)).expect("it is filled");
    crate::caches::with_skewed_keys(plan, |key| {
        let key = key % keys.end;
        let old = if key % 10 == 7 { write(key) } else { database.get(key.to_be_bytes()) };
        assert_eq!(old.expect("the database works").as_deref(), Some(&key.to_le_bytes()[..]));
    })
}
