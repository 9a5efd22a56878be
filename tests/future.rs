//! The async locks, polled by hand and on three executors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use breakstep::future::*;
use breakstep::tuned::{Fifo, Policy};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use impls::impls;
use smol::future::yield_now;
use waker_fn::waker_fn;

struct Twice;

impl Policy for Twice {
    const OVERTAKES: Option<u16> = Some(2);
}

fn poll_with<F: Future + ?Sized>(future: &mut Pin<Box<F>>, waker: &Waker) -> Poll<F::Output> {
    future.as_mut().poll(&mut Context::from_waker(waker))
}

fn poll<F: Future + ?Sized>(future: &mut Pin<Box<F>>) -> Option<F::Output> {
    let Poll::Ready(output) = poll_with(future, Waker::noop()) else { return None };
    Some(output)
}

fn queued_with<F: Future>(future: F, waker: &Waker) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(poll_with(&mut future, waker).is_pending());
    future
}

fn queued<F: Future>(future: F) -> Pin<Box<F>> {
    queued_with(future, Waker::noop())
}

/// A mutex that has served a waiter, so that the next can be overtaken.
fn used<P: Policy>() -> Mutex<()> {
    let mutex = Mutex::with_policy::<P>(());
    let (guard, mut waiter) = (mutex.try_lock(), queued(mutex.lock()));
    drop(guard);
    assert!(mutex.try_lock().is_err() && poll(&mut waiter).is_some());
    drop(waiter);
    mutex
}

/// A waker, and how often it has been called.
fn counting_waker() -> (Waker, impl Fn() -> usize) {
    let wakes = Arc::new(AtomicUsize::new(0));
    let counted = wakes.clone();
    (waker_fn(move || _ = wakes.fetch_add(1, SeqCst)), move || counted.load(SeqCst))
}

#[derive(Default)]
struct Shared {
    mutex: Mutex<usize>,
    pair: RwLock<(usize, usize)>,
    out: AtomicUsize,
    /// Tokens that tasks take and give back, with the condition variable for them.
    taken: (Mutex<usize>, Condvar),
}

const TASKS: usize = 50;
const ROUNDS: usize = 200;
const PERMITS: usize = 5;

async fn upgrade(lock: &RwLock<(usize, usize)>) -> RwLockWriteGuard<'_, (usize, usize)> {
    let reading = lock.upgradable_read().await;
    let (seen, writing) = (*reading, RwLockUpgradableReadGuard::upgrade(reading).await);
    assert_eq!(seen, *writing, "a writer came in between");
    writing
}

/// Uses each lock, awaits under some guards, and abandons some waits.
async fn contend(shared: Arc<Shared>, semaphore: Arc<Semaphore>, task: usize) {
    let mut rng = fastrand::Rng::with_seed(task as u64);
    for _ in 0..ROUNDS {
        let awaits = rng.u8(..4) == 0;
        let pause = async || {
            if awaits {
                yield_now().await;
            }
        };
        smol::future::or(async { drop(shared.mutex.lock().await) }, pause()).await;
        smol::future::or(async { drop(shared.pair.write().await) }, pause()).await;
        smol::future::or(async { drop(semaphore.acquire_many(3).await) }, pause()).await;
        {
            let mut count = shared.mutex.lock().await;
            let seen = *count;
            pause().await;
            *count = seen + 1;
        }
        {
            let mut pair = shared.pair.write().await;
            pair.0 += 1;
            pause().await;
            pair.1 += 1;
        }
        {
            let pair = shared.pair.read().await;
            let first = pair.0;
            pause().await;
            assert_eq!(first, pair.1);
        }
        smol::future::or(async { drop(upgrade(&shared.pair).await) }, pause()).await;
        {
            let mut pair = upgrade(&shared.pair).await;
            pair.0 += 1;
            pause().await;
            pair.1 += 1;
        }
        {
            let (taken, returned) = &shared.taken;
            let wait = async || returned.wait_while(taken.lock().await, |it| *it == 2).await;
            // It takes no token, so it passes on any notification that it has used.
            smol::future::or(async { _ = (wait().await, returned.notify_one()) }, pause()).await;
            *wait().await += 1;
            pause().await;
            *taken.lock().await -= 1;
            returned.notify_one();
        }
        if task == 0 {
            semaphore.shrink(2);
            pause().await;
            semaphore.add_permits(2);
        }
        let wanted = rng.usize(1..=PERMITS);
        let _permit = semaphore.clone().acquire_many_owned(wanted as u32).await.unwrap();
        assert!(shared.out.fetch_add(wanted, SeqCst) + wanted <= PERMITS);
        pause().await;
        shared.out.fetch_sub(wanted, SeqCst);
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Has `run` complete a crowd of tasks, while a thread uses the same locks.
fn crowd(run: impl FnOnce(Vec<Task>)) {
    let (shared, semaphore) = (Arc::new(Shared::default()), Arc::new(Semaphore::new(PERMITS)));
    let task = |task| Box::pin(contend(shared.clone(), semaphore.clone(), task)) as Task;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..ROUNDS {
                *shared.mutex.blocking_lock() += 1;
                assert!(Some(*shared.pair.blocking_read()).is_some_and(|(a, b)| a == b));
                drop(semaphore.blocking_acquire_many(2).unwrap());
            }
        });
        run((0..TASKS).map(task).collect());
    });
    assert_eq!(*shared.mutex.try_lock().unwrap(), (TASKS + 1) * ROUNDS);
    assert_eq!(*shared.pair.try_write().unwrap(), (2 * TASKS * ROUNDS, 2 * TASKS * ROUNDS));
    assert_eq!(semaphore.available_permits(), PERMITS);
}

