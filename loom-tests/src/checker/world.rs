//! What one execution has besides memory: a clock, sleepers and faults.
//!
//! Time stands still except when a thread pauses or a timeout fires. A timeout
//! fires as a fault, at any sleep, or else when no thread can run.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::engine::{Engine, Handle, Word};
use super::{Advising, Model};

/// Models keep their own deadlines within this. Later ones are a head's alarm.
pub(crate) const TIMEOUT: Duration = Duration::from_millis(2);
/// A thread that sleeps for no longer than this is polling, and has not settled.
const POLL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Running,
    Asleep { word: usize, deadline: Option<Instant>, is_alarm: bool },
    Settling,
    Yielding { order: u32 },
    Frozen,
    Done,
}

struct Thread {
    handle: Option<Handle>,
    status: Status,
    lost_races: u32,
    fences: u32,
    updates: u32,
}

#[derive(Clone, Copy)]
struct Signal {
    thread: Option<usize>,
    /// How many points the thread passes before it comes.
    point: usize,
    handler: &'static dyn Fn(),
}

/// A static's address and, if it is thread-local, the thread.
type GlobalKey = (usize, Option<usize>);

pub(crate) struct World {
    pub(crate) model: Model,
    pub(crate) now: Instant,
    engine: Engine,
    threads: Vec<Thread>,
    words: Vec<loom::sync::atomic::AtomicU64>,
    coins: Vec<loom::sync::atomic::AtomicBool>,
    yields: u32,
    faults_left: u32,
    may_freeze: bool,
    signal: Option<Signal>,
    nodes: Vec<(Range<usize>, loom::cell::UnsafeCell<()>)>,
    globals: BTreeMap<GlobalKey, Box<dyn Any>>,
}

thread_local! {
    /// A failed execution leaves its world behind, and only loom could drop that.
    static WORLD: RefCell<Option<ManuallyDrop<World>>> = const { RefCell::new(None) };
    static UNOBSERVED: Cell<bool> = const { Cell::new(false) };
    /// The paths that any execution of the current model has reached.
    pub(super) static REACHED: RefCell<BTreeSet<&'static str>> = RefCell::default();
}

/// `action` must not call the engine, which may switch to another thread.
pub(crate) fn with<R>(action: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| action(world.as_mut().expect("no model is running")))
}

/// Runs `body(index)` on `threads` threads, between `setup` and `verify`.
pub(super) fn execute<S: 'static>(
    (model, engine): (Model, Engine),
    setup: impl FnOnce() -> S,
    body: &'static dyn Fn(&S, usize),
    verify: impl FnOnce(&S),
) {
    /// Enough for every model. A model that outgrows them says so.
    const WORDS: usize = 40;
    const COINS_PER_KIND: usize = 16;
    const COINS_TO_FREEZE: usize = 64;
    const COINS_TO_ADVISE: usize = 48;
    let is_loom = engine == Engine::Loom;
    let thread =
        |_| Thread { handle: None, status: Status::Running, lost_races: 0, fences: 0, updates: 0 };
    let words = (0..if is_loom { WORDS } else { 0 }).map(|_| Default::default()).collect();
    WORLD.set(Some(ManuallyDrop::new(World {
        model,
        now: Instant::now(),
        engine,
        threads: (0..model.threads).map(thread).collect(),
        words,
        coins: Vec::new(),
        yields: 0,
        faults_left: 0,
        may_freeze: false,
        signal: None,
        nodes: Vec::new(),
        globals: BTreeMap::new(),
    })));

    // Leaked if the execution fails, like the world.
    let state: &'static S = Box::leak(Box::new(setup()));
    let coins = usize::from(model.faults > 0) * COINS_PER_KIND
        + usize::from(model.freezes.is_some()) * COINS_TO_FREEZE
        + usize::from(matches!(model.advising, Advising::Anything(_))) * COINS_TO_ADVISE;
    let coins: Vec<loom::sync::atomic::AtomicBool> =
        (0..if is_loom { coins } else { 0 }).map(|_| Default::default()).collect();
    with(|world| (world.faults_left, world.may_freeze) = (model.faults, true));
    let main = engine.current();
    for index in 0..model.threads {
        let shared = super::OneOsThread((state, body, main.clone()));
        engine.spawn(move || {
            let (state, body, main) = shared.into_inner();
            let handle = engine.current();
            with(|world| world.threads[index].handle = Some(handle));
            body(state, index);
            suspend(Status::Done);
            main.unpark();
        });
    }
    if is_loom {
        // Nothing orders these stores before the threads' loads, so loom tries
        // each load with both values. That is our coin.
        coins.iter().for_each(|coin| coin.store(true, Relaxed));
        with(|world| world.coins = coins);
        loom::explore();
    }
    while with(|world| world.threads.iter().any(|thread| thread.status != Status::Done)) {
        engine.park();
    }

    with(|world| (world.faults_left, world.may_freeze) = (0, false));
    verify(state);
    // SAFETY: it came from a box, and every thread is done with it.
    drop(unsafe { Box::from_raw(std::ptr::from_ref(state).cast_mut()) });
    drop(WORLD.take().map(ManuallyDrop::into_inner));
}

