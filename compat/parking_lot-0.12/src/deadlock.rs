//! Deadlock detection for 0.11, whose threads have numbers for ids.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

pub use breakstep::deadlock::*;

pub struct DeadlockedThread(breakstep::deadlock::DeadlockedThread);

impl DeadlockedThread {
    pub fn thread_id(&self) -> usize {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self.0.thread_id()) as usize
    }

    pub fn backtrace(&self) -> &Backtrace {
        self.0.backtrace()
    }
}

pub fn check_deadlock() -> Vec<Vec<DeadlockedThread>> {
    let groups = breakstep::deadlock::check_deadlock().into_iter();
    groups.map(|group| group.into_iter().map(DeadlockedThread).collect()).collect()
}