fn on_tokio(builder: &mut tokio::runtime::Builder) {
    let runtime = builder.build().unwrap();
    crowd(|tasks| {
        let tasks = tasks.into_iter().map(|task| runtime.spawn(task));
        runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
    });
}

#[test]
fn a_crowd_on_tokio_with_one_thread() {
    on_tokio(&mut tokio::runtime::Builder::new_current_thread());
}

#[test]
fn a_crowd_on_tokio_with_several_threads() {
    on_tokio(tokio::runtime::Builder::new_multi_thread().worker_threads(4));
}

#[test]
fn a_crowd_on_smol() {
    crowd(|tasks| {
        _ = smol::block_on(futures::future::join_all(tasks.into_iter().map(smol::spawn)))
    });
}

#[tokio::test(start_paused = true)]
async fn a_task_that_never_yields_cannot_starve_another() {
    let mutex = Arc::new(Mutex::new(false));
    let (guard, theirs) = (mutex.lock().await, mutex.clone());
    tokio::spawn(async move { *theirs.lock().await = true });
    tokio::time::sleep(Duration::from_secs(1)).await;
    drop(guard);
    let mut overtakes = 0;
    while !*mutex.lock().await {
        overtakes += 1;
        assert!(overtakes <= 32_768);
    }
}

#[test]
fn a_future_that_is_never_polled_has_no_effect() {
    let mutex = Mutex::with_policy::<Fifo>(());
    let _unpolled = mutex.lock();
    assert!(mutex.try_lock().is_ok());
}

#[test]
fn the_policy_bounds_overtaking() {
    for (mutex, bound) in [(used::<Twice>(), 2), (used::<Fifo>(), 0)] {
        let guard = mutex.try_lock().unwrap();
        let mut waiters = [queued(mutex.lock()), queued(mutex.lock())];
        drop(guard);
        for waiter in &mut waiters {
            assert_eq!((0..9).take_while(|_| mutex.try_lock().is_ok()).count(), bound);
            assert!(poll(waiter).is_some());
        }
    }
}

#[test]
fn the_next_waiter_goes_on_whenever_the_first_is_dropped() {
    // While it is queued, once it is woken, and once the lock is reserved for it.
    for overtakes in [None, Some(0), Some(2)] {
        let (mutex, (waker, wakes)) = (used::<Twice>(), counting_waker());
        let mut guard = mutex.try_lock().ok();
        let (first, mut second) = (queued(mutex.lock()), queued_with(mutex.lock(), &waker));
        guard.take_if(|_| overtakes.is_some());
        (0..overtakes.unwrap_or(0)).for_each(|_| drop(mutex.try_lock().unwrap()));
        assert_eq!(wakes(), 0);
        drop((first, guard));
        assert_eq!(wakes(), 1);
        assert!(poll(&mut second).is_some());
    }
}

