//! Which of the work that any node does for all is due.

use std::mem;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::jobs::report::Report;
use crate::jobs::requests::Maintenance;
use crate::jobs::retention::Retention;
use crate::jobs::status::About;
use crate::jobs::store::NodeId;

const PRUNE_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Repair,
    Commands,
    FindUnserved,
    Prune,
}

#[derive(Default)]
pub(super) struct MaintenanceQueue {
    /// Each kind at most once, in the order in which they take turns.
    due: Vec<Kind>,
    under_way: Option<Kind>,
    /// When it last put pruning in the queue, and when it last asked for it.
    listed_at: Option<Instant>,
    pruned_at: Option<Instant>,
    /// The handlers that have been reported as having no node.
    unserved: Vec<String>,
    /// Of the nodes that were lately alive, newest last.
    names: Vec<(NodeId, String)>,
    /// The time that the clock has gone back to, until the next repair.
    went_back_to: Option<Timestamp>,
}

impl MaintenanceQueue {
    pub(super) fn add(&mut self, kind: Kind) {
        if !self.due.contains(&kind) {
            self.due.push(kind);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    /// A heartbeat has just removed the nodes whose leases ran out, and found these.
    pub(super) fn after_heartbeat(&mut self, nodes: &[(NodeId, About)], prunes: bool, now: Instant) {
        self.names.retain(|(id, _)| !nodes.iter().any(|(alive, _)| alive == id));
        self.names.drain(..self.names.len().saturating_sub(16));
        self.names.extend(nodes.iter().map(|(id, about)| (*id, about.name.clone())));
        self.add(Kind::Repair);
        if self.listed_at.is_none_or(|at| now >= at + PRUNE_EVERY) {
            self.listed_at = Some(now);
            self.add(Kind::FindUnserved);
            if prunes {
                self.add(Kind::Prune);
            }
        }
    }

    pub(super) fn after_step_back(&mut self, to: Timestamp) {
        self.went_back_to = Some(to);
        self.add(Kind::Repair);
    }

    pub(super) fn next(&mut self, retention: Retention, now: Instant) -> Option<Maintenance> {
        self.under_way = (!self.due.is_empty()).then(|| self.due.remove(0));
        Some(match self.under_way? {
            Kind::Repair => Maintenance::Repair {
                kept: retention.per_job,
                names: self.names.clone(),
                went_back_to: self.went_back_to.take(),
            },
            Kind::Commands => Maintenance::Commands(retention),
            Kind::FindUnserved => Maintenance::FindUnserved,
            Kind::Prune => {
                let elapsed = self.pruned_at.replace(now).map_or(Duration::ZERO, |then| now - then);
                Maintenance::Prune { age: retention.age, elapsed }
            }
        })
    }

    pub(super) fn done(&mut self, more: bool) {
        if let Some(kind) = self.under_way.take().filter(|_| more) {
            self.add(kind);
        }
    }

    /// Reports each handler once for each spell without a node.
    pub(super) fn newly_unserved(&mut self, unserved: Vec<String>) -> Vec<Report> {
        let known = mem::replace(&mut self.unserved, unserved);
        let new = self.unserved.iter().filter(|handler| !known.contains(handler));
        new.map(|handler| Report::Unserved { handler: handler.clone() }).collect()
    }
}
