//! One simulated process: a node, and what its shell would be holding.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::jobs::HANDLERS;
use crate::ManualClock;
use crate::jobs::clock::{Clock, STEP_WAIT};
use crate::jobs::node::{Cancel, Config, Event, Launch, Node, Now};
use crate::jobs::requests::{Commit, Search};
use crate::jobs::store::Connection;

pub(super) const POLL: Duration = Duration::from_millis(500);
pub(super) const LEASE: Duration = Duration::from_secs(3);

/// A manual clock that stands for a machine's, whose steps may be errors.
pub(super) fn machine_clock(time: &ManualClock) -> Clock {
    let mut clock = Clock::new(Some(time.clone()));
    clock.step_wait = STEP_WAIT;
    clock
}

pub(super) struct Process {
    pub node: Node,
    pub slots: usize,
    pub started: Instant,
    /// Requests that have yet to be made, and answers that have yet to arrive.
    pub messages: Vec<Message>,
    pub runs: Vec<Run>,
    /// It gets no event that it has not asked for.
    pub alarm: (Option<Instant>, Option<Timestamp>),
    pub leased_until: Instant,
    pub frozen_until: Instant,
    /// Its commits wait until then, as for a lock, while its searches go on.
    pub blocked_until: Instant,
    /// Whether its next search, and its next commit, find their connections broken.
    pub severed: [bool; 2],
    pub is_gone: bool,
}

#[derive(Debug)]
pub(super) enum Message {
    Search(Search),
    Commit(Commit),
    Event(Event),
}

impl Message {
    pub(super) fn answer(self, store: &mut dyn Connection, clock: &Clock) -> Event {
        match self {
            Message::Search(search) => Event::Found(search.perform(store, clock)),
            Message::Commit(commit) => Event::Committed(commit.perform(store, clock)),
            Message::Event(event) => event,
        }
    }
}

pub(super) struct Run {
    pub launch: Launch,
    pub began: Instant,
    pub ends: Instant,
    pub cancelled: Option<Cancel>,
}

impl Process {
    pub(super) fn start(number: i64, slots: usize, batch: usize, now: Now) -> Process {
        let (node, search) = Node::start(
            Config {
                name: number.to_string().into(),
                handlers: HANDLERS.map(|name| (name.into(), slots)).into(),
                batch,
                lease: LEASE,
                poll: POLL,
                linger: Duration::ZERO,
                gather: Duration::ZERO,
                reports_all: false,
                skips_idle_time: false,
                first_id: number << 20,
            },
            STEP_WAIT,
            now,
        );
        Process {
            node,
            slots,
            started: now.steady,
            messages: vec![Message::Search(search)],
            runs: Vec::new(),
            alarm: (None, None),
            leased_until: now.real,
            frozen_until: now.real,
            blocked_until: now.real,
            severed: [false; 2],
            is_gone: false,
        }
    }

    /// The places of the messages that can go now.
    pub(super) fn ready_messages(&self, now: Now) -> Vec<usize> {
        let can_go =
            |&place: &usize| self.blocked_until <= now.steady || !matches!(self.messages[place], Message::Commit(_));
        (0..self.messages.len()).filter(can_go).collect()
    }

    /// When it next has something to do besides its messages.
    pub(super) fn wakes_at(&self, now: Now) -> Option<Instant> {
        let (steady, wall) = self.alarm;
        let wall = wall.map(|at| now.steady + at.duration_since(now.wall).try_into().unwrap_or(Duration::ZERO));
        let thaw = [self.frozen_until, self.blocked_until].into_iter().filter(|&at| at > now.steady);
        let first = self.runs.iter().map(|run| run.ends).chain(steady).chain(wall).chain(thaw).min();
        first.map(|at| at.max(self.frozen_until))
    }
}
