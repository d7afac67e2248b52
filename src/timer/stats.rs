//! What a timer is doing and has done. Scheduling and cancelling count under the lock that they hold anyway.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::engine::Engine;
use super::lateness::Lateness;
use crate::runner::Threads;

/// What a timer is doing, and has done since it was built.
///
/// While the timer is in use, the fields are read at slightly different moments. Sleeps are not tasks, and show only in
/// `sleeps`, `wakeups` and `lateness`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// As [`Timer::pending`](crate::Timer::pending).
    pub pending: usize,
    /// Sleeps, timeouts and intervals that are waiting to be woken.
    pub sleeps: usize,
    /// Tasks that the runner has been given and has not started.
    pub queued: usize,
    /// How late the most overdue of those is by now. `lateness` shows a task only once it starts.
    pub longest_wait: Duration,
    /// Tasks that are running.
    pub running: usize,
    /// The runner's worker threads, if it [reports](crate::Runner::threads) them, as a `Pool` does.
    pub threads: usize,
    /// Threads that the runner wanted and the system would not start.
    pub failed_threads: u64,
    /// Tasks accepted. A repeat counts once.
    pub scheduled: u64,
    /// Tasks handed to the runner. A repeat counts once for each run.
    pub fired: u64,
    /// Calls of `cancel` that returned true.
    pub cancelled: u64,
    /// Tasks that the timer gave up without running: by a shutdown, by the last handle's drop, or by the runner.
    pub discarded: u64,
    /// Tasks that were [`Rejected`](crate::Rejected).
    pub refused: u64,
    /// Panics caught in tasks, destructors, wakers, the runner and the panic handler.
    pub panicked: u64,
    /// Turns of the driver.
    pub wakeups: u64,
    /// How late tasks have started, and sleeps have been woken.
    pub lateness: Lateness,
}

impl Stats {
    pub(super) fn of(Engine { common, tasks, sleeps, threads, turns, .. }: &Engine) -> Stats {
        let counts = tasks.counts(common);
        let waited = counts.oldest_due.map_or(0, |due| common.clock.now().saturating_sub(due).max(0));
        sleeps.shards.flush(common);
        Stats {
            pending: counts.pending,
            sleeps: sleeps.shards.timers(),
            queued: counts.queued,
            longest_wait: Duration::from_nanos(waited as u64),
            running: counts.running,
            threads: threads.as_ref().map_or(0, Threads::alive),
            failed_threads: threads.as_ref().map_or(0, Threads::failed_to_start),
            scheduled: counts.scheduled,
            fired: counts.fired,
            cancelled: counts.cancelled,
            discarded: counts.discarded,
            refused: counts.refused,
            panicked: common.catcher.caught(),
            wakeups: turns.load(Relaxed),
            lateness: common.lateness.read(),
        }
    }
}
