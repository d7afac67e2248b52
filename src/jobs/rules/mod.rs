//! The scheduling rules: how a job's state changes, and what is recorded. They have no clock, lock or database.
//!
//! Each file adds methods to `Change`, and uses only those of the files before it: `change`, `arrivals`, `attempts`,
//! `edits`. `shards` works on all of a job's changes at once.

mod arrivals;
mod attempts;
mod change;
mod edits;
mod shards;
#[cfg(test)]
mod tests;

pub(super) use attempts::{Ending, SUSPECT_AFTER, started_by_claim};
pub(super) use change::{CLOCK_JITTER, Change, Recorded};
pub(super) use shards::shard_succeeded;
