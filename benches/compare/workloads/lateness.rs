//! How late a task that loops on one sleep resumes, on an otherwise idle runtime.

use std::time::{Duration, Instant};

use super::runtimes::{AsyncIo, Flavor, Ours, Timeouts, Tokio};
use crate::bench::{Bench, Measure};
use crate::measure::percentile;

const SAMPLES: usize = 300;

fn lateness<T: Timeouts>(delay: Duration) -> [f64; 2] {
    Flavor::Workers(1).run::<T, _>(async move {
        let mut micros = Vec::with_capacity(SAMPLES);
        for _ in 0..SAMPLES {
            let start = Instant::now();
            T::sleep(delay).await;
            micros.push(start.elapsed().checked_sub(delay).expect("no sleep ends early").as_secs_f64() * 1e6);
        }
        [50, 99].map(|percent| percentile(&mut micros, percent))
    })
}

pub fn benches() -> Vec<Bench> {
    let bench = |(name, micros)| {
        let delay = Duration::from_micros(micros);
        Bench::new(format!("lateness/{name}"), &[Measure::Cost("median µs late"), Measure::Cost("p99 µs late")])
            .with(Ours::NAME, move |_| lateness::<Ours>(delay))
            .with(Tokio::NAME, move |_| lateness::<Tokio>(delay))
            .with(AsyncIo::NAME, move |_| lateness::<AsyncIo>(delay))
    };
    [("200 µs", 200), ("1 ms", 1000), ("5 ms", 5000)].map(bench).into()
}
