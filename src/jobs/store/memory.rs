//! The store in memory. It is also the plainest statement of what each operation does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

use super::connection::{Backend, Claim, Connection, FRONT, Head, LATER_FRONT, Listener, Peek, Queue, Swap, Taker};
use super::row::{Address, Key, NodeId, Row, Write, next_revision};
use crate::ManualClock;
use crate::jobs::error::Error;
use crate::jobs::record::{Cursor, Record, RecordQuery};

#[derive(Clone)]
pub(in crate::jobs) struct Memory(Arc<Shared>);

struct Shared {
    /// A transaction takes them away, and puts them back when it ends.
    tables: Mutex<Option<Tables>>,
    returned: Condvar,
    listeners: Mutex<Vec<Arc<Listener>>>,
    /// Judges leases, in place of the system's clock.
    clock: Option<ManualClock>,
}

#[derive(Clone, Default)]
pub(in crate::jobs) struct Tables {
    pub rows: BTreeMap<Key, Row>,
    /// The rows that have a `wake_at`.
    queues: BTreeMap<Queue, BTreeSet<(Timestamp, Key)>>,
    pub history: BTreeMap<Key, VecDeque<(i64, Record)>>,
    /// Only those that are pending.
    pub commands: BTreeMap<i64, String>,
    last_command: i64,
    pub nodes: BTreeMap<NodeId, (Instant, String)>,
    values: BTreeMap<String, String>,
}

struct Session {
    store: Memory,
    transaction: Option<Transaction>,
}

struct Transaction {
    tables: Tables,
    undo: Vec<Undo>,
    announces: Option<Timestamp>,
}

/// What to put back on a rollback. Old records that were trimmed stay so.
enum Undo {
    Row(Key, Option<Box<Row>>),
    Record(Key),
    Command(i64, Option<String>),
}

impl Memory {
    pub(in crate::jobs) fn new(clock: Option<ManualClock>) -> Memory {
        let tables = Mutex::new(Some(Tables::default()));
        Memory(Arc::new(Shared { tables, returned: Condvar::new(), listeners: Mutex::default(), clock }))
    }

    /// Waits for any transaction to end.
    pub(in crate::jobs) fn with<T>(&self, work: impl FnOnce(&mut Tables) -> T) -> T {
        self.with_slot(|slot| work(slot.as_mut().expect("no transaction has the tables")))
    }

    fn with_slot<T>(&self, work: impl FnOnce(&mut Option<Tables>) -> T) -> T {
        let mut slot = self.0.tables.lock();
        self.0.returned.wait_while(&mut slot, |slot| slot.is_none());
        work(&mut slot)
    }

    fn now(&self) -> Instant {
        self.0.clock.as_ref().map_or_else(Instant::now, ManualClock::now)
    }
}

impl Backend for Memory {
    fn connection(&self) -> Box<dyn Connection> {
        Box::new(Session { store: self.clone(), transaction: None })
    }

    fn listen(&self, wake: Listener) {
        self.0.listeners.lock().push(Arc::new(wake));
    }
}

impl Tables {
    /// Sets or deletes a row, and returns the one that was there.
    fn set(&mut self, key: &Key, row: Option<Row>) -> Option<Row> {
        let place = |row: &Row| Some((queue_of(row), (row.progress.wake_at?, key.clone())));
        let old = self.rows.remove(key);
        if let Some((queue, entry)) = old.as_ref().and_then(place) {
            self.queues.entry(queue).or_default().remove(&entry);
        }
        if let Some((queue, entry)) = row.as_ref().and_then(place) {
            self.queues.entry(queue).or_default().insert(entry);
        }
        self.rows.extend(row.map(|row| (key.clone(), row)));
        old
    }

    pub(in crate::jobs) fn add_command(&mut self, command: String) -> i64 {
        self.last_command += 1;
        self.commands.insert(self.last_command, command);
        self.last_command
    }

    fn has_command(&self, id: &str) -> bool {
        self.commands.values().any(|command| command.split_once('\n').is_some_and(|(_, of)| of == id))
    }

    /// The rows of a queue that have no owner, from a time on.
    fn waiting(&self, queue: &Queue, from: Timestamp) -> impl Iterator<Item = &Row> {
        let start = (from, Key { id: Arc::default(), shard: 0 });
        let places = self.queues.get(queue).map(|places| places.range(start..)).into_iter().flatten();
        places.map(|(_, key)| &self.rows[key]).filter(|row| row.progress.owner.is_none())
    }

