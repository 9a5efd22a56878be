//! Schedules, the retry loop, the budget, the lane and the breaker.

#[path = "../common/mod.rs"]
mod common;

mod breaker;
mod budget;
mod hints;
mod lane;
mod ordinary_rust;
mod running;
mod schedule;
mod timeouts;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use breakstep::Jitter;
use breakstep::clock::{Clock, ManualClock};
use breakstep::retry::*;
use common::*;
use proptest::prelude::*;

const JITTERS: [Jitter; 4] = [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated];
const ZERO: Duration = Duration::ZERO;
const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
