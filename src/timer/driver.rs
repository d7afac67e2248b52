//! The driver: finds what is due across the shards, delivers it, and says when to look again.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::collect::{Harvest, Turn};
use super::engine::Engine;
use super::wall;
use super::work::Work;
use crate::Runner;
use crate::clock::{self, NEVER, NEVER_TICK};
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{self, Parker};

/// About how long a sleeping thread takes to wake.
const WAKE_UP_TIME: Duration = Duration::from_micros(40);

/// Fires the tasks of a timer built with [`Builder::manual`](crate::Builder::manual), from your own loop or test.
///
/// Dropping it shuts the timer down without waiting, and wakes its sleeps, which then panic unless they are due.
pub struct Driver {
    engine: Arc<Engine>,
    /// Dropped after shutdown, so that its threads end although sleeps go on.
    runner: Option<Box<dyn Runner>>,
    turns: u64,
    /// The shards with work left in this turn, and its tick.
    due: Vec<(u64, usize)>,
    harvest: Harvest,
}

impl Driver {
    pub(super) fn new(engine: Arc<Engine>, runner: Box<dyn Runner>) -> Driver {
        Driver { engine, runner: Some(runner), turns: 0, due: Vec::new(), harvest: Harvest::default() }
    }

    /// Hands every due task to the runner and wakes every due sleep. Returns when to call again, or `None` if only a
    /// new task can make that necessary.
    ///
    /// It reads the clock once, and a task scheduled during the turn cannot keep it going. The time returned may be
    /// earlier than any deadline: after a cancel, or when timers have to move within the wheel.
    pub fn turn(&mut self) -> Option<Instant> {
        self.turns += 1;
        self.engine.counters.wakeups.store(self.turns, Relaxed);
        self.engine.discard_orphans();
        if self.engine.lifecycle.shut_down.load(Acquire) {
            self.engine.shield.drop(self.runner.take());
        }
        let turn = Turn { number: self.turns, moment: self.engine.clock.moment() };
        self.find_due_shards(&turn);
        if !self.due.is_empty() && !self.fire_in_order(&turn) {
            self.forget_emptied_shards();
        }
        self.set_alarm(&turn)
    }

    /// Sets the waker that is woken when the time that [`turn`](Self::turn) returned moves earlier, or a
    /// [`ManualClock`](crate::ManualClock) moves. Call `turn` after setting it.
    pub fn set_waker(&mut self, waker: Waker) {
        self.engine.shield.drop(self.engine.alarm.replace_waker(Some(waker)));
    }

