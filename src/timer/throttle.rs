//! The default tick, and the limit on how often it wakes the driver.
//!
//! A fine tick makes a quiet timer punctual, but would wake a busy one's driver 10,000 times a second. So each turn
//! that has work spends a millisecond of an allowance that time refills, and once that is used up, the next turn waits
//! for it: a leaky bucket.

use std::time::Duration;

use crate::sync;

pub(super) const DEFAULT_TICK: Duration = Duration::from_micros(100);
/// What a turn spends, in ticks.
const COST: u64 = 10;
/// What a quiet spell can save up, in ticks. In a model, the driver is always busy.
const ALLOWANCE: u64 = sync::small_in_models(16, 0) as u64 * COST;

#[derive(Default)]
pub(super) struct Throttle {
    /// The tick on which the allowance will be whole again.
    refilled: u64,
}

impl Throttle {
    /// Counts a turn on tick `now`. If the allowance is used up, returns the tick to put the next turn off to.
    pub(super) fn spend(&mut self, now: u64) -> Option<u64> {
        self.refilled = (self.refilled.max(now) + COST).min(now + COST + ALLOWANCE);
        self.refilled.checked_sub(ALLOWANCE).filter(|&next| next > now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ticks on which the driver turns in 10 s, if something falls due every `period` ticks.
    fn turns(period: u64) -> Vec<u64> {
        let mut throttle = Throttle::default();
        let next = |&now: &u64| Some(((now / period + 1) * period).max(throttle.spend(now).unwrap_or(0)));
        std::iter::successors(Some(0), next).take_while(|&now| now < 100_000).collect()
    }

    #[test]
    fn up_to_a_thousand_turns_a_second_are_all_on_time() {
        for period in [10, 11, 37, 1000] {
            assert!(turns(period).into_iter().eq((0..100_000).step_by(period as usize)));
        }
    }

    #[test]
    fn more_are_batched_to_a_thousand_and_none_waits_over_a_millisecond() {
        for period in [1, 3, 9] {
            let turns = turns(period);
            assert!((10_000..10_020).contains(&turns.len()), "{}", turns.len());
            assert!(turns.windows(2).all(|pair| pair[1] - pair[0] < period + COST));
        }
    }
}
