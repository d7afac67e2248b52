//! What the layers above need beyond the public calls: bounded steps, a look ahead, and memory that goes back by itself.

use super::advance::Step;
use super::entries::Entries;
use super::geometry::{self, LEVELS};
use super::lineup::Ticket;
use super::slots::CHUNK;
use super::{Key, Wheel};

/// The outcome of a bounded look for the next due timer.
pub(crate) enum Due {
    /// This timer is due, and still in the wheel.
    Timer(Key),
    /// The wheel did about this many timers' worth of housekeeping instead. Ask again.
    Busy(usize),
    Nothing,
}

/// With at most this many timers, finding the exact next deadline is cheaper than waking for nothing.
const FEW: usize = 32;
const UNPAGED: usize = super::entries::PAGE;

impl<T> Wheel<T> {
    /// A wheel that holds all but its first few thousand timers in pages. It frees those as they empty, except for
    /// room for `kept` timers.
    pub(crate) fn paged(kept: usize) -> Self {
        Wheel { entries: Entries::new(UNPAGED, kept), ..Wheel::new() }
    }

    /// An empty wheel at time `now`. With its cursor left at 0, it would file every timer in one high slot.
    pub(crate) fn starting_at(now: u64) -> Self {
        Wheel { cursor: now, now, ..Wheel::new() }
    }

    /// Moves the wheel's time without taking any timer.
    pub(crate) fn set_now(&mut self, now: u64) {
        self.now = self.now.max(now);
    }

    /// The first timer due by `limit`, which is not after the wheel's time.
    #[inline]
    pub(crate) fn next_due(&mut self, limit: u64) -> Due {
        match self.step(limit) {
            Step::Head(Ticket { tick, index, .. }) => match self.entries.filed_at(index, self.lineup.front()) {
                Some(entry) if entry.deadline <= tick => Due::Timer(Key { sequence: entry.sequence, index }),
                Some(_) => {
                    self.lineup.pop();
                    self.file_postponed(index);
                    Due::Busy(1)
                }
                // Each timer that is taken leaves a void ticket, and has been counted already.
                None => {
                    self.lineup.pop();
                    Due::Busy(0)
                }
            },
            Step::Worked(timers) => Due::Busy(timers),
            Step::Idle => Due::Nothing,
        }
    }

    /// Like [`next_wake`](Self::next_wake), but before the wheel's time if timers are overdue, exact if there are
    /// few, and `u64::MAX` if there are none.
    pub(crate) fn next_work(&self) -> u64 {
        if self.len() <= FEW { self.earliest().unwrap_or(u64::MAX) } else { self.next_event() }
    }

    /// When the wheel needs a call on account of a timer that was just set for `deadline`.
    #[inline]
    pub(crate) fn wake_for(&self, deadline: u64) -> u64 {
        if self.len() <= FEW { deadline } else { deadline.min(self.chores.next) }
    }

    /// The tick of the timer that will come out first. It looks through every slot that starts before then: the first
    /// of each level, and more if their timers were postponed or cancelled.
    pub(crate) fn earliest(&self) -> Option<u64> {
        let mut best = self.overflow.nodes.first().map(|node| node.at);
        for ticket in self.lineup.iter(&self.entries) {
            if best.is_some_and(|best| best <= ticket.tick) {
                break;
            }
            best = best.into_iter().chain([self.entries[ticket.index].deadline.max(ticket.tick)]).min();
        }
        for level in 0..LEVELS {
            for start in self.occupied_slots(level) {
                if best.is_some_and(|best| best <= start) {
                    break;
                }
                let ticks = self.slots.iter(geometry::slot(level, start));
                best = ticks.map(|(_, index)| self.entries[index].deadline.max(start)).chain(best).min();
            }
        }
        best
    }

    /// The deadline and key of every timer up to the end of the slot that the earliest belongs in.
    pub(crate) fn nearest(&self) -> impl Iterator<Item = (u64, Key)> {
        let first = self.earliest().unwrap_or(self.cursor);
        let level = geometry::natural_slot(self.cursor, first) / geometry::RING;
        let last = self.now.max(first | (geometry::width(level) - 1));
        let in_slots = (0..LEVELS).flat_map(move |level| {
            let starts = self.occupied_slots(level).take_while(move |&start| start <= last);
            starts.flat_map(move |start| self.slots.iter(geometry::slot(level, start))).map(|(_, index)| index)
        });
        let in_line = self.lineup.iter(&self.entries).take_while(move |ticket| ticket.tick <= last);
        let timer = |index| (self.entries[index].deadline, Key { sequence: self.entries[index].sequence, index });
        let elsewhere = in_line.map(|ticket| ticket.index).chain(self.overflow.due_by(last));
        in_slots.chain(elsewhere).map(timer).filter(move |&(deadline, _)| deadline <= last)
    }

    /// The starts of the occupied slots of `level`, in order.
    fn occupied_slots(&self, level: usize) -> impl Iterator<Item = u64> {
        core::iter::successors(self.next_occupied(level, self.cursor), move |&start| {
            let next = self.next_occupied(level, start.checked_add(geometry::width(level))?)?;
            let within_ring = next.wrapping_sub(geometry::slot_start(level, self.cursor)) / geometry::width(level);
            (next > start && within_ring < geometry::RING as u64).then_some(next)
        })
    }

    /// The deadline and value of the timer that [`next_due`](Self::next_due) has just named.
    #[inline]
    pub(crate) fn due_entry(&self, key: Key) -> (u64, &T) {
        let entry = &self.entries[key.index];
        (entry.deadline, &entry.value)
    }

    /// The sequence numbers of the keys made so far are below this, and later ones are not.
    pub(crate) fn watermark(&self) -> u64 {
        self.sequences.watermark()
    }

    /// Cancels a timer of a paged wheel, and frees a bounded share of what a burst has left.
    #[inline(always)]
    pub(crate) fn cancel_and_trim(&mut self, key: Key) -> Option<T> {
        let value = self.cancel(key)?;
        if self.entries.emptied_a_page(key.index) {
            self.trim();
        }
        Some(value)
    }

    /// Runs once for each page that empties, so its share must outweigh the chunks of a page's timers.
    #[inline(never)]
    fn trim(&mut self) {
        const SHARE: usize = 512;
        let excess = self.slots.spare_chunks().saturating_sub(SHARE + self.capacity() / CHUNK);
        if excess > 0 {
            self.slots.settle();
            self.slots.shrink_by(excess.min(SHARE), |index, place| self.entries[index].place = place);
        }
        if self.overflow.nodes.capacity() > 2 * self.overflow.nodes.len() + self.capacity() {
            self.overflow.nodes.shrink_to_fit();
        }
    }
}
