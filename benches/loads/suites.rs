//! Which cells are measured, and how.

use std::time::Duration;

use harness::{Cell, Method};
use itertools::iproduct;

use super::around::{self, Transactions};
use super::cas::{self, Against, Updating};
use super::events::{self, Events};
use super::locks::Counting;
use super::mutexes::Program;
use super::occasional::Occasional;
use super::patterns::{Blocked, Crowded, Pattern};
use super::programs::{
    Cache, Collection, IdleNotify, JobQueue, Notify, Pool, RollCall, Rounds, Scatter, SubmitAndWait,
};
use super::rwlocks::{Counted, Lone, Mixed, Sides};
use super::sleepers::{BesideIdlers, SlowStores};
use super::task_patterns::Use;
use super::tasks::{Shared, Tasks};
use super::timeouts::{TimedLocks, TimedWaits};
use super::trickle::Trickle;
use super::{patched, sleep_scale, structures};

/// What a suite's table shows.
#[derive(Clone, Copy, PartialEq)]
pub enum View {
    /// Throughput over the best peer's, by load and thread count.
    Ratios,
    /// Also waits, fairness and attempts, from extra runs that are clocked.
    Waits,
    /// Every contender's own row, unclocked.
    Everyone,
    /// Every contender's CPU time for one operation.
    CpuTime,
    /// Every contender's share of CPU time in locks.
    InLocks,
}

pub struct Suite {
    pub name: &'static str,
    pub view: View,
    pub method: Method,
    pub cells: fn() -> Vec<Cell>,
}

const fn suite(
    name: &'static str,
    view: View,
    millis: u64,
    rounds: usize,
    cells: fn() -> Vec<Cell>,
) -> Suite {
    let method = Method {
        length: Duration::from_millis(millis),
        rounds,
        waits: matches!(view, View::Waits),
    };
    Suite { name, view, method, cells }
}

/// The suite that must run in a process that has one CPU.
pub const ONE_CPU: &str = "one-cpu";

fn grid<L: Copy>(
    loads: impl IntoIterator<Item = L>,
    threads: &[usize],
    cell: impl Fn(L, usize) -> Cell,
) -> Vec<Cell> {
    iproduct!(loads, threads).map(|(load, &threads)| cell(load, threads)).collect()
}

fn counting(loads: impl IntoIterator<Item = (u64, u64)>, threads: &[usize]) -> Vec<Cell> {
    grid(loads, threads, |(inside, outside), threads| {
        Counting::nanos(inside, outside).cell(threads)
    })
}

fn mixed(loads: impl IntoIterator<Item = (f64, (u64, u64))>, threads: &[usize]) -> Vec<Cell> {
    grid(loads, threads, |(writes, (inside, outside)), threads| {
        Mixed::nanos(writes, inside, outside).cell(threads)
    })
}

fn updating(
    loads: impl IntoIterator<Item = (u64, u64)>,
    threads: &[usize],
    against: Against,
) -> Vec<Cell> {
    grid(loads, threads, |(inside, outside), threads| {
        Updating::nanos(inside, outside).cell(threads, against)
    })
}

fn tasks(loads: impl IntoIterator<Item = (Shared, (f64, u64, u64))>, tasks: &[usize]) -> Vec<Cell> {
    grid(loads, tasks, |(shared, (awaits, inside, outside)), tasks| {
        Tasks::nanos(shared, awaits, inside, outside).cell(tasks)
    })
}

fn join<const N: usize>(parts: [Vec<Cell>; N]) -> Vec<Cell> {
    parts.into_iter().flatten().collect()
}

const fn nanos(nanos: u64) -> Duration {
    Duration::from_nanos(nanos)
}

const HOSTILE: [(u64, u64); 4] = [(0, 0), (20, 100), (1_000, 2_000), (10_000, 0)];
const JOBS: JobQueue = JobQueue { capacity: 16, job: nanos(200), notify: Notify::AfterUnlock };
const OCCASIONAL: [Occasional; 3] =
    [Occasional::nanos(20, 0), Occasional::nanos(200, 200), Occasional::nanos(2_000, 500)];
const NOTIFIES: [Notify; 2] = [Notify::AfterUnlock, Notify::UnderLock];
/// Short async sections: the share that awaits, and the nanoseconds inside and outside.
const SHORT: [(f64, u64, u64); 3] = [(0.0, 0, 0), (0.01, 0, 0), (0.01, 20, 20)];
const TASKS: &[usize] = &[4, 40, 400, 4_000];
const EACH_KIND: [Shared; 3] = [Shared::Mutex, Shared::RwLock(0.1), Shared::Semaphore(4)];

