//! Runs each benchmark for all its contenders in turn, and prints our ratio to each peer. `--help` gives the options.

mod bench;
mod charts;
mod measure;
mod options;
mod page;
mod report;
#[expect(dead_code, reason = "`Case::standard` is for criterion")]
#[path = "../suite/mod.rs"]
mod suite;
mod workloads;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use bench::Row;
use options::Options;
use workloads::Section;

fn sections_to_publish(names: &[String]) -> Result<Vec<Section>, String> {
    if cfg!(not(feature = "middleware")) && (names.is_empty() || names.iter().any(|name| name == "middleware")) {
        return Err("the section `middleware` needs `--features middleware`".to_owned());
    }
    let mut sections = workloads::sections();
    sections.retain(|section| section.name != workloads::UNPUBLISHED);
    let known: Vec<_> = sections.iter().map(|section| section.name.to_lowercase()).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("no section is called `{unknown}`; they are {}", known.join(", ")));
    }
    sections.retain(|section| names.is_empty() || names.contains(&section.name.to_lowercase()));
    Ok(sections)
}

fn matching_sections(options: &Options) -> Result<Vec<Section>, String> {
    let mut sections = workloads::sections();
    for section in &mut sections {
        section.benches.retain_mut(|bench| {
            bench.contenders.retain(|(name, _)| options.wants_contender(name));
            options.wants_bench(&bench.name) && !bench.contenders.is_empty()
        });
    }
    sections.retain(|section| !section.benches.is_empty());
    if sections.is_empty() { Err("nothing matches; --list gives the names".to_owned()) } else { Ok(sections) }
}

fn run(section: &Section) -> Vec<Row> {
    let (start, mut rows) = (Instant::now(), Vec::new());
    for bench in &section.benches {
        for row in measure::measure(bench, section.rounds, section.process) {
            println!("{}", report::line(&row));
            rows.push(row);
        }
    }
    for (size, [any, heap]) in report::wheel_ratios(&rows) {
        println!("wheel at {size}, geometric mean: {any:.2}x the best peer, {heap:.2}x the better heap");
    }
    println!("{} took {:.0?}\n", section.name, start.elapsed());
    rows
}

fn compare(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    if let [flag, name, contender, seed] = arguments
        && flag == measure::ONE_RUN
    {
        let mut benches = workloads::sections().into_iter().flat_map(|section| section.benches);
        measure::one_run(
            &benches.find(|bench| bench.name == *name).ok_or("no such benchmark")?,
            contender,
            seed.parse()?,
        );
        return Ok(());
    }
    if workloads::tokio_has_test_util() {
        return Err("tokio was built with `test-util`, which slows it; pass `-p tickwheel-benches` to cargo".into());
    }
    suite::level_the_allocator();
    let options = Options::parse(arguments)?;
    let sections = if options.publish { sections_to_publish(&options.words) } else { matching_sections(&options) };
    for mut section in sections? {
        section.rounds = options.rounds.unwrap_or(section.rounds);
        if options.list {
            for bench in &section.benches {
                let contenders: Vec<_> = bench.contenders.iter().map(|&(name, _)| name).collect();
                println!("{}: {}", bench.name, contenders.join(", "));
            }
            continue;
        }
        let rows = run(&section);
        if options.publish {
            page::write_machine()?;
            page::write_tables(section.name, section.rounds, &rows)?;
            charts::draw(section.name, &rows)?;
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    match compare(&std::env::args().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