pub(crate) fn is_loom() -> bool {
    with(|world| world.engine == Engine::Loom)
}

/// The index of the running thread. Setup and verification have none.
pub(crate) fn current() -> Option<usize> {
    let handle = Some(with(|world| world.engine).current());
    with(|world| world.threads.iter().position(|thread| thread.handle == handle))
}

/// Records that some execution came this way.
pub(crate) fn reach(path: &'static str) {
    REACHED.with_borrow_mut(|reached| reached.insert(path));
}

pub(crate) fn reach_if(condition: bool, path: &'static str) {
    if condition {
        reach(path);
    }
}

/// Runs `look` with loads that see the latest store and that the checker does not
/// see, so that a model can measure a protocol without synchronising with it.
pub(crate) fn unobserved<R>(look: impl FnOnce() -> R) -> R {
    UNOBSERVED.set(true);
    let seen = look();
    UNOBSERVED.set(false);
    seen
}

pub(crate) fn is_unobserved() -> bool {
    UNOBSERVED.get()
}

pub(crate) fn fresh_word() -> Word {
    with(|world| match world.engine {
        Engine::Loom => Word::Loom(world.words.pop().expect("the model needs more WORDS")),
        Engine::Shuttle => Word::Shuttle(Default::default()),
    })
}

/// This execution's value for a static, made at first use.
pub(crate) fn global<T: Any>(key: GlobalKey, new: fn() -> T) -> &'static T {
    with(|world| {
        let global = world.globals.entry(key).or_insert_with(|| Box::new(new()));
        // SAFETY: the box lives until the execution is over.
        unsafe { &*std::ptr::from_ref(global.downcast_ref().expect("a key has one type")) }
    })
}

/// A constructor is `const` and cannot tell loom that it writes. So a node counts
/// as written when a pointer to it is first offered to an atomic.
pub(crate) fn initialise(node: Range<usize>) {
    let is_known =
        || with(|world| world.nodes.iter().any(|(known, _)| known.contains(&node.start)));
    if is_loom() && node.start > 0 && !is_known() {
        let written = loom::cell::UnsafeCell::new(());
        written.with_mut(|_| ());
        with(|world| world.nodes.push((node, written)));
    }
}

pub(crate) fn check_initialised(address: usize) {
    with(|world| {
        let nodes = world.nodes.iter().filter(|(node, _)| node.contains(&address));
        nodes.for_each(|(_, written)| written.with(|_| ()));
    });
}

pub(crate) fn count_lost_race() {
    if let Some(index) = current() {
        with(|world| world.threads[index].lost_races += 1);
    }
}

pub(crate) fn count_update() {
    if let Some(index) = current() {
        with(|world| world.threads[index].updates += 1);
    }
}

/// How many read-modify-write operations this thread makes in `action`. Each use of a latch is two.
pub(crate) fn updates_in(action: impl FnOnce()) -> u32 {
    let me = current().expect("only the model's threads are counted");
    let before = with(|world| world.threads[me].updates);
    action();
    with(|world| world.threads[me].updates) - before
}

pub(crate) fn count_fence() {
    if let Some(index) = current() {
        with(|world| world.threads[index].fences += 1);
    }
}

/// How many `SeqCst` fences `thread` has made.
pub(crate) fn fences(thread: Option<usize>) -> u32 {
    thread.map_or(0, |thread| with(|world| world.threads[thread].fences))
}

/// How many compare-and-swaps of `thread` have failed.
pub(crate) fn lost_races(thread: usize) -> u32 {
    with(|world| world.threads[thread].lost_races)
}

/// loom explores both outcomes, and shuttle draws one.
pub(crate) fn toss() -> bool {
    use shuttle::rand::Rng;
    if is_loom() {
        with(|world| world.coins.pop().expect("the model needs more COINS")).load(Relaxed)
    } else {
        shuttle::rand::thread_rng().gen_ratio(1, 4)
    }
}

/// Whether something unlikely happens here, within the execution's budget.
pub(crate) fn fault() -> bool {
    let has_budget = || with(|world| world.faults_left > 0);
    let happens = has_budget() && toss() && has_budget();
    with(|world| world.faults_left -= u32::from(happens));
    happens
}

/// May stop the model's freezable thread until all the others are done.
pub(crate) fn maybe_freeze() {
    let freezable = with(|world| world.model.freezes.filter(|_| world.may_freeze));
    if freezable.is_some() && freezable == current() && toss() {
        with(|world| world.may_freeze = false);
        reach("frozen");
        suspend(Status::Frozen);
    }
}

/// Runs `operation`, and interrupts it with `handler` just before or after one of its atomic
/// operations, as a signal would. `point` says at which. Returns whether there were that many.
pub(crate) fn interrupt_at(point: usize, handler: &dyn Fn(), operation: impl FnOnce()) -> bool {
    // SAFETY: it is taken out again below. If the execution fails first, it is never called.
    let handler = unsafe { std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(handler) };
    let thread = current();
    with(|world| world.signal = Some(Signal { thread, point, handler }));
    operation();
    with(|world| world.signal.take().is_none())
}

