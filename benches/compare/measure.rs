//! Running a benchmark's contenders in rounds.

use std::process::{self, Command, Stdio};
use std::time::Duration;
use std::{env, panic, thread};

use cpu_time::ProcessTime;

use crate::bench::{Bench, Row};
use crate::suite;

/// The first argument of a process that makes one run. The benchmark, the contender and the seed follow.
pub const ONE_RUN: &str = "--one-run";

#[derive(Clone, Copy)]
pub enum Process {
    /// For single-threaded work, on memory that earlier runs have already faulted in.
    Shared,
    /// For work that starts threads or a global timer, which would live on into the next contender's run.
    Fresh,
}

/// Contenders alternate, on the same seeds, so that a noisy spell falls on all alike.
pub fn measure(bench: &Bench, rounds: u64, process: Process) -> Vec<Row> {
    let mut runs = vec![Vec::new(); bench.contenders.len()];
    for seed in 0..rounds {
        for ((contender, run), runs) in bench.contenders.iter().zip(&mut runs) {
            suite::tidy_the_allocator();
            runs.push(match process {
                Process::Shared => run(seed),
                Process::Fresh => {
                    let mut child = Command::new(env::current_exe().unwrap());
                    figures_from(child.args([ONE_RUN, &bench.name, contender, &seed.to_string()]))
                }
            });
        }
    }
    let row = |(index, &measure)| {
        let median = |runs: &Vec<Vec<f64>>| percentile(&mut runs.iter().map(|run| run[index]).collect::<Vec<_>>(), 50);
        let figures = bench.contenders.iter().map(|&(name, _)| name).zip(runs.iter().map(median)).collect();
        Row { name: bench.name.clone(), measure, figures }
    };
    bench.measures.iter().enumerate().map(row).collect()
}

pub fn percentile(samples: &mut [f64], percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) * percent / 100]
}

/// Runs a program, on the allocator's default settings, and reads the figures that it prints.
pub fn figures_from(command: &mut Command) -> Vec<f64> {
    let output = command.env_remove(suite::TUNABLES).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{command:?} failed");
    String::from_utf8_lossy(&output.stdout).split_whitespace().map(|figure| figure.parse().unwrap()).collect()
}

/// The other end of [`Process::Fresh`].
pub fn one_run(bench: &Bench, contender: &str, seed: u64) {
    // Runtimes and pools catch panics, but a failed check on any thread must fail the run.
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    calibrate_the_clock();
    let (_, run) = bench.contenders.iter().find(|(name, _)| *name == contender).unwrap();
    run(seed).iter().for_each(|figure| println!("{figure}"));
}

/// A process's first timer calibrates the CPU's counter, on a thread that can spin for 200 ms. This waits that out.
fn calibrate_the_clock() {
    const PAUSE: Duration = Duration::from_millis(10);
    drop(tickwheel::Timer::new());
    loop {
        let start = ProcessTime::now();
        thread::sleep(PAUSE);
        if start.elapsed() < PAUSE / 20 {
            return;
        }
    }
}
