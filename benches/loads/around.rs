//! Loads for `ordered`, `combine` and `shard`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use breakstep::combine::Combiner;
use breakstep::ordered::{self, Rule, WaitDie, WoundWait};
use breakstep::shard::{Counter, Sharded};
use crossbeam_utils::{Backoff, CachePadded};
use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work};
use rand::{SeedableRng, rngs::SmallRng, seq::SliceRandom};

use super::mutexes::{Breakstep, Kind, ParkingLot};

const MOST_LOCKS: usize = 8;

/// Transactions that add one to each of several locks.
#[derive(Clone, Copy)]
pub enum Transactions {
    /// Each takes this many of 32 accounts, picked with Zipf's skew, in any order.
    Bank(usize),
    /// Each thread takes the fork on its left, then the one on its right.
    Philosophers,
}

impl Transactions {
    fn locks(self, threads: usize) -> usize {
        if let Self::Bank(_) = self { 32 } else { threads.max(2) }
    }

    /// `transact` returns how many tries it took.
    fn run<L: Sync>(
        self,
        plan: Plan,
        new: impl Fn() -> L,
        transact: impl Fn(&[CachePadded<L>], &[usize]) -> u64 + Sync,
        count: impl Fn(L) -> u64,
    ) -> Sample {
        let locks = Vec::from_iter((0..self.locks(plan.threads)).map(|_| CachePadded::new(new())));
        let (shared, transact) = (&locks[..], &transact);
        let each = if let Self::Bank(accounts) = self { accounts } else { 2 };
        let sample = harness::run(plan, |thread| {
            let mut rng = SmallRng::seed_from_u64(thread as u64);
            let pick = |_| {
                let Self::Bank(_) = self else { return vec![thread, (thread + 1) % shared.len()] };
                let weight = |rank| 1.0 / (rank + 1) as f64;
                let picks = rand::seq::index::sample_weighted(&mut rng, shared.len(), weight, each);
                let mut picks = picks.expect("the weights are valid").into_vec();
                picks.shuffle(&mut rng);
                picks
            };
            let (picks, mut next) = (Vec::from_iter((0..256).map(pick)), 0_u8);
            move |probe: &mut Probe| {
                next = next.wrapping_add(1);
                let tries = probe.wait(|| transact(shared, &picks[usize::from(next)]));
                probe.attempts(tries);
            }
        });
        let counted: u64 = locks.into_iter().map(CachePadded::into_inner).map(count).sum();
        assert_eq!(counted, sample.total() * each as u64, "an update was lost");
        sample
    }

    fn by_age<R: Rule + 'static>(self, name: &str, rule: fn() -> R) -> Contender {
        let transact = |locks: &[CachePadded<ordered::Mutex<u64, R>>], picks: &[usize]| {
            let mut tries = 0;
            let result = ordered::run(|transaction| {
                tries += 1;
                let mut held = [const { None }; MOST_LOCKS];
                for (held, &pick) in held.iter_mut().zip(picks) {
                    *held = Some(transaction.lock(&locks[pick])?);
                }
                let commit = transaction.commit();
                held.into_iter().flatten().for_each(|count| *commit.write(count) += 1);
                Ok(())
            });
            result.map(|()| tries).expect("the picks differ")
        };
        let new = move || ordered::Mutex::with_rule(0, rule());
        Contender::new(name, Role::Ours, move |plan| {
            self.run(plan, new, transact, ordered::Mutex::into_inner)
        })
    }

    /// With `wait`, it blocks for the first lock and only tries the rest. Without,
    /// it sorts them and blocks for each.
    fn on_parking_lot(self, name: &str, role: Role, wait: Option<fn(&Backoff)>) -> Contender {
        let transact = move |locks: &[CachePadded<parking_lot::Mutex<u64>>], picks: &[usize]| {
            let order = &mut [0; MOST_LOCKS][..picks.len()];
            let order = if wait.is_some() {
                picks
            } else {
                order.copy_from_slice(picks);
                order.sort_unstable();
                order
            };
            let attempt = || {
                let mut held = [const { None }; MOST_LOCKS];
                for (place, (held, &pick)) in held.iter_mut().zip(order).enumerate() {
                    let blocks = place == 0 || wait.is_none();
                    *held =
                        Some(if blocks { locks[pick].lock() } else { locks[pick].try_lock()? });
                }
                held.iter_mut().flatten().for_each(|count| **count += 1);
                Some(())
            };
            let (backoff, mut tries) = (Backoff::new(), 1);
            while attempt().is_none() {
                wait.inspect(|wait| wait(&backoff));
                tries += 1;
            }
            tries
        };
        Contender::new(name, role, move |plan| {
            self.run(plan, Default::default, transact, parking_lot::Mutex::into_inner)
        })
    }

    pub fn cell(self, threads: usize) -> Cell {
        let contenders = vec![
            self.by_age("wound-wait", || WoundWait),
            self.by_age("wait-die", || WaitDie),
            self.on_parking_lot("try-lock, snooze", Role::Peer, Some(Backoff::snooze)),
            self.on_parking_lot("try-lock, spin", Role::Peer, Some(Backoff::spin)),
            self.on_parking_lot("address order", Role::Other, None),
        ];
        let load = match self {
            Self::Bank(accounts) => format!("bank, {accounts} accounts"),
            Self::Philosophers => "philosophers".into(),
        };
        Cell { load, threads, contenders }
    }
}

