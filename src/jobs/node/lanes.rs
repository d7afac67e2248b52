//! Who gets a thread. Each handler has a lane for its quick jobs and one for its slow ones, and lanes share nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Lane {
    pub(super) handler: usize,
    pub(super) slow: bool,
}

pub(super) struct Lanes(Vec<[Line; 2]>);

pub(super) struct Line {
    pub(super) free_threads: usize,
    /// Jobs that could start, and since when.
    pub(super) ready: BTreeSet<(Timestamp, Arc<str>)>,
}

impl Lanes {
    pub(super) fn new(handlers: usize, threads: usize) -> Lanes {
        Lanes((0..handlers).map(|_| [(); 2].map(|()| Line { free_threads: threads, ready: BTreeSet::new() })).collect())
    }

    pub(super) fn line(&mut self, lane: Lane) -> &mut Line {
        &mut self.0[lane.handler][usize::from(lane.slow)]
    }

    /// The jobs that there are threads for, oldest first in each lane.
    pub(super) fn startable(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter().flatten().flat_map(|line| line.ready.iter().take(line.free_threads)).map(|(_, id)| id)
    }

    /// The handlers with fewer than `most` quick jobs waiting. To claim more for the others would only hoard them.
    pub(super) fn with_room(&self, most: usize) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&handler| self.0[handler][0].ready.len() < most)
    }
}
