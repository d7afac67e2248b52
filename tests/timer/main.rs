//! `Timer`, on the manual clock wherever that can show the point.

mod busy;
mod ending;
mod one_shots;
mod other_threads;
mod pool;
mod races;
mod repeats;
mod settings;
mod stats;
#[path = "../support/mod.rs"]
mod support;
mod user_code;
mod wall_clock;
