#![doc = include_str!("../README.md")]
#![no_std]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "std")]
extern crate std;

// Floor 0: the machine. Each floor uses only those below it.
mod sys;

// Floor 1: the formulas.
mod jitter;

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
#[cfg(feature = "std")]
pub mod tuned;

pub use backoff::Backoff;
pub use jitter::Jitter;
#[cfg(feature = "std")]
pub use locks::*;
