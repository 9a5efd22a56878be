//! Where the user's code called us. It takes no room unless a feature needs it.

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    #[cfg(any(feature = "stats", feature = "deadlock_detection"))]
    pub(crate) location: Option<&'static core::panic::Location<'static>>,
}

impl Caller {
    /// For a call that does not count as a wait.
    #[allow(dead_code, reason = "only an optional feature needs it")]
    pub(crate) const UNRECORDED: Self = Self {
        #[cfg(any(feature = "stats", feature = "deadlock_detection"))]
        location: None,
    };

    #[inline(always)]
    #[track_caller]
    pub(crate) fn get() -> Self {
        Self {
            #[cfg(any(feature = "stats", feature = "deadlock_detection"))]
            location: Some(core::panic::Location::caller()),
        }
    }
}
