//! The printed report.

use crate::Outcome;

/// The workloads that the wheel's geometric means are over.
pub const WHEEL_WORKLOADS: [&str; 6] = ["insert", "expire", "churn", "postpone", "arm+cancel", "ttl"];
pub const SIZES: [&str; 5] = ["10", "1k", "100k", "1M", "10M"];

fn is_heap(contender: &str) -> bool {
    contender.ends_with("heap")
}

fn figure(nanos: f64) -> String {
    match nanos {
        ..100.0 => format!("{nanos:.1}"),
        ..10_000.0 => format!("{nanos:.0}"),
        _ => format!("{:.0} us", nanos / 1000.0),
    }
}

pub fn print_row(outcome: &Outcome) {
    // A heap has no cascade, so the longest call is compared with wheels.
    let rival = outcome.best_peer(|name| !(outcome.name.contains("longest") && is_heap(name)));
    let ratio = rival.map_or(String::new(), |(_, best)| format!("{:.2}x", best / outcome.ours()));
    let figures: Vec<_> = outcome.figures.iter().map(|&(name, nanos)| format!("{name} {}", figure(nanos))).collect();
    println!("{:<46} {ratio:>7}  {}", outcome.name, figures.join(" | "));
}

/// The geometric mean of `of` over the wheel workloads at one size, if all were run.
pub fn wheel_mean(outcomes: &[Outcome], size: &str, of: impl Fn(&Outcome) -> Option<f64>) -> Option<f64> {
    let log = |workload| Some(of(outcomes.iter().find(|it| it.name == format!("wheel/{workload}/{size}"))?)?.ln());
    Some((WHEEL_WORKLOADS.into_iter().map(log).sum::<Option<f64>>()? / WHEEL_WORKLOADS.len() as f64).exp())
}

pub fn print_wheel_means(outcomes: &[Outcome]) {
    for size in SIZES {
        let against =
            |peers: fn(&str) -> bool| wheel_mean(outcomes, size, |it| Some(it.best_peer(peers)?.1 / it.ours()));
        if let (Some(any), Some(heap)) = (against(|_| true), against(is_heap)) {
            println!("wheel at {size}, geometric mean: {any:.2}x the best peer, {heap:.2}x the better heap");
        }
    }
}
