//! The one way in which user code is called: its panics are contained, and it is known not to be free to wait.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};
use crate::sync::per_thread;

pub(super) type PanicHandler = Box<dyn Fn(Box<dyn Any + Send>) + Send + Sync>;

per_thread! {
    static IN_USER_CODE: Cell<bool> = Cell::new(false);
}

/// Whether this thread is in a task, destructor, waker or runner. Waiting for tasks there could be waiting for itself.
pub(super) fn in_user_code() -> bool {
    IN_USER_CODE.with(Cell::get)
}

pub(super) struct Shield {
    on_panic: Option<PanicHandler>,
    pub(super) panics: AtomicU64,
}

impl Shield {
    pub(super) fn new(on_panic: Option<PanicHandler>) -> Shield {
        Shield { on_panic, panics: AtomicU64::new(0) }
    }

    #[inline(always)]
    pub(super) fn call(&self, user_code: impl FnOnce()) {
        let outer = IN_USER_CODE.with(|inside| inside.replace(true));
        if let Err(payload) = catch_unwind(AssertUnwindSafe(user_code)) {
            self.report(payload);
        }
        IN_USER_CODE.with(|inside| inside.set(outer));
    }

    /// Drops something that holds user values.
    #[inline(always)]
    pub(super) fn drop<T>(&self, value: T) {
        self.call(|| drop(value));
    }

    #[cold]
    fn report(&self, payload: Box<dyn Any + Send>) {
        self.panics.fetch_add(1, Relaxed);
        let handle = || self.on_panic.as_ref().map_or((), |handler| handler(payload));
        if let Err(second) = catch_unwind(AssertUnwindSafe(handle)) {
            self.panics.fetch_add(1, Relaxed);
            // A payload's destructor can panic too, and so on for ever.
            _ = catch_unwind(AssertUnwindSafe(|| drop(second))).map_err(mem::forget);
        }
    }
}
