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
use super::store::{Address, Claim, Connection, NodeId, Queue};

#[derive(Debug)]
pub(super) enum Search {
    Look(Look),
    Claim { node: NodeId, claims: Vec<Claim>, believed: Reading },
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
    pub entries: Vec<(Arc<Entry>, Address)>,
    pub unreadable: Vec<Stray>,
    pub taken: Vec<Taken>,
}

/// What a claim took from one queue.
#[derive(Debug)]
pub(super) struct Taken {
    pub queue: Queue,
    /// When the last of those jobs was due.
    pub last: Option<Timestamp>,
    /// How many more were asked for.
    pub lacking: usize,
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
            Search::Claim { node, claims, believed } => {
                let at = clock.wall_unless_stepped(believed).unwrap_or(believed.wall);
                claim(store, node, claims, at).map(Found::Claimed)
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

fn claim(store: &mut dyn Connection, node: NodeId, claims: Vec<Claim>, at: Timestamp) -> Result<Claimed, Error> {
    debug_assert!(claims.is_sorted());
    let (mut entries, mut unreadable) = (Vec::new(), Vec::new());
    let mut taken: Vec<_> =
        claims.iter().map(|claim| Taken { queue: claim.queue.clone(), last: None, lacking: claim.limit }).collect();
    store.claim(node, at, &claims, &mut |row, address| {
        let queue = (row.definition.handler.as_str(), row.progress.lane);
        if let Ok(place) = claims.binary_search_by_key(&queue, |claim| (&claim.queue.handler, claim.queue.lane)) {
            let Taken { last, lacking, .. } = &mut taken[place];
            (*last, *lacking) = (row.progress.wake_at.max(*last), lacking.saturating_sub(1));
        }
        match Entry::read(row) {
            Ok(entry) => entries.push((Arc::new(entry), address)),
            Err(bad) => unreadable.push(Stray { key: bad.entry.key, revision: bad.entry.revision }),
        }
    })?;
    entries.sort_by_key(|(entry, _)| entry.state.current.map(|current| current.occurrence.at));
    Ok(Claimed { entries, unreadable, taken })
}
