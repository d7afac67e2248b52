//! A job as it is read from its row, and as it is written back.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::Columns;
use crate::jobs::rules::Change;
use crate::jobs::state::{Pace, State};
use crate::jobs::{Error, Job, Record};

/// One lease. A node that loses its lease comes back under a new id.
pub(in crate::jobs) type NodeId = i64;

/// The `wake_at` of a held job that its owner has to read again. Otherwise held jobs have none, so that running one
/// changes no index.
pub(super) const CHANGED: i64 = 0;

pub(in crate::jobs) struct Row {
    pub(in crate::jobs) id: String,
    /// Raised by every write. A write that names an earlier one is refused.
    pub(in crate::jobs) revision: i64,
    pub(in crate::jobs) owner: Option<NodeId>,
    spec: String,
    payload: Vec<u8>,
    pub(super) state: String,
}

impl Row {
    pub(super) fn read(columns: &dyn Columns) -> Result<Row, Error> {
        Ok(Row {
            id: columns.text(0)?.to_owned(),
            revision: columns.int(1)?.unwrap_or_default(),
            owner: columns.int(2)?,
            spec: columns.text(3)?.to_owned(),
            payload: columns.bytes(4)?.to_owned(),
            state: columns.text(5)?.to_owned(),
        })
    }

    pub(in crate::jobs) fn job(&self) -> Result<Job, Error> {
        Ok(Job { id: self.id.clone(), payload: self.payload.clone(), spec: decode(&self.id, &self.spec)? })
    }

    pub(in crate::jobs) fn state(&self) -> Result<State, Error> {
        decode(&self.id, &self.state)
    }
}

/// A new state for a job's row, and the records that go with it.
pub(in crate::jobs) struct Write<'a> {
    pub(super) id: &'a str,
    pub(super) revision: i64,
    pub(super) state: String,
    pub(super) pace: Pace,
    pub(super) owner: Option<NodeId>,
    pub(super) wake_at: Option<i64>,
    pub(super) ended_at: Option<i64>,
    pub(super) records: &'a [Record],
    /// The number of the last of the `records`.
    pub(super) last_record: i64,
    pub(super) now: i64,
}

impl<'a> Write<'a> {
    /// The write of the node that holds the job, and that goes on as its `owner` or hands it back.
    pub(in crate::jobs) fn by_owner(job: &'a Job, revision: i64, owner: Option<NodeId>, change: &'a Change) -> Self {
        let (state, now) = (&change.state, change.now.as_millisecond());
        Write {
            id: &job.id,
            revision,
            state: encode(state),
            pace: state.pace,
            owner,
            wake_at: state.wake_at().filter(|_| owner.is_none()).map(Timestamp::as_millisecond),
            ended_at: (owner.is_none() && state.has_ended(job.schedule())).then_some(now),
            records: &change.records,
            last_record: state.records,
            now,
        }
    }

    /// The write of a call, on any node, that has locked the `row`.
    pub(in crate::jobs) fn by_call(job: &'a Job, row: &Row, change: &'a Change) -> Self {
        let write = Write::by_owner(job, row.revision, row.owner, change);
        Write { wake_at: row.owner.map(|_| CHANGED).or(write.wake_at), ..write }
    }

    /// Hands back, as it is, a row that cannot be read here.
    pub(in crate::jobs) fn set_aside(row: &'a Row, until: Timestamp) -> Self {
        let (id, revision, state, wake_at) = (&row.id, row.revision, row.state.clone(), Some(until.as_millisecond()));
        Write {
            id,
            revision,
            state,
            pace: Pace::Untried,
            owner: None,
            wake_at,
            ended_at: None,
            records: &[],
            last_record: 0,
            now: 0,
        }
    }
}

/// In ASCII, because a database whose encoding lacked one character of a handler's error would refuse the whole commit.
pub(super) fn encode(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).expect("only a zone can fail to encode, and `Job::checked` refuses those");
    if json.is_ascii() {
        return json;
    }
    let escape = |unit: u16| if unit < 0x80 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(escape).collect()
}

pub(super) fn decode<T: DeserializeOwned>(id: &str, json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|cause| Error::Unreadable { id: id.to_owned(), cause: cause.to_string() })
}
