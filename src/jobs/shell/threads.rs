//! The threads that blocking handlers run on.
//!
//! A run has been recorded as started, so it gets a thread at once, whether the others block or compute. A timer's
//! `Pool` would keep it waiting for a core. Each thread that takes a task calls one more if others are waiting, so a
//! few threads get through a batch of quick ones.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

const KEEP_ALIVE: Duration = Duration::from_secs(2);

pub(super) type Task = Box<dyn FnOnce() + Send>;

/// The threads finish the queue and end when this is dropped.
pub(super) struct Threads(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    called: Condvar,
    /// Is told when the system first refuses a thread.
    on_refusal: Box<dyn Fn(io::Error) + Send + Sync>,
}

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    threads: usize,
    idle: usize,
    /// A thread has been woken or started, and has yet to look at the queue.
    is_calling: bool,
    was_refused: bool,
    is_closed: bool,
}

impl Threads {
    /// There is always one thread, so that the queue moves even if the system has no more to give.
    pub(super) fn start(on_refusal: impl Fn(io::Error) + Send + Sync + 'static) -> io::Result<Threads> {
        let state = Mutex::new(State { threads: 1, is_calling: true, ..State::default() });
        let shared = Arc::new(Shared { state, called: Condvar::new(), on_refusal: Box::new(on_refusal) });
        shared.spawn().map(|()| Threads(shared))
    }

    pub(super) fn run(&self, tasks: Vec<Task>) {
        let mut state = self.0.state.lock();
        state.tasks.extend(tasks);
        self.0.call_another(&mut state);
    }
}

impl Shared {
    fn spawn(self: &Arc<Self>) -> io::Result<()> {
        let shared = Arc::clone(self);
        thread::Builder::new().name("jobs-handler".to_owned()).spawn(move || shared.work()).map(drop)
    }

    fn call_another(self: &Arc<Self>, state: &mut MutexGuard<State>) {
        if state.tasks.is_empty() || state.is_calling {
            return;
        }
        state.is_calling = true;
        if state.idle > 0 {
            self.called.notify_one();
            return;
        }
        state.threads += 1;
        if let Err(cause) = MutexGuard::unlocked(state, || self.spawn()) {
            (state.threads, state.is_calling) = (state.threads - 1, false);
            // One may have gone idle meanwhile, and missed a call.
            self.called.notify_one();
            if !std::mem::replace(&mut state.was_refused, true) {
                MutexGuard::unlocked(state, || (self.on_refusal)(cause));
            }
        }
    }

    fn work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let mut is_spare = false;
        loop {
            state.is_calling = false;
            while let Some(task) = state.tasks.pop_front() {
                is_spare = false;
                self.call_another(&mut state);
                MutexGuard::unlocked(&mut state, || _ = panic::catch_unwind(AssertUnwindSafe(task)));
            }
            if state.is_closed || (is_spare && state.threads > 1) {
                (state.threads, state.was_refused) = (state.threads - 1, false);
                return;
            }
            state.idle += 1;
            is_spare = self.called.wait_for(&mut state, KEEP_ALIVE).timed_out();
            state.idle -= 1;
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.called.notify_all();
    }
}
