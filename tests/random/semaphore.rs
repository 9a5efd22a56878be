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
    /// How many permits are to be destroyed when they come back.
    debt: u32,
}

impl Reference {
    /// Nobody overtakes, because a task that is woken and could be overtaken is polled at once.
    fn try_take(&mut self, wanted: u32) -> bool {
        let succeeds =
            !self.is_closed && (wanted == 0 || (self.waiting.is_empty() && wanted <= self.free));
        self.free -= if succeeds { wanted } else { 0 };
        succeeds
    }

    fn serve(&mut self) {
        let repaid = self.debt.min(self.free);
        (self.debt, self.free) = (self.debt - repaid, self.free - repaid);
        while let Some((request, wanted)) =
            self.waiting.pop_front_if(|(_, it)| self.is_closed || *it <= self.free)
        {
            let taken = if self.is_closed { 0 } else { wanted };
            self.served.insert(request, taken);
            self.free -= taken;
        }
    }

    fn cancel(&mut self, request: usize) {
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
            self.reference.serve();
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
                if reference.try_take(number) {
                    reference.served.insert(step, number);
                } else {
                    reference.waiting.push_back((step, number));
                    reference.serve();
                }
                self.poll(step, 0);
            }
            (4, _) => {
                let permit = semaphore.try_acquire_many(number);
                assert_eq!(permit.is_ok(), reference.try_take(number));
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
            (16, _) => {
                semaphore.shrink(number as usize);
                reference.debt += number;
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
        let spare = if self.reference.waiting.is_empty() { self.reference.free } else { 0 };
        assert_eq!(self.semaphore.available_permits(), spare as usize);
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
    fn in_strict_order_they_do_what_the_reference_does(operations in operations(17)) {
        run::<Fifo>(&operations);
    }

    #[test]
    fn with_offers_they_do_what_the_reference_does(operations in operations(17)) {
        run::<common::Tiny>(&operations);
    }
}
