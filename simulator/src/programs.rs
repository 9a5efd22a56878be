//! Loads with more to them than one loop around one lock. They run only on the simulated machine.

use std::cell::Cell as Plain;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;
use harness::Role::{Ours, Peer};
use harness::Sample;

use super::baselines::{Breakstep, Futex, Lock, SpinYieldPark};
use super::load::{Contender, Data, Guarded, count};
use super::{Thread, run};
use crate::cell::{Cell, Load};
use crate::combine::Combiner;
use crate::machine::{self, scheduler};
use crate::sys::atomic::AtomicU32;
use crate::sys::futex;
use crate::tuned::{Adaptive, Condvar};

pub fn contenders(load: Load) -> Vec<Contender> {
    macro_rules! on_sleeping_locks {
        ($load:ident) => {
            vec![
                ("breakstep", Ours, $load::<Breakstep>),
                ("futex", Peer, $load::<Futex>),
                ("spin-yield-park", Peer, $load::<SpinYieldPark>),
            ]
        };
    }
    match load {
        Load::Burst => on_sleeping_locks!(burst),
        Load::Shards => on_sleeping_locks!(shards),
        Load::Jobs => vec![("breakstep", Ours, jobs::<Breakstep>), ("futex", Peer, jobs::<Futex>)],
        Load::Combiner => {
            vec![("combiner", Ours, combine), ("breakstep", Peer, count::<Breakstep>)]
        }
        Load::Mutex | Load::Rwlock | Load::Cas => Vec::new(),
    }
}

fn burst<L: Lock>(cell: &Cell) -> Sample {
    const OPERATIONS: u64 = 32;
    let (shared, threads) = (Rc::new((Guarded::<L>::new(cell), Plain::new(0))), cell.threads());
    run(cell, move |thread: &mut Thread| {
        let (guarded, arrivals) = &*shared;
        guarded.change(thread);
        if !(thread.operations() + 1).is_multiple_of(OPERATIONS) {
            return;
        }
        // The barrier wakes everyone at no cost, so that only the lock is measured.
        let (barrier, round) = (arrivals.as_ptr().addr(), arrivals.get() / threads);
        arrivals.update(|count| count + 1);
        let is_closed = || arrivals.get() / threads == round;
        if is_closed() {
            scheduler::sleep(barrier, is_closed, None);
        } else {
            machine::with(|machine| machine.wake(barrier, threads));
        }
    })
}

fn shards<L: Lock>(cell: &Cell) -> Sample {
    const SHARDS: u32 = 16;
    let shards: Rc<[_]> = (0..SHARDS).map(|_| Guarded::<L>::new(cell)).collect();
    let weight_up_to = |rank: u32| (1..=rank).map(|it| 1.0 / f64::from(it)).sum::<f64>();
    let ends = Vec::from_iter((1..SHARDS).map(|it| weight_up_to(it) / weight_up_to(SHARDS)));
    run(cell, move |thread: &mut Thread| {
        let drawn = thread.draw();
        shards[ends.partition_point(|&end| end <= drawn)].change(thread);
    })
}

fn combine(cell: &Cell) -> Sample {
    struct Caller<'a, 'b>(&'a mut Thread<'b>);
    // SAFETY: all the threads of a run are coroutines of one OS thread.
    unsafe impl Send for Caller<'_, '_> {}

    let combiner = Rc::new(Combiner::new(Data::new(cell)));
    run(cell, move |thread: &mut Thread| {
        let caller = &mut Caller(thread);
        combiner.apply(move |data| data.change({ caller }.0));
    })
}

/// A mutex that has a condition variable.
trait Monitor: Lock {
    type Condvar: Default;
    /// Runs `section` under the lock, once `is_ready`.
    fn when(&self, on: &Self::Condvar, is_ready: impl Fn() -> bool, section: impl FnOnce());
    fn notify_one(on: &Self::Condvar);
}

impl Monitor for Breakstep {
    type Condvar = Condvar<Adaptive>;

    fn when(&self, on: &Self::Condvar, is_ready: impl Fn() -> bool, section: impl FnOnce()) {
        let mut guard = self.0.lock();
        on.wait_while(&mut guard, |()| !is_ready());
        section();
    }

    fn notify_one(on: &Self::Condvar) {
        on.notify_one();
    }
}

/// The condition variable counts notifications in a futex, which is the design of std's.
impl Monitor for Futex {
    type Condvar = AtomicU32;

    fn when(&self, on: &AtomicU32, is_ready: impl Fn() -> bool, section: impl FnOnce()) {
        self.lock();
        while !is_ready() {
            let seen = on.load(Relaxed);
            self.unlock();
            futex::wait(on, seen, None);
            self.lock();
        }
        section();
        self.unlock();
    }

    fn notify_one(on: &AtomicU32) {
        on.fetch_add(1, Relaxed);
        futex::wake(on, 1);
    }
}

/// Putting a job in is one operation, and taking it out is another.
fn jobs<L: Monitor>(cell: &Cell) -> Sample {
    const CAPACITY: i32 = 64;
    let condvars = [(); 2].map(|()| CachePadded::new(L::Condvar::default()));
    let shared = Rc::new((Guarded::<L>::new(cell), Plain::new(0), condvars));
    run(cell, move |thread: &mut Thread| {
        let ((Guarded { lock, data }, length, condvars), side) = (&*shared, thread.index % 2);
        let new_length = || length.get() + [1, -1][side];
        let is_ready = || (0..=CAPACITY).contains(&new_length());
        lock.when(&condvars[side], is_ready, || {
            length.set(new_length());
            data.change(thread);
        });
        L::notify_one(&condvars[1 - side]);
    })
}