    /// Whether a search by its owner finds a row.
    fn is_in_view(&self, row: &Row, counted_after: Timestamp) -> bool {
        let Some(wake_at) = row.progress.wake_at else { return true };
        let is_due = wake_at <= counted_after;
        let part = self.queues[&queue_of(row)].iter().filter(|(at, _)| (*at <= counted_after) == is_due);
        row.progress.counted_at > Some(counted_after)
            || part.take(if is_due { FRONT } else { LATER_FRONT }).any(|(_, key)| *key == row.key)
    }

    fn shards(&self, id: &str) -> impl Iterator<Item = &Row> {
        self.rows.range(keys_of(id)).map(|(_, row)| row)
    }
}

fn queue_of(row: &Row) -> Queue {
    Queue { handler: row.definition.handler.as_str().into(), lane: row.progress.lane }
}

fn keys_of(id: &str) -> std::ops::RangeInclusive<Key> {
    let id = Arc::<str>::from(id);
    Key { id: Arc::clone(&id), shard: 0 }..=Key { id, shard: u16::MAX }
}

impl Session {
    fn change<T>(&mut self, work: impl FnOnce(&mut Tables, &mut Vec<Undo>) -> T) -> Result<T, Error> {
        Ok(match &mut self.transaction {
            Some(Transaction { tables, undo, .. }) => work(tables, undo),
            None => self.store.with(|tables| work(tables, &mut Vec::new())),
        })
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Tables) -> T) -> Result<T, Error> {
        self.change(|tables, _| work(tables))
    }

    fn give_back(&self, tables: Tables) {
        *self.store.0.tables.lock() = Some(tables);
        self.store.0.returned.notify_all();
    }
}

impl Connection for Session {
    fn begin(&mut self) -> Result<(), Error> {
        let tables = self.store.with_slot(Option::take);
        self.transaction = tables.map(|tables| Transaction { tables, undo: Vec::new(), announces: None });
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        let Some(Transaction { tables, announces, .. }) = self.transaction.take() else { return Ok(()) };
        self.give_back(tables);
        announces.map_or(Ok(()), |from| self.announce(from))
    }

    fn roll_back(&mut self) {
        let Some(Transaction { mut tables, undo, .. }) = self.transaction.take() else { return };
        for step in undo.into_iter().rev() {
            match step {
                Undo::Row(key, row) => _ = tables.set(&key, row.map(|row| *row)),
                Undo::Record(key) => _ = tables.history.entry(key).or_default().pop_back(),
                Undo::Command(number, Some(command)) => _ = tables.commands.insert(number, command),
                Undo::Command(number, None) => _ = tables.commands.remove(&number),
            }
        }
        self.give_back(tables);
    }

    fn peek(&mut self) -> Result<Peek, Error> {
        self.with(|tables| Peek { now: None, last_command: tables.commands.keys().next_back().copied() })
    }

    fn insert(&mut self, rows: &[Row], _: &mut dyn FnMut()) -> Result<Vec<bool>, Error> {
        self.change(|tables, undo| {
            let insert = |row: &Row| {
                let is_new = !tables.rows.contains_key(&row.key);
                if is_new {
                    tables.set(&row.key, Some(row.clone()));
                    undo.push(Undo::Row(row.key.clone(), None));
                }
                is_new
            };
            rows.iter().map(insert).collect()
        })
    }

