//! Following the wall clock.
//!
//! A wall-clock deadline goes in the wheel like any other, at the monotonic time that it corresponds to. The *skew*
//! between the two clocks changes when the wall clock steps, and the driver then works each such deadline out again.
//!
//! It reads the wall clock under the shard's lock each time. A reading from before a step back would make a task that
//! was set after the step look due.

use std::time::{Duration, SystemTime};

use super::work::Calendar;
use crate::clock::{Clock, Deadline, LONGEST_STEP_BACK, Moment, NEVER, WallDeadline};

/// How often the driver compares the system's clocks while any task follows the wall clock.
pub(in crate::timer) const POLL: Duration = Duration::from_millis(500);
/// A smaller change of skew, in nanoseconds, may be only a pause between reading the system's two clocks.
const NOISE: i128 = 50_000_000;

/// What a shard knows of its tasks that follow the wall clock.
#[derive(Default)]
pub(super) struct WallTasks {
    count: usize,
    /// The least and greatest skew that their deadlines were worked out with. Absent if the driver is not watching.
    skews: Option<(i128, i128)>,
}

impl WallTasks {
    /// Counts a new deadline, and says whether the driver needs to look.
    pub(super) fn add(&mut self, WallDeadline { skew, .. }: WallDeadline) -> bool {
        self.count += 1;
        let known = self.skews.is_some_and(|(least, greatest)| (least - NOISE..=greatest + NOISE).contains(&skew));
        self.skews = Some(self.skews.map_or((skew, skew), |(least, greatest)| (least.min(skew), greatest.max(skew))));
        !known
    }

    #[inline]
    pub(super) fn remove(&mut self) {
        self.count -= 1;
    }

    /// Compares the clocks with how they stood when the deadlines were worked out.
    pub(super) fn watch(&mut self, clock: &Clock) -> Watch {
        let Some((least, greatest)) = self.skews.take().filter(|_| self.count > 0) else { return Watch::Ended };
        let (skew, noise) = (clock.moment().skew(), if clock.manual().is_some() { 0 } else { NOISE });
        let stepped = skew - least > noise || greatest - skew > noise;
        self.skews = Some(if stepped { (skew, skew) } else { (least, greatest) });
        if stepped { Watch::Stepped } else { Watch::Steady }
    }
}

#[derive(PartialEq)]
pub(super) enum Watch {
    Steady,
    /// The caller must work out every deadline again.
    Stepped,
    /// No task follows the wall clock any more.
    Ended,
}

/// Whether the wall clock has been corrected since `deadline` was worked out.
fn was_corrected(deadline: WallDeadline, moment: &Moment) -> bool {
    deadline.skew - moment.skew() > LONGEST_STEP_BACK.as_nanos() as i128
}

/// The time after which a calendar looks for the run that follows the one due at `last`.
pub(in crate::timer) fn resume_after(last: WallDeadline, moment: &Moment) -> SystemTime {
    if was_corrected(last, moment) { moment.wall } else { moment.wall.max(last.time) }
}

/// Works a deadline out again after a step. `calendar` is the one that it came from, if any.
pub(super) fn after_step(clock: &Clock, old: WallDeadline, calendar: Option<&Calendar>, moment: &Moment) -> Deadline {
    let time = calendar.filter(|_| was_corrected(old, moment)).map_or(Some(old.time), |next| next(moment.wall));
    let deadline = time.map_or(clock.deadline(NEVER), |time| clock.wall_deadline(time, moment));
    // The time that was stepped over never passed, so a fixed rate has no runs to make up in it.
    Deadline { at: deadline.at.max(moment.now), ..deadline }
}
