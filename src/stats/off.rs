//! Without the feature, nothing is recorded and nothing takes up room.

use super::{Caller, Kind};

pub(crate) struct Wait;

impl Wait {
    #[inline(always)]
    pub(crate) fn begin(_: Caller, _: Kind) -> Self {
        Self
    }

    #[inline(always)]
    pub(crate) fn start_clock(&mut self) {}

    #[inline(always)]
    pub(crate) fn during<R>(&mut self, step: impl FnOnce() -> R) -> R {
        step()
    }
}

#[inline(always)]
pub(crate) fn note_ticket() {}
