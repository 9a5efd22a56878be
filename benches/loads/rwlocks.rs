//! Threads that read a pair of counts, and now and then add to both.

use std::ops::{Deref, DerefMut};
use std::thread;
use std::time::Duration;

use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work};

/// A write that a reader could see half of would make the two differ.
type Pair = (u64, u64);

trait RwLock: Default + Sync + 'static {
    fn reading(&self) -> impl Deref<Target = Pair>;
    fn writing(&self) -> impl DerefMut<Target = Pair>;
}

macro_rules! rwlocks {
    ($($name:literal: $role:ident, $lock:ty $(, $unwrap:ident)?;)*) => {
        $(impl RwLock for $lock {
            #[inline(always)]
            fn reading(&self) -> impl Deref<Target = Pair> {
                self.read()$(.$unwrap())?
            }

            #[inline(always)]
            fn writing(&self) -> impl DerefMut<Target = Pair> {
                self.write()$(.$unwrap())?
            }
        })*

        /// `load` on each lock.
        fn cell(load: impl Load, name: String, threads: usize) -> Cell {
            let contenders =
                vec![$(Contender::new($name, Role::$role, move |plan| load.run::<$lock>(plan))),*];
            Cell { load: name, threads, contenders }
        }
    };
}

rwlocks! {
    "breakstep": Ours, breakstep::RwLock<Pair>;
    "std": Peer, std::sync::RwLock<Pair>, unwrap;
    "parking_lot 0.13": Peer, parking_lot::RwLock<Pair>;
    "parking_lot 0.12": Peer, parking_lot_012::RwLock<Pair>;
    "usync": Peer, usync::RwLock<Pair>;
    "ShardedLock": Other, crossbeam_utils::sync::ShardedLock<Pair>, unwrap;
}

impl RwLock for breakstep::sync::RwLock<Pair> {
    #[inline(always)]
    fn reading(&self) -> impl Deref<Target = Pair> {
        self.read().unwrap()
    }

    #[inline(always)]
    fn writing(&self) -> impl DerefMut<Target = Pair> {
        self.write().unwrap()
    }
}

trait Load: Copy + 'static {
    fn run<L: RwLock>(self, plan: Plan) -> Sample;
}

/// Always inlined, so that no contender pays for a call that another is spared.
#[inline(always)]
fn section<L: RwLock>(lock: &L, writes: bool, is_timed: bool, inside: Work, probe: &mut Probe) {
    let start = probe.start_wait().filter(|_| is_timed);
    if writes {
        let mut pair = lock.writing();
        probe.end_wait(start);
        pair.0 += 1;
        probe.work_about(inside);
        pair.1 += 1;
    } else {
        let pair = lock.reading();
        probe.end_wait(start);
        let first = pair.0;
        probe.work_about(inside);
        assert!(first == pair.1, "a reader overlapped a writer");
    }
}

/// Every thread both reads and writes.
#[derive(Clone, Copy, Debug)]
pub struct Mixed {
    /// The chance that an operation is a write.
    pub writes: f64,
    pub inside: Duration,
    pub outside: Duration,
    /// Each operation picks one of this many locks at random.
    pub locks: usize,
}

impl Mixed {
    pub fn nanos(writes: f64, inside: u64, outside: u64) -> Self {
        let [inside, outside] = [inside, outside].map(Duration::from_nanos);
        Self { writes, inside, outside, locks: 1 }
    }

    pub fn cell(self, threads: usize) -> Cell {
        let Self { writes, inside, outside, locks } = self;
        let locks = if locks > 1 { format!(", {locks} locks") } else { String::new() };
        let percent = (writes * 1e8).round() / 1e6;
        cell(self, format!("{percent}% writes, {inside:?} in, {outside:?} out{locks}"), threads)
    }

    /// The lock with std's signatures against the plain one.
    pub fn like_std_cell(self, threads: usize) -> Cell {
        let like_std = move |plan| self.run::<breakstep::sync::RwLock<Pair>>(plan);
        let plain = move |plan| self.run::<breakstep::RwLock<Pair>>(plan);
        let contenders = vec![
            Contender::new("breakstep::sync", Role::Ours, like_std),
            Contender::new("breakstep", Role::Peer, plain),
        ];
        Cell { load: format!("RwLock, {}", self.cell(threads).load), threads, contenders }
    }

