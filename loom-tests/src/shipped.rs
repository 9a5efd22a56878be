//! The simulator mounts this file too.

/// Mounts files of breakstep where they expect to be.
macro_rules! shipped {
    ($($module:ident = $path:literal;)*) => {$(
        #[allow(dead_code, unused_imports, reason = "no model calls the whole public API")]
        #[allow(clippy::modulo_one, reason = "the model shrinks a constant to one")]
        #[path = $path]
        mod $module;
    )*};
}
