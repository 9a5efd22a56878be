//! The same programs, on `std::sync` and on `breakstep::sync`.

macro_rules! programs {
    ($($name:ident: $sync:path),*) => {$(mod $name {
        use std::cell::Cell;
        use std::mem::DropGuard;
        use std::panic::{RefUnwindSafe, UnwindSafe, catch_unwind, resume_unwind};
        use std::rc::Rc;
        use std::thread;
        use std::time::{Duration, Instant};

        use impls::impls;
        use sync::{Arc, Condvar, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
        use $sync as sync;

        const SHORT: Duration = Duration::from_millis(2);

        fn panic_holding<Guard>(lock: impl FnOnce() -> Guard + UnwindSafe) {
            let panics = || {
                let _guard = lock();
                resume_unwind(Box::new(()))
            };
            assert!(catch_unwind(panics).is_err());
        }

        #[test]
        fn threads_exclude_each_other() {
            static COUNT: Mutex<u32> = Mutex::new(0);
            static PAIR: RwLock<(u32, u32)> = RwLock::new((0, 0));
            let step = |_| {
                *COUNT.lock().unwrap() += 1;
                let mut pair = PAIR.write().unwrap();
                *pair = (pair.0 + 1, pair.1 + 1);
                let (written, reading) = (*pair, RwLockWriteGuard::downgrade(pair));
                assert_eq!(*reading, written);
            };
            thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..500).for_each(step))));
            assert_eq!((*COUNT.lock().unwrap(), *PAIR.read().unwrap()), (2_000, (2_000, 2_000)));
        }

        #[test]
        fn a_try_fails_with_the_error_of_std() {
            use std::sync::TryLockError::WouldBlock;
            let (mutex, lock) = (Mutex::from(1), RwLock::from(2));
            let (_held, reading) = (mutex.try_lock().unwrap(), lock.try_read().unwrap());
            assert!(matches!(mutex.try_lock(), Err(WouldBlock)));
            assert!(matches!(lock.try_write(), Err(WouldBlock)) && lock.try_read().is_ok());
            drop(reading);
            let _writing = lock.try_write().unwrap();
            assert!(matches!(lock.try_read(), Err(WouldBlock)));
        }

        #[test]
        fn a_panic_poisons_a_mutex_and_the_data_is_in_each_error() {
            use std::sync::TryLockError::Poisoned;
            let mut mutex = Mutex::new(7);
            panic_holding(|| mutex.lock());
            assert!(mutex.is_poisoned() && matches!(mutex.try_lock(), Err(Poisoned(_))));
            assert_eq!(*mutex.lock().unwrap_err().into_inner(), 7);
            assert_eq!(*mutex.get_mut().unwrap_err().into_inner(), 7);
            mutex.clear_poison();
            assert!(mutex.lock().is_ok() && mutex.get_mut().is_ok());
            panic_holding(|| mutex.try_lock());
            assert_eq!(mutex.into_inner().unwrap_err().into_inner(), 7);
        }

        #[test]
        fn only_a_writer_poisons_a_reader_writer_lock() {
            use std::sync::TryLockError::Poisoned;
            let lock = RwLock::new(7);
            panic_holding(|| lock.read());
            panic_holding(|| RwLockWriteGuard::downgrade(lock.write().unwrap()));
            panic_holding(|| DropGuard::new(lock.write().unwrap(), |it| drop(RwLockWriteGuard::downgrade(it))));
            assert!(!lock.is_poisoned());
            panic_holding(|| lock.write());
            assert!(lock.read().is_err() && lock.write().is_err());
            assert!(matches!(lock.try_read(), Err(Poisoned(_))));
            assert!(matches!(lock.try_write(), Err(Poisoned(_))));
            lock.clear_poison();
            assert_eq!(lock.into_inner().unwrap(), 7);
        }

        #[test]
        fn a_lock_that_is_taken_during_a_panic_is_not_poisoned() {
            let (mutex, lock) = (Mutex::new(0), RwLock::new(0));
            panic_holding(|| DropGuard::new((), |()| *mutex.lock().unwrap() += 1));
            panic_holding(|| DropGuard::new((), |()| *lock.write().unwrap() += 1));
            assert_eq!((mutex.into_inner().unwrap(), lock.into_inner().unwrap()), (1, 1));
        }

        #[test]
        fn each_wait_ends_at_a_notification_and_reports_poison() {
            type Wait = fn(&Condvar, MutexGuard<'_, bool>) -> bool;
            let waits: [Wait; 3] = [
                |on, guard| on.wait_while(guard, |is_set| !*is_set).is_err(),
                |on, guard| on.wait_timeout_while(guard, Duration::MAX, |is_set| !*is_set).is_err(),
                |on, guard| on.wait_timeout_while(guard, SHORT * 100_000, |is_set| !*is_set).is_err(),
            ];
            for (wait, poisons) in itertools::iproduct!(waits, [false, true]) {
                let (flag, changed) = (Mutex::new(false), Condvar::new());
                let set = || {
                    let mut is_set = flag.lock().unwrap();
                    *is_set = true;
                    if poisons { changed.notify_all() } else { changed.notify_one() }
                    is_set
                };
                thread::scope(|scope| {
                    let guard = flag.lock().unwrap();
                    scope.spawn(|| if poisons { panic_holding(set) } else { drop(set()) });
                    assert_eq!(wait(&changed, guard), poisons);
                });
            }
        }

        #[test]
        #[allow(deprecated, reason = "it is stable all the same")]
        fn a_timed_wait_times_out_only_if_its_condition_still_holds() {
            let (mutex, condvar, start) = (Mutex::new(0), Condvar::default(), Instant::now());
            let (guard, result) = condvar.wait_timeout(mutex.lock().unwrap(), SHORT).unwrap();
            assert!(result.timed_out() && start.elapsed() >= SHORT);
            let (guard, was_notified) = condvar.wait_timeout_ms(guard, 1).unwrap();
            let (guard, result) = condvar.wait_timeout_while(guard, SHORT, |_| true).unwrap();
            assert!(result.timed_out() && !was_notified);
            let (_guard, result) = condvar.wait_timeout_while(guard, Duration::ZERO, |_| false).unwrap();
            assert!(!result.timed_out());
        }

        #[test]
        fn they_print_alike() {
            let (mutex, lock) = (Mutex::<u8>::default(), RwLock::<u8>::default());
            assert_eq!(format!("{mutex:?}"), "Mutex { data: 0, poisoned: false, .. }");
            let (held, writing) = (mutex.lock().unwrap(), lock.write().unwrap());
            assert_eq!(format!("{held:?} {writing:>2}"), "0  0");
            assert_eq!(format!("{lock:?}"), "RwLock { data: <locked>, poisoned: false, .. }");
            assert_eq!(format!("{:?}", Condvar::new()), "Condvar { .. }");
        }

        #[test]
        fn data_may_be_unsized_and_a_read_guard_is_covariant() {
            fn shorten<'a>(guard: RwLockReadGuard<'a, &'static str>) -> RwLockReadGuard<'a, &'a str> {
                guard
            }
            let mutex: Arc<Mutex<[u8]>> = Arc::new(Mutex::new([1, 2]));
            let lock: Box<RwLock<dyn ToString>> = Box::new(RwLock::new(3));
            assert_eq!((mutex.lock().unwrap().len(), lock.read().unwrap().to_string()), (2, "3".into()));
            assert_eq!(*shorten(RwLock::new("text").read().unwrap()), "text");
        }

        /// For data that is `Send` and `Sync`, only one of those, and neither, and is not unwind safe.
        pub(super) fn auto_traits() -> Vec<[bool; 5]> {
            type OnlySync = std::sync::MutexGuard<'static, u8>;
            super::auto_traits!(u8, Cell<u8>, OnlySync, Rc<u8>, &'static mut u8, std::marker::PhantomPinned)
        }
    })*};
}

macro_rules! auto_traits {
    (@of $($type:ty),*) => {[$([
        impls!($type: Send),
        impls!($type: Sync),
        impls!($type: Unpin),
        impls!($type: UnwindSafe),
        impls!($type: RefUnwindSafe),
    ]),*]};
    ($($data:ty),*) => {[$(super::auto_traits!(@of
        Mutex<$data>, RwLock<$data>, Condvar, MutexGuard<'static, $data>,
        RwLockReadGuard<'static, $data>, RwLockWriteGuard<'static, $data>
    )),*].concat()};
}

use auto_traits;

programs!(on_std: std::sync, on_breakstep: breakstep::sync);

#[test]
fn the_auto_traits_are_the_same() {
    assert_eq!(on_breakstep::auto_traits(), on_std::auto_traits());
}
