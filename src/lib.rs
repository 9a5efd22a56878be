#![doc = include_str!("../README.md")]
#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "std")]
extern crate std;

// Floor 0: the machine. Each floor uses only those below it.
mod sys;

// Floor 1: the formulas, and what retries and pacing share.
#[cfg(any(feature = "retry", feature = "pace"))]
pub mod clock;
mod jitter;
#[cfg(any(feature = "retry", feature = "pace"))]
mod setting;

// Floor 2: the two ways to wait, at random and in line.
mod backoff;
#[cfg(feature = "std")]
mod ticket;

// Floor 3: what users call. The mutex itself is in `mutex/protocol.rs`.
pub mod cas;
#[cfg(feature = "std")]
mod condvar;
#[cfg(feature = "std")]
mod locks;
#[cfg(feature = "std")]
mod mutex;
#[cfg(feature = "pace")]
pub mod pace;
#[cfg(feature = "retry")]
pub mod retry;
#[cfg(feature = "std")]
pub mod tuned;

// Floor 4: ways around a fight.
#[cfg(feature = "combine")]
pub mod combine;
#[cfg(feature = "ordered")]
pub mod ordered;
#[cfg(feature = "shard")]
pub mod shard;

pub use backoff::Backoff;
pub use jitter::Jitter;
#[cfg(feature = "std")]
pub use locks::*;
#[cfg(any(feature = "retry", feature = "pace"))]
pub use setting::InvalidSetting;
