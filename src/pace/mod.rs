//! Pacing: a rate limiter, and jitter for the timers that make herds.
//!
//! | what keeps happening at once       | use               |
//! | ---------------------------------- | ----------------- |
//! | requests to one service            | [`Bucket`]        |
//! | cache entries expiring             | [`lifetime`]      |
//! | heartbeats                         | [`Heartbeat`]     |
//! | lease renewals                     | [`lease_renewal`] |
//! | a scheduled job on every node      | [`splay`]         |
//!
//! Make each spread about clients × service time: the window in which the service
//! can see every client once.

mod bucket;
mod cell;
mod herd;
mod waiters;

pub use bucket::{Bucket, Refused};
pub use herd::{Heartbeat, lease_renewal, lifetime, splay};
