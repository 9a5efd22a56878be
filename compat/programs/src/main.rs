//! Runs one load once, and prints its sample as JSON. Every load checks its results, and its
//! waits are whole operations.

mod caches;
mod pool;
mod profile;
mod services;
mod tasks;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use harness::{Plan, Sample};

#[derive(Clone, Copy, ValueEnum)]
enum Load {
    Moka,
    QuickCache,
    Cached,
    Ustr,
    R2d2Work,
    R2d2Sleep,
    Prometheus,
    Log4rs,
    Sled,
    TokioChannels,
    TokioSemaphore,
    TokioBlocking,
    #[value(name = "tokio-blocking-10us")]
    TokioBlockingLonger,
}

impl Load {
    fn run(self, plan: Plan) -> Sample {
        match self {
            Self::Moka => caches::moka(plan),
            Self::QuickCache => caches::quick_cache(plan),
            Self::Cached => caches::memoised(plan),
            Self::Ustr => caches::interned(plan),
            Self::R2d2Work => pool::working(plan),
            Self::R2d2Sleep => pool::sleeping(plan),
            Self::Prometheus => services::metrics(plan),
            Self::Log4rs => services::log(plan),
            Self::Sled => services::database(plan),
            Self::TokioChannels => tasks::channels(plan),
            Self::TokioSemaphore => tasks::semaphore(plan),
            Self::TokioBlocking => tasks::blocking(Duration::from_micros(2), plan),
            Self::TokioBlockingLonger => tasks::blocking(Duration::from_micros(10), plan),
        }
    }
}

/// Runs one load once, and prints its sample as JSON.
#[derive(Parser)]
struct Options {
    load: Load,
    threads: usize,
    millis: u64,
    /// Time each operation
    #[arg(long)]
    clocked: bool,
    /// Find the share of the CPU time that is spent in locks
    #[arg(long)]
    profiled: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Options { load, threads, millis, clocked, profiled } = Options::parse();
    let plan = Plan { threads, length: Duration::from_millis(millis), clocked };
    let sample = if profiled { profile::run(|| load.run(plan))? } else { load.run(plan) };
    Ok(serde_json::to_writer(std::io::stdout(), &sample)?)
}
