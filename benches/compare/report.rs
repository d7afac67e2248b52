//! Figures as text.

use crate::bench::{BARE, Row};
use crate::suite::OURS;

/// The workloads that the wheel's geometric means are over.
const WHEEL_WORKLOADS: [&str; 6] = ["insert", "expire", "churn", "postpone", "arm+cancel", "ttl"];
pub const WHEEL_SIZES: [&str; 5] = ["10", "1k", "100k", "1M", "10M"];

/// Three significant digits, or the whole number.
pub fn figure(value: f64) -> String {
    match value.abs() {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

fn is_peer(contender: &str) -> bool {
    !contender.starts_with(OURS) && contender != BARE
}

/// Whether the row sets ours, which comes first, against a peer.
pub fn is_contest(row: &Row) -> bool {
    row.figures[0].0.starts_with(OURS) && row.contenders().any(is_peer)
}

/// A contender's figure and, for a peer, how many times better ours is.
pub fn cell(row: &Row, (contender, value): (&str, f64)) -> String {
    if is_contest(row) && is_peer(contender) {
        format!("{} ({}x)", figure(value), figure(row.measure.ratio(row.figures[0].1, value)))
    } else {
        figure(value)
    }
}

/// The row's name within its section.
pub fn title(section: &str, row: &Row, with_measure: bool) -> String {
    let name = row.name.strip_prefix(&format!("{section}/")).unwrap_or(&row.name).replace('/', ", ");
    if with_measure { format!("{name}: {}", row.measure.label()) } else { name }
}

pub fn line(row: &Row) -> String {
    let cells: Vec<_> = row.figures.iter().map(|&entry| format!("{} {}", entry.0, cell(row, entry))).collect();
    format!("{:<52} {}", format!("{}, {}", row.name, row.measure.label()), cells.join(" | "))
}

/// The geometric mean of `of` over the wheel's main workloads at one size, if all were run.
pub fn wheel_mean(rows: &[Row], size: &str, of: impl Fn(&Row) -> Option<f64>) -> Option<f64> {
    let log = |workload| Some(of(rows.iter().find(|row| row.name == format!("wheel/{workload}/{size}"))?)?.ln());
    Some((WHEEL_WORKLOADS.into_iter().map(log).sum::<Option<f64>>()? / WHEEL_WORKLOADS.len() as f64).exp())
}

/// Our mean ratio at each size: to the best peer on each workload, and to the better heap.
pub fn wheel_ratios(rows: &[Row]) -> Vec<(&'static str, [f64; 2])> {
    let against = |size, chosen: fn(&str) -> bool| {
        wheel_mean(rows, size, |row| {
            let &(_, ours) = row.figures.iter().find(|(name, _)| *name == OURS)?;
            row.figures.iter().filter(|(name, _)| chosen(name)).map(|(_, theirs)| theirs / ours).reduce(f64::min)
        })
    };
    let both = |size| Some((size, [against(size, is_peer)?, against(size, |name| name.ends_with("heap"))?]));
    WHEEL_SIZES.into_iter().filter_map(both).collect()
}
