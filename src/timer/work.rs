//! What a shard's wheel holds.

use std::mem;
use std::task::Waker;
use std::time::SystemTime;

use smallbox::{SmallBox, smallbox};

use super::repeat::Repeat;
use crate::clock::Deadline;

/// A `FnOnce` that needs no allocation if it is small.
pub(super) struct Closure(SmallBox<dyn FnMut() + Send, [usize; 3]>);

impl Closure {
    #[inline(always)]
    pub(super) fn new(task: impl FnOnce() + Send + 'static) -> Closure {
        // Only `Box` can call an unsized `FnOnce`.
        let mut task = Some(task);
        Closure(smallbox!(move || task.take().map_or((), |task| task())))
    }

    pub(super) fn call(mut self) {
        (self.0)();
    }
}

#[derive(Default)]
pub(super) enum Work {
    Once(Closure),
    OnceAtWallTime(Box<(SystemTime, Closure)>),
    Repeat(Box<Repeat>),
    /// A future waiting for its time. It is no task: the driver wakes it directly, and nothing counts it.
    Sleep(Waker),
    /// What is left where work has been moved out.
    #[default]
    Taken,
}

impl Work {
    #[inline(always)]
    pub(super) fn once(task: Closure, deadline: &Deadline) -> Work {
        match deadline.wall {
            None => Work::Once(task),
            Some(wall) => Work::OnceAtWallTime(Box::new((wall.time, task))),
        }
    }

    #[inline(always)]
    pub(super) fn is_task(&self) -> bool {
        !matches!(self, Work::Sleep(_))
    }

    /// The wall-clock time that it waits for, if it follows that clock.
    #[inline(always)]
    pub(super) fn wall_time(&self) -> Option<SystemTime> {
        match self {
            Work::OnceAtWallTime(task) => Some(task.0),
            Work::Repeat(repeat) => Some(repeat.next?.wall?.time),
            _ => None,
        }
    }

    /// Records a new deadline, and says whether the entry is to wait for it now: a running repeat is not.
    #[inline(always)]
    pub(super) fn retarget(&mut self, deadline: &Deadline) -> bool {
        match self {
            Work::Once(_) if deadline.wall.is_none() => {}
            Work::Repeat(repeat) => {
                repeat.next = Some(*deadline);
                return repeat.body.is_some();
            }
            _ => {
                *self = match mem::take(self) {
                    Work::Once(task) => Work::once(task, deadline),
                    Work::OnceAtWallTime(task) => Work::once(task.1, deadline),
                    other => other,
                }
            }
        }
        true
    }
}
