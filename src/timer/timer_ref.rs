//! What a future needs of a timer: its clock, and a waker registered for a tick.

use std::task::Waker;

use super::engine::Engine;
use super::global::Global;
use super::handle::{SleepKeepAlive, Timer};
use super::sleeps::SleepKey;
use crate::clock::Clock;

/// A future's hold on its timer. The global timer never ends, so it needs none.
#[derive(Clone)]
pub(crate) struct TimerRef(Option<SleepKeepAlive>);

/// A waker's place in a timer.
#[derive(Clone, Copy)]
pub(crate) struct Registration {
    key: SleepKey,
    /// Which global timer has it. After a `fork` that is one which never turns.
    generation: u16,
}

impl Timer {
    #[inline]
    pub(crate) fn to_ref(&self) -> TimerRef {
        TimerRef((!self.engine().is_global()).then(|| self.keep_alive_for_sleep()))
    }
}

impl TimerRef {
    pub(crate) const GLOBAL: TimerRef = TimerRef(None);

    #[inline(always)]
    fn engine(&self) -> (&Engine, u16) {
        match &self.0 {
            Some(engine) => (engine, 0),
            None => {
                let global = Global::get();
                (global.timer.engine(), global.generation)
            }
        }
    }

    #[inline(always)]
    fn engine_of(&self, registration: &Registration) -> Option<&Engine> {
        let (engine, generation) = self.engine();
        (generation == registration.generation).then_some(engine)
    }

    #[inline(always)]
    pub(crate) fn clock(&self) -> &Clock {
        &self.engine().0.common.clock
    }

    /// Has `waker` woken on `tick`, unless the driver has been dropped.
    #[inline]
    pub(crate) fn register(&self, tick: u64, waker: &Waker) -> Option<Registration> {
        let (engine, generation) = self.engine();
        Some(Registration { key: engine.sleeps.insert(&engine.common, tick, waker)?, generation })
    }

    /// Whether it is for `waker`, and a driver is still there to wake it. One that is dropped wakes every waker first.
    #[inline]
    pub(crate) fn will_wake(&self, registration: &Registration, waker: &Waker) -> bool {
        registration.key.will_wake(waker)
            && self.engine_of(registration).is_some_and(|engine| !engine.sleeps.is_closed())
    }

    /// Moves a waker to another tick. False if it is no longer registered.
    #[inline]
    pub(crate) fn reset(&self, registration: &mut Registration, tick: u64) -> bool {
        self.engine_of(registration)
            .is_some_and(|engine| engine.sleeps.reset(&engine.common, &mut registration.key, tick))
    }

    /// Gives up a registration before its time.
    #[inline]
    pub(crate) fn deregister(&self, registration: &Registration) {
        if let Some(engine) = self.engine_of(registration) {
            engine.sleeps.remove(&engine.common, &registration.key);
        }
    }

    /// Gives up a registration whose time has come. Call from `poll`, with its `waker`. Says whether that has woken
    /// other sleeps that were due.
    #[inline]
    pub(crate) fn finish(&self, registration: &Registration, waker: &Waker) -> bool {
        self.engine_of(registration).is_some_and(|engine| {
            engine.sleeps.remove(&engine.common, &registration.key);
            engine.sleeps.wake_delegated(&engine.common, &registration.key, waker)
        })
    }
}
