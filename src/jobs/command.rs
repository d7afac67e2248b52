//! Changes that wait in a table, so that they commit with whatever else the caller's transaction does.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::format::{StoredSpec, decode, encode, encode_with_names, storable};
use super::job::{Job, check_name};

/// A change that you make in your own transaction, with any driver.
///
/// It takes effect exactly when that transaction commits: no start that is decided later, and no later call, ignores
/// it. The commands for one id apply in the order in which they were inserted. The tables must exist, so open the
/// [`Store`](super::Store) first.
///
/// ```
/// # use tickwheel::{jiff::Timestamp, jobs::*};
/// # fn execute(sql: &str, parameter: &str) {}
/// # let deadline = Timestamp::now();
/// let command = Command::put(Job::new("order/42/expire", "expire", Schedule::Once(deadline)))?;
/// execute(Command::SQL, command.as_str());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a command does nothing until it is inserted"]
pub struct Command(String);

impl Command {
    /// The statement to run, on SQLite or PostgreSQL. Its only parameter is [`as_str`](Self::as_str).
    pub const SQL: &str = "INSERT INTO tickwheel_commands (command) VALUES ($1)";

    /// Does what [`Scheduler::put`](super::Scheduler::put) does.
    ///
    /// # Errors
    ///
    /// If the job is past a limit.
    pub fn put(job: Job) -> Result<Command, Error> {
        let Job { id, handler, payload, spec } = storable(job)?;
        let payload = String::from_utf8(payload).map_or_else(|bytes| Payload::Bytes(bytes.into_bytes()), Payload::Text);
        Ok(Command(Stored::Put { spec: Box::new(StoredSpec::of(&spec)), payload }.text(&id, &handler)))
    }

    /// Does what [`Scheduler::remove`](super::Scheduler::remove) does.
    ///
    /// # Errors
    ///
    /// If the id is past its limit.
    pub fn remove(id: &str) -> Result<Command, Error> {
        check_name("a job's id", id)?;
        Ok(Command(Stored::Remove.text(id, "")))
    }

    /// The parameter for [`SQL`](Self::SQL).
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A change to one job, from a call or a command.
#[derive(Clone, Debug)]
pub(super) enum Edit {
    Put(Box<Job>),
    Remove,
    Pause,
    Resume,
    Trigger,
    /// A trigger from another job's `then`.
    Follow,
    Rerun(Timestamp),
    CancelRun,
    ShardSucceeded(Timestamp, u16),
}

/// A command's text is one line of JSON, `[this, handler]`, and then the id, where the database can find it without parsing.
#[derive(Serialize, Deserialize)]
enum Stored {
    Put { spec: Box<StoredSpec>, payload: Payload },
    Remove,
    Trigger,
    ShardSucceeded(Timestamp, u16),
}

#[derive(Serialize, Deserialize)]
enum Payload {
    Text(String),
    Bytes(Vec<u8>),
}

impl Stored {
    /// The names are not made ASCII. If the database's encoding cannot hold one, it is the caller's insert that fails.
    fn text(&self, id: &str, handler: &str) -> String {
        let body = match self {
            Stored::Put { spec, .. } if !spec.has_ascii_names() => encode_with_names(self),
            _ => encode(self),
        };
        format!("[{body},{}]\n{id}", encode_with_names(&handler))
    }
}

/// The commands that trigger the jobs that follow this one.
pub(super) fn followers(job: &Job) -> Vec<String> {
    job.spec.then.iter().map(|id| Stored::Trigger.text(id, "")).collect()
}

/// The commands that go with the record of a success.
pub(super) fn after_success(job: &Job, scheduled_at: Timestamp, shard: u16) -> Vec<String> {
    if job.spec.shards == 1 || job.spec.then.is_empty() {
        return followers(job);
    }
    vec![Stored::ShardSucceeded(scheduled_at, shard).text(&job.id, "")]
}

/// The id that a command is for, and what it does; or why it cannot be read.
pub(super) fn parse(text: &str) -> Result<(String, Edit), String> {
    let (json, id) = text.split_once('\n').ok_or("it is not the text of a Command")?;
    check_name("the job's id", id).map_err(|reason| reason.to_string())?;
    let (stored, handler) = decode(json)?;
    let edit = match stored {
        Stored::Put { spec, payload } => {
            let payload = match payload {
                Payload::Text(text) => text.into_bytes(),
                Payload::Bytes(bytes) => bytes,
            };
            let job = Job { id: id.to_owned(), handler, payload, spec: spec.read()? };
            job.check().map_err(|reason| reason.to_string())?;
            Edit::Put(Box::new(job))
        }
        Stored::Remove => Edit::Remove,
        Stored::Trigger => Edit::Follow,
        Stored::ShardSucceeded(at, shard) => Edit::ShardSucceeded(at, shard),
    };
    Ok((id.to_owned(), edit))
}
