//! Every load under criterion. There are many, so name some:
//! `cargo bench --bench criterion -- empty/`.

#[allow(dead_code, reason = "only the report has views")]
mod loads;

fn main() {
    let mut criterion = criterion::Criterion::default().configure_from_args();
    for suite in loads::suites::SUITES
        .iter()
        .filter(|suite| !["blocked", "idlers", loads::suites::ONE_CPU].contains(&suite.name))
    {
        harness::bench(&mut criterion, suite.name, &(suite.cells)());
    }
    criterion.final_summary();
}
