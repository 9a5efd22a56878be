use core::time::Duration;

/// The bounds of a mutex, chosen at type level. Override any of the constants.
/// [`Mutex`](crate::Mutex#the-bound) explains tickets and turns. The *head* is the first ticket.
///
/// ```
/// use breakstep::tuned::{self, Policy};
/// use std::time::Duration;
///
/// /// Trades some throughput for a shorter worst wait.
/// struct LowLatency;
/// impl Policy for LowLatency {
///     const TURN: Option<Duration> = Some(Duration::from_micros(20));
/// }
///
/// static ORDERS: tuned::Mutex<Vec<u64>, LowLatency> = tuned::Mutex::new(Vec::new());
/// ORDERS.lock().push(7);
/// ```
pub trait Policy {
    /// How many races a thread may lose before it draws a ticket. With zero it
    /// draws one as soon as its first try fails.
    const RETRIES: u32 = 16;

    /// How many times newcomers may overtake the head of the queue. `None` sets
    /// no limit. The default is about 180 µs of the shortest sections.
    const OVERTAKES: Option<u16> = Some(32_768);

    /// For how long newcomers may overtake the head of the queue, at most. `None` sets
    /// no limit. A turn is as short as 10 to 400 µs while hand-overs are cheap. It grows up to
    /// this when the head has to wait for a CPU.
    ///
    /// It also limits the turns of an `RwLock`'s writers and readers. With `None` they take no turns.
    const TURN: Option<Duration> = Some(Duration::from_millis(4));
}

/// The policy of [`Mutex`](crate::Mutex): every default.
#[derive(Debug)]
pub enum Adaptive {}

impl Policy for Adaptive {}

/// The policy of [`FairMutex`](crate::FairMutex): nobody overtakes a ticket.
#[derive(Debug)]
pub enum Fifo {}

impl Policy for Fifo {
    const OVERTAKES: Option<u16> = Some(0);
    const TURN: Option<Duration> = None;
}

/// No bounds: a running thread may always overtake, so a waiter can starve.
#[derive(Debug)]
pub enum Barging {}

impl Policy for Barging {
    const OVERTAKES: Option<u16> = None;
    const TURN: Option<Duration> = None;
}
