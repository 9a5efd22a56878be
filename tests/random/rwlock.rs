//! Raw locks have no guards to borrow them, so they can also be moved while they are held.

use breakstep::RawRwLock;
use breakstep::lock_api::{
    RawRwLock as _, RawRwLockDowngrade, RawRwLockFair, RawRwLockUpgrade, RawRwLockUpgradeDowngrade,
    RawRwLockUpgradeFair,
};
use proptest::prelude::*;

use super::{common, operations};

/// More than a thread has slots, so that some locks share one.
const LOCKS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Holder {
    #[default]
    None,
    Upgradable,
    Writer,
}

#[derive(Clone, Copy, Debug, Default)]
struct Reference {
    readers: u32,
    holder: Holder,
}

fn guard<G: Default>() -> G {
    G::default()
}

fn apply(lock: &RawRwLock, Reference { readers, holder }: &mut Reference, kind: u8, is_fair: bool) {
    // SAFETY: the reference says what this thread holds.
    unsafe {
        match (kind, *holder) {
            (0 | 1, _) => {
                assert_eq!(lock.try_lock_shared().is_some(), *holder != Holder::Writer);
                *readers += u32::from(*holder != Holder::Writer);
            }
            (2..=4, _) if *readers > 0 => {
                if is_fair {
                    lock.unlock_shared_fair(guard())
                } else {
                    lock.unlock_shared(guard())
                }
                *readers -= 1;
            }
            // So many reads make the next ones take slots.
            (5, Holder::None | Holder::Upgradable) => (0..70).for_each(|_| {
                let both = [lock.lock_shared(), lock.lock_shared()];
                both.into_iter().for_each(|guard| lock.unlock_shared(guard));
            }),
            (6, _) => {
                let is_free = *holder == Holder::None && *readers == 0;
                assert_eq!(lock.try_lock_exclusive().is_some(), is_free);
                *holder = if is_free { Holder::Writer } else { *holder };
            }
            (7, Holder::None) => {
                assert!(lock.try_lock_upgradable().is_some());
                *holder = Holder::Upgradable;
            }
            (7, Holder::Upgradable) => {
                assert_eq!(lock.try_upgrade(guard()).is_ok(), *readers == 0);
                *holder = if *readers == 0 { Holder::Writer } else { *holder };
            }
            (7, Holder::Writer) => {
                lock.downgrade_to_upgradable(guard());
                *holder = Holder::Upgradable;
            }
            (8, Holder::Upgradable | Holder::Writer) => {
                match std::mem::take(holder) {
                    Holder::Writer => lock.downgrade(guard()),
                    _ => lock.downgrade_upgradable(guard()),
                };
                *readers += 1;
            }
            (_, Holder::Upgradable | Holder::Writer) => match (std::mem::take(holder), is_fair) {
                (Holder::Writer, true) => lock.unlock_exclusive_fair(guard()),
                (Holder::Writer, false) => lock.unlock_exclusive(guard()),
                (_, true) => lock.unlock_upgradable_fair(guard()),
                (_, false) => lock.unlock_upgradable(guard()),
            },
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn locks_are_held_exactly_when_the_reference_is(operations in operations(11)) {
        // A thread of its own has no slots left filled by an earlier case.
        common::on_threads(1, |_| {
            let (mut locks, mut references) = ([const { RawRwLock::INIT }; LOCKS], [Reference::default(); LOCKS]);
            locks.iter().zip(&mut references).for_each(|(lock, reference)| apply(lock, reference, 5, false));
            for &(kind, which, number) in &operations {
                // The first and the ninth are the likeliest to share a slot.
                let which = *which.get(&[0, 0, 1, 8, 8, 9]);
                if kind == 10 {
                    locks.swap(which, number as usize);
                    references.swap(which, number as usize);
                } else {
                    apply(&locks[which], &mut references[which], kind, number == 0);
                }
                for (lock, &Reference { readers, holder }) in locks.iter().zip(&references) {
                    assert_eq!(lock.is_locked(), readers > 0 || holder != Holder::None);
                    assert_eq!(lock.is_locked_exclusive(), holder == Holder::Writer);
                }
            }
        });
    }
}
