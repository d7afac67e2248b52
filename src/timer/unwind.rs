//! The one way in which user code is called: its panics are caught, and it is marked as not free to wait.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sync::per_thread;
use crate::task::TaskId;

pub(super) type PanicHandler = Box<dyn Fn(Box<dyn Any + Send>) + Send + Sync>;

per_thread! {
    static IN_USER_CODE: Cell<bool> = Cell::new(false);
}

/// Whether this thread is in a task, destructor, waker or runner. Waiting for tasks there could be waiting for itself.
pub(super) fn in_user_code() -> bool {
    IN_USER_CODE.with(Cell::get)
}

pub(super) struct PanicCatcher {
    on_panic: PanicHandler,
    caught: AtomicU64,
}

impl PanicCatcher {
    pub(super) fn new(on_panic: PanicHandler) -> PanicCatcher {
        PanicCatcher { on_panic, caught: AtomicU64::new(0) }
    }

    pub(super) fn caught(&self) -> u64 {
        self.caught.load(Relaxed)
    }

    /// Runs the body of task `id`.
    #[inline]
    pub(super) fn run(&self, id: TaskId, body: impl FnOnce()) {
        TaskId::scope(Some(id), || self.call(Some(id), body));
    }

    /// Calls user code. A panic is reported as that of `task`.
    #[inline(always)]
    pub(super) fn call(&self, task: Option<TaskId>, user_code: impl FnOnce()) {
        let outer = IN_USER_CODE.with(|inside| inside.replace(true));
        if let Err(payload) = catch_unwind(AssertUnwindSafe(user_code)) {
            self.report(task, payload);
        }
        IN_USER_CODE.with(|inside| inside.set(outer));
    }

    /// Drops something that holds user values.
    #[inline(always)]
    pub(super) fn drop<T>(&self, task: Option<TaskId>, value: T) {
        self.call(task, || drop(value));
    }

    #[cold]
    fn report(&self, task: Option<TaskId>, payload: Box<dyn Any + Send>) {
        self.caught.fetch_add(1, Relaxed);
        TaskId::scope(task, || {
            if let Err(second) = catch_unwind(AssertUnwindSafe(|| (self.on_panic)(payload))) {
                self.caught.fetch_add(1, Relaxed);
                // A payload's destructor can panic too, and so on for ever.
                _ = catch_unwind(AssertUnwindSafe(|| drop(second))).map_err(mem::forget);
            }
        });
    }
}