#[test]
fn the_latest_waker_is_used() {
    let (semaphore, (old, old_wakes), (new, new_wakes)) =
        (Semaphore::new(0), counting_waker(), counting_waker());
    let mut waiter = queued_with(semaphore.acquire(), &old);
    assert!(poll_with(&mut waiter, &new).is_pending());
    semaphore.add_permits(1);
    assert_eq!((old_wakes(), new_wakes()), (0, 1));
}

#[test]
fn a_leaked_future_does_not_hold_up_a_new_lock_at_its_address() {
    let mut mutex = Mutex::with_policy::<Fifo>(());
    for _ in 0..3 {
        let guard = mutex.try_lock().unwrap();
        let mut waiter = queued(mutex.lock());
        drop(guard);
        let guard = poll(&mut waiter).unwrap();
        std::mem::forget((queued(mutex.lock()), guard, waiter));
        mutex = Mutex::with_policy::<Fifo>(());
    }
}

#[test]
fn a_semaphore_that_is_moved_inherits_no_leaked_future_of_another() {
    let mut semaphores = Vec::from([0, 1].map(Semaphore::with_policy::<Fifo>));
    std::mem::forget([
        queued(semaphores[0].acquire_many(99)),
        queued(semaphores[1].acquire_many(2)),
    ]);
    semaphores.remove(0);
    semaphores[0].add_permits(2);
    assert_eq!(semaphores[0].available_permits(), 3);
    assert!(semaphores[0].try_acquire_many(3).is_ok());
}

#[test]
fn a_woken_future_that_is_kept_aside_holds_only_what_it_asked_for() {
    let semaphore = Semaphore::new(0);
    let (aside, mut behind) = (queued(semaphore.acquire_many(2)), queued(semaphore.acquire()));
    (0..3).for_each(|_| semaphore.add_permits(1));
    assert!(poll(&mut behind).is_some());
    assert!((0..100_000).all(|_| semaphore.try_acquire().is_ok()));
    drop(aside);
    assert_eq!(semaphore.available_permits(), 3);
}

#[test]
fn a_waker_may_use_the_lock_drop_a_waiter_or_panic() {
    static SEMAPHORE: Semaphore = Semaphore::new(0);
    let victim = Arc::new(breakstep::Mutex::new(None));
    let to_drop = victim.clone();
    let meddler = waker_fn(move || {
        drop((queued(SEMAPHORE.acquire_many(99)), to_drop.lock().take()));
    });
    let (panicker, (last, wakes)) = (waker_fn(|| panic!("a bad waker")), counting_waker());
    let mut waiters = [&panicker, &panicker, &meddler, &last]
        .map(|waker| queued_with(SEMAPHORE.acquire(), waker));
    *victim.lock() = Some(queued(SEMAPHORE.acquire_many(99)));
    assert!(catch_unwind(|| SEMAPHORE.add_permits(4)).is_err());
    assert_eq!(wakes(), 1);
    assert!(victim.lock().is_none() && waiters.iter_mut().all(|waiter| poll(waiter).is_some()));
    assert_eq!(SEMAPHORE.available_permits(), 4);
}

#[test]
fn each_of_thousands_of_waiters_in_one_task_is_polled_twice() {
    const WAITERS: usize = 20_000;
    let (lock, polls) = (&RwLock::new(0), &AtomicUsize::new(0));
    let waiter = |index| async move {
        let mut section = pin!(async {
            if index % 100 == 0 { *lock.write().await += 1 } else { drop(lock.read().await) }
        });
        std::future::poll_fn(|context| {
            polls.fetch_add(1, SeqCst);
            section.as_mut().poll(context)
        })
        .await
    };
    let guard = lock.try_write().unwrap();
    let mut all = Box::pin(FuturesUnordered::from_iter((0..WAITERS).map(waiter)).count());
    while polls.load(SeqCst) < WAITERS {
        assert!(poll(&mut all).is_none());
    }
    drop(guard);
    assert_eq!(smol::block_on(all), WAITERS);
    assert_eq!(polls.load(SeqCst), 2 * WAITERS);
}