    fn read(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error> {
        self.with(|tables| ids.iter().flat_map(|id| tables.shards(id)).cloned().collect())
    }

    fn lock(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error> {
        self.read(ids)
    }

    fn write(&mut self, writes: &[Write], kept: usize) -> Result<Vec<bool>, Error> {
        self.change(|tables, undo| {
            let write = |write: &Write| {
                let Write { key, revision, held_by, .. } = write;
                let is_current = |row: &&Row| (row.revision, row.progress.owner) == (*revision, *held_by);
                let Some(old) = tables.rows.get(key).filter(is_current) else { return false };
                if write.starts && tables.has_command(&key.id) {
                    return false;
                }
                let row = Row {
                    key: key.clone(),
                    revision: next_revision(*revision),
                    claimed_at: None,
                    definition: write.definition.as_ref().unwrap_or(&old.definition).clone(),
                    progress: write.progress.clone(),
                };
                undo.push(Undo::Row(key.clone(), tables.set(key, Some(row)).map(Box::new)));
                for record in &write.records {
                    let history = tables.history.entry(key.clone()).or_default();
                    history.push_back(record.clone());
                    history.drain(..history.len().saturating_sub(kept));
                    undo.push(Undo::Record(key.clone()));
                }
                undo.extend(write.commands.iter().map(|text| Undo::Command(tables.add_command(text.clone()), None)));
                true
            };
            writes.iter().map(write).collect()
        })
    }

    fn announce(&mut self, from: Timestamp) -> Result<(), Error> {
        match &mut self.transaction {
            Some(transaction) => transaction.announces = Some(from),
            None => {
                let listeners = self.store.0.listeners.lock().clone();
                listeners.iter().for_each(|wake| wake(from));
            }
        }
        Ok(())
    }

    fn claim(&mut self, node: NodeId, now: Timestamp, claims: &[Claim], take: Taker) -> Result<(), Error> {
        self.with(|tables| {
            if !tables.nodes.contains_key(&node) {
                return;
            }
            let due = claims.iter().flat_map(|Claim { queue, from, limit }| {
                let due = tables.waiting(queue, *from).take_while(|row| row.progress.wake_at <= Some(now));
                due.filter(|row| !tables.has_command(&row.key.id)).take(*limit)
            });
            for mut row in due.cloned().collect::<Vec<_>>() {
                (row.revision, row.claimed_at, row.progress.owner) =
                    (next_revision(row.revision), Some(now), Some(node));
                tables.set(&row.key, Some(row.clone()));
                take(row, Address::default());
            }
        })
    }

    fn queues(
        &mut self,
        handlers: Option<&[Arc<str>]>,
        from: Timestamp,
        now: Timestamp,
        count_to: usize,
    ) -> Result<Vec<Head>, Error> {
        self.with(|tables| {
            let wanted = tables.queues.keys().filter(|queue| handlers.is_none_or(|of| of.contains(&queue.handler)));
            let heads = wanted.filter_map(|queue| {
                let times = || tables.waiting(queue, from).filter_map(|row| row.progress.wake_at);
                let due = times().take(count_to).take_while(|&at| at <= now).count();
                Some(Head { queue: queue.clone(), wake_at: times().next()?, due })
            });
            heads.collect()
        })
    }

    fn load(&mut self, handlers: &[Arc<str>], from: Timestamp, now: Timestamp) -> Result<Vec<usize>, Error> {
        self.with(|tables| {
            let owned = || {
                tables.rows.values().filter(|row| {
                    row.progress.owner.is_some() && row.progress.wake_at.is_none_or(|at| (from..=now).contains(&at))
                })
            };
            handlers.iter().map(|handler| owned().filter(|row| row.definition.handler == **handler).count()).collect()
        })
    }

    fn owned(&mut self, node: NodeId, counted_after: Option<Timestamp>) -> Result<Vec<(Key, i64)>, Error> {
        self.with(|tables| {
            let owned = tables.rows.values().filter(|row| row.progress.owner == Some(node));
            owned
                .filter(|row| counted_after.map_or(row.progress.wake_at.is_none(), |at| tables.is_in_view(row, at)))
                .map(|row| (row.key.clone(), row.revision))
                .collect()
        })
    }

    fn stranded(&mut self, counted_after: Timestamp, limit: usize) -> Result<Vec<Row>, Error> {
        self.with(|tables| {
            let is_stranded = |row: &&Row| match row.progress.owner {
                Some(owner) => !tables.nodes.contains_key(&owner) && tables.is_in_view(row, counted_after),
                None => row.progress.counted_at > Some(counted_after),
            };
            tables.rows.values().filter(is_stranded).take(limit).cloned().collect()
        })
    }

    fn page(&mut self, id: &str, limit: usize) -> Result<Vec<Row>, Error> {
        self.with(|tables| {
            let later = tables.rows.range((Excluded(keys_of(id).end()), Unbounded)).map(|(key, _)| key);
            let firsts = later.filter(|&key| tables.shards(&key.id).next().is_some_and(|first| first.key == *key));
            firsts.take(limit).flat_map(|key| tables.shards(&key.id)).cloned().collect()
        })
    }

    fn members(&mut self, group: &str) -> Result<Vec<String>, Error> {
        self.with(|tables| {
            let is_member = |row: &&Row| row.key.shard == 0 && row.definition.group.as_deref() == Some(group);
            tables.rows.values().filter(is_member).map(|row| row.key.id.to_string()).collect()
        })
    }

    fn commands(&mut self, limit: usize) -> Result<(Vec<(i64, String)>, bool), Error> {
        self.with(|tables| {
            let oldest = tables.commands.iter().take(limit).map(|(&number, text)| (number, text.clone()));
            (oldest.collect(), tables.commands.len() >= limit)
        })
    }

    fn close_commands(&mut self, applied: &[i64], refused: &[(i64, String)]) -> Result<(), Error> {
        self.change(|tables, undo| {
            let numbers = applied.iter().chain(refused.iter().map(|(number, _)| number));
            undo.extend(numbers.map(|&number| Undo::Command(number, tables.commands.remove(&number))));
        })
    }

    fn register(&mut self, node: NodeId, about: &str, lease: Duration) -> Result<(), Error> {
        let until = self.store.now() + lease;
        self.with(|tables| _ = tables.nodes.insert(node, (until, about.to_owned())))
    }

    fn renew(&mut self, node: NodeId, about: &str, lease: Duration) -> Result<bool, Error> {
        let until = self.store.now() + lease;
        self.with(|tables| tables.nodes.get_mut(&node).map(|entry| *entry = (until, about.to_owned())).is_some())
    }

    fn expire(&mut self, own: NodeId) -> Result<(), Error> {
        let now = self.store.now();
        self.with(|tables| tables.nodes.retain(|&node, (until, _)| node == own || *until >= now))
    }

    fn deregister(&mut self, node: NodeId) -> Result<(), Error> {
        self.with(|tables| _ = tables.nodes.remove(&node))
    }

    fn nodes(&mut self) -> Result<Vec<(NodeId, String)>, Error> {
        let now = self.store.now();
        self.with(|tables| {
            let live = tables.nodes.iter().filter(|(_, (until, _))| *until >= now);
            live.map(|(&node, (_, about))| (node, about.clone())).collect()
        })
    }

    fn values(&mut self, names: &[&str]) -> Result<Vec<Option<String>>, Error> {
        self.with(|tables| names.iter().map(|&name| tables.values.get(name).cloned()).collect())
    }

    fn swap(&mut self, swaps: &[Swap]) -> Result<(), Error> {
        self.with(|tables| {
            for Swap { name, old, new } in swaps {
                if tables.values.get(name) == old.as_ref() {
                    tables.values.insert(name.clone(), new.clone());
                }
            }
        })
    }

    fn history(&mut self, id: &str, limit: usize) -> Result<Vec<(i64, Record)>, Error> {
        self.with(|tables| {
            let shards = tables.history.range(keys_of(id));
            shards.flat_map(|(_, records)| records.iter().rev().take(limit)).cloned().collect()
        })
    }

    fn records(&mut self, query: &RecordQuery) -> Result<Vec<(Cursor, Record)>, Error> {
        self.with(|tables| {
            let placed = tables.history.values().flatten().map(|(number, record)| {
                let Record { ended_at, ref job_id, shard, .. } = *record;
                (Cursor { ended_at, job_id: job_id.clone(), shard, number: *number }, record)
            });
            let mut found: Vec<_> =
                placed.filter(|(place, record)| query.matches(place, record.outcome.kind())).collect();
            found.sort_unstable_by(|(a, _), (b, _)| b.cmp(a));
            found.into_iter().take(query.limit).map(|(place, record)| (place, record.clone())).collect()
        })
    }

    fn prune(&mut self, before: Timestamp, _limit: usize) -> Result<bool, Error> {
        self.with(|tables| {
            tables.rows.retain(|_, row| row.progress.ended_at.is_none_or(|at| at >= before));
            tables.history.retain(|_, records| {
                records.retain(|(_, record)| record.ended_at >= before);
                !records.is_empty()
            });
            false
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.roll_back();
    }
}
