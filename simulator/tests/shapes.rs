//! The simulator as its users run it. Its figures are simulated, so they are exact.

use std::process::{Command, Output};

use harness::Row;

fn run(flags: &str) -> Output {
    Command::new(env!("CARGO_BIN_EXE_simulator")).args(flags.split(' ')).output().unwrap()
}

fn rows(flags: &str) -> Vec<Row> {
    let output = run(&format!("--csv {flags}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    csv::Reader::from_reader(&output.stdout[..]).deserialize().map(Result::unwrap).collect()
}

fn mops(contender: &str, flags: &str) -> f64 {
    rows(&format!("--only {contender} {flags}"))[0].mops
}

#[test]
fn the_same_flags_give_the_same_output() {
    for load in ["mutex --lines 2", "cas"] {
        let flags = format!("--load {load} --cores 16 --threads 40 --busy 3 --time 5ms --csv");
        let [first, second, reseeded] =
            [1, 1, 2].map(|seed| run(&format!("{flags} --seed {seed}")).stdout);
        assert!(first == second && first != reseeded);
    }
}

#[test]
fn one_thread_pays_exactly_for_what_it_does() {
    // A CAS of 6 ns and a load of 0.3 ns.
    let measured = mops("breakstep", "--load cas --cores 1 --inside 0 --outside 0 --time 1ms");
    assert!((measured * 6.3 / 1_000.0 - 1.0).abs() < 0.01, "{measured}");
}

#[test]
fn readers_scale_with_the_cores_unless_they_share_a_counter() {
    let flags =
        |cores| format!("--load rwlock --inside 20 --outside 50 --cores {cores} --time 1500us");
    let speed_up = |name| mops(name, &flags(64)) / mops(name, &flags(1));
    assert!(speed_up("breakstep") > 0.8 * 64.0 && speed_up("counter") < 1.0);
}

#[test]
fn test_and_set_collapses_as_cores_are_added_and_mcs_stays_flat() {
    for profile in ["intel", "amd", "arm"] {
        let kept = |lock| {
            let on = |cores| mops(lock, &format!("--profile {profile} --cores {cores} --time 2ms"));
            on(128) / on(32)
        };
        assert!(kept("test-and-set") < 0.35 && kept("mcs") > 0.6, "{profile}");
    }
}

#[test]
fn queue_spin_locks_collapse_once_threads_outnumber_cores() {
    let kept = |lock| mops(lock, "--cores 8 --threads 16") / mops(lock, "--cores 8 --threads 8");
    assert!(kept("ticket") < 0.2 && kept("mcs") < 0.2);
    assert!(kept("futex") > 0.5 && kept("breakstep") > 0.5);
}

#[test]
fn busy_threads_take_their_share_of_the_cores() {
    let row = &rows("--only futex --cores 4 --busy 4 --inside 0 --outside 50us --time 200ms")[0];
    assert!((1.9..2.1).contains(&row.cpu), "{}", row.cpu);
}

#[test]
fn no_thread_of_breakstep_starves_on_64_cores() {
    let row = &rows("--only breakstep --cores 64 --inside 0 --outside 0")[0];
    assert!(row.jain > 0.9 && row.worst_ns < Some(25_000_000), "{row:?}");
}

#[test]
fn a_bad_flag_is_named() {
    for flags in [
        "--cores 0",
        "--cores 129",
        "--threads -1",
        "--inside fast",
        "--time 1e300",
        "--time 1ms --inside 1ms",
        "--profile vax",
        "--only nobody",
        "--lines 1 --load cas",
        "--locks 2 --load jobs",
        "--load jobs --threads 1",
        "--latencies 0",
    ] {
        let output = run(flags);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && error.contains(flags.split(' ').next().unwrap()),
            "{error}"
        );
    }
}
