//! A lock may guard the reference count of the object that it is in, so whoever
//! unlocks it last but one must not touch it afterwards.
//!
//! That unlock runs in slow motion here, with a sleep after each instruction.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

#[macro_use]
mod common;

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use breakstep::combine::Combiner;
use breakstep::ordered;
use breakstep::tuned::{Mutex, MutexGuard, Policy};
use common::*;

/// Sets or clears the trap flag, with which the CPU raises `SIGTRAP` at every step.
fn set_slow_motion(is_on: bool) {
    extern "C" fn rest(_: i32) {
        thread::sleep(Duration::from_micros(20));
    }
    const TRAP_FLAG: u64 = 1 << 8;
    // SAFETY: the handler only sleeps, and no other flag changes.
    unsafe {
        libc::signal(libc::SIGTRAP, rest as extern "C" fn(i32) as usize);
        let flag = if is_on { TRAP_FLAG } else { 0 };
        std::arch::asm!("pushfq", "and [rsp], {}", "or [rsp], {}", "popfq", in(reg) !TRAP_FLAG, in(reg) flag);
    }
}

/// Puts `object` in a page of its own, for two threads that each `visit` it once.
/// A visit runs its argument with the lock held. The second thread then takes the
/// page away, so that any later use of the lock is a segmentation fault.
fn freed_by_the_second_user<T: Sync>(object: T, visit: fn(&T, &(dyn Fn() + Sync))) {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the page is ours, and large enough.
    let object = unsafe {
        let page = libc::mmap(std::ptr::null_mut(), size_of::<T>(), access, kind, -1, 0);
        page.cast::<T>().write(object);
        &*page.cast::<T>()
    };
    let is_held = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            is_held.wait();
            visit(object, &|| ());
            let page = std::ptr::from_ref(object).cast_mut().cast();
            // SAFETY: both threads are done with it.
            assert_eq!(unsafe { libc::mprotect(page, size_of::<T>(), libc::PROT_NONE) }, 0);
        });
        visit(object, &|| {
            is_held.wait();
            thread::sleep(Duration::from_millis(1));
            set_slow_motion(true);
        });
        set_slow_motion(false);
    });
}

for_each_policy!(the_next_holder_may_free_a_mutex);

fn the_next_holder_may_free_a_mutex<P: Policy>() {
    fn poll<P: Policy>(mutex: &Mutex<(), P>) -> MutexGuard<'_, (), P> {
        std::iter::repeat_with(|| mutex.try_lock()).flatten().next().unwrap()
    }
    in_own_process(|| {
        let new = || Mutex::<(), P>::new(());
        freed_by_the_second_user(new(), |mutex, inside| {
            let _held = poll(mutex);
            inside();
        });
        freed_by_the_second_user(new(), |mutex, inside| {
            let _held = mutex.lock();
            inside();
        });
        freed_by_the_second_user(new(), |mutex, inside| {
            let held = poll(mutex);
            inside();
            MutexGuard::unlock_fair(held);
        });
    });
}

#[test]
fn the_next_caller_may_free_a_combiner() {
    in_own_process(|| {
        freed_by_the_second_user(Combiner::new(()), |it, inside| it.apply(|()| inside()));
    });
}

#[test]
fn the_next_transaction_may_free_an_ordered_mutex() {
    in_own_process(|| {
        freed_by_the_second_user(ordered::Mutex::new(()), |mutex, inside| {
            ordered::run(|transaction| transaction.lock(mutex).map(|_| inside())).unwrap();
        });
    });
}
