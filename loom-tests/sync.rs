//! `src/sync`, as loom can model it.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

pub(crate) use loom::sync::atomic;

pub(crate) const SHARDS_PER_CORE: usize = 1;

pub(crate) type SpinLock<T> = Mutex<T>;
pub(crate) type FairSpinLock<T> = Mutex<T>;
pub(crate) type SpinGuard<'a, T> = MutexGuard<'a, T>;

pub(crate) const fn small_in_models(_real: usize, in_models: usize) -> usize {
    in_models
}

macro_rules! per_thread {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        loom::thread_local! { $(#[$doc])* static $name: $type = $value; }
    };
}
pub(crate) use per_thread;

pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    loom::thread::Builder::new().name(name).stack_size(1 << 14).spawn(body).map(drop)
}

pub(crate) fn cores() -> usize {
    2
}

/// Starts again with each execution, which must take the same path for the same schedule.
pub(crate) fn thread_number() -> usize {
    loom::lazy_static! { static ref NEXT: AtomicUsize = AtomicUsize::new(0); }
    per_thread! { static NUMBER: usize = NEXT.fetch_add(1, Relaxed); }
    NUMBER.with(|number| *number)
}

pub(crate) fn wake_punctually() {}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

/// Empty only while a [`Condvar`] has it.
pub(crate) struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Mutex(loom::sync::Mutex::new(value))
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self.0.lock().ok())
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

/// No wait ever times out, so a lost wake-up is a deadlock, which loom reports.
#[derive(Default)]
pub(crate) struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
    }

    pub(crate) fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _timeout: Duration) {
        self.wait(guard);
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[derive(Default)]
pub(crate) struct Parker(Arc<Token>);

#[derive(Default)]
struct Token {
    available: Mutex<bool>,
    changed: Condvar,
}

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        *self.available.lock() = true;
        self.changed.notify_one();
    }
}

impl Parker {
    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    pub(crate) fn park(&self, _until: Option<Instant>) {
        let mut available = self.0.available.lock();
        while !std::mem::take(&mut *available) {
            self.0.changed.wait(&mut available);
        }
    }
}
