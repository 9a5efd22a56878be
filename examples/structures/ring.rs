//! A bounded MPMC ring, after Dmitry Vyukov's. Like crossbeam's queues, it
//! retries with the position that its failed CAS returned.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use super::Backoff;

pub struct Ring<T> {
    pushes: CachePadded<AtomicUsize>,
    pops: CachePadded<AtomicUsize>,
    slots: Box<[Slot<T>]>,
}

struct Slot<T> {
    /// Position `p` may be pushed when this is `p`, and popped when it is `p + 1`.
    stamp: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: a slot's value belongs to the one thread that has claimed its position.
unsafe impl<T: Send> Sync for Ring<T> {}

impl<T> Ring<T> {
    pub fn new(capacity: usize) -> Self {
        assert!(capacity > 1 && capacity.is_power_of_two(), "capacity must be 2, 4, 8, ...");
        let slot = |position| Slot { stamp: AtomicUsize::new(position), value: None.into() };
        let slots = (0..capacity).map(slot).collect();
        Self { pushes: Default::default(), pops: Default::default(), slots }
    }

    /// Gives the value back if the ring is full.
    pub fn push(&self, value: T) -> Result<(), T> {
        let is_full =
            |position: usize| position.wrapping_sub(self.pops.load(SeqCst)) == self.slots.len();
        let Some((slot, position)) = self.claim(&self.pushes, 0, is_full) else {
            return Err(value);
        };
        // SAFETY: we have claimed the slot.
        unsafe { *slot.value.get() = Some(value) };
        slot.stamp.store(position.wrapping_add(1), Release);
        Ok(())
    }

    pub fn pop(&self) -> Option<T> {
        let is_empty = |position| position == self.pushes.load(SeqCst);
        let (slot, position) = self.claim(&self.pops, 1, is_empty)?;
        // SAFETY: we have claimed the slot.
        let value = unsafe { (*slot.value.get()).take() };
        slot.stamp.store(position.wrapping_add(self.slots.len()), Release);
        value
    }

    /// Takes the next position of `cursor`, once its stamp is `lead` ahead of it.
    #[inline]
    fn claim(
        &self,
        cursor: &AtomicUsize,
        lead: usize,
        is_at_end: impl Fn(usize) -> bool,
    ) -> Option<(&Slot<T>, usize)> {
        let backoff = Backoff::new();
        let mut position = cursor.load(Relaxed);
        loop {
            let slot = &self.slots[position & (self.slots.len() - 1)];
            if slot.stamp.load(Acquire) == position.wrapping_add(lead) {
                match cursor.compare_exchange(position, position.wrapping_add(1), SeqCst, Relaxed) {
                    Ok(_) => return Some((slot, position)),
                    Err(current) => position = current,
                }
                backoff.spin();
            } else if is_at_end(position) {
                return None;
            } else {
                // Another thread has claimed this slot, and is not done with it.
                backoff.snooze();
                position = cursor.load(Relaxed);
            }
        }
    }
}
