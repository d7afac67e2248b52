//! `Wheel` against the binary heaps and the peer wheels, and `ExpiringMap` against its peer.

mod contenders;
mod heaps;
mod map;
mod rig;
mod workloads;

use contenders::{Contender, Nexus, SlabWheel};
use heaps::{FlagHeap, IndexedHeap};
use timer_queue::TimerQueue;

use super::{Case, Run, size_label};

/// A case for each size, running one workload on every contender with values of this many words.
macro_rules! cases {
    ($name:literal, $workload:ident, $words:literal, $sizes:expr, $standard:expr) => {
        cases!(@ $name, $workload, $sizes, $standard,
            tickwheel::Wheel<[u64; $words]>, FlagHeap<[u64; $words]>, IndexedHeap<[u64; $words]>,
            TimerQueue<[u64; $words]>, Nexus<[u64; $words]>, SlabWheel<[u64; $words]>)
    };
    (@ $name:literal, $workload:ident, $sizes:expr, $standard:expr, $($contender:ty),*) => {
        Vec::from($sizes.map(|n: usize| Case {
            name: format!("wheel/{}/{}", $name, size_label(n)),
            contenders: vec![
                $((<$contender>::NAME, Box::new(move |seed| workloads::$workload::<$contender>(n, seed)) as Run)),*
            ],
            standard: $standard && (1000..=1_000_000).contains(&n),
        }))
    };
}

pub fn cases() -> Vec<Case> {
    const SIZES: [usize; 5] = [10, 1000, 100_000, 1_000_000, 10_000_000];
    const SOME: [usize; 2] = [1000, 1_000_000];
    let cases = [
        cases!("insert", insert, 1, SIZES, true),
        cases!("expire", expire, 1, SIZES, true),
        cases!("churn", churn, 1, SIZES, true),
        cases!("postpone", postpone, 1, SIZES, true),
        cases!("arm+cancel", arm_cancel, 1, SIZES, true),
        cases!("ttl", ttl, 1, SIZES, true),
        cases!("longest call", longest_call, 1, [1_000_000, 10_000_000], true),
        cases!("one deadline", one_deadline, 1, SOME, false),
        cases!("hour spread", hour_spread, 1, SOME, false),
        cases!("reset anywhere", reset_anywhere, 1, SOME, false),
        cases!("churn 256 B", churn, 32, SOME, false),
        cases!("churn, read ahead", churn_in_batches, 1, [1_000_000], false),
        cases!("postpone, read ahead", postpone_in_batches, 1, [1_000_000], false),
        map::cases(),
    ];
    cases.into_iter().flatten().collect()
}
