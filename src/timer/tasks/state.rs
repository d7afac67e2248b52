//! One shard's tasks: their deadlines in a wheel, and their closures in pages beside it.

use std::mem::ManuallyDrop;
use std::time::SystemTime;

use super::pages::{EntryGuard, PageCache, Pages, Pending};
use super::queued::{DueWork, QueuedTask};
use super::wall::{self, WallTasks};
use super::work::{NextRun, Work};
use crate::clock::{Clock, Deadline, Moment, NEVER_TICK};
use crate::task::TaskId;
use crate::timer::shard::{BUDGET, ShardState};
use crate::wheel::{Key, PagedWheel};

/// One pass of the driver.
pub(in crate::timer) struct Turn {
    pub(in crate::timer) number: u64,
    pub(in crate::timer) moment: Moment,
}

/// What the shard must know of a timer even after another thread has taken its task.
#[derive(Clone, Copy)]
pub(in crate::timer) struct Flags {
    follows_wall: bool,
    /// Its deadline had passed when it was set, which is no lateness of the timer's.
    was_overdue: bool,
}

/// A change to the wheel that the driver may need to hear of.
#[must_use]
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub(super) tick: u64,
    /// The driver has to start watching the wall clock, or look at it again.
    pub(super) wall_is_new: bool,
}

/// The deadlines. They are apart from the pages so that they can change while an entry is locked.
pub(super) struct Deadlines {
    pub(super) wheel: PagedWheel<Flags>,
    pub(super) wall: WallTasks,
}

impl Deadlines {
    /// Gives the task in `entry` a new deadline.
    #[inline]
    pub(super) fn reset(&mut self, key: Key, entry: &mut EntryGuard<'_>, next: NextRun, was_overdue: bool) -> Change {
        let deadline = next.deadline;
        let mut tick = deadline.tick;
        if let Some(task) = entry.as_mut() {
            task.deadline = deadline.at;
            if let Some(repeat) = task.work.as_repeat() {
                repeat.next = Some(next);
                tick = if repeat.body.is_some() { tick } else { NEVER_TICK };
            } else if deadline.wall.is_some() || task.work.wall_deadline().is_some() {
                let rewrap = |work: Work| work.into_once().map_or_else(|work| work, |once| Work::once(once, &deadline));
                **entry = entry.take().map(|task| Pending { work: rewrap(task.work), ..task });
            }
        }
        self.move_timer(key, tick, Flags { follows_wall: deadline.wall.is_some(), was_overdue });
        Change { tick, wall_is_new: deadline.wall.is_some_and(|wall| self.wall.add(wall)) }
    }

    #[inline]
    fn move_timer(&mut self, key: Key, tick: u64, flags: Flags) {
        if self.wheel.get_mut(key).is_some_and(|old| std::mem::replace(old, flags).follows_wall) {
            self.wall.remove();
        }
        self.wheel.reset(key, tick);
    }

    /// Works out again the deadline of the task in `entry`, if that follows the wall clock. Returns its tick.
    pub(super) fn follow_step(
        &mut self,
        clock: &Clock,
        key: Key,
        entry: &mut EntryGuard<'_>,
        at: &Moment,
    ) -> Option<u64> {
        let work = &mut entry.as_mut()?.work;
        let old = work.wall_deadline()?;
        let calendar = work.as_repeat().and_then(|repeat| repeat.next.as_ref()?.calendar.clone());
        let deadline = wall::after_step(clock, old, calendar.as_ref(), at);
        Some(self.reset(key, entry, NextRun { calendar, ..deadline.into() }, old.time <= at.wall).tick)
    }
}

pub(in crate::timer) struct State {
    pub(super) deadlines: Deadlines,
    pub(super) pages: Pages,
    pub(super) scheduled: u64,
    pub(super) cancelled: u64,
    pub(super) fired: u64,
    pub(super) is_closed: bool,
    /// Someone in `join` wants to hear when the wheel empties.
    pub(super) is_awaited: bool,
    /// The last turn that came here, and the first sequence of the keys made since it did.
    pub(super) turn: u64,
    first_new_sequence: u64,
}

impl ShardState for State {
    type Value = Flags;
    type Cache = PageCache;

    #[inline(always)]
    fn wheel(&self) -> &PagedWheel<Flags> {
        &self.deadlines.wheel
    }

    /// Removes the timer of a task that has been taken from its entry.
    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Flags> {
        let flags = self.deadlines.wheel.cancel(key)?;
        if flags.follows_wall {
            self.deadlines.wall.remove();
        }
        self.pages.release(key);
        Some(flags)
    }
}

