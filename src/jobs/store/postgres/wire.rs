//! Statements and rows in the driver's terms.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::pin::pin;

use bytes::BytesMut;
use futures_util::TryStreamExt;
use futures_util::future::{FutureExt, try_join_all};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row};

use crate::jobs::store::row::Address;
use crate::jobs::store::sql::{Columns, Reader, Request, Statement, Value};

type Parameter<'a> = (Box<dyn ToSql + Sync + 'a>, Type);

/// The statements that a session has prepared, by their text.
pub(super) type Prepared = HashMap<String, tokio_postgres::Statement>;

/// Which values vary makes many forms of each statement, of which a session usually needs a few.
const MOST_PREPARED: usize = 200;

/// Makes a request in one round trip, after another for any statements that it adds to those `prepared`.
/// Rows are read as they come, which is while the server waits for its disk.
pub(super) async fn exchange(
    client: &Client,
    mut begin: Option<String>,
    request: &Request<'_>,
    mut prepared: Option<&mut Prepared>,
    read: Reader<'_>,
) -> Result<(), tokio_postgres::Error> {
    let bound: Vec<_> = request.statements.iter().map(bind).collect();
    if let Some(prepared) = &mut prepared {
        if prepared.len() > MOST_PREPARED {
            prepared.clear();
        }
        for (sql, parameters) in &bound {
            if !prepared.contains_key(sql) {
                // It sets the search path.
                if let Some(begin) = begin.take() {
                    client.batch_execute(&begin).await?;
                }
                let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
                prepared.insert(sql.clone(), client.prepare_typed(sql, &types).await?);
            }
        }
    }
    // The futures are first polled in order, which sends them in order. None waits for the one before.
    let (script, read) = (|sql| client.batch_execute(sql).left_future(), RefCell::new(read));
    let queries = bound.iter().map(|(sql, parameters)| {
        query(client, sql, prepared.as_ref().map(|prepared| &prepared[sql]), parameters, &read).right_future()
    });
    let commit = request.commit.then_some("COMMIT");
    try_join_all(begin.as_deref().map(script).into_iter().chain(queries).chain(commit.map(script))).await.map(drop)
}

async fn query(
    client: &Client,
    sql: &str,
    prepared: Option<&tokio_postgres::Statement>,
    parameters: &[Parameter<'_>],
    read: &RefCell<Reader<'_>>,
) -> Result<(), tokio_postgres::Error> {
    let typed = parameters.iter().map(|(value, kind)| (&**value, kind.clone()));
    let mut rows = pin!(match prepared {
        Some(statement) => client.query_raw(statement, typed.map(|(value, _)| value)).await?,
        None => client.query_typed_raw(sql, typed).await?,
    });
    while let Some(row) = rows.try_next().await? {
        read.borrow_mut()(&row);
    }
    Ok(())
}

/// A value that all the inputs share is sent once. The others are sent as arrays, which become the table `{inputs}`.
fn bind<'a>(statement: &'a Statement) -> (String, Vec<Parameter<'a>>) {
    let width = statement.width();
    let column = |first: usize| statement.values[first..].iter().step_by(width);
    let varies: Vec<_> = (0..width).map(|first| column(first).any(|value| *value != statement.values[first])).collect();
    let mut parameters: Vec<_> = (0..width).map(|first| parameter(column(first), varies[first])).collect();

    let mut pieces = statement.sql.split('$');
    let mut sql = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let digits = piece.split(|char: char| !char.is_ascii_digit()).next().unwrap_or_default();
        let is_array = digits.parse().is_ok_and(|number: usize| varies[number - 1]);
        sql.extend([if is_array { "input.value_" } else { "$" }, piece]);
    }
    let arrays =
        (1..=width).filter(|number| varies[number - 1]).map(|number| format!(", unnest(${number}) AS value_{number}"));
    let count = format!("${}", width + 1);
    let inputs = format!("(SELECT generate_series(0, {count} - 1) AS place{}) input", arrays.collect::<String>());
    parameters.push((Box::new(statement.inputs as i64), Type::INT8));
    (sql.replace("{inputs}", &inputs).replace("{count}", &count), parameters)
}

fn parameter<'a>(column: impl Iterator<Item = &'a Value<'a>>, varies: bool) -> Parameter<'a> {
    fn boxed<'a, T: ToSql + Sync + 'a>(mut values: Vec<T>, varies: bool, one: Type, array: Type) -> Parameter<'a> {
        if varies { (Box::new(values), array) } else { (Box::new(values.pop()), one) }
    }
    let (mut ints, mut texts, mut blobs, mut addresses) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for value in column.take(if varies { usize::MAX } else { 1 }) {
        match value {
            Value::Int(value) => ints.push(*value),
            Value::Text(text) => texts.push(text.as_deref()),
            Value::Bytes(bytes) => blobs.push(*bytes),
            Value::Address(address) => addresses.push(*address),
        }
    }
    match (ints.len(), texts.len(), blobs.len()) {
        (1.., _, _) => boxed(ints, varies, Type::INT8, Type::INT8_ARRAY),
        (_, 1.., _) => boxed(texts, varies, Type::TEXT, Type::TEXT_ARRAY),
        (_, _, 1..) => boxed(blobs, varies, Type::BYTEA, Type::BYTEA_ARRAY),
        _ => boxed(addresses, varies, Type::TID, Type::TID_ARRAY),
    }
}

/// A `tid` is six bytes: a page, and a place on it.
impl ToSql for Address {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(&self.0.to_be_bytes()[2..]);
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TID
    }

    to_sql_checked!();
}

/// A value of any type, as it came.
struct Raw<'a>(&'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Raw(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl Columns for Row {
    fn int(&self, column: usize) -> Option<i64> {
        match *self.bytes(column)? {
            [a, b] => Some(i16::from_be_bytes([a, b]).into()),
            [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
            [a, b, c, d, e, f] => Some(i64::from_be_bytes([0, 0, a, b, c, d, e, f])),
            ref bytes => bytes.try_into().ok().map(i64::from_be_bytes),
        }
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        Some(self.try_get::<_, Option<Raw>>(column).ok()??.0)
    }
}
