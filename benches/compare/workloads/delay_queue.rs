//! `DelayQueue` against tokio-util's, on a random item of a queue that stays the same size.

use std::time::{Duration, Instant};

use super::runtimes::{Flavor, Tokio};
use crate::bench::{Bench, NANOS};
use crate::suite::{OURS, per_op, size_label};

const TIMEOUT: Duration = Duration::from_secs(30);
const OPS: usize = 500_000;

macro_rules! both_queues {
    ($name:literal, $live:expr, |$queue:ident, $key:ident, $id:ident| $op:expr) => {
        Bench::new(format!("DelayQueue/{}/{}", $name, size_label($live)), NANOS)
            .with(OURS, both_queues!(tickwheel, $live, $queue, $key, $id, $op))
            .with("tokio-util", both_queues!(tokio_util, $live, $queue, $key, $id, $op))
    };
    ($library:ident, $live:expr, $queue:ident, $key:ident, $id:ident, $op:expr) => {
        move |seed| {
            Flavor::Workers(1).run::<Tokio, _>(async move {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut $queue = $library::time::DelayQueue::new();
                let mut keys: Vec<_> =
                    (0..$live).map(|id| $queue.insert(id, TIMEOUT - TIMEOUT.mul_f64(random.f64() / 2.0))).collect();
                let start = Instant::now();
                for _ in 0..OPS {
                    let $id = random.usize(..$live);
                    let $key = &mut keys[$id];
                    $op;
                }
                assert_eq!($queue.len(), $live);
                [per_op(start.elapsed(), OPS)]
            })
        }
    };
}

pub fn benches() -> Vec<Bench> {
    let replace = |live: usize| {
        both_queues!("remove+insert", live, |queue, key, id| {
            assert_eq!(queue.remove(key).into_inner(), id);
            *key = queue.insert(id, TIMEOUT);
        })
    };
    let reset = |live: usize| both_queues!("reset", live, |queue, key, id| queue.reset(key, TIMEOUT));
    const SIZES: [usize; 2] = [1000, 1_000_000];
    SIZES.map(replace).into_iter().chain(SIZES.map(reset)).collect()
}
