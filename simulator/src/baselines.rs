//! Textbook locks and CAS loops. This file is compiled twice, on the simulated machine
//! and on the real one, so that the two can be compared.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::sys::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use super::sys::{self, UnsafeCell, futex};

pub trait Lock: Default + Send + Sync + 'static {
    fn with(&self, section: impl FnOnce());
}

#[derive(Default)]
pub struct Breakstep(pub super::Mutex);

impl Lock for Breakstep {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        let _guard = self.0.lock();
        section();
    }
}

#[derive(Default)]
pub struct TestAndSet(AtomicBool);

impl Lock for TestAndSet {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        while self.0.swap(true, Acquire) {
            sys::pause_times(1);
        }
        section();
        self.0.store(false, Release);
    }
}

/// After a failed swap it backs off, and then reads until the lock looks free.
#[derive(Default)]
pub struct TestAndTestAndSet<const BACKOFF_NANOS: u64>(AtomicBool);

impl<const BACKOFF_NANOS: u64> Lock for TestAndTestAndSet<BACKOFF_NANOS> {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        while self.0.swap(true, Acquire) {
            sys::pause(BACKOFF_NANOS);
            sys::spin_until(&self.0, |is_held| !is_held);
        }
        section();
        self.0.store(false, Release);
    }
}

#[derive(Default)]
pub struct Ticket {
    next: AtomicU32,
    serving: AtomicU32,
}

impl Ticket {
    #[inline(always)]
    fn lock(&self) -> u32 {
        let ticket = self.next.fetch_add(1, Relaxed);
        sys::spin_until(&self.serving, |serving| serving == ticket)
    }

    #[inline(always)]
    fn unlock(&self, ticket: u32) {
        self.serving.store(ticket.wrapping_add(1), Release);
    }
}

impl Lock for Ticket {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        let ticket = self.lock();
        section();
        self.unlock(ticket);
    }
}

/// Mellor-Crummey and Scott's queue lock, in which each waiter spins on a line of its own.
#[derive(Default)]
pub struct Mcs(AtomicPtr<Node>);

#[derive(Default)]
pub struct Node {
    /// Zero until the lock is passed to its owner.
    message: AtomicU64,
    next: AtomicPtr<Node>,
}

impl Mcs {
    /// `section` gets the message of the thread that passed the lock on, or zero if none did.
    /// It returns the message for the next, which is not zero.
    #[inline(always)]
    fn pass(&self, section: impl FnOnce(u64, &Node) -> u64) {
        let node = CachePadded::new(Node::default());
        let (ours, mut message) = (ptr::from_ref(&*node).cast_mut(), 0);
        // SAFETY: a node stays until its owner has seen `next`, or has emptied the queue.
        if let Some(ahead) = unsafe { self.0.swap(ours, AcqRel).as_ref() } {
            ahead.next.store(ours, Release);
            message = sys::spin_until(&node.message, |message| message != 0);
        }
        message = section(message, &node);
        let is_last = node.next.load(Acquire).is_null()
            && self.0.compare_exchange(ours, ptr::null_mut(), Release, Relaxed).is_ok();
        if !is_last {
            let next = sys::spin_until(&node.next, |next| !next.is_null());
            // SAFETY: a node stays until it is served.
            unsafe { (*next).message.store(message, Release) };
        }
    }
}

impl Lock for Mcs {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        self.pass(|_, _| (section(), 1).1);
    }
}

/// Dice, Marathe and Shavit's cohort lock C-TKT-MCS. Each cache group has an MCS lock, whose
/// holders pass a ticket lock for the whole machine among themselves, up to 64 times.
#[derive(Default)]
pub struct Cohort {
    machine: Ticket,
    groups: Box<[CachePadded<Mcs>; 32]>,
}

impl Lock for Cohort {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        const PASSES: u64 = 64;
        // A message has the ticket in its upper half, and in the lower one how many have used it.
        const NO_TICKET: u64 = 1 << 32;
        self.groups[usize::from(sys::cache_group()) % self.groups.len()].pass(|message, node| {
            let uses = u64::from(message as u32);
            let ticket = if uses == 0 { self.machine.lock() } else { (message >> 32) as u32 };
            section();
            if uses < PASSES && !node.next.load(Acquire).is_null() {
                return (u64::from(ticket) << 32) + uses + 1;
            }
            self.machine.unlock(ticket);
            NO_TICKET
        });
    }
}

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep.
const WANTED: u32 = 2;

/// The three-state futex lock with a short spin, which is the design of std's mutex.
#[derive(Default)]
pub struct Futex(AtomicU32);

impl Futex {
    #[inline(always)]
    pub fn lock(&self) {
        if self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            self.lock_contended();
        }
    }

    #[inline(always)]
    pub fn unlock(&self) {
        if self.0.swap(FREE, Release) == WANTED {
            futex::wake(&self.0, 1);
        }
    }

    #[cold]
    fn lock_contended(&self) {
        const LOOKS: u32 = 100;
        let mut taken_as = HELD;
        loop {
            for _ in (0..LOOKS).take_while(|_| self.0.load(Relaxed) == HELD) {
                sys::pause_times(1);
            }
            let is_taken = self.0.load(Relaxed) != WANTED
                && ((taken_as == HELD
                    && self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok())
                    || self.0.swap(WANTED, Acquire) == FREE);
            if is_taken {
                return;
            }
            futex::wait(&self.0, WANTED, None);
            taken_as = WANTED;
        }
    }
}

