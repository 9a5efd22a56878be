//! What the compatibility crates add to breakstep, which has its own tests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use impls::impls;
use parking_lot_012::lock_api::RawRwLock as _;
use parking_lot_012::{
    Condvar, FairMutex, Mutex, MutexGuard, Once, RawRwLock, RwLock, RwLockReadGuard,
    RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard, const_mutex, const_reentrant_mutex,
};

const SHORT: Duration = Duration::from_millis(1);

#[test]
fn every_version_is_breakstep() {
    assert_eq!(size_of_val(&parking_lot_011::const_mutex(())), 4);
    assert_eq!([size_of::<Mutex<()>>(), size_of::<parking_lot::Mutex<()>>()], [4, 4]);
    let once: parking_lot::Once = Once::new();
    assert!(!once.state().done());
}

#[test]
fn no_guard_is_send_although_every_version_is_patched() {
    assert!(
        impls!(parking_lot::MutexGuard<'static, u8>: !Send)
            && impls!(MutexGuard<'static, u8>: !Send)
    );
    assert!(impls!(parking_lot::RwLockReadGuard<'static, u8>: !Send));
}

#[test]
fn a_relock_that_finds_too_many_readers_aborts() {
    let name = thread::current().name().unwrap().to_owned();
    if std::env::var_os("BREAKSTEP_TEST_CHILD").is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let child = child
            .args(["--exact", &name, "--nocapture"])
            .env("BREAKSTEP_TEST_CHILD", "1")
            .output()
            .unwrap();
        assert!(String::from_utf8_lossy(&child.stderr).contains("read guards"));
        return assert_eq!(child.status.code(), None, "it was not ended by a signal");
    }
    let lock = RwLock::new(());
    let fill = || {
        while let Ok(guard) = catch_unwind(AssertUnwindSafe(|| lock.try_read())) {
            std::mem::forget(guard);
        }
    };
    let mut reading = Upgradable::downgrade(lock.upgradable_read());
    _ = catch_unwind(AssertUnwindSafe(|| RwLockReadGuard::unlocked(&mut reading, fill)));
}

#[test]
fn the_mutexes_exclude_and_time_out() {
    let (mutex, fair) = (Arc::new(const_mutex(0)), FairMutex::new(0));
    let (mut held, _fair) = (mutex.lock(), fair.lock());
    MutexGuard::bump(&mut held);
    assert!(mutex.try_lock_for(SHORT).is_none() && fair.try_lock_until(Instant::now()).is_none());
    MutexGuard::unlock_fair(held);
    assert!(!mutex.is_locked() && mutex.try_lock_arc().is_some());

    let reentrant = const_reentrant_mutex(());
    let _outer = reentrant.lock();
    assert!(reentrant.try_lock().is_some());
    thread::scope(|scope| _ = scope.spawn(|| assert!(reentrant.try_lock().is_none())));
}

#[test]
fn a_condvar_reports_notifications_and_timeouts() {
    let (mutex, condvar) = (Mutex::new(false), Condvar::new());
    let mut is_ready = mutex.lock();
    assert!(condvar.wait_for(&mut is_ready, SHORT).timed_out());
    assert!(condvar.wait_while_until(&mut is_ready, |it| !*it, Instant::now()).timed_out());
    thread::scope(|scope| {
        scope.spawn(|| {
            *mutex.lock() = true;
            assert_eq!(condvar.notify_all(), 1);
        });
        assert!(!condvar.wait_while_for(&mut is_ready, |it| !*it, Duration::MAX).timed_out());
    });
    assert!(*is_ready && !condvar.notify_one());
}

#[test]
fn a_reader_writer_lock_changes_mode() {
    let lock = RwLock::new(0);
    let (reading, upgradable) = (lock.read(), lock.upgradable_read());
    let upgradable = Upgradable::try_upgrade(upgradable).unwrap_err();
    let upgradable = Upgradable::try_upgrade_for(upgradable, SHORT).unwrap_err();
    assert!(lock.try_write_for(SHORT).is_none() && lock.try_upgradable_read().is_none());
    RwLockReadGuard::unlock_fair(reading);
    let mut writing = Upgradable::upgrade(upgradable);
    *writing = 1;
    assert!(lock.is_locked_exclusive() && lock.try_read_recursive_for(SHORT).is_none());
    assert_eq!(*Upgradable::downgrade(RwLockWriteGuard::downgrade_to_upgradable(writing)), 1);
    assert!(!lock.is_locked());
}

#[test]
fn only_a_recursive_read_passes_a_waiting_writer() {
    let lock = RwLock::new(0);
    thread::scope(|scope| {
        let _outer = lock.read();
        scope.spawn(|| *lock.write() = 1);
        while lock.try_read().is_some() {
            thread::yield_now();
        }
        assert_eq!((*lock.read_recursive(), *lock.try_read_recursive().unwrap()), (0, 0));
    });
    assert_eq!(lock.into_inner(), 1);
}

#[test]
fn a_raw_read_lock_can_be_released_on_another_thread() {
    let lock = RawRwLock::INIT;
    (0..100).for_each(|_| lock.lock_shared());
    // SAFETY: there are that many read locks.
    let release = || (0..100).for_each(|_| unsafe { lock.unlock_shared() });
    thread::scope(|scope| _ = scope.spawn(release));
    assert!(lock.try_lock_exclusive());
}