impl State {
    pub(super) fn new(capacity: usize) -> State {
        State {
            deadlines: Deadlines { wheel: PagedWheel::new(capacity), wall: WallTasks::default() },
            pages: Pages::new(capacity),
            scheduled: 0,
            cancelled: 0,
            fired: 0,
            is_closed: false,
            is_awaited: false,
            turn: 0,
            first_new_sequence: 0,
        }
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        deadline: &Deadline,
        was_overdue: bool,
        work: impl FnOnce() -> Work,
    ) -> (Key, Change) {
        let Deadlines { wheel, wall } = &mut self.deadlines;
        let key = wheel.insert(deadline.tick, Flags { follows_wall: deadline.wall.is_some(), was_overdue });
        self.pages.insert(key, deadline.at, work);
        self.scheduled += 1;
        (key, Change { tick: deadline.tick, wall_is_new: deadline.wall.is_some_and(|deadline| wall.add(deadline)) })
    }

    /// Removes a task and its timer if it is `wanted`.
    #[inline(always)]
    pub(super) fn take_if(&mut self, key: Key, wanted: impl FnOnce(&mut Pending) -> bool) -> Option<Pending> {
        // Nothing below unwinds, and without this each step would need code to drop the task.
        let task = ManuallyDrop::new(self.pages.lock(key)?.take_if(wanted)?);
        self.remove(key);
        Some(ManuallyDrop::into_inner(task))
    }

    /// The wall time and key of each task in one page of the wheel whose tick a step may have made wrong.
    pub(super) fn wall_tasks(&self, page: usize, moment: &Moment) -> impl Iterator<Item = (SystemTime, Key)> {
        let following = self.wheel().page(page).filter(|(.., flags)| flags.follows_wall);
        following.filter_map(|(key, tick, _)| {
            let time = self.pages.lock(key)?.as_ref()?.work.wall_deadline()?.time;
            (tick > moment.tick || time > moment.wall).then_some((time, key))
        })
    }

    /// Moves a bounded number of the tasks due by `limit` to `due`. This is shard `number`.
    ///
    /// False if it came to one that was set during this turn: a task must not be able to keep a turn going.
    pub(super) fn take_due(
        &mut self,
        clock: &Clock,
        number: usize,
        turn: &Turn,
        limit: u64,
        due: &mut Vec<QueuedTask>,
    ) -> bool {
        if self.turn != turn.number {
            // Whatever is set from here on, and is already due, queues behind all that was pending.
            self.deadlines.wheel.set_now(turn.moment.tick);
            (self.turn, self.first_new_sequence) = (turn.number, self.wheel().next_sequence());
        }
        let mut budget = BUDGET;
        while let Some((key, tick)) = self.deadlines.wheel.peek_due(limit, &mut budget) {
            budget = budget.saturating_sub(1);
            if key.sequence().get() >= self.first_new_sequence {
                return false;
            }
            let Some(mut entry) = self.pages.lock(key) else {
                // Another thread has cancelled it, and the key is on its way here.
                self.remove(key);
                continue;
            };
            let Some(Pending { work, deadline, .. }) = entry.as_mut() else { continue };
            let deadline = *deadline;
            if work.wall_deadline().is_some_and(|wall| wall.time > turn.moment.wall) {
                self.deadlines.follow_step(clock, key, &mut entry, &turn.moment);
                continue;
            }
            let (work, was_overdue) = if let Some(repeat) = work.as_repeat() {
                if repeat.ended_in_turn == turn.number {
                    return false;
                }
                let run = repeat.next.take().map(|next| next.deadline).zip(repeat.body.take());
                let was_overdue = self.deadlines.wheel.get_mut(key).is_some_and(|flags| flags.was_overdue);
                self.deadlines.move_timer(key, NEVER_TICK, Flags { follows_wall: false, was_overdue: false });
                (run.map(|run| DueWork::Repeat(Box::new(run))), was_overdue)
            } else {
                let once = entry.take().and_then(|task| task.work.into_once().ok());
                drop(entry);
                (once.map(DueWork::Once), self.remove(key).is_some_and(|flags| flags.was_overdue))
            };
            let since = if was_overdue { turn.moment.now } else { clock.start_of(tick).max(deadline) };
            due.extend(work.map(|work| QueuedTask::new(TaskId::new(key, number), deadline, since, work)));
            self.fired += 1;
        }
        true
    }
}
