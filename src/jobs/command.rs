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
/// A node applies it a moment later, or when one next starts, but as of the commit: a recurring job has its occurrences
/// from then on. If no node was up to see the commit, its time is taken to be when the command was made, by this
/// machine's clock. So make a command for each transaction, rather than keeping one.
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
        let put = Stored::Put { spec: Box::new(StoredSpec::of(&spec)), payload, made_at: Some(Timestamp::now()) };
        Ok(Command(put.text(&id, &handler)))
    }

    /// Does what [`Scheduler::remove`](super::Scheduler::remove) does.
    ///
    /// # Errors
    ///
    /// If the id is past its limit.
    pub fn remove(id: &str) -> Result<Command, Error> {
        check_name("a job's id", id)?;
        Ok(Command(Stored::Remove.text(id, &Timestamp::now().to_string())))
    }

    /// The parameter for [`SQL`](Self::SQL).
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A change to one job, from a call or a command.
#[derive(Clone, Debug)]
pub(super) enum Edit {
    /// With the time of its command, if it has waited as one.
    Put(Box<Job>, Option<Timestamp>),
    Remove(Option<Timestamp>),
    Pause,
    Resume,
    Trigger,
    /// A trigger from another job's `then`.
    Follow,
    Rerun(Timestamp),
    CancelRun,
    ShardSucceeded(Timestamp, u16),
}

/// A command's text is one line of JSON, `[this, detail]`, and then the id, where the database can find it without
/// parsing. The detail is a `Put`'s handler, or the time at which a `Remove` was made. Commands from format 2 have no
/// time.
#[derive(Serialize, Deserialize)]
enum Stored {
    Put { spec: Box<StoredSpec>, payload: Payload, made_at: Option<Timestamp> },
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
    fn text(&self, id: &str, detail: &str) -> String {
        let body = match self {
            Stored::Put { spec, .. } if !spec.has_ascii_names() => encode_with_names(self),
            _ => encode(self),
        };
        format!("[{body},{}]\n{id}", encode_with_names(&detail))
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

/// The id that a command is for, and what it does; or why it cannot be read. It committed no earlier than `earliest`.
pub(super) fn parse(text: &str, earliest: Timestamp) -> Result<(String, Edit), String> {
    let (json, id) = text.split_once('\n').ok_or("it is not the text of a Command")?;
    check_name("the job's id", id).map_err(|reason| reason.to_string())?;
    let (stored, detail): (Stored, String) = decode(json)?;
    let committed_at = |made_at: Option<Timestamp>| made_at.map(|made_at| made_at.max(earliest));
    let edit = match stored {
        Stored::Put { spec, payload, made_at } => {
            let payload = match payload {
                Payload::Text(text) => text.into_bytes(),
                Payload::Bytes(bytes) => bytes,
            };
            let job = Job { id: id.to_owned(), handler: detail, payload, spec: spec.read()? };
            job.check().map_err(|reason| reason.to_string())?;
            Edit::Put(Box::new(job), committed_at(made_at))
        }
        Stored::Remove => Edit::Remove(committed_at(detail.parse().ok())),
        Stored::Trigger => Edit::Follow,
        Stored::ShardSucceeded(at, shard) => Edit::ShardSucceeded(at, shard),
    };
    Ok((id.to_owned(), edit))
}
