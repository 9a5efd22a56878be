//! Hostile conditions that take Linux to set up: affinity and signals.

#![cfg(target_os = "linux")]

#[macro_use]
mod common;

use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use breakstep::Backoff;
use breakstep::cas::Arbiter;
use breakstep::tuned::{Condvar, Mutex, Policy};
use common::*;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

for_each_policy! {
    one_cpu_means_no_spinning_and_no_collapse,
    busy_neighbours_stop_nobody,
    a_signal_costs_a_waiter_neither_its_place_nor_its_deadline,
    try_methods_return_while_another_thread_is_suspended,
}

fn allowed_cpus() -> Vec<usize> {
    let mask = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

fn pin_to(cpu: usize) {
    let mut mask = CpuSet::new();
    mask.set(cpu);
    sched_setaffinity(None, &mask).unwrap();
}

/// Runs `body` in a process of its own, which starts on one CPU.
fn on_one_cpu(body: impl FnOnce()) {
    pin_to(allowed_cpus()[0]);
    in_own_process(body);
}

fn one_cpu_means_no_spinning_and_no_collapse<P: Policy>() {
    on_one_cpu(|| {
        let start = Instant::now();
        Backoff::fixed(FOREVER * 10).snooze();
        assert!(start.elapsed() < FOREVER, "it spun");
        count_together(&Mutex::<_, P>::new(0), 8, 5_000);
    });
}

#[test]
#[cfg(not(breakstep_portable))]
fn a_thread_per_core_is_not_mistaken_for_one_cpu() {
    // The child cannot see which CPUs its parent had, so it tries them all.
    on_one_cpu(|| {
        let first = allowed_cpus()[0];
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        sched_setaffinity(None, &all).unwrap();
        let Some(&other) = allowed_cpus().iter().find(|&&cpu| cpu != first) else { return };
        // Nothing tells the first thread to wait that there is another CPU.
        snooze_spins(Some(first));
        assert!(snooze_spins(Some(other)) && snooze_spins(Some(first)), "it yielded");
    });
}

/// Whether a new thread, which is pinned to any `cpu` that is given, spins when it snoozes.
fn snooze_spins(cpu: Option<usize>) -> bool {
    // The least that it could spin for is far longer than any yield.
    const DELAY: Duration = Duration::from_millis(400);
    let snooze = |_| {
        cpu.into_iter().for_each(pin_to);
        let start = Instant::now();
        Backoff::fixed(DELAY).snooze();
        start.elapsed() >= DELAY / 10
    };
    on_threads(1, snooze)[0]
}

#[test]
fn one_pinned_thread_does_not_stop_the_others_from_spinning() {
    in_own_process(|| {
        let [first, other, ..] = allowed_cpus()[..] else { return };
        snooze_spins(Some(first));
        // The portable back end goes by a thread's affinity, and the other by where it runs.
        assert!(snooze_spins((!cfg!(breakstep_portable)).then_some(other)), "it yielded");
    });
}

#[test]
#[cfg(not(breakstep_portable))]
fn a_process_that_pins_itself_to_one_cpu_stops_spinning() {
    in_own_process(|| {
        pin_to(allowed_cpus()[0]);
        snooze_spins(None);
        let start = Instant::now();
        Backoff::fixed(FOREVER * 10).snooze();
        assert!(start.elapsed() < FOREVER, "it spun");
    });
}

/// Kills the process if this thread makes any system call but those that parking_lot's locks
/// make, and those that end a thread.
#[cfg(not(breakstep_portable))]
fn enter_sandbox() {
    use libc::*;
    let statement = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let to_end = [SYS_exit, SYS_madvise, SYS_munmap, SYS_rt_sigprocmask, SYS_sigaltstack];
    let allowed = [SYS_futex, SYS_sched_yield, SYS_clock_gettime].into_iter().chain(to_end);
    let mut filter = vec![statement(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in allowed {
        filter.push(statement(BPF_JMP | BPF_JEQ | BPF_K, 1, call as u32));
        filter.push(statement(BPF_RET | BPF_K, 0, SECCOMP_RET_ALLOW));
    }
    filter.push(statement(BPF_RET | BPF_K, 0, SECCOMP_RET_KILL_PROCESS));
    let filter = filter.leak();
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program is valid, and the kernel copies it.
    unsafe {
        assert_eq!(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const program), 0);
    }
}

#[test]
#[cfg(not(breakstep_portable))]
fn contention_makes_no_system_call_that_parking_lot_does_not() {
    in_own_process(|| {
        let (turn, changed) = (breakstep::Mutex::new(0), breakstep::Condvar::new());
        let lock = breakstep::RwLock::new(0);
        on_threads(4, |thread| {
            enter_sandbox();
            for _ in 0..500 {
                changed.wait_while(&mut turn.lock(), |turn| *turn % 4 != thread);
                *turn.lock() += 1;
                changed.notify_all();
                let reading = lock.read();
                thread::yield_now();
                drop(reading);
                *lock.write() += 1;
            }
        });
        assert_eq!([turn.into_inner(), lock.into_inner()], [2_000; 2]);
    });
}

fn busy_neighbours_stop_nobody<P: Policy>() {
    let is_over = AtomicBool::new(false);
    on_threads(3, |thread| {
        if thread == 0 {
            count_together(&Mutex::<_, P>::new(0), 4, 200);
            is_over.store(true, SeqCst);
        }
        while !is_over.load(SeqCst) {
            std::hint::spin_loop();
        }
    });
}

/// Has `handler` run on `thread`, interrupting any system call.
fn interrupt<T>(thread: &JoinHandle<T>, handler: extern "C" fn(i32)) {
    // SAFETY: the handlers are async-signal-safe, and the thread is not yet joined.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = handler as usize;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        libc::pthread_kill(thread.as_pthread_t(), libc::SIGUSR1);
    }
}

fn a_signal_costs_a_waiter_neither_its_place_nor_its_deadline<P: Policy + 'static>() {
    extern "C" fn ignore(_: i32) {}
    const TIMEOUT: Duration = Duration::from_millis(50);
    in_own_process(|| {
        let order: &Mutex<_, P> = Box::leak(Box::new(Mutex::new(Vec::new())));
        let held = order.lock();
        let mut waiters = Vec::from_iter((0..4).map(|ticket| {
            let waiter = thread::spawn(move || order.lock().push(ticket));
            eventually(|| queued(order) > ticket);
            waiter
        }));
        waiters.push(thread::spawn(|| {
            let start = Instant::now();
            assert!(order.try_lock_for(TIMEOUT).is_none() && start.elapsed() >= TIMEOUT);
            let (mutex, condvar) = (Mutex::<_, P>::new(()), Condvar::new());
            assert!(condvar.wait_for(&mut mutex.lock(), TIMEOUT).timed_out());
            assert!(start.elapsed() >= TIMEOUT * 2);
        }));
        // Signals come more often than the timeout, so one that restarted would never end.
        eventually(|| {
            waiters.iter().rev().for_each(|waiter| interrupt(waiter, ignore));
            waiters[4].is_finished()
        });
        drop(held);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
        assert_eq!(*order.lock(), [0, 1, 2, 3]);
    });
}

