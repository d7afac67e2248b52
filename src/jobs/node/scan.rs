//! Looking at the tables: keeping the lease, reading ahead, freeing dead nodes' jobs and pruning.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Node;
use super::holdings::Holdings;
use crate::jobs::Error;
use crate::jobs::schedule::{earlier, later};
use crate::jobs::state::Pace;
use crate::jobs::store::NodeId;

const PRUNE_EVERY: Duration = Duration::from_secs(10);
/// The most rows that one commit frees or prunes.
const CHORE: usize = 1000;

#[derive(Default)]
pub(super) struct Scans {
    pub(super) wanted: bool,
    /// How many lanes had room for more jobs in the last round.
    with_room: usize,
    pruned_at: Option<Instant>,
    pruning: bool,
}

impl Scans {
    pub(super) fn has_work(&self) -> bool {
        self.wanted || self.pruning
    }
}

impl Node {
    pub(super) fn register(&self, holdings: &mut Holdings) -> Result<NodeId, Error> {
        let asked = Instant::now();
        let lease = self.store.for_node(|tables| tables.register(self.settings.lease))?;
        *self.leased_until.lock() = asked + self.settings.lease;
        Ok(*holdings.lease.insert(lease))
    }

    /// Takes the answer to a renewal that was `asked` for at that time, and has been committed.
    pub(super) fn after_renewal(&self, holdings: &mut Holdings, asked: Instant, stood: bool) {
        if stood {
            *self.leased_until.lock() = asked + self.settings.lease;
        } else {
            tracing::warn!(jobs = holdings.jobs.len(), "the scheduler lost its lease; its jobs are free for any node");
            holdings.forget_all();
            holdings.scans.wanted = true;
        }
    }

    pub(super) fn scan(self: &Arc<Self>, holdings: &mut Holdings) -> Result<(), Error> {
        if self.is_stopping() && holdings.jobs.is_empty() && holdings.doubtful.is_empty() {
            if let Some(lease) = holdings.lease {
                self.store.for_node(|tables| tables.revoke(lease, CHORE))?;
            }
            holdings.close();
            return Ok(());
        }
        let with_room = holdings.lanes.with_room(self.settings.batch).filter(|_| !self.is_stopping());
        let lanes: Vec<_> = with_room.map(|lane| (self.handlers[lane.handler].0.as_str(), lane.pace)).collect();
        let more_room = mem::replace(&mut holdings.scans.with_room, lanes.len()) < lanes.len();
        if holdings.scans.wanted || more_room {
            self.read_ahead(holdings, &lanes)?;
        }
        self.prune(&mut holdings.scans)
    }

    fn read_ahead(self: &Arc<Self>, holdings: &mut Holdings, lanes: &[(&str, Pace)]) -> Result<(), Error> {
        let lease = holdings.lease.map_or_else(|| self.register(holdings), Ok)?;
        let (batch, horizon) = (self.settings.batch, later(self.now(), self.settings.read_ahead));
        let asked = Instant::now();
        let is_stale = self.leased_until.lock().saturating_duration_since(asked) < self.settings.lease * 4 / 5;
        let mut due = Vec::new();
        let scanned = self.store.for_node(|tables| {
            let more_to_free = tables.revoke_expired(lease, CHORE)?;
            due = tables.due(lanes, horizon, batch)?;
            // A node with nothing to do writes nothing but an occasional renewal.
            let renewed =
                (is_stale || !due.is_empty()).then(|| tables.renew(lease, self.settings.lease)).transpose()?;
            let claimed = if renewed == Some(true) { tables.claim(lease, &due)? } else { Vec::new() };
            Ok((more_to_free, renewed, claimed, tables.changed(lease, batch)?))
        });
        let (more_to_free, renewed, claimed, changed) =
            scanned.inspect_err(|_| holdings.doubtful.extend(due.into_iter().map(Arc::from)))?;
        holdings.scans.wanted = more_to_free || changed.len() == batch || claimed.len() == batch;
        holdings.doubtful.extend(changed.into_iter().map(Arc::from));
        renewed.inspect(|&stood| self.after_renewal(holdings, asked, stood));
        let now = self.now();
        for row in claimed {
            if holdings.adopt(self, &row, now).is_err() {
                holdings.doubtful.insert(row.id.into());
            }
        }
        Ok(())
    }

    fn prune(&self, scans: &mut Scans) -> Result<(), Error> {
        let now = self.timer.now();
        let is_due = mem::take(&mut scans.pruning) || scans.pruned_at.is_none_or(|at| now - at >= PRUNE_EVERY);
        if is_due && !self.is_stopping() {
            scans.pruned_at = Some(now);
            let before = earlier(self.now(), self.settings.history_age);
            scans.pruning = self.store.for_node(|tables| tables.prune(before, CHORE))?;
        }
        Ok(())
    }
}
