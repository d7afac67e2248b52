//! Balancing the books: every occurrence is accounted for exactly once.

use std::time::Duration;

use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{Outcome, Scheduler};

/// Checks that the history of a job on a grid settles each occurrence from `first` to `last` once, with no gap.
/// Returns how many of them ran.
#[track_caller]
pub fn balance(scheduler: &Scheduler, id: &str, period: Duration, first: Timestamp, last: Timestamp) -> usize {
    let history = scheduler.history(id).unwrap();
    let (mut settled, mut ran) = (Vec::new(), 0);
    for record in history.iter().filter(|record| !record.manual) {
        match record.outcome {
            Outcome::Missed { through, count } | Outcome::Skipped { through, count } => {
                assert_eq!(record.scheduled_at + period * (count.unwrap() as u32 - 1), through, "{id}: {record:?}");
                settled.push((record.scheduled_at, through));
            }
            Outcome::Interrupted => {}
            _ => {
                settled.push((record.scheduled_at, record.scheduled_at));
                ran += 1;
            }
        }
    }
    settled.sort();
    let mut expected = first;
    for (from, through) in settled.into_iter().take_while(|&(from, _)| from <= last) {
        assert_eq!(from, expected, "{id}: an occurrence was lost or settled twice in {history:#?}");
        expected = through + period;
    }
    assert!(expected > last, "{id}: nothing became of {expected} in {history:#?}");
    ran
}
