//! Waiting at random.

#[cfg(feature = "std")]
mod memory;

use core::cell::Cell;
use core::time::Duration;

use crate::jitter::{self, Attempt, Jitter};
use crate::sys;

/// Losses in a row that are retried at once, unless the word is hot.
const FREE_LOSSES: u32 = 2;
/// The default ceiling of the first spin that waits. Some loops spin while another
/// thread finishes an operation, which takes about this long.
const SPIN_BASE_NANOS: u64 = 128;
/// The default ceiling of any spin. It is long enough that a hundred threads which come
/// back from it are not a crowd themselves.
const SPIN_CAP_NANOS: u64 = 131_072;
/// The first snooze: about one pause, as the awaited store is usually that near.
const SNOOZE_BASE_NANOS: u64 = 32;
/// The last snooze that spins. Beyond it, the other thread is likely preempted.
const SNOOZE_CAP_NANOS: u64 = 2_048;
/// Waits until a backoff is completed. Snoozes take about 5 µs to get there,
/// which is what sleeping would have cost.
const WAITS: u32 = 1 + sys::for_speed(10) as u32;

/// Jittered backoff for spin loops.
///
/// Call [`spin`](Self::spin) after losing a race, such as a failed CAS, and
/// [`snooze`](Self::snooze) while waiting for another thread to act. The methods
/// match `crossbeam_utils::Backoff`. Making one costs nothing.
///
/// ```
/// use breakstep::Backoff;
/// use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
///
/// fn fetch_mul(word: &AtomicU64, factor: u64) -> u64 {
///     let backoff = Backoff::new();
///     loop {
///         let seen = word.load(Relaxed);
///         match word.compare_exchange(seen, seen * factor, Relaxed, Relaxed) {
///             Ok(previous) => return previous,
///             Err(_) => backoff.spin(),
///         }
///     }
/// }
/// assert_eq!(fetch_mul(&AtomicU64::new(6), 7), 6);
/// ```
#[derive(Debug)]
pub struct Backoff {
    settings: Settings,
    step: Cell<u32>,
    previous_nanos: Cell<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    /// `None` for the tuned ladders, which differ between spin and snooze.
    ladder: Option<Ladder>,
    jitter: Jitter,
    waits: u32,
    /// `None` draws from the thread's generator.
    seed: Option<u64>,
}

/// Ceilings in nanoseconds that double from `base` to `cap`.
#[derive(Clone, Copy, Debug)]
struct Ladder {
    base: u64,
    cap: u64,
}

impl Ladder {
    const SPIN: Self = Self { base: SPIN_BASE_NANOS, cap: SPIN_CAP_NANOS };
    const SNOOZE: Self = Self { base: SNOOZE_BASE_NANOS, cap: SNOOZE_CAP_NANOS };

    #[inline]
    fn grown(self, rung: u32) -> u64 {
        self.base.saturating_mul(1 << rung.min(63))
    }
}

// No method lets a reference to `self` out of line. So the fields stay in
// registers, and a loop that never fails never writes them.
impl Backoff {
    /// A backoff with tuned delays and [`Jitter::Equal`].
    #[inline]
    #[must_use]
    pub const fn new() -> Self {
        let settings = Settings { ladder: None, jitter: Jitter::Equal, waits: WAITS, seed: None };
        Self { settings, step: Cell::new(0), previous_nanos: Cell::new(0) }
    }

    /// A backoff whose ceiling starts at `base` and doubles up to `cap`, with
    /// [`Jitter::Equal`]. The cap wins over a larger base. A wait lasts a whole
    /// number of pause instructions, and one at least.
    ///
    /// ```
    /// use breakstep::{Backoff, Jitter};
    /// use std::time::Duration;
    ///
    /// let backoff = Backoff::exponential(Duration::from_nanos(100), Duration::from_micros(5))
    ///     .jitter(Jitter::Full)
    ///     .waits(3);
    /// let mut waits = 0;
    /// while !backoff.is_completed() {
    ///     backoff.spin();
    ///     waits += 1;
    /// }
    /// assert_eq!(waits, 3);
    /// ```
    #[inline]
    #[must_use]
    pub const fn exponential(base: Duration, cap: Duration) -> Self {
        let mut backoff = Self::new();
        backoff.settings.ladder =
            Some(Ladder { base: jitter::nanos(base), cap: jitter::nanos(cap) });
        backoff
    }

    /// A backoff that waits `delay` every time, with [`Jitter::None`].
    #[inline]
    #[must_use]
    pub const fn fixed(delay: Duration) -> Self {
        Self::exponential(delay, delay).jitter(Jitter::None)
    }

    /// Sets how each delay is drawn.
    #[inline]
    #[must_use]
    pub const fn jitter(mut self, jitter: Jitter) -> Self {
        self.settings.jitter = jitter;
        self
    }

    /// Sets after how many waits the backoff [is completed](Self::is_completed).
    /// The default is 11.
    #[inline]
    #[must_use]
    pub const fn waits(mut self, waits: u32) -> Self {
        self.settings.waits = waits;
        self
    }

    /// Makes the delays repeatable. Threads that share a seed retry in step.
    #[inline]
    #[must_use]
    pub const fn seed(mut self, seed: u64) -> Self {
        self.settings.seed = Some(seed);
        self
    }

    /// Backs off after losing a race. It never yields or sleeps.
    ///
    /// By default the first two losses are retried at once. Then waits, which grow
    /// from about 0.1 to 131 µs, alternate with immediate retries: a loop that retries
    /// with the value its last CAS returned is sure to lose just after a wait.
    ///
    /// With `std`, a thread also remembers its losses until it calls [`snooze`](Self::snooze).
    /// If it keeps losing twice a microsecond or more, it waits for up to 33 µs at once. So
    /// does one whose attempts slow down because three or more cores queue for the word, and if that
    /// goes on, its waits grow to the longest.
    #[inline(always)]
    pub fn spin(&self) {
        self.wait(Settings::spin);
    }

