//! That this resolves is the test. It also runs tokio and breakstep side by side on the patch.

use std::time::Duration;

use breakstep::retry::{Retry, Schedule};
use fastrand as _;

fn main() {
    assert_eq!(size_of::<parking_lot::Mutex<()>>(), 4, "parking_lot is not patched");
    tracing_subscriber::fmt().init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let attempts = tokio::sync::Mutex::new(0);
    let attempt = async || {
        let mut attempts = attempts.lock().await;
        *attempts += 1;
        if *attempts < 3 { Err("too soon") } else { Ok(*attempts) }
    };
    let retry = Retry::new(Schedule::new(Duration::from_millis(1), Duration::from_millis(2)));
    assert_eq!(runtime.block_on(retry.call_tokio(attempt, |_| true)), Ok(3));
}
