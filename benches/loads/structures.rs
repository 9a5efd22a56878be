//! The structures of the `structures` example, as loads.

#![allow(clippy::duplicate_mod, reason = "each file is compiled once for each backoff")]

use std::time::Duration;

use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work};

#[path = "../../examples/structures"]
mod on_breakstep {
    use breakstep::Backoff;
    pub mod cow_map;
    pub mod ring;
    pub mod stack;
}

#[path = "../../examples/structures"]
mod on_crossbeam {
    use crossbeam_utils::Backoff;
    pub mod ring;
    pub mod stack;
}

/// Each thread puts an item in, works, takes one out, and works.
fn exchange(
    plan: Plan,
    outside: Duration,
    put: impl Fn() + Sync,
    take: impl Fn() -> Option<u64> + Sync,
) -> Sample {
    let outside = Work::new(outside);
    let sample = harness::run(plan, |_| {
        |probe: &mut Probe| {
            probe.wait(&put);
            probe.work(outside);
            probe.wait(&take).expect("an item was lost");
            probe.work(outside);
        }
    });
    assert_eq!(take(), None, "an item was doubled");
    sample
}

macro_rules! on_each_backoff {
    ($load:expr, $threads:expr, |$plan:ident, $module:ident| $run:expr) => {{
        let ours = Contender::new("Backoff", Role::Ours, move |$plan| {
            use on_breakstep as $module;
            $run
        });
        let peer = Contender::new("crossbeam Backoff", Role::Peer, move |$plan| {
            use on_crossbeam as $module;
            $run
        });
        Cell { load: $load, threads: $threads, contenders: vec![ours, peer] }
    }};
}

pub fn stack(outside: Duration, threads: usize) -> Cell {
    on_each_backoff!(format!("stack, {outside:?} out"), threads, |plan, module| {
        let stack = module::stack::Stack::new();
        exchange(plan, outside, || stack.push(1), || stack.pop())
    })
}

pub fn ring(outside: Duration, threads: usize) -> Cell {
    on_each_backoff!(format!("ring, {outside:?} out"), threads, |plan, module| {
        let ring = module::ring::Ring::new(threads.next_power_of_two().max(1024));
        exchange(plan, outside, || ring.push(1).expect("there is room"), || ring.pop())
    })
}

/// Thread 0's edits take 30 µs, and only its attempts are recorded.
pub fn cow_map(threads: usize) -> Cell {
    let run = |plan, has_arbiter: bool| {
        let map = &on_breakstep::cow_map::CowMap::<(), u64>::new();
        let sample = harness::run(plan, |thread| {
            let work = Work::new(Duration::from_micros(if thread == 0 { 30 } else { 0 }));
            move |probe: &mut Probe| {
                let mut attempts = 0;
                let mut edit = |map: &mut std::collections::BTreeMap<_, _>| {
                    attempts += 1;
                    probe.work(work);
                    *map.entry(()).or_default() += 1;
                };
                if has_arbiter {
                    map.write(edit)
                } else {
                    breakstep::cas::retry(|| map.try_write(&mut edit))
                }
                if thread == 0 {
                    probe.attempts(attempts);
                }
            }
        });
        assert_eq!(map.read(|map| map.values().sum::<u64>()), sample.total(), "a write was lost");
        sample
    };
    let contenders = vec![
        Contender::new("Arbiter::run", Role::Ours, move |plan| run(plan, true)),
        Contender::new("cas::retry", Role::Peer, move |plan| run(plan, false)),
    ];
    Cell { load: "copy-on-write map, one slow writer".into(), threads, contenders }
}
