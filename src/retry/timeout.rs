//! Ending an async attempt that takes too long.

use core::cell::Cell;
use core::future::poll_fn;
use core::mem::DropGuard;
use core::pin::pin;
use core::task::Poll;
use core::time::Duration;

/// Ends async attempts: `()` for never, or the limit and the closure that were given
/// to [`Retry::timeout`](super::Retry::timeout).
pub trait Timeout<E> {
    /// How long an attempt may take.
    fn limit(&self) -> Option<Duration>;

    /// The error of an attempt that has reached the limit.
    fn error(&self) -> E;
}

impl<E> Timeout<E> for () {
    #[inline]
    fn limit(&self) -> Option<Duration> {
        None
    }

    fn error(&self) -> E {
        unreachable!("there is no limit")
    }
}

impl<E, F: Fn() -> E> Timeout<E> for (Duration, F) {
    fn limit(&self) -> Option<Duration> {
        Some(self.0)
    }

    fn error(&self) -> E {
        self.1()
    }
}

std::thread_local! {
    static IS_TIMING_OUT: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is dropping an attempt that has timed out. That is how a breaker's
/// permit inside the attempt tells a timeout from a cancellation.
pub(super) fn is_timing_out() -> bool {
    IS_TIMING_OUT.get()
}

/// Runs `attempt` until it ends or the timer does. The timer is made only if the attempt
/// is not ready at once.
pub(super) async fn race<A: Future, S: Future>(
    attempt: A,
    make_timer: impl FnOnce() -> S,
) -> Result<A::Output, S::Output> {
    let (mut attempt, mut timer) = (pin!(Some(attempt)), pin!(None));
    let mut make_timer = Some(make_timer);
    poll_fn(|context| {
        if let Some(Poll::Ready(output)) = attempt.as_mut().as_pin_mut().map(|it| it.poll(context))
        {
            return Poll::Ready(Ok(output));
        }
        if let Some(make_timer) = make_timer.take() {
            timer.set(Some(make_timer()));
        }
        timer.as_mut().as_pin_mut().map_or(Poll::Pending, |it| it.poll(context)).map(|output| {
            let _restore =
                DropGuard::new(IS_TIMING_OUT.replace(true), |was| IS_TIMING_OUT.set(was));
            attempt.set(None);
            Err(output)
        })
    })
    .await
}
