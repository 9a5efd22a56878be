//! A discrete-event machine. Each thread is a coroutine, which runs until it would pass
//! the time of the next event. So all operations happen in the order of their times.
//!
//! [`cache`] says what memory costs, and [`scheduler`] which thread has which core.

pub mod cache;
pub mod scheduler;

use std::any::Any;
use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use rustc_hash::FxHashMap;

use crate::profile::Profile;

/// A length of time, or a time since the start of the run.
pub type Picos = u64;

pub const MOST_CORES: usize = u128::BITS as usize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A thread has done what it was waiting out. `epoch` must still be the thread's.
    Resume {
        thread: usize,
        epoch: u32,
    },
    /// A sleep times out. Likewise.
    Timeout {
        thread: usize,
        epoch: u32,
    },
    /// A core chooses again what to run. `epoch` must still be the core's.
    Choose {
        core: usize,
        epoch: u32,
    },
    Balance,
    End,
}

#[derive(Default)]
struct Thread {
    yielder: Option<*const Yielder<(), ()>>,
    /// Changing it cancels the thread's events.
    epoch: u32,
    /// When it resumes if it keeps its core. `None` while it spins on a cached line.
    resumes_at: Option<Picos>,
    /// What was left of that when it lost its core.
    unfinished: Picos,
    /// How long it has stalled on misses that the CPU would have overlapped with work.
    overlap: Picos,
    task: scheduler::Task,
}

pub struct Machine {
    pub profile: Profile,
    pub now: Picos,
    /// What `now` counts from, for code that wants an `Instant`.
    pub start: Instant,
    pub rng: fastrand::Rng,
    /// The thread whose code is running.
    pub current: usize,
    /// The values of statics and thread-locals in this run.
    pub globals: FxHashMap<(usize, Option<usize>), Box<dyn Any>>,
    events: BinaryHeap<Reverse<(Picos, Event)>>,
    threads: Vec<Thread>,
    cores: Vec<scheduler::Core>,
    lines: FxHashMap<usize, cache::Line>,
    /// The threads that sleep on each address, oldest first.
    sleepers: FxHashMap<usize, Vec<usize>>,
}

thread_local! {
    static MACHINE: Cell<Option<&'static mut Machine>> = const { Cell::new(None) };
}

/// `action` must not call this again, or suspend its thread.
#[inline(always)]
pub fn with<R>(action: impl FnOnce(&mut Machine) -> R) -> R {
    let machine = MACHINE.take().expect("a machine is running, and is not in use");
    let result = action(machine);
    MACHINE.set(Some(machine));
    result
}

/// Runs `body(index)` on each of `threads` threads for `length`, and then abandons them.
/// Returns for how long each had a core.
pub fn run(
    profile: &Profile,
    (cores, threads): (usize, usize),
    (length, seed): (Picos, u64),
    body: impl Fn(usize) + Clone + 'static,
) -> Vec<Picos> {
    const STACK_BYTES: usize = 256 << 10;
    MACHINE.set(Some(Box::leak(Box::new(Machine {
        profile: profile.clone(),
        now: 0,
        start: Instant::now(),
        rng: fastrand::Rng::with_seed(seed),
        current: 0,
        globals: FxHashMap::default(),
        events: [(0, Event::Balance), (length, Event::End)].map(Reverse).into(),
        threads: (0..threads).map(|_| Thread::default()).collect(),
        cores: vec![Default::default(); cores],
        lines: FxHashMap::default(),
        sleepers: FxHashMap::default(),
    }))));
    let mut coroutines = Vec::from_iter((0..threads).map(|index| {
        let (stack, body) = (DefaultStack::new(STACK_BYTES), body.clone());
        Coroutine::with_stack(stack.expect("there is memory for a stack"), move |yielder, ()| {
            with(|machine| machine.threads[index].yielder = Some(yielder));
            body(index);
        })
    }));
    with(Machine::start_threads);
    while let Some(thread) = with(Machine::next_to_resume) {
        coroutines[thread].resume(());
    }
    for coroutine in &mut coroutines {
        // SAFETY: nothing looks at these stacks again. Unwinding them would unlock locks.
        unsafe { coroutine.force_reset() };
    }
    // SAFETY: it was leaked from a box above.
    let mut machine = unsafe { Box::from_raw(MACHINE.take().expect("it is not in use")) };
    machine.times_on_cores()
}

impl Machine {
    pub fn cores(&self) -> usize {
        self.cores.len()
    }

    pub fn current_core(&self) -> usize {
        self.threads[self.current].task.core
    }

    /// No later work of this thread overlaps its misses so far.
    pub fn end_overlap(&mut self) {
        self.threads[self.current].overlap = 0;
    }

    fn schedule(&mut self, after: Picos, event: Event) {
        self.events.push(Reverse((self.now.saturating_add(after), event)));
    }

    fn next_to_resume(&mut self) -> Option<usize> {
        loop {
            let event;
            Reverse((self.now, event)) = self.events.pop()?;
            match event {
                Event::Resume { thread, epoch } if epoch == self.threads[thread].epoch => {
                    self.current = thread;
                    return Some(thread);
                }
                Event::Timeout { thread, epoch } if epoch == self.threads[thread].epoch => {
                    self.time_out(thread);
                }
                Event::Choose { core, epoch } if epoch == self.cores[core].epoch => {
                    self.choose(core)
                }
                Event::Balance => self.balance(),
                Event::End => return None,
                _ => {}
            }
        }
    }

    fn resume_after(&mut self, thread: usize, delay: Picos) {
        self.threads[thread].resumes_at = Some(self.now.saturating_add(delay));
        self.schedule(delay, Event::Resume { thread, epoch: self.threads[thread].epoch });
    }

    /// Lets `length` pass for the current thread. Returns `false` if that takes a [`suspend`].
    #[inline(always)]
    fn try_advance(&mut self, length: Picos) -> bool {
        let then = self.now.saturating_add(length);
        let is_next = self.events.peek().is_some_and(|Reverse((next, _))| then < *next);
        if is_next {
            self.now = then
        } else {
            self.resume_after(self.current, length)
        }
        is_next
    }
}

/// Returns when the machine next resumes this thread.
fn suspend() {
    let yielder = with(|machine| machine.threads[machine.current].yielder);
    // SAFETY: it lives on the stack of the coroutine that is calling.
    unsafe { &*yielder.expect("the thread has started") }.suspend(());
}

/// Keeps this thread's core busy for as long as `length` says. It may be preempted.
#[inline(always)]
pub fn spend(length: impl FnOnce(&mut Machine) -> Picos) {
    if !with(|machine| {
        let length = length(machine);
        machine.try_advance(length)
    }) {
        suspend();
    }
}

/// Computation that does not depend on memory, and so can overlap earlier misses.
pub fn work(length: Picos) {
    spend(|machine| {
        let overlap = std::mem::take(&mut machine.threads[machine.current].overlap);
        length.saturating_sub(overlap.min(machine.profile.overlap.picos()))
    });
}
