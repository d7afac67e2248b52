//! `Timer`, on the manual clock wherever that can show the point.

mod ending;
mod one_shots;
mod pool;
mod races;
mod repeats;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod user_code;
mod wall_clock;
