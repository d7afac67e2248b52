//! A clock that moves only when it is told to.

use std::fmt;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use super::{NEVER, Nanos, nanos};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicI64, Ordering};

pub(crate) trait Listener: Send + Sync {
    fn clock_moved(&self);
}

/// A clock for tests and simulations. Clones share one time, and moving it wakes each driver that uses it.
///
/// ```
/// use std::{sync::mpsc, time::Duration};
/// use tickwheel::{ManualClock, Timer};
///
/// let clock = ManualClock::new();
/// let (timer, mut driver) = Timer::builder().clock(clock.clone()).manual()?;
/// let (send, receive) = mpsc::channel();
/// timer.schedule(Duration::from_secs(3600), move || send.send("an hour later").unwrap())?;
///
/// clock.advance(Duration::from_secs(3600));
/// driver.turn();
/// assert_eq!(receive.try_recv(), Ok("an hour later"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<Shared>);

struct Shared {
    origin: Instant,
    /// Written only under `wall`, so that the two can be read as one.
    elapsed: AtomicI64,
    wall: Mutex<SystemTime>,
    listeners: Mutex<Vec<Weak<dyn Listener>>>,
}

/// No user code runs under its locks, so no panic can leave it half changed.
impl RefUnwindSafe for Shared {}

impl ManualClock {
    /// A clock stopped at the present time.
    pub fn new() -> Self {
        ManualClock(Arc::new(Shared {
            origin: Instant::now(),
            elapsed: AtomicI64::new(0),
            wall: Mutex::new(SystemTime::now()),
            listeners: Mutex::default(),
        }))
    }

    /// Moves both the monotonic and the wall time. They stop 292 years after the clock was made.
    pub fn advance(&self, by: Duration) {
        let mut wall = self.0.wall.lock();
        let elapsed = self.elapsed();
        let by = nanos(by).min(NEVER - 1 - elapsed);
        *wall = wall.checked_add(Duration::from_nanos(by as u64)).unwrap_or(*wall);
        self.0.elapsed.store(elapsed + by, Ordering::Release);
        drop(wall);
        self.tell_listeners();
    }

    /// The monotonic time.
    pub fn now(&self) -> Instant {
        self.0.origin + Duration::from_nanos(self.elapsed() as u64)
    }

    /// The wall time.
    pub fn wall(&self) -> SystemTime {
        *self.0.wall.lock()
    }

    /// Steps the wall time alone, as setting the system's clock or waking from suspend does.
    pub fn set_wall(&self, to: SystemTime) {
        *self.0.wall.lock() = to;
        self.tell_listeners();
    }

    pub(super) fn origin(&self) -> Instant {
        self.0.origin
    }

    pub(super) fn elapsed(&self) -> Nanos {
        self.0.elapsed.load(Ordering::Acquire)
    }

    pub(super) fn wall_and_elapsed(&self) -> (SystemTime, Nanos) {
        let wall = self.0.wall.lock();
        (*wall, self.elapsed())
    }

    pub(crate) fn listen(&self, listener: Weak<dyn Listener>) {
        let mut listeners = self.0.listeners.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }

    fn tell_listeners(&self) {
        let listeners = self.0.listeners.lock().clone();
        listeners.iter().filter_map(Weak::upgrade).for_each(|listener| listener.clock_moved());
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        ManualClock::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("now", &self.now()).field("wall", &self.wall()).finish()
    }
}