#[test]
fn a_request_for_many_permits_is_overtaken_only_while_it_waits_for_the_executor() {
    let semaphore = Semaphore::with_policy::<Twice>(0);
    let (mut ahead, mut many) = (queued(semaphore.acquire()), queued(semaphore.acquire_many(3)));
    semaphore.add_permits(3);
    assert!(semaphore.try_acquire().is_ok());
    let held = poll(&mut ahead).unwrap();
    assert!(semaphore.try_acquire().is_err() && semaphore.available_permits() == 0);
    drop(held);
    assert_eq!((0..9).take_while(|_| semaphore.try_acquire().is_ok()).count(), 1);
    assert_eq!(poll(&mut many).unwrap().unwrap().num_permits(), 3);
}

#[test]
fn long_turns_do_not_outlive_the_load_that_earned_them() {
    let mutex = Mutex::new(());
    let count_overtakes = || {
        let guard = mutex.try_lock().unwrap();
        let mut waiter = queued(mutex.lock());
        drop(guard);
        let overtakes = std::iter::from_fn(|| mutex.try_lock().ok().map(drop)).count();
        assert!(poll(&mut waiter).is_some());
        overtakes
    };
    assert!((0..100_000).any(|_| count_overtakes() > 50));
    std::thread::sleep(Duration::from_millis(20));
    assert_eq!([count_overtakes(), count_overtakes()], [0, 3]);
}

#[test]
fn a_loop_on_a_free_lock_lets_a_timer_fire() {
    let (mutex, lock, semaphore) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
    let spin = async |kind| loop {
        match kind {
            0 => drop(mutex.lock().await),
            1 => drop(lock.read().await),
            _ => drop(semaphore.acquire().await),
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for kind in 0..3 {
        let timeout = Duration::from_millis(5);
        assert!(
            runtime.block_on(async { tokio::time::timeout(timeout, spin(kind)).await }).is_err()
        );
        smol::block_on(smol::future::or(spin(kind), async {
            _ = smol::Timer::after(timeout).await
        }));
    }
}

#[test]
fn a_task_yields_once_in_256_requests_but_a_single_poll_never_does() {
    use futures::FutureExt;
    let (mutex, (waker, wakes)) = (Mutex::new(()), counting_waker());
    let yields = (0..2_560).filter(|_| poll_with(&mut Box::pin(mutex.lock()), &waker).is_pending());
    assert_eq!((yields.count(), wakes()), (10, 10));
    assert!((0..1_000).all(|_| mutex.lock().now_or_never().is_some()));
    assert!((0..1_000).all(|_| poll(&mut Box::pin(mutex.lock())).is_some()));
}

#[test]
fn a_thread_that_times_out_leaves_the_queue() {
    let (semaphore, short) = (Arc::new(Semaphore::new(1)), Duration::from_millis(2));
    let start = std::time::Instant::now();
    assert!(semaphore.acquire_many(2).block_for(short).is_none() && start.elapsed() >= short);
    assert!(semaphore.acquire_many(2).block_until(start).is_none());
    let held = semaphore.clone().acquire_owned().block_for(Duration::ZERO).unwrap().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| drop(held));
        assert!(semaphore.acquire().block_for(Duration::MAX).unwrap().is_ok());
    });
    semaphore.close();
    assert!(semaphore.acquire().block_for(short).unwrap().is_err());
}

#[test]
fn shrinking_destroys_permits_as_they_come_back() {
    let (semaphore, (waker, wakes)) = (Semaphore::new(3), counting_waker());
    let [first, second] = [(); 2].map(|()| semaphore.try_acquire().unwrap());
    semaphore.shrink(4);
    assert!(semaphore.try_acquire().is_err() && semaphore.try_acquire_many(0).is_ok());
    let mut waiter = queued_with(semaphore.acquire(), &waker);
    drop((first, second));
    semaphore.add_permits(1);
    assert_eq!((wakes(), semaphore.forget_permits(1)), (0, 0));
    semaphore.add_permits(1);
    assert!(wakes() == 1 && poll(&mut waiter).is_some());
    if usize::BITS == 64 {
        assert!(catch_unwind(|| semaphore.shrink(usize::MAX)).is_err());
    }
    assert_eq!(semaphore.available_permits(), 1);
}

