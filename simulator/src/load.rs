//! The loads and their contenders. Like the baselines, this is compiled for both machines.

use std::sync::Arc;

use crossbeam_utils::CachePadded;
use harness::{Role, Sample};

use super::baselines::*;
use super::sys::UnsafeCell;
use super::sys::atomic::AtomicU64;
use super::{Thread, run};
use crate::cell::{Cell, Load};

/// Its name and part, and how to run it. The run panics if its result is wrong.
pub type Contender = (&'static str, Role, fn(&Cell) -> Sample);

/// Those of the loads that can also run on the real machine.
pub fn contenders(load: Load) -> Vec<Contender> {
    use Role::{Ours, Peer};
    match load {
        Load::Mutex => vec![
            ("breakstep", Ours, count::<Breakstep>),
            ("test-and-set", Peer, count::<TestAndSet>),
            ("test-and-test-and-set 0ns", Peer, count::<TestAndTestAndSet<0>>),
            ("test-and-test-and-set 300ns", Peer, count::<TestAndTestAndSet<300>>),
            ("test-and-test-and-set 3us", Peer, count::<TestAndTestAndSet<3_000>>),
            ("test-and-test-and-set 30us", Peer, count::<TestAndTestAndSet<30_000>>),
            ("ticket", Peer, count::<Ticket>),
            ("mcs", Peer, count::<Mcs>),
            ("cohort", Peer, count::<Cohort>),
            ("futex", Peer, count::<Futex>),
            ("spin-yield-park", Peer, count::<SpinYieldPark>),
        ],
        Load::Rwlock => vec![
            ("breakstep", Ours, read_and_write::<BreakstepRw>),
            ("counter", Peer, read_and_write::<Counter>),
        ],
        Load::Cas => vec![
            ("breakstep", Ours, |cell| update(cell, Retry::Breakstep)),
            ("no backoff", Peer, |cell| update(cell, Retry::AtOnce)),
            ("fixed 30ns", Peer, |cell| update(cell, Retry::AfterNanos(30))),
            ("fixed 300ns", Peer, |cell| update(cell, Retry::AfterNanos(300))),
            ("fixed 3us", Peer, |cell| update(cell, Retry::AfterNanos(3_000))),
            ("fixed 30us", Peer, |cell| update(cell, Retry::AfterNanos(30_000))),
            ("doubling ladder", Peer, |cell| update(cell, Retry::Doubling)),
        ],
        Load::Burst | Load::Jobs | Load::Shards | Load::Combiner => Vec::new(),
    }
}

#[derive(Default)]
#[repr(C, align(128))]
pub struct Guarded<L> {
    pub lock: L,
    pub data: Data,
}

#[derive(Default)]
#[repr(C)]
pub struct Data {
    /// In the lock's cache line.
    is_occupied: UnsafeCell<bool>,
    lines: Vec<CachePadded<UnsafeCell<u64>>>,
}

// SAFETY: a lock guards it, and each load checks that it does.
unsafe impl Sync for Data {}

impl Data {
    pub fn new(cell: &Cell) -> Self {
        Self { lines: (0..cell.lines).map(|_| Default::default()).collect(), ..Self::default() }
    }

    /// A critical section. The caller holds the lock.
    #[inline(always)]
    pub fn change(&self, thread: &mut Thread) {
        // SAFETY: this is the holder.
        let set_occupied = |new| self.is_occupied.with_mut(|old| unsafe { old.replace(new) });
        thread.end_wait();
        assert!(!set_occupied(true), "two threads hold the lock");
        // SAFETY: as above.
        self.lines.iter().for_each(|line| line.with_mut(|count| unsafe { *count += 1 }));
        thread.work_inside();
        set_occupied(false);
    }
}

impl<L: Lock> Guarded<L> {
    pub fn new(cell: &Cell) -> Self {
        Self { lock: L::default(), data: Data::new(cell) }
    }

    #[inline(always)]
    pub fn change(&self, thread: &mut Thread) {
        self.lock.with(|| self.data.change(thread));
    }
}

pub fn count<L: Lock>(cell: &Cell) -> Sample {
    let all: Arc<[_]> = (0..cell.locks).map(|_| Guarded::<L>::new(cell)).collect();
    run(cell, move |thread: &mut Thread| match &*all {
        [only] => only.change(thread),
        all => all[(thread.draw() * all.len() as f64) as usize].change(thread),
    })
}

fn read_and_write<L: SharedLock>(cell: &Cell) -> Sample {
    let (shared, writes) = (Arc::new(Guarded::<L>::default()), cell.writes);
    run(cell, move |thread: &mut Thread| {
        let Guarded { lock, data: Data { is_occupied, .. } } = &*shared;
        let is_write = thread.draw() < writes;
        // SAFETY: only a holder reads it, and only a writer changes it.
        let set_occupied = |new| is_write.then(|| is_occupied.with_mut(|it| unsafe { *it = new }));
        lock.with(is_write, || {
            thread.end_wait();
            // SAFETY: as above.
            assert!(!is_occupied.with(|it| unsafe { *it }), "a writer holds the lock too");
            set_occupied(true);
            thread.work_inside();
            set_occupied(false);
        });
    })
}

fn update(cell: &Cell, retry: Retry) -> Sample {
    let word = Arc::new(CachePadded::new(AtomicU64::new(0)));
    run(cell, move |thread: &mut Thread| {
        retry.add_one(&word, || thread.work_inside());
        thread.end_wait();
    })
}