use View::{CpuTime, Everyone, InLocks, Ratios, Waits};

pub const SUITES: &[Suite] = &[
    suite("real-programs", Waits, 100, 8, || {
        patched::cells(&patched::PROGRAMS, &[2, 8, 64], false)
    }),
    suite("time-in-locks", InLocks, 500, 1, || {
        patched::cells(&patched::PROGRAMS, &[2, 8, 64], true)
    }),
    suite("alone", Ratios, 50, 9, || vec![Counting::nanos(0, 0).cell_with_all(1)]),
    suite("empty", Ratios, 70, 8, || counting([(0, 0)], &[2, 4, 8, 16, 32, 64, 128, 256])),
    suite("waits", Waits, 330, 5, || {
        join([
            grid([Counting::nanos(0, 0)], &[2, 8, 32, 256], Counting::cell_with_short_turn),
            counting([(150, 0), (80, 200)], &[32, 256]),
        ])
    }),
    suite("grid", Ratios, 30, 8, || {
        counting(iproduct!([20, 200, 2_000, 10_000], [0, 100, 2_000, 20_000]), &[2, 4, 32, 256])
    }),
    suite("cpu", CpuTime, 100, 5, || counting([1_000, 5_000, 50_000].map(|it| (it, 0)), &[4])),
    suite("light", Waits, 40, 5, || {
        counting([(20, 200), (100, 400), (1_000, 4_000), (5_000, 20_000)], &[2])
    }),
    suite("many-locks", Ratios, 40, 5, || {
        grid([2, 16, 1_000, 1_000_000], &[2, 8, 64], |locks, threads| {
            Counting { locks, ..Counting::nanos(0, 0) }.cell(threads)
        })
    }),
    suite("relock", Waits, 200, 5, || {
        grid([100_000, 2_000_000].map(nanos).map(Pattern::Relocker), &[2], Program::cell)
    }),
    suite("occasional", Waits, 130, 5, || grid(OCCASIONAL, &[9, 33], Program::cell)),
    suite("occasional-timed", Waits, 200, 5, || grid(OCCASIONAL, &[9, 33], Occasional::timed_cell)),
    suite("slow-stores", Waits, 1_000, 1, || vec![SlowStores.cell(2)]),
    suite("timeouts", Ratios, 100, 5, || {
        let loads = [(100, 1), (1_000, 5), (10_000, 5), (1_000, 50)]
            .map(|(timeout, work)| (nanos(timeout * 1_000), nanos(work * 1_000)));
        let threads = &[16, 256, 1_024];
        join([
            grid(
                loads.map(|(timeout, work)| TimedLocks { timeout, inside: work, outside: work }),
                threads,
                TimedLocks::cell,
            ),
            vec![
                TimedLocks { timeout: nanos(1_000_000), inside: nanos(1_000), outside: nanos(0) }
                    .cell(512),
            ],
            grid(loads.map(|(timeout, work)| TimedWaits { timeout, work }), threads, Program::cell),
        ])
    }),
    suite("blocked", Everyone, 2_000, 1, || vec![Blocked.cell(1_024)]),
    suite("spin-locks", Everyone, 100, 1, || {
        grid([Counting::nanos(0, 0)], &[2, 64], Counting::cell_with_all)
    }),
    suite("shapes", Ratios, 50, 5, || {
        let patterns =
            [Pattern::Random, Pattern::TwoPeaked, Pattern::Bursts, Pattern::SleepingHolder];
        let scatters =
            [(8, 50), (24, 150)].map(|(lines, outside)| Scatter { lines, outside: nanos(outside) });
        let threads = &[3, 17, 101, 1_023];
        join([grid(patterns, threads, Program::cell), grid(scatters, threads, Program::cell)])
    }),
    suite("arrivals", Waits, 100, 5, || {
        grid([Pattern::FixedRate, Pattern::FixedRateAfterSpell], &[5, 101], Program::cell)
    }),
    suite(ONE_CPU, Ratios, 40, 5, || {
        join([counting(HOSTILE, &[2, 8, 64]), grid([JOBS], &[2, 8, 64], Program::cell)])
    }),
    suite("busy", Ratios, 80, 8, || {
        let loads = HOSTILE.map(|(inside, outside)| Crowded(Counting::nanos(inside, outside)));
        join([
            grid(loads, &[2, 8, 64], Program::cell),
            grid([Crowded(JOBS)], &[2, 8, 64], Program::cell),
        ])
    }),
    suite("nice", Waits, 260, 5, || vec![Crowded(Pattern::LowPriority).cell(4)]),
    suite("fair", Ratios, 60, 5, || {
        grid([(0, 0), (100, 500), (2_000, 2_000)], &[1, 2, 8, 64], |(inside, outside), threads| {
            Counting::nanos(inside, outside).fair_cell(threads)
        })
    }),
    suite("jobs", Ratios, 30, 5, || {
        let queues = iproduct!(NOTIFIES, [16, 1_024], [0, 1_000])
            .map(|(notify, capacity, job)| JobQueue { capacity, job: nanos(job), notify });
        grid(queues, &[2, 4, 16, 64], Program::cell)
    }),
    suite("programs", Waits, 130, 5, || {
        join([
            grid([Collection::Map, Collection::Heap], &[2, 64], Program::cell),
            grid([Cache], &[2, 64], Program::cell),
            grid([Pool], &[2, 64], Program::cell),
        ])
    }),
    suite("thread-pool", Ratios, 40, 5, || {
        grid(
            [0, 2_000, 50_000].map(|job| SubmitAndWait { job: nanos(job) }),
            &[2, 8, 64],
            Program::cell,
        )
    }),
    suite("blocking-pool", Ratios, 200, 7, || {
        patched::cells(&["tokio-blocking", "tokio-blocking-10us"], &[64, 256], false)
    }),
    suite("trickle", CpuTime, 100, 5, || {
        let gaps = [50_000, 200_000].map(nanos).map(Trickle);
        grid(gaps, &[2, 9], Trickle::cell_with_event_count)
    }),
    suite("condvar", Ratios, 60, 5, || {
        join([
            vec![IdleNotify.cell(1)],
            grid(NOTIFIES.map(Rounds::PingPong), &[2], Program::cell),
            grid(NOTIFIES.map(Rounds::Broadcast), &[5, 65], Program::cell),
            grid([RollCall], &[5, 65], Program::cell),
        ])
    }),
    suite("idlers", Ratios, 100, 1, || grid([0, 16_000].map(BesideIdlers), &[1], Program::cell)),
    suite("events", Ratios, 40, 5, || {
        let queues = iproduct!([1, 4, 64], [0, 500]).map(|(capacity, job)| (capacity, nanos(job)));
        join([
            grid([Events::PingPong], &[2], Events::cell),
            grid(
                queues.map(|(capacity, job)| Events::Queue { capacity, job }),
                &[2, 8, 64],
                Events::cell,
            ),
            grid([Events::IdleNotify], &[1], Events::cell),
            grid([1, 64], &[2, 64], events::task_queue),
        ])
    }),
    suite("rw-rare", Ratios, 30, 5, || {
        mixed(iproduct!([0.0, 0.000_1, 0.01], [(0, 0)]), &[2, 4, 32, 256])
    }),
    suite("rw-mixed", Ratios, 30, 5, || {
        join([
            mixed(iproduct!([0.1, 0.5, 1.0], [(0, 0)]), &[2, 4, 32, 256]),
            mixed(iproduct!([0.001, 0.05, 0.5], [(50, 100), (1_000, 2_000)]), &[2, 4, 32, 256]),
        ])
    }),
    suite("rw-alone", Ratios, 30, 7, || mixed(iproduct!([0.0, 0.1, 0.5, 1.0], [(0, 0)]), &[1])),
    suite("rw-many-locks", Ratios, 30, 5, || {
        grid(iproduct!([0.001, 0.2], [16, 10_000]), &[2, 64], |(writes, locks), threads| {
            Mixed { locks, ..Mixed::nanos(writes, 0, 0) }.cell(threads)
        })
    }),
    suite("rw-sides", Ratios, 50, 5, || {
        let sides = iproduct!([0, 1_000], [Counted::Both, Counted::Writes, Counted::Reads])
            .map(|(inside, counted)| Sides { inside: nanos(inside), counted });
        grid(sides, &[6, 64, 256], Sides::cell)
    }),
    suite("rw-waits", Waits, 130, 5, || grid([Lone::Writer, Lone::Reader], &[3, 33], Lone::cell)),
    suite("like-std", Ratios, 30, 7, || {
        let (work, threads) = ([(0, 0), (50, 100)], &[1, 2, 16]);
        let mixed =
            iproduct!([0.01, 1.0], work).map(|(writes, it)| Mixed::nanos(writes, it.0, it.1));
        join([
            grid(work.map(|it| Counting::nanos(it.0, it.1)), threads, Counting::like_std_cell),
            grid(mixed, threads, Mixed::like_std_cell),
        ])
    }),
    suite("async-mutex", Ratios, 30, 5, || tasks(iproduct!([Shared::Mutex], SHORT), TASKS)),
    suite("async-rwlock", Ratios, 30, 5, || {
        tasks(iproduct!([0.01, 0.5].map(Shared::RwLock), SHORT), TASKS)
    }),
    suite("async-semaphore", Ratios, 30, 5, || {
        tasks(iproduct!([1, 8].map(Shared::Semaphore), SHORT), TASKS)
    }),
    suite("async-shapes", Ratios, 30, 5, || {
        let shapes = [(1.0, 0, 0), (0.0, 50, 2_000), (0.01, 200, 10_000)];
        join([
            tasks(iproduct!(EACH_KIND, [(0.0, 0, 0)]), &[1]),
            tasks(iproduct!(EACH_KIND, shapes), &[2, 40, 4_000]),
        ])
    }),
    suite("async-one-thread", Ratios, 20, 5, || {
        let shapes = [SHORT[1], (1.0, 0, 0), (0.2, 200, 1_000)];
        grid(iproduct!([0, 1], EACH_KIND, shapes), &[4, 400], |(workers, shared, it), tasks| {
            Tasks { workers, ..Tasks::nanos(shared, it.0, it.1, it.2) }.cell(tasks)
        })
    }),
    suite("async-uses", Ratios, 50, 5, || {
        let uses = [Use::LoneWriter, Use::NewMutex, Use::NewSemaphore, Use::ManyLocks];
        grid(uses, &[0, 1, 2], Use::cell)
    }),
    suite("async-waits", Waits, 60, 5, || {
        join([
            tasks([(Shared::Mutex, SHORT[1])], TASKS),
            tasks([(Shared::Mutex, (0.0, 10_000, 0))], &[40]),
            tasks(iproduct!([Shared::RwLock(0.1), Shared::Semaphore(4)], [SHORT[1]]), &[400]),
        ])
    }),
    suite("cas-alone", Ratios, 50, 9, || updating([(0, 0)], &[1], Against::NoBackoff)),
    suite("cas-hot", Ratios, 40, 5, || {
        updating([(0, 0)], &[2, 4, 16, 64, 256], Against::Crossbeam)
    }),
    suite("cas-waits", Waits, 40, 5, || {
        updating([(0, 0), (50, 150), (2_000, 2_000)], &[2], Against::Crossbeam)
    }),
    suite("cas-grid", Ratios, 30, 5, || {
        updating(iproduct!([0, 50, 400], [0, 50, 150, 2_000]), &[2, 16], Against::FixedDelays)
    }),
    suite("cas-ladders", Everyone, 40, 5, || {
        updating([(0, 0), (0, 150)], &[2], Against::Everything)
    }),
    suite("cas-shapes", Ratios, 40, 5, || {
        let (threads, outsides) = (&[1, 2, 8, 64], [0, 100].map(nanos));
        let stale = |outside, threads| {
            Updating { inside: nanos(0), outside, stale: true }.cell(threads, Against::Crossbeam)
        };
        join([
            grid(outsides, threads, structures::stack),
            grid(outsides, threads, structures::ring),
            grid(outsides, threads, stale),
            grid([()], &threads[1..], |(), threads| cas::ping_pong(threads)),
        ])
    }),
    suite("arbiter", Everyone, 330, 5, || {
        grid([cas::slow_updater, structures::cow_map], &[2, 8, 64], |cell, threads| cell(threads))
    }),
    suite("sleep-scale", Ratios, 30, 5, || {
        let threads = &[1, 2, 8, 64];
        join([
            grid([10, 1_000], threads, sleep_scale::budget),
            grid([20, 10_000], threads, sleep_scale::breaker),
            grid([1_000_000_000, 1_000], threads, sleep_scale::bucket),
            grid([1_000_000_000, 1_000], threads, sleep_scale::bucket_on_one_clock),
            grid([false, true], &[1, 8], sleep_scale::first_try),
        ])
    }),
    suite("ordered", Waits, 50, 5, || {
        grid(
            [Transactions::Bank(2), Transactions::Bank(8), Transactions::Philosophers],
            &[2, 16, 256],
            Transactions::cell,
        )
    }),
    suite("combine", Ratios, 40, 5, || {
        grid(
            [(1, 0, 0), (1, 100, 0), (16, 0, 100), (1, 1_000, 2_000)],
            &[2, 8, 64, 256],
            |(lines, inside, outside), threads| {
                around::combining(lines, nanos(inside), nanos(outside), threads)
            },
        )
    }),
    suite("combine-waits", Waits, 200, 5, || vec![around::combining(1, nanos(100), nanos(0), 256)]),
    suite("shard-new", Everyone, 30, 5, || vec![around::construction()]),
    suite("shard", Ratios, 50, 5, || {
        grid([()], &[1, 2, 8, 256], |(), threads| around::counting(threads))
    }),
];
