//! Measures contenders side by side.
//!
//! A load is a list of [`Cell`]s, each a set of [`Contender`]s that do the same
//! job. A contender sets up its shared state, hands [`run`] one operation to
//! repeat, and checks the result. [`compare`] turns cells into [`Row`]s, and
//! [`bench`] gives the same cells to criterion.

mod compare;
mod exit;
pub mod flags;
mod plot;
mod report;
mod run;
mod summary;
mod tasks;
mod work;

pub use compare::{Cell, Contender, Method, Role, bench, compare};
pub use exit::exit_code;
pub use plot::{Plot, Scale};
pub use report::{Row, fill_in, markdown, read_csv, table, write_csv};
pub use run::{Plan, Probe, Sample, beside_busy_threads, is_winding_down, run, run_until};
pub use summary::{LOSS, Spread, cpu, verdict};
pub use tasks::{end_task_wait, run_tasks, run_tasks_on};
pub use work::Work;
