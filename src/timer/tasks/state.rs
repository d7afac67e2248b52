//! One shard's tasks: their deadlines in a wheel, and their closures in pages beside it.

use std::time::SystemTime;
use std::{iter, mem};

use super::pages::{EntryGuard, PageCache, Pages, Pending};
use super::queued::{DueWork, QueuedTask};
use super::wall::{self, WallTasks};
use super::work::{NextRun, Work};
use crate::clock::{Clock, Deadline, Moment, NEVER_TICK, Nanos};
use crate::task::TaskId;
use crate::timer::shard::{BUDGET, ShardState};
use crate::wheel::{Expired, Key, PagedWheel};

/// One pass of the driver.
pub(in crate::timer) struct Turn {
    pub(in crate::timer) number: u64,
    pub(in crate::timer) moment: Moment,
}

/// What the shard must know of a timer even after another thread has taken its task.
#[derive(Clone, Copy)]
pub(in crate::timer) struct Flags {
    repeats: bool,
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
        self.move_timer(key, tick, deadline.wall.is_some(), was_overdue);
        Change { tick, wall_is_new: deadline.wall.is_some_and(|wall| self.wall.add(wall)) }
    }

    #[inline]
    fn move_timer(&mut self, key: Key, tick: u64, follows_wall: bool, was_overdue: bool) {
        let Some(flags) = self.wheel.get_mut(key) else { return };
        if mem::replace(flags, Flags { follows_wall, was_overdue, ..*flags }).follows_wall {
            self.wall.remove();
        }
        self.wheel.reset(key, tick);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Option<Flags> {
        let flags = self.wheel.cancel(key)?;
        if flags.follows_wall {
            self.wall.remove();
        }
        Some(flags)
    }

    /// Works out again the deadline of the task in `entry`, if that follows the wall clock. Returns its tick.
    pub(super) fn follow_step(&mut self, clock: &Clock, key: Key, entry: &mut EntryGuard<'_>) -> Option<u64> {
        let at = &clock.moment();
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
        let flags = self.deadlines.remove(key)?;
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
        (repeats, was_overdue): (bool, bool),
        work: impl FnOnce() -> Work,
    ) -> (Key, Change) {
        let Deadlines { wheel, wall } = &mut self.deadlines;
        let key = wheel.insert(deadline.tick, Flags { repeats, follows_wall: deadline.wall.is_some(), was_overdue });
        self.pages.insert(key, deadline.at, work);
        self.scheduled += 1;
        (key, Change { tick: deadline.tick, wall_is_new: deadline.wall.is_some_and(|deadline| wall.add(deadline)) })
    }

    /// The wall time and key of each task in one page of the wheel whose tick a step may have made wrong.
    pub(super) fn wall_tasks(&mut self, page: usize, moment: Moment) -> impl Iterator<Item = (SystemTime, Key)> {
        let State { deadlines, pages, .. } = self;
        let following = deadlines.wheel.page(page).filter(|(.., flags)| flags.follows_wall);
        following.filter_map(move |(key, tick, _)| {
            let time = pages.lock(key)?.as_ref()?.work.wall_deadline()?.time;
            (tick > moment.tick || time > moment.wall).then_some((time, key))
        })
    }

    /// Moves a bounded number of the tasks due by `limit` to `out`.
    ///
    /// False if it came to one that was set during this turn: a task must not be able to keep a turn going.
    pub(super) fn take_due(&mut self, limit: u64, out: &mut Collector<'_>) -> bool {
        if self.turn != out.turn.number {
            // Whatever is set from here on, and is already due, queues behind all that was pending.
            self.deadlines.wheel.set_now(out.turn.moment.tick);
            (self.turn, self.first_new_sequence) = (out.turn.number, self.wheel().next_sequence());
        }
        let (mut budget, mut goes_on) = (BUDGET, true);
        let first_new_sequence = self.first_new_sequence;
        let is_new = |key: Key| key.sequence().get() >= first_new_sequence;
        let is_plain = |key, flags: &Flags| !is_new(key) && !flags.follows_wall && !flags.repeats;
        while goes_on && let Some(due) = self.deadlines.wheel.take_due_if(limit, &mut budget, is_plain) {
            budget = budget.saturating_sub(1);
            match due {
                // The usual kind leaves the wheel first, and its entry later, so that their cache misses overlap.
                Ok(Expired { key, deadline: tick, value: flags }) => {
                    self.pages.prefetch(key);
                    out.buffers.timers.push((key, tick, flags));
                }
                Err((key, _)) if is_new(key) => goes_on = false,
                Err((key, tick)) => {
                    self.take_entries(out);
                    let flags = self.deadlines.wheel.get_mut(key).copied();
                    goes_on = flags.is_some_and(|flags| self.take_one(key, tick, flags, out));
                }
            }
        }
        self.take_entries(out);
        self.fired += out.buffers.tasks.len() as u64;
        goes_on
    }

    /// Takes the plain one-shots whose timers have left the wheel.
    fn take_entries(&mut self, out: &mut Collector<'_>) {
        let mut timers = mem::take(&mut out.buffers.timers);
        for (key, tick, flags) in timers.drain(..) {
            // If the entry is empty, another thread has cancelled the task, and its key is on the way here.
            if let Some(mut entry) = self.pages.lock(key)
                && let Some(Pending { deadline, work: Work::Once(closure), .. }) = entry.take()
            {
                out.push((key, tick, flags), deadline, DueWork::Once(closure));
            }
            self.pages.release(key);
        }
        out.buffers.timers = timers;
    }

    /// Takes a repeat's run, or a task that follows the wall clock. False if it has to wait for another turn.
    fn take_one(&mut self, key: Key, tick: u64, flags: Flags, out: &mut Collector<'_>) -> bool {
        if let Some(mut entry) = self.pages.lock(key)
            && let Some(Pending { work, deadline, .. }) = entry.as_mut()
        {
            if work.wall_deadline().is_some_and(|wall| wall.time > out.clock.moment().wall) {
                self.deadlines.follow_step(out.clock, key, &mut entry);
                return true;
            }
            if let Some(repeat) = work.as_repeat() {
                if repeat.ended_in_turn == out.turn.number {
                    return false;
                }
                if let Some((next, body)) = repeat.next.take().zip(repeat.body.take()) {
                    out.push((key, tick, flags), *deadline, DueWork::Repeat(Box::new((next.deadline, body))));
                }
                self.deadlines.move_timer(key, NEVER_TICK, false, false);
                return true;
            }
            let deadline = *deadline;
            if let Some(Ok(closure)) = entry.take().map(|task| task.work.into_once()) {
                out.push((key, tick, flags), deadline, DueWork::Once(closure));
            }
        }
        self.remove(key);
        true
    }
}

/// The driver's room for what it takes from a shard. It is empty between calls.
#[derive(Default)]
pub(in crate::timer) struct Buffers {
    timers: Vec<(Key, u64, Flags)>,
    pub(super) tasks: Vec<QueuedTask>,
}

/// What is being taken from one shard in one turn.
pub(super) struct Collector<'a> {
    pub(super) clock: &'a Clock,
    pub(super) turn: &'a Turn,
    pub(super) shard: usize,
    pub(super) buffers: &'a mut Buffers,
}

impl Collector<'_> {
    #[inline(always)]
    fn push(&mut self, (key, tick, flags): (Key, u64, Flags), deadline: Nanos, work: DueWork) {
        let since = if flags.was_overdue { self.turn.moment.now } else { self.clock.start_of(tick).max(deadline) };
        // Unlike `push`, this builds the task in its place.
        self.buffers
            .tasks
            .extend(iter::once_with(|| QueuedTask::new(TaskId::new(key, self.shard), deadline, since, work)));
    }
}
