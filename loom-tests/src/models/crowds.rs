//! More threads than loom can hold, under shuttle.

use std::cell::Cell;

use super::{Count, Tiny, final_count};
use crate::checker::world::{TIMEOUT, reach};
use crate::checker::{Advising, Model};
use crate::tuned::{Adaptive, Condvar, Fifo, Mutex, MutexGuard, Policy};

fn every_mutex_operation<P: Policy + 'static>(model: Model) {
    model.faults(8).must_reach(&["sleep", "abandoned"]).sample(
        || (Mutex::<Count, P>::default(), Cell::new(false), Cell::new(0)),
        |(mutex, is_occupied, served), thread| {
            for round in 0..3 {
                let guard = match (thread + round) % 4 {
                    0 => mutex.try_lock_for(TIMEOUT),
                    _ => Some(mutex.lock()),
                };
                let Some(mut guard) = guard else {
                    reach("abandoned");
                    continue;
                };
                if thread % 5 == 0 {
                    MutexGuard::bump(&mut guard);
                }
                assert!(!is_occupied.replace(true), "two threads hold the lock");
                assert!(mutex.is_locked()); // Others may run here.
                guard.add();
                served.update(|count| count + 1);
                is_occupied.set(false);
                if thread % 3 == 0 {
                    MutexGuard::unlock_fair(guard);
                }
            }
        },
        |(mutex, _, served)| assert_eq!(final_count(mutex), served.get()),
    );
}

// One sample to a test, so that a printed schedule says what to replay it on.

#[test]
fn a_crowd_mixes_operations_with_tiny_bounds() {
    every_mutex_operation::<Tiny>(Model::threads(16).without_alarms());
}

#[test]
fn a_crowd_mixes_operations_in_fifo_order() {
    every_mutex_operation::<Fifo>(Model::threads(8).without_alarms());
}

#[test]
fn a_crowd_mixes_operations_as_shipped() {
    every_mutex_operation::<Adaptive>(Model::threads(12).advising(Advising::AsShipped(u32::MAX)));
}

#[test]
fn a_crowd_mixes_operations_whatever_the_advice() {
    let model = Model::threads(8).advising(Advising::Anything(u32::MAX));
    every_mutex_operation::<Adaptive>(model.without_alarms());
}

#[test]
fn a_crowd_mixes_operations_on_many_cpus() {
    let model = Model::threads(12).on_many_cpus(Advising::AsShipped(u32::MAX));
    every_mutex_operation::<Adaptive>(model.without_alarms());
}

#[test]
fn a_crowd_mixes_operations_on_many_cpus_whatever_the_advice() {
    let model = Model::threads(8).on_many_cpus(Advising::Anything(u32::MAX));
    every_mutex_operation::<Tiny>(model.without_alarms());
}

#[test]
fn a_crowd_passes_jobs_through_a_condvar() {
    const THREADS: usize = 12;
    Model::threads(THREADS).faults(8).without_alarms().must_reach(&["timeout"]).sample(
        || (Mutex::<_, Tiny>::new((0, 0)), Condvar::<Tiny>::new()),
        |(jobs, condvar), thread| {
            let mut jobs = jobs.lock();
            if thread % 2 == 0 {
                jobs.0 += 1;
                drop(jobs);
                _ = if thread % 3 == 0 { condvar.notify_all() > 0 } else { condvar.notify_one() };
                return;
            }
            if thread % 3 == 0 {
                condvar.wait_while_for(&mut jobs, |(made, done)| made == done, TIMEOUT);
            }
            condvar.wait_while(&mut jobs, |(made, done)| made == done);
            jobs.1 += 1;
        },
        |(jobs, _)| assert_eq!(*jobs.lock(), (THREADS / 2, THREADS / 2)),
    );
}
