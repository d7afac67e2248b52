//! What a node asks of its store. Each request is a value, and carrying it out touches only the store and the clock.
//!
//! A node has one `Search` and one `Commit` under way at a time, each on its own connection. Searches never wait for a
//! row's lock, so the lease is renewed whatever the calls are doing.

mod look;
mod maintenance;
mod update;

use std::sync::Arc;

use jiff::Timestamp;
pub(super) use look::{Heartbeat, Look, Looked, store_retention};
pub(super) use maintenance::{Maintained, Maintenance};
pub(super) use update::{Intent, RunId, Stray, Update, Updated, Updates};

use super::clock::{Clock, Reading};
use super::entry::Entry;
use super::error::Error;
use super::store::{Connection, NodeId, Queue};

#[derive(Debug)]
pub(super) enum Search {
    Look(Look),
    Claim { node: NodeId, queues: Vec<(Queue, usize)>, believed: Reading },
    Leave(NodeId),
}

#[derive(Debug)]
pub(super) enum Found {
    Looked(Looked),
    Claimed(Claimed),
    Left,
}

#[derive(Debug)]
pub(super) struct Claimed {
    pub entries: Vec<Arc<Entry>>,
    pub unreadable: Vec<Stray>,
    /// The queues that gave fewer than they were asked for.
    pub emptied: Vec<Queue>,
}

#[derive(Debug)]
pub(super) enum Commit {
    Updates(Updates),
    Maintenance(Maintenance),
}

#[derive(Debug)]
pub(super) enum Committed {
    /// Those that are known to have been made, and the error that stopped the rest.
    Updates(Vec<Updated>, Result<(), Error>),
    Maintenance(Maintained),
    Failed(Error),
}

impl Search {
    pub(super) fn perform(self, store: &mut dyn Connection, clock: &Clock) -> Result<Found, Error> {
        match self {
            Search::Look(look) => look.perform(store, clock).map(Found::Looked),
            Search::Claim { node, queues, believed } => {
                let at = clock.wall_unless_stepped(believed).unwrap_or(believed.wall);
                claim(store, node, queues, at).map(Found::Claimed)
            }
            Search::Leave(node) => store.deregister(node).map(|()| Found::Left),
        }
    }
}

impl Commit {
    pub(super) fn perform(self, store: &mut dyn Connection, clock: &Clock) -> Committed {
        match self {
            Commit::Updates(updates) => {
                let mut made = Vec::new();
                let result = updates.perform(store, clock, &mut made);
                Committed::Updates(made, result)
            }
            Commit::Maintenance(maintenance) => {
                maintenance.perform(store, clock).map_or_else(Committed::Failed, Committed::Maintenance)
            }
        }
    }
}

fn claim(
    store: &mut dyn Connection,
    node: NodeId,
    queues: Vec<(Queue, usize)>,
    at: Timestamp,
) -> Result<Claimed, Error> {
    let rows = store.claim(node, at, &queues)?;
    let taken = |queue: &Queue| {
        rows.iter().filter(|row| row.progress.lane == queue.lane && row.definition.handler == *queue.handler).count()
    };
    let emptied = queues.into_iter().filter(|(queue, limit)| taken(queue) < *limit).map(|(queue, _)| queue).collect();
    let mut claimed = Claimed { entries: Vec::with_capacity(rows.len()), unreadable: Vec::new(), emptied };
    for row in rows {
        match Entry::read(row) {
            Ok(entry) => claimed.entries.push(Arc::new(entry)),
            Err(bad) => claimed.unreadable.push(Stray { key: bad.entry.key, revision: bad.entry.revision }),
        }
    }
    claimed.entries.sort_by_key(|entry| entry.state.current.map(|current| current.occurrence.at));
    Ok(claimed)
}
