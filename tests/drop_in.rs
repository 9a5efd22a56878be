//! What a program written for parking_lot 0.13 relies on.

use std::cell::Cell;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::rc::Rc;
use std::sync::Arc;

use impls::impls;

macro_rules! auto_traits {
    ($type:ty) => {
        [
            impls!($type: Send),
            impls!($type: Sync),
            impls!($type: Unpin),
            impls!($type: UnwindSafe),
            impls!($type: RefUnwindSafe),
            impls!($type: Default),
        ]
    };
}

macro_rules! assert_same_traits {
    ($($name:ident $(<$($argument:tt),*>)?),* $(,)?) => {$(
        assert_eq!(
            auto_traits!(breakstep::$name $(<$($argument),*>)?),
            auto_traits!(parking_lot::$name $(<$($argument),*>)?),
            stringify!($name $(<$($argument),*>)?),
        );
    )*};
}

#[test]
fn auto_traits_match() {
    type SendOnly = Cell<u8>;
    type Neither = Rc<u8>;
    type SyncOnly = std::sync::MutexGuard<'static, u8>;
    macro_rules! holding {
        ($($data:tt),*) => {$(assert_same_traits!(
            Mutex<$data>, MutexGuard<'static, $data>, MappedMutexGuard<'static, $data>,
            FairMutex<$data>, FairMutexGuard<'static, $data>, MappedFairMutexGuard<'static, $data>,
            ReentrantMutex<$data>, ReentrantMutexGuard<'static, $data>,
            MappedReentrantMutexGuard<'static, $data>,
            RwLock<$data>, RwLockReadGuard<'static, $data>, RwLockWriteGuard<'static, $data>,
            RwLockUpgradableReadGuard<'static, $data>, RecursiveRwLock<$data>,
            MappedRwLockReadGuard<'static, $data>, MappedRwLockWriteGuard<'static, $data>,
        );)*};
    }
    holding!(u8, SendOnly, SyncOnly, Neither);
    assert_same_traits!(
        Condvar,
        WaitTimeoutResult,
        RawMutex,
        RawFairMutex,
        RawCondvar,
        RawThreadId,
        RawRwLock,
        Once,
        OnceState
    );
    assert_eq!(impls!(breakstep::MutexGuard<'static, u8>: Send), cfg!(feature = "send_guard"));
    assert_eq!(auto_traits!(breakstep::Backoff), auto_traits!(crossbeam_utils::Backoff));
}

#[test]
fn the_locks_are_small() {
    assert_eq!(size_of::<breakstep::Mutex<()>>(), 4);
    assert_eq!(size_of::<breakstep::Mutex<u32>>(), 8);
    assert_eq!(size_of::<breakstep::RwLock<()>>(), 16);
    assert_eq!(size_of::<breakstep::Condvar>(), 1);
    assert_eq!(size_of::<breakstep::MutexGuard<u32>>(), size_of::<usize>());
}

/// The same program, compiled against each crate.
macro_rules! program {
    ($($krate:ident),*) => {$(
        #[test]
        fn $krate() {
            use $krate::lock_api::RawMutex as _;
            use $krate::{ArcMutexGuard, MappedMutexGuard, Mutex, MutexGuard, Once, RawMutex, RwLock};

            static PAIR: Mutex<(u8, u8)> = Mutex::new((1, 2));
            let second: MappedMutexGuard<u8> = MutexGuard::map(PAIR.lock(), |pair| &mut pair.1);
            assert_eq!((*second, format!("{PAIR:?}")), (2, "Mutex { data: <locked> }".into()));

            let shared: Arc<Mutex<[u8]>> = Arc::new(Mutex::new([3, 4]));
            let owned: ArcMutexGuard<RawMutex, [u8]> = shared.lock_arc();
            assert!(shared.is_locked() && *owned == [3, 4]);

            let parsed: Mutex<u8> = serde_json::from_str("5").unwrap();
            assert_eq!(serde_json::to_string(&parsed).unwrap(), "5");

            let raw = RawMutex::INIT;
            let guard = raw.lock();
            assert!(raw.try_lock().is_none());
            // SAFETY: it was locked above.
            unsafe { raw.unlock(guard) };

            let table = RwLock::new(0);
            Once::new().call_once(|| *table.write() += 6);
            assert_eq!(*table.read(), 6);

            let table = Arc::new(RwLock::new((7, 8)));
            let owned = table.upgradable_read_arc();
            let first = $krate::RwLockReadGuard::map(table.read(), |pair| &pair.0);
            assert_eq!((*first, owned.1, table.try_write_arc().is_none()), (7, 8, true));
        }
    )*};
}

mod a_program_runs_on {
    use super::*;
    program!(breakstep, parking_lot);
}
