//! Taking several tickets out of a queue, to deal with them once it is closed.

use core::ptr::NonNull;

use super::{Kind, Queue, Ticket};

/// Tickets that are in no queue, in their old order. It is done with each one that it yields.
pub(crate) struct Chain<T: Kind> {
    first: NonNull<Ticket<T>>,
    length: usize,
}

impl<T: Kind> Queue<T> {
    /// Takes out the tickets that it `takes`, from the head on, until it has `at_most`.
    ///
    /// # Safety
    ///
    /// Each of them stays alive, and joins no queue, until the chain has yielded it.
    pub(crate) unsafe fn take_out(
        &mut self,
        at_most: usize,
        takes: impl Fn(&T) -> bool,
    ) -> Chain<T> {
        let mut chain = Chain { first: NonNull::dangling(), length: 0 };
        let (mut next, mut last_taken) = (self.link_to_head().get(), None::<&Ticket<T>>);
        let end = self.head().map(|head| head.ahead.get());
        while let Some(pointer) = next.filter(|_| chain.length < at_most) {
            // SAFETY: it is in this queue.
            let ticket = unsafe { pointer.as_ref() };
            next = (next != end).then(|| ticket.behind.get());
            if takes(&ticket.data) {
                // SAFETY: as above.
                unsafe { self.remove(ticket) };
                match last_taken.replace(ticket) {
                    Some(last) => last.behind.set(pointer),
                    None => chain.first = pointer,
                }
                chain.length += 1;
            }
        }
        chain
    }
}

impl<T: Kind> Iterator for Chain<T> {
    type Item = NonNull<Ticket<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.length = self.length.checked_sub(1)?;
        // SAFETY: the promise of `take_out`.
        let behind = unsafe { self.first.as_ref() }.behind.get();
        Some(core::mem::replace(&mut self.first, behind))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.length, Some(self.length))
    }
}

impl<T: Kind> ExactSizeIterator for Chain<T> {}
