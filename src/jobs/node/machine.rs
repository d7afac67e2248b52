//! Taking an event, and deciding what to ask of the store next.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::clock_step::ClockStep;
use super::lease::Lease;
use super::maintenance::{Kind, MaintenanceQueue};
use super::messages::{Action, Config, Event, Now};
use super::queues::{Queues, Slot, Want, earliest};
use super::runs::{Context, Runs};
use crate::jobs::attendance::Attendance;
use crate::jobs::entry;
use crate::jobs::error::Error;
use crate::jobs::job::Job;
use crate::jobs::report::Report;
use crate::jobs::requests::{Claimed, Commit, Committed, Found, Look, Looked, Search, Stray, Taken, Updated, Updates};
use crate::jobs::retention::Retention;
use crate::jobs::schedule::earlier;
use crate::jobs::status::About;
use crate::jobs::transaction::Effects;

/// The most updates in one commit, and the most ends that may wait for one before the node stops claiming.
const MOST_UNWRITTEN: usize = 2000;
/// The most bytes of payloads that a node holds.
const MOST_BYTES: usize = 64 << 20;
/// A claim of fewer jobs than this is not worth lingering for.
const LARGE_CLAIM: usize = 32;
/// How often an audit searches the queues. That holds up claims, and finds only what a fault has left behind unnoticed.
const QUEUE_AUDITS: Duration = Duration::from_secs(5);
/// A search between polls starts this far before the first job that it expects. PostgreSQL marks the index entries of
/// finished runs as it passes them, which would otherwise all be left to hold up the next poll.
const LOOK_BACK: Duration = Duration::from_millis(10);

pub(in crate::jobs) struct Node {
    config: Config,
    started_at: Option<Timestamp>,
    phase: Phase,
    lease: Lease,
    clock_step: ClockStep,
    queues: Queues,
    runs: Runs,
    strays: Vec<Stray>,
    maintenance: MaintenanceQueue,
    /// Of each handler, as of the last heartbeat.
    attendance: Arc<Vec<Attendance>>,
    retention: Option<Retention>,
    searches: ConnectionState,
    commits: ConnectionState,
    looks: Looks,
    /// Claims take nothing although jobs are due, because those are locked or have commands. So the next waits until
    /// then, and the one after it for twice this.
    backoff: Option<(Instant, Duration)>,
    /// Requests wait for so many runs to end, but only until then, so that each has more to do.
    lingering: Option<(usize, Instant)>,
    /// Whether the last commit was of updates, so that maintenance has the next turn.
    has_updated: bool,
    /// Too many of its reports have yet to be made, so it claims nothing.
    pub is_behind_with_reports: bool,
    actions: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// With whether the other nodes have been told, and whether the runs have been cancelled.
    Stopping {
        is_known: bool,
        cancels: bool,
    },
    Stopped,
}

/// One of the two connections.
#[derive(Default)]
struct ConnectionState {
    is_busy: bool,
    /// Why its last request failed, and when to try again.
    failure: Option<(Error, Instant)>,
}

struct Looks {
    poll_at: Instant,
    /// A look is wanted before the next poll. It has to reach back to this time, as well as to the jobs that are known.
    wanted_from: Option<Timestamp>,
    /// An audit is wanted before the next heartbeat.
    audits: bool,
    /// When an audit is next to search the queues, if nothing goes wrong before.
    audits_queues_at: Instant,
    /// The last search was a look, so a claim has the next turn.
    is_fresh: bool,
    /// Of the look that is under way.
    count_to: usize,
    says_stopping: bool,
}

impl Looks {
    fn want(&mut self, from: Option<Timestamp>) {
        self.wanted_from = earliest(self.wanted_from, from);
    }
}

impl ConnectionState {
    fn is_ready(&self, now: Now) -> bool {
        !self.is_busy && self.retry_at().is_none_or(|at| at <= now.steady)
    }

    fn retry_at(&self) -> Option<Instant> {
        self.failure.as_ref().map(|(_, at)| *at)
    }
}

