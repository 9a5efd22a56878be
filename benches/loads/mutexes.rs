//! One face for every mutex in the comparison.

use std::hint::spin_loop;
use std::ops::DerefMut;
use std::thread;
use std::time::Duration;

use breakstep::tuned;
use harness::{Cell, Contender, Plan, Role, Sample};
use spin::mutex::{SpinMutex, SpinMutexGuard, TicketMutex, TicketMutexGuard};

/// A family of mutexes.
pub trait Kind: 'static {
    const NAME: &str;
    type Mutex<T: Send + 'static>: Sync;
    type Guard<'a, T: Send + 'static>: DerefMut<Target = T>;
    fn new<T: Send>(value: T) -> Self::Mutex<T>;
    fn lock<T: Send>(mutex: &Self::Mutex<T>) -> Self::Guard<'_, T>;
}

macro_rules! kinds {
    ($($kind:ident: $name:literal, $mutex:ty, $guard:ty $(, $unwrap:ident)?;)*) => {$(
        pub enum $kind {}

        impl Kind for $kind {
            const NAME: &str = $name;
            type Mutex<T: Send + 'static> = $mutex;
            type Guard<'a, T: Send + 'static> = $guard;

            fn new<T: Send + 'static>(value: T) -> $mutex {
                <$mutex>::new(value)
            }

            #[inline(always)]
            fn lock<'a, T: Send + 'static>(mutex: &'a $mutex) -> $guard {
                mutex.lock()$(.$unwrap())?
            }
        }
    )*};
}

kinds! {
    Breakstep: "breakstep", breakstep::Mutex<T>, breakstep::MutexGuard<'a, T>;
    ShortTurn: "breakstep, 40 µs turn", tuned::Mutex<T, Brief>, tuned::MutexGuard<'a, T, Brief>;
    BreakstepFair: "breakstep FairMutex", breakstep::FairMutex<T>, breakstep::FairMutexGuard<'a, T>;
    LikeStd: "breakstep::sync", breakstep::sync::Mutex<T>, breakstep::sync::MutexGuard<'a, T>, unwrap;
    Std: "std", std::sync::Mutex<T>, std::sync::MutexGuard<'a, T>, unwrap;
    ParkingLot: "parking_lot 0.13", parking_lot::Mutex<T>, parking_lot::MutexGuard<'a, T>;
    ParkingLot012: "parking_lot 0.12", parking_lot_012::Mutex<T>, parking_lot_012::MutexGuard<'a, T>;
    Usync: "usync", usync::Mutex<T>, usync::MutexGuard<'a, T>;
    ParkingLotFair: "parking_lot FairMutex", parking_lot::FairMutex<T>, parking_lot::FairMutexGuard<'a, T>;
    TicketSpin: "ticket spin lock", TicketMutex<T, Pauses<1>>, TicketMutexGuard<'a, T, Pauses<1>>;
    TestAndSet: "test-and-set, 64 pauses", SpinMutex<T, Pauses<64>>, SpinMutexGuard<'a, T, Pauses<64>>;
}

/// Shows what a shorter turn buys, and what it costs.
pub struct Brief;

impl tuned::Policy for Brief {
    const TURN: Option<Duration> = Some(Duration::from_micros(40));
}

/// A family of mutexes that has a condition variable.
pub trait WithCondvar: Kind {
    type Condvar: Default + Sync;
    fn wait<'a, T: Send>(on: &Self::Condvar, guard: Self::Guard<'a, T>) -> Self::Guard<'a, T>;
    fn wait_for<'a, T: Send>(
        on: &Self::Condvar,
        guard: Self::Guard<'a, T>,
        timeout: Duration,
    ) -> Self::Guard<'a, T>;
    fn notify_one(on: &Self::Condvar);
    fn notify_all(on: &Self::Condvar);
}

macro_rules! with_condvar {
    ($($kind:ident: $condvar:ty),*; |$on:ident, $guard:ident, $timeout:ident| $wait:expr, $wait_for:expr) => {$(
        #[allow(unused_mut, reason = "std takes the guard by value")]
        impl WithCondvar for $kind {
            type Condvar = $condvar;

            fn wait<'a, T: Send + 'static>($on: &$condvar, mut $guard: Self::Guard<'a, T>) -> Self::Guard<'a, T> {
                $wait
            }

            fn wait_for<'a, T: Send + 'static>(
                $on: &$condvar,
                mut $guard: Self::Guard<'a, T>,
                $timeout: Duration,
            ) -> Self::Guard<'a, T> {
                $wait_for
            }

            #[inline(always)]
            fn notify_one(on: &$condvar) {
                on.notify_one();
            }

            #[inline(always)]
            fn notify_all(on: &$condvar) {
                on.notify_all();
            }
        }
    )*};
}

with_condvar! {
    Std: std::sync::Condvar;
    |on, guard, timeout| on.wait(guard).unwrap(), on.wait_timeout(guard, timeout).unwrap().0
}

with_condvar! {
    Breakstep: breakstep::Condvar,
    ParkingLot: parking_lot::Condvar,
    ParkingLot012: parking_lot_012::Condvar,
    Usync: usync::Condvar;
    |on, guard, timeout| { on.wait(&mut guard); guard }, { on.wait_for(&mut guard, timeout); guard }
}

/// A load that any mutex with a condition variable can run.
pub trait Program: Copy + 'static {
    fn name(self) -> String;
    fn run<K: WithCondvar>(self, plan: Plan) -> Sample;

    /// The load on breakstep and on each peer.
    fn cell(self, threads: usize) -> Cell {
        fn on<K: WithCondvar>(program: impl Program, role: Role) -> Contender {
            Contender::new(K::NAME, role, move |plan| program.run::<K>(plan))
        }
        let contenders = vec![
            on::<Breakstep>(self, Role::Ours),
            on::<Std>(self, Role::Peer),
            on::<ParkingLot>(self, Role::Peer),
            on::<ParkingLot012>(self, Role::Peer),
            on::<Usync>(self, Role::Peer),
        ];
        Cell { load: self.name(), threads, contenders }
    }
}

/// A fixed backoff that yields once the run is over, which bounds the run.
pub struct Pauses<const COUNT: u32>;

impl<const COUNT: u32> spin::RelaxStrategy for Pauses<COUNT> {
    fn relax() {
        if harness::is_winding_down() {
            thread::yield_now();
        }
        (0..COUNT).for_each(|_| spin_loop());
    }
}
