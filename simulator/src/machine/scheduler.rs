//! Run queues, after Linux's EEVDF scheduler with all weights equal.
//!
//! A thread's *service* is the time that it has run, shifted to be comparable within its
//! queue. It is *eligible* if that is no more than the queue's mean. A core runs the
//! eligible thread with the earliest deadline, which is a slice ahead of its service.

use super::{Event, Machine, Picos, spend, suspend, with};

/// How often threads are moved from long queues to short ones.
const BALANCE_PERIOD: Picos = 4_000_000_000;

#[derive(Default)]
pub(super) struct Task {
    pub(super) core: usize,
    service: i64,
    deadline: i64,
    /// How far it was behind the mean when it left its queue.
    lag: i64,
    time_on_core: Picos,
    sleeps_on: usize,
}

#[derive(Clone, Default)]
pub(super) struct Core {
    /// Includes the running thread.
    queue: Vec<usize>,
    running: Option<usize>,
    charged_until: Picos,
    /// Changing it cancels the core's events.
    pub(super) epoch: u32,
}

impl Machine {
    fn slice(&self) -> i64 {
        self.profile.slice.picos() as i64
    }

    /// Charges the running thread for its time, and returns the queue's mean service.
    fn charge(&mut self, core: usize) -> i64 {
        let core = &mut self.cores[core];
        let ran = self.now - std::mem::replace(&mut core.charged_until, self.now);
        if let Some(thread) = core.running {
            self.threads[thread].task.service += ran as i64;
            self.threads[thread].task.time_on_core += ran;
        }
        let sum: i64 = core.queue.iter().map(|&thread| self.threads[thread].task.service).sum();
        sum.div_euclid(core.queue.len().max(1) as i64)
    }

    fn enqueue(&mut self, thread: usize, core: usize) {
        let (mean, slice) = (self.charge(core), self.slice());
        let task = &mut self.threads[thread].task;
        (task.core, task.service, task.deadline) = (core, mean - task.lag, mean - task.lag + slice);
        self.cores[core].queue.push(thread);
    }

    fn dequeue(&mut self, thread: usize) {
        let core = self.threads[thread].task.core;
        let (mean, slice) = (self.charge(core), self.slice());
        let task = &mut self.threads[thread].task;
        task.lag = (mean - task.service).clamp(0, slice);
        self.cores[core].queue.retain(|&other| other != thread);
    }

    fn earliest_eligible(&self, core: usize, mean: i64) -> Option<usize> {
        let tasks =
            self.cores[core].queue.iter().map(|&thread| (thread, &self.threads[thread].task));
        let eligible = tasks.filter(|(_, task)| task.service <= mean);
        eligible.min_by_key(|(_, task)| task.deadline).map(|(thread, _)| thread)
    }

    fn choose_after(&mut self, core: usize, delay: Picos) {
        self.schedule(delay, Event::Choose { core, epoch: self.cores[core].epoch });
    }

    /// Puts the right thread on `core`.
    pub(super) fn choose(&mut self, core: usize) {
        if self.cores[core].queue.is_empty() {
            self.pull(core);
        }
        let (mean, slice, old) = (self.charge(core), self.slice(), self.cores[core].running);
        if let Some(task) = old.map(|old| &mut self.threads[old].task)
            && task.service >= task.deadline
        {
            task.deadline = task.service + slice;
        }
        let new = self.earliest_eligible(core, mean);
        self.cores[core].running = new;
        self.cores[core].epoch += 1;
        if let Some(old) = old.filter(|&old| Some(old) != new).map(|old| &mut self.threads[old]) {
            old.epoch += 1;
            old.unfinished = old.resumes_at.map_or(0, |at| at.saturating_sub(self.now));
        }
        let Some(new) = new else { return };
        if Some(new) != old {
            let unfinished = self.threads[new].unfinished;
            self.resume_after(new, self.profile.switch.picos().saturating_add(unfinished));
        }
        let task = &self.threads[new].task;
        self.choose_after(core, (task.deadline - task.service).max(1) as Picos);
    }

    /// Takes a thread that is waiting in the longest queue, if that evens things out.
    fn pull(&mut self, core: usize) -> bool {
        let longest = self.cores.iter().max_by_key(|core| core.queue.len()).expect("there is one");
        let waiting = longest.queue.iter().copied().find(|&thread| Some(thread) != longest.running);
        let thread = waiting.filter(|_| longest.queue.len() > self.cores[core].queue.len() + 1);
        if let Some(thread) = thread {
            self.dequeue(thread);
            self.enqueue(thread, core);
        }
        thread.is_some()
    }

