//! Runs each case for all contenders in turn, and prints our ratio to the best peer.
//!
//! Arguments are words that a case's name must contain, all of them; `a,b` means either. `--only=NAME` runs one
//! contender, for a profiler. `--charts` redraws the charts, and needs a full run.

mod charts;
#[expect(dead_code, reason = "`Case::standard` is for criterion")]
#[path = "../suite/mod.rs"]
mod suite;
mod summary;

use std::time::{Duration, Instant};

use suite::Case;

/// A case gets rounds until it has had this many or has taken this long.
const ROUNDS: u64 = 9;
const TIME_FOR_A_CASE: Duration = Duration::from_secs(3);
/// Three rounds let the median drop a noisy one, so a slow case gets that many if a round is shorter than this.
const LONGEST_REPEATED_ROUND: Duration = Duration::from_secs(20);

/// The median figure of each contender in one case. Ours comes first.
struct Outcome {
    name: String,
    figures: Vec<(&'static str, f64)>,
}

impl Outcome {
    fn ours(&self) -> f64 {
        self.figures[0].1
    }

    /// The best peer among those `chosen`, and its figure.
    fn best_peer(&self, chosen: impl Fn(&str) -> bool) -> Option<(&'static str, f64)> {
        self.figures[1..].iter().copied().filter(|(name, _)| chosen(name)).min_by(|a, b| a.1.total_cmp(&b.1))
    }
}

/// Contenders alternate, on the same seeds, so that a noisy spell falls on all alike.
fn measure(case: Case) -> Outcome {
    let mut samples = vec![Vec::new(); case.contenders.len()];
    let start = Instant::now();
    let has_time = |&done: &u64| match done {
        1 | 2 => start.elapsed() < LONGEST_REPEATED_ROUND * done as u32,
        _ => start.elapsed() < TIME_FOR_A_CASE,
    };
    for seed in (0..ROUNDS).take_while(has_time) {
        for ((_, run), samples) in case.contenders.iter().zip(&mut samples) {
            suite::let_threads_settle();
            samples.push(run(seed));
        }
    }
    let median = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        samples[(samples.len() - 1) / 2]
    };
    let names = case.contenders.iter().map(|&(name, _)| name);
    Outcome { figures: names.zip(samples.into_iter().map(median)).collect(), name: case.name }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    suite::level_the_allocator();
    let (flags, words): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let only = flags.iter().find_map(|flag| flag.strip_prefix("--only="));
    let mut outcomes = Vec::new();
    for mut case in suite::cases() {
        let name = format!("/{}/", case.name);
        case.contenders.retain(|(name, _)| only.is_none_or(|only| *name == only));
        if words.iter().all(|word| word.split(',').any(|part| name.contains(part))) && !case.contenders.is_empty() {
            let outcome = measure(case);
            summary::print_row(&outcome);
            outcomes.push(outcome);
        }
    }
    summary::print_wheel_means(&outcomes);
    if flags.iter().any(|flag| flag == "--charts") { charts::draw(&outcomes) } else { Ok(()) }
}
