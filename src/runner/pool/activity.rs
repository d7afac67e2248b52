//! Whether a worker computes or is blocked. `loom-tests/activity.rs` stands in for this file under loom.
//!
//! CPU time alone misleads on a busy host, where a thread that waits for a core uses as little as one that sleeps.
//! Linux tells the two apart, so there we ask it. Elsewhere a worker counts as blocked once its task has lasted many
//! times the CPU time of its recent tasks.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
pub(super) use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::sync::{self, Mutex};

/// How many times its CPU time a task may last, waiting for a core, and still count as computing.
const SLOWDOWN: u32 = 16;
/// How often a worker reads its CPU time, and how long a task may last before it has done so.
const SAMPLE_PERIOD: Duration = Duration::from_millis(10);

/// The watcher's view of one worker.
#[derive(Clone)]
pub(super) enum Activity {
    /// The thread's `stat` file under `/proc`.
    Reported(Arc<Path>),
    /// When its present task will count as blocked.
    Estimated(Arc<Mutex<Instant>>),
}

impl Activity {
    /// Whether the worker is on a core or waiting for one.
    fn is_runnable(&self) -> bool {
        match self {
            Activity::Reported(stat) => state_in(stat) == Some(b'R'),
            Activity::Estimated(blocked_from) => Instant::now() < *blocked_from.lock(),
        }
    }
}

/// Counts the workers that are computing. Those whose tasks block are often woken together, with the watcher, and are
/// then runnable for a moment. So if there seem to be enough for every core, it lets them run and looks again.
pub(super) fn count_runnable(workers: &[Activity]) -> usize {
    let mut runnable: Vec<_> = workers.iter().filter(|worker| worker.is_runnable()).collect();
    if runnable.len() >= sync::cores() && runnable.len() < workers.len() {
        thread::yield_now();
        runnable.retain(|worker| worker.is_runnable());
    }
    runnable.len()
}

/// The file begins `id (name) state`. The name has at most 15 bytes, which may be brackets.
fn state_in(stat: &Path) -> Option<u8> {
    let mut start = [0; 48];
    File::open(stat).ok()?.read_exact(&mut start).ok()?;
    start.get(start.iter().rposition(|&byte| byte == b')')? + 2).copied()
}

/// A worker's own record, from which its [`Activity`] comes.
pub(super) struct Meter {
    activity: Activity,
    /// How long a task may last and still count as computing.
    allowance: Duration,
    sampled_at: Instant,
    cpu_at_sample: Duration,
    tasks_since: u32,
}

impl Meter {
    pub(super) fn of_this_thread() -> Meter {
        // The link names this thread in a way that other threads can use.
        Meter::new(fs::read_link("/proc/thread-self").ok().map(|thread| Path::new("/proc").join(thread).join("stat")))
    }

    fn new(stat: Option<PathBuf>) -> Meter {
        let now = Instant::now();
        let activity = match stat.filter(|stat| state_in(stat) == Some(b'R')) {
            Some(stat) => Activity::Reported(stat.into()),
            None => Activity::Estimated(Arc::new(Mutex::new(now + SAMPLE_PERIOD))),
        };
        Meter { activity, allowance: SAMPLE_PERIOD, sampled_at: now, cpu_at_sample: cpu_time(), tasks_since: 0 }
    }

    pub(super) fn activity(&self) -> Activity {
        self.activity.clone()
    }

    #[inline]
    pub(super) fn task_starts(&mut self) {
        let Activity::Estimated(blocked_from) = &self.activity else { return };
        let now = Instant::now();
        if now - self.sampled_at >= SAMPLE_PERIOD && self.tasks_since > 0 {
            let cpu = cpu_time();
            let latest = cpu.saturating_sub(self.cpu_at_sample) / self.tasks_since * SLOWDOWN;
            // Averaged with earlier samples, since Windows counts CPU time in steps of 16 ms.
            self.allowance = (self.allowance + latest) / 2;
            (self.sampled_at, self.cpu_at_sample, self.tasks_since) = (now, cpu, 0);
        }
        self.tasks_since += 1;
        *blocked_from.lock() = now + self.allowance;
    }
}

#[cfg(any(unix, windows))]
fn cpu_time() -> Duration {
    cpu_time::ThreadTime::try_now().map_or(Duration::ZERO, |time| time.as_duration())
}

#[cfg(not(any(unix, windows)))]
fn cpu_time() -> Duration {
    Duration::ZERO
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute(length: Duration) {
        let start = cpu_time();
        while cpu_time() - start < length {}
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn linux_says_whether_a_thread_is_runnable_whatever_its_name() {
        let ((send, activities), (_hold, blocks)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
        let body = move || _ = (send.send(Meter::of_this_thread().activity()), blocks.recv());
        crate::sync::spawn("a) R (b".into(), body).unwrap();
        let (blocked, running) = (activities.recv().unwrap(), Meter::of_this_thread().activity());
        assert!(matches!((&blocked, &running), (Activity::Reported(_), Activity::Reported(_))));
        assert!((0..30_000).any(|_| (sleep(Duration::from_millis(1)), !blocked.is_runnable()).1));
        assert!(running.is_runnable());
    }

    #[test]
    fn elsewhere_a_task_may_last_long_only_if_recent_ones_computed() {
        let mut meter = Meter::new(None);
        let mut allowance_after = |task: fn(Duration)| {
            (0..12).for_each(|_| (meter.task_starts(), task(SAMPLE_PERIOD)).1);
            (meter.allowance, meter.activity())
        };
        assert!(allowance_after(compute).0 > SAMPLE_PERIOD * SLOWDOWN / 2);
        let (allowance, activity) = allowance_after(sleep);
        assert!(allowance < SAMPLE_PERIOD && !activity.is_runnable(), "{allowance:?}");
    }
}
