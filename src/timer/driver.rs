//! The driver: finds what is due across the shards, delivers it, and says when to look again.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::handover::HandedOver;
use super::shard::{BUDGET, ShardState, Shards};
use super::sleeps::WokenBy;
use super::tasks::{Buffers, Turn, wall};
use super::throttle::Throttle;
use crate::clock::{self, NEVER, NEVER_TICK};
use crate::runner::Runner;
use crate::sync::{self, Parker};
use crate::task::Task;

/// About how long a sleeping thread takes to wake.
const WAKE_UP_TIME: Duration = Duration::from_micros(40);

/// Fires the tasks of a timer built with [`Builder::manual`](crate::Builder::manual), from your own loop, task or test.
///
/// Dropping it shuts the timer down without waiting, and wakes its sleeps, which then panic unless they are due.
pub struct Driver {
    engine: Arc<Engine>,
    /// Dropped after shutdown, so that its threads end although sleeps go on.
    runner: Option<Box<dyn Runner>>,
    throttle: Option<Throttle>,
    /// Whether, when busy, it leaves most sleeps to be woken from their executors' threads. Only a driver with a thread
    /// of its own does: one that a user turns wakes everything within the call.
    delegates: bool,
    turns: u64,
    /// The timers fired so far.
    fired: usize,
    /// These three are empty between turns, and kept for their capacity.
    due_shards: Vec<(u64, usize)>,
    taken: Buffers,
    tasks: Vec<Task>,
}

impl Driver {
    pub(super) fn new(engine: Arc<Engine>, runner: Box<dyn Runner>) -> Driver {
        Driver {
            throttle: engine.common.throttles.then(Throttle::default),
            engine,
            runner: Some(runner),
            delegates: false,
            turns: 0,
            fired: 0,
            due_shards: Vec::new(),
            taken: Buffers::default(),
            tasks: Vec::new(),
        }
    }

    /// Hands every due task to the runner and wakes every due sleep. Returns when to call again, or `None` if only a
    /// new task can make that necessary.
    ///
    /// What is due is settled by one reading of the clock, and a task scheduled during the turn cannot keep it going.
    /// The time returned may be earlier than any deadline: after a cancel, or when timers have to move within the
    /// wheel. On the default [tick](crate::Builder::tick) it may be up to 1 ms after one, while the timer is busy.
    pub fn turn(&mut self) -> Option<Instant> {
        self.turns += 1;
        let Engine { common, tasks, sleeps, turns, .. } = &*self.engine;
        turns.store(self.turns, Relaxed);
        self.engine.discard_orphans();
        if self.engine.is_closed() {
            common.catcher.drop(None, self.runner.take());
        }
        tasks.follow_wall_clock(&common.clock);
        sleeps.wake_returned(common);
        let turn = Turn { number: self.turns, moment: common.clock.moment() };
        let now = turn.moment.tick;
        tasks.shards.flush_for_turn(common, now);
        sleeps.shards.flush_for_turn(common, now);

        let mut put_off_to = None;
        if tasks.shards.next_work().min(sleeps.shards.next_work()) <= now {
            put_off_to = self.throttle.as_mut().and_then(|throttle| throttle.spend(now));
            let fired_before = self.fired;
            let next_work = self.wake_sleeps(now, put_off_to.is_some() && self.delegates).min(self.fire_tasks(&turn));
            // Waiting is worth it only to take in timers that were set already. So one loop of short sleeps, which sets
            // each after the last has fired, stays punctual.
            put_off_to = put_off_to.filter(|&tick| next_work < tick);
            if self.fired == fired_before && put_off_to.is_none() {
                self.engine.tasks.shards.forget_emptied();
                self.engine.sleeps.shards.forget_emptied();
            }
        }
        self.set_alarm(&turn, put_off_to.unwrap_or(0))
    }

