//! Async tasks that share a mutex, a reader-writer lock or a semaphore.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

use breakstep::future;
use crossbeam_utils::CachePadded;
use harness::{Cell, Contender, Plan, Role, Sample, Work};
use tokio::task::yield_now;

/// Every task yields between sections once in so many, which is what tokio's budget makes
/// the users of its own locks do.
const SECTIONS_PER_YIELD: u64 = 128;

/// A write that a reader could see half of would make the two differ.
pub type Pair = (u64, u64);

pub trait Lock: Send + Sync + 'static {
    fn create() -> Self;
    fn reading(&self) -> impl Future<Output = impl Deref<Target = Pair> + Send> + Send;
    fn writing(&self) -> impl Future<Output = impl DerefMut<Target = Pair> + Send> + Send;
}

macro_rules! locks {
    ($($lock:ty: $read:ident, $write:ident;)*) => {$(
        impl Lock for $lock {
            fn create() -> Self {
                Self::new((0, 0))
            }

            #[inline(always)]
            fn reading(&self) -> impl Future<Output = impl Deref<Target = Pair> + Send> + Send {
                self.$read()
            }

            #[inline(always)]
            fn writing(&self) -> impl Future<Output = impl DerefMut<Target = Pair> + Send> + Send {
                self.$write()
            }
        }
    )*};
}

locks! {
    future::Mutex<Pair>: lock, lock;
    tokio::sync::Mutex<Pair>: lock, lock;
    async_lock::Mutex<Pair>: lock, lock;
    futures::lock::Mutex<Pair>: lock, lock;
    xutex::AsyncMutex<Pair>: lock, lock;
    future::RwLock<Pair>: read, write;
    tokio::sync::RwLock<Pair>: read, write;
    async_lock::RwLock<Pair>: read, write;
}

pub trait Semaphore: Send + Sync + 'static {
    fn create(permits: usize) -> Self;
    fn permit(&self) -> impl Future<Output = impl Send> + Send;
    fn add(&self, permits: usize);
    fn free_permits(&self) -> usize;
}

macro_rules! semaphores {
    ($($semaphore:ty),*) => {$(
        impl Semaphore for $semaphore {
            fn create(permits: usize) -> Self {
                Self::new(permits)
            }

            #[inline(always)]
            fn permit(&self) -> impl Future<Output = impl Send> + Send {
                self.acquire()
            }

            fn add(&self, permits: usize) {
                self.add_permits(permits);
            }

            fn free_permits(&self) -> usize {
                Vec::from_iter(std::iter::from_fn(|| self.try_acquire().into_iter().next())).len()
            }
        }
    )*};
}

semaphores!(future::Semaphore, tokio::sync::Semaphore, async_lock::Semaphore);

