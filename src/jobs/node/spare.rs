//! Under load, the writes that start nothing are committed beside the rounds, on a spare connection.
//!
//! They need no lease, because freeing a job raises its revision. For the same reason a round may take them over at any
//! time, by reading their rows again: of two writes that name one revision, only the first is made.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::holdings::Holdings;
use super::step::Plan;
use super::{Node, Note};
use crate::jobs::Error;

/// Fewer writes than this cost less than a commit of their own.
const WORTHWHILE: usize = 128;
/// How long jobs wait for the spare connection before a round takes them over.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long it is left alone after a failure. The server may have no connection to give.
const REST: Duration = Duration::from_secs(10);

pub(super) struct Spare {
    /// The jobs that wait for its commit. They stay `Unwritten`, but are out of that queue.
    writing: Vec<Arc<str>>,
    /// When it was given them. Absent once it has answered.
    asked: Option<Instant>,
    rests_until: Instant,
}

pub(super) struct Answer {
    plans: Vec<Plan>,
    made: Result<Vec<bool>, Error>,
}

impl Spare {
    pub(super) fn new() -> Spare {
        Spare { writing: Vec::new(), asked: None, rests_until: Instant::now() }
    }

    /// If so, further writes gather for its next commit.
    pub(super) fn is_writing(&self) -> bool {
        !self.writing.is_empty()
    }

    pub(super) fn takes(&self, node: &Node, writes: usize) -> bool {
        let is_free = self.asked.is_none() && self.rests_until <= Instant::now();
        writes >= WORTHWHILE && is_free && node.store.has_spare() && !node.is_stopping()
    }

    pub(super) fn write(&mut self, node: &Arc<Node>, plans: Vec<Plan>) {
        self.writing = plans.iter().map(|plan| Arc::clone(&plan.id)).collect();
        self.asked = Some(Instant::now());
        node.spawn(move |node| {
            let made = node.store.for_spare(|tables| node.write(tables, &plans));
            node.tell(Some(Note::Written(Answer { plans, made })));
        });
    }
}

impl Holdings {
    pub(super) fn take_answer(&mut self, node: &Arc<Node>, Answer { plans, made }: Answer) {
        self.spare.asked = None;
        match made {
            Ok(_) if !self.spare.is_writing() => {}
            Ok(made) => {
                self.spare.writing.clear();
                node.settle(self, plans.into_iter().zip(made));
            }
            Err(error) => {
                tracing::warn!(%error, "the scheduler cannot use its spare connection; going on without it");
                self.spare.rests_until = Instant::now() + REST;
                self.doubtful.extend(self.spare.writing.drain(..));
            }
        }
    }

    /// Takes over the spare connection's jobs if they cannot wait for it.
    pub(super) fn relieve_spare(&mut self, node: &Node) {
        if node.is_stopping() || self.spare.asked.is_some_and(|asked| asked.elapsed() > PATIENCE) {
            self.doubtful.extend(self.spare.writing.drain(..));
        }
    }
}
