//! One caller that comes now and then, among others that lock all the time.

use std::thread;
use std::time::Duration;

use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work};

use super::mutexes::{Breakstep, Kind, ParkingLot, ParkingLot012, Program, WithCondvar};
use super::timeouts::Timed;

/// Thread 0 locks every half millisecond, and only its waits are recorded.
#[derive(Clone, Copy)]
pub struct Occasional {
    inside: Duration,
    outside: Duration,
}

impl Occasional {
    pub const fn nanos(inside: u64, outside: u64) -> Self {
        Self { inside: Duration::from_nanos(inside), outside: Duration::from_nanos(outside) }
    }

    /// The caller repeats `try_lock_for(1ms)` until it succeeds, and counts its attempts.
    pub fn timed_cell(self, threads: usize) -> Cell {
        let contenders = vec![
            self.timed::<Breakstep>(Role::Ours),
            self.timed::<ParkingLot>(Role::Peer),
            self.timed::<ParkingLot012>(Role::Peer),
        ];
        Cell { load: format!("try_lock_for(1ms): {}", self.name()), threads, contenders }
    }

    fn timed<K: Timed>(self, role: Role) -> Contender {
        Contender::new(K::NAME, role, move |plan| {
            self.run_with::<K>(plan, |count, probe| {
                let attempt = |nth| Some((nth, K::try_lock_for(count, Duration::from_millis(1))?));
                let (attempts, mut count) =
                    probe.wait(|| (1..).find_map(attempt)).expect("the attempts never end");
                *count += 1;
                probe.attempts(attempts);
            })
        })
    }

    fn run_with<K: Kind>(self, plan: Plan, call: fn(&K::Mutex<u64>, &mut Probe)) -> Sample {
        let (count, inside, outside) =
            (&K::new(0_u64), Work::new(self.inside), Work::new(self.outside));
        let sample = harness::run(plan, |thread| {
            move |probe: &mut Probe| {
                if thread == 0 {
                    thread::sleep(Duration::from_micros(500));
                    return call(count, probe);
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

impl Program for Occasional {
    fn name(self) -> String {
        format!("an occasional caller beside {:?} in, {:?} out", self.inside, self.outside)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        self.run_with::<K>(plan, |count, probe| *probe.wait(|| K::lock(count)) += 1)
    }
}
