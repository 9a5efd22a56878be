//! What `profile` records, and the files that it writes.

mod common;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use breakstep::profile::{self, Profile, Role};
use breakstep::{Condvar, Mutex, RwLock};
use common::*;

const LONG: Duration = Duration::from_millis(20);
const LONG_HOLDS: u32 = 20;
const WAITERS: usize = 4;

#[inline(never)]
fn hold_long<G>(guard: G) {
    thread::sleep(LONG);
    drop(guard);
}

#[inline(never)]
fn hold_briefly<G>(lock: impl Fn() -> G) {
    drop(lock());
}

/// One thread holds a lock rarely and for long, while others take it all the time.
fn run_with_culprit<A, B>(rare: impl Fn() -> A + Sync, often: impl Fn() -> B + Sync) {
    let is_over = AtomicBool::new(false);
    on_threads(1 + WAITERS, |index| {
        if index == 0 {
            for _ in 0..LONG_HOLDS {
                hold_long(rare());
                thread::sleep(LONG / 2);
            }
            is_over.store(true, Relaxed);
        }
        while !is_over.load(Relaxed) {
            hold_briefly(&often);
            thread::sleep(Duration::from_micros(20));
        }
    });
}

fn run_on_mutex() {
    let mutex = Mutex::new(());
    run_with_culprit(|| mutex.lock(), || mutex.lock());
}

/// The time of `role`'s stacks that pass through `function`.
fn time_in(profile: &Profile, role: Role, function: &str) -> Duration {
    let stacks = profile.stacks.iter().filter(|stack| stack.role == role);
    let through = stacks.filter(|it| it.frames.iter().any(|it| it.function.contains(function)));
    through.map(|stack| stack.time).sum()
}

fn assert_blames_the_culprit(run: impl FnOnce()) {
    in_own_process(|| {
        profile::start().unwrap();
        run();
        let profile = profile::snapshot();
        let first = &profile.stacks[0];
        assert_eq!(first.role, Role::Holder);
        assert!(first.frames[0].function.contains("hold_long"), "{first:#?}");
        assert!(first.frames[0].line.as_ref().unwrap().0.ends_with(file!()));
        // It is charged for several waiters at once, and so for longer than it held the lock.
        assert!(first.time > LONG * LONG_HOLDS * 2, "{first:#?}");
        assert!(time_in(&profile, Role::Waiter, "hold_briefly") > LONG * LONG_HOLDS * 2);
    });
}

#[test]
fn a_rare_long_holder_of_a_mutex_ranks_first() {
    assert_blames_the_culprit(run_on_mutex);
}

#[test]
fn a_rare_long_writer_ranks_first() {
    let lock = RwLock::new(());
    assert_blames_the_culprit(|| run_with_culprit(|| lock.write(), || lock.read()));
}

#[test]
fn a_rare_long_reader_ranks_first() {
    let lock = RwLock::new(());
    assert_blames_the_culprit(|| run_with_culprit(|| lock.read(), || lock.write()));
}

#[test]
fn only_the_holder_of_the_awaited_lock_is_charged() {
    #[inline(never)]
    fn hold_another_lock(mutex: &Mutex<()>) {
        let _held = mutex.lock();
        thread::sleep(Duration::from_millis(1));
    }
    profile::start().unwrap();
    thread::scope(|scope| {
        let (culprit, other) = (scope.spawn(run_on_mutex), Mutex::new(()));
        while !culprit.is_finished() {
            hold_another_lock(&other);
        }
    });
    let profile = profile::snapshot();
    assert!(!time_in(&profile, Role::Holder, "hold_long").is_zero());
    assert!(time_in(&profile, Role::Holder, "hold_another_lock").is_zero());
}

#[test]
fn a_wait_on_a_condvar_is_apart_and_blames_nobody() {
    in_own_process(|| {
        profile::start().unwrap();
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        eventually(|| {
            condvar.wait_for(&mut mutex.lock(), LONG);
            !profile::snapshot().stacks.is_empty()
        });
        assert!(profile::snapshot().stacks.iter().all(|stack| stack.role == Role::Condvar));
    });
}

#[test]
fn nothing_is_recorded_before_the_start() {
    in_own_process(|| {
        run_on_mutex();
        assert_eq!(profile::snapshot().stacks, []);
    });
}

#[cfg(target_os = "linux")]
mod at_exit {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    /// Runs the calling test again as an unchanged program, and returns what that has complained of.
    fn run_profiled(file: &Path) -> Option<String> {
        if std::env::var_os("BREAKSTEP_PROFILE").is_some() {
            std::env::set_current_dir("/").unwrap();
            run_on_mutex();
            return None;
        }
        let child = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .current_dir(env!("CARGO_TARGET_TMPDIR"))
            .env("BREAKSTEP_PROFILE", file)
            .output()
            .unwrap();
        assert!(child.status.success());
        Some(String::from_utf8(child.stderr).unwrap())
    }

    fn written_to(name: &str) -> Option<Vec<u8>> {
        assert_eq!(run_profiled(name.as_ref())?, "");
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        let bytes = std::fs::read(&path).unwrap();
        std::fs::remove_file(path).unwrap();
        Some(bytes)
    }

    #[test]
    fn inferno_draws_the_folded_stacks() {
        let Some(folded) = written_to("contention.folded") else { return };
        let mut picture = Vec::new();
        inferno::flamegraph::from_reader(&mut Default::default(), &*folded, &mut picture).unwrap();
        let picture = String::from_utf8(picture).unwrap();
        for name in ["<title>holders", "<title>waiters", "hold_long", "hold_briefly"] {
            assert!(picture.contains(name), "{name} is missing");
        }
    }

    #[test]
    fn the_pprof_crate_decodes_the_other_format() {
        use pprof::protos::{Message, Profile};
        let Some(bytes) = written_to("contention.PB") else { return };
        let profile = Profile::parse_from_bytes(&bytes).unwrap();
        let text = |index: i64| &*profile.string_table[index as usize];
        let types = Vec::from_iter(profile.sample_type.iter().map(|it| text(it.ty)));
        assert_eq!(types, ["holders", "waiters", "condvars"]);
        let worst = profile.sample.iter().max_by_key(|sample| sample.value[0]).unwrap();
        let location = profile.location.iter().find(|it| it.id == worst.location_id[0]).unwrap();
        let function = profile.function.iter().find(|it| it.id == location.line[0].function_id);
        assert!(text(function.unwrap().name).contains("hold_long"));
        assert!(text(function.unwrap().filename).ends_with(file!()));
    }

    #[test]
    fn a_file_that_cannot_be_written_is_named_and_fails_nothing() {
        let Some(message) = run_profiled("no such folder/out".as_ref()) else { return };
        assert!(message.contains("no such folder/out") && message.contains("No such file"));
    }
}
