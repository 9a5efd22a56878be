//! The one future of every async lock.

use core::cell::Cell;
use core::fmt;
use core::ops::Deref;
use core::pin::{Pin, pin};
use core::task::{Context, Poll, Waker};
use core::time::Duration;
use std::time::Instant;

use super::error::AcquireError;
use super::held::{HasPermits, Held};
use super::waiting::Waiting;
use crate::stats::Caller;
use crate::sys;
use crate::wait::deadline_after;

/// A thread looks at which task is running once in this many requests.
const REQUESTS_PER_LOOK: u8 = 128;

sys::thread_local! {
    static REQUESTS: Cell<u8> = const { Cell::new(0) };
}
sys::thread_local! {
    /// The data of the waker at the last look, or zero if a request has been pending since.
    static LAST_TASK: Cell<usize> = const { Cell::new(0) };
}

/// Counts a new request. A task that was running at the last look too has probably run ever since.
#[inline]
fn must_yield(waker: &Waker) -> bool {
    REQUESTS.update(|requests| requests.wrapping_add(1));
    REQUESTS.get().is_multiple_of(REQUESTS_PER_LOOK) && is_still_running(waker)
}

/// The no-op wakers of std and futures have no data, and no executor that a yield could reach.
#[cold]
fn is_still_running(waker: &Waker) -> bool {
    let task = waker.data().addr();
    let is_same = task != 0 && task == LAST_TASK.get();
    LAST_TASK.set(if is_same { 0 } else { task });
    is_same
}

/// A guard or a permit that an [`Acquire`] can give. Only this crate's types implement it.
pub trait Acquired {
    /// What it is made from.
    type Lock: Deref<Target: HasPermits>;
    /// Itself, or for a permit a `Result`.
    type Output;

    /// Makes the output.
    fn finish(held: Result<Held<Self::Lock>, AcquireError>) -> Self::Output;
}

/// Implements [`Acquired`] for a guard of a lock that cannot be closed.
macro_rules! acquired {
    ([$($generics:tt)*] $guard:ty, from $lock:ty, by $new:path) => {
        impl<$($generics)*> $crate::future::acquire::Acquired for $guard {
            type Lock = $lock;
            type Output = Self;

            #[inline]
            fn finish(held: Result<Held<$lock>, $crate::future::AcquireError>) -> Self {
                $new(held.expect("only a semaphore can be closed"))
            }
        }
    };
}
pub(super) use acquired;

acquired!([L: Deref<Target: HasPermits>] Held<L>, from L, by core::convert::identity);

/// A request for the guard or the permit `G`. A task awaits it, or a thread blocks on it.
///
/// Its output is `G`, or for a permit a `Result<G, AcquireError>`. [Dropping it](super#dropping-a-future)
/// gives up its place. It is not `Unpin`, because that place is inside it. So to keep one in
/// a struct, put it in a `Box::pin`, or pin the struct and project.
///
/// ```
/// use breakstep::future::{Acquire, AcquireError, OwnedSemaphorePermit, Semaphore};
/// use std::task::{Context, Poll, ready};
/// use std::{future::poll_fn, pin::Pin, sync::Arc};
///
/// /// Limits the calls that are in flight, as a tower service does.
/// struct Limit {
///     semaphore: Arc<Semaphore>,
///     next: Pin<Box<Acquire<OwnedSemaphorePermit>>>,
/// }
///
/// impl Limit {
///     fn poll_ready(&mut self, cx: &mut Context) -> Poll<Result<OwnedSemaphorePermit, AcquireError>> {
///         let permit = ready!(self.next.as_mut().poll(cx));
///         self.next.set(self.semaphore.clone().acquire_owned()); // This reuses the box.
///         Poll::Ready(permit)
///     }
/// }
///
/// let semaphore = Arc::new(Semaphore::new(2));
/// let mut limit = Limit { next: Box::pin(semaphore.clone().acquire_owned()), semaphore };
/// let _permit = smol::block_on(poll_fn(|cx| limit.poll_ready(cx)))?;
/// assert_eq!(limit.semaphore.available_permits(), 1);
/// # Ok::<(), AcquireError>(())
/// ```
#[must_use = "a request does nothing until it is awaited or blocked on"]
pub struct Acquire<G: Acquired> {
    /// Until it is done.
    lock: Option<G::Lock>,
    wanted: u32,
    is_upgrade: bool,
    caller: Caller,
    /// It is pinned, and the other fields are not.
    waiting: Option<Waiting>,
}