    /// Turns the timer from a task of your executor, until nothing is left to fire and nobody can add anything.
    ///
    /// `sleep_until` is the executor's own sleep. Wakers and [`Inline`](crate::runner::Inline) tasks are called from
    /// this future, so a timer that one thread uses never wakes anything from another.
    pub async fn drive<S: Future<Output = ()>>(mut self, mut sleep_until: impl FnMut(Instant) -> S) {
        let mut sleep = pin!(None::<S>);
        poll_fn(|context| {
            self.set_waker(context.waker().clone());
            let next = self.turn();
            if self.engine.is_finished() {
                return Poll::Ready(());
            }
            sleep.set(next.map(&mut sleep_until));
            if sleep.as_mut().as_pin_mut().is_some_and(|sleep| sleep.poll(context).is_ready()) {
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }

    fn find_due_shards(&mut self, turn: &Turn) {
        for (number, shard) in self.engine.shards.iter().enumerate() {
            if shard.watches_wall.load(Relaxed) {
                self.engine.follow_wall_clock(shard, &turn.moment);
            }
            let wake = shard.wake.load(Relaxed);
            if wake <= turn.moment.tick {
                self.due.push((wake, number));
            }
        }
    }

    /// Merges the shards: each in turn runs up to the tick on which the next has work. False if nothing fired.
    fn fire_in_order(&mut self, turn: &Turn) -> bool {
        let mut fired = false;
        self.due.sort_unstable();
        while let Some(&(_, shard)) = self.due.first() {
            let limit = self.due.get(1).map_or(turn.moment.tick, |&(wake, _)| wake);
            let wake = self.harvest.collect(&self.engine, shard, turn, limit);
            fired |= !self.harvest.lateness.is_empty();
            self.deliver();
            self.due.remove(0);
            if wake <= turn.moment.tick {
                // Behind its equals, so that a crowded shard lets the others have their turn.
                self.due.insert(self.due.partition_point(|&(other, _)| other <= wake), (wake, shard));
            }
        }
        fired
    }

    /// After one wake-up for a timer that was cancelled, spares the driver another for each other shard.
    fn forget_emptied_shards(&self) {
        for shard in self.engine.shards.iter().filter(|shard| shard.wake.load(Relaxed) != NEVER_TICK) {
            let state = shard.lock();
            if state.wheel.is_empty() {
                shard.wake.store(NEVER_TICK, Relaxed);
            }
        }
    }

    fn deliver(&mut self) {
        let shield = &self.engine.shield;
        self.engine.counters.add_lateness(&mut self.harvest.lateness);
        for waker in self.harvest.wakers.drain(..) {
            shield.call(|| waker.wake());
        }
        let mut tasks = self.harvest.tasks.drain(..);
        if let Some(runner) = self.runner.as_mut().filter(|_| tasks.len() > 0) {
            shield.call(|| runner.run_all(&mut tasks));
            // What a runner left, or had not reached when it panicked.
            tasks.for_each(|task| shield.call(|| runner.run(task)));
        }
    }

    fn set_alarm(&self, turn: &Turn) -> Option<Instant> {
        let Engine { alarm, shards, clock, .. } = &*self.engine;
        let tick = alarm.set(|| shards.iter().map(|shard| shard.wake.load(Relaxed)).fold(NEVER_TICK, u64::min));
        let mut at = clock.start_of(tick);
        // A manual clock says when it steps. The system's has to be watched.
        if clock.manual().is_none() && shards.iter().any(|shard| shard.watches_wall.load(Relaxed)) {
            at = at.min(turn.moment.now + clock::nanos(wall::POLL));
        }
        (at != NEVER).then(|| clock.instant(at))
    }

    /// The body of the driver thread.
    pub(super) fn run(mut self) {
        sync::wake_punctually();
        let parker = Parker::default();
        self.set_waker(parker.waker());
        loop {
            let next = self.turn();
            if self.engine.is_finished() {
                return;
            }
            match (next, self.engine.clock.manual()) {
                (Some(next), None) => self.sleep_until(next, &parker),
                // A task set during the turn can be due already, and the clock will not say so again.
                (Some(next), Some(clock)) if next <= clock.now() => {}
                _ => parker.park(None),
            }
        }
    }

    fn sleep_until(&self, next: Instant, parker: &Parker) {
        if self.engine.clock.tick() > WAKE_UP_TIME {
            return parker.park(Some(next));
        }
        // A tick this short asks for more than the kernel can give, so wake ahead of it and spin for the rest.
        parker.park(Some(next - WAKE_UP_TIME));
        while (Duration::from_nanos(1)..=WAKE_UP_TIME).contains(&next.saturating_duration_since(Instant::now())) {
            std::hint::spin_loop();
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let engine = &*self.engine;
        engine.shield.drop(engine.alarm.replace_waker(None));
        engine.close();
        engine.shield.drop(self.runner.take());
        engine.lifecycle.driver_gone.store(true, Release);
        for shard in &engine.shards {
            engine.sweep(
                shard,
                |_, _| true,
                |work| {
                    if let Work::Sleep(waker) = work {
                        engine.shield.call(|| waker.wake());
                    }
                },
            );
        }
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("turns", &self.turns).finish_non_exhaustive()
    }
}
