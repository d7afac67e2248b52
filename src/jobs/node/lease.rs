//! A node's lease, and when to renew it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::messages::{Config, Now};
use crate::jobs::attendance::SILENCE;
use crate::jobs::clock::Reading;
use crate::jobs::requests::Heartbeat;
use crate::jobs::rules::CLOCK_JITTER;
use crate::jobs::schedule::{earlier, later};
use crate::jobs::status::About;
use crate::jobs::store::NodeId;

/// The lease of a node that has shut down with handlers still going. If the process exits, their jobs wait this long.
const ABANDONED: Duration = Duration::from_secs(3);

pub(super) struct Lease {
    pub id: Option<NodeId>,
    next_id: NodeId,
    pub length: Duration,
    /// In real time. It is counted from when the renewal was asked for, so the database cannot end it sooner.
    pub until: Instant,
    /// When the last renewal was asked for, unless another is wanted at once.
    renewed: Option<Now>,
    /// The same, and the length, for the renewal that is under way.
    asked: Option<(Now, Duration)>,
    /// It has been told to renew since that was asked for.
    outdated: bool,
}

impl Lease {
    pub(super) fn new(config: &Config, now: Now) -> Lease {
        let (next_id, length) = (config.first_id, config.lease);
        Lease { id: None, next_id, length, until: now.real, renewed: None, asked: None, outdated: false }
    }

    pub(super) fn stands(&self, now: Now) -> bool {
        now.real < self.until
    }

    pub(super) fn renew_now(&mut self) {
        (self.renewed, self.outdated) = (None, true);
    }

    pub(super) fn shorten(&mut self) {
        self.length = self.length.min(ABANDONED);
        self.renew_now();
    }

    pub(super) fn renews_at(&self) -> Option<Instant> {
        Some(self.renewed?.steady + (self.length / 5).min(Duration::from_secs(1)))
    }

    /// It is also due after a step of the clock, because a heartbeat leads to the repairs that that needs.
    pub(super) fn is_due(&self, now: Now) -> bool {
        let has_stepped = |then: Timestamp| now.wall < earlier(then, CLOCK_JITTER) || now.wall > later(then, SILENCE);
        self.renews_at() <= Some(now.steady)
            || self.until < now.real + self.length / 2
            || self.renewed.is_some_and(|then| has_stepped(then.wall))
    }

    pub(super) fn heartbeat(&mut self, about: About, attends: bool, believed: Option<Reading>, now: Now) -> Heartbeat {
        // An id whose registration went unanswered may be in use.
        self.next_id += 1;
        (self.asked, self.outdated) = (Some((now, self.length)), false);
        Heartbeat { node: self.id, new_node: self.next_id, lease: self.length, about, attends, believed }
    }

    /// Takes the answer to a heartbeat, and says whether an earlier lease was lost.
    pub(super) fn renewed(&mut self, id: NodeId) -> bool {
        if let Some((asked, length)) = self.asked.take() {
            (self.until, self.renewed) = (asked.real + length, (!self.outdated).then_some(asked));
        }
        self.id.replace(id).is_some_and(|old| old != id)
    }
}