impl Lock for Futex {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        self.lock();
        section();
        self.unlock();
    }
}

/// It spins, yields, and then parks in a queue in user space, which is the design of
/// parking_lot's mutex. It never hands the lock over.
#[derive(Default)]
pub struct SpinYieldPark {
    /// `HELD`, and `WANTED` as a bit of its own.
    state: AtomicU32,
    /// Elsewhere in memory, as if in a global table.
    queue: Box<CachePadded<Queue>>,
}

#[derive(Default)]
struct Queue {
    lock: Futex,
    parked: UnsafeCell<VecDeque<*const AtomicU32>>,
}

// SAFETY: `lock` guards `parked`.
unsafe impl Sync for Queue {}
// SAFETY: a queue that can be moved is empty.
unsafe impl Send for Queue {}

impl Queue {
    fn with(&self, action: impl FnOnce(&mut VecDeque<*const AtomicU32>)) {
        // SAFETY: as above.
        self.lock.with(|| self.parked.with_mut(|parked| action(unsafe { &mut *parked })));
    }
}

impl SpinYieldPark {
    #[cold]
    fn lock_contended(&self) {
        let mut round = 0;
        loop {
            let state = self.state.load(Relaxed);
            if state & HELD == 0 {
                if self.state.compare_exchange(state, state | HELD, Acquire, Relaxed).is_ok() {
                    return;
                }
            } else if state & WANTED == 0 && round < 10 {
                round += 1;
                if round <= 3 { sys::pause_times(1 << round) } else { sys::yield_now() }
            } else if state & WANTED != 0
                || self.state.compare_exchange(HELD, HELD | WANTED, Relaxed, Relaxed).is_ok()
            {
                self.park();
                round = 0;
            }
        }
    }

    fn park(&self) {
        let (is_woken, mut is_parked) = (AtomicU32::new(0), false);
        self.queue.with(|parked| {
            is_parked = self.state.load(Relaxed) == HELD | WANTED;
            parked.extend(is_parked.then_some(&raw const is_woken));
        });
        while is_parked && is_woken.load(Acquire) == 0 {
            futex::wait(&is_woken, 0, None);
        }
    }

    #[cold]
    fn unlock_and_wake(&self) {
        let mut first = None;
        self.queue.with(|parked| {
            first = parked.pop_front();
            self.state.store(if parked.is_empty() { FREE } else { WANTED }, Release);
        });
        if let Some(is_woken) = first {
            // SAFETY: its owner waits for this store.
            unsafe { (*is_woken).store(1, Release) };
            futex::wake(is_woken, 1);
        }
    }
}

impl Lock for SpinYieldPark {
    #[inline(always)]
    fn with(&self, section: impl FnOnce()) {
        if self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err() {
            self.lock_contended();
        }
        section();
        if self.state.compare_exchange(HELD, FREE, Release, Relaxed).is_err() {
            self.unlock_and_wake();
        }
    }
}

pub trait SharedLock: Default + Send + Sync + 'static {
    fn with(&self, is_write: bool, section: impl FnOnce());
}

#[derive(Default)]
pub struct BreakstepRw(super::RwLock);

impl SharedLock for BreakstepRw {
    #[inline(always)]
    fn with(&self, is_write: bool, section: impl FnOnce()) {
        let _guard = if is_write { Ok(self.0.write()) } else { Err(self.0.read()) };
        section();
    }
}

/// A spin lock whose readers count themselves in one word, and make way for a writer.
#[derive(Default)]
pub struct Counter(AtomicU32);

impl SharedLock for Counter {
    #[inline(always)]
    fn with(&self, is_write: bool, section: impl FnOnce()) {
        const WRITER: u32 = 1 << 31;
        let has_no_writer = |word| word & WRITER == 0;
        if is_write {
            while !has_no_writer(self.0.fetch_or(WRITER, Acquire)) {
                sys::spin_until(&self.0, has_no_writer);
            }
            sys::spin_until(&self.0, |word| word == WRITER);
        } else {
            while !has_no_writer(self.0.fetch_add(1, Acquire)) {
                self.0.fetch_sub(1, Relaxed);
                sys::spin_until(&self.0, has_no_writer);
            }
        }
        section();
        self.0.fetch_sub(if is_write { WRITER } else { 1 }, Release);
    }
}

/// How a CAS loop waits after a failure.
#[derive(Clone, Copy)]
pub enum Retry {
    Breakstep,
    AtOnce,
    AfterNanos(u64),
    /// From 1 to 64 pause instructions, which is the design of crossbeam's `spin`.
    Doubling,
}

impl Retry {
    /// Adds one to `word`, with `work` between each load and its CAS.
    #[inline(always)]
    pub fn add_one(self, word: &AtomicU64, mut work: impl FnMut()) {
        let mut next = |value| {
            work();
            value + 1
        };
        for failures in 0_u32.. {
            match self {
                Self::Breakstep => {
                    super::cas::update(word, AcqRel, Acquire, next);
                    return;
                }
                _ if failures == 0 => {}
                Self::AtOnce => {}
                Self::AfterNanos(nanos) => _ = sys::pause(nanos),
                Self::Doubling => sys::pause_times(1 << (failures - 1).min(6)),
            }
            let seen = word.load(Acquire);
            if word.compare_exchange(seen, next(seen), AcqRel, Acquire).is_ok() {
                return;
            }
        }
    }
}
