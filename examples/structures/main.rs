//! Three concurrent structures on breakstep, each put through its paces.
//!
//! The stack and the ring use whichever `Backoff` their parent module imports.
//! The benchmarks compile the same two files against crossbeam's as well.

mod cow_map;
mod ring;
mod stack;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use breakstep::Backoff;

const THREADS: usize = 4;
const ITEMS_EACH: usize = 20_000;

fn main() {
    println!("stack: {} items came out, each once", stack_keeps_every_item());
    println!("ring: {} items came out, each once", ring_keeps_every_item());
    println!("map: the slow writer needed {} attempts at worst", slow_writer_gets_through());
}

/// Has every thread call `exchange`, which puts an item in and takes one out.
fn exchange_all(exchange: impl Fn(usize) -> usize + Sync) -> usize {
    let exchange = &exchange;
    let mut items: Vec<usize> = thread::scope(|scope| {
        let share = |thread| (thread * ITEMS_EACH..).take(ITEMS_EACH).map(exchange);
        let threads: Vec<_> =
            (0..THREADS).map(|thread| scope.spawn(move || Vec::from_iter(share(thread)))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    items.sort_unstable();
    assert!(items.iter().copied().eq(0..THREADS * ITEMS_EACH), "an item was lost or doubled");
    items.len()
}

fn stack_keeps_every_item() -> usize {
    let stack = stack::Stack::new();
    exchange_all(|item| {
        stack.push(Box::new(item));
        *stack.pop().expect("every pop follows a push")
    })
}

fn ring_keeps_every_item() -> usize {
    let ring = ring::Ring::new(THREADS);
    exchange_all(|item| {
        ring.push(Box::new(item)).expect("there is a slot for each thread");
        *ring.pop().expect("every pop follows a push")
    })
}

fn slow_writer_gets_through() -> u32 {
    const SLOW_WRITES: u64 = 100;
    let (map, is_done) = (cow_map::CowMap::new(), AtomicBool::new(false));
    let count =
        |key, map: &mut std::collections::BTreeMap<_, u64>| *map.entry(key).or_default() += 1;
    thread::scope(|scope| {
        let fast = scope.spawn(|| {
            let writes = (0..).take_while(|_| !is_done.load(Relaxed));
            writes.map(|_| map.write(|map| count("fast", map))).count() as u64
        });
        let slow_write = |_| {
            let mut attempts = 0;
            map.write(|map| {
                attempts += 1;
                thread::sleep(std::time::Duration::from_micros(30));
                count("slow", map);
            });
            attempts
        };
        let worst = (0..SLOW_WRITES).map(slow_write).fold(0, u32::max);
        is_done.store(true, Relaxed);
        let fast_writes = fast.join().unwrap();
        let counts = map.read(|map| ["slow", "fast"].map(|key| map.get(key).copied().unwrap_or(0)));
        assert_eq!(counts, [SLOW_WRITES, fast_writes], "a write was lost");
        worst
    })
}

#[test]
fn every_structure_keeps_its_data() {
    main();
}

#[test]
fn the_stack_is_lifo_and_the_ring_is_fifo_and_bounded() {
    let (stack, ring) = (stack::Stack::new(), ring::Ring::new(2));
    (1..=2).for_each(|item| stack.push(item));
    assert_eq!([stack.pop(), stack.pop(), stack.pop()], [Some(2), Some(1), None]);
    assert_eq!([1, 2, 3].map(|item| ring.push(item)), [Ok(()), Ok(()), Err(3)]);
    assert_eq!([ring.pop(), ring.pop(), ring.pop()], [Some(1), Some(2), None]);
}
