//! Flat combining: the thread that has the data runs the closures of those that want it.
//!
//! A caller that finds the lock held posts a request in a slot, and then races for the lock as
//! for any mutex. Whoever wins a race runs the requests that it finds. The mutex decides how many
//! threads race and which ones sleep, so the requests come from CPUs that share a cache.
//!
//! | a request is | its caller                                                        |
//! | ------------ | ----------------------------------------------------------------- |
//! | posted       | races, and withdraws it when it wins or before it draws a ticket  |
//! | withdrawn    | runs its own closure, once it has the lock                        |
//! | taken        | waits until the closure has run and its runner has unlocked       |
//!
//! Invariants:
//!
//! 1. A closure runs only under the lock, and so do all other uses of the data.
//! 2. Whoever swaps a request out of its slot runs it, so each closure runs once.
//! 3. The caller of a request that was taken keeps it alive until its signal is raised.
//! 4. Requests are posted and taken only while `forks` is this process's count. Others may have
//!    come from threads that a fork has left behind.

use core::fmt;
use core::mem::DropGuard;
use core::panic::AssertUnwindSafe;
use core::ptr::{self, NonNull};
use std::panic::{catch_unwind, resume_unwind};

use crate::mutex::{Adaptive, Lock};
use crate::stats::{Caller, Kind, Wait};
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sys::atomic::{AtomicPtr, AtomicU32};
use crate::sys::{self, UnsafeCell};
use crate::thread_number;
use crate::ticket::Latched;
use crate::wait::{Awaited, REPLY_NANOS, Signal, Spin, YIELDS_PER_SLEEP};

/// They fill a cache line, which is enough for the threads that the mutex lets race.
const SLOTS: usize = sys::for_speed(sys::shrunk_to_two(8));

/// Data that threads change by handing over closures. A thread that gets the data runs the
/// closures of those that are waiting for it, so the data stays in one CPU's cache.
///
/// It pays when many cores bring short operations that each write several cache lines. Otherwise
/// it is about as fast as a [`Mutex`](crate::Mutex), and it adds up to 256 bytes to `T`.
///
/// It is starvation-free: a closure that nobody runs within microseconds waits for the lock with
/// the mutex's bound. No call runs more than eight closures besides its own, and on Linux nothing
/// allocates. Calls that overlap may take effect in any order.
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
/// the child has only that thread, and must start no other before the closure has returned.
///
/// The [limits of `Mutex`](crate::Mutex#limits) apply too.
#[repr(C)]
pub struct Combiner<T> {
    requests: Requests,
    lock: Lock<Adaptive>,
    data: UnsafeCell<T>,
}

// SAFETY: the lock lends the data to one thread at a time.
unsafe impl<T: Send> Sync for Combiner<T> {}

#[repr(C, align(128))] // Racers look at the lock's cache line, and should not take this one with it.
struct Requests {
    slots: [AtomicPtr<Request>; SLOTS],
    /// See invariant 4. Only a holder of the lock changes it.
    forks: AtomicU32,
}

struct Request {
    /// Points to a [`Closure`] on its caller's stack.
    closure: Latched<NonNull<()>>,
    is_done: Signal,
}

type Closure<'a, T> = &'a mut (dyn FnMut(&mut T) + Send);

/// The requests that a holder has run. Their callers go on when this is dropped, and may then
/// free the combiner.
struct Served {
    requests: [*mut Request; SLOTS],
    forks: u32,
}

impl Served {
    /// Ends early if a closure forks, because the child has none of the callers.
    fn iter(&self) -> impl Iterator<Item = *mut Request> {
        self.requests.into_iter().filter(|it| !it.is_null() && self.forks == sys::forks())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        // SAFETY: invariant 3.
        self.iter()
            .for_each(|request| drop(unsafe { Signal::raise(&raw const (*request).is_done) }));
    }
}

impl<T> Combiner<T> {
    /// Wraps `data`.
    pub const fn new(data: T) -> Self {
        let slots = [const { AtomicPtr::new(ptr::null_mut()) }; _];
        let requests = Requests { slots, forks: AtomicU32::new(0) };
        Self { requests, lock: Lock::new(), data: UnsafeCell::new(data) }
    }

    /// Has `action` run on the data, and returns its result.
    ///
    /// It may run [on another thread](Self#where-a-closure-runs). It must not call
    /// this combiner, which would deadlock. If it panics, the panic comes out of this
    /// call, the data stays as it was left, and the other callers go on.
    #[inline]
    #[track_caller]
    pub fn apply<R: Send>(&self, action: impl FnOnce(&mut T) -> R + Send) -> R {
        if self.lock.lock_at_once() {
            // SAFETY: it has just been locked.
            unsafe { self.run_and_unlock(action) }
        } else {
            self.apply_contended(Caller::get(), action)
        }
    }

