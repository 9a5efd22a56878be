//! Retries at sleep scale: a jittered [`Schedule`], a loop to [`Retry`] with, a
//! [`Budget`] that limits amplification, and a circuit [`Breaker`].
//!
//! ```
//! use breakstep::retry::{Budget, Retry, Schedule};
//! use std::{io, time::Duration};
//!
//! let budget = Budget::default(); // One for each service, shared by all callers.
//! let schedule = Schedule::new(Duration::from_millis(1), Duration::from_secs(1));
//! let mut replies = [Err(io::Error::from(io::ErrorKind::TimedOut)), Ok("pong")].into_iter();
//!
//! let reply = Retry::new(schedule)
//!     .budget(&budget)
//!     .run(|| replies.next().unwrap(), |error| error.kind() == io::ErrorKind::TimedOut)?;
//! assert_eq!(reply, "pong");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `examples/client` puts these together in a tokio client, with timeouts and a rate limit.
//!
//! # Retry only idempotent work
//!
//! A request that timed out may have been carried out. Retry it only if doing it
//! twice is harmless, or if it carries a key by which the server spots the repeat.
//!
//! # Choosing the settings
//!
//! - **Base**: at least the service time. A retry that comes sooner meets the
//!   request that beat it.
//! - **Cap**: about clients × service time. That is the window in which every
//!   client can be served once, so the delays must be able to spread that far.
//! - **Attempts** or a **deadline**: enough for the ceiling to reach the cap.
//! - **Budget**: one wherever many requests go to one service. Attempt limits
//!   multiply through layers of services, and a budget does not.

mod breaker;
mod budget;
mod circuit;
mod hint;
mod hook;
mod lane;
mod outcome;
mod policy;
mod run;
mod schedule;
mod timeout;

pub use breaker::{Breaker, BreakerError, Open, Permit};
pub use budget::Budget;
pub use circuit::BreakerState;
pub use hint::{jittered_retry_after, parse_retry_after};
pub use hook::{Hook, Retrying};
pub use lane::Lane;
pub use outcome::{GaveUp, Reason, Verdict};
pub use policy::Retry;
pub use schedule::Schedule;
pub use timeout::Timeout;
