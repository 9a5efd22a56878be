//! Walking this thread's stack.

use backtrace::Frame;

/// A deeper stack loses its outermost frames.
pub(crate) const MOST_FRAMES: usize = 96;

/// Calls `visit` with each frame and its depth, from the innermost. It allocates nothing and takes
/// no lock, because the caller may be inside the allocator.
pub(crate) fn walk(mut visit: impl FnMut(usize, &Frame)) {
    let mut depths = 0..MOST_FRAMES;
    if !cfg!(all(windows, target_pointer_width = "32")) {
        // SAFETY: only the walker of 32-bit Windows needs a lock.
        unsafe {
            backtrace::trace_unsynchronized(|frame| {
                depths.next().map(|depth| visit(depth, frame)).is_some()
            });
        }
    }
}