    pub(super) fn balance(&mut self) {
        for core in 0..self.cores.len() {
            while self.pull(core) {}
            if self.cores[core].running.is_none() && !self.cores[core].queue.is_empty() {
                self.choose_after(core, self.profile.idle_exit.picos());
            }
        }
        self.schedule(BALANCE_PERIOD, Event::Balance);
    }

    pub(super) fn start_threads(&mut self) {
        for thread in 0..self.threads.len() {
            // Real threads do not start in step.
            self.threads[thread].task.lag = self.rng.i64(0..self.slice());
            self.threads[thread].unfinished = self.rng.u64(..=self.profile.switch.picos());
            self.enqueue(thread, thread % self.cores.len());
        }
        (0..self.cores.len()).for_each(|core| self.choose(core));
    }

    pub(super) fn times_on_cores(&mut self) -> Vec<Picos> {
        (0..self.cores.len()).for_each(|core| _ = self.charge(core));
        self.threads.iter().map(|thread| thread.task.time_on_core).collect()
    }

    /// Queues a sleeper on an idle core, or else on the less loaded of its own and `waker`.
    fn make_runnable(&mut self, thread: usize, waker: usize) {
        let (last, count) = (self.threads[thread].task.core, self.cores.len());
        let load = |core: &usize| self.cores[*core].queue.len();
        let idle = (last..last + count).map(|core| core % count).find(|core| load(core) == 0);
        let core = idle.unwrap_or(std::cmp::min_by_key(last, waker, load));
        (self.threads[thread].epoch, self.threads[thread].unfinished) =
            (self.threads[thread].epoch + 1, 0);
        self.enqueue(thread, core);
        let mean = self.charge(core);
        match self.cores[core].running.map(|running| &self.threads[running].task) {
            None => self.choose_after(core, self.profile.idle_exit.picos()),
            // A thread keeps its core for its slice, as long as it is eligible.
            Some(task)
                if task.service > mean && self.earliest_eligible(core, mean) == Some(thread) =>
            {
                self.choose_after(core, 0);
            }
            Some(_) => {}
        }
    }

    /// Wakes the oldest sleepers on `address` at no cost, and returns how many.
    pub fn wake(&mut self, address: usize, threads: usize) -> usize {
        let sleepers = self.sleepers.entry(address).or_default();
        let woken = Vec::from_iter(sleepers.drain(..threads.min(sleepers.len())));
        woken.iter().for_each(|&thread| self.make_runnable(thread, self.current_core()));
        woken.len()
    }

    pub(super) fn time_out(&mut self, thread: usize) {
        let task = &self.threads[thread].task;
        self.sleepers.entry(task.sleeps_on).or_default().retain(|&other| other != thread);
        self.make_runnable(thread, task.core);
    }
}

fn system_call() {
    spend(|machine| machine.profile.system_call.picos());
}

/// Sleeps on `address` if `should_sleep`, until a [`wake`] or the time `until`.
pub fn sleep(address: usize, should_sleep: impl FnOnce() -> bool, until: Option<Picos>) {
    /// Linux lets a timer fire this much late, and usually does.
    const TIMER_SLACK: Picos = 50_000_000;
    system_call();
    if !should_sleep() {
        return;
    }
    with(|machine| {
        let thread = machine.current;
        machine.sleepers.entry(address).or_default().push(thread);
        machine.threads[thread].task.sleeps_on = address;
        machine.dequeue(thread);
        machine.choose(machine.threads[thread].task.core);
        if let Some(until) = until {
            let timeout = Event::Timeout { thread, epoch: machine.threads[thread].epoch };
            machine
                .schedule(until.saturating_sub(machine.now).saturating_add(TIMER_SLACK), timeout);
        }
    });
    suspend();
}

/// Wakes the oldest sleepers on `address`.
pub fn wake(address: usize, threads: usize) {
    system_call();
    spend(|machine| {
        let each = machine.profile.wake.picos().saturating_sub(machine.profile.system_call.picos());
        each * machine.wake(address, threads) as Picos
    });
}

/// If another thread wants the core, gives up the rest of this one's slice.
pub fn yield_now() {
    system_call();
    spend(|machine| {
        let core = machine.threads[machine.current].task.core;
        if machine.cores[core].queue.len() > 1 {
            let mean = machine.charge(core);
            let task = &mut machine.threads[machine.current].task;
            if task.service <= mean {
                task.service = task.deadline;
            }
            machine.choose_after(core, 0);
        }
        1
    });
}
