//! The profile and the deadlock check see the locks of every version of parking_lot.

use std::thread::{self, ThreadId};
use std::time::Duration;

fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let mut attempts = (0..6_000).map(|_| thread::sleep(Duration::from_millis(10)));
    attempts.find_map(|()| attempt()).expect("it did not happen in a minute")
}

#[test]
fn a_cycle_through_three_versions_is_found() {
    static OLD: parking_lot_011::Mutex<()> = parking_lot_011::const_mutex(());
    static MIDDLE: parking_lot_012::RwLock<()> = parking_lot_012::RwLock::new(());
    static NEW: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    static ALL: std::sync::Barrier = std::sync::Barrier::new(3);
    let threads = [
        thread::spawn(|| drop((OLD.lock(), ALL.wait(), MIDDLE.write()))),
        thread::spawn(|| drop((MIDDLE.read_recursive(), ALL.wait(), NEW.lock()))),
        thread::spawn(|| drop((NEW.lock(), ALL.wait(), OLD.lock()))),
    ];
    let cycle = poll(|| parking_lot_012::deadlock::check_deadlock().pop());
    let ids: Vec<ThreadId> = cycle.iter().map(|it| it.thread_id()).collect();
    assert!(ids.len() == 3 && threads.iter().all(|it| ids.contains(&it.thread().id())));
    let waits = parking_lot::deadlock::report().waits;
    assert!(waits.iter().all(|wait| wait.location.file() == file!()));

    let _numbered: fn(&parking_lot_011::deadlock::DeadlockedThread) -> usize = |it| it.thread_id();
    assert!(parking_lot_011::deadlock::check_deadlock().is_empty(), "it was reported twice");
}

#[test]
fn a_holder_is_named_without_the_frames_of_the_patch() {
    use parking_lot_012::profile::{self, Role};
    profile::start().unwrap();
    let mutex = parking_lot_012::Mutex::new(());
    let holder = poll(|| {
        thread::scope(|scope| {
            let _held = mutex.lock();
            scope.spawn(|| drop(mutex.lock()));
            thread::sleep(Duration::from_millis(20));
        });
        profile::snapshot().stacks.into_iter().find(|stack| stack.role == Role::Holder)
    });
    assert!(holder.frames[0].line.as_ref().unwrap().0.ends_with(file!()), "{holder:#?}");
}