// SAFETY: nothing can be done with a shared reference to it.
unsafe impl<G: Acquired<Lock: Sync>> Sync for Acquire<G> {}

impl<G: Acquired> Acquire<G> {
    #[inline]
    #[track_caller]
    pub(crate) fn new(lock: G::Lock, wanted: u32) -> Self {
        Self { lock: Some(lock), wanted, is_upgrade: false, caller: Caller::get(), waiting: None }
    }

    /// For a caller that holds all other permits, and so must not queue behind a writer.
    #[track_caller]
    pub(super) fn upgrade(lock: G::Lock, wanted: u32) -> Self {
        let mut request = Self::new(lock, wanted);
        request.is_upgrade = true;
        request
    }

    /// Does what it can without waiting. If it returns `None`, the task of `waker`, or else the
    /// thread, will be woken when there is more to do.
    #[inline(always)]
    fn advance(self: Pin<&mut Self>, waker: Option<&Waker>) -> Option<G::Output> {
        // SAFETY: the place is never moved.
        let Self { lock, wanted, is_upgrade, caller, waiting } =
            unsafe { self.get_unchecked_mut() };
        let permits = lock.as_ref().expect("polled after it was done").permits();
        let outcome = match waiting.is_none().then(|| (permits.attempt(*wanted), *caller)) {
            Some((Ok(true), _)) => Ok(()),
            first => {
                // SAFETY: as above.
                let waiting = unsafe { Pin::new_unchecked(&mut *waiting) };
                let outcome = permits.wait(waiting, first, (*wanted, *is_upgrade), waker);
                outcome.or_else(|| {
                    LAST_TASK.set(0);
                    None
                })?
            }
        };
        // Permits that were granted just before `close` go back.
        let is_closed = waiting.is_some() && permits.is_closed();
        let lock = lock.take()?;
        let held = outcome.map(|()| Held { lock, count: *wanted as usize });
        Some(G::finish(
            held.and_then(|held| if is_closed { Err(AcquireError(())) } else { Ok(held) }),
        ))
    }

    /// [Blocks the thread](super#threads) for up to `timeout`, and returns `None` if that passes.
    /// With zero it only tries, and with `Duration::MAX` it waits for ever.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let mutex = breakstep::future::Mutex::new(0);
    /// let held = mutex.lock().block_for(Duration::from_secs(1));
    /// assert!(held.is_some() && mutex.lock().block_for(Duration::from_millis(1)).is_none());
    /// ```
    #[inline]
    pub fn block_for(self, timeout: Duration) -> Option<G::Output> {
        self.block_within(|| deadline_after(timeout))
    }

    /// Like [`block_for`](Self::block_for), with a deadline.
    #[inline]
    pub fn block_until(self, deadline: Instant) -> Option<G::Output> {
        self.block_within(|| Some(deadline))
    }

    #[inline]
    pub(crate) fn block(self) -> G::Output {
        self.block_within(|| None).expect("there is no deadline")
    }

    /// The deadline is worked out only if there is a wait.
    #[inline]
    fn block_within(self, deadline: impl FnOnce() -> Option<Instant>) -> Option<G::Output> {
        let (mut this, deadline) = (pin!(self), core::cell::LazyCell::new(deadline));
        loop {
            let result = this.as_mut().advance(None);
            if result.is_some() || !this.waiting.as_ref()?.place.signal.wait(*deadline) {
                return result;
            }
        }
    }
}

impl<G: Acquired> Future for Acquire<G> {
    type Output = G::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<G::Output> {
        if self.waiting.is_none() && must_yield(context.waker()) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.advance(Some(context.waker())).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<G: Acquired> Drop for Acquire<G> {
    #[inline]
    fn drop(&mut self) {
        if let (Some(lock), Some(Waiting { place, .. })) = (&self.lock, &self.waiting) {
            lock.permits().give_up(place);
        }
    }
}

impl<G: Acquired> fmt::Debug for Acquire<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").finish_non_exhaustive()
    }
}
