//! Lookups among 100,000 keys with Zipf's skew. Each cache holds a tenth of them.

use harness::{Plan, Probe, Sample};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

const KEYS: usize = 100_000;
const CAPACITY: usize = 10_000;

/// Warms the cache, and has each thread `look_up` one key after another.
pub fn with_skewed_keys(plan: Plan, look_up: impl Fn(u64) + Sync) -> Sample {
    let skew = rand_distr::Zipf::new(KEYS as f64, 1.0).expect("the parameters are valid");
    (1..=CAPACITY as u64).for_each(&look_up);
    harness::run(plan, |thread| {
        let (mut rng, look_up) = (SmallRng::seed_from_u64(thread as u64), &look_up);
        move |probe: &mut Probe| {
            let key = rng.sample::<f64, _>(skew) as u64;
            probe.wait(|| look_up(key));
        }
    })
}

pub fn moka(plan: Plan) -> Sample {
    let cache = moka::sync::Cache::new(CAPACITY as u64);
    with_skewed_keys(plan, |key| assert_eq!(cache.get_with(key, || !key), !key))
}

pub fn quick_cache(plan: Plan) -> Sample {
    let cache = quick_cache::sync::Cache::new(CAPACITY);
    with_skewed_keys(plan, |key| {
        assert_eq!(cache.get_or_insert_with(&key, || Ok::<_, ()>(!key)), Ok(!key))
    })
}

#[cached::cached(max_size = 10_000)]
fn invert(key: u64) -> u64 {
    !key
}

pub fn memoised(plan: Plan) -> Sample {
    with_skewed_keys(plan, |key| assert_eq!(invert(key), !key))
}

/// An interner keeps every key.
pub fn interned(plan: Plan) -> Sample {
    let names = Vec::from_iter((0..=KEYS).map(|key| format!("identifier_{key}")));
    with_skewed_keys(plan, |key| {
        let name = &names[key as usize];
        assert_eq!(ustr::ustr(name).as_str(), name);
    })
}