pub(crate) fn maybe_interrupt() {
    let Some(signal) = with(|world| world.signal).filter(|it| it.thread == current()) else {
        return;
    };
    with(|world| {
        world.signal = signal.point.checked_sub(1).map(|point| Signal { point, ..signal })
    });
    if signal.point == 0 {
        (signal.handler)();
    }
}

pub(crate) fn advance_clock(by: Duration) {
    with(|world| world.now += by);
}

pub(crate) fn time_out(deadline: Instant) {
    reach("timeout");
    with(|world| world.now = world.now.max(deadline));
}

/// Waits until no other thread can run. Of several that wait, the lowest goes first.
pub(crate) fn settle() {
    suspend(Status::Settling);
}

/// Like [`settle`], but goes on only after every thread that called that. Of several
/// that wait, the first to come goes first.
pub(crate) fn settle_last() {
    let order = with(|world| {
        world.yields += 1;
        world.yields
    });
    suspend(Status::Yielding { order });
}

/// Sleeps until no thread can run and no timer is due sooner.
pub(crate) fn sleep_for(duration: Duration) {
    sleep(0, Some(with(|world| world.now) + duration));
}

pub(crate) fn sleep(word: usize, deadline: Option<Instant>) {
    reach("sleep");
    reach_if(deadline == Some(with(|world| world.now) + POLL), "polled");
    let is_alarm = deadline > Some(with(|world| world.now) + TIMEOUT);
    suspend(Status::Asleep { word, deadline, is_alarm });
}

/// Wakes one thread that sleeps on `address`, and returns whether there was one.
pub(crate) fn wake(address: usize) -> bool {
    let sleeps_here = |status| matches!(status, Status::Asleep { word, .. } if word == address);
    with(|world| world.find(sleeps_here)).map(resume).is_some()
}

/// Fires the model's own timeouts now, so that they race with the caller.
pub(crate) fn expire_timeouts() {
    advance_clock(TIMEOUT);
    let now = with(|world| world.now);
    let is_due = |status| matches!(status, Status::Asleep { deadline: Some(at), .. } if at <= now);
    while let Some(sleeper) = with(|world| world.find(is_due)) {
        resume(sleeper);
    }
}

/// How many threads are asleep on a futex.
pub(crate) fn sleepers() -> usize {
    let is_asleep = |thread: &&Thread| matches!(thread.status, Status::Asleep { .. });
    with(|world| world.threads.iter().filter(is_asleep).count())
}

impl World {
    fn find(&self, wanted: impl Fn(Status) -> bool) -> Option<usize> {
        self.threads.iter().position(|thread| wanted(thread.status))
    }

    /// Who goes on, if every thread is stopped, and at what time.
    fn next_to_resume(&self) -> Option<(usize, Option<Instant>)> {
        if self.find(|status| status == Status::Running).is_some() {
            return None;
        }
        let timers = self.threads.iter().enumerate().filter_map(|(index, thread)| {
            let Status::Asleep { deadline: Some(at), is_alarm, .. } = thread.status else {
                return None;
            };
            (!(is_alarm && self.model.without_alarms)).then_some((index, Some(at)))
        });
        let yielding = self.threads.iter().enumerate().filter_map(|(index, thread)| {
            let Status::Yielding { order } = thread.status else { return None };
            Some((order, index))
        });
        let settling = self.find(|status| status == Status::Settling);
        let settling = settling.or(yielding.min().map(|(_, index)| index));
        let settling = settling.map(|index| (index, None));
        let timer = timers.min_by_key(|&(_, at)| at);
        let next = timer.filter(|&(_, at)| at <= Some(self.now + POLL)).or(settling).or(timer);
        let is_asleep = self.find(|status| matches!(status, Status::Asleep { .. })).is_some();
        assert!(next.is_some() || !is_asleep, "stuck: a thread sleeps and nothing will wake it");
        next.or(self.find(|status| status == Status::Frozen).map(|index| (index, None)))
    }
}

fn resume(index: usize) {
    with(|world| world.threads[index].status = Status::Running);
    if current() != Some(index) {
        with(|world| world.threads[index].handle.clone()).expect("it has run").unpark();
    }
}

fn suspend(status: Status) {
    let me = current().expect("only the model's threads may block");
    with(|world| world.threads[me].status = status);
    if let Some((next, deadline)) = with(|world| world.next_to_resume()) {
        if let Some(deadline) = deadline {
            let status = with(|world| world.threads[next].status);
            reach_if(matches!(status, Status::Asleep { is_alarm: true, .. }), "saved by the alarm");
            time_out(deadline);
        }
        resume(next);
    }
    while !matches!(with(|world| world.threads[me].status), Status::Running | Status::Done) {
        with(|world| world.engine).park();
    }
}