    /// Backs off while waiting for another thread to act.
    ///
    /// It spins for one pause, then twice as long each time. Past the cap (2 µs
    /// by default) it yields to the scheduler, as it does at once if the process
    /// has one CPU. Without `std` it only spins.
    ///
    /// ```
    /// use breakstep::Backoff;
    /// use std::sync::atomic::{AtomicBool, Ordering::Acquire};
    ///
    /// /// The thread that sets `ready` unparks this one.
    /// fn wait_for(ready: &AtomicBool) {
    ///     let backoff = Backoff::new();
    ///     while !ready.load(Acquire) {
    ///         if backoff.is_completed() { std::thread::park() } else { backoff.snooze() }
    ///     }
    /// }
    /// wait_for(&AtomicBool::new(true));
    /// ```
    #[inline(always)]
    pub fn snooze(&self) {
        self.wait(Settings::snooze);
    }

    /// Whether so many waits have passed that blocking would be cheaper.
    /// Both [`spin`](Self::spin) and [`snooze`](Self::snooze) count.
    #[inline]
    pub fn is_completed(&self) -> bool {
        self.step.get() >= self.settings.waits
    }

    /// Starts again from the shortest delay.
    #[inline]
    pub fn reset(&self) {
        self.step.set(0);
        self.previous_nanos.set(0);
    }

    #[inline(always)]
    fn wait(&self, wait: fn(&Settings, u32, u64) -> u64) {
        // The settings are rebuilt field by field, because a copy would force them into memory.
        let Settings { ladder, jitter, waits, seed } = self.settings;
        let step = self.step.replace(self.step.get().saturating_add(1));
        if sys::replace_delay(step) {
            return;
        }
        self.previous_nanos.set(wait(
            &Settings { ladder, jitter, waits, seed },
            step,
            self.previous_nanos.get(),
        ));
    }
}

// Each wait takes the last delay that was drawn, and returns it or a new one.
impl Settings {
    #[cold]
    #[inline(never)]
    fn spin(&self, step: u32, previous: u64) -> u64 {
        let pause = |ladder, rung| {
            let nanos = self.draw(ladder, rung, step, previous);
            sys::pause(nanos);
            nanos
        };
        match self.ladder {
            Some(ladder) => pause(ladder, step),
            #[cfg(feature = "std")]
            None if sys::HAS_CLOCK
                && let Some(cap) = memory::count_loss(step) =>
            {
                let nanos = pause(Ladder { base: cap, cap }, 0);
                memory::come_back();
                nanos
            }
            // Every other step waits, so each wait is four times the last.
            None if step >= FREE_LOSSES && step.is_multiple_of(2) => {
                pause(Ladder::SPIN, step - FREE_LOSSES)
            }
            None => previous,
        }
    }

    #[cold]
    #[inline(never)]
    fn snooze(&self, step: u32, previous: u64) -> u64 {
        #[cfg(feature = "std")]
        memory::forget();
        let ladder = self.ladder.unwrap_or(Ladder::SNOOZE);
        // A ladder that never passes its cap must still come to yield.
        let is_spun_out = step > 0 && (ladder.grown(step - 1) >= ladder.cap || step >= self.waits);
        if cfg!(feature = "std") && (is_spun_out || !sys::has_other_cpus()) {
            sys::yield_now();
            return previous;
        }
        let nanos = self.draw(ladder, step, step, previous);
        sys::pause(nanos);
        nanos
    }

    fn draw(&self, ladder: Ladder, rung: u32, step: u32, previous: u64) -> u64 {
        let random = self.seed.map_or_else(sys::random, |seed| jitter::seeded(seed, step.into()));
        let Ladder { base, cap } = ladder;
        self.jitter.delay(Attempt { base, cap, grown: ladder.grown(rung), previous }, random)
    }
}

impl Default for Backoff {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(backoff: Backoff) -> [u64; 6] {
        [(); 6].map(|()| {
            backoff.wait(|settings, step, previous| {
                settings.draw(settings.ladder.unwrap(), step, step, previous)
            });
            backoff.previous_nanos.get()
        })
    }

    fn exponential(seed: u64) -> Backoff {
        Backoff::exponential(Duration::from_nanos(100), Duration::from_nanos(1_000)).seed(seed)
    }

    #[test]
    fn delays_double_up_to_the_cap() {
        let doubling = [100, 200, 400, 800, 1_000, 1_000];
        assert_eq!(delays(exponential(1).jitter(Jitter::None)), doubling);
        assert_eq!(delays(Backoff::fixed(Duration::from_nanos(70)).seed(1)), [70; 6]);
        for (delay, ceiling) in delays(exponential(1)).into_iter().zip(doubling) {
            assert!((ceiling / 2..=ceiling).contains(&delay));
        }
    }

    #[test]
    fn a_seed_fixes_the_delays() {
        assert_eq!(delays(exponential(1)), delays(exponential(1)));
        assert_ne!(delays(exponential(1)), delays(exponential(2)));
    }

    #[test]
    fn the_last_step_saturates() {
        let backoff = Backoff::exponential(Duration::from_secs(1), Duration::MAX).seed(1);
        backoff.step.set(u32::MAX - 1);
        assert_eq!(delays(backoff.jitter(Jitter::None)), [u64::MAX; 6]);
    }
}
