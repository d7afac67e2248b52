//! The timing wheel: no clock, no lock, no thread.
//!
//! Each timer is an *entry*, stored at an *index* that its key names. The index is *linked* into a structure that
//! orders it by its tick: [`links`] says which, and is the place to start reading. docs/architecture.md follows one
//! timer through.

mod blocks;
mod entry;
mod flat;
mod forwarding;
mod key;
mod levels;
mod links;
mod overflow;
#[cfg(feature = "std")]
mod paged;
#[cfg(feature = "std")]
mod pages;
mod plain;
mod queue;
mod ring;
#[cfg(test)]
mod tests;
mod tournament;
#[cfg(feature = "std")]
mod vacancies;

pub use key::Key;
#[cfg(feature = "std")]
pub(crate) use paged::PagedWheel;
pub use plain::Wheel;
pub use queue::Expired;
