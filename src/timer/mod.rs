//! The thread-safe timer: sharded wheels, one driver, a runner.
//!
//! Each group of modules uses only the groups listed before it. No user code runs under a lock, and locks nest in one
//! order: the waiters', an outbox, shards by rising number, and last an inbox, an entry or the list of batches.

// Parts that know nothing of each other.
mod alarm;
mod lateness;
mod throttle;
mod unwind;
mod waiters;

// The two kinds of timer, each on its own set of shards.
mod common;
mod reuse;
mod shard;
mod sleeps;
mod tasks;

// The parts put together, and turned.
mod dispatcher;
mod driver;
mod engine;
mod handover;
mod stats;

// What users and futures call.
mod builder;
mod global;
mod guard;
mod handle;
mod loops;
mod repeat;
mod timer_ref;

pub use builder::Builder;
pub use driver::Driver;
pub use guard::TaskGuard;
pub use handle::Timer;
pub use lateness::Lateness;
pub use repeat::Run;
pub use stats::Stats;
pub(crate) use timer_ref::{Registration, TimerRef};
