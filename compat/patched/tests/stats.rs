//! A patched program finds the line that waits, whichever version of parking_lot it uses.

use std::time::Duration;

#[test]
fn a_wait_is_recorded_at_the_line_that_called_parking_lot() {
    const BRIEF: Duration = Duration::from_millis(1);
    let (new, old) = (parking_lot::Mutex::new(()), parking_lot_012::Mutex::new(()));
    let lock = parking_lot_012::RwLock::new(());
    let _held = (new.lock(), old.lock(), lock.write());
    let first = line!() + 1;
    assert!(new.try_lock_for(BRIEF).is_none());
    assert!(old.try_lock_for(BRIEF).is_none());
    assert!(lock.try_read_for(BRIEF).is_none());
    assert!(lock.try_read_recursive_for(BRIEF).is_none());
    assert!(lock.try_write_for(BRIEF).is_none());

    let sites = parking_lot_012::stats::snapshot().sites;
    let mut lines = Vec::from_iter(
        sites.iter().flat_map(|site| site.location).map(|at| (at.file(), at.line())),
    );
    lines.sort();
    assert_eq!(lines, Vec::from_iter((first..first + 5).map(|line| (file!(), line))));
}
