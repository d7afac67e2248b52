//! Which of a pool's workers are busy, and how many may be. It is all guarded by the pool's lock.

use std::sync::Arc;

use slab::Slab;

use super::activity::Activity;
use crate::sync::Condvar;

#[derive(Default)]
pub(super) struct Workers {
    all: Slab<Worker>,
    /// The last to go idle is the first to be called, so that light traffic leaves the others idle until they retire.
    idle: Vec<usize>,
    /// How many may be busy, which means not idle. It is at least one while there are any.
    limit: usize,
}

struct Worker {
    status: Status,
    call: Arc<Condvar>,
}

enum Status {
    Idle,
    /// Started or woken, but it has yet to look at the queue.
    Called,
    Working(Activity),
}

impl Workers {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn busy(&self) -> usize {
        self.all.len() - self.idle.len()
    }

    pub(super) fn are_too_many(&self) -> bool {
        self.busy() > self.limit
    }

    /// Lowers the limit. Those over it go idle as their tasks end.
    pub(super) fn limit_to(&mut self, limit: usize) {
        self.limit = self.limit.min(limit);
    }

    /// Raises the limit, if need be, so that `more` can be busy.
    pub(super) fn make_room_for(&mut self, more: usize) {
        self.limit = self.limit.max(self.busy() + more);
    }

    /// Adds a worker whose thread is about to start, and returns its id.
    pub(super) fn add(&mut self) -> usize {
        self.make_room_for(1);
        self.all.insert(Worker { status: Status::Called, call: Arc::default() })
    }

    pub(super) fn remove(&mut self, id: usize) {
        self.all.remove(id);
        self.idle.retain(|&idle| idle != id);
    }

    pub(super) fn set_working(&mut self, id: usize, activity: Activity) {
        self.all[id].status = Status::Working(activity);
    }

    /// Returns what the worker should wait on.
    pub(super) fn set_idle(&mut self, id: usize) -> Arc<Condvar> {
        self.all[id].status = Status::Idle;
        self.idle.push(id);
        Arc::clone(&self.all[id].call)
    }

    pub(super) fn is_idle(&self, id: usize) -> bool {
        matches!(self.all[id].status, Status::Idle)
    }

    /// Makes an idle worker busy, if the limit allows. Returns what to notify, which is best done outside the lock.
    pub(super) fn call_idle(&mut self) -> Option<Arc<Condvar>> {
        let id = (self.busy() < self.limit).then(|| self.idle.pop())??;
        self.all[id].status = Status::Called;
        Some(Arc::clone(&self.all[id].call))
    }

    pub(super) fn wake_idle(&self) {
        for &id in &self.idle {
            self.all[id].call.notify_one();
        }
    }

    /// What the busy workers are doing, or `None` while one has yet to start: until then, a slow queue says nothing
    /// about its tasks.
    pub(super) fn activities(&self) -> Option<Vec<Activity>> {
        let busy = self.all.iter().filter_map(|(_, worker)| match &worker.status {
            Status::Idle => None,
            Status::Called => Some(None),
            Status::Working(activity) => Some(Some(activity.clone())),
        });
        busy.collect()
    }
}