    /// # Safety
    ///
    /// The caller holds the lock.
    #[inline]
    unsafe fn run_and_unlock<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller's promise.
        let _unlock = DropGuard::new(&self.lock, |lock| unsafe { lock.unlock() });
        // SAFETY: as above.
        self.data.with_mut(|data| action(unsafe { &mut *data }))
    }

    #[cold]
    pub(crate) fn apply_contended<R: Send>(
        &self,
        caller: Caller,
        action: impl FnOnce(&mut T) -> R + Send,
    ) -> R {
        let (mut action, mut result, mut wait) =
            (Some(action), None, Wait::begin(caller, Kind::Mutex));
        let served = wait.during(|| {
            self.submit(&mut |data| {
                result =
                    action.take().map(|action| catch_unwind(AssertUnwindSafe(|| action(data))));
            })
        });
        let result = match action {
            // SAFETY: nobody has run the closure, so `submit` has locked.
            Some(action) => Ok(unsafe { self.run_and_unlock(action) }),
            None => result.expect("a closure that has been taken has run"),
        };
        drop(served);
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Returns once another thread has run `closure`, which must not unwind. Or else it returns
    /// with the lock held, and with any requests that it has run.
    fn submit(&self, mut closure: Closure<'_, T>) -> Option<Served> {
        let request =
            Request { closure: Latched::new(NonNull::dangling()), is_done: Signal::new() };
        request.closure.set(NonNull::from(&mut closure).cast());
        let (ours, mut slot) = (ptr::from_ref(&request).cast_mut(), None);
        let has_lock = self.lock.race_until(&request.is_done, || slot = self.post(ours));
        let withdraw =
            |slot: &AtomicPtr<_>| slot.compare_exchange(ours, ptr::null_mut(), Relaxed, Relaxed);
        let is_taken =
            slot.is_some_and(|slot| request.is_done.is_raised() || withdraw(slot).is_err());
        // SAFETY: it has won the race.
        let served = has_lock.then(|| unsafe { self.serve() });
        if !is_taken {
            if !has_lock {
                // The mutex times this section to judge its load, so it serves nobody else.
                self.lock.lock_in_queue(false, None);
            }
            return served;
        }
        if let Some(served) = served {
            // SAFETY: as above.
            unsafe { self.lock.unlock() };
            if served.forks != sys::forks() {
                return None; // Its runner, which ran it before unlocking, is not in this process.
            }
        }
        request
            .is_done
            .spin_and_wait(Spin::new(Awaited::Unlock, REPLY_NANOS, YIELDS_PER_SLEEP), None);
        None
    }

    /// Returns the slot that `request` is now in, if one was free.
    fn post(&self, request: *mut Request) -> Option<&AtomicPtr<Request>> {
        let Requests { slots, forks } = &self.requests;
        // Acquire pairs with the Release in `serve`, so that the slots are not emptied after this.
        (forks.load(Acquire) == sys::forks()).then_some(())?;
        let (earlier, later) = slots.split_at(thread_number::get().checked_rem(SLOTS)?);
        // Release pairs with the Acquire in `serve`.
        let fill = |slot: &&AtomicPtr<_>| {
            slot.compare_exchange(ptr::null_mut(), request, Release, Relaxed).is_ok()
        };
        later.iter().chain(earlier).find(fill)
    }

    /// Runs the requests that are posted.
    ///
    /// # Safety
    ///
    /// The caller holds the lock.
    unsafe fn serve(&self) -> Served {
        let (slots, forks) = (&self.requests.slots, sys::forks());
        if self.requests.forks.load(Relaxed) != forks {
            slots.iter().for_each(|slot| slot.store(ptr::null_mut(), Relaxed));
            self.requests.forks.store(forks, Release);
        }
        // It takes them all first, before a new request takes their cache line away.
        let requests = slots.each_ref().map(|slot| match slot.load(Relaxed).is_null() {
            true => ptr::null_mut(),
            false => slot.swap(ptr::null_mut(), Acquire),
        });
        let served = Served { requests, forks };
        for request in served.iter() {
            // SAFETY: the caller's promise, and invariants 2 to 4.
            self.data.with_mut(|data| unsafe {
                (*request).closure.get().cast::<Closure<'_, T>>().as_mut()(&mut *data)
            });
        }
        served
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
        let waiting = self.lock.count_tickets();
        f.debug_struct("Combiner").field("waiting", &waiting).finish_non_exhaustive()
    }
}
