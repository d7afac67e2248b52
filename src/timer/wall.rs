//! Following the wall clock.
//!
//! A wall-clock deadline is filed like any other, at the monotonic time it corresponds to. If the wall clock then
//! steps back, the task comes up too soon, and is filed again. If it steps forward, the driver refiles them all.

use std::time::{Duration, SystemTime};

use super::engine::Engine;
use super::shard::Shard;
use super::work::Work;
use crate::Key;
use crate::clock::{Moment, WallDeadline};
use crate::sync::atomic::Ordering::Relaxed;

/// How often the driver compares the system's clocks while any task follows the wall clock.
pub(super) const POLL: Duration = Duration::from_millis(500);
/// A smaller change of skew, in nanoseconds, may be only a pause between reading the system's two clocks.
const NOISE: i128 = 50_000_000;

pub(super) struct WallTasks {
    count: usize,
    /// The least skew that any of them was filed with, or `i128::MAX` while the driver is not watching.
    least_skew: i128,
}

impl WallTasks {
    pub(super) fn new() -> WallTasks {
        WallTasks { count: 0, least_skew: i128::MAX }
    }

    /// Counts a new deadline, and says whether the driver needs to look.
    pub(super) fn add(&mut self, deadline: WallDeadline) -> bool {
        let news = deadline.skew + NOISE < self.least_skew;
        self.count += 1;
        self.least_skew = self.least_skew.min(deadline.skew);
        news
    }

    #[inline]
    pub(super) fn forget(&mut self, work: &Work) {
        self.count -= usize::from(work.wall_time().is_some());
    }
}

impl Engine {
    /// Refiles the shard's wall-clock tasks if that clock has stepped forward.
    pub(super) fn follow_wall_clock(&self, shard: &Shard, moment: &Moment) {
        let mut state = shard.lock();
        if state.wall.count == 0 {
            state.wall = WallTasks::new();
            return shard.watches_wall.store(false, Relaxed);
        }
        let noise = if self.clock.manual().is_some() { 0 } else { NOISE };
        if moment.skew() <= state.wall.least_skew + noise {
            return;
        }
        state.wall.least_skew = moment.skew();
        let parts = state.wheel.parts();
        drop(state);

        let mut tasks: Vec<(SystemTime, Key)> = Vec::new();
        for part in 0..parts {
            let state = shard.lock();
            let waiting = state.wheel.part(part).filter(|&(_, tick, _)| tick > moment.tick);
            tasks.extend(waiting.filter_map(|(key, _, work)| Some((work.wall_time()?, key))));
        }
        // Those that the step made overdue fire in the order in which they are refiled.
        tasks.sort_unstable_by_key(|&(time, key)| (time, key.sequence));
        for (time, key) in tasks {
            let mut state = shard.lock();
            if state.wheel.get(key).and_then(|work| work.wall_time()) == Some(time) {
                let mut deadline = self.clock.wall_deadline(time, moment);
                // The time that was stepped over never passed, so a fixed rate has no runs to make up in it.
                deadline.at = deadline.at.max(moment.now);
                // This is the driver, so it needs no news.
                _ = shard.retarget(&mut state, key, &deadline);
            }
        }
    }
}
