//! One of the node's own threads, which runs its tasks in turn.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{io, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::role::{ROLE, Role};

type Task = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped.
pub(super) struct Worker(Arc<Queue>);

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    woken: Condvar,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    is_draining: bool,
    is_woken: bool,
    is_closed: bool,
}

impl Worker {
    pub(super) fn start(name: &str) -> io::Result<Worker> {
        let queue = Arc::<Queue>::default();
        let worker = Worker(Arc::clone(&queue));
        thread::Builder::new().name(format!("jobs-{name}")).spawn(move || {
            loop {
                let mut state = queue.state.lock();
                queue.woken.wait_while(&mut state, |state| !state.is_woken && !state.is_closed);
                if !std::mem::take(&mut state.is_woken) {
                    return;
                }
                drop(state);
                queue.drain();
            }
        })?;
        Ok(worker)
    }

    /// Adds a task, which waits until the thread is woken or someone else drains the queue.
    pub(super) fn push(&self, task: impl FnOnce() + Send + 'static) -> &Arc<Queue> {
        self.0.state.lock().tasks.push_back(Box::new(task));
        &self.0
    }

    pub(super) fn wake(&self) {
        self.0.state.lock().is_woken = true;
        self.0.woken.notify_one();
    }
}

impl Queue {
    /// Runs the tasks on this thread, unless another is already doing so.
    pub(super) fn drain(&self) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_draining, true) {
            return;
        }
        let role = ROLE.replace(Role::Node);
        while let Some(task) = state.tasks.pop_front() {
            // The panic hook has reported it.
            MutexGuard::unlocked(&mut state, || _ = panic::catch_unwind(AssertUnwindSafe(task)));
        }
        ROLE.set(role);
        state.is_draining = false;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.woken.notify_one();
    }
}
