//! Contention primitives for people who build concurrent data structures and runtimes.
//!
//! Contenders that retry in step collide for ever. Everything here breaks the
//! symmetry the same way: race while racing is cheap, back off at random when it is
//! not, and after a bounded number of losses join a queue.
//!
//! | for                                          | use                      | feature   |
//! | -------------------------------------------- | ------------------------ | --------- |
//! | a fast lock with a bound on waiting          | [`Mutex`], [`Condvar`]   | `std`     |
//! | data that is mostly read                     | [`RwLock`]               | `std`     |
//! | those three, with std's signatures           | [`sync`]                 | `std`     |
//! | locks and a semaphore for async tasks        | `future`                 | `future`  |
//! | other bounds, or strict order                | [`tuned`], [`FairMutex`] | `std`     |
//! | a CAS loop                                   | [`cas`], [`Backoff`]     | none      |
//! | sleeping until a lock-free structure changes | [`EventCount`]           | `std`     |
//! | a slow optimistic update among fast ones     | [`cas::Arbiter`]         | `std`     |
//! | several locks in any order                   | `ordered`                | `ordered` |
//! | many threads queueing for short operations   | `combine`                | `combine` |
//! | counters and statistics                      | `shard`                  | `shard`   |
//! | requests and transactions that may fail      | `retry`                  | `retry`   |
//! | rate limits and thundering herds             | `pace`                   | `pace`    |
//! | finding the lock that costs most             | `stats`                  | `stats`   |
//! | a flame graph of who makes threads wait      | `profile`                | `profile` |
//! | finding deadlocks                            | `deadlock`               | `deadlock_detection` |
//!
//! Only `std` is on by default. Without it the crate is `no_std` and needs no
//! allocator. `tokio` adds conveniences to `retry` and `pace`. `arc_lock`, `send_guard` and
//! `serde` are as in parking_lot, and `parking_lot` adds its `Once` and `RecursiveRwLock`.
//!
//! With the feature `loom` and `RUSTFLAGS="--cfg loom"`, the primitives work inside loom's
//! models, and likewise for `shuttle`. `docs/model-checking.md` says how.

#![no_std]
#![cfg_attr(
    checker,
    allow(dead_code, unused_imports, unused_macros, reason = "stand-ins use less")
)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "std")]
extern crate std;

// Floor 0: the machine. Each floor uses only those below it.
mod sys;

// Floor 1: the formulas, the records of waits, and what retries and pacing share.
#[cfg(any(feature = "retry", feature = "pace"))]
pub mod clock;
#[cfg(feature = "deadlock_detection")]
pub mod deadlock;
mod jitter;
#[cfg(feature = "std")]
mod probe;
#[cfg(feature = "profile")]
pub mod profile;
#[cfg(any(feature = "retry", feature = "pace"))]
mod setting;
#[cfg(feature = "stats")]
pub mod stats;
#[cfg(all(feature = "std", not(feature = "stats")))]
mod stats;
#[cfg(feature = "std")]
mod thread_number;

// Floor 2: waiting, and the queues that it happens in.
mod backoff;
#[cfg(feature = "std")]
mod stand_in;
#[cfg(feature = "std")]
mod ticket;
#[cfg(feature = "std")]
mod wait;

// Floor 3: what users call. The mutex itself is in `mutex/protocol.rs`.
#[cfg(not(feature = "locks_only"))] // That is how `compat/locks` builds this source.
pub mod cas;
#[cfg(feature = "std")]
mod condvar;
#[cfg(feature = "std")]
mod event_count;
#[cfg(feature = "future")]
pub mod future;
#[cfg(feature = "std")]
mod locks;
#[cfg(feature = "std")]
mod mutex;
#[cfg(feature = "parking_lot")]
mod once;
#[cfg(feature = "pace")]
pub mod pace;
#[cfg(feature = "retry")]
pub mod retry;
#[cfg(feature = "std")]
mod rwlock;
#[cfg(all(feature = "std", not(feature = "locks_only")))]
pub mod sync;
#[cfg(feature = "std")]
pub mod tuned;

// Floor 4: ways to avoid contention.
#[cfg(feature = "combine")]
pub mod combine;
#[cfg(feature = "ordered")]
pub mod ordered;
#[cfg(feature = "shard")]
pub mod shard;

pub use backoff::Backoff;
#[cfg(feature = "std")]
pub use event_count::EventCount;
pub use jitter::Jitter;
#[cfg(feature = "std")]
pub use locks::*;
#[cfg(feature = "parking_lot")]
pub use once::{Once, OnceState};
#[cfg(feature = "std")]
pub use rwlock::{RawRwLock, aliases::*};
#[cfg(any(feature = "retry", feature = "pace"))]
pub use setting::InvalidSetting;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
