//! The driver's watch on the wall clock, over all shards.

use super::state::State;
use super::wall::Watch;
use crate::clock::{Clock, NEVER_TICK};
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::timer::shard::{ShardState, Shards};

/// For each shard, whether any task there may be following the wall clock. Written under that shard's lock.
pub(in crate::timer) struct WallWatch(Box<[AtomicBool]>);

impl WallWatch {
    pub(super) fn new(shards: usize) -> WallWatch {
        WallWatch((0..shards).map(|_| AtomicBool::new(false)).collect())
    }

    pub(super) fn begin(&self, shard: usize) {
        self.0[shard].store(true, Relaxed);
    }

    /// Moves the tasks that follow the wall clock, if it has stepped.
    pub(in crate::timer) fn follow(&self, clock: &Clock, shards: &Shards<State>) {
        for (shard, follows) in shards.iter().zip(&self.0).filter(|(_, flag)| flag.load(Relaxed)) {
            let mut state = shard.lock();
            let watch = state.deadlines.wall.watch(clock);
            follows.store(watch != Watch::Ended, Relaxed);
            let pages = if watch == Watch::Stepped { state.wheel().pages() } else { 0 };
            drop(state);

            let mut tasks = Vec::new();
            (0..pages).for_each(|page| tasks.extend(shard.lock().wall_tasks(page, clock.moment())));
            // Those that the step made overdue fire in the order in which they are moved.
            tasks.sort_unstable_by_key(|&(time, key)| (time, key.sequence()));
            for (_, key) in tasks {
                let mut state = shard.lock();
                let State { deadlines, pages, .. } = &mut *state;
                let tick = pages.lock(key).and_then(|mut entry| deadlines.follow_step(clock, key, &mut entry));
                // This is the driver, so there is nobody to tell.
                _ = shard.publish(&state, tick.unwrap_or(NEVER_TICK));
            }
        }
    }

    pub(in crate::timer) fn is_needed(&self) -> bool {
        self.0.iter().any(|flag| flag.load(Relaxed))
    }
}
