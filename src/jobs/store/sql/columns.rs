//! Rows and records as columns, and back. Reading never fails, so that a damaged row harms no other.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::sync::Arc;

use jiff::Timestamp;

use super::session::{Columns, Dialect, Value};
use crate::jobs::record::{Cursor, Outcome, OutcomeKind, Record};
use crate::jobs::store::row::{Definition, Key, Lane, Progress, Row};

pub(super) const ROW: &str = "id, shard, revision, claimed_at, handler, job_group, spec, payload, owner, state, lane, wakes_at, counted_at, ended_at";

pub(super) const RECORD: &str = "job_id, shard, number, outcome, ended_at, scheduled_at, started_at, through, far_times, count, attempt, manual, node, message";

/// Whether a row of `tickwheel_jobs` has no pending command. As `NOT EXISTS` it could become a scan of all commands.
pub(super) const NO_COMMAND: &str =
    "(SELECT 1 FROM tickwheel_commands WHERE job_id = tickwheel_jobs.id LIMIT 1) IS NULL";

/// These words are stored.
pub(super) const OUTCOMES: [(OutcomeKind, &str); 7] = [
    (OutcomeKind::Succeeded, "succeeded"),
    (OutcomeKind::Failed, "failed"),
    (OutcomeKind::TimedOut, "timed out"),
    (OutcomeKind::Cancelled, "cancelled"),
    (OutcomeKind::Interrupted, "interrupted"),
    (OutcomeKind::Missed, "missed"),
    (OutcomeKind::Skipped, "skipped"),
];

/// The parameters for some `columns`, from `$first` on.
pub(super) fn parameters(columns: &str, first: usize) -> String {
    (first..).zip(columns.split(',')).map(|(number, _)| format!("${number}")).collect::<Vec<_>>().join(", ")
}

pub(super) fn int(value: impl TryInto<i64>) -> Value<'static> {
    Value::Int(Some(value.try_into().unwrap_or(i64::MAX)))
}

pub(super) fn text(value: &str) -> Value<'_> {
    Value::Text(Some(value.into()))
}

/// Unix nanoseconds, which reach from 1678 to 2261. Other times are clamped.
pub(super) fn time(time: impl Into<Option<Timestamp>>) -> Value<'static> {
    Value::Int(time.into().map(nanoseconds))
}

fn nanoseconds(time: Timestamp) -> i64 {
    time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// Text that may hold anything. A NUL, and whatever else the database might refuse, becomes `\u{hex}`.
pub(super) fn free_text(value: Option<&str>, unicode: bool) -> Value<'_> {
    let fits = |char: char| char != '\0' && (unicode || char.is_ascii());
    Value::Text(value.map(|value| {
        if value.chars().all(fits) && !value.contains(r"\u{") {
            return value.into();
        }
        let mut escaped = String::new();
        for char in value.replace(r"\u{", r"\u{5c}u{").chars() {
            _ = if fits(char) { escaped.write_char(char) } else { write!(escaped, "{}", char.escape_unicode()) };
        }
        escaped.into()
    }))
}

fn unescape(escaped: &str) -> String {
    let mut parts = escaped.split(r"\u{");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let (hex, rest) = part.split_once('}').unwrap_or(("", part));
        let char = u32::from_str_radix(hex, 16).ok().and_then(char::from_u32);
        format!("{text}{}{rest}", char.unwrap_or(char::REPLACEMENT_CHARACTER))
    })
}

impl dyn Columns + '_ {
    pub(super) fn number(&self, column: usize) -> i64 {
        self.int(column).unwrap_or_default()
    }

    /// Of an input, from the first column.
    pub(super) fn place(&self) -> usize {
        self.number(0) as usize
    }

    pub(super) fn text(&self, column: usize) -> Option<Cow<'_, str>> {
        self.bytes(column).map(|bytes| str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from))
    }

    pub(in crate::jobs::store) fn string(&self, column: usize) -> String {
        self.text(column).unwrap_or_default().into_owned()
    }

    pub(super) fn time(&self, column: usize) -> Option<Timestamp> {
        Timestamp::from_nanosecond(self.int(column)?.into()).ok()
    }

    pub(super) fn lane(&self, column: usize) -> Lane {
        Lane::ALL.into_iter().find(|&lane| lane as i64 == self.number(column)).unwrap_or(Lane::New)
    }

    /// From the first two columns.
    pub(super) fn key(&self) -> Key {
        Key { id: Arc::from(self.text(0).unwrap_or_default()), shard: self.number(1) as u16 }
    }
}

pub(super) fn key_values(key: &Key) -> [Value<'_>; 2] {
    [text(&key.id), int(key.shard)]
}

/// `handler, job_group, spec, payload`, or nulls.
pub(super) fn definition_values(definition: Option<&Definition>) -> [Value<'_>; 4] {
    [
        Value::Text(definition.map(|definition| definition.handler.as_str().into())),
        Value::Text(definition.and_then(|definition| definition.group.as_deref()).map(Cow::from)),
        Value::Text(definition.map(|definition| definition.spec.as_str().into())),
        Value::Bytes(definition.map(|definition| &*definition.payload)),
    ]
}

