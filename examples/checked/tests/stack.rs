//! The stack under a model checker. Without one, each model runs once on real threads.

use std::sync::Arc;
#[cfg(not(any(loom, shuttle)))]
use std::thread;

use checked::Stack;
#[cfg(loom)]
use loom::thread;
#[cfg(shuttle)]
use shuttle::thread;

fn check(model: fn()) {
    cfg_select! {
        loom => loom::model(model),
        shuttle => shuttle::check_random(model, 2_000),
        _ => model(),
    }
}

#[test]
fn each_value_is_popped_once() {
    check(|| {
        let stack = Arc::new(Stack::default());
        let theirs = stack.clone();
        let other = thread::spawn(move || {
            theirs.push(1);
            theirs.pop()
        });
        stack.push(2);
        let mut popped = [stack.pop(), other.join().unwrap()];
        popped.sort();
        assert_eq!(popped, [Some(1), Some(2)]);
    });
}

#[test]
fn a_sleeping_consumer_is_woken_for_each_value() {
    check(|| {
        let stack = Arc::new(Stack::default());
        let theirs = stack.clone();
        let consumer = thread::spawn(move || theirs.pop_blocking() + theirs.pop_blocking());
        stack.push(1);
        stack.push(2);
        assert_eq!(consumer.join().unwrap(), 3);
    });
}
