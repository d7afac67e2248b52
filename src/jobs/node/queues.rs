//! How many jobs to claim, and from which queues: what is due, which slots are free, and this node's share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::messages::{Config, Now};
use crate::jobs::requests::Looked;
use crate::jobs::store::{Claim, Lane, Queue};

/// A lane keeps its reserve of slots for this long after a job was seen in it, because one that is running is not seen.
const REMEMBERED: Duration = Duration::from_secs(2);

pub(super) struct Queues {
    /// In order of name.
    handlers: Vec<Handler>,
    /// How long due jobs are left to the other nodes: time enough for each to poll.
    patience: Duration,
    /// No job waits from before this, as far as this node knows.
    floor: Timestamp,
}

struct Handler {
    name: Arc<str>,
    slots: usize,
    is_retired: bool,
    lanes: [LaneState; Lane::ALL.len()],
    /// How many nodes have it, this one included.
    nodes: usize,
    share: Share,
    /// Since when this node has been leaving due jobs to the others.
    leaving_since: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct LaneState {
    running: usize,
    /// When its first job is due, as far as this node knows.
    head: Option<Timestamp>,
    /// The first of the jobs that this node has handed back since its search began, and that the search may miss.
    handed_back: Option<Timestamp>,
    seen_at: Option<Instant>,
}

/// How many of the due jobs are this node's, when others have the handler too.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    Unknown,
    /// So many, and whether that leaves any.
    Of(usize, bool),
    /// There is enough for all, or the others are not taking theirs.
    UnlimitedUntil(Instant),
}

/// The slot that a run takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub handler: usize,
    pub lane: Lane,
}

impl Slot {
    /// If the next suspect could start sooner, and killed the process, this one would be blamed as well.
    pub(super) fn is_kept_until_recorded(self) -> bool {
        self.lane == Lane::Suspect
    }
}

pub(super) enum Want {
    Nothing,
    /// To learn its share.
    Look,
    Claim(Vec<Claim>),
}

impl Queues {
    pub(super) fn new(config: &Config) -> Queues {
        let handler = |(name, slots): &(Arc<str>, usize)| Handler {
            name: Arc::clone(name),
            slots: *slots,
            is_retired: false,
            lanes: Default::default(),
            nodes: 1,
            share: Share::Unknown,
            leaving_since: None,
        };
        Queues {
            handlers: config.handlers.iter().map(handler).collect(),
            patience: 2 * config.poll,
            floor: Timestamp::MIN,
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.handlers.binary_search_by(|handler| (*handler.name).cmp(name)).ok()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.handlers.iter().filter(|handler| !handler.is_retired).map(|handler| &handler.name)
    }

    /// Says whether it was in use.
    pub(super) fn retire(&mut self, handler: usize) -> bool {
        !std::mem::replace(&mut self.handlers[handler].is_retired, true)
    }

    pub(super) fn take(&mut self, slot: Slot, now: Now) {
        let lane = self.lane(slot);
        (lane.running, lane.seen_at) = (lane.running + 1, Some(now.steady));
    }

    pub(super) fn handler_returned(&mut self, slot: Slot) {
        if !slot.is_kept_until_recorded() {
            self.release(slot);
        }
    }

    pub(super) fn release(&mut self, slot: Slot) {
        self.lane(slot).running -= 1;
        let share = &mut self.handlers[slot.handler].share;
        if let Share::Of(0, _) = share {
            *share = Share::Unknown;
        }
    }

    pub(super) fn handed_back(&mut self, slot: Slot, at: Timestamp) {
        self.floor = self.floor.min(at);
        let lane = self.lane(slot);
        (lane.head, lane.handed_back) = (earliest(lane.head, Some(at)), earliest(lane.handed_back, Some(at)));
    }

    /// After a claim, with the time from which the queue is thought to have more that are due.
    pub(super) fn claimed(&mut self, queue: &Queue, more_from: Option<Timestamp>) {
        if let Some(handler) = self.find(&queue.handler) {
            let lane = self.lane(Slot { handler, lane: queue.lane });
            lane.head = earliest(more_from, lane.handed_back);
        }
    }

    pub(super) fn floor(&self) -> Timestamp {
        self.floor
    }

    fn begin_search(&mut self) {
        self.handlers.iter_mut().flat_map(|handler| &mut handler.lanes).for_each(|lane| lane.handed_back = None);
    }

    fn lane(&mut self, slot: Slot) -> &mut LaneState {
        &mut self.handlers[slot.handler].lanes[slot.lane as usize]
    }

    /// Begins a look, and says how far it has to count due jobs to tell whether there are enough for every node.
    pub(super) fn begin_look(&mut self, batch: usize) -> usize {
        self.begin_search();
        self.handlers.iter().map(|handler| handler.plenty(batch)).max().unwrap_or(0)
    }

    pub(super) fn looked(&mut self, looked: &Looked, count_to: usize, now: Now) {
        for handler in &mut self.handlers {
            handler.lanes.iter_mut().for_each(|lane| lane.head = lane.handed_back);
            let mut due = 0;
            for head in looked.heads.iter().filter(|head| head.queue.handler == handler.name) {
                let lane = &mut handler.lanes[head.queue.lane as usize];
                (lane.head, lane.seen_at) = (earliest(lane.head, Some(head.wake_at)), Some(now.steady));
                due += head.due;
            }
            if let Some(nodes) = &looked.nodes {
                handler.nodes = nodes.iter().filter(|(_, node)| node.serves(&handler.name)).count().max(1);
            }
            let load = looked.load.iter().find(|(name, _)| *name == handler.name).map_or(0, |(_, load)| *load);
            handler.set_share(due, due >= count_to, load, self.patience, now.steady);
        }
        self.floor = self.heads().fold(looked.at, Timestamp::min);
    }

    fn heads(&self) -> impl Iterator<Item = Timestamp> {
        self.handlers.iter().flat_map(|handler| &handler.lanes).filter_map(|lane| lane.head)
    }

    /// What to do next, if at most `most` jobs may be claimed.
    pub(super) fn want(&mut self, mut most: usize, now: Now) -> Want {
        let mut has_suspect = self.handlers.iter().any(|handler| handler.lanes[Lane::Suspect as usize].running > 0);
        let mut due = Vec::new();
        for (index, handler) in self.handlers.iter().enumerate().filter(|(_, handler)| !handler.is_retired) {
            for lane in Lane::ALL {
                let head = handler.lanes[lane as usize].head.filter(|&head| head <= now.wall);
                let Some(head) = head.filter(|_| handler.room(lane, &[0; 4], now) > 0) else { continue };
                if lane == Lane::Suspect && has_suspect {
                    continue;
                }
                match handler.allowance(now.steady) {
                    None => return Want::Look,
                    Some(0) => {}
                    Some(_) => due.push((head, index, lane)),
                }
            }
        }

        // The oldest goes first, but each leaves those after it an even part.
        due.sort_unstable();
        let mut asked = vec![[0; Lane::ALL.len()]; if due.is_empty() { 0 } else { self.handlers.len() }];
        let mut claims = Vec::new();
        for (place, &(from, index, lane)) in due.iter().enumerate() {
            let (handler, asked, rest) = (&self.handlers[index], &mut asked[index], &due[place..]);
            let allowed = handler.allowance(now.steady).unwrap_or(0) - asked.iter().sum::<usize>();
            let rivals = rest.iter().filter(|(_, other, _)| *other == index).count();
            let mut limit = allowed.min(handler.room(Lane::Quick, asked, now)).div_ceil(rivals);
            limit = limit.min(handler.room(lane, asked, now)).min(most.div_ceil(rest.len()));
            if lane == Lane::Suspect {
                limit = limit.min(usize::from(!has_suspect));
                has_suspect |= limit > 0;
            }
            if limit > 0 {
                (asked[lane as usize], most) = (limit, most - limit);
                claims.push(Claim { queue: Queue { handler: Arc::clone(&handler.name), lane }, from, limit });
            }
        }
        for (handler, asked) in self.handlers.iter_mut().zip(asked) {
            if let (Share::Of(share, leaves), asked @ 1..) = (handler.share, asked.iter().sum::<usize>()) {
                let rest = share.saturating_sub(asked);
                handler.share = if rest > 0 || leaves { Share::Of(rest, leaves) } else { Share::Unknown };
            }
        }
        if claims.is_empty() {
            return Want::Nothing;
        }
        claims.sort_unstable();
        self.begin_search();
        Want::Claim(claims)
    }

    /// When the next job falls due.
    pub(super) fn next_due(&self, now: Now) -> Option<Timestamp> {
        self.heads().filter(|&head| head > now.wall).min()
    }
}

impl Handler {
    fn running(&self) -> usize {
        self.lanes.iter().map(|lane| lane.running).sum()
    }

