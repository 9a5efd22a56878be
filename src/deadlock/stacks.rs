//! Asking a deadlocked thread for its stack.
//!
//! It is woken for no reason, and takes its stack on the way back to sleep. So it stays in its
//! queue, and no other wait pays for a stack.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::time::Duration;
use std::sync::{Mutex, PoisonError};
use std::vec::Vec;

use backtrace::{Backtrace, BacktraceFrame, Frame};

use super::threads::ENTRIES;
use crate::sys::stack::{self, MOST_FRAMES};
use crate::sys::{self, futex};

const NOBODY: usize = usize::MAX;
/// A thread that has not answered after a second gets no stack.
const ASKS: u32 = 1_000;
const BETWEEN_ASKS: Duration = Duration::from_millis(1);

/// The index of the thread that is being asked. It changes back only while `ANSWER` is locked.
static ASKED: AtomicUsize = AtomicUsize::new(NOBODY);
static ANSWER: Mutex<[Option<Frame>; MOST_FRAMES]> = Mutex::new([const { None }; _]);

pub(super) fn give_if_asked(index: usize) {
    if ASKED.load(Relaxed) == index {
        let mut answer = ANSWER.lock().unwrap_or_else(PoisonError::into_inner);
        if ASKED.compare_exchange(index, NOBODY, Relaxed, Relaxed).is_ok() {
            stack::walk(|depth, frame| answer[depth] = Some(frame.clone()));
        }
    }
}

/// One thread calls this at a time.
pub(super) fn ask(index: usize) -> Backtrace {
    ASKED.store(index, Relaxed);
    for _ in (0..ASKS).take_while(|_| ASKED.load(Relaxed) == index) {
        futex::wake(ENTRIES[index].asleep_on.load(Relaxed), i32::MAX);
        sys::sleep(BETWEEN_ASKS);
    }
    let frames = {
        let mut answer = ANSWER.lock().unwrap_or_else(PoisonError::into_inner);
        ASKED.store(NOBODY, Relaxed);
        core::mem::replace(&mut *answer, [const { None }; _])
    };
    let frames = frames.into_iter().flatten().map(BacktraceFrame::from);
    let mut backtrace = Backtrace::from(Vec::from_iter(frames));
    backtrace.resolve();
    backtrace
}
