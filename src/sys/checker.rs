//! The back end inside a user's model, under `--cfg loom` or `--cfg shuttle`.
//!
//! Both checkers run a model many times, and all the threads of one *execution* take turns on
//! one OS thread. They switch threads only in calls of their own types. So our plain atomics
//! are safe but invisible, and a primitive tells the checker of each step that others can see.
//!
//! The checker's objects last for one execution and have no `const` constructors. So a
//! primitive has only a [`PerExecution`], and its objects are made at their first use in each execution.

extern crate std; // A checker needs it, even without the feature.

use core::any::Any;
use core::cell::{Cell, RefCell};
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::num::NonZeroUsize;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::boxed::Box;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::vec::Vec;

#[cfg(checker = "loom")]
pub(crate) use loom as engine;
#[cfg(checker = "shuttle")]
pub(crate) use shuttle as engine;

pub(crate) use engine::sync;
pub(crate) use engine::thread::yield_now;

/// A number that no earlier call has returned, and that is never zero.
fn fresh_number() -> usize {
    static LAST: AtomicUsize = AtomicUsize::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Tells executions apart, or returns `None` while a thread's locals are being destroyed.
///
/// loom has no call for this, and a lazy static would order memory where the program does not.
/// But the id of a thread hashes as the number of its execution, and then its own.
#[cfg(checker = "loom")]
fn execution() -> Option<usize> {
    use core::hash::{Hash, Hasher};

    struct First(Option<usize>);

    impl Hasher for First {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = self.0.or(bytes.try_into().ok().map(usize::from_ne_bytes));
        }

        fn finish(&self) -> u64 {
            unreachable!("only the field is read")
        }
    }

    loom::thread_local!(static EXECUTION: usize = {
        let mut first = First(None);
        loom::thread::current().id().hash(&mut first);
        first.0.expect("this version of loom is not supported")
    });
    EXECUTION.try_with(|execution| *execution).ok()
}

/// Tells executions apart by a label on the first thread, which each of them starts without.
#[cfg(checker = "shuttle")]
fn execution() -> Option<usize> {
    use shuttle::current::{get_label_for_task, set_label_for_task};

    #[derive(Clone, Debug)]
    struct Execution(usize);

    if get_label_for_task::<Execution>(0.into()).is_none() {
        set_label_for_task(0.into(), Execution(fresh_number()));
    }
    get_label_for_task(0.into()).map(|Execution(number)| number)
}

/// Names one `T` in each execution.
#[derive(Default)]
pub(crate) struct PerExecution<T>(AtomicUsize, PhantomData<fn() -> T>);

impl<T: Default + Any> PerExecution<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0), PhantomData)
    }

    /// The value, which must not be kept beyond this execution.
    pub(crate) fn get(&self) -> &'static T {
        Self::named_by(&self.0)
    }

    /// The same, for a `key` that starts as zero and has no other use.
    pub(crate) fn named_by(key: &AtomicUsize) -> &'static T {
        std::thread_local! {
            static EXECUTION: Cell<Option<usize>> = const { Cell::new(None) };
            static VALUES: RefCell<BTreeMap<usize, Box<dyn Any>>> = RefCell::default();
        }
        if execution().is_some_and(|now| EXECUTION.replace(Some(now)) != Some(now)) {
            VALUES.take();
        }
        let _ = key.compare_exchange(0, fresh_number(), Relaxed, Relaxed);
        VALUES.with_borrow_mut(|values| {
            let value = values.entry(key.load(Relaxed)).or_insert_with(|| Box::new(T::default()));
            // SAFETY: the box is freed only when a later execution has begun.
            unsafe { &*core::ptr::from_ref(value.downcast_ref().expect("a key has one type")) }
        })
    }
}

/// Whether a model has failed. Then the checker cannot be called, and nothing is unlocked.
pub(crate) fn has_failed() -> bool {
    std::thread::panicking()
}

/// A state that threads change in single steps, and can wait on.
pub(crate) struct Monitor<S>(PerExecution<sync::Mutex<(S, Sleepers)>>);

/// A thread sleeps on a channel, because loom's condition variable would hold a guard meanwhile.
/// Nothing of a checker's can be dropped once a model has failed.
type Sleepers = Vec<ManuallyDrop<sync::mpsc::Sender<()>>>;

impl<S: Default + Any> Monitor<S> {
    pub(crate) const fn new() -> Self {
        Self(PerExecution::new())
    }

    fn lock(&self) -> sync::MutexGuard<'static, (S, Sleepers)> {
        self.0.get().lock().expect("the model has failed")
    }

    /// Takes one step that lets no waiter go on.
    pub(crate) fn with<R>(&self, step: impl FnOnce(&mut S) -> R) -> R {
        step(&mut self.lock().0)
    }

    /// Takes one step, and has the waiters look again.
    pub(crate) fn change<R>(&self, step: impl FnOnce(&mut S) -> R) -> R {
        let mut guard = self.lock();
        let (result, sleepers) = (step(&mut guard.0), core::mem::take(&mut guard.1));
        drop(guard);
        for sleeper in sleepers {
            sleeper.send(()).expect("a sleeper waits until it is woken");
            drop(ManuallyDrop::into_inner(sleeper));
        }
        result
    }

    /// Takes `step` until it returns `true`.
    pub(crate) fn wait_until(&self, mut step: impl FnMut(&mut S) -> bool) {
        loop {
            let mut guard = self.lock();
            if step(&mut guard.0) {
                return;
            }
            let (sender, receiver) = sync::mpsc::channel();
            guard.1.push(ManuallyDrop::new(sender));
            drop(guard);
            let receiver = ManuallyDrop::new(receiver);
            receiver.recv().expect("the model has failed");
            drop(ManuallyDrop::into_inner(receiver));
        }
    }
}

