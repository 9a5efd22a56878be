//! What `deadlock_detection` finds, and what it must not. A test that makes a deadlock has a process of its own.

mod common;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::thread::{self, ThreadId};
use std::time::Duration;

use breakstep::deadlock::{self, Access, Kind, Wait};
use breakstep::{
    Condvar, Mutex, MutexGuard, RwLock, RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard,
};
use common::*;

const BRIEF: Duration = Duration::from_micros(200);

fn wait_of(thread: ThreadId) -> Option<Wait> {
    deadlock::report().waits.into_iter().find(|wait| wait.thread.id() == thread)
}

fn spawn_waiting(body: impl FnOnce() + Send + 'static) -> ThreadId {
    let id = thread::spawn(body).thread().id();
    eventually(|| wait_of(id).is_some());
    id
}

/// Starts a thread that evaluates `$first`, waits for the others at `$barrier`, and evaluates `$second`.
macro_rules! in_two_steps {
    ($barrier:ident, $first:expr, $second:expr) => {{
        let barrier = Arc::clone(&$barrier);
        thread::spawn(move || drop(($first, barrier.wait(), $second))).thread().id()
    }};
}

#[cfg(not(feature = "send_guard"))]
mod cycles {
    use std::collections::HashSet;

    use breakstep::ReentrantMutex;

    use super::*;

    /// Asserts that `groups` are deadlocked, that no others are, and that each is reported once.
    fn assert_deadlocks(groups: &[&[ThreadId]]) {
        let marked = || deadlock::report().waits.iter().filter(|it| it.is_deadlocked).count();
        eventually(|| marked() == groups.concat().len());
        let found = deadlock::check_deadlock();
        assert_eq!(found.len(), groups.len());
        for group in &found {
            let ids = HashSet::<_>::from_iter(group.iter().map(|it| it.thread_id()));
            assert!(groups.iter().any(|group| ids == group.iter().copied().collect()));
            for stack in group.iter().map(|it| format!("{:?}", it.backtrace())) {
                assert!(stack.contains(file!()), "{stack}");
            }
        }
        assert!(deadlock::check_deadlock().is_empty());
        assert_eq!(marked(), groups.concat().len());
    }

    #[test]
    fn two_cycles_are_found_without_those_who_only_wait_for_them() {
        static M: [Mutex<()>; 5] = [const { Mutex::new(()) }; _];
        in_own_process(|| {
            let all = Arc::new(Barrier::new(5));
            let ids = [(0, 1), (1, 0), (2, 3), (3, 4), (4, 2)]
                .map(|(first, second)| in_two_steps!(all, M[first].lock(), M[second].lock()));
            eventually(|| ids.into_iter().all(|id| wait_of(id).is_some()));
            spawn_waiting(|| drop(M[0].lock()));
            assert_deadlocks(&[&ids[..2], &ids[2..]]);
            assert_eq!(deadlock::report().to_string().matches("DEADLOCK: ").count(), 5);
        });
    }

    #[test]
    fn a_thread_can_wait_for_itself() {
        static MUTEX: Mutex<()> = Mutex::new(());
        static LOCKS: [RwLock<()>; 4] = [const { RwLock::new(()) }; _];
        in_own_process(|| {
            let [a, b, c, d] = &LOCKS;
            assert_deadlocks(&[
                &[spawn_waiting(|| drop((MUTEX.try_lock(), MUTEX.lock())))],
                &[spawn_waiting(|| drop((a.read(), a.write())))],
                &[spawn_waiting(|| drop((b.write(), b.read())))],
                &[spawn_waiting(|| drop((c.read(), Upgradable::upgrade(c.upgradable_read()))))],
                &[spawn_waiting(|| drop((RwLockWriteGuard::downgrade(d.write()), d.write())))],
            ]);
        });
    }

    #[test]
    fn a_cycle_may_pass_through_each_kind_of_lock() {
        static REENTRANT: ReentrantMutex<()> = ReentrantMutex::new(());
        static LOCK: RwLock<()> = RwLock::new(());
        static POISONING: breakstep::sync::Mutex<()> = breakstep::sync::Mutex::new(());
        in_own_process(|| {
            let all = Arc::new(Barrier::new(3));
            assert_deadlocks(&[&[
                in_two_steps!(all, (REENTRANT.lock(), drop(REENTRANT.lock())), LOCK.write()),
                in_two_steps!(all, (bias(&LOCK), LOCK.read()), POISONING.lock()),
                in_two_steps!(all, POISONING.lock(), REENTRANT.lock()),
            ]]);
        });
    }

    #[test]
    fn a_second_read_behind_a_waiting_writer_is_a_deadlock() {
        static LOCK: RwLock<()> = RwLock::new(());
        in_own_process(|| {
            let both = Arc::new(Barrier::new(2));
            let reader = in_two_steps!(both, LOCK.read(), {
                eventually(|| LOCK.try_read().is_none());
                LOCK.read()
            });
            assert_deadlocks(&[&[reader, in_two_steps!(both, (), LOCK.write())]]);
        });
    }
}