    fn plenty(&self, batch: usize) -> usize {
        self.slots.min(batch) * self.nodes.max(2)
    }

    /// How many more runs a lane may have, besides those `asked` for. Slower lanes leave a reserve to quicker ones
    /// that have jobs, so that they cannot starve them.
    fn room(&self, lane: Lane, asked: &[usize; Lane::ALL.len()], now: Now) -> usize {
        let taken = |lanes: &[Lane]| {
            lanes.iter().map(|&lane| self.lanes[lane as usize].running + asked[lane as usize]).sum::<usize>()
        };
        let has_jobs = |lane: Lane| {
            let LaneState { head, seen_at, .. } = self.lanes[lane as usize];
            head.is_some() || seen_at.is_some_and(|at| now.steady < at + REMEMBERED)
        };
        let unreserved = self.slots - (self.slots / 8).max(1).min(self.slots - 1);
        let mut room = self.slots.saturating_sub(taken(&Lane::ALL));
        if lane != Lane::Quick && has_jobs(Lane::Quick) {
            room = room.min(unreserved.saturating_sub(taken(&[Lane::New, Lane::Slow, Lane::Suspect])));
        }
        if matches!(lane, Lane::Slow | Lane::Suspect) && has_jobs(Lane::New) {
            room = room.min(unreserved.saturating_sub(taken(&[Lane::Slow, Lane::Suspect])));
        }
        room
    }

    /// How many due jobs it may take, if it knows.
    fn allowance(&self, now: Instant) -> Option<usize> {
        match self.share {
            _ if self.nodes == 1 => Some(usize::MAX),
            Share::UnlimitedUntil(until) if now < until => Some(usize::MAX),
            Share::Of(share, _) => Some(share),
            Share::Unknown | Share::UnlimitedUntil(_) => None,
        }
    }

    /// Its share is what brings it to an even part of all that is `due` or running, on any node.
    fn set_share(&mut self, due: usize, is_plenty: bool, load: usize, patience: Duration, now: Instant) {
        let share = (due + load.max(self.running())).div_ceil(self.nodes).saturating_sub(self.running()).min(due);
        let leaving_since = self.leaving_since.take().unwrap_or(now);
        self.share = match self.share {
            Share::UnlimitedUntil(until) if now < until => return,
            _ if due == 0 || self.nodes == 1 => Share::Unknown,
            _ if is_plenty => Share::UnlimitedUntil(now + patience / 2),
            _ if share == due => Share::Of(share, false),
            _ if now >= leaving_since + patience => Share::UnlimitedUntil(now + 4 * patience),
            _ => {
                self.leaving_since = Some(leaving_since);
                Share::Of(share, true)
            }
        };
    }
}

pub(super) fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}
