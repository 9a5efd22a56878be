//! The async mutex and reader-writer lock are semaphores too.

use std::collections::{BTreeMap, VecDeque};
use std::task::Poll;

use breakstep::future::{AcquireError, Semaphore, SemaphorePermit};
use breakstep::tuned::{Fifo, Policy};
use proptest::prelude::*;

use super::{Operation, Task, common, operations};

/// A semaphore that gives its permits to the first waiter as soon as there are enough.
#[derive(Default)]
struct Reference {
    free: u32,
    is_closed: bool,
    /// The number of each request, and how many permits it wants.
    waiting: VecDeque<(usize, u32)>,
    served: BTreeMap<usize, u32>,
    times_overtaken: u16,
}

impl Reference {
    fn try_take(&mut self, wanted: u32, most_overtakes: u16) -> bool {
        let overtakes = u16::from(wanted > 0 && !self.waiting.is_empty());
        let succeeds = !self.is_closed
            && wanted <= self.free
            && self.times_overtaken + overtakes <= most_overtakes;
        if succeeds {
            self.free -= wanted;
            self.times_overtaken += overtakes;
        }
        succeeds
    }

    fn serve(&mut self) {
        while let Some((request, wanted)) =
            self.waiting.pop_front_if(|(_, it)| self.is_closed || *it <= self.free)
        {
            let taken = if self.is_closed { 0 } else { wanted };
            self.served.insert(request, taken);
            (self.free, self.times_overtaken) = (self.free - taken, 0);
        }
    }

    fn cancel(&mut self, request: usize) {
        if self.waiting.front().is_some_and(|&(first, _)| first == request) {
            self.times_overtaken = 0;
        }
        self.waiting.retain(|&(other, _)| other != request);
        self.free += self.served.remove(&request).unwrap_or(0);
    }
}

struct Both<'a> {
    semaphore: &'a Semaphore,
    most_overtakes: u16,
    reference: Reference,
    requests: BTreeMap<usize, Task<'a, Result<SemaphorePermit<'a>, AcquireError>>>,
    permits: Vec<SemaphorePermit<'a>>,
}

impl Both<'_> {
    fn poll(&mut self, request: usize, waker: u32) {
        let outcome = self.requests.get_mut(&request).unwrap().poll(waker);
        assert_eq!(outcome.is_ready(), self.reference.served.contains_key(&request));
        if let Poll::Ready(outcome) = outcome {
            assert_eq!(outcome.is_err(), self.reference.is_closed);
            let taken = self.reference.served.remove(&request).unwrap();
            self.reference.free += if outcome.is_err() { taken } else { 0 };
            self.requests.remove(&request);
            self.permits.extend(outcome);
        }
    }

    fn apply(&mut self, step: usize, (kind, which, number): Operation) {
        let Self { semaphore, reference, requests, permits, .. } = self;
        let request = requests.keys().nth(which.index(requests.len().max(1))).copied();
        match (kind, request) {
            (0..=3, _) => {
                requests.insert(step, Task::new(semaphore.acquire_many(number)));
                if reference.try_take(number, self.most_overtakes) {
                    reference.served.insert(step, number);
                } else {
                    reference.waiting.push_back((step, number));
                    reference.serve();
                }
                self.poll(step, 0);
            }
            (4, _) => {
                let permit = semaphore.try_acquire_many(number);
                assert_eq!(permit.is_ok(), reference.try_take(number, self.most_overtakes));
                permits.extend(permit);
            }
            (5..=8, Some(request)) => self.poll(request, number),
            (9, Some(request)) => {
                requests.remove(&request);
                reference.cancel(request);
            }
            (10..=12, _) if !permits.is_empty() => {
                reference.free +=
                    permits.swap_remove(which.index(permits.len())).num_permits() as u32;
            }
            (13, _) => {
                semaphore.add_permits(number as usize);
                reference.free += number;
            }
            (14, _) => {
                let lost =
                    if reference.waiting.is_empty() { number.min(reference.free) } else { 0 };
                assert_eq!(semaphore.forget_permits(number as usize), lost as usize);
                reference.free -= lost;
            }
            (15, _) if number == 0 && step > 60 => {
                semaphore.close();
                reference.is_closed = true;
            }
            _ => {}
        }
        self.reference.serve();
    }

    fn compare(&mut self) {
        // Permits that are only offered can still be overtaken, so their task runs at once.
        while let Some((&request, _)) =
            self.requests.iter().find(|(_, task)| self.most_overtakes > 0 && task.is_woken())
        {
            self.poll(request, 1);
        }
        for (request, task) in &self.requests {
            assert_eq!(task.is_woken(), self.reference.served.contains_key(request));
        }
        assert_eq!(self.semaphore.available_permits(), self.reference.free as usize);
    }
}

fn run<P: Policy>(operations: &[Operation]) {
    let semaphores = [1, 3].map(Semaphore::with_policy::<P>);
    let mut all = semaphores.each_ref().map(|semaphore| Both {
        semaphore,
        most_overtakes: P::OVERTAKES.unwrap(),
        reference: Reference { free: semaphore.available_permits() as u32, ..Default::default() },
        requests: BTreeMap::new(),
        permits: Vec::new(),
    });
    for (step, &operation) in operations.iter().enumerate() {
        all[step % 3 % 2].apply(step, operation);
        all.iter_mut().for_each(Both::compare);
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn in_strict_order_they_do_what_the_reference_does(operations in operations(16)) {
        run::<Fifo>(&operations);
    }

    #[test]
    fn with_overtaking_they_do_what_the_reference_does(operations in operations(16)) {
        run::<common::Tiny>(&operations);
    }
}
