//! Who gets a thread. Each handler has a lane for each pace of job. Lanes share neither threads nor claims.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use crate::jobs::state::Pace;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lane {
    pub(super) handler: usize,
    pub(super) pace: Pace,
}

pub(super) struct Lanes(Vec<[Line; Pace::ALL.len()]>);

pub(super) struct Line {
    pub(super) free_threads: usize,
    /// Jobs that could start, and since when.
    pub(super) ready: BTreeSet<(Timestamp, Arc<str>)>,
}

impl Lanes {
    pub(super) fn new(handlers: usize, threads: usize) -> Lanes {
        Lanes(
            (0..handlers).map(|_| Pace::ALL.map(|_| Line { free_threads: threads, ready: BTreeSet::new() })).collect(),
        )
    }

    pub(super) fn line(&mut self, lane: Lane) -> &mut Line {
        &mut self.0[lane.handler][lane.pace as usize]
    }

    /// The jobs that there are threads for, oldest first in each lane.
    pub(super) fn startable(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter().flatten().flat_map(|line| line.ready.iter().take(line.free_threads)).map(|(_, id)| id)
    }

    /// The lanes with fewer than `most` jobs waiting. To claim more for the others would only hoard them.
    pub(super) fn with_room(&self, most: usize) -> impl Iterator<Item = Lane> {
        let lanes = (0..self.0.len()).flat_map(|handler| Pace::ALL.map(|pace| Lane { handler, pace }));
        lanes.zip(self.0.iter().flatten()).filter(move |(_, line)| line.ready.len() < most).map(|(lane, _)| lane)
    }
}
