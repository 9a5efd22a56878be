//! Threads check out r2d2's default of ten connections, and run a query on each.

use std::convert::Infallible;
use std::thread;
use std::time::Duration;

use harness::{Plan, Probe, Sample, Work};

/// A connection is its count of queries.
struct Database;

impl r2d2::ManageConnection for Database {
    type Connection = u64;
    type Error = Infallible;

    fn connect(&self) -> Result<u64, Infallible> {
        Ok(0)
    }

    fn is_valid(&self, _: &mut u64) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut u64) -> bool {
        false
    }
}

/// Each thread also works for 2 µs between its queries.
fn run(plan: Plan, query: impl Fn(&mut Probe) + Sync) -> Sample {
    let pool = r2d2::Pool::new(Database).expect("it connects");
    let check_out = || pool.get().expect("a check-out timed out");
    let between = Work::new(Duration::from_micros(2));
    let sample = harness::run(plan, |_| {
        |probe: &mut Probe| {
            let start = probe.start_wait();
            let mut connection = check_out();
            *connection += 1;
            query(probe);
            drop(connection);
            probe.end_wait(start);
            probe.work_about(between);
        }
    });
    let all = Vec::from_iter((0..pool.max_size()).map(|_| check_out()));
    assert_eq!(all.iter().map(|queries| **queries).sum::<u64>(), sample.total());
    sample
}

pub fn working(plan: Plan) -> Sample {
    let query = Work::new(Duration::from_micros(2));
    run(plan, |probe| probe.work_about(query))
}

pub fn sleeping(plan: Plan) -> Sample {
    run(plan, |_| thread::sleep(Duration::from_micros(200)))
}