#[test]
fn a_report_names_the_waiter_the_holder_and_their_lines() {
    static MUTEX: Mutex<()> = Mutex::new(());
    let (_held, held_at) = (MUTEX.lock(), line!());
    let (waiter, waits_at) = (spawn_waiting(|| drop(MUTEX.lock())), line!());
    let wait = wait_of(waiter).unwrap();
    assert_eq!((wait.kind, wait.location.line()), (Kind::Mutex, waits_at));
    assert!(!wait.is_deadlocked && !wait.is_timed);
    let [holder] = &wait.holders[..] else { panic!("{wait:?}") };
    assert_eq!(holder.thread.id(), thread::current().id());
    assert_eq!((holder.access, holder.location.line()), (Access::Exclusive, held_at));
    let text = deadlock::report().to_string();
    assert!(text.contains(&format!("which it took at {}", holder.location)), "{text}");
}

#[test]
fn a_cycle_with_a_timeout_is_no_deadlock() {
    static M: [Mutex<()>; 2] = [const { Mutex::new(()) }; _];
    let both = Arc::new(Barrier::new(2));
    let ids = [
        in_two_steps!(both, M[0].lock(), M[1].try_lock_for(FOREVER)),
        in_two_steps!(both, M[1].lock(), M[0].lock()),
    ];
    eventually(|| ids.into_iter().all(|id| wait_of(id).is_some_and(|it| it.holders.len() == 1)));
    assert!(deadlock::check_deadlock().is_empty());
}

#[test]
fn a_thread_on_a_condvar_does_not_hold_its_mutex() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static CONDVAR: Condvar = Condvar::new();
    let sleeper = spawn_waiting(|| CONDVAR.wait(&mut MUTEX.lock()));
    assert_eq!(wait_of(sleeper).unwrap().kind, Kind::Condvar);
    let _held = MUTEX.lock();
    let holders = wait_of(spawn_waiting(|| drop(MUTEX.lock()))).unwrap().holders;
    assert_eq!(Vec::from_iter(holders.iter().map(|it| it.thread.id())), [thread::current().id()]);
}

#[cfg(feature = "send_guard")]
#[test]
fn a_thread_may_wait_for_a_guard_that_it_has_passed_on() {
    static MUTEX: Mutex<()> = Mutex::new(());
    let (sender, receiver) = std::sync::mpsc::channel();
    let waiter = spawn_waiting(move || drop((sender.send(MUTEX.lock()), MUTEX.lock())));
    assert!(deadlock::check_deadlock().is_empty() && !wait_of(waiter).unwrap().is_deadlocked);
    drop(receiver.recv());
    eventually(|| wait_of(waiter).is_none() && !MUTEX.is_locked());
    let _held = MUTEX.lock();
    assert_eq!(wait_of(spawn_waiting(|| drop(MUTEX.lock()))).unwrap().holders.len(), 1);
}

/// No thread waits without a timeout for an earlier lock than one that it holds, so all of them finish.
#[test]
fn a_busy_program_without_a_deadlock_is_never_reported() {
    let (first, last) = (Mutex::new(()), Mutex::new(()));
    let (locks, condvar) = ([RwLock::new(()), RwLock::new(())], Condvar::new());
    let ([a, b], is_over) = (&locks, AtomicBool::new(false));
    let steps: [&(dyn Fn() + Sync); _] = [
        &|| drop((first.lock(), a.read(), b.write(), last.lock(), thread::yield_now())),
        &|| drop((a.write(), b.read(), thread::yield_now())),
        &|| drop((last.lock(), first.try_lock_for(BRIEF), a.try_write_for(BRIEF))),
        &|| drop((b.read(), a.try_read_for(BRIEF), b.try_read_for(BRIEF))),
        &|| drop((Upgradable::upgrade(a.upgradable_read()), last.lock())),
        &|| drop((RwLockWriteGuard::downgrade(a.write()), b.upgradable_read())),
        &|| drop((a.read(), condvar.wait_for(&mut last.lock(), BRIEF))),
        &|| drop((first.lock(), last.lock(), condvar.notify_all())),
        &|| drop((b.read(), MutexGuard::bump(&mut last.lock()))),
        &|| RwLockWriteGuard::bump(&mut b.write()),
        &|| (0..100).for_each(|_| drop(a.read())),
    ];
    on_threads(12, |index| {
        if index == 0 {
            let _stop = std::mem::DropGuard::new((), |()| is_over.store(true, Relaxed));
            let reports = std::iter::repeat_with(deadlock::report).inspect(|report| {
                assert!(report.waits.iter().all(|wait| !wait.is_deadlocked), "{report}");
                thread::sleep(BRIEF / 10);
            });
            // Only a report in which some waiter holds up another could have been wrong.
            let has_chain = |report: &deadlock::Report| {
                let mut holders = report.waits.iter().flat_map(|wait| &wait.holders);
                holders.any(|it| report.waits.iter().any(|wait| wait.thread.id() == it.thread.id()))
            };
            reports.filter(has_chain).nth(3_000);
        }
        let mut random = fastrand::Rng::with_seed(index as u64);
        while !is_over.load(Relaxed) {
            steps[random.usize(..steps.len())]();
        }
    });
}

#[test]
fn a_full_table_says_so() {
    in_own_process(|| {
        let mutexes = [const { Mutex::new(()) }; 33];
        let _held = Vec::from_iter(mutexes[1..].iter().map(Mutex::lock));
        assert!(deadlock::report().is_complete);
        drop(mutexes[0].lock());
        assert!(deadlock::report().to_string().contains("a table was full"));
    });
}