impl Node {
    /// A node, and its first search, whose answer is its first event.
    pub(in crate::jobs) fn start(config: Config, step_wait: Duration, now: Now) -> (Node, Search) {
        let mut node = Node {
            started_at: None,
            phase: Phase::Running,
            lease: Lease::new(&config, now),
            clock_step: ClockStep::new(step_wait, now),
            queues: Queues::new(&config),
            runs: Runs::default(),
            strays: Vec::new(),
            maintenance: MaintenanceQueue::default(),
            attendance: Arc::new(vec![Attendance::default(); config.handlers.len()]),
            retention: None,
            searches: ConnectionState::default(),
            commits: ConnectionState::default(),
            looks: Looks {
                poll_at: now.steady,
                wanted_from: None,
                audits: false,
                audits_queues_at: now.steady,
                is_fresh: false,
                count_to: 0,
                says_stopping: false,
            },
            backoff: None,
            lingering: None,
            has_updated: false,
            is_behind_with_reports: false,
            actions: Vec::new(),
            config,
        };
        let look = node.look(true, true, now);
        node.searches.is_busy = true;
        (node, Search::Look(look))
    }

    pub(in crate::jobs) fn handle(&mut self, event: Event, now: Now) -> Vec<Action> {
        if self.phase != Phase::Stopped {
            if let Some(time) = self.clock_step.watch(now, &mut self.actions) {
                self.maintenance.after_step_back(time);
            }
            self.take(event, now);
        }
        if self.phase != Phase::Stopped {
            self.watch_the_time(now);
            self.ask(now);
        }
        mem::take(&mut self.actions)
    }

    /// When it next needs an `Alarm`: at the first of these times, by the steady clock and by the wall clock.
    pub(in crate::jobs) fn alarm(&self, now: Now) -> (Option<Instant>, Option<Timestamp>) {
        let (timeout, mut wall) = self.runs.next_alarms();
        let lapse = (self.runs.handlers > 0).then(|| now.steady + self.lease.until.saturating_duration_since(now.real));
        let lingering = self.lingering.map(|(_, until)| until);
        let mut searches = [None; 4];
        if !self.searches.is_busy {
            let backoff = self.backoff.map(|(until, _)| until);
            searches = [Some(self.looks.poll_at), self.lease.renews_at(), self.searches.retry_at(), backoff];
            wall = earliest(wall, self.queues.next_due(now));
        }
        let times = [timeout, lapse, lingering, self.commits.retry_at(), self.clock_step.waits_until()];
        let times = times.into_iter().chain(searches).flatten();
        if self.phase == Phase::Stopped { (None, None) } else { (times.filter(|&at| at > now.steady).min(), wall) }
    }

    pub(in crate::jobs) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    pub(in crate::jobs) fn has_handlers_running(&self) -> bool {
        self.runs.handlers > 0
    }

    /// A run counts until its end has been committed.
    pub(in crate::jobs) fn has_runs(&self) -> bool {
        self.runs.len() > 0
    }

    /// Whether it is stopping, and has written all that it can until another handler returns.
    pub(in crate::jobs) fn has_handed_back(&self) -> bool {
        let is_idle = |connection: &ConnectionState| !connection.is_busy && connection.failure.is_none();
        matches!(self.phase, Phase::Stopping { is_known: true, .. })
            && is_idle(&self.searches)
            && is_idle(&self.commits)
            && !self.runs.has_unwritten()
    }

    fn take(&mut self, event: Event, now: Now) {
        match event {
            Event::Alarm => {}
            Event::Announced(from) => self.looks.want(Some(from)),
            Event::Called(effects) => self.affected(effects),
            Event::Found(found) => self.found(found, now),
            Event::Committed(committed) => self.committed(committed, now),
            Event::Began(run, times_out) => self.runs.began(run, times_out),
            Event::Ended(run, ending) => {
                self.runs.ended(run, ending, &mut self.queues);
                self.lingering = self.lingering.filter(|&(left, _)| left > 1).map(|(left, until)| (left - 1, until));
            }
            Event::Retired(handlers) => {
                if handlers.into_iter().filter(|&handler| self.queues.retire(handler)).count() > 0 {
                    self.lease.renew_now();
                    self.report(Report::RuntimeStopped);
                }
            }
            Event::Stop => self.stop(false),
            Event::CancelAll => self.stop(true),
            Event::Abandon => {
                self.stop(true);
                if self.runs.handlers > 0 && !self.runs.abandoned {
                    self.runs.abandon();
                    self.lease.shorten();
                }
            }
        }
    }

