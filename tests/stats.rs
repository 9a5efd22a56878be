//! What `stats` records. The tests share its table, so each looks only at its own lines.

mod common;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use breakstep::cas::Arbiter;
use breakstep::combine::Combiner;
use breakstep::stats::{self, Kind, Site};
use breakstep::{
    FairMutex, Mutex, RwLock, RwLockUpgradableReadGuard as Upgradable, future, ordered,
};
use common::*;

const BRIEF: Duration = Duration::from_millis(2);

/// Keeps `reset` apart from the other tests.
static TABLE: std::sync::RwLock<()> = std::sync::RwLock::new(());

fn site_at(line: u32) -> Option<Site> {
    let is_here =
        |site: &Site| site.location.is_some_and(|at| (at.file(), at.line()) == (file!(), line));
    stats::snapshot().sites.into_iter().find(is_here)
}

/// Evaluates `$call`, and returns what is recorded for its line.
macro_rules! recorded {
    ($call:expr) => {{
        drop(Box::new($call));
        site_at(line!())
    }};
}

/// Has another thread make `$call` while `$guard` is held, and asserts that it waited once.
macro_rules! assert_waits {
    ($kind:ident, $guard:expr, $call:expr) => {{
        // The guard may go before the other thread has come, and then this tries again.
        let site = std::iter::repeat_with(|| {
            let guard = $guard;
            std::thread::scope(|scope| {
                let waiter = scope.spawn(|| recorded!($call));
                std::thread::sleep(BRIEF);
                drop(guard);
                waiter.join().unwrap()
            })
        });
        let site = site.take(1_000).flatten().next().expect("no wait was recorded at this line");
        assert_eq!((site.kind, site.waits, site.total), (Kind::$kind, 1, site.worst));
    }};
}

#[test]
fn a_call_that_does_not_wait_is_not_recorded() {
    let (mutex, lock, task_lock) = (Mutex::new(()), RwLock::new(()), future::Mutex::new(()));
    assert_eq!(recorded!((mutex.lock(), mutex.try_lock())), None);
    for _ in 0..100 {
        assert_eq!(recorded!((lock.read(), lock.read(), lock.try_write())), None);
    }
    assert_eq!(recorded!(lock.write()), None);
    assert_eq!(recorded!(task_lock.blocking_lock()), None);
    assert_eq!(recorded!(Arbiter::new().run(|| Some(()))), None);
}

#[test]
fn each_way_to_wait_is_recorded_at_the_line_that_called_it() {
    let _table = TABLE.read();
    let (mutex, lock) = (Arc::new(Mutex::new(())), RwLock::new(()));
    assert_waits!(Mutex, mutex.lock(), mutex.lock());
    assert_waits!(Mutex, mutex.lock(), mutex.lock_arc());
    assert_waits!(Mutex, mutex.lock(), mutex.try_lock_for(FOREVER));
    let fair = FairMutex::new(());
    assert_waits!(Mutex, fair.lock(), fair.lock());
    assert_waits!(Read, lock.write(), lock.read());
    assert_waits!(Read, lock.write(), lock.try_read_for(FOREVER));
    assert_waits!(Write, lock.read(), lock.write());
    assert_waits!(Write, lock.write(), lock.try_write_for(FOREVER));
    assert_waits!(Write, lock.write(), lock.upgradable_read());
    assert_waits!(Write, lock.read(), Upgradable::upgrade(lock.upgradable_read()));
    let (mutex, lock) = (Arc::new(future::Mutex::new(())), future::RwLock::new(()));
    assert_waits!(Async, mutex.blocking_lock(), smol::block_on(mutex.lock()));
    assert_waits!(Async, mutex.blocking_lock(), mutex.clone().blocking_lock_owned());
    assert_waits!(Async, lock.blocking_read(), smol::block_on(lock.write()));
    let permits = future::Semaphore::new(1);
    assert_waits!(Async, permits.try_acquire(), smol::block_on(permits.acquire()));
}

#[test]
fn a_combiner_and_a_transaction_are_recorded() {
    let _table = TABLE.read();
    let (combiner, account) = (Combiner::new(()), ordered::Mutex::<()>::new(()));
    let hold = || std::thread::sleep(BRIEF);
    let (apply, applied_at) = (|| combiner.apply(|()| hold()), line!());
    let (run, run_at) = (|| ordered::run(|it| it.lock(&account).map(|_| hold())), line!());
    on_threads(4, |_| {
        while site_at(applied_at).is_none() {
            apply();
        }
        while site_at(run_at).is_none() {
            run().unwrap();
        }
    });
    assert_eq!([applied_at, run_at].map(|line| site_at(line).unwrap().kind), [Kind::Mutex; 2]);
}

