//! Every load, grouped in suites. Each contender checks its own result, except in `sleep_scale`.

mod around;
mod cas;
mod events;
mod locks;
mod mutexes;
mod occasional;
mod patched;
mod patterns;
mod programs;
mod rwlocks;
mod sleep_scale;
mod sleepers;
mod structures;
pub mod suites;
mod task_patterns;
mod tasks;
mod timeouts;
mod trickle;