/// A point at which the checker tries each order of the threads. It orders no memory.
#[derive(Default)]
pub(crate) struct Step(sync::Condvar);

impl Step {
    pub(crate) fn take(&self) {
        self.0.notify_one();
    }
}

/// Makes a primitive's steps visible to the checker. Each is ordered after the earlier ones.
#[derive(Default)]
pub(crate) struct Checkpoint(PerExecution<(Step, LastUnlocked)>);

type LastUnlocked = Cell<Option<Rc<sync::Mutex<()>>>>;

impl Checkpoint {
    pub(crate) const fn new() -> Self {
        Self(PerExecution::new())
    }

    /// Comes just before a step, and never under a latch, because other threads may run in it.
    pub(crate) fn pass(&self) {
        self.pass_if(|| true);
    }

    /// Like `pass`, for an attempt. Unless it `will_succeed`, the step orders no memory.
    pub(crate) fn pass_if(&self, will_succeed: impl FnOnce() -> bool) {
        if has_failed() {
            return;
        }
        // shuttle finds no data races, and may switch threads in each of the calls below.
        if cfg!(checker = "shuttle") {
            return self.0.get().0.take();
        }
        // Each step unlocks a mutex of its own, which the next locks. With one mutex for all, the
        // checker would try each order of the threads there too.
        let ((step, last), ours) = (self.0.get(), Rc::new(sync::Mutex::new(())));
        let guard = ManuallyDrop::new(ours.lock());
        step.take();
        if will_succeed()
            && let Some(earlier) = last.replace(Some(ours.clone()))
        {
            drop(earlier.lock());
        }
        drop(ManuallyDrop::into_inner(guard));
    }
}

/// Sleeping on a 32-bit word. See the Linux back end for the contract.
pub(crate) mod futex {
    use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::std::time::Instant;
    use super::{Monitor, has_failed};

    static SLEEPERS: Monitor<()> = Monitor::new();

    /// In a model every deadline has passed, so nobody sleeps with one.
    pub(crate) fn wait(word: &AtomicU32, expected: u32, _: Option<Instant>) {
        SLEEPERS.wait_until(|()| word.load(Relaxed) != expected);
    }

    pub(crate) fn wake(_: *const AtomicU32, _threads: i32) {
        if !has_failed() {
            SLEEPERS.change(|()| ());
        }
    }
}

/// Each OS thread has a table of its own. Models that ran in parallel would otherwise meet on a
/// latch, and that would make their executions differ from run to run.
macro_rules! address_table {
    (fn $name:ident() -> $entry:ty = $empty:expr) => {
        fn $name(_address: usize) -> &'static $entry {
            use std::boxed::Box;
            std::thread_local!(static ENTRY: &'static $entry = Box::leak(Box::new($empty)));
            ENTRY.with(|entry| *entry)
        }
    };
}
pub(crate) use address_table;

/// Spinning would only add states.
pub(crate) fn has_other_cpus() -> bool {
    false
}

pub(crate) fn cache_group() -> u8 {
    0
}

pub(crate) fn cpus() -> usize {
    1
}

/// A `Cell` for each of the model's threads, and what it holds once they are being destroyed.
pub(crate) struct Local<T: 'static>(
    pub(crate) &'static engine::thread::LocalKey<Cell<T>>,
    pub(crate) fn() -> Cell<T>,
);

impl<T: Copy> Local<T> {
    pub(crate) fn get(&self) -> T {
        self.0.try_with(Cell::get).unwrap_or_else(|_| self.1().get())
    }

    pub(crate) fn set(&self, value: T) {
        if !has_failed() {
            let _ = self.0.try_with(|cell| cell.set(value));
        }
    }

    pub(crate) fn with<R>(&self, action: impl FnOnce(&Cell<T>) -> R) -> R {
        let copy = Cell::new(self.get());
        let result = action(&copy);
        self.set(copy.get());
        result
    }

    pub(crate) fn update(&self, change: impl FnOnce(T) -> T) {
        self.set(change(self.get()));
    }
}

macro_rules! local {
    ($(#[$doc:meta])* static $name:ident: Cell<$value:ty> = const $initial:block;) => {
        static $name: $crate::sys::checker::Local<$value> = {
    $crate::sys::checker::engine::thread_local!(static KEY: Cell<$value> = $initial);
            $crate::sys::checker::Local(&KEY, || $initial)
        };
    };
}
pub(crate) use local as thread_local;

/// Tells the model's threads apart, or returns `None` while a thread's locals are being destroyed.
pub(crate) fn try_thread_id() -> Option<NonZeroUsize> {
    engine::thread_local!(static ID: usize = fresh_number());
    NonZeroUsize::new(ID.try_with(|id| *id).ok()?)
}

pub(crate) fn thread_id() -> NonZeroUsize {
    try_thread_id().expect("a model cannot tell threads apart while their locals are destroyed")
}