#[test]
fn waits_are_counted_and_timed_and_sorted_by_time_lost() {
    let _table = TABLE.read();
    let mutex = future::Mutex::new(());
    let _held = mutex.try_lock().unwrap();
    let wait_for = |time| {
        let (mut wait, line) = (Box::pin(mutex.lock()), line!());
        assert!(wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        std::thread::sleep(time);
        line
    };
    let [.., line] = [BRIEF, BRIEF * 3, BRIEF].map(wait_for);
    let Site { waits, total, worst, location, .. } = site_at(line).unwrap();
    assert!(waits == 3 && worst >= BRIEF * 3 && total >= worst + BRIEF * 2);
    let mutex = Mutex::new(());
    let site = recorded!((mutex.lock(), mutex.try_lock_for(Duration::ZERO))).unwrap();
    assert_eq!((site.waits, site.tickets), (1, 0));

    let snapshot = stats::snapshot();
    assert!(snapshot.sites.is_sorted_by(|a, b| a.total >= b.total));
    let table = snapshot.to_string();
    let row = table.lines().find(|row| row.ends_with(&location.unwrap().to_string())).unwrap();
    assert_eq!(row.split_whitespace().nth(3), Some("3"));
}

#[test]
fn a_ticket_is_counted_once_for_its_wait() {
    let _table = TABLE.read();
    let mutex = Mutex::new(());
    let guard = mutex.lock();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| recorded!(mutex.lock()));
        // SAFETY: it is only printed.
        eventually(|| only_number(&format!("{:?}", unsafe { mutex.raw() })) == 1);
        drop(guard);
        assert_eq!(waiter.join().unwrap().unwrap().tickets, 1);
    });

    let mutex = future::Mutex::new(());
    let _held = mutex.try_lock().unwrap();
    let (mut wait, line) = (Box::pin(mutex.lock()), line!());
    for _ in 0..3 {
        assert!(wait.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    drop(wait);
    assert_eq!(site_at(line).map(|site| (site.waits, site.tickets)), Some((1, 1)));

    let (arbiter, word) = (Arbiter::new(), AtomicU64::new(0));
    for (losses, tickets) in [(2, 0), (9, 1)] {
        let mut losses = 0..losses;
        let spoil = |seen| losses.next().map_or(seen, |_| word.fetch_add(1, Relaxed));
        let site = recorded!(arbiter.update(&word, Relaxed, Relaxed, spoil)).unwrap();
        assert_eq!((site.kind, site.waits, site.tickets), (Kind::Arbiter, tickets + 1, tickets));
    }
}

#[test]
fn a_wait_that_is_going_on_has_its_time_and_its_share() {
    let _table = TABLE.read();
    let mutex = Mutex::new(());
    let guard = mutex.lock();
    std::thread::scope(|scope| {
        let (waiter, line) = (scope.spawn(|| drop(mutex.lock())), line!());
        eventually(|| site_at(line).is_some_and(|it| it.waiting == 1 && it.worst > BRIEF * 5));
        let (site, snapshot) = (site_at(line).unwrap(), stats::snapshot());
        assert!(site.total >= site.worst && site.total <= snapshot.elapsed);
        assert!((f64::MIN_POSITIVE..=1.0).contains(&snapshot.share(&site)));
        drop(guard);
        waiter.join().unwrap();
        let ended = site_at(line).unwrap();
        assert!((ended.waits, ended.waiting) == (1, 0) && ended.total > BRIEF * 5);
    });
}

#[test]
fn waits_on_a_condvar_are_listed_apart() {
    let _table = TABLE.read();
    let (mutex, condvar) = (breakstep::sync::Mutex::new(()), breakstep::sync::Condvar::new());
    assert_eq!(recorded!(condvar.wait_timeout(mutex.lock().unwrap(), BRIEF)), None);
    let [site] = &stats::snapshot().condvar_sites[..] else { panic!("there is not one site") };
    assert_eq!((site.kind, site.waits, site.location.unwrap().file()), (Kind::Condvar, 1, file!()));
}

#[test]
fn a_reset_forgets_every_wait() {
    let _table = TABLE.write();
    let mutex = Mutex::new(());
    assert!(recorded!((mutex.lock(), mutex.try_lock_for(BRIEF))).is_some());
    stats::reset();
    assert_eq!(stats::snapshot().sites, []);
}
