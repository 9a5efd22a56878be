//! A forked child has one thread, and must not wait for or touch the others.

#![cfg(all(target_os = "linux", not(breakstep_portable)))]

#[macro_use]
mod common;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::{self, Scope};
use std::time::Duration;

use breakstep::cas::Arbiter;
use breakstep::combine::Combiner;
use breakstep::lock_api::RawMutex as _;
use breakstep::retry::{Lane, Retry, Schedule};
use breakstep::tuned::{Condvar, Mutex, MutexGuard, Policy};
use breakstep::{RawFairMutex, RawMutex, ordered};
use common::*;

const WAITERS: usize = 4;

/// Returns whether this is the child. The parent waits for it, and expects success.
fn fork() -> bool {
    let is_child = fork_and_keep_stacks();
    if is_child {
        wipe_old_stacks();
    }
    is_child
}

/// New threads take over the stacks of the old, and wipe their tickets.
fn wipe_old_stacks() {
    on_threads(4 * WAITERS, |_| std::hint::black_box([0xA5_u8; 1 << 16]).len());
}

fn fork_and_keep_stacks() -> bool {
    // SAFETY: glibc lets the child allocate and start threads, and it ends in `finish`.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::alarm(FOREVER.as_secs() as u32);
            return true;
        }
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0, "the child failed");
        false
    }
}

/// Runs `checks` and ends the child.
fn finish(checks: impl FnOnce()) -> ! {
    // SAFETY: this only ends the process.
    unsafe { libc::_exit(catch_unwind(AssertUnwindSafe(checks)).is_err().into()) }
}

/// Starts threads that call `wait`, and returns once all of them are asleep.
fn spawn_sleepers<'s>(scope: &'s Scope<'s, '_>, wait: impl Fn() + Copy + Send + 's) {
    for _ in 0..WAITERS {
        let (send, id) = std::sync::mpsc::channel();
        scope.spawn(move || {
            send.send(rustix::thread::gettid().as_raw_nonzero()).unwrap();
            wait();
        });
        let stat = format!("/proc/self/task/{}/stat", id.recv().unwrap());
        eventually(|| std::fs::read_to_string(&stat).unwrap().contains(") S "));
    }
}

for_each_policy!(
    a_child_forgets_the_waiters_of_a_mutex_and_a_condvar,
    a_child_forgets_waiters_that_were_notified,
);

fn a_child_forgets_the_waiters_of_a_mutex_and_a_condvar<P: Policy>() {
    in_own_process(|| {
        let (mutex, condvar) = (Mutex::<_, P>::new(0), Condvar::new());
        thread::scope(|scope| {
            spawn_sleepers(scope, || condvar.wait_while(&mut mutex.lock(), |count| *count == 0));
            let held = mutex.lock();
            spawn_sleepers(scope, || *mutex.lock() += 1);
            if fork() {
                finish(|| {
                    assert_eq!(condvar.notify_all(), 0);
                    drop(held);
                    assert!(mutex.try_lock().is_some());
                    count_together(&mutex, 4, 1_000);
                    count_together(&Mutex::<_, P>::new(0), 4, 1_000);
                });
            }
            drop(held);
            eventually(|| *mutex.lock() == WAITERS);
            condvar.notify_all();
        });
    });
}

fn a_child_forgets_waiters_that_were_notified<P: Policy>() {
    in_own_process(|| {
        let (mutex, condvar) = (Mutex::<_, P>::new(0), Condvar::new());
        thread::scope(|scope| {
            spawn_sleepers(scope, || condvar.wait(&mut mutex.lock()));
            let mut held = mutex.lock();
            assert_eq!(condvar.notify_all(), WAITERS);
            if fork() {
                finish(|| {
                    MutexGuard::bump(&mut held);
                    drop(held);
                    count_together(&mutex, 4, 1_000);
                });
            }
        });
    });
}

static GUARDED: (RawMutex, RawFairMutex) = (RawMutex::INIT, RawFairMutex::INIT);

/// What an allocator does so that its locks are free in a child.
extern "C" fn register_handlers() {
    extern "C" fn lock() {
        let _ = (GUARDED.0.lock(), GUARDED.1.lock());
    }
    unsafe extern "C" fn unlock() {
        // SAFETY: `lock` ran just before the fork.
        unsafe {
            GUARDED.0.unlock(Default::default());
            GUARDED.1.unlock(Default::default());
        }
    }
    // SAFETY: the handlers only use the locks.
    unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) };
}

