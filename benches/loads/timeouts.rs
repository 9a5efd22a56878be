//! Crowds whose waits time out.

use std::time::Duration;

use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work, is_winding_down};

use super::mutexes::{Breakstep, Kind, ParkingLot, ParkingLot012, Program, WithCondvar};

/// A family of mutexes that can give up waiting. std's and usync's cannot.
pub trait Timed: Kind {
    fn try_lock_for(mutex: &Self::Mutex<u64>, timeout: Duration) -> Option<Self::Guard<'_, u64>>;
}

macro_rules! timed {
    ($($kind:ty),*) => {$(
        impl Timed for $kind {
            fn try_lock_for(mutex: &Self::Mutex<u64>, timeout: Duration) -> Option<Self::Guard<'_, u64>> {
                mutex.try_lock_for(timeout)
            }
        }
    )*};
}

timed!(Breakstep, ParkingLot, ParkingLot012);

/// Every thread calls `try_lock_for` until that succeeds. Only successes count as operations.
#[derive(Clone, Copy)]
pub struct TimedLocks {
    pub timeout: Duration,
    pub inside: Duration,
    pub outside: Duration,
}

impl TimedLocks {
    pub fn cell(self, threads: usize) -> Cell {
        let contenders = vec![
            self.on::<Breakstep>(Role::Ours),
            self.on::<ParkingLot>(Role::Peer),
            self.on::<ParkingLot012>(Role::Peer),
        ];
        let Self { timeout, inside, outside } = self;
        let load = format!("try_lock_for({timeout:?}), {inside:?} in, {outside:?} out");
        Cell { load, threads, contenders }
    }

    fn on<K: Timed>(self, role: Role) -> Contender {
        Contender::new(K::NAME, role, move |plan| {
            let (count, [inside, outside]) =
                (&K::new(0_u64), [self.inside, self.outside].map(Work::new));
            let sample = harness::run(plan, |_| {
                move |probe: &mut Probe| {
                    let mut count = loop {
                        match K::try_lock_for(count, self.timeout) {
                            Some(count) => break count,
                            None if is_winding_down() => break K::lock(count),
                            None => {}
                        }
                    };
                    *count += 1;
                    probe.work(inside);
                    drop(count);
                    probe.work(outside);
                }
            });
            assert_eq!(*K::lock(count), sample.total(), "{} lost an update", K::NAME);
            sample
        })
    }
}

/// Threads share one permit, and wait for it on a condition variable with a timeout.
/// Each works for `work` while it has the permit, and again after giving it back.
#[derive(Clone, Copy)]
pub struct TimedWaits {
    pub timeout: Duration,
    pub work: Duration,
}

impl Program for TimedWaits {
    fn name(self) -> String {
        format!("wait_for({:?}), {:?} in and out", self.timeout, self.work)
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        // Even while the permit is free.
        let (changes, returned) = (&K::new(0_u64), &K::Condvar::default());
        let work = Work::new(self.work);
        let sample = harness::run(plan, |_| {
            move |probe: &mut Probe| {
                let mut held = K::lock(changes);
                while !held.is_multiple_of(2) {
                    // The last round needs no timeouts, and ends sooner without them.
                    held = if is_winding_down() {
                        K::wait(returned, held)
                    } else {
                        K::wait_for(returned, held, self.timeout)
                    };
                }
                *held += 1;
                drop(held);
                probe.work(work);
                *K::lock(changes) += 1;
                K::notify_one(returned);
                probe.work(work);
            }
        });
        assert_eq!(*K::lock(changes), 2 * sample.total(), "{} lost the permit", K::NAME);
        sample
    }
}
