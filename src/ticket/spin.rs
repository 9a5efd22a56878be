use crate::sys;

/// An allowance of busy-waiting, to spend before going to sleep.
pub(crate) struct Spin {
    spent_nanos: u64,
    allowed_nanos: u64,
    yields: u32,
}

impl Spin {
    pub(crate) const NONE: Self = Self { spent_nanos: 0, allowed_nanos: 0, yields: 0 };

    /// With one CPU the allowance is nothing: whoever we wait for is not running.
    #[inline]
    pub(crate) fn up_to(nanos: u64) -> Self {
        Self { allowed_nanos: if sys::has_other_cpus() { nanos } else { 0 }, ..Self::NONE }
    }

    /// An allowance that is there however many CPUs there seem to be.
    pub(crate) fn always(nanos: u64) -> Self {
        Self { allowed_nanos: nanos, ..Self::NONE }
    }

    /// Adds some yields for when the spinning is over. They let a thread that is
    /// waiting for this CPU run, and keep the CPU from the idle state, out of
    /// which a wake-up can take tens of microseconds.
    pub(crate) fn then_yield(self, yields: u32) -> Self {
        Self { yields, ..self }
    }

    /// Waits between two looks at a word, or returns `false` if all is spent.
    ///
    /// Each look takes the cache line from its owner, so the gaps grow with the
    /// time already spent, and delay the spinner by a small share of it at most.
    #[inline]
    pub(crate) fn poll(&mut self) -> bool {
        const SHARE_OF_SPENT: u64 = 8;
        self.pause(self.spent_nanos / SHARE_OF_SPENT)
    }

    /// Pauses for `nanos` or yields, or returns `false` if all is spent.
    #[inline]
    pub(crate) fn pause(&mut self, nanos: u64) -> bool {
        if self.spent_nanos < self.allowed_nanos {
            self.spent_nanos += sys::pause(nanos);
        } else if self.yields > 0 && super::yield_if_cheap() {
            self.yields -= 1;
        } else {
            return false;
        }
        true
    }
}
