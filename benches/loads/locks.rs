//! Threads that lock, count, and unlock.

use std::time::Duration;

use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work};

use super::mutexes::*;

/// What the threads do between and inside their critical sections.
#[derive(Clone, Copy, Debug)]
pub struct Counting {
    pub inside: Duration,
    pub outside: Duration,
    /// Each operation picks one of this many locks at random.
    pub locks: usize,
}

impl Counting {
    pub fn nanos(inside: u64, outside: u64) -> Self {
        let [inside, outside] = [inside, outside].map(Duration::from_nanos);
        Self { inside, outside, locks: 1 }
    }

    /// breakstep and the peers, and for reference the fair and the spinning locks.
    pub fn cell_with_all(self, threads: usize) -> Cell {
        let mut cell = self.cell(threads);
        cell.contenders.extend([
            self.on::<BreakstepFair>(Role::Other),
            self.on::<ParkingLotFair>(Role::Other),
            self.on::<TicketSpin>(Role::Other),
            self.on::<TestAndSet>(Role::Other),
        ]);
        cell
    }

    /// breakstep and the peers, and for reference a shorter turn.
    pub fn cell_with_short_turn(self, threads: usize) -> Cell {
        let mut cell = self.cell(threads);
        cell.contenders.push(self.on::<ShortTurn>(Role::Other));
        cell
    }

    /// The mutex with std's signatures against the plain one.
    pub fn like_std_cell(self, threads: usize) -> Cell {
        let contenders = vec![self.on::<LikeStd>(Role::Ours), self.on::<Breakstep>(Role::Peer)];
        Cell { load: format!("Mutex, {}", self.name()), threads, contenders }
    }

    /// One `FairMutex` against the other.
    pub fn fair_cell(self, threads: usize) -> Cell {
        let contenders =
            vec![self.on::<BreakstepFair>(Role::Ours), self.on::<ParkingLotFair>(Role::Peer)];
        Cell { load: format!("fair: {}", self.name()), threads, contenders }
    }

    fn on<K: Kind>(self, role: Role) -> Contender {
        Contender::new(K::NAME, role, move |plan| self.count::<K>(plan))
    }

    fn count<K: Kind>(self, plan: Plan) -> Sample {
        let (inside, outside) = (Work::new(self.inside), Work::new(self.outside));
        let locks: Vec<_> = (0..self.locks).map(|_| K::new(0_u64)).collect();
        let sample = match &locks[..] {
            [lock] => harness::run(plan, |_| {
                move |probe: &mut Probe| count_once::<K>(lock, inside, outside, probe)
            }),
            locks => harness::run(plan, |thread| {
                let mut rng = fastrand::Rng::with_seed(thread as u64);
                move |probe: &mut Probe| {
                    count_once::<K>(&locks[rng.usize(..locks.len())], inside, outside, probe)
                }
            }),
        };
        let counted: u64 = locks.iter().map(|lock| *K::lock(lock)).sum();
        assert_eq!(counted, sample.total(), "{} lost an update", K::NAME);
        sample
    }
}

/// Always inlined, so that no contender pays for a call that another is spared.
#[inline(always)]
fn count_once<K: Kind>(lock: &K::Mutex<u64>, inside: Work, outside: Work, probe: &mut Probe) {
    let mut count = probe.wait(|| K::lock(lock));
    *count += 1;
    probe.work_about(inside);
    drop(count);
    probe.work_about(outside);
}

impl Program for Counting {
    fn name(self) -> String {
        let Self { inside, outside, locks } = self;
        let locks = if locks > 1 { format!(", {locks} locks") } else { String::new() };
        format!("{inside:?} in, {outside:?} out{locks}")
    }

    fn run<K: WithCondvar>(self, plan: Plan) -> Sample {
        self.count::<K>(plan)
    }
}
