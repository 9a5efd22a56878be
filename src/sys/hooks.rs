//! The points at which a model or another CPU makes the protocols act differently.

#![allow(dead_code, unused_macros, unused_imports, reason = "most serve optional features")]

/// Whether there is a monotonic clock. Inside a user's model there must not be, because each
/// execution has to do the same again. On the web, `Instant::now` panics.
pub(crate) const HAS_CLOCK: bool =
    !cfg!(any(checker, all(target_family = "wasm", target_os = "unknown")));

/// Whether a waker may do without a fence, as `wait/alarm.rs` describes. The delay of a store
/// has been measured only on this CPU.
pub(crate) const fn stores_may_lag() -> bool {
    cfg!(target_arch = "x86_64")
}

/// Returns `advice`, which is for the `look`th look of a wait. Our models may return any of
/// `kinds` instead, to show that no guarantee rests on it. A user's model gets the first.
#[inline(always)]
pub(crate) fn overrule<T: Copy>(advice: T, kinds: &[T], _look: u32) -> T {
    if cfg!(checker) { kinds[0] } else { advice }
}

/// Returns `count`. Our models return one instead, where more would only repeat a step.
pub(crate) const fn shrunk(count: usize) -> usize {
    count
}

/// Returns `count`. Our models return two instead, which lets things both collide and stay apart.
pub(crate) const fn shrunk_to_two(count: usize) -> usize {
    count
}

/// Returns a `count` of things that only make a primitive faster. A user's model gets none of
/// them, because they would only add states.
pub(crate) const fn for_speed(count: usize) -> usize {
    if cfg!(checker) { 0 } else { count }
}

/// Inside a user's model, takes the place of the delay at this `step` of a backoff and returns `true`.
///
/// A checker needs a yield to end a spin loop, but takes it as a promise that another thread
/// runs. So the first step makes none, and leaves every order to be explored.
#[inline(always)]
pub(crate) fn replace_delay(step: u32) -> bool {
    if cfg!(checker) && step > 0 {
        super::yield_now();
    }
    cfg!(checker)
}

/// Keeps `$item` only inside a user's model.
macro_rules! only_under {
    (any checker, $item:item) => {
        #[cfg(checker)]
        $item
    };
    (loom, $item:item) => {
        #[cfg(checker = "loom")]
        $item
    };
}
pub(crate) use only_under;

/// Runs `relock`, and aborts if it panics. A guard that has let go of its lock must not live on.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn abort_on_unwind<R>(relock: impl FnOnce() -> R) -> R {
    use core::mem::DropGuard;
    // A checker reports a deadlock by a panic, after which no guard unlocks anything.
    let abort = (!cfg!(checker)).then(|| DropGuard::new((), |()| std::process::abort()));
    let result = relock();
    abort.map(DropGuard::dismiss);
    result
}

/// Asks for the cache line of `value` in a state that allows writing.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(_value: &T) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) _value, options(nostack, readonly, preserves_flags));
    }
}
