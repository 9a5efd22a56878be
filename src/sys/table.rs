//! Process-wide state.

/// Hashes `address` to an index below `length`, which is a power of two.
#[inline]
pub(crate) fn spread(address: usize, length: usize) -> usize {
    // Fibonacci hashing: the top bits depend on every bit of the address.
    let hash = (address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    hash.unbounded_shr(u64::BITS - length.ilog2()) as usize
}

/// Defines `fn $name(address: usize) -> &'static $entry`, which hashes into a
/// static array of cache-padded entries. It is a macro because a static cannot
/// be generic.
///
/// A forked child has none of its parent's other threads, but would inherit
/// their latches and tickets, so there every entry is reset.
macro_rules! address_table {
    (fn $name:ident() -> $entry:ty = $empty:expr) => {
        fn $name(address: usize) -> &'static $entry {
            use core::cell::UnsafeCell;

            /// 256 entries. Only locks with sleepers use one, and a collision
            /// costs one more link to follow.
            const ENTRIES: usize = 256;
            #[repr(align(128))] // CPUs fetch cache lines in pairs.
            struct Slot(UnsafeCell<$entry>);
            // SAFETY: only `reset` writes a slot, and then there is one thread.
            unsafe impl Sync for Slot where $entry: Sync {}
            static SLOTS: [Slot; ENTRIES] = [const { Slot(UnsafeCell::new($empty)) }; _];

            unsafe extern "C" fn reset() {
                for slot in &SLOTS {
                    // SAFETY: the only thread is in `fork`, so it uses no entry.
                    unsafe { slot.0.get().write($empty) };
                }
            }
            $crate::sys::run_in_forked_child!(reset);

            let index = $crate::sys::spread(address, SLOTS.len());
            // SAFETY: see `Sync` above.
            unsafe { &*SLOTS[index].0.get() }
        }
    };
}
pub(crate) use address_table;

/// Defines `fn $name() -> &'static $value`. A simulated run gets a value of its own.
macro_rules! global {
    (fn $name:ident() -> $value:ty = $initial:expr) => {
        #[inline]
        fn $name() -> &'static $value {
            static VALUE: $value = $initial;
            &VALUE
        }
    };
}
pub(crate) use global;
