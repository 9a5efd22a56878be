//! The locks on real threads, in a process that is told that it has 16 CPUs in four cache groups.
//!
//! This program's own functions take the place of the C library's, so the shipped code reads a
//! made-up topology at load time, and then queues racers and calls crews on any machine.

#![cfg(all(target_os = "linux", target_env = "gnu", not(breakstep_portable)))]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use breakstep::{Condvar, Mutex, MutexGuard, RwLock};

const CPUS: usize = 16;
const THREADS: usize = 24;

static LISTS_READ: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
unsafe extern "C" fn sched_getaffinity(_: c_int, size: usize, set: *mut u8) -> c_int {
    // SAFETY: the caller gives a set of that size.
    unsafe {
        set.write_bytes(0, size);
        set.write_bytes(u8::MAX, CPUS / 8);
    }
    0
}

/// Threads move to the next CPU now and then, as real ones do.
#[unsafe(no_mangle)]
extern "C" fn sched_getcpu() -> c_int {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STEPS: Cell<usize> = Cell::new(NEXT.fetch_add(64, Relaxed)));
    STEPS.set(STEPS.get() + 1);
    (STEPS.get() / 64 % CPUS) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn open(path: *const c_char, flags: c_int, _: ...) -> c_int {
    // SAFETY: the caller gives a path, and the pipe has room for its list.
    unsafe {
        let name = CStr::from_ptr(path).to_string_lossy();
        let cpu = name.strip_prefix("/sys/devices/system/cpu/cpu");
        let Some(cpu) = cpu.and_then(|it| it.strip_suffix("/cache/index3/shared_cpu_list")) else {
            return libc::openat(libc::AT_FDCWD, path, flags, 0o644);
        };
        let (first, mut ends) = (cpu.parse::<usize>().unwrap() / 4 * 4, [0; 2]);
        let list = format!("{first}-{}\n", first + 3);
        assert_eq!(libc::pipe(ends.as_mut_ptr()), 0);
        libc::write(ends[1], list.as_ptr().cast(), list.len());
        libc::close(ends[1]);
        LISTS_READ.fetch_add(1, Relaxed);
        ends[0]
    }
}

fn on_each_thread(body: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let body = &body;
            scope.spawn(move || body(thread));
        }
    });
}

#[test]
fn each_group_is_read_once_before_main() {
    drop(Mutex::new(()).lock());
    assert_eq!(LISTS_READ.load(Relaxed), 4);
}

#[test]
fn two_mutexes_lose_no_update_among_constant_occasional_and_timed_callers() {
    const ROUNDS: usize = 1_000;
    let mutexes = [Mutex::new(0), Mutex::new(0)];
    on_each_thread(|thread| {
        for round in 0..ROUNDS {
            let mutex = &mutexes[(thread + round / 8) % 2];
            let timed = || (0..).find_map(|_| mutex.try_lock_for(Duration::from_micros(100)));
            let mut count = if thread % 4 == 0 { timed().unwrap() } else { mutex.lock() };
            let old = *count;
            if round % 64 == thread {
                thread::yield_now();
            }
            *count = old + 1;
            if round % 100 == 0 {
                MutexGuard::unlock_fair(count)
            } else {
                drop(count)
            }
            if thread < 2 && round % 16 == 0 {
                thread::sleep(Duration::from_micros(250));
            }
        }
    });
    assert_eq!(mutexes.map(Mutex::into_inner).iter().sum::<usize>(), THREADS * ROUNDS);
}

#[test]
fn threads_take_turns_through_a_condvar_and_write_an_rwlock() {
    const ROUNDS: usize = 20;
    let (turn, changed, log) = (Mutex::new(0), Condvar::new(), RwLock::new(Vec::new()));
    on_each_thread(|thread| {
        for round in 0..ROUNDS {
            let mut turn = turn.lock();
            changed.wait_while(&mut turn, |turn| *turn % THREADS != thread);
            *turn += 1;
            if round % 2 == 0 {
                MutexGuard::unlock_fair(turn)
            } else {
                drop(turn)
            }
            changed.notify_all();
            log.write().push(thread);
            assert!(log.read().len() > round);
        }
    });
    assert_eq!([turn.into_inner(), log.into_inner().len()], [THREADS * ROUNDS; 2]);
}
