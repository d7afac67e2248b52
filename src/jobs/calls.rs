//! The calls that wait for the store, and how those that wait together share a commit.

use std::collections::VecDeque;
use std::time::Duration;

use futures_channel::oneshot;

use super::clock::Clock;
use super::command::Edit;
use super::error::Error;
use super::plan::JobEdit;
use super::store::Connection;
use super::transaction::{Editor, Effects};

/// Calls stop joining a batch once it has this many edits.
const MOST_EDITS: usize = 5000;

pub(super) type Reply<T> = oneshot::Sender<Result<T, Error>>;

/// What a scheduler's handle needs of the node behind it.
pub(super) trait Service: Send + Sync {
    fn call(&self, call: Call);
    fn stop(&self, how: Stop, reply: Reply<()>);
    fn is_running(&self) -> bool;
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    /// Cancel the handlers and wait for them.
    Waiting,
    /// Cancel the handlers that outlast this, and do not wait for those.
    Within(Duration),
    /// Cancel the handlers and do not wait for them.
    Now,
}

pub(super) enum Call {
    Edit(EditCall),
    Read(Read),
}

pub(super) struct EditCall {
    pub edits: Vec<(String, Edit)>,
    pub group: Option<String>,
    /// Gets the first edit's answer.
    pub reply: Reply<bool>,
}

/// Is given the store, or why not, and returns any error that it had from it.
pub(super) type Read = Box<dyn FnOnce(Result<Reader, Error>) -> Result<(), Error> + Send>;

pub(super) struct Reader<'a> {
    pub store: &'a mut dyn Connection,
    pub clock: &'a Clock,
    /// How many records a job keeps.
    pub kept: usize,
}

impl Call {
    pub(super) fn fail(self, error: Error) {
        match self {
            Call::Edit(call) => _ = call.reply.send(Err(error)),
            Call::Read(read) => _ = read(Err(error)),
        }
    }
}

/// Takes the next calls to serve together: reads, one `sync`, or other edits.
pub(super) fn next_batch(queue: &mut VecDeque<Call>) -> Vec<Call> {
    let mut edits = 0;
    let joins = |(place, call): &(usize, &Call)| match (&queue[0], call) {
        (Call::Read(_), Call::Read(_)) => true,
        (Call::Edit(first), Call::Edit(call)) => {
            edits += call.edits.len();
            *place == 0 || (first.group.is_none() && call.group.is_none() && edits <= MOST_EDITS)
        }
        _ => false,
    };
    let taken: Vec<_> = queue.iter().enumerate().filter(joins).map(|(place, _)| place).collect();
    let mut batch: Vec<_> = taken.into_iter().rev().filter_map(|place| queue.remove(place)).collect();
    batch.reverse();
    batch
}

/// Serves a batch, and returns the error if the store failed. The node is `told` of a commit before its callers are.
pub(super) fn serve(
    batch: Vec<Call>,
    store: &mut dyn Connection,
    editor: Editor,
    tell: &dyn Fn(Effects),
) -> Result<(), Error> {
    let mut effects = Effects::default();
    let mut result = editor.catch_up(store, &mut effects);
    if effects.wakes_at.is_some() {
        tell(effects);
    }
    let mut edits = Vec::new();
    for call in batch {
        match (call, &result) {
            (call, Err(error)) => call.fail(error.clone()),
            (Call::Edit(call), Ok(())) => edits.push(call),
            (Call::Read(read), Ok(())) => {
                let reader = Reader { store, clock: editor.clock, kept: editor.retention.per_job };
                result = read(Ok(reader)).or_else(|error| if error.is_transient() { Err(error) } else { Ok(()) });
            }
        }
    }
    if edits.is_empty() { result } else { commit(edits, store, editor, tell) }
}

fn commit(
    calls: Vec<EditCall>,
    store: &mut dyn Connection,
    editor: Editor,
    tell: &dyn Fn(Effects),
) -> Result<(), Error> {
    let edits: Vec<JobEdit> = calls.iter().flat_map(|call| &call.edits).map(|(id, edit)| (id.as_str(), edit)).collect();
    match editor.commit(store, &edits, calls[0].group.as_deref()) {
        Ok((answers, effects)) => {
            tell(effects);
            let mut place = 0;
            for call in calls {
                let answer = answers.get(place).filter(|_| !call.edits.is_empty());
                _ = call.reply.send(answer.cloned().unwrap_or(Ok(true)));
                place += call.edits.len();
            }
            Ok(())
        }
        // It may be the fault of one call alone, as when the database's encoding lacks a character of its id.
        Err(error) if !error.is_transient() && calls.len() > 1 => {
            calls.into_iter().map(|call| commit(vec![call], store, editor, tell)).fold(Ok(()), Result::or)
        }
        Err(error) => {
            calls.into_iter().for_each(|call| _ = call.reply.send(Err(error.clone())));
            Err(error)
        }
    }
}
