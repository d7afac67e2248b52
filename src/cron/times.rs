//! The times of day that an expression matches, as seconds since midnight.

use super::bits::Bits;

/// No set is empty.
pub(super) struct Times {
    pub(super) hours: Bits,
    pub(super) minutes: Bits,
    pub(super) seconds: Bits,
}

impl Times {
    /// The first match at or after `time`, if the day has one left.
    pub(super) fn first_from(&self, time: u32) -> Option<u32> {
        let (hour, minute, second) = split(time);
        if self.hours.contains(hour) {
            if self.minutes.contains(minute)
                && let Some(second) = self.seconds.at_least(second).first()
            {
                return Some(join(hour, minute, second));
            }
            if let Some(minute) = self.minutes.at_least(minute + 1).first() {
                return Some(join(hour, minute, self.seconds.first()?));
            }
        }
        Some(join(self.hours.at_least(hour + 1).first()?, self.minutes.first()?, self.seconds.first()?))
    }

    /// The last match at or before `time`, if the day has had one.
    pub(super) fn last_until(&self, time: u32) -> Option<u32> {
        let (hour, minute, second) = split(time);
        if self.hours.contains(hour) {
            if self.minutes.contains(minute)
                && let Some(second) = self.seconds.below(second + 1).last()
            {
                return Some(join(hour, minute, second));
            }
            if let Some(minute) = self.minutes.below(minute).last() {
                return Some(join(hour, minute, self.seconds.last()?));
            }
        }
        Some(join(self.hours.below(hour).last()?, self.minutes.last()?, self.seconds.last()?))
    }

    /// How many matches are earlier than `time`, which may be the end of the day.
    pub(super) fn count_before(&self, time: u32) -> u32 {
        let (hour, minute, second) = split(time);
        let this_minute = if self.minutes.contains(minute) { self.seconds.below(second).len() } else { 0 };
        let this_hour = self.minutes.below(minute).len() * self.seconds.len() + this_minute;
        let whole_hours = self.hours.below(hour).len() * self.minutes.len() * self.seconds.len();
        whole_hours + if self.hours.contains(hour) { this_hour } else { 0 }
    }
}

fn split(time: u32) -> (u32, u32, u32) {
    (time / 3600, time / 60 % 60, time % 60)
}

fn join(hour: u32, minute: u32, second: u32) -> u32 {
    hour * 3600 + minute * 60 + second
}
