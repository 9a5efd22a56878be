//! Every operation at random, with a watchdog.

#[macro_use]
mod common;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use breakstep::cas::{self, Arbiter};
use breakstep::tuned::{Adaptive, Barging, Condvar, Fifo, Mutex, MutexGuard, Policy};
use breakstep::{RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};
use common::*;
use fastrand::Rng;

for_each_policy!(every_operation_mixes, timeouts_that_race_with_unlocks_strand_nobody);

fn every_operation_mixes<P: Policy>() {
    for threads in [2, 5, 48] {
        assert!(mix::<P>(threads, Duration::from_millis(150), 1) > 0);
    }
}

fn timeouts_that_race_with_unlocks_strand_nobody<P: Policy>() {
    let (mutex, end) = (Mutex::<_, P>::new(0), Instant::now() + Duration::from_secs(2));
    let counts = on_threads(12, |thread| {
        let (mut rng, mut count) = (Rng::with_seed(thread as u64), 0);
        while Instant::now() < end {
            let timeout = if thread < 2 { FOREVER } else { Duration::from_micros(rng.u64(..150)) };
            let Some(mut held) = mutex.try_lock_for(timeout) else {
                assert!(thread >= 2, "a patient waiter was stranded");
                continue;
            };
            (*held, count) = (*held + 1, count + 1);
            breakstep::Backoff::fixed(Duration::from_micros(rng.u64(..30))).spin();
            if rng.bool() {
                MutexGuard::unlock_fair(held);
            }
        }
        count
    });
    assert_eq!(*mutex.try_lock().expect("the lock is free"), counts.iter().sum::<u64>());
}

/// `BREAKSTEP_SOAK=10m cargo test --release --test stress -- --ignored --nocapture`
#[test]
#[ignore = "runs for as long as BREAKSTEP_SOAK says, or else a minute"]
fn soak() {
    let length = std::env::var("BREAKSTEP_SOAK").map_or(Duration::from_secs(60), |length| {
        length
            .trim()
            .parse()
            .map(Duration::from_secs)
            .or_else(|_| humantime::parse_duration(&length))
            .unwrap_or_else(|error| panic!("BREAKSTEP_SOAK={length} is not a duration: {error}"))
    });
    let mixes = [mix::<Adaptive>, mix::<Tiny>, mix::<Fifo>, mix::<Barging>];
    let (start, mut operations) = (Instant::now(), 0);
    for seed in (0..).take_while(|_| start.elapsed() < length) {
        let mut rng = Rng::with_seed(seed);
        let most = 2 << rng.u32(..10);
        let threads = if rng.bool() { most } else { rng.usize(2..=most) };
        operations += mixes[seed as usize % mixes.len()](threads, Duration::from_secs(1), seed);
    }
    println!("{operations} operations in {:.0?}", start.elapsed());
}

struct Shared<P: Policy> {
    monitors: [(Mutex<u64, P>, Condvar<P>); 3],
    reentrant: breakstep::ReentrantMutex<std::cell::Cell<u64>>,
    /// Two counts, which a reader must find equal.
    rwlock: RwLock<[u64; 2]>,
    arbiter: Arbiter,
    word: AtomicU64,
    /// Notifications sent, less those received.
    in_flight: AtomicU64,
    is_over: AtomicBool,
}

impl<P: Policy> Shared<P> {
    /// Does one thing at random. Returns whether it added one to some counter.
    fn step(&self, rng: &mut Rng) -> bool {
        let (mutex, condvar) = &self.monitors[rng.usize(..3).min(rng.usize(..3))];
        let timeout = Duration::from_nanos(1 << rng.u32(..21));
        let held = match rng.u32(..32) {
            0 => mutex.try_lock(),
            1..=3 => mutex.try_lock_for(timeout),
            4 => mutex.try_lock_until(Instant::now() + timeout),
            5..=7 => {
                let sent =
                    if rng.bool() { condvar.notify_all() } else { condvar.notify_one().into() };
                self.in_flight.fetch_add(sent as u64, Relaxed);
                None
            }
            8 => return cas::update(&self.word, Relaxed, Relaxed, |count| count + 1) < u64::MAX,
            9 => {
                let mut losses = 0..rng.u32(..12);
                self.arbiter
                    .run(|| losses.next().is_none().then(|| self.word.fetch_add(1, Relaxed)));
                return true;
            }
            10 => {
                let outer = self.reentrant.lock();
                self.reentrant.lock().set(outer.get() + 1);
                return true;
            }
            11..=16 => return self.read_or_write(rng, timeout),
            _ => Some(mutex.lock()),
        };
        let Some(mut held) = held else { return false };
        let was_notified = match rng.u32(..64) {
            0 | 1 => !condvar.wait_for(&mut held, timeout).timed_out(),
            2 if !self.is_over.load(Relaxed) => {
                condvar.wait(&mut held);
                true
            }
            3 => {
                MutexGuard::bump(&mut held);
                false
            }
            _ => false,
        };
        self.in_flight.fetch_sub(was_notified.into(), Relaxed);
        let seen = *held;
        if rng.u32(..256) == 0 {
            thread::yield_now();
        }
        *held = seen + 1;
        if rng.u32(..16) == 0 {
            MutexGuard::unlock_fair(held);
        }
        true
    }

