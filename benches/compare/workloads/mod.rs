//! Every benchmark, grouped as the sections of `docs/benchmarks.md`.

mod calls;
mod closures;
mod delay_queue;
mod firing;
mod heartbeats;
mod lateness;
mod meter;
mod operations;
mod runtimes;
mod schedulers;
mod timeouts;

pub use runtimes::tokio_has_test_util;

use crate::bench::Bench;
use crate::measure::Process::{self, Fresh, Shared};
use crate::suite;

pub struct Section {
    pub name: &'static str,
    /// Odd, so that the median is a run.
    pub rounds: u64,
    pub process: Process,
    pub benches: Vec<Bench>,
}

pub fn sections() -> Vec<Section> {
    let section = |name, rounds, process, benches| Section { name, rounds, process, benches };
    vec![
        section("calls", 3, Fresh, calls::benches()),
        section("heartbeats", 3, Fresh, heartbeats::benches()),
        section("purgatory", 5, Fresh, closures::purgatory_benches()),
        section("lateness", 3, Fresh, lateness::benches()),
        section("tick", 3, Fresh, heartbeats::tick_benches()),
        section("firing", 3, Fresh, firing::benches()),
        section("schedule+cancel", 3, Fresh, closures::cancel_benches()),
        section("timeouts", 3, Fresh, timeouts::benches()),
        section("DelayQueue", 3, Fresh, delay_queue::benches()),
        section("wheel", 3, Shared, suite::cases().into_iter().map(Bench::from).collect()),
        section("operations", 3, Shared, operations::benches()),
    ]
}