// 101 is the earliest priority that a program may give a constructor.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static CONSTRUCTOR: extern "C" fn() = register_handlers;

#[test]
fn handlers_that_a_constructor_registered_leave_the_child_a_free_lock() {
    fn visit(lock: &impl breakstep::lock_api::RawMutex) {
        let guard = lock.lock();
        thread::sleep(Duration::from_micros(100));
        // SAFETY: it was locked just above.
        unsafe { lock.unlock(guard) };
    }
    in_own_process(|| {
        let is_over = AtomicBool::new(false);
        on_threads(1 + 2 * WAITERS, |thread| {
            while thread > 0 && !is_over.load(SeqCst) {
                if thread % 2 == 0 { visit(&GUARDED.0) } else { visit(&GUARDED.1) }
            }
            let forking = catch_unwind(|| {
                for _ in (0..20).take_while(|_| thread == 0) {
                    if fork() {
                        finish(|| {
                            assert!(GUARDED.0.try_lock().and(GUARDED.1.try_lock()).is_some())
                        });
                    }
                }
            });
            is_over.store(true, SeqCst);
            forking.unwrap();
        });
    });
}

/// Adds 400 through `add`, slowly enough for the threads to queue.
fn add_together(add: impl Fn(fn(&mut usize)) + Sync) {
    let slowly = |count: &mut usize| {
        thread::sleep(Duration::from_micros(50));
        *count += 1;
    };
    on_threads(4, |_| (0..100).for_each(|_| add(slowly)));
}

#[test]
fn a_child_forgets_the_waiters_of_a_combiner() {
    in_own_process(|| {
        let count = &Combiner::new(0);
        thread::scope(|scope| {
            let is_child = count.apply(|_| {
                spawn_sleepers(scope, || count.apply(|count| *count += 1));
                fork()
            });
            if is_child {
                finish(|| {
                    add_together(|add| count.apply(add));
                    assert_eq!(count.apply(|count| *count), 400);
                });
            }
        });
        assert_eq!(count.apply(|count| *count), WAITERS);
    });
}

#[test]
fn a_closure_that_forks_ends_its_batch_in_the_child() {
    in_own_process(|| {
        // Not on this thread's stack, which the child will not have.
        let (count, has_forked): &(_, AtomicBool) =
            Box::leak(Box::new((Combiner::new(0), false.into())));
        let parent = std::process::id();
        thread::scope(|scope| {
            for _ in 0..WAITERS {
                scope.spawn(|| {
                    let caller = thread::current().id();
                    while !has_forked.load(SeqCst) {
                        count.apply(|count| {
                            thread::yield_now();
                            let is_delegated = thread::current().id() != caller;
                            if is_delegated && std::process::id() != parent {
                                *count += 1;
                            } else if is_delegated && !has_forked.swap(true, SeqCst) {
                                fork_and_keep_stacks();
                            }
                        });
                    }
                    if std::process::id() != parent {
                        finish(|| {
                            wipe_old_stacks();
                            // Until they are thrown away, the parent's requests are still posted.
                            add_together(|add| count.apply(add));
                            assert_eq!(count.apply(|count| *count), 400);
                        });
                    }
                });
            }
        });
    });
}

#[test]
fn a_child_forgets_the_waiters_of_an_ordered_mutex() {
    fn with<R>(count: &ordered::Mutex<usize>, mut action: impl FnMut(&mut usize) -> R) -> R {
        let result = ordered::run(|transaction| {
            let count = transaction.lock(count)?;
            Ok(action(transaction.commit().write(count)))
        });
        result.unwrap()
    }
    in_own_process(|| {
        let count = &ordered::Mutex::new(0);
        thread::scope(|scope| {
            let is_child = with(count, |_| {
                spawn_sleepers(scope, || with(count, |count| *count += 1));
                fork()
            });
            if is_child {
                finish(|| {
                    add_together(|add| with(count, add));
                    assert_eq!(with(count, |count| *count), 400);
                });
            }
        });
        assert_eq!(with(count, |count| *count), WAITERS);
    });
}