#[test]
fn an_upgrade_goes_before_a_waiting_writer_and_a_second_upgrader_holds_up_no_reader() {
    type Upgradable<'a> = RwLockUpgradableReadGuard<'a, u32>;
    let lock = RwLock::new(0);
    let first = lock.try_upgradable_read().unwrap();
    let mut second = queued(lock.upgradable_read());
    let reader = lock.try_read().unwrap();
    let first = Upgradable::try_upgrade(first).unwrap_err();
    let (mut writer, mut upgrade) = (queued(lock.write()), queued(Upgradable::upgrade(first)));
    drop(reader);
    *poll(&mut upgrade).unwrap() += 1;
    assert!(poll(&mut second).is_none());
    *poll(&mut writer).unwrap() *= 10;
    let mut writing = Upgradable::try_upgrade(poll(&mut second).unwrap()).unwrap();
    *writing += 1;
    drop(writing);
    let reading = Upgradable::downgrade(lock.blocking_upgradable_read());
    assert!(*reading == 11 && lock.try_upgradable_read().is_ok() && lock.try_write().is_err());
}

#[test]
fn a_dropped_wait_passes_its_notification_on() {
    // Before it is notified, after that, and while it waits to lock again.
    for step in 0..3 {
        let (mutex, condvar, (waker, wakes)) = (Mutex::new(()), Condvar::new(), counting_waker());
        let mut first = Some(queued(condvar.wait(mutex.try_lock().unwrap())));
        let mut second = queued_with(condvar.wait(mutex.try_lock().unwrap()), &waker);
        let guard = mutex.try_lock().unwrap();
        first.take_if(|_| step == 0);
        assert!(condvar.notify_one());
        assert!(step < 2 || poll(first.as_mut().unwrap()).is_none());
        drop((first, guard));
        assert!(wakes() == 1 && poll(&mut second).is_some() && !condvar.notify_one());
    }
}

#[test]
fn a_finished_wait_passes_nothing_on() {
    let (mutex, condvar) = (Arc::new(Mutex::new(())), Condvar::new());
    let mut waits = [(); 3].map(|()| queued(condvar.wait(mutex.clone().try_lock_owned().unwrap())));
    condvar.notify_one();
    assert_eq!(waits.each_mut().map(|wait| poll(wait).is_some()), [true, false, false]);
    assert_eq!(condvar.notify_all(), 2);
}

#[test]
fn map_takes_its_type_parameters_in_the_order_of_tokio() {
    let (mutex, lock) = (Mutex::new([1]), RwLock::new([2]));
    let locked = MutexGuard::map::<[u8], _>(mutex.blocking_lock(), |it| it);
    let read = RwLockReadGuard::map::<_, [u8]>(lock.blocking_read(), |it| it);
    assert_eq!((locked[0], read[0]), (1, 2));
}

#[test]
fn closing_fails_waiters_and_newcomers_and_keeps_the_permits() {
    let (semaphore, (waker, wakes)) = (Semaphore::new(1), counting_waker());
    let permit = semaphore.try_acquire().unwrap();
    assert_eq!(semaphore.try_acquire().unwrap_err(), TryAcquireError::NoPermits);
    let mut waiters = [1, 2, 3].map(|wanted| queued_with(semaphore.acquire_many(wanted), &waker));
    assert!(semaphore.try_acquire_many(0).is_ok());
    semaphore.close();
    assert_eq!(wakes(), 3);
    assert!(waiters.iter_mut().all(|waiter| poll(waiter).unwrap().is_err()));
    drop(permit);
    assert_eq!((semaphore.is_closed(), semaphore.available_permits()), (true, 1));
    assert_eq!(semaphore.try_acquire().unwrap_err(), TryAcquireError::Closed);
    assert_eq!(semaphore.blocking_acquire().unwrap_err().to_string(), "the semaphore is closed");
}

