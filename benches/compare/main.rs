//! Runs each benchmark for all its contenders in turn, and prints our ratio to each peer. `--help` gives the options.

mod bench;
mod measure;
mod options;
mod report;
#[expect(dead_code, reason = "`Case::standard` is for criterion")]
#[path = "../suite/mod.rs"]
mod suite;
mod workloads;

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use options::Options;
use workloads::Section;

fn chosen_sections(options: &Options) -> Result<Vec<Section>, String> {
    let mut sections = workloads::sections();
    for section in &mut sections {
        section.rounds = options.rounds.unwrap_or(section.rounds);
        section.benches.retain_mut(|bench| {
            bench.contenders.retain(|(name, _)| options.wants_contender(name));
            options.wants_bench(&bench.name) && !bench.contenders.is_empty()
        });
    }
    sections.retain(|section| !section.benches.is_empty());
    if sections.is_empty() { Err("nothing matches; --list gives the names".to_owned()) } else { Ok(sections) }
}

fn run(section: &Section) {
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
    for section in chosen_sections(&options)? {
        if options.list {
            for bench in &section.benches {
                let contenders: Vec<_> = bench.contenders.iter().map(|&(name, _)| name).collect();
                println!("{}: {}", bench.name, contenders.join(", "));
            }
        } else {
            run(&section);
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
