//! Flat combining: batch the work behind one owner.
//!
//! A caller that cannot get the lock cheaply leaves its closure in a queue and
//! sleeps. Only the head of that queue waits for the lock. When it has it, it runs
//! a batch of closures from the front, its own first, and then wakes their callers
//! and the new head. So one hand-over of the lock serves a whole batch.
//!
//! | a request is    | its caller                                          |
//! | --------------- | --------------------------------------------------- |
//! | behind the head | sleeps                                              |
//! | the head        | waits for the lock, and then runs a batch           |
//! | in a batch      | sleeps until the batch has run and the lock is free |
//!
//! Invariants:
//!
//! 1. A closure runs only under the lock, and so do all other uses of the data.
//! 2. Only the head takes requests out of the queue, so each closure runs once.
//! 3. A caller is woken exactly once: either its closure has run, or it is the head.
//!    It keeps its closure and its ticket alive until then.

use core::fmt;
use core::mem::DropGuard;
use core::panic::AssertUnwindSafe;
use core::pin::pin;
use core::ptr::NonNull;
use std::panic::{catch_unwind, resume_unwind};

use crate::mutex::{Adaptive, Lock};
use crate::stats::{Caller, Kind, Wait};
use crate::sys::{self, UnsafeCell};
use crate::ticket::{self, Latched, Place, Queue};
use crate::wait::CONCURRENT_WAKES;

/// The most closures that one thread runs at a time: its own, and those of as
/// many callers as can usefully be woken together.
const BATCH: usize = CONCURRENT_WAKES + 1;

/// Data that threads change by handing over closures, which whichever thread owns
/// the data runs in a batch.
///
/// It is starvation-free: waiting closures run in order of arrival, and each batch
/// waits for the lock as a [`Mutex`](crate::Mutex) would. No thread runs more than
/// eight besides its own, waiters sleep, and on Linux nothing allocates.
///
/// ```
/// use breakstep::combine::Combiner;
/// use std::collections::BinaryHeap;
///
/// let jobs = Combiner::new(BinaryHeap::new());
/// std::thread::scope(|scope| {
///     for priority in 0..4 {
///         let jobs = &jobs;
///         scope.spawn(move || jobs.apply(|heap| heap.push(priority)));
///     }
/// });
/// assert_eq!(jobs.apply(BinaryHeap::pop), Some(3));
/// ```
///
/// # Where a closure runs
///
/// Under contention a closure may run on the stack of any other caller, and as that
/// thread. So it must fit in the smallest stack among the callers. It sees that
/// thread's id, name, thread-locals, priority and credentials, and a
/// [`ReentrantMutex`](crate::ReentrantMutex) takes it for that thread. If it forks,
/// the child has only that thread.
///
/// The [limits of `Mutex`](crate::Mutex#limits) apply too.
pub struct Combiner<T> {
    lock: Lock<Adaptive>,
    data: UnsafeCell<T>,
}

// SAFETY: the lock lends the data to one thread at a time.
unsafe impl<T: Send> Sync for Combiner<T> {}

struct Request {
    /// Points to a [`Closure`] on its caller's stack.
    closure: NonNull<()>,
    /// Written before the signal is raised. If unset, the signal means "you are head".
    is_done: Latched<bool>,
}

// SAFETY: `apply` demands a closure that is `Send`, and one thread calls it.
unsafe impl Sync for Request {}

type Closure<'a, T> = &'a mut (dyn FnMut(&mut T) + Send);

impl<T> Combiner<T> {
    /// Wraps `data`.
    pub const fn new(data: T) -> Self {
        Self { lock: Lock::new(), data: UnsafeCell::new(data) }
    }

    fn requests(&self) -> Queue<Request> {
        Queue::of(&self.lock)
    }

    /// Has `action` run on the data, and returns its result.
    ///
    /// It may run [on another thread](Self#where-a-closure-runs). It must not call
    /// this combiner, which would deadlock. If it panics, the panic comes out of this
    /// call, the data stays as it was left, and the other callers go on.
    #[inline]
    #[track_caller]
    pub fn apply<R: Send>(&self, action: impl FnOnce(&mut T) -> R + Send) -> R {
        if !self.lock.lock_at_once() {
            let mut wait = Wait::begin(Caller::get(), Kind::Mutex);
            if !wait.during(|| self.lock.race(None)) {
                return wait.during(|| self.delegate(action));
            }
        }
        // SAFETY: it was locked just above.
        let _unlock = DropGuard::new(&self.lock, |lock| unsafe { lock.unlock() });
        // SAFETY: we hold the lock.
        self.data.with_mut(|data| action(unsafe { &mut *data }))
    }

    #[cold]
    pub(crate) fn delegate<R: Send>(&self, action: impl FnOnce(&mut T) -> R + Send) -> R {
        let (mut action, mut outcome) = (Some(action), None);
        self.submit(&mut |data| {
            outcome = action.take().map(|action| catch_unwind(AssertUnwindSafe(|| action(data))));
        });
        outcome.expect("a request is served once").unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Returns once `closure`, which must not unwind, has run.
    fn submit(&self, mut closure: Closure<'_, T>) {
        let place = pin!(Place::new(Request {
            closure: NonNull::from(&mut closure).cast(),
            is_done: Latched::new(false),
        }));
        let ticket = place.into_ref();
        if !ticket.join(&mut self.requests()) {
            ticket.signal.wait(None);
        }
        if !ticket.data.is_done.get() {
            self.serve_batch();
        }
        // SAFETY: a head has taken it out, and has woken us if it was another thread.
        unsafe { ticket.note_moved_to(None) };
    }

    /// The caller is the head, and so the only thread that takes requests out.
    fn serve_batch(&self) {
        // It queues without trying first, because a waiter in the lock's queue leaves a busy
        // holder undisturbed, whereas a racer takes its cache line.
        self.lock.lock_in_queue(false, None);
        let mut queue = self.requests();
        let batch: [_; BATCH] = core::array::from_fn(|_| queue.pop());
        let next_head = queue.head().map(NonNull::from);
        drop(queue);
        let forks = sys::forks();

        // SAFETY: we hold the lock. Each caller waits until its ticket is woken,
        // and the next head's ticket stays in the queue until that head runs. That is
        // not so after a closure has forked, and then we touch no more tickets.
        unsafe {
            for ticket in batch.iter().flatten() {
                let request = &ticket.as_ref().data;
                self.data
                    .with_mut(|data| request.closure.cast::<Closure<'_, T>>().as_mut()(&mut *data));
                if sys::forks() != forks {
                    return self.lock.unlock();
                }
                request.is_done.set(true);
            }
            self.lock.unlock();
            batch
                .into_iter()
                .skip(1)
                .chain([next_head])
                .flatten()
                .for_each(|ticket| ticket::wake(ticket));
        }
    }

    /// The data, which nobody else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        // SAFETY: `&mut self` is exclusive.
        self.data.with_mut(|data| unsafe { &mut *data })
    }

    /// Unwraps the data.
    pub fn into_inner(self) -> T {
        self.data.into_inner()
    }
}

impl<T: Default> Default for Combiner<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Combiner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let waiting = self.requests().tickets().count();
        f.debug_struct("Combiner").field("waiting", &waiting).finish_non_exhaustive()
    }
}