/// `owner, state, lane, wakes_at, counted_at, ended_at`.
pub(super) fn progress_values(progress: &Progress) -> [Value<'_>; 6] {
    let Progress { owner, state, lane, wake_at, counted_at, ended_at } = progress;
    [Value::Int(*owner), text(state), int(*lane as i64), time(*wake_at), time(*counted_at), time(*ended_at)]
}

/// In the order of [`ROW`].
pub(super) fn row_values(row: &Row) -> impl Iterator<Item = Value<'_>> {
    let start = key_values(&row.key).into_iter().chain([int(row.revision), time(row.claimed_at)]);
    start.chain(definition_values(Some(&row.definition))).chain(progress_values(&row.progress))
}

pub(super) fn read_row(columns: &dyn Columns) -> Row {
    Row {
        key: columns.key(),
        revision: columns.number(2),
        claimed_at: columns.time(3),
        definition: Definition {
            handler: columns.string(4),
            group: columns.text(5).map(Cow::into_owned),
            spec: columns.string(6),
            payload: columns.bytes(7).unwrap_or_default().to_vec(),
        },
        progress: Progress {
            owner: columns.int(8),
            state: columns.string(9),
            lane: columns.lane(10),
            wake_at: columns.time(11),
            counted_at: columns.time(12),
            ended_at: columns.time(13),
        },
    }
}

/// In the order of [`RECORD`].
pub(super) fn record_values<'a>(key: &'a Key, number: i64, record: &'a Record, unicode: bool) -> [Value<'a>; 14] {
    let (mut message, mut range) = (None, None);
    match &record.outcome {
        Outcome::Failed(text) => message = Some(&**text),
        Outcome::Missed { through, count } | Outcome::Skipped { through, count } => range = Some((*through, *count)),
        _ => {}
    }
    let outcome = OUTCOMES.iter().find(|(kind, _)| *kind == record.outcome.kind()).expect("each kind is listed").1;
    let times =
        [Some(record.ended_at), Some(record.scheduled_at), record.started_at, range.map(|(through, _)| through)];
    let is_far = times.iter().flatten().any(|&time| i128::from(nanoseconds(time)) != time.as_nanosecond());
    let far_times = is_far.then(|| times.map(|time| time.map(|time| time.to_string()).unwrap_or_default()).join(","));
    [
        text(&key.id),
        int(key.shard),
        int(number),
        text(outcome),
        time(times[0]),
        time(times[1]),
        time(times[2]),
        time(times[3]),
        Value::Text(far_times.map(Cow::from)),
        range.and_then(|(_, count)| count).map_or(Value::Int(None), int),
        int(record.attempt),
        int(record.manual),
        free_text(record.node.as_deref(), unicode),
        free_text(message, unicode),
    ]
}

pub(super) fn read_record(columns: &dyn Columns) -> (Cursor, Record) {
    let far_times = columns.text(8);
    let [ended_at, scheduled_at, started_at, through] = [0, 1, 2, 3].map(|place| match &far_times {
        Some(times) => times.split(',').nth(place)?.parse().ok(),
        None => columns.time(4 + place),
    });
    let (through, count) = (through.unwrap_or_default(), columns.int(9).map(|count| count as u64));
    let free_text = |column| columns.text(column).map(|escaped| unescape(&escaped));
    let word = columns.text(3).unwrap_or_default();
    let outcome = match OUTCOMES.iter().find(|(_, known)| *known == word).map(|&(kind, _)| kind) {
        Some(OutcomeKind::Succeeded) => Outcome::Succeeded,
        Some(OutcomeKind::Failed) => Outcome::Failed(free_text(13).unwrap_or_default()),
        Some(OutcomeKind::TimedOut) => Outcome::TimedOut,
        Some(OutcomeKind::Cancelled) => Outcome::Cancelled,
        Some(OutcomeKind::Interrupted) => Outcome::Interrupted,
        Some(OutcomeKind::Missed) => Outcome::Missed { through, count },
        Some(OutcomeKind::Skipped) => Outcome::Skipped { through, count },
        None => Outcome::Failed(format!("the stored outcome {word:?} is unknown")),
    };
    let (job_id, shard) = (columns.string(0), columns.number(1) as u16);
    let place = Cursor {
        ended_at: columns.time(4).unwrap_or_default(),
        job_id: job_id.clone(),
        shard,
        number: columns.number(2),
    };
    let record = Record {
        job_id,
        shard,
        scheduled_at: scheduled_at.unwrap_or_default(),
        outcome,
        attempt: columns.number(10) as u32,
        started_at,
        ended_at: ended_at.unwrap_or_default(),
        manual: columns.number(11) != 0,
        node: free_text(12),
    };
    (place, record)
}

/// Adds records.
pub(super) fn insert_records(dialect: &Dialect) -> String {
    (dialect.insert)(&format!("tickwheel_history ({RECORD})"), &parameters(RECORD, 1))
}
