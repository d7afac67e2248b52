//! Looking at the tables, and the heartbeat that keeps a node's lease.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::jobs::attendance::{Attendance, SILENCE};
use crate::jobs::clock::{Clock, Reading};
use crate::jobs::error::{Cause, Error, Retry};
use crate::jobs::format::{decode, encode};
use crate::jobs::retention::{Retention, pruned_at};
use crate::jobs::rules::CLOCK_JITTER;
use crate::jobs::schedule::{earlier, later};
use crate::jobs::status::{About, live_nodes};
use crate::jobs::store::{Connection, Head, Key, NodeId, Swap};

const RETENTION: &str = "retention";

/// A claimed row has left its queue after this long, because its run has ended or been through two audits.
const CLAIMS_STAY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(in crate::jobs) struct Look {
    /// Whether to read the clock and look for commands too.
    pub polls: bool,
    pub heartbeat: Option<Heartbeat>,
    /// Whose rows to list.
    pub audit: Option<NodeId>,
    /// Whether to search the queues for those that have only been claimed.
    pub audits_queues: bool,
    /// Whose queues to look at, in order.
    pub handlers: Vec<Arc<str>>,
    /// Where in those queues to start.
    pub from: Timestamp,
    pub count_to: usize,
    /// Whether the node has runs, which count towards its share.
    pub is_busy: bool,
}

#[derive(Debug)]
pub(in crate::jobs) struct Heartbeat {
    pub node: Option<NodeId>,
    /// The id to register under if `node` is not registered.
    pub new_node: NodeId,
    pub lease: Duration,
    pub about: About,
    /// Whether to sign in for the handlers.
    pub attends: bool,
    /// The clock as the node read it, unless that had just stepped.
    pub believed: Option<Reading>,
}

#[derive(Debug)]
pub(in crate::jobs) struct Looked {
    pub at: Timestamp,
    pub has_commands: bool,
    pub renewal: Option<Renewal>,
    pub owned: Option<Vec<(Key, i64)>>,
    pub heads: Vec<Head>,
    /// Unless they cannot matter.
    pub nodes: Option<Vec<(NodeId, About)>>,
    /// How many runs all the nodes have, for the handlers whose due jobs are too few for all.
    pub load: Vec<(Arc<str>, usize)>,
}

#[derive(Debug)]
pub(in crate::jobs) struct Renewal {
    pub node: NodeId,
    pub retention: Option<Retention>,
    pub attendance: Vec<(String, Attendance)>,
}

impl Look {
    pub(super) fn perform(self, store: &mut dyn Connection, clock: &Clock) -> Result<Looked, Error> {
        let has_commands = self.polls && clock.peek(store)?.is_some();
        let at = clock.wall();
        let heads = if self.handlers.is_empty() {
            Vec::new()
        } else {
            store.queues(Some(&self.handlers), self.from, at, self.count_to)?
        };
        // After the jobs are read, because a node that cannot read them must not count as there for its handlers.
        let (renewal, mut nodes) = self.heartbeat.map(|heartbeat| heartbeat.perform(store, clock)).transpose()?.unzip();
        let counted_after = self.audits_queues.then(|| later(at, CLOCK_JITTER));
        let owned = self.audit.map(|node| store.owned(node, counted_after)).transpose()?;
        let due: usize = heads.iter().map(|head| head.due).sum();
        // A node with no runs takes a lone job, whoever else there is.
        let may_share = due > usize::from(!self.is_busy);
        if nodes.is_none() && (may_share || (self.polls && !heads.is_empty())) {
            nodes = Some(live_nodes(store)?);
        }
        let is_contested = |handler: &Arc<str>| {
            let due = heads.iter().filter(|head| head.queue.handler == *handler).map(|head| head.due).sum();
            (1..self.count_to).contains(&due)
                && nodes.iter().flatten().filter(|(_, node)| node.serves(handler)).count() > 1
        };
        let contested: Vec<_> =
            self.handlers.into_iter().filter(|handler| may_share && is_contested(handler)).collect();
        let load = if contested.is_empty() {
            Vec::new()
        } else {
            store.load(&contested, earlier(self.from, CLAIMS_STAY), at)?
        };
        let load = contested.into_iter().zip(load).collect();
        Ok(Looked { at, has_commands, renewal, owned, heads, nodes, load })
    }
}

impl Heartbeat {
    fn perform(self, store: &mut dyn Connection, clock: &Clock) -> Result<(Renewal, Vec<(NodeId, About)>), Error> {
        let about = encode(&self.about);
        let node = match self.node {
            Some(node) if store.renew(node, &about, self.lease)? => node,
            _ => store.register(self.new_node, &about, self.lease).map(|()| self.new_node)?,
        };
        // A step forward ends every lease at once. The other nodes need a moment to renew theirs.
        let is_clock_steady = self.believed.is_some_and(|believed| clock.wall_unless_stepped(believed).is_some());
        if is_clock_steady {
            store.expire(node)?;
        }
        let nodes = live_nodes(store)?;
        let others = nodes.iter().filter(|(id, _)| *id != node);
        store.limit_leases(&others.filter_map(|(id, about)| Some((*id, about.lease?))).collect::<Vec<_>>())?;

        // Signing in by a wrong clock would make all the time that it stepped over look like time with no node.
        let handlers = if self.attends && is_clock_steady { self.about.handlers } else { Vec::new() };
        let names: Vec<_> = handlers.iter().map(|handler| format!("attendance:{handler}")).collect();
        let mut values = store.values(&names.iter().map(String::as_str).chain([RETENTION]).collect::<Vec<_>>())?;
        let retention = values.pop().flatten().and_then(|json| decode(&json).ok());
        let (now, mut swaps, mut attendance) = (clock.wall(), Vec::new(), Vec::new());
        for ((handler, name), old) in handlers.into_iter().zip(names).zip(values) {
            let mut new: Attendance = old.as_deref().and_then(|json| decode(json).ok()).unwrap_or_default();
            let is_new = Some(node) != self.node;
            // Of many nodes, the first in each heartbeat writes for all.
            let is_stale = now.duration_since(new.until).unsigned_abs() >= SILENCE / 5;
            new.sign_in(now, is_new && !nodes.iter().any(|(id, other)| *id != node && other.serves(&handler)));
            if is_stale || is_new || self.about.stopping {
                swaps.push(Swap { name, old, new: encode(&new) });
            }
            attendance.push((handler, new));
        }
        if !swaps.is_empty() {
            store.swap(&swaps)?;
        }
        Ok((Renewal { node, retention, attendance }, nodes))
    }
}

pub(in crate::jobs) fn store_retention(store: &mut dyn Connection, retention: Retention) -> Result<(), Error> {
    for _ in 0..100 {
        let old = store.values(&[RETENTION])?.pop().flatten();
        let replaced = old.as_deref().and_then(|json| decode(json).ok()).unwrap_or_default();
        let new = encode(&retention.replacing(replaced, pruned_at(store)?));
        if old.as_ref() == Some(&new) {
            return Ok(());
        }
        store.swap(&[Swap { name: RETENTION.to_owned(), old, new: new.clone() }])?;
    }
    Err(Error::Database(Cause::text("other nodes keep setting the retention", Retry::Later)))
}