    /// Whether the operation with these random bits is a write, and which lock it takes.
    #[inline(always)]
    fn chooser(self) -> impl Fn(u64) -> (bool, usize) + Copy {
        let below = (self.writes * 2_f64.powi(32)) as u64;
        move |bits| (bits >> 32 < below, ((u64::from(bits as u32) * self.locks as u64) >> 32) as _)
    }
}

impl Load for Mixed {
    fn run<L: RwLock>(self, plan: Plan) -> Sample {
        let (inside, outside) = (Work::new(self.inside), Work::new(self.outside));
        let locks = &Vec::from_iter((0..self.locks).map(|_| L::default()))[..];
        let (choose, choices) =
            (self.chooser(), |thread: usize| fastrand::Rng::with_seed(!thread as u64));
        let sample = harness::run(plan, |thread| {
            let mut rng = choices(thread);
            move |probe: &mut Probe| {
                let (writes, lock) = choose(rng.u64(..));
                section(&locks[lock], writes, true, inside, probe);
                probe.work_about(outside);
            }
        });
        let writes_of = |(thread, &operations)| {
            let mut rng = choices(thread);
            (0..operations).filter(|_| choose(rng.u64(..)).0).count() as u64
        };
        let expected: u64 = sample.operations.iter().enumerate().map(writes_of).sum();
        assert_eq!(
            locks.iter().map(|lock| lock.reading().0).sum::<u64>(),
            expected,
            "a write was lost"
        );
        sample
    }
}

/// Thread 0 comes every half millisecond, and only its waits are recorded. The others are
/// of the other kind, hold the lock for 2 µs, and take it again at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lone {
    Writer,
    Reader,
}

impl Lone {
    pub fn cell(self, threads: usize) -> Cell {
        let name = match self {
            Self::Writer => "a writer among readers",
            Self::Reader => "a reader among writers",
        };
        cell(self, name.into(), threads)
    }
}

impl Load for Lone {
    fn run<L: RwLock>(self, plan: Plan) -> Sample {
        let (lock, inside) = (&L::default(), Work::new(Duration::from_micros(2)));
        let writes = |thread| (thread == 0) == (self == Self::Writer);
        let sample = harness::run(plan, |thread| {
            move |probe: &mut Probe| {
                if thread == 0 {
                    thread::sleep(Duration::from_micros(500));
                }
                section(lock, writes(thread), thread == 0, inside, probe);
            }
        });
        let writers = sample.operations.iter().enumerate().filter(|&(thread, _)| writes(thread));
        assert_eq!(
            lock.reading().0,
            writers.map(|(_, count)| count).sum::<u64>(),
            "a write was lost"
        );
        sample
    }
}

/// Half of the threads only write, and the others only read. The operations that count are those of
/// one side, or of both.
#[derive(Clone, Copy)]
pub struct Sides {
    pub inside: Duration,
    pub counted: Counted,
}

#[derive(Clone, Copy, Debug)]
pub enum Counted {
    Both,
    Writes,
    Reads,
}

impl Sides {
    pub fn cell(self, threads: usize) -> Cell {
        cell(self, format!("{:?} in: {:?}", self.inside, self.counted).to_lowercase(), threads)
    }
}

impl Load for Sides {
    fn run<L: RwLock>(self, plan: Plan) -> Sample {
        let (lock, inside) = (&L::default(), Work::new(self.inside));
        let mut sample = harness::run(plan, |thread| {
            move |probe: &mut Probe| section(lock, thread % 2 == 0, true, inside, probe)
        });
        let side = |first| Vec::from_iter(sample.operations.iter().copied().skip(first).step_by(2));
        assert_eq!(lock.reading().0, side(0).iter().sum::<u64>(), "a write was lost");
        match self.counted {
            Counted::Both => {}
            Counted::Writes => sample.operations = side(0),
            Counted::Reads => sample.operations = side(1),
        }
        sample
    }
}
