//! What takes the place of the blocking protocols inside a user's model.
//!
//! The real ones would bury the user's states under their own, and have models of their own.
//! Each stand-in has the methods of its protocol, so the `lock_api` layer is the shipped one.
//! They serve waiters in any order, and any wait with a deadline may time out.

pub(crate) mod condvar;
pub(crate) mod mutex;
pub(crate) mod rwlock;
