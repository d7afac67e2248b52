//! Every benchmark, as a list of cases that both `criterion.rs` and `compare/` run.

mod threads;
mod timer;
mod wheel;

/// One run with the given seed. It checks its own result, and returns nanoseconds: per operation unless the case's
/// name says otherwise.
pub type Run = Box<dyn Fn(u64) -> f64>;

/// One workload at one size, for each contender. Ours comes first.
pub struct Case {
    /// `interface/workload/size`.
    pub name: String,
    pub contenders: Vec<(&'static str, Run)>,
    /// Whether the default `cargo bench` has time for it.
    pub standard: bool,
}

pub fn cases() -> Vec<Case> {
    [wheel::cases(), timer::cases()].into_iter().flatten().collect()
}

pub const OURS: &str = "tickwheel";

fn size_label(timers: usize) -> String {
    match timers {
        0..1000 => timers.to_string(),
        1000..1_000_000 => format!("{}k", timers / 1000),
        _ => format!("{}M", timers / 1_000_000),
    }
}

fn per_op(elapsed: std::time::Duration, ops: usize) -> f64 {
    elapsed.as_nanos() as f64 / ops as f64
}
