//! Durable jobs. It runs the sections that are named, or all, and writes their tables into `docs/benchmarks-jobs.md`,
//! which has the commands and the method.

mod backlogs;
mod calls;
#[allow(dead_code)]
#[path = "../../tests/jobs/database.rs"]
mod database;
#[allow(dead_code)]
#[path = "../../tests/jobs/relay.rs"]
mod relay;
mod table;
mod trials;

use std::env;

use table::Table;

type Section = (&'static str, fn() -> Table);

const SECTIONS: [Section; 10] = [
    ("graphile", backlogs::against_graphile),
    ("latency", backlogs::latency),
    ("recurring", backlogs::recurring),
    ("sqlite", backlogs::sqlite),
    ("steady", backlogs::steady),
    ("large", backlogs::large),
    ("async", calls::asynchronous),
    ("commands", calls::commands),
    ("threads", calls::threads),
    ("history", calls::history),
];

fn main() {
    let names: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if names.first().is_some_and(|address| address.contains('/')) {
        return trials::main();
    }
    let known = SECTIONS.map(|(name, _)| name);
    assert!(names.iter().all(|name| known.contains(&name.as_str())), "the sections are {}", known.join(", "));
    for (name, measure) in SECTIONS {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            eprintln!("{name}");
            measure().publish(name);
        }
    }
}
