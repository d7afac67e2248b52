//! `src/runner/pool/activity.rs`, as loom can model it: no time passes, and every busy worker counts as blocked.

use std::time::Duration;

pub(super) fn sleep(_length: Duration) {
    loom::thread::yield_now();
}

#[derive(Clone)]
pub(super) struct Activity;

pub(super) fn count_runnable(_workers: &[Activity]) -> usize {
    0
}

pub(super) struct Meter;

impl Meter {
    pub(super) fn of_this_thread() -> Meter {
        Meter
    }

    pub(super) fn activity(&self) -> Activity {
        Activity
    }

    pub(super) fn task_starts(&mut self) {}
}
