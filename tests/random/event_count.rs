//! Tasks wait for a condition that never holds, so each notification sends one to the back.

use std::collections::{BTreeMap, VecDeque};

use breakstep::EventCount;
use proptest::prelude::*;

use super::{Task, common, operations};

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn tasks_are_woken_as_from_a_plain_queue(operations in operations(8)) {
        let (events, mut queues) = ([EventCount::new(), EventCount::new()], [const { VecDeque::new() }; 2]);
        let mut tasks = BTreeMap::<usize, (usize, Task<()>)>::new();
        for (step, (kind, which, number)) in operations.into_iter().enumerate() {
            let (event, task) = (number as usize / 2, tasks.keys().nth(which.index(tasks.len().max(1))).copied());
            match (kind, task) {
                (0 | 1, _) => {
                    let mut task = Task::new(events[event].wait_async(|| None));
                    assert!(task.poll(number).is_pending());
                    tasks.insert(step, (event, task));
                    queues[event].push_back(step);
                }
                (2..=4, Some(name)) => {
                    let (event, task) = tasks.get_mut(&name).unwrap();
                    assert!(task.poll(number).is_pending());
                    if !queues[*event].contains(&name) {
                        queues[*event].push_back(name);
                    }
                }
                (5, Some(name)) => {
                    // It leaves the queue, or else passes its notification on to the first.
                    let queue = &mut queues[tasks.remove(&name).unwrap().0];
                    queue.remove(queue.iter().position(|&other| other == name).unwrap_or(0));
                }
                (7, _) if number % 2 == 0 => assert_eq!(events[event].notify_all(), queues[event].drain(..).count()),
                _ => assert_eq!(events[event].notify_one(), queues[event].pop_front().is_some()),
            }
            for (name, (event, task)) in &tasks {
                assert_eq!(task.is_woken(), !queues[*event].contains(name));
            }
        }
    }
}
