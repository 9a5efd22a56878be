//! Threads and tasks that sleep on lock-free structures.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use breakstep::EventCount;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::{Backoff, CachePadded};
use event_listener::{Event, Listener, listener};
use harness::{Cell, Contender, Plan, Probe, Role, Sample, Work, is_winding_down};

trait Sleepers: Default + Send + Sync + 'static {
    fn wait(&self, is_met: impl FnMut() -> bool);
    fn wait_async(&self, is_met: impl FnMut() -> bool + Send) -> impl Future<Output = ()> + Send;
    fn notify_one(&self);
    fn notify_all(&self);
}

impl Sleepers for EventCount {
    #[inline]
    fn wait(&self, mut is_met: impl FnMut() -> bool) {
        self.wait(|| is_met().then_some(()));
    }

    #[inline]
    fn wait_async(
        &self,
        mut is_met: impl FnMut() -> bool + Send,
    ) -> impl Future<Output = ()> + Send {
        self.wait_async(move || is_met().then_some(()))
    }

    #[inline]
    fn notify_one(&self) {
        self.notify_one();
    }

    fn notify_all(&self) {
        self.notify_all();
    }
}

/// event-listener, with listeners on the stack. If it `SPINS`, a thread first runs through
/// crossbeam's backoff, which a user would have to add by hand.
#[derive(Default)]
struct Listeners<const SPINS: bool>(Event);

impl<const SPINS: bool> Sleepers for Listeners<SPINS> {
    #[inline]
    fn wait(&self, mut is_met: impl FnMut() -> bool) {
        let backoff = Backoff::new();
        while !is_met() {
            if SPINS && !backoff.is_completed() {
                backoff.snooze();
                continue;
            }
            listener!(self.0 => listener);
            if is_met() {
                return;
            }
            listener.wait();
            backoff.reset();
        }
    }

    #[inline]
    async fn wait_async(&self, mut is_met: impl FnMut() -> bool + Send) {
        while !is_met() {
            listener!(self.0 => listener);
            if is_met() {
                return;
            }
            listener.await;
        }
    }

    #[inline]
    fn notify_one(&self) {
        self.0.notify(event_listener::IntoNotification::additional(1));
    }

    fn notify_all(&self) {
        self.0.notify(usize::MAX);
    }
}

/// A bounded queue, and by how many the pushes that gave up outnumber the pops that did.
struct Queue<E> {
    jobs: ArrayQueue<u64>,
    has_room: CachePadded<E>,
    has_jobs: CachePadded<E>,
    balance: AtomicU64,
}

impl<E: Sleepers> Queue<E> {
    fn new(capacity: usize) -> Self {
        let (has_room, has_jobs) = Default::default();
        Self { jobs: ArrayQueue::new(capacity), has_room, has_jobs, balance: AtomicU64::new(0) }
    }

    /// What a producer or a consumer waits on, and what it notifies.
    fn events(&self, produces: bool) -> (&E, &E) {
        if produces { (&self.has_room, &self.has_jobs) } else { (&self.has_jobs, &self.has_room) }
    }

    /// Pushes or pops, unless the run is over. Only an operation that did neither is noted.
    #[inline]
    fn attempt(&self, produces: bool) -> bool {
        let is_done = if produces { self.jobs.push(1).is_ok() } else { self.jobs.pop().is_some() };
        is_done
            || (is_winding_down() && {
                self.balance.fetch_add(if produces { 1 } else { u64::MAX }, Relaxed);
                true
            })
    }

    fn release(&self) {
        self.has_room.notify_all();
        self.has_jobs.notify_all();
    }

    fn check(&self, sample: &Sample) {
        let made: u64 = sample.operations.iter().step_by(2).sum();
        let left = (2 * made).wrapping_sub(sample.total()).wrapping_sub(self.balance.load(Relaxed));
        assert_eq!(left, self.jobs.len() as u64, "a job was lost");
    }
}

#[derive(Clone, Copy)]
pub enum Events {
    /// Two threads take turns.
    PingPong,
    /// Half of the threads produce and half consume, with `job` of work after each operation.
    Queue {
        capacity: usize,
        job: Duration,
    },
    IdleNotify,
}

impl Events {
    pub fn cell(self, threads: usize) -> Cell {
        let load = match self {
            Self::PingPong => "ping-pong".into(),
            Self::Queue { capacity, job } => format!("queue of {capacity}, {job:?} jobs"),
            Self::IdleNotify => "notifying nobody".into(),
        };
        let contenders = vec![
            Contender::new("breakstep", Role::Ours, move |plan| self.run::<EventCount>(plan)),
            Contender::new("event-listener", Role::Peer, move |plan| {
                self.run::<Listeners<false>>(plan)
            }),
            Contender::new("event-listener after spinning", Role::Other, move |plan| {
                self.run::<Listeners<true>>(plan)
            }),
        ];
        Cell { load, threads, contenders }
    }

    fn run<E: Sleepers>(self, plan: Plan) -> Sample {
        match self {
            Self::PingPong => ping_pong::<E>(plan),
            Self::Queue { capacity, job } => {
                let (queue, job) = (&Queue::<E>::new(capacity), Work::new(job));
                let operation = |thread| {
                    let produces = thread % 2 == 0;
                    let (awaited, notified) = queue.events(produces);
                    move |probe: &mut Probe| {
                        awaited.wait(|| queue.attempt(produces));
                        notified.notify_one();
                        probe.work_about(job);
                    }
                };
                let sample = harness::run_until(plan, operation, || queue.release());
                queue.check(&sample);
                sample
            }
            Self::IdleNotify => {
                let event = &E::default();
                harness::run(plan, |_| |_: &mut Probe| event.notify_one())
            }
        }
    }
}

fn ping_pong<E: Sleepers>(plan: Plan) -> Sample {
    let (strokes, events) = (&AtomicU64::new(0), &<[CachePadded<E>; 2]>::default());
    let operation = |thread: usize| {
        let mut ours = thread as u64;
        move |_: &mut Probe| {
            events[thread].wait(|| strokes.load(Acquire) == ours || is_winding_down());
            if !is_winding_down() {
                assert_eq!(strokes.load(Relaxed), ours, "a thread went out of turn");
                strokes.store(ours + 1, Release);
                ours += 2;
                events[1 - thread].notify_one();
            }
        }
    };
    harness::run_until(plan, operation, || events.iter().for_each(|event| event.notify_all()))
}

/// The queue, between async tasks.
pub fn task_queue(capacity: usize, tasks: usize) -> Cell {
    fn run<E: Sleepers>(capacity: usize, plan: Plan) -> Sample {
        let queue = Arc::new(Queue::<E>::new(capacity));
        let sample = harness::run_tasks(plan, |task, _| {
            let (queue, produces) = (queue.clone(), task % 2 == 0);
            async move {
                let ((awaited, notified), mut operations) = (queue.events(produces), 0);
                while !is_winding_down() {
                    awaited.wait_async(|| queue.attempt(produces)).await;
                    notified.notify_one();
                    operations += 1;
                }
                queue.release();
                operations
            }
        });
        queue.check(&sample);
        sample
    }
    let contenders = vec![
        Contender::new("breakstep", Role::Ours, move |plan| run::<EventCount>(capacity, plan)),
        Contender::new("event-listener", Role::Peer, move |plan| {
            run::<Listeners<false>>(capacity, plan)
        }),
    ];
    Cell { load: format!("queue of {capacity} between tasks"), threads: tasks, contenders }
}
