//! How many workers a backlog calls for. This is the pool's policy alone, with no threads or clock.
//!
//! The aim is one runnable worker for each core. Blocked workers use no core, so they do not count towards that.

use std::mem;
use std::time::Duration;

/// How long tasks wait before the first look at the workers.
const FIRST_PAUSE: Duration = Duration::from_micros(500);
/// Looks that add no worker double the pause up to this, so that watching a long backlog costs little.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);
/// More workers on tasks quicker than this would only fight over the queue.
const QUICK_TASK: Duration = Duration::from_micros(2);
/// When long computations hold every core, the queue gets a worker after standing still for this long. The wait grows
/// with each worker beyond the cores.
const STALL: Duration = Duration::from_millis(100);

/// The workers at the end of a pause through which tasks waited.
pub(super) struct Load {
    /// Tasks that they took during the pause.
    pub(super) progress: usize,
    /// Those on a core or waiting for one.
    pub(super) runnable: usize,
    pub(super) blocked: usize,
}

#[derive(Debug, PartialEq)]
pub(super) enum Change {
    None,
    Add(usize),
    /// Let no more than this many be busy.
    LimitTo(usize),
}

/// The policy's memory of one backlog.
pub(super) struct Sizing {
    cores: usize,
    pause: Duration,
    /// How many to add next. It starts small, since the tasks that wait may not be of the kind that blocked.
    step: usize,
    stalled_for: Duration,
    /// Whether the last look added no worker.
    held_back: bool,
}

impl Sizing {
    pub(super) fn new(cores: usize) -> Sizing {
        Sizing { cores, pause: FIRST_PAUSE, step: 1, stalled_for: Duration::ZERO, held_back: false }
    }

    /// How long to wait before the next look.
    pub(super) fn pause(&self) -> Duration {
        self.pause
    }

    /// Whether `busy` workers, who took `progress` tasks during the pause, have tasks too quick to share.
    pub(super) fn tasks_are_quick(&self, busy: usize, progress: usize) -> bool {
        self.pause.as_nanos() * (busy as u128) < QUICK_TASK.as_nanos() * progress as u128
    }

    /// Puts off the next look, after the system has refused a thread.
    pub(super) fn back_off(&mut self) {
        self.pause = LONGEST_PAUSE;
    }

    /// Decides for a pool that may have `room` more busy workers.
    pub(super) fn decide(&mut self, Load { progress, runnable, blocked }: Load, room: usize) -> Change {
        self.stalled_for = if progress == 0 { self.stalled_for + self.pause } else { Duration::ZERO };
        let wanted = match runnable.checked_sub(self.cores) {
            None => self.step.min(blocked.max(self.cores - runnable)),
            Some(extra) => usize::from(self.stalled_for >= STALL * (extra as u32 + 1)),
        };
        if let added @ 1.. = wanted.min(room) {
            *self = Sizing { step: 2 * added, ..Sizing::new(self.cores) };
            return Change::Add(added);
        }
        // Blocked workers are runnable for a moment as they wake, often many at once, so one look proves little.
        if !mem::replace(&mut self.held_back, true) {
            return Change::None;
        }
        self.pause = LONGEST_PAUSE.min(2 * self.pause);
        if progress > 0 {
            self.step = self.step.div_ceil(2);
        }
        // One more than the cores may stay, so that a worker added for a stall goes on serving the queue.
        if runnable > self.cores + 1 { Change::LimitTo(blocked + self.cores + 1) } else { Change::None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The busy workers after `length` of backlog, from `busy` at first, given the load that so many make.
    fn busy_after(length: Duration, cores: usize, mut busy: usize, load: impl Fn(usize) -> Load) -> usize {
        let (mut sizing, mut time) = (Sizing::new(cores), Duration::ZERO);
        while time < length {
            time += sizing.pause();
            match sizing.decide(load(busy), 512 - busy) {
                Change::None => {}
                Change::Add(added) => busy += added,
                Change::LimitTo(limit) => busy = limit,
            }
        }
        busy
    }

    const MINUTE: Duration = Duration::from_secs(60);

    #[test]
    fn tasks_that_compute_get_a_worker_for_each_core() {
        for cores in [1, 2, 7, 64] {
            assert_eq!(busy_after(MINUTE, cores, 1, |busy| Load { progress: 1, runnable: busy, blocked: 0 }), cores);
        }
    }

    #[test]
    fn tasks_that_block_get_every_worker_within_milliseconds() {
        assert_eq!(busy_after(9 * FIRST_PAUSE, 2, 1, |busy| Load { progress: 0, runnable: 0, blocked: busy }), 512);
    }

    #[test]
    fn workers_that_stay_blocked_take_no_core_from_the_rest_and_earn_them_none() {
        assert_eq!(busy_after(MINUTE, 4, 100, |busy| Load { progress: 1, runnable: busy - 100, blocked: 100 }), 105);
    }

    #[test]
    fn workers_added_for_tasks_that_blocked_stand_down_when_tasks_compute() {
        assert_eq!(busy_after(2 * FIRST_PAUSE, 2, 300, |busy| Load { progress: 1, runnable: busy, blocked: 0 }), 3);
    }

    #[test]
    fn a_queue_behind_endless_computations_gets_a_worker_ever_more_slowly() {
        let endless = |length| busy_after(length, 2, 2, |busy| Load { progress: 0, runnable: busy, blocked: 0 });
        assert_eq!([STALL / 2, 2 * STALL].map(endless), [2, 3]);
    }
}
