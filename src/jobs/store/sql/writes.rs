//! Writing rows, with their records and commands.

use super::columns::{
    NO_COMMAND, RECORD, definition_values, insert_records, int, key_values, parameters, progress_values, record_values,
    text,
};
use super::session::{Answer, Purpose, Statement, Value};
use super::transaction::Transactor;
use crate::jobs::error::Error;
use crate::jobs::store::row::{Write, next_revision};

/// A job's history is cut back to its bound once in this many records.
const TRIM_EVERY: i64 = 64;

const KEY: &str = "id = $1 AND shard = $2";

pub(super) fn write(db: &mut Transactor, writes: &[Write], kept: usize) -> Result<Vec<bool>, Error> {
    let dialect = db.dialect();
    let alone = !db.is_inside();
    // A transaction might write the row again.
    let can_fold = alone && dialect.folding.is_some();
    // An end that rests on a reading of the clock stays where `stranded` can find it.
    let ends_at_once = |Write { progress, records, .. }: &Write| {
        progress.ended_at.is_some() && progress.counted_at.is_none() && matches!(records[..], [(1, _)])
    };
    let folds: Vec<_> = writes.iter().map(|write| can_fold && ends_at_once(write)).collect();
    // One statement is a transaction by itself, and that saves a round trip.
    let only_folds = !folds.contains(&false) && writes.iter().all(|write| write.commands.is_empty());
    if alone && !only_folds {
        db.begin(Purpose::Write);
    }
    let made = write_rows(db, writes, &folds)?;

    let (mut records, mut full, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    let (kept, unicode) = (kept as i64, db.is_unicode());
    for ((write, _), folded) in writes.iter().zip(&made).zip(folds).filter(|((_, made), _)| **made) {
        for &(number, ref record) in write.records.iter().filter(|_| !folded) {
            records.push(record_values(&write.key, number, record, unicode));
            if number % TRIM_EVERY == 0 && number > kept {
                full.push([text(&write.key.id), int(write.key.shard), int(number - kept)]);
            }
        }
        commands.extend(write.commands.iter().map(|command| [text(command)]));
    }
    let surplus = format!("job_id = $1 AND shard = $2 AND number <= $3 AND {}", dialect.record_sets()[0]);
    let rest = [
        Statement::each(insert_records(dialect), records),
        Statement::each(dialect.delete("tickwheel_history", &surplus), full),
        Statement::each((dialect.insert)("tickwheel_commands (command)", "$1"), commands),
    ];
    if alone { db.commit(rest) } else { db.execute(rest) }?;
    Ok(made)
}

/// Changes the rows, and says for which of the `writes` it could.
fn write_rows(db: &mut Transactor, writes: &[Write], folds: &[bool]) -> Result<Vec<bool>, Error> {
    let dialect = db.dialect();
    let address = format!("coalesce($3, {})", dialect.address_of("tickwheel_jobs", KEY));
    // Another row may have come to the address. `IS TRUE` keeps the planner from using the key's index for this.
    let check = format!(
        "({KEY}) IS TRUE AND revision = $4 AND coalesce(owner = $5, owner IS NULL AND $5 IS NULL)
         AND ($6 = 0 OR {NO_COMMAND})"
    );
    let condition = |write| {
        let &Write { ref key, address, revision, held_by, starts, .. } = write;
        let rest =
            [Value::Address(address), int(revision), Value::Int(held_by), int(starts), int(next_revision(revision))];
        key_values(key).into_iter().chain(rest)
    };
    let (folded, updated): (Vec<usize>, Vec<usize>) = (0..writes.len()).partition(|&place| folds[place]);
    let mut made = vec![true; writes.len()];
    if !folded.is_empty() && !updated.is_empty() {
        // Two statements would take their locks out of order, and could deadlock with a call. So could a lock on
        // another job that has come to the address.
        let lock = format!(
            "SELECT 1 FROM tickwheel_jobs WHERE {} = {address} AND ({KEY}) IS TRUE {}",
            dialect.address, dialect.locking
        );
        db.execute([dialect.select(&lock, writes.iter().map(|write| condition(write).take(3)))])?;
    }

    let mut set = "revision = $7, claimed_at = NULL, owner = $8, indexed_owner = $8, state = $9, lane = $10, \
                   wakes_at = $11, counted_at = $12, ended_at = $13"
        .to_owned();
    if writes.iter().any(|write| write.definition.is_some()) {
        set += ", handler = coalesce($14, handler), job_group = CASE WHEN $14 IS NULL THEN job_group ELSE $15 END, \
                spec = coalesce($16, spec), payload = coalesce($17, payload)";
    }
    let inputs = updated.iter().map(|&place| &writes[place]).map(|write| {
        condition(write).chain(progress_values(&write.progress)).chain(definition_values(write.definition.as_ref()))
    });
    let update = Statement::each((dialect.update)("tickwheel_jobs", &set, &address, &check), inputs);
    db.change([update.answering(Answer::Unchanged)], |row| made[updated[row.place()]] = false)?;

    if let Some(folding) = &dialect.folding {
        let unicode = db.is_unicode();
        let inputs = folded.iter().map(|&place| &writes[place]).map(|write| {
            let (number, record) = &write.records[0];
            // The record starts with the key, which the input has already.
            let record = record_values(&write.key, *number, record, unicode).into_iter().skip(2);
            condition(write).chain([text(&write.progress.state)]).chain(record)
        });
        let values = format!("$1, $2, {}", parameters(RECORD, 7).splitn(3, ", ").last().unwrap_or_default());
        let fold = Statement::each((folding.fold)(&address, &check, RECORD, &values, "$7, $8"), inputs);
        db.change([fold.answering(Answer::Unchanged)], |row| made[folded[row.place()]] = false)?;
    }
    Ok(made)
}