#[test]
fn permits_that_a_waiter_wants_cannot_be_forgotten() {
    let semaphore = Semaphore::new(0);
    let mut waiter = queued(semaphore.acquire_many(2));
    for _ in 0..2 {
        semaphore.add_permits(1);
        assert_eq!(semaphore.forget_permits(1), 0);
    }
    semaphore.add_permits(1);
    assert_eq!(semaphore.forget_permits(9), 1);
    assert!(poll(&mut waiter).unwrap().is_ok());
}

#[test]
fn closing_fails_a_waiter_that_has_been_served_but_not_polled() {
    for added in [1, 2] {
        let semaphore = Semaphore::new(0);
        let mut waiter = queued(semaphore.acquire());
        semaphore.add_permits(added);
        semaphore.close();
        assert!(poll(&mut waiter).unwrap().is_err());
        assert_eq!(semaphore.available_permits(), added);
    }
}

#[test]
fn giving_back_more_permits_than_can_be_free_panics_and_never_wraps() {
    for each in [1, Semaphore::MAX_PERMITS.try_into().unwrap_or(u32::MAX)] {
        let semaphore = Semaphore::new(0);
        let permits = Vec::from_iter((0..16_385).map(|_| {
            semaphore.add_permits(each as usize);
            semaphore.try_acquire_many(each).unwrap()
        }));
        let free = Semaphore::MAX_PERMITS - each as usize;
        semaphore.add_permits(free);
        let panic = catch_unwind(AssertUnwindSafe(|| drop(permits))).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().contains("MAX_PERMITS"));
        assert_eq!(semaphore.available_permits(), Semaphore::MAX_PERMITS);
    }
}

#[test]
fn the_largest_permit_goes_back_whole_or_not_at_all() {
    let semaphore = Semaphore::new(Semaphore::MAX_PERMITS);
    let take_all = || {
        let mut all = semaphore.try_acquire_many(0).unwrap();
        while let left @ 1.. = semaphore.available_permits() {
            all.merge(semaphore.try_acquire_many(left.try_into().unwrap_or(u32::MAX)).unwrap());
        }
        all
    };
    drop(take_all());
    assert_eq!(semaphore.available_permits(), Semaphore::MAX_PERMITS);
    let all = take_all();
    semaphore.add_permits(1);
    assert!(catch_unwind(AssertUnwindSafe(|| drop(all))).is_err());
    assert_eq!(semaphore.available_permits(), 1);
}

#[test]
fn permits_can_be_split_merged_and_forgotten() {
    let semaphore = Arc::new(Semaphore::new(10));
    let mut most = semaphore.clone().try_acquire_many_owned(6).unwrap();
    let mut rest = most.split(2).unwrap();
    assert!(rest.split(3).is_none());
    rest.merge(semaphore.clone().blocking_acquire_owned().unwrap());
    assert_eq!((most.num_permits(), rest.num_permits(), semaphore.available_permits()), (4, 3, 3));
    most.forget();
    drop(rest);
    assert_eq!((semaphore.forget_permits(2), semaphore.forget_permits(usize::MAX)), (2, 4));
    assert_eq!(Arc::strong_count(&semaphore), 1);
}

#[test]
fn a_count_past_the_limit_is_refused_by_name() {
    let refusal = |action: &dyn Fn()| {
        let panic = catch_unwind(AssertUnwindSafe(action)).unwrap_err();
        let text = panic.downcast_ref::<String>().cloned();
        text.unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap().to_string())
    };
    let (full, other) = (Semaphore::new(Semaphore::MAX_PERMITS), Semaphore::new(1));
    assert_eq!(Semaphore::MAX_PERMITS as u64, (1 << if usize::BITS == 64 { 45 } else { 29 }) - 1);
    assert!(refusal(&|| _ = Semaphore::new(usize::MAX)).contains("MAX_PERMITS"));
    assert!(refusal(&|| full.add_permits(1)).contains("MAX_PERMITS"));
    assert!(refusal(&|| other.add_permits(usize::MAX)).contains("MAX_PERMITS"));
    assert!(refusal(&|| _ = RwLock::with_max_readers((), 0)).contains("max_readers"));
    let mix = || full.try_acquire().unwrap().merge(other.try_acquire().unwrap());
    assert!(refusal(&mix).contains("different semaphores"));
    assert_eq!((full.available_permits(), other.available_permits()), (Semaphore::MAX_PERMITS, 1));
}

