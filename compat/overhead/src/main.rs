//! Prints the throughput of the locks with this build's features, over that without them.

use std::time::Duration;

use harness::{Cell, Contender, Method, Plan, Probe, Role, Work};

/// A cache line of its own keeps the two builds alike.
#[repr(align(128))]
struct Alone<T>(T);

/// Makes a contender that calls `$method` on a `$lock` of `$build`.
macro_rules! contender {
    ($build:ident, $role:ident, $lock:ident.$method:ident, $inside:expr, $outside:expr) => {
        Contender::new(stringify!($build), Role::$role, move |plan: Plan| {
            let Alone(lock) = &Alone($build::$lock::new(()));
            harness::run(plan, |_| {
                move |probe: &mut Probe| {
                    let guard = lock.$method();
                    probe.work_about($inside);
                    drop(guard);
                    probe.work_about($outside);
                }
            })
        })
    };
}

fn main() -> std::io::Result<()> {
    #[cfg(feature = "profile")]
    probed::profile::start()?;
    let mut cells = Vec::new();
    for (inside, outside) in [(0, 0), (20, 100), (200, 100)] {
        let load = format!("{inside}ns in, {outside}ns out");
        let [inside, outside] = [inside, outside].map(|it| Work::new(Duration::from_nanos(it)));
        macro_rules! add {
            ($lock:ident.$method:ident, $threads:expr) => {
                cells.extend($threads.map(|threads| Cell {
                    load: format!("{}: {load}", stringify!($method)),
                    threads,
                    contenders: vec![
                        contender!(probed, Ours, $lock.$method, inside, outside),
                        contender!(plain, Peer, $lock.$method, inside, outside),
                    ],
                }))
            };
        }
        add!(Mutex.lock, [1, 2, 16]);
        add!(RwLock.read, [1]);
        add!(RwLock.write, [1, 16]);
    }
    let method = Method { length: Duration::from_millis(20), rounds: 21, waits: false };
    for row in harness::compare(&cells, method).iter().filter(|row| row.role == Role::Ours) {
        println!(
            "{:28} {:2} threads  {}",
            row.load,
            row.threads,
            row.ratio_text().unwrap_or_default()
        );
    }
    harness::cpu().map(|cpu| println!("{cpu}"))
}
