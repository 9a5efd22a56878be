//! Process-wide state.

/// Hashes `address` to an index below `length`, which is a power of two.
#[inline]
pub(crate) fn spread(address: usize, length: usize) -> usize {
    // Fibonacci hashing: the top bits depend on every bit of the address.
    let hash = (address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    hash.unbounded_shr(u64::BITS - length.ilog2()) as usize
}

/// Defines `fn $name(address: usize) -> &'static $entry`, which hashes into a static array of
/// cache-padded entries, and the crate's one fork handler. Only the table of queues uses it.
///
/// A forked child has none of its parent's other threads, but would inherit their latches and
/// tickets, so the handler resets every entry. It is registered at load time. On first use would
/// be too late: `pthread_atfork` may allocate and takes a lock that `fork` holds, and the child
/// runs handlers in order of registration, so ours must precede any that unlocks a mutex.
macro_rules! address_table {
    (fn $name:ident() -> $entry:ty = $empty:expr) => {
        fn $name(address: usize) -> &'static $entry {
            use core::cell::UnsafeCell;

            /// Only locks with sleepers use an entry, and a collision costs one more link to follow.
            const ENTRIES: usize = 256;
            #[repr(align(128))] // CPUs fetch cache lines in pairs.
            struct Slot(UnsafeCell<$entry>);
            // SAFETY: only the handler writes a slot, and then there is one thread.
            unsafe impl Sync for Slot where $entry: Sync {}
            static SLOTS: [Slot; ENTRIES] = [const { Slot(UnsafeCell::new($empty)) }; _];

            #[cfg(target_os = "linux")]
            $crate::sys::fork::run_at_load!({
                unsafe extern "C" fn in_child() {
                    $crate::sys::fork::note_fork();
                    // SAFETY: the only thread is in `fork`, so it uses no entry.
                    SLOTS.iter().for_each(|slot| unsafe { slot.0.get().write($empty) });
                }
                // SAFETY: the handler runs in the child, while it has one thread.
                unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            });

            // SAFETY: see `Sync` above.
            unsafe { &*SLOTS[$crate::sys::spread(address, ENTRIES)].0.get() }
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
