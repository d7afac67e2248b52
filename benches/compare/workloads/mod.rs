//! Every benchmark, grouped as the sections of `docs/benchmarks.md`.

mod calls;
mod closures;
mod delay_queue;
mod firing;
mod heartbeats;
mod lateness;
mod meter;
#[cfg(feature = "middleware")]
mod middleware;
mod operations;
mod runtimes;
mod schedulers;
mod timeouts;

pub use runtimes::tokio_has_test_util;

use crate::bench::Bench;
use crate::measure::Process::{self, Fresh, Shared};
use crate::suite;

/// The section of wheel cases that take too long to be part of every published run, and how their names end.
pub const UNPUBLISHED: &str = "slow";
const SLOW: [&str; 3] = ["/10M", "/reset anywhere/1M", "/churn 256 B/1M"];

pub struct Section {
    pub name: &'static str,
    /// Odd, so that the median is a run.
    pub rounds: u64,
    pub process: Process,
    pub benches: Vec<Bench>,
}

pub fn sections() -> Vec<Section> {
    let section = |name, rounds, process, benches| Section { name, rounds, process, benches };
    let is_slow = |bench: &Bench| SLOW.iter().any(|end| bench.name.ends_with(end));
    let (slow, wheel) = suite::cases().into_iter().map(Bench::from).partition(is_slow);
    vec![
        section("calls", 5, Fresh, calls::benches()),
        section("heartbeats", 3, Fresh, heartbeats::benches()),
        section("purgatory", 5, Fresh, closures::purgatory_benches()),
        section("lateness", 3, Fresh, lateness::benches()),
        section("tick", 3, Fresh, heartbeats::tick_benches()),
        section("firing", 3, Fresh, firing::benches()),
        section("schedule+cancel", 5, Fresh, closures::cancel_benches()),
        section("timeouts", 5, Fresh, timeouts::benches()),
        #[cfg(feature = "middleware")]
        section("middleware", 5, Fresh, middleware::benches()),
        section("DelayQueue", 3, Fresh, delay_queue::benches()),
        section("wheel", 3, Shared, wheel),
        section("operations", 3, Shared, operations::benches()),
        section(UNPUBLISHED, 1, Shared, slow),
    ]
}
