//! One caller that comes now and then, among others that lock all the time.

use std::thread;
use std::time::Duration;

use harness::{Plan, Probe, Sample, Work};

use super::mutexes::{Program, WithCondvar};

/// Thread 0 locks every half millisecond, and only its waits are recorded.
#[derive(Clone, Copy)]
pub struct Occasional {
    pub inside: Duration,
    pub outside: Duration,
}

impl Program for Occasional {
    fn name(self) -> String {
        format!("an occasional caller beside {:?} in, {:?} out", self.inside, self.outside)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        let (count, inside, outside) =
            (&K::new(0_u64), Work::new(self.inside), Work::new(self.outside));
        let sample = harness::run(plan, |thread| {
            move |probe: &mut Probe| {
                if thread == 0 {
                    thread::sleep(Duration::from_micros(500));
                    return *probe.wait(|| K::lock(count)) += 1;
                }
                let mut count = K::lock(count);
                *count += 1;
                probe.work_about(inside);
                drop(count);
                probe.work_about(outside);
            }
        });
        assert_eq!(*K::lock(count), sample.total(), "{} lost an update", K::NAME);
        sample
    }
}
