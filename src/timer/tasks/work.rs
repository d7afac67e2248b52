//! What a task does when it is due.

use std::sync::Arc;
use std::time::SystemTime;

use smallbox::{SmallBox, smallbox};

use crate::clock::{Deadline, WallDeadline};
use crate::task::TaskId;

/// A `FnOnce` that needs no allocation if it is small.
pub(in crate::timer) struct Closure(SmallBox<dyn FnMut() + Send, [usize; 3]>);

impl Closure {
    #[inline(always)]
    pub(in crate::timer) fn new(task: impl FnOnce() + Send + 'static) -> Closure {
        // Only `Box` can call an unsized `FnOnce`.
        let mut task = Some(task);
        Closure(smallbox!(move || task.take().map_or((), |task| task())))
    }

    pub(in crate::timer) fn call(mut self) {
        (self.0)();
    }
}

/// Gives the first wall-clock time after the given one, if there is any.
pub(in crate::timer) type Calendar = Arc<dyn Fn(SystemTime) -> Option<SystemTime> + Send + Sync>;

/// Makes the run of a repeat that was due at this deadline, or skips it if the flag is false. Returns the next.
pub(in crate::timer) type Body = Box<dyn FnMut(TaskId, &Deadline, bool) -> Option<NextRun> + Send>;

pub(in crate::timer) struct NextRun {
    pub(in crate::timer) deadline: Deadline,
    /// Whether it follows on without another turn, if it is due already.
    pub(in crate::timer) catches_up: bool,
    /// The calendar that the deadline came from, to ask again if the wall clock is corrected.
    pub(in crate::timer) calendar: Option<Calendar>,
}

impl From<Deadline> for NextRun {
    fn from(deadline: Deadline) -> NextRun {
        NextRun { deadline, catches_up: false, calendar: None }
    }
}

/// A repeat keeps one entry for life, so its id stays valid. For each run the body is taken out and the entry waits at
/// "never": runs cannot overlap, and whoever has the body finds out about a cancel by the entry's absence.
pub(in crate::timer) struct Repeat {
    /// Absent during a run.
    pub(super) body: Option<Body>,
    /// Absent during a run, unless `reset` has chosen the next.
    pub(super) next: Option<NextRun>,
    /// The shard's turn when the last run ended. That same turn does not start another.
    pub(super) ended_in_turn: u64,
}

/// With two variants it needs no tag, and an entry fits a cache line.
pub(in crate::timer) enum Work {
    Once(Closure),
    Boxed(Box<BoxedWork>),
}

pub(in crate::timer) enum BoxedWork {
    OnceAtWallTime(WallDeadline, Closure),
    Repeat(Repeat),
}

impl Work {
    #[inline(always)]
    pub(in crate::timer) fn once(task: Closure, deadline: &Deadline) -> Work {
        match deadline.wall {
            None => Work::Once(task),
            Some(wall) => Work::Boxed(Box::new(BoxedWork::OnceAtWallTime(wall, task))),
        }
    }

    pub(in crate::timer) fn repeat(first: NextRun, body: Body) -> Work {
        Work::Boxed(Box::new(BoxedWork::Repeat(Repeat { body: Some(body), next: Some(first), ended_in_turn: 0 })))
    }

    /// A one-shot's closure. Anything else is given back.
    #[inline]
    pub(in crate::timer) fn into_once(self) -> Result<Closure, Work> {
        match self {
            Work::Once(task) => Ok(task),
            Work::Boxed(boxed) => match *boxed {
                BoxedWork::OnceAtWallTime(_, task) => Ok(task),
                BoxedWork::Repeat(_) => Err(Work::Boxed(boxed)),
            },
        }
    }

    #[inline]
    pub(super) fn as_repeat(&mut self) -> Option<&mut Repeat> {
        let Work::Boxed(boxed) = self else { return None };
        let BoxedWork::Repeat(repeat) = &mut **boxed else { return None };
        Some(repeat)
    }

    /// The wall-clock time that it waits for, if it follows that clock.
    #[inline]
    pub(super) fn wall_deadline(&self) -> Option<WallDeadline> {
        let Work::Boxed(boxed) = self else { return None };
        match &**boxed {
            BoxedWork::OnceAtWallTime(wall, _) => Some(*wall),
            BoxedWork::Repeat(repeat) => repeat.next.as_ref()?.deadline.wall,
        }
    }
}