    /// Sets the waker that is woken when the time that [`turn`](Self::turn) returned moves earlier, or a
    /// [`ManualClock`](crate::ManualClock) moves. Call `turn` after setting it.
    pub fn set_waker(&mut self, waker: Waker) {
        let common = &self.engine.common;
        common.catcher.drop(None, common.alarm.replace_waker(Some(waker)));
    }

    /// Turns the timer from a task of your executor, until nothing is left to fire and nobody can add anything.
    ///
    /// `sleep_until` is the executor's own sleep; it is not used on a [`ManualClock`](crate::ManualClock). Wakers and
    /// [`Inline`](crate::runner::Inline) tasks are called from this future, so a timer that one thread uses never wakes
    /// anything from another.
    ///
    /// ```
    /// use tickwheel::{Timer, time::Duration};
    ///
    /// let (timer, driver) = Timer::builder().manual()?;
    /// let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    /// runtime.spawn(driver.drive(|at| tokio::time::sleep_until(at.into())));
    /// runtime.block_on(timer.sleep(Duration::from_millis(1)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn drive<S: Future<Output = ()>>(mut self, mut sleep_until: impl FnMut(Instant) -> S) {
        let mut sleep = pin!(None::<S>);
        let (mut waker, mut asked, mut ended): (Option<Waker>, Option<Instant>, bool) = (None, None, false);
        // How far the executor's clock seems to be ahead of the system's, as it is in paused time. Asking it for a time
        // that it has passed would spin, and keep it from ever going idle.
        let mut ahead = Duration::ZERO;
        const MOST_AHEAD: Duration = Duration::from_secs(10 * 365 * 86_400);
        poll_fn(|context| {
            if !waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                self.set_waker(waker.insert(context.waker().clone()).clone());
            }
            let mut has_ended =
                |sleep: Pin<&mut Option<S>>| sleep.as_pin_mut().is_some_and(|s| s.poll(context).is_ready());
            if let Some(asked) = asked.take()
                && (ended || has_ended(sleep.as_mut()))
            {
                let early = asked.saturating_duration_since(Instant::now());
                ahead = if early.is_zero() { early } else { MOST_AHEAD.min(2 * ahead + early) };
            }
            let Some(wait) = self.turn_and_plan() else { return Poll::Ready(()) };
            asked = if let Wait::Until(next) = wait { Some(next) } else { None };
            sleep.set(asked.map(|next| sleep_until(next + ahead)));
            ended = has_ended(sleep.as_mut());
            if ended || wait == Wait::No {
                // Not a loop, so that the executor's other tasks get their turn.
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }

    /// The body of the driver thread.
    pub(super) fn run(mut self) {
        sync::wake_punctually();
        let parker = Parker::default();
        self.set_waker(parker.waker());
        self.delegates = true;
        while let Some(wait) = self.turn_and_plan() {
            match wait {
                Wait::No => {}
                Wait::Until(next) => self.sleep_until(next, &parker),
                Wait::UntilWoken => parker.park(None),
            }
        }
    }

    /// Turns, and says what a loop should wait for then. `None` when the timer is finished.
    fn turn_and_plan(&mut self) -> Option<Wait> {
        let wait = match (self.turn(), self.engine.common.clock.manual()) {
            (Some(next), None) => Wait::Until(next),
            // A task set during the turn can be due already, and the clock will not say so again.
            (Some(next), Some(clock)) if next <= clock.now() => Wait::No,
            _ => Wait::UntilWoken,
        };
        (!self.engine.is_finished()).then_some(wait)
    }

    fn sleep_until(&self, next: Instant, parker: &Parker) {
        if self.engine.common.clock.tick() > WAKE_UP_TIME {
            return parker.park(Some(next));
        }
        // A tick this short asks for more than the kernel can give, so wake ahead of it and spin for the rest.
        parker.park(Some(next - WAKE_UP_TIME));
        while (Duration::from_nanos(1)..=WAKE_UP_TIME).contains(&next.saturating_duration_since(Instant::now())) {
            std::hint::spin_loop();
        }
    }

    /// Returns the tick of the next work, as it was before the woken tasks could set more.
    fn wake_sleeps(&mut self, now: u64, delegate: bool) -> u64 {
        let Engine { common, sleeps, .. } = &*self.engine;
        if delegate {
            return sleeps.delegate(common, now);
        }
        merge(&sleeps.shards, &mut self.due_shards, now, |shard, limit| {
            let (woken, next_work) = sleeps.wake(common, shard, limit, WokenBy::Driver(BUDGET));
            self.fired += woken;
            Some(next_work)
        })
    }

    /// Returns the tick of the next work, as it was before the last tasks could set more.
    fn fire_tasks(&mut self, turn: &Turn) -> u64 {
        let Driver { engine, runner, due_shards, taken, tasks, fired, .. } = self;
        let mut deliver = |tasks: &mut Vec<Task>| {
            *fired += tasks.len();
            let mut tasks = tasks.drain(..);
            if let Some(runner) = runner.as_mut().filter(|_| tasks.len() > 0) {
                engine.common.catcher.call(None, || runner.run_all(&mut tasks));
                // What a runner left, or had not reached when it panicked.
                tasks.for_each(|task| engine.common.catcher.call(Some(task.id()), || runner.run(task)));
            }
        };
        let now = turn.moment.tick;
        let next_work = merge(&engine.tasks.shards, due_shards, now, |shard, limit| {
            let (batch, next_work) = engine.tasks.take_due(&engine.common.clock, (shard, limit), turn, taken);
            tasks.extend(batch.into_iter().flat_map(|batch| HandedOver::tasks(engine, batch, now)));
            if tasks.len() >= BUDGET / 2 {
                deliver(tasks);
            }
            next_work
        });
        deliver(tasks);
        next_work
    }

    fn set_alarm(&self, turn: &Turn, put_off_to: u64) -> Option<Instant> {
        let Engine { common, tasks, sleeps, .. } = &*self.engine;
        let tick = common.alarm.set(put_off_to, || tasks.shards.next_turn().min(sleeps.next_turn()));
        let mut at = common.clock.start_of(tick);
        // A manual clock says when it steps. The system's has to be watched.
        if common.clock.manual().is_none() && tasks.any_follows_wall() {
            at = at.min(turn.moment.now + clock::nanos(wall::POLL));
        }
        (at != NEVER).then(|| common.clock.instant(at))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    No,
    Until(Instant),
    UntilWoken,
}

/// Fires the shards up to tick `now`, in order of tick. Returns the tick of the next work in any.
///
/// `fire` is given a shard and the tick to go up to, which is where the next shard has work. It does a bounded share,
/// and returns the tick of that shard's next work, unless the rest must wait for another turn.
fn merge<S: ShardState>(
    shards: &Shards<S>,
    due: &mut Vec<(u64, usize)>,
    now: u64,
    mut fire: impl FnMut(usize, u64) -> Option<u64>,
) -> u64 {
    let mut later = NEVER_TICK;
    for (number, shard) in shards.iter().enumerate() {
        match shard.next_work() {
            tick if tick <= now => due.push((tick, number)),
            tick => later = later.min(tick),
        }
    }
    due.sort_unstable();
    while !due.is_empty() {
        let (_, shard) = due.remove(0);
        match fire(shard, due.first().map_or(now, |&(tick, _)| tick)) {
            // Behind its equals, so that a crowded shard lets the others have their turn.
            Some(tick) if tick <= now => due.insert(due.partition_point(|&(other, _)| other <= tick), (tick, shard)),
            next_work => later = later.min(next_work.unwrap_or(NEVER_TICK)),
        }
    }
    later
}

impl Drop for Driver {
    fn drop(&mut self) {
        let common = &self.engine.common;
        common.catcher.drop(None, common.alarm.replace_waker(None));
        self.engine.close();
        common.catcher.drop(None, self.runner.take());
        self.engine.sleeps.close(common);
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("turns", &self.turns).finish_non_exhaustive()
    }
}
