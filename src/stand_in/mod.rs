//! What takes the place of the blocking protocols inside a user's model.
//!
//! The real ones would bury the user's states under their own, and have models of their own.
//! Each stand-in has the methods of its protocol, so the `lock_api` layer is the shipped one.
//! They serve waiters in any order, and any wait with a deadline may time out. Each alias below
//! is given the real type, and outside a user's model is that type.

#[cfg(checker)]
mod condvar;
#[cfg(checker)]
mod mutex;
#[cfg(checker)]
mod rwlock;

cfg_select! {
    checker => {
        pub(crate) type Mutex<Real> = mutex::Lock<Real>;
        pub(crate) type Sleepers<Real> = condvar::Sleepers<Real>;
        pub(crate) type Readers<Real> = rwlock::Readers<Real>;
    }
    _ => {
        pub(crate) type Mutex<Real> = Real;
        pub(crate) type Sleepers<Real> = Real;
        pub(crate) type Readers<Real> = Real;
    }
}
