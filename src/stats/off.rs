//! Without the feature, nothing is recorded and nothing takes up room.

use super::Kind;

#[derive(Clone, Copy)]
pub(crate) struct Caller;

impl Caller {
    pub(crate) const UNRECORDED: Self = Self;

    #[inline(always)]
    pub(crate) fn get() -> Self {
        Self
    }
}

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