#[test]
fn mapped_guards_hold_the_lock_until_they_are_dropped() {
    let mutex = Arc::new(Mutex::new((1, vec![2])));
    let guard = MutexGuard::try_map(mutex.blocking_lock(), |data| data.1.get_mut(9)).unwrap_err();
    assert!(std::ptr::eq(MutexGuard::mutex(&guard), &*mutex));
    let mut part =
        MappedMutexGuard::map(MutexGuard::map(guard, |data| &mut data.1), |list| &mut list[..]);
    part[0] = 3;
    assert_eq!(format!("{mutex:?}"), "Mutex { data: <locked> }");
    drop(part);
    let part = OwnedMutexGuard::map(mutex.clone().try_lock_owned().unwrap(), |data| &mut data.0);
    assert_eq!((part.to_string(), mutex.try_lock().is_err()), ("1".into(), true));
    drop(part);
    assert_eq!(Arc::into_inner(mutex).unwrap().into_inner(), (1, vec![3]));

    let lock = Arc::new(RwLock::with_max_readers((1, 2), 2));
    let mut part = RwLockWriteGuard::map(lock.blocking_write(), |pair| &mut pair.0);
    *part = 5;
    assert!(lock.try_read().is_err());
    drop(part);
    let writer = lock.clone().blocking_write_owned();
    let second = OwnedRwLockWriteGuard::downgrade_map(writer, |pair| &pair.1);
    let first = RwLockReadGuard::map(lock.try_read().unwrap(), |pair| &pair.0);
    assert_eq!((*first, *second, lock.try_read().is_err()), (5, 2, true));
    drop((first, second));
    assert!(lock.try_write().is_ok());
}

#[test]
fn a_panic_under_a_guard_leaves_the_lock_usable() {
    let mutex = Mutex::new(0);
    let fail =
        || drop(MutexGuard::map(mutex.blocking_lock(), |_| -> &mut u8 { panic!("mapping") }));
    assert!(catch_unwind(AssertUnwindSafe(fail)).is_err());
    assert!(mutex.try_lock().is_ok());
}

#[test]
fn locks_and_guards_cross_threads_when_their_data_allows() {
    use std::cell::Cell;
    fn is_send_and_sync(_: impl Send + Sync) {}
    let (mutex, lock) = (Arc::new(Mutex::new(Cell::new(0))), Arc::new(RwLock::new(0)));
    is_send_and_sync((mutex.lock(), mutex.clone().lock_owned(), lock.read(), lock.write()));
    is_send_and_sync(Arc::new(Semaphore::new(0)).acquire_owned());
    const {
        assert!(impls!(Mutex<Cell<u8>>: Send & Sync) && impls!(Mutex<Rc<u8>>: !Send & !Sync));
        assert!(impls!(RwLock<Cell<u8>>: Send & !Sync) && impls!(Semaphore: Send & Sync));
        assert!(impls!(MutexGuard<'_, Cell<u8>>: Send & !Sync));
        assert!(
            impls!(OwnedMutexGuard<Rc<u8>>: !Send) && impls!(MappedMutexGuard<'_, Rc<u8>>: !Send)
        );
        assert!(impls!(RwLockReadGuard<'_, Cell<u8>>: !Send & !Sync));
        assert!(impls!(OwnedRwLockReadGuard<u8, Cell<u8>>: !Send));
        assert!(impls!(RwLockWriteGuard<'_, u8>: Send & Sync));
        assert!(impls!(RwLockUpgradableReadGuard<'_, Cell<u8>>: !Send & !Sync));
        assert!(impls!(Acquire<OwnedMutexGuard<u8>>: Send & Sync & !Unpin));
        assert!(impls!(Acquire<MutexGuard<'_, Rc<u8>>>: !Send));
    }
}

#[test]
fn a_lock_may_hold_a_slice() {
    let lock: Box<Mutex<[u8]>> = Box::new(Mutex::new([1, 2]));
    assert_eq!(lock.blocking_lock().len(), 2);
}
