//! Model checks of the shipped source.
//!
//! This crate compiles breakstep's own files, unchanged, on a different `sys`:
//! one whose atomics, futex and clock belong to a model checker. `checker` runs
//! the executions, and `models` says what must hold in each.

#![cfg(test)]

mod checker;
mod models;
#[macro_use]
mod shipped;
mod sys;

shipped! {
    backoff = "../../src/backoff/mod.rs";
    cas = "../../src/cas/mod.rs";
    clock = "../../src/clock.rs";
    combine = "../../src/combine.rs";
    condvar = "../../src/condvar/mod.rs";
    event_count = "../../src/event_count.rs";
    future = "../../src/future/mod.rs";
    jitter = "../../src/jitter.rs";
    mutex = "../../src/mutex/mod.rs";
    once = "../../src/once.rs";
    ordered = "../../src/ordered/mod.rs";
    pace = "../../src/pace/mod.rs";
    retry = "../../src/retry/mod.rs";
    probe = "../../src/probe.rs";
    rwlock = "../../src/rwlock/mod.rs";
    setting = "../../src/setting.rs";
    shard = "../../src/shard.rs";
    stand_in = "../../src/stand_in/mod.rs";
    stats = "../../src/stats/mod.rs";
    thread_number = "../../src/thread_number.rs";
    ticket = "../../src/ticket/mod.rs";
    tuned = "../../src/tuned.rs";
    wait = "../../src/wait/mod.rs";
}

use backoff::Backoff;
use setting::InvalidSetting;