    fn stop(&mut self, cancel: bool) {
        self.phase = match self.phase {
            Phase::Stopping { is_known, cancels } => Phase::Stopping { is_known, cancels: cancels || cancel },
            _ => {
                self.lease.renew_now();
                Phase::Stopping { is_known: false, cancels: cancel }
            }
        };
        if cancel {
            self.runs.cancel_all(&mut self.actions);
        }
        // Whoever is stopping it waits for an answer.
        for (_, retry_at) in [&mut self.searches.failure, &mut self.commits.failure].into_iter().flatten() {
            *retry_at = retry_at.checked_sub(self.config.poll).unwrap_or(*retry_at);
        }
    }

    fn affected(&mut self, effects: Effects) {
        self.looks.want(effects.wakes_at);
        self.looks.audits |= effects.changes_held;
        self.backoff = self.backoff.filter(|_| effects.wakes_at.is_none());
        if effects.adds_commands {
            self.maintenance.add(Kind::Commands);
        }
        self.actions.extend(effects.reports.into_iter().map(Action::Report));
    }

    fn report(&mut self, report: Report) {
        self.actions.push(Action::Report(report));
    }

    /// The runs, and what they act on.
    fn runs(&mut self, now: Now) -> (&mut Runs, Context<'_>) {
        let may_launch = self.lease.stands(now) && !matches!(self.phase, Phase::Stopping { cancels: true, .. });
        let lease = self.lease.id.filter(|_| may_launch);
        (&mut self.runs, Context { queues: &mut self.queues, actions: &mut self.actions, now, lease })
    }

    fn answered(&mut self, connection: fn(&mut Node) -> &mut ConnectionState, result: Result<(), Error>, now: Now) {
        let is_failing = |node: &Node| node.searches.failure.is_some() || node.commits.failure.is_some();
        let was_failing = is_failing(self);
        let failure = result.clone().err().map(|error| (error, now.steady + self.config.poll));
        *connection(self) = ConnectionState { is_busy: false, failure };
        match result {
            Ok(()) if was_failing && !is_failing(self) => self.report(Report::DatabaseBack),
            Ok(()) => {}
            Err(error) => {
                // The request may have left rows in this node's name.
                self.looks.audits = true;
                self.runs.distrust_copies();
                if !was_failing {
                    self.report(Report::DatabaseAway(error.clone()));
                }
                if !self.is_running() {
                    self.actions.push(Action::CannotStop(error));
                }
            }
        }
    }

    fn found(&mut self, found: Result<Found, Error>, now: Now) {
        self.looks.is_fresh = matches!(found, Ok(Found::Looked(_)));
        self.answered(|node| &mut node.searches, found.as_ref().map(drop).map_err(Error::clone), now);
        match found {
            Ok(Found::Looked(looked)) => self.looked(looked, now),
            Ok(Found::Claimed(claimed)) => self.claimed(claimed, now),
            Ok(Found::Left) => self.close(Ok(())),
            Err(_) => _ = self.runs.audited(None, None),
        }
    }

    fn looked(&mut self, mut looked: Looked, now: Now) {
        self.started_at.get_or_insert(looked.at);
        self.strays.extend(self.runs.audited(self.lease.id, looked.owned.take()));
        if let Some(renewal) = looked.renewal.take() {
            if self.lease.renewed(renewal.node) {
                self.report(Report::LeaseLost);
                self.runs.cancel_all(&mut self.actions);
                self.strays.clear();
            }
            self.retention = renewal.retention;
            self.actions.extend([Action::Leased(self.lease.until), Action::Retain(self.retention.unwrap_or_default())]);
            for (name, attendance) in renewal.attendance {
                let attendance = if self.config.skips_idle_time { Attendance::UNBROKEN } else { attendance };
                self.queues.find(&name).inspect(|&handler| Arc::make_mut(&mut self.attendance)[handler] = attendance);
            }
            if let Phase::Stopping { is_known, .. } = &mut self.phase {
                *is_known |= self.looks.says_stopping;
            }
            // A tool that only manages jobs has no say in how long they are kept.
            let prunes = self.retention.is_some() || !self.config.handlers.is_empty();
            self.maintenance.after_heartbeat(looked.nodes.as_deref().unwrap_or_default(), prunes, now.steady);
        }
        if looked.has_commands {
            self.maintenance.add(Kind::Commands);
        }
        self.queues.looked(&looked, self.looks.count_to, now);
    }

