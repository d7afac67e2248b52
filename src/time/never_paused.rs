//! Stands in for `paused.rs` without the feature `test-util`. No alarm can exist, so the code for one compiles away.

use std::task::Waker;
use std::time::Instant;

use crate::clock::{Clock, Nanos};

#[inline(always)]
pub(super) fn now() -> Option<Instant> {
    None
}

pub(super) enum TokioAlarm {}

impl TokioAlarm {
    #[inline(always)]
    pub(super) fn new(_own: &Clock) -> Option<TokioAlarm> {
        None
    }

    pub(super) fn clock(&self) -> &Clock {
        match *self {}
    }

    pub(super) fn arm(&mut self, _at: Nanos, _waker: &Waker) -> bool {
        match *self {}
    }

    pub(super) fn move_to(&mut self, _at: Nanos) {
        match *self {}
    }

    pub(super) fn disarm(&mut self) -> bool {
        match *self {}
    }
}