/// What the tasks share.
#[derive(Clone, Copy, Debug)]
pub enum Shared {
    Mutex,
    /// With the chance that a section is a write.
    RwLock(f64),
    /// With so many permits.
    Semaphore(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Tasks {
    pub shared: Shared,
    /// The chance that a task yields to the executor inside a section.
    pub awaits: f64,
    pub inside: Duration,
    pub outside: Duration,
    /// With none, the runtime is a current-thread one.
    pub workers: usize,
}

/// A task's loop. `$section` sees the random bits as `$bits`, and runs `inside!()`.
macro_rules! run {
    ($load:expr, $plan:expr, $shared:ident, |$bits:ident, $inside:ident| $section:block) => {{
        let (inside, outside) = (Work::new($load.inside), Work::new($load.outside));
        let (awaits_below, is_clocked) = (threshold($load.awaits), $plan.clocked);
        harness::run_tasks_on($load.workers, $plan, |task, mut probe| {
            let ($shared, mut rng) = ($shared.clone(), choices(task));
            async move {
                let mut sections = 0;
                while !harness::is_winding_down() {
                    let ($bits, start) = (rng.u64(..), is_clocked.then(Instant::now));
                    macro_rules! $inside {
                        () => {
                            harness::end_task_wait(start);
                            probe.work_about(inside);
                            if u64::from($bits as u32) < awaits_below {
                                yield_now().await;
                            }
                        };
                    }
                    $section
                    probe.work_about(outside);
                    sections += 1;
                    if sections % SECTIONS_PER_YIELD == 0 {
                        yield_now().await;
                    }
                }
                sections
            }
        })
    }};
}

/// 32 random bits are below this with the given `chance`.
fn threshold(chance: f64) -> u64 {
    (chance * 2_f64.powi(32)) as u64
}

fn choices(task: usize) -> fastrand::Rng {
    fastrand::Rng::with_seed(!task as u64)
}

impl Tasks {
    pub fn nanos(shared: Shared, awaits: f64, inside: u64, outside: u64) -> Self {
        let [inside, outside] = [inside, outside].map(Duration::from_nanos);
        Self { shared, awaits, inside, outside, workers: 2 }
    }

    pub fn cell(self, tasks: usize) -> Cell {
        let Self { shared, awaits, inside, outside, workers } = self;
        let percent = |share: f64| (share * 1e8).round() / 1e6;
        let contender = |name, role, run: fn(Self, Plan) -> Sample| {
            Contender::new(name, role, move |plan| run(self, plan))
        };
        let ours = |run| contender("breakstep", Role::Ours, run);
        let peer = |name, run| contender(name, Role::Peer, run);
        let (kind, contenders) = match shared {
            Shared::Mutex => (
                "mutex".into(),
                vec![
                    ours(Self::lock::<future::Mutex<Pair>>),
                    peer("tokio", Self::lock::<tokio::sync::Mutex<Pair>>),
                    peer("async-lock", Self::lock::<async_lock::Mutex<Pair>>),
                    peer("futures", Self::lock::<futures::lock::Mutex<Pair>>),
                    peer("xutex", Self::lock::<xutex::AsyncMutex<Pair>>),
                ],
            ),
            Shared::RwLock(writes) => (
                format!("{}% writes", percent(writes)),
                vec![
                    ours(Self::lock::<future::RwLock<Pair>>),
                    peer("tokio", Self::lock::<tokio::sync::RwLock<Pair>>),
                    peer("async-lock", Self::lock::<async_lock::RwLock<Pair>>),
                ],
            ),
            Shared::Semaphore(permits) => (
                format!("{permits} permits"),
                vec![
                    ours(Self::semaphore::<future::Semaphore>),
                    peer("tokio", Self::semaphore::<tokio::sync::Semaphore>),
                    peer("async-lock", Self::semaphore::<async_lock::Semaphore>),
                ],
            ),
        };
        let load = format!("{kind}, {}% await, {inside:?} in, {outside:?} out", percent(awaits));
        let load = load + ["; current thread", "; 1 worker", ""][workers];
        Cell { load, threads: tasks, contenders }
    }

    fn lock<L: Lock>(self, plan: Plan) -> Sample {
        let lock = Arc::new(CachePadded::new(L::create()));
        let below = threshold(if let Shared::RwLock(writes) = self.shared { writes } else { 1.0 });
        let is_write = move |bits: u64| bits >> 32 < below;
        let sample = run!(self, plan, lock, |bits, inside| {
            if is_write(bits) {
                let mut pair = lock.writing().await;
                pair.0 += 1;
                inside!();
                pair.1 += 1;
            } else {
                let pair = lock.reading().await;
                let first = pair.0;
                inside!();
                assert!(first == pair.1, "a reader overlapped a writer");
            }
        });
        let writes_of = |(task, &sections)| {
            let mut rng = choices(task);
            (0..sections).filter(|_| is_write(rng.u64(..))).count() as u64
        };
        let writes = sample.operations.iter().enumerate().map(writes_of).sum();
        assert_eq!(
            *futures::executor::block_on(lock.reading()),
            (writes, writes),
            "a write was lost"
        );
        sample
    }

    fn semaphore<S: Semaphore>(self, plan: Plan) -> Sample {
        let Shared::Semaphore(permits) = self.shared else { unreachable!() };
        let semaphore = Arc::new(CachePadded::new(S::create(permits)));
        let sample = run!(self, plan, semaphore, |bits, inside| {
            let _permit = semaphore.permit().await;
            inside!();
        });
        assert_eq!(semaphore.free_permits(), permits, "a permit was lost or made up");
        sample
    }
}