/// Each operation writes to `lines` cache lines and works `inside`, then `outside`.
pub fn combining(lines: usize, inside: Duration, outside: Duration, threads: usize) -> Cell {
    type Lines = Vec<CachePadded<u64>>;
    #[derive(Clone, Copy)]
    struct Load(usize, Work, Work);
    impl Load {
        fn section(self, lines: &mut Lines, probe: &mut Probe) -> u64 {
            lines.iter_mut().for_each(|line| **line += 1);
            probe.work(self.1);
            *lines[0]
        }

        fn run<S: Sync>(
            self,
            plan: Plan,
            new: fn(Lines) -> S,
            apply: impl Fn(&S, &mut Probe) + Sync,
            count: fn(&S) -> u64,
        ) -> Sample {
            let shared = &new(vec![CachePadded::new(0); self.0]);
            let sample = harness::run(plan, |_| {
                |probe: &mut Probe| {
                    let start = probe.start_wait();
                    apply(shared, probe);
                    probe.end_wait(start);
                    probe.work(self.2);
                }
            });
            assert_eq!(count(shared), sample.total(), "an update was lost");
            sample
        }

        fn on<K: Kind>(self, role: Role) -> Contender {
            let apply =
                move |mutex: &_, probe: &mut Probe| _ = self.section(&mut K::lock(mutex), probe);
            Contender::new(K::NAME, role, move |plan| {
                self.run(plan, K::new, apply, |mutex| *K::lock(mutex)[0])
            })
        }
    }
    let load = Load(lines, Work::new(inside), Work::new(outside));
    let apply = move |combiner: &Combiner<Lines>, probe: &mut Probe| {
        _ = combiner.apply(|lines| load.section(lines, probe))
    };
    let contenders = vec![
        Contender::new("Combiner", Role::Ours, move |plan| {
            load.run(plan, Combiner::new, apply, |it| it.apply(|lines| *lines[0]))
        }),
        load.on::<Breakstep>(Role::Ours),
        load.on::<ParkingLot>(Role::Peer),
    ];
    Cell { load: format!("{lines} lines, {inside:?} in, {outside:?} out"), threads, contenders }
}

/// Every thread adds one, flat out.
pub fn counting(threads: usize) -> Cell {
    fn on<S: Sync + Default + 'static>(
        name: &str,
        role: Role,
        add: impl Fn(&S) + Sync + 'static,
        sum: fn(S) -> u64,
    ) -> Contender {
        Contender::new(name, role, move |plan| {
            let counter = CachePadded::new(S::default());
            let sample = harness::run(plan, |_| |_: &mut Probe| add(&counter));
            assert_eq!(sum(counter.into_inner()), sample.total(), "an update was lost");
            sample
        })
    }
    let contenders = vec![
        on("Counter", Role::Ours, |it: &Counter| it.add(1), |it| it.sum()),
        on(
            "Sharded",
            Role::Ours,
            |it: &Sharded<u64>| it.with(|count| *count += 1),
            |it| it.into_shards().sum(),
        ),
        on(
            "fetch_add",
            Role::Peer,
            |it: &AtomicU64| _ = it.fetch_add(1, Relaxed),
            AtomicU64::into_inner,
        ),
    ];
    Cell { load: "counter".into(), threads, contenders }
}

/// Makes a sharded value and drops it.
pub fn construction() -> Cell {
    fn on<S: Default + 'static>(name: &str) -> Contender {
        Contender::new(name, Role::Ours, |plan| {
            harness::run(plan, |_| |_: &mut Probe| drop(std::hint::black_box(S::default())))
        })
    }
    let contenders = vec![on::<Counter>("Counter"), on::<Sharded<u64>>("Sharded")];
    Cell { load: "new, then drop".into(), threads: 1, contenders }
}
