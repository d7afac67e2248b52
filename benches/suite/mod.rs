//! The single-threaded cases, which both `criterion.rs` and `compare/` run.

mod wheel;

use std::env;
use std::process::{self, Command};
use std::time::Duration;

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
    wheel::cases()
}

pub const TUNABLES: &str = "GLIBC_TUNABLES";

/// Runs this program again with glibc told to keep freed memory. Otherwise whoever's allocations happen to fall under
/// its 32 MiB threshold is spared the page faults that the others are timed taking.
pub fn level_the_allocator() {
    if env::var_os(TUNABLES).is_none() {
        let mut again = Command::new(env::current_exe().unwrap());
        again
            .args(env::args().skip(1))
            .env(TUNABLES, "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=17179869184");
        process::exit(again.status().unwrap().code().unwrap_or(1));
    }
}

/// glibc merges freed small blocks at the next large request, which would bill one contender for another's garbage.
pub fn tidy_the_allocator() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 20)));
}

pub const OURS: &str = "tickwheel";

pub fn size_label(timers: usize) -> String {
    match timers {
        0..1000 => timers.to_string(),
        1000..1_000_000 => format!("{}k", timers / 1000),
        _ => format!("{}M", timers / 1_000_000),
    }
}

pub fn per_op(elapsed: Duration, ops: usize) -> f64 {
    elapsed.as_nanos() as f64 / ops as f64
}