    fn claimed(&mut self, Claimed { entries, unreadable, taken }: Claimed, now: Now) {
        // Several jobs were due, and none is left. More will be by the time they have gathered, so that needs no look.
        let gathers = entries.len() > 1 && taken.iter().all(|taken| taken.lacking > 0);
        for Taken { queue, last, lacking } in taken {
            let more_from =
                if gathers { last.map(|last| earlier(last, LOOK_BACK)) } else { last.filter(|_| lacking == 0) };
            self.queues.claimed(&queue, more_from);
            self.looks.want(more_from.is_none().then_some(now.wall));
        }
        self.backoff = (entries.is_empty() && unreadable.is_empty()).then(|| match self.backoff {
            // The first time, another node was most likely quicker.
            None => (now.steady, Duration::from_millis(1)),
            Some((_, wait)) => {
                self.maintenance.add(Kind::Commands);
                (now.steady + wait, (2 * wait).min(self.config.poll))
            }
        });
        self.strays.extend(unreadable);

        let before = self.runs.handlers;
        let (runs, mut context) = self.runs(now);
        for (entry, address) in entries {
            let handler = context.queues.find(&entry.job.handler).expect("a claim is of this node's handlers");
            let slot = Slot { handler, lane: entry::lane(&entry.state) };
            runs.add(entry, address, slot, &mut context);
        }
        let launched = self.runs.handlers - before;
        self.lingering = if gathers {
            Some((usize::MAX, now.steady + self.config.gather))
        } else {
            (launched >= LARGE_CLAIM).then(|| (launched, now.steady + self.config.linger))
        };
    }

    fn committed(&mut self, committed: Committed, now: Now) {
        let result = match committed {
            Committed::Updates(made, result) => {
                made.into_iter().for_each(|updated| self.updated(updated, now));
                result
            }
            Committed::Maintenance(done) => {
                self.maintenance.done(done.more);
                self.affected(done.effects);
                let reports = done.unserved.map(|unserved| self.maintenance.newly_unserved(unserved));
                self.actions.extend(reports.into_iter().flatten().map(Action::Report));
                Ok(())
            }
            Committed::Failed(error) => Err(error),
        };
        self.runs.end_commit(&mut self.queues);
        self.answered(|node| &mut node.commits, result, now);
    }

    fn updated(&mut self, Updated { run, held, queued, adds_commands, reports }: Updated, now: Now) {
        let (runs, mut context) = self.runs(now);
        let handler = run.and_then(|run| runs.written(run, held, &mut context));
        if let (Some(handler), Some((lane, at))) = (handler, queued) {
            self.queues.handed_back(Slot { handler, lane }, at);
        }
        // A stray that has left the front of its queue may have hidden others.
        self.looks.audits |= run.is_none();
        let wakes_at = run.is_none().then_some(Timestamp::MIN);
        self.affected(Effects { wakes_at, adds_commands, changes_held: false, reports });
    }

    fn watch_the_time(&mut self, now: Now) {
        self.runs.ring_alarms(now, &mut self.actions);
        self.lingering.take_if(|(_, until)| *until <= now.steady);
        if self.lease.stands(now) {
            return;
        }
        if let runs @ 1.. = self.runs.cancel_all(&mut self.actions) {
            self.report(Report::LeaseLapsed { runs });
        }
        // Whoever next reaches the database will take the jobs.
        let failure = self.searches.failure.as_ref().filter(|_| !self.is_running() && self.runs.handlers == 0);
        if let Some((error, _)) = failure.or(self.commits.failure.as_ref().filter(|_| self.lets_lease_lapse())) {
            self.close(Err(error.clone()));
        }
    }

    /// Whether all that keeps it from leaving is a commit that fails. Renewing would hold those jobs for ever.
    fn lets_lease_lapse(&self) -> bool {
        matches!(self.phase, Phase::Stopping { is_known: true, .. })
            && self.runs.handlers == 0
            && self.commits.failure.is_some()
    }

    fn close(&mut self, result: Result<(), Error>) {
        self.phase = Phase::Stopped;
        self.actions.push(Action::Stopped(result));
    }

    fn ask(&mut self, now: Now) {
        if self.phase == Phase::Stopped || self.lingering.is_some() {
            return;
        }
        // By a wrong clock, a commit would drop or repeat occurrences. But a shutdown cannot wait.
        if self.commits.is_ready(now)
            && (self.clock_step.believed().is_some() || !self.is_running())
            && let Some(commit) = self.next_commit(now)
        {
            self.commits.is_busy = true;
            self.actions.push(Action::Commit(commit));
        }
        if self.searches.is_ready(now)
            && let Some(search) = self.next_search(now)
        {
            self.searches.is_busy = true;
            self.actions.push(Action::Search(search));
        }
    }

