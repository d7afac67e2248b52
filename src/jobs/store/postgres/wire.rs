//! Statements and rows in the driver's terms.

use std::error::Error;

use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Row};

use crate::jobs::store::sql::{Columns, Statement, Value};

type Parameter<'a> = (Box<dyn ToSql + Sync + 'a>, Type);

/// Sends the statement when first polled. It is not prepared by name, so nothing of it stays in the session.
pub(super) async fn query(client: &Client, statement: &Statement<'_>) -> Result<Vec<Row>, tokio_postgres::Error> {
    let (sql, parameters) = bind(statement);
    let parameters: Vec<_> = parameters.iter().map(|(value, kind)| (&**value, kind.clone())).collect();
    client.query_typed(&sql, &parameters).await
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
    let (mut ints, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
    for value in column.take(if varies { usize::MAX } else { 1 }) {
        match value {
            Value::Int(value) => ints.push(*value),
            Value::Text(text) => texts.push(text.as_deref()),
            Value::Bytes(bytes) => blobs.push(*bytes),
        }
    }
    match (ints.len(), texts.len()) {
        (1.., _) => boxed(ints, varies, Type::INT8, Type::INT8_ARRAY),
        (_, 1..) => boxed(texts, varies, Type::TEXT, Type::TEXT_ARRAY),
        _ => boxed(blobs, varies, Type::BYTEA, Type::BYTEA_ARRAY),
    }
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
            ref bytes => bytes.try_into().ok().map(i64::from_be_bytes),
        }
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        Some(self.try_get::<_, Option<Raw>>(column).ok()??.0)
    }
}
