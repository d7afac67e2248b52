//! Each database answers a random series of operations as the store in memory does.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use super::{Claim, Connection, Definition, Key, Lane, Progress, Queue, Row, Store, Swap, Write};
use crate::jobs::error::Error;
use crate::jobs::record::{Outcome, Record, RecordQuery};

const HANDLERS: [&str; 2] = ["mail", "it's $1 {inputs}"];
const HOUR: Duration = Duration::from_secs(3600);

struct Twins {
    model: Box<dyn Connection>,
    real: Box<dyn Connection>,
    random: Rng,
    now: Timestamp,
}

impl Twins {
    #[track_caller]
    fn both<T: Debug + PartialEq>(&mut self, operation: impl Fn(&mut dyn Connection) -> Result<T, Error>) -> T {
        let expected = operation(&mut *self.model).unwrap();
        assert_eq!(operation(&mut *self.real).unwrap(), expected);
        expected
    }

    /// For an answer in any order.
    #[track_caller]
    fn unordered<T: Debug>(&mut self, operation: impl Fn(&mut dyn Connection) -> Result<Vec<T>, Error>) {
        self.both(|store| Ok(sorted(operation(store)?.iter().map(|item| format!("{item:?}")))));
    }

    /// A time that no other is equal to, so that the order of a queue is certain.
    fn tick(&mut self) -> Timestamp {
        self.now += SignedDuration::from_nanos(self.random.i64(1..1_000_000));
        self.now
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())].clone()
    }

    fn ids(&mut self) -> Vec<String> {
        sorted((0..self.random.usize(..6)).map(|_| format!("job é{}", self.random.u8(..40))))
    }

    fn definition(&mut self) -> Definition {
        let (handler, payload) = (self.pick(&HANDLERS).to_owned(), vec![self.random.u8(..); self.random.usize(..3)]);
        Definition { handler, group: None, spec: format!("spec {}", self.random.u8(..2)), payload }
    }

    fn waiting(&mut self) -> Progress {
        let (state, lane, now) = (format!("state {}", self.random.u8(..)), self.pick(&Lane::ALL), self.tick());
        Progress {
            owner: None,
            state,
            lane,
            wake_at: Some(now),
            counted_at: self.pick(&[None, Some(now)]),
            ended_at: None,
        }
    }

    fn record(&mut self, key: &Key) -> Record {
        let (now, count) = (self.now, self.pick(&[None, Some(7)]));
        let far = self.pick(&[now, now, Timestamp::MIN, Timestamp::MAX]);
        let outcome = self.pick(&[
            Outcome::Succeeded,
            Outcome::Failed("\0 任务 \\u{41} \\".to_owned()),
            Outcome::Failed(String::new()),
            Outcome::TimedOut,
            Outcome::Cancelled,
            Outcome::Interrupted,
            Outcome::Missed { through: far, count },
            Outcome::Skipped { through: now, count },
        ]);
        Record {
            job_id: key.id.to_string(),
            shard: key.shard,
            scheduled_at: self.pick(&[now, far]),
            outcome,
            attempt: self.pick(&[0, 1, u32::MAX]),
            started_at: self.pick(&[None, Some(now)]),
            ended_at: now,
            manual: self.random.bool(),
            node: self.pick(&[None, Some("nœud".to_owned())]),
        }
    }

    fn write(&mut self, row: &Row) -> Write {
        let mut progress = self.waiting();
        if row.progress.owner.is_some() && self.random.u8(..5) == 0 {
            (progress.owner, progress.wake_at) = (row.progress.owner, None);
        } else if row.definition.group.is_none() && self.random.bool() {
            (progress.lane, progress.wake_at, progress.counted_at, progress.ended_at) =
                (Lane::New, None, None, Some(self.now));
        }
        let history = self.model.history(&row.key.id, 1).unwrap();
        let last = history.iter().find(|(_, record)| record.shard == row.key.shard).map_or(0, |&(number, _)| number);
        Write {
            key: row.key.clone(),
            revision: row.revision + self.pick(&[0, 0, 0, 0, 0, 1]),
            held_by: if self.random.u8(..10) == 0 { self.pick(&[None, Some(1)]) } else { row.progress.owner },
            address: None,
            starts: self.random.bool(),
            definition: None,
            progress,
            records: (1..=self.pick(&[0, 1, 1, 1, 2])).map(|number| (last + number, self.record(&row.key))).collect(),
            // Not for a job that may be written, where the order within a batch would matter.
            commands: self.pick(&[vec![], vec![], vec!["{}\nchild".to_owned()]]),
        }
    }

    fn put(&mut self) {
        let ids = self.ids();
        let mut rows = Vec::new();
        for id in &ids {
            for shard in 0..self.pick(&[1, 1, 1, 2]) {
                let definition =
                    Definition { group: id.ends_with('7').then(|| "sevens".to_owned()), ..self.definition() };
                let key = Key { id: id.as_str().into(), shard };
                rows.push(Row { key, revision: 0, claimed_at: None, definition, progress: self.waiting() });
            }
        }
        self.both(|store| store.begin());
        self.both(|store| store.members("sevens"));
        self.both(|store| store.insert(&rows, &mut || {}));
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        self.both(|store| store.read(&ids).map(by_key));
        if self.random.bool() {
            let mut writes = Vec::new();
            for row in self.both(|store| store.lock(&ids).map(by_key)) {
                let definition = Definition { group: row.definition.group.clone(), ..self.definition() };
                writes.push(Write { definition: self.pick(&[None, Some(definition)]), ..self.write(&row) });
            }
            self.both(|store| store.write(&writes, 1000));
        }
        if self.random.u8(..5) == 0 {
            [&mut self.model, &mut self.real].into_iter().for_each(|store| store.roll_back());
        } else {
            self.both(|store| store.announce(Timestamp::MIN).and_then(|()| store.commit()));
        }
    }

    fn run(&mut self) {
        let (node, now, limit) = (self.pick(&[1, 2, 3]), self.tick(), self.random.usize(..4));
        let from = self.pick(&[Timestamp::MIN, now - Duration::from_millis(10)]);
        let queues = HANDLERS.iter().flat_map(|&name| Lane::ALL.map(|lane| Queue { handler: name.into(), lane }));
        let claims: Vec<_> = queues.map(|queue| Claim { queue, from, limit }).collect();
        let addresses = RefCell::new(BTreeMap::new());
        let rows = self.both(|store| {
            let mut rows = Vec::new();
            store.claim(node, now, &claims, &mut |row, address| {
                // The real store's come last.
                addresses.borrow_mut().insert(row.key.clone(), address);
                rows.push(row);
            })?;
            Ok(by_key(rows))
        });
        let mut writes = Vec::new();
        for row in rows.iter().skip(self.pick(&[0, 0, 0, 1])) {
            let address = self.pick(&[None, Some(addresses.borrow()[&row.key])]);
            writes.push(Write { address, ..self.write(row) });
        }
        self.both(|store| store.write(&writes, 1000));
    }

    fn look(&mut self) {
        let (ids, limit) = (self.ids(), self.random.usize(1..20));
        let (id, time) =
            (ids.first().map_or("", String::as_str), self.now - Duration::from_millis(self.random.u64(..50)));
        self.both(|store| store.page(id, limit));
        self.unordered(|store| store.history(id, limit % 3));
        self.unordered(|store| store.queues(None, Timestamp::MIN, time, limit % 3));
        self.unordered(|store| {
            store.queues(Some(&[Arc::from(HANDLERS[1])]), time - Duration::from_millis(10), time, limit)
        });
        self.both(|store| store.load(&HANDLERS.map(Arc::from), time - Duration::from_millis(30), time));
        self.unordered(|store| store.owned(1, Some(time)));
        self.unordered(|store| store.owned(1, None));
        self.both(|store| store.stranded(time, 1000).map(by_key));
        self.both(|store| Ok(store.peek()?.last_command.is_some()));

        let kinds = [self.record(&Key { id: "".into(), shard: 0 }).outcome.kind(), Outcome::Succeeded.kind()];
        let all = RecordQuery::new().limit(limit);
        let mut query =
            self.pick(&[all.clone(), all.clone().since(time), all.clone().until(time), all.outcomes(kinds)]);
        query.before = self.both(|store| store.records(&query)).pop().map(|(place, _)| place);
        self.both(|store| store.records(&query));
    }

    fn tidy(&mut self) {
        self.both(|store| {
            store.begin()?;
            let (numbers, texts): (Vec<_>, Vec<_>) = store.commands(1000)?.0.into_iter().unzip();
            let (refused, applied) = numbers.split_at(numbers.len() / 2);
            store.close_commands(
                applied,
                &refused.iter().map(|&number| (number, "no\0".to_owned())).collect::<Vec<_>>(),
            )?;
            store.commit().map(|()| texts)
        });
        let before = self.now - Duration::from_millis(100);
        self.both(|store| (0..1000).map(|_| store.prune(before, 2)).find(|more| !matches!(more, Ok(true))).unwrap());

        let mut swap = |name: &str| {
            let old = self.pick(&[None, Some("0".to_owned()), Some("1".to_owned())]);
            Swap { name: name.to_owned(), old, new: self.random.u8(..2).to_string() }
        };
        let swaps = [swap("a"), swap("b")];
        self.both(|store| store.swap(&swaps).and_then(|()| store.values(&["b", "missing", "a"])));

        if self.both(|store| store.renew(2, "renewed", HOUR)) {
            self.both(|store| store.deregister(2));
        } else {
            self.both(|store| store.register(2, "new", HOUR));
        }
        self.both(|store| store.expire(1).and_then(|()| store.nodes()));
    }
}