/// `enter` fails until it has the right of way, and then calls its argument. One thread
/// forks there while others wait for that right, and the child must be able to get it.
fn forking_with_the_right_of_way(enter: impl Fn(&mut dyn FnMut()) + Sync) {
    in_own_process(|| {
        let (entered, mut is_child) = (&AtomicU32::new(0), false);
        let visit = || enter(&mut || _ = entered.fetch_add(1, SeqCst));
        thread::scope(|scope| {
            enter(&mut || {
                (0..WAITERS).for_each(|_| _ = scope.spawn(visit));
                thread::sleep(Duration::from_millis(2));
                is_child = fork();
            });
            if is_child {
                finish(|| {
                    let before = entered.load(SeqCst);
                    on_threads(4, |_| visit());
                    assert_eq!(entered.load(SeqCst), before + 4);
                });
            }
        });
    });
}

#[test]
fn a_child_forgets_the_waiters_of_a_lane() {
    static LANE: Lane = Lane::new();
    forking_with_the_right_of_way(|action| {
        let retry = Retry::new(Schedule::new(Duration::ZERO, Duration::ZERO).attempts(1));
        let mut failures = 0..1;
        let attempt = || failures.next().map_or(Ok(()), Err).map(|()| action());
        retry.escalate(&LANE, 1).run(attempt, |_| true).unwrap();
    });
}

#[test]
fn a_child_passes_over_the_waiters_of_an_arbiter() {
    static ARBITER: Arbiter = Arbiter::new();
    forking_with_the_right_of_way(|action| {
        let mut losses = 0..8;
        ARBITER.run(|| losses.next().is_none().then(&mut *action));
    });
}

#[test]
fn a_forked_child_draws_other_delays_than_its_parent() {
    use std::io::{Read, Write};
    in_own_process(|| {
        let mut schedule = breakstep::retry::Schedule::new(FOREVER, FOREVER);
        schedule.next();
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        // SAFETY: the child only draws a delay and writes to a pipe.
        let child = unsafe { libc::fork() };
        let (ours, mut theirs) = (schedule.next().unwrap().as_nanos().to_le_bytes(), [0; 16]);
        if child == 0 {
            // SAFETY: this ends the child without running the parent's destructors.
            unsafe { libc::_exit(writer.write_all(&ours).is_err().into()) };
        }
        reader.read_exact(&mut theirs).unwrap();
        assert_ne!(ours, theirs);
    });
}

#[test]
fn a_child_forgets_waiting_readers_and_survives_the_slots_of_the_other_threads() {
    in_own_process(|| {
        let (read, written) = (breakstep::RwLock::new(0), breakstep::RwLock::new(0));
        thread::scope(|scope| {
            let held = written.write();
            spawn_sleepers(scope, || {
                bias(&read);
                drop((read.read(), written.read()));
            });
            if fork() {
                finish(|| {
                    drop(held);
                    assert!(read.try_write().is_none(), "a reader that is gone still holds it");
                    // SAFETY: those readers are gone, and nothing else refers to the lock.
                    unsafe { (&raw const read).cast_mut().write(breakstep::RwLock::new(0)) };
                    for lock in [&read, &written] {
                        on_threads(8, |_| bias(lock));
                        on_threads(8, |_| *lock.write() += 1);
                        assert_eq!(*lock.try_write().unwrap(), 8);
                    }
                });
            }
        });
    });
}

#[test]
fn a_child_reads_although_a_reader_was_keeping_time_for_the_writers_turn() {
    struct Patient;
    impl Policy for Patient {
        const TURN: Option<Duration> = Some(FOREVER);
    }
    let lock = &breakstep::lock_api::RwLock::<breakstep::RawRwLock<false, Patient>, _>::new(());
    // SAFETY: this only looks.
    let raw = unsafe { lock.raw() };
    let has_tickets = |count| format!("{raw:?}").contains(&format!("tickets: {count}"));
    thread::scope(|scope| {
        let reading = lock.read();
        scope.spawn(|| drop(lock.write()));
        eventually(|| lock.try_read().is_none());
        scope.spawn(|| {
            let writing = lock.write();
            if fork() {
                drop(writing);
                // From the second read on, it would wait for a turn that nobody ends.
                finish(|| (0..100).for_each(|_| drop(lock.read())));
            }
        });
        eventually(|| has_tickets(1));
        scope.spawn(|| drop(lock.write()));
        scope.spawn(|| drop(lock.read()));
        eventually(|| has_tickets(3));
        thread::sleep(Duration::from_millis(100)); // The turn will last as long.
        drop(reading);
    });
}
