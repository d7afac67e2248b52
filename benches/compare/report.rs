//! Figures as text.

use crate::bench::{BARE, Row};
use crate::suite::OURS;

/// The workloads that the wheel's geometric means are over.
const WHEEL_WORKLOADS: [&str; 6] = ["insert", "expire", "churn", "postpone", "arm+cancel", "ttl"];
const WHEEL_SIZES: [&str; 5] = ["10", "1k", "100k", "1M", "10M"];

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

/// A contender's figure and, if it is a peer, how many times better the first contender's is.
fn cell(row: &Row, (contender, value): (&str, f64)) -> String {
    match row.figures[0] {
        (first, ours) if first.starts_with(OURS) && is_peer(contender) => {
            format!("{} ({}x)", figure(value), figure(row.measure.ratio(ours, value)))
        }
        _ => figure(value),
    }
}

pub fn line(row: &Row) -> String {
    let cells: Vec<_> = row.figures.iter().map(|&entry| format!("{} {}", entry.0, cell(row, entry))).collect();
    format!("{:<52} {}", format!("{}, {}", row.name, row.measure.label()), cells.join(" | "))
}

/// For each size at which all of the wheel's main workloads were run, the geometric mean of `of` over them.
pub fn wheel_means(rows: &[Row], of: impl Fn(&Row) -> Option<f64>) -> Vec<(&'static str, f64)> {
    let mean = |size| {
        let log = |workload| Some(of(rows.iter().find(|row| row.name == format!("wheel/{workload}/{size}"))?)?.ln());
        Some((size, (WHEEL_WORKLOADS.into_iter().map(log).sum::<Option<f64>>()? / WHEEL_WORKLOADS.len() as f64).exp()))
    };
    WHEEL_SIZES.into_iter().filter_map(mean).collect()
}

/// Our mean ratio at each size: to the best peer on each workload, and to the better heap.
pub fn wheel_ratios(rows: &[Row]) -> Vec<(&'static str, [f64; 2])> {
    let against = |chosen: fn(&str) -> bool| {
        wheel_means(rows, |row| {
            let &(_, ours) = row.figures.iter().find(|(name, _)| *name == OURS)?;
            row.figures.iter().filter(|(name, _)| chosen(name)).map(|(_, theirs)| theirs / ours).reduce(f64::min)
        })
    };
    let heaps = against(|name| name.ends_with("heap"));
    against(is_peer).into_iter().zip(heaps).map(|((size, any), (_, heap))| (size, [any, heap])).collect()
}