fn sorted(texts: impl Iterator<Item = String>) -> Vec<String> {
    texts.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn by_key(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by(|a, b| a.key.cmp(&b.key));
    rows
}

fn agrees_with_memory(store: Store, steps: u32) {
    let (model, real) = (Store::memory().0.connection(), store.0.connection());
    let mut twins = Twins { model, real, random: Rng::with_seed(1), now: Timestamp::constant(1_893_456_000, 0) };
    twins.both(|store| store.register(1, "first", HOUR));
    for _ in 0..steps {
        twins.pick(&[Twins::put, Twins::put, Twins::run, Twins::run, Twins::look, Twins::tidy])(&mut twins);
    }
    assert_eq!(twins.both(|store| store.records(&RecordQuery::new().limit(10))).len(), 10);
}

#[test]
#[cfg(feature = "jobs")]
fn sqlite_agrees_with_memory() {
    agrees_with_memory(Store::sqlite(":memory:").unwrap(), 2000);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn postgres_agrees_with_memory() {
    let server = std::env::var("TICKWHEEL_POSTGRES_URL").expect("this runs under .ci/postgres");
    let schema = format!("twin_{}", fastrand::u64(..));
    postgres::Client::connect(&server, postgres::NoTls)
        .unwrap()
        .batch_execute(&format!("CREATE SCHEMA {schema}"))
        .unwrap();
    let options = format!("-csearch_path%3D{schema}%20-csynchronous_commit%3Doff");
    agrees_with_memory(Store::postgres(&format!("{server}?options={options}")).unwrap(), 1000);
}