/// Runs `operation` over and over on three threads. Again and again, stops one of
/// them wherever it is, and calls `meanwhile`.
fn suspending<R>(operation: impl Fn() + Send + Sync + 'static, meanwhile: impl Fn() -> R) {
    static IS_SUSPENDED: AtomicBool = AtomicBool::new(false);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    extern "C" fn suspend(_: i32) {
        IS_SUSPENDED.store(true, SeqCst);
        while IS_SUSPENDED.load(SeqCst) {
            thread::sleep(Duration::from_micros(50));
        }
    }
    let threads = [Arc::new(operation)]
        .iter()
        .cycle()
        .take(3)
        .cloned()
        .map(|operation| {
            thread::spawn(move || {
                while !IS_OVER.load(SeqCst) {
                    operation();
                }
            })
        })
        .collect::<Vec<_>>();
    for thread in threads.iter().cycle().take(60) {
        interrupt(thread, suspend);
        eventually(|| IS_SUSPENDED.load(SeqCst));
        let _kept_until_it_resumes = meanwhile();
        IS_SUSPENDED.store(false, SeqCst);
        thread::sleep(Duration::from_micros(500));
    }
    IS_OVER.store(true, SeqCst);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn try_methods_return_while_another_thread_is_suspended<P: Policy + 'static>() {
    in_own_process(|| {
        let inside: &Mutex<_, P> = Box::leak(Box::new(Mutex::new(0)));
        let enter = || {
            let mut inside = inside.lock();
            *inside += 1;
            thread::yield_now();
            *inside -= 1;
        };
        suspending(enter, || {
            let held = inside.try_lock().or_else(|| inside.try_lock_for(Duration::ZERO));
            held.inspect(|inside| assert_eq!(**inside, 0))
        });
    });
}

#[test]
fn the_arbiter_goes_on_while_a_thread_is_suspended() {
    static ARBITER: Arbiter = Arbiter::new();
    fn escalate() {
        let mut attempts = 1..;
        assert_eq!(ARBITER.run(|| attempts.next().filter(|&attempt| attempt > 8)), 9);
    }
    in_own_process(|| suspending(escalate, escalate));
}

#[test]
#[cfg(not(breakstep_portable))]
fn a_signal_handler_may_try_to_read_a_lock_that_its_thread_is_reading() {
    static LOCK: breakstep::RwLock<()> = breakstep::RwLock::new(());
    static HANDLED: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    extern "C" fn read(_: i32) {
        drop(LOCK.try_read());
        HANDLED.fetch_add(1, SeqCst);
    }
    in_own_process(|| {
        let reader = thread::spawn(|| {
            bias(&LOCK);
            while HANDLED.load(SeqCst) < 2_000 {
                drop(LOCK.read());
            }
        });
        eventually(|| {
            interrupt(&reader, read);
            if HANDLED.load(SeqCst).is_multiple_of(16) {
                drop(LOCK.try_write_for(FOREVER).expect("the lock was left held"));
            }
            reader.is_finished()
        });
        assert!(LOCK.try_write().is_some());
    });
}
