//! Misuses of each guard that must not compile. Each has a twin that compiles and differs in one
//! place, so that none can fail for another reason.

#![cfg(doctest)]

/// Makes two tests of the code `$before … $after`, which must compile with `$right` and not with `$wrong`.
macro_rules! twins {
    ($name:ident: $($before:literal),+; $right:literal or $wrong:literal; $after:literal) => {
        #[doc = concat!("```no_run\n#![forbid(unsafe_code)]\nuse breakstep::*;\n", $($before,)+ $right, $after, "\n```")]
        #[doc = concat!("```compile_fail\nuse breakstep::*;\n", $($before,)+ $wrong, $after, "\n```")]
        struct $name;
    };
}

/// Makes a module for each guard `G<'a, T>`, with the named tests.
macro_rules! guards {
    ($($module:ident = $guard:literal: $($test:ident),+;)*) => {$(
        mod $module {
            $(guards!(@$test $guard);)+
        }
    )*};
    (@borrows $guard:literal) => {
        twins!(CannotOutliveItsLock: "type G<'a, T> = ", $guard, "; fn f<'a>(g: G<'a, u8>) -> G<";
            "'a" or "'static"; ", u8> { g }");
    };
    // Otherwise `map` could return a reference that lives only for `'s`, as one for `'a`.
    (@bounded $guard:literal) => {
        twins!(CannotOutliveWhatItsDataBorrows: "type G<'a, T> = ", $guard, "; fn f<'a, 's";
            ": 'a" or ""; ">() { let _: Option<G<'a, &'s u8>> = None; }");
    };
    (@invariant $guard:literal) => {
        twins!(CannotShortenItsDataType: "type G<'a, T> = ", $guard, "; fn f<'a>(g: G<'a, &'static u8>) -> G<'a, &";
            "'static" or "'a"; " u8> { g }");
        twins!(CannotLengthenItsDataType: "type G<'a, T> = ", $guard, "; fn f<'a>(g: G<'a, fn(&'a u8)>) -> G<'a, fn(&";
            "'a" or "'static"; " u8)> { g }");
    };
    // Mapping drops the old part's type, which was all that limited the guard's life.
    (@remaps $guard:literal) => {
        twins!(CannotMapAwayALifetime: "type G<'a, T> = ", $guard, "; fn f<'s";
            ": 'static" or ""; ">(g: G<'s, (&'s u8, u8)>) { G::map(g, |_| Box::leak(Box::new(0_u8))); }");
        twins!(CannotTryToMapAwayALifetime: "type G<'a, T> = ", $guard, "; fn f<'s";
            ": 'static" or ""; ">(g: G<'s, (&'s u8, u8)>) { G::try_map(g, |_| Some(Box::leak(Box::new(0_u8)))); }");
    };
    (@shares $guard:literal) => {
        twins!(CannotShareACell: "type G<'a, T> = ", $guard, "; fn f(g: G<'static, ";
            "u8" or "std::cell::Cell<u8>"; ">) -> impl Sync { g }");
    };
    (@sends $guard:literal) => {
        twins!(CannotSendAnRc: "type G<'a, T> = ", $guard, "; fn f(g: G<'static, ";
            "u8" or "std::rc::Rc<u8>"; ">) -> impl Send { g }");
    };
}

guards! {
    mutex = "MutexGuard<'a, T>": borrows, bounded, invariant, shares;
    mapped_mutex = "MappedMutexGuard<'a, T>": borrows, bounded, invariant, shares;
    fair = "FairMutexGuard<'a, T>": borrows, bounded, invariant, shares;
    mapped_fair = "MappedFairMutexGuard<'a, T>": borrows, bounded, invariant, shares;
    reentrant = "ReentrantMutexGuard<'a, T>": borrows, bounded, shares;
    mapped_reentrant = "MappedReentrantMutexGuard<'a, T>": borrows, bounded, shares;
    read = "RwLockReadGuard<'a, T>": borrows, bounded, shares;
    mapped_read = "MappedRwLockReadGuard<'a, T>": borrows, bounded, shares;
    upgradable = "RwLockUpgradableReadGuard<'a, T>": borrows, bounded, invariant, shares;
    write = "RwLockWriteGuard<'a, T>": borrows, bounded, invariant, shares;
    mapped_write = "MappedRwLockWriteGuard<'a, T>": borrows, bounded, invariant, shares;
    arc_mutex = "ArcMutexGuard<RawMutex, T>": invariant, shares;
    arc_reentrant = "ArcReentrantMutexGuard<RawMutex, RawThreadId, T>": invariant;
    arc_read = "ArcRwLockReadGuard<RawRwLock, T>": invariant, shares;
    arc_upgradable = "ArcRwLockUpgradableReadGuard<RawRwLock, T>": invariant, shares;
    arc_write = "ArcRwLockWriteGuard<RawRwLock, T>": invariant, shares;

    like_std_mutex = "sync::MutexGuard<'a, T>": borrows, bounded, invariant, shares;
    like_std_read = "sync::RwLockReadGuard<'a, T>": borrows, bounded, shares;
    like_std_write = "sync::RwLockWriteGuard<'a, T>": borrows, bounded, invariant, shares;

    locked = "ordered::Locked<'a, T>": borrows, bounded, invariant, shares, sends;

    async_mutex = "future::MutexGuard<'a, T>": borrows, bounded, invariant, shares, sends;
    async_mapped_mutex = "future::MappedMutexGuard<'a, T>": borrows, bounded, invariant, shares, sends;
    async_read = "future::RwLockReadGuard<'a, T>": borrows, bounded, shares, sends;
    async_write = "future::RwLockWriteGuard<'a, T>": borrows, bounded, invariant, shares, sends;
    async_mapped_write = "future::RwLockMappedWriteGuard<'a, T>": borrows, bounded, invariant, shares, sends;
    async_upgradable = "future::RwLockUpgradableReadGuard<'a, T>": borrows, bounded, invariant, shares, sends;
    owned_upgradable = "future::OwnedRwLockUpgradableReadGuard<T>": invariant, shares, sends;
    owned_mutex = "future::OwnedMutexGuard<T>": invariant, shares, sends;
    owned_write = "future::OwnedRwLockWriteGuard<T>": invariant, shares, sends;
    owned_mapped_mutex = "future::OwnedMappedMutexGuard<u8, T>": invariant, remaps, shares, sends;
    owned_read = "future::OwnedRwLockReadGuard<u8, T>": invariant, remaps, shares, sends;
    owned_mapped_write = "future::OwnedRwLockMappedWriteGuard<u8, T>": invariant, remaps, shares, sends;
}

twins!(APermitCannotOutliveItsSemaphore:
    "fn f<'a>(permit: future::SemaphorePermit<'a>) -> future::SemaphorePermit<";
    "'a" or "'static"; "> { permit }");

twins!(AMappedGuardCannotReadFreedMemory:
    "use future::RwLockReadGuard as Guard;
    fn pick<'a, 's>(guard: Guard<'a, &'s str>, other: &'s str) -> Guard<'a, str> {
        Guard::map(guard, |_| other)
    }
    let (lock, other) = (future::RwLock::new(\"kept\"), String::from(\"freed\"));
    let picked = pick(lock.blocking_read(), &other);";
    "" or "drop(other);"; "println!(\"{picked}\"); drop(picked);");
