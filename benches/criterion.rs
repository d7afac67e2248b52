//! `Wheel` and the binary heaps under criterion, which tracks each against its own past runs. Times are per 1,000
//! operations.

mod suite;

use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};

fn main() {
    suite::level_the_allocator();
    let criterion = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(1));
    let mut criterion = criterion.measurement_time(Duration::from_millis(300)).nresamples(5000).configure_from_args();
    // Criterion takes at least eleven runs of each, and a heap of a million timers needs seconds for one.
    for case in suite::cases().into_iter().filter(|case| case.standard && !case.name.ends_with('M')) {
        let mut group = criterion.benchmark_group(case.name);
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Elements(1000));
        for (contender, run) in
            case.contenders.into_iter().filter(|(name, _)| *name == suite::OURS || name.ends_with("heap"))
        {
            let mut seeds = 0..;
            group.bench_function(contender, |bencher| {
                let thousand_ops = |seed| {
                    suite::tidy_the_allocator();
                    Duration::from_nanos((1000.0 * run(seed)) as u64)
                };
                bencher.iter_custom(|runs| seeds.by_ref().take(runs as usize).map(thousand_ops).sum());
            });
        }
    }
    criterion.final_summary();
}