    fn next_commit(&mut self, now: Now) -> Option<Commit> {
        let retention = self.retention.unwrap_or_default();
        let has_maintenance = self.is_running() && !self.maintenance.is_empty();
        let has_updates = self.runs.has_unwritten() || !self.strays.is_empty();
        self.has_updated = has_updates && !(has_maintenance && self.has_updated);
        if !self.has_updated {
            if !has_maintenance {
                // What failed has since been dropped, so nothing will show that it now works.
                self.commits.failure.take_if(|_| self.phase != Phase::Running);
                return None;
            }
            return self.maintenance.next(retention, now.steady).map(Commit::Maintenance);
        }
        Some(Commit::Updates(Updates {
            updates: self.runs.take_unwritten(MOST_UNWRITTEN, self.is_running()),
            strays: mem::take(&mut self.strays),
            node: self.lease.id,
            name: Arc::clone(&self.config.name),
            attendance: Arc::clone(&self.attendance),
            kept: retention.per_job,
            reports_all: self.config.reports_all,
            announces: !self.is_running(),
        }))
    }

    fn next_search(&mut self, now: Now) -> Option<Search> {
        let (renews, polls) = (self.lease.is_due(now) && !self.lets_lease_lapse(), self.looks.poll_at <= now.steady);
        let must_look = renews || polls || self.looks.wanted_from.is_some() || self.looks.audits;
        if let (Phase::Stopping { is_known: true, .. }, Some(node)) = (self.phase, self.lease.id)
            && self.runs.len() == 0
            && !(self.commits.is_busy || self.looks.audits)
        {
            return Some(Search::Leave(node));
        }
        if !must_look || self.looks.is_fresh {
            match (self.want(now), self.lease.id) {
                (Want::Claim(claims), Some(node)) => {
                    return Some(Search::Claim { node, claims, believed: now.reading() });
                }
                (Want::Look, _) => {}
                _ if must_look => {}
                _ => return None,
            }
        }
        Some(Search::Look(self.look(renews, polls || renews, now)))
    }

    fn want(&mut self, now: Now) -> Want {
        let is_held_up = self.backoff.is_some_and(|(until, _)| now.steady < until)
            || self.runs.len() >= self.runs.handlers + MOST_UNWRITTEN
            || self.is_behind_with_reports
            || self.clock_step.believed().is_none();
        if is_held_up || !self.is_running() || !self.lease.stands(now) {
            return Want::Nothing;
        }
        let room = MOST_BYTES.saturating_sub(self.runs.payload_bytes) / Job::MAX_PAYLOAD_LEN;
        let want = self.queues.want(room.min(self.config.batch), now);
        if matches!(want, Want::Nothing) && self.looks.is_fresh {
            self.backoff = None;
        }
        want
    }

    fn look(&mut self, renews: bool, polls: bool, now: Now) -> Look {
        if polls {
            self.looks.poll_at = now.steady + self.config.poll;
        }
        let audits_queues = mem::take(&mut self.looks.audits)
            || (renews && (self.looks.audits_queues_at <= now.steady || !self.is_running()));
        if audits_queues {
            self.looks.audits_queues_at = now.steady + QUEUE_AUDITS.min(self.config.lease / 3);
        }
        let audits = audits_queues || renews || (polls && self.runs.handlers > 0);
        let audit = self.lease.id.filter(|_| audits).inspect(|_| self.runs.begin_audit());
        let (stopping, attends) = (!self.is_running(), !matches!(self.phase, Phase::Stopping { is_known: true, .. }));
        let heartbeat = renews.then(|| {
            let about = About {
                name: self.config.name.to_string(),
                handlers: self.queues.names().map(ToString::to_string).collect(),
                started_at: self.started_at.unwrap_or(now.wall),
                stopping,
                lease: Some(self.lease.length),
            };
            self.lease.heartbeat(about, attends, self.clock_step.believed(), now)
        });
        let handlers = self.queues.names().filter(|_| !stopping).cloned().collect();
        let count_to = self.queues.begin_look(self.config.batch);
        let from = self.looks.wanted_from.take().unwrap_or(now.wall).min(self.queues.floor());
        let from = if polls { Timestamp::MIN } else { earlier(from, LOOK_BACK) };
        (self.looks.count_to, self.looks.says_stopping) = (count_to, stopping);
        Look { polls, heartbeat, audit, audits_queues, handlers, from, count_to, is_busy: self.runs.len() > 0 }
    }
}
