//! A condition variable is an [`EventCount`] that a waiter joins before it unlocks.

use core::fmt;
use core::future::poll_fn;
use core::ops::DerefMut;
use core::pin::pin;

use super::acquire::{Acquire, Acquired};
use super::mutex::{MutexGuard, OwnedMutexGuard};
use crate::event_count::{EventCount, Waiter};

/// Lets a task release a [`Mutex`](super::Mutex) until another task or a thread notifies it.
///
/// Waiters are notified oldest first, and may use different mutexes. A wait that is dropped
/// loses no notification: if it had been notified, it notifies the next waiter. That may be one
/// that began later, so a waiter should check its condition again, as `wait_while` does. The guard
/// goes with a dropped wait, and the mutex is then not held.
///
/// ```
/// use breakstep::future::{Condvar, Mutex};
///
/// let (jobs, has_jobs) = (Mutex::new(Vec::new()), Condvar::new());
/// let worker = async { has_jobs.wait_while(jobs.lock().await, |it| it.is_empty()).await.pop() };
/// let client = async {
///     jobs.lock().await.push(7);
///     has_jobs.notify_one();
/// };
/// assert_eq!(smol::block_on(smol::future::zip(worker, client)).0, Some(7));
/// ```
#[derive(Default)]
pub struct Condvar(EventCount);

/// A [`MutexGuard`] or an [`OwnedMutexGuard`].
pub trait Relock: Acquired<Output = Self> + DerefMut + Sized {
    /// A request for this guard's mutex.
    #[track_caller]
    fn request(this: &Self) -> Acquire<Self>;
}

impl<T: ?Sized> Relock for MutexGuard<'_, T> {
    fn request(this: &Self) -> Acquire<Self> {
        Self::mutex(this).lock()
    }
}

impl<T: ?Sized> Relock for OwnedMutexGuard<T> {
    fn request(this: &Self) -> Acquire<Self> {
        Self::mutex(this).clone().lock_owned()
    }
}

impl Condvar {
    /// A condition variable with no waiters.
    #[must_use]
    pub const fn new() -> Self {
        Self(EventCount::new())
    }

    /// Releases the mutex when it is first polled, waits for a notification, and locks again.
    /// `guard` is a [`MutexGuard`] or an [`OwnedMutexGuard`].
    pub async fn wait<G: Relock>(&self, guard: G) -> G {
        let (request, mut guard) = (G::request(&guard), Some(guard));
        let waiter = pin!(Waiter::new(&self.0));
        let waiter = waiter.into_ref();
        poll_fn(move |context| {
            let poll = waiter.poll_notified(context.waker());
            drop(guard.take());
            poll
        })
        .await;
        let guard = request.await;
        waiter.take_notification(); // Until now, dropping the waiter would have passed it on.
        guard
    }

    /// Waits for as long as `condition` returns `true`.
    pub async fn wait_while<G: Relock>(
        &self,
        mut guard: G,
        mut condition: impl FnMut(&mut G::Target) -> bool,
    ) -> G {
        while condition(&mut guard) {
            guard = self.wait(guard).await;
        }
        guard
    }

    /// Notifies the task that has waited longest, and returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        self.0.notify_one()
    }

    /// Notifies every task that is waiting, and returns how many.
    #[inline]
    pub fn notify_all(&self) -> usize {
        self.0.notify_all()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
