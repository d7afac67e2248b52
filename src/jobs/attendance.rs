//! When a handler has had a node, which is what decides a misfire.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::schedule::{earlier, later};

/// Nodes sign in once a second or more. A silence shorter than this is only a late heartbeat.
pub(super) const SILENCE: Duration = Duration::from_millis(2500);
const MOST_GAPS: usize = 16;

/// One handler's. The names of the fields are part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Attendance {
    /// When a node last signed in.
    pub(super) until: Timestamp,
    /// From when to when it had none, oldest first.
    gaps: Vec<(Timestamp, Timestamp)>,
}

impl Default for Attendance {
    fn default() -> Attendance {
        Attendance { until: Timestamp::MIN, gaps: Vec::new() }
    }
}

impl Attendance {
    /// Of a handler that has always had a node, and always will.
    pub(super) const UNBROKEN: Attendance = Attendance { until: Timestamp::MAX, gaps: Vec::new() };

    /// Notes that a node is here `now`. If it `is_first`, no other has been since the last signed in, however lately.
    pub(super) fn sign_in(&mut self, now: Timestamp, is_first: bool) {
        // The clock may have gone back.
        self.gaps.retain_mut(|(from, to)| {
            *to = now.min(*to);
            from < to
        });
        if now > later(self.until, if is_first { Duration::ZERO } else { SILENCE }) {
            self.gaps.push((self.until, now));
        }
        if self.gaps.len() > MOST_GAPS {
            // The two oldest become one gap, as long as both, that ends when the later did.
            let (from, to) = self.gaps.remove(0);
            self.gaps[0].0 = earlier(self.gaps[0].0, to.duration_since(from).unsigned_abs());
        }
        self.until = now;
    }

    /// What was due before this has, by `now`, gone without a node for longer than `threshold`.
    pub(super) fn cutoff(&self, now: Timestamp, threshold: Duration) -> Timestamp {
        let open = (now > later(self.until, SILENCE)).then_some((self.until, now));
        let mut allowed = threshold;
        for (from, to) in self.gaps.iter().copied().chain(open).rev().filter(|&(from, _)| from < now) {
            let to = to.min(now);
            match allowed.checked_sub(to.duration_since(from).unsigned_abs()) {
                Some(rest) => allowed = rest,
                None => return earlier(to, allowed),
            }
        }
        Timestamp::MIN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THRESHOLD: Duration = Duration::from_secs(5);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_time_with_no_node_counts_and_it_adds_up() {
        let mut attendance = Attendance::default();
        (100..=1000).for_each(|second| attendance.sign_in(at(second), second == 100));
        assert_eq!(attendance.cutoff(at(1000), THRESHOLD), at(95));
        attendance.sign_in(at(1002), true);
        assert_eq!(attendance.cutoff(at(1002), THRESHOLD), at(97));
        attendance.sign_in(at(1006), false);
        assert_eq!(attendance.cutoff(at(1006), THRESHOLD), at(1001));
        assert_eq!(attendance.cutoff(at(1100), THRESHOLD), at(1095));
    }

    #[test]
    fn a_long_gap_is_not_forgotten_after_many_short_ones() {
        let mut attendance = Attendance::default();
        (1000..1100).for_each(|second| attendance.sign_in(at(second), true));
        assert_eq!(attendance.gaps.len(), MOST_GAPS);
        assert_eq!(attendance.cutoff(at(1099), Duration::from_secs(500)), at(599));
    }
}