    /// Returns whether it wrote.
    fn read_or_write(&self, rng: &mut Rng, timeout: Duration) -> bool {
        // Enough reads in a row to take slots.
        for _ in 0..rng.u32(..40) {
            let reading = match rng.u32(..32) {
                0 => self.rwlock.try_read(),
                1 => self.rwlock.try_read_for(timeout),
                _ => Some(self.rwlock.read()),
            };
            let Some(mut counts) = reading else { continue };
            match rng.u32(..1_024) {
                0 => thread::yield_now(),
                1 => RwLockReadGuard::bump(&mut counts),
                _ => assert_eq!(counts[0], counts[1]),
            }
        }
        let writing = match rng.u32(..8) {
            0 => self.rwlock.try_write(),
            1 => self.rwlock.try_write_for(timeout),
            2 => Some(RwLockUpgradableReadGuard::upgrade(self.rwlock.upgradable_read())),
            3 => self.rwlock.try_upgradable_read_for(timeout).and_then(|upgradable| {
                RwLockUpgradableReadGuard::try_upgrade_for(upgradable, timeout).ok()
            }),
            _ => Some(self.rwlock.write()),
        };
        let Some(mut counts) = writing else { return false };
        counts[0] += 1;
        if rng.u32(..256) == 0 {
            thread::yield_now();
        }
        counts[1] += 1;
        let written = *counts;
        match rng.u32(..8) {
            0 => RwLockWriteGuard::unlock_fair(counts),
            1 => assert_eq!(*RwLockWriteGuard::downgrade(counts), written),
            2 => assert_eq!(*RwLockWriteGuard::downgrade_to_upgradable(counts), written),
            _ => {}
        }
        true
    }

    fn notify_everyone(&self) {
        for (mutex, condvar) in &self.monitors {
            let _held = mutex.lock();
            self.in_flight.fetch_add(condvar.notify_all() as u64, Relaxed);
        }
    }
}

/// Returns how many operations were done.
fn mix<P: Policy>(threads: usize, length: Duration, seed: u64) -> u64 {
    let shared = Shared::<P> {
        monitors: Default::default(),
        reentrant: Default::default(),
        rwlock: Default::default(),
        arbiter: Arbiter::new(),
        word: AtomicU64::new(0),
        in_flight: AtomicU64::new(0),
        is_over: AtomicBool::new(false),
    };
    let (finished, watchdog) = std::sync::mpsc::channel::<()>();
    thread::spawn(move || {
        if watchdog.recv_timeout(length + FOREVER)
            == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
        {
            eprintln!("stuck: {} with {threads} threads, seed {seed}", std::any::type_name::<P>());
            std::process::abort();
        }
    });
    let counts = on_threads(threads + 1, |thread| {
        let (mut rng, mut counts) = (Rng::with_seed(seed << 16 | thread as u64), [0, 0]);
        let start = Instant::now();
        // The extra thread keeps the others from all waiting at once, and ends the run.
        while thread == threads && !shared.is_over.load(Relaxed) {
            thread::sleep(Duration::from_millis(1));
            shared.is_over.store(start.elapsed() >= length, Relaxed);
            shared.notify_everyone();
        }
        while counts[0] == 0 || !shared.is_over.load(Relaxed) {
            counts = [counts[0] + 1, counts[1] + u64::from(shared.step(&mut rng))];
        }
        counts
    });
    drop(finished);
    let [operations, added] = [0, 1].map(|index| counts.iter().map(|count| count[index]).sum());
    let locked: u64 = shared.monitors.iter().map(|(mutex, _)| *mutex.try_lock().unwrap()).sum();
    let written = shared.rwlock.try_write().expect("the lock is free")[1];
    assert_eq!(locked + written + shared.word.into_inner() + shared.reentrant.lock().get(), added);
    assert_eq!(shared.in_flight.into_inner(), 0, "a notification was lost or made up");
    operations
}
