//! The timers that come out next, in order. Every timer that fires leaves the wheel through here.
//!
//! Moving a slot down costs a chunk for each slot that it lands in, and then a search for each. Unless the slot is
//! crowded, it is cheaper to sort its timers once, straight into the order in which they fire.

use alloc::vec::Vec;

use super::chores::AT_ONCE;
use super::entries::Entries;
use super::geometry::{FAN_OUT, LEVELS};
use super::place::Place;
use super::slots::CHUNK;

/// From this many tickets on, a pass over a counter for each tick is cheaper than comparing them.
const WORTH_COUNTING: usize = 24;

/// The most chunks of a slot of `level` that are lined up at once. Above level 1, ticks are too many to count.
#[inline]
pub(super) fn most_chunks(level: usize) -> u64 {
    match level {
        0 => 1,
        1 => AT_ONCE,
        _ => 4,
    }
}

/// A timer's turn. If its deadline is later than `tick`, it was postponed.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) tick: u64,
    pub(super) index: u32,
    /// Keeps the tickets of one tick in order while they are sorted.
    arrival: u32,
}

impl Ticket {
    #[inline]
    pub(super) fn new(tick: u64, index: u32) -> Ticket {
        Ticket { tick, index, arrival: 0 }
    }
}

#[derive(Default)]
pub(super) struct Lineup {
    /// The last is first in line. A timer that leaves from further back voids its ticket.
    tickets: Vec<Ticket>,
    /// Oldest first. Empty between calls, and kept for its capacity.
    pub(super) arrivals: Vec<Ticket>,
}

impl Lineup {
    #[inline(always)]
    pub(super) fn first(&self) -> Option<Ticket> {
        self.tickets.last().copied()
    }

    /// Where the first ticket is.
    #[inline(always)]
    pub(super) fn front(&self) -> Place {
        Place::in_lineup(self.tickets.len() - 1)
    }

    /// Takes the first ticket, and says where it was.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Place {
        let place = self.front();
        self.tickets.pop();
        place
    }

    /// Puts a timer first in line.
    #[inline(always)]
    pub(super) fn push<T>(&mut self, ticket: Ticket, entries: &mut Entries<T>) {
        entries[ticket.index].place = Place::in_lineup(self.tickets.len());
        self.tickets.push(ticket);
    }

    /// Makes the tickets up to tick `last` the first arrivals, to be sorted again with those that join them.
    #[inline]
    pub(super) fn reopen<T>(&mut self, last: u64, entries: &Entries<T>) {
        while let Some(ticket) = self.tickets.pop_if(|ticket| ticket.tick <= last) {
            self.arrivals.extend(entries.filed_at(ticket.index, Place::in_lineup(self.tickets.len())).map(|_| ticket));
        }
    }

    /// Sorts the arrivals into the front of the line. Their ticks are those of one slot, of this `width`.
    #[inline]
    pub(super) fn admit<T>(&mut self, width: u64, entries: &mut Entries<T>) {
        let behind = self.tickets.len();
        if self.arrivals.is_sorted_by_key(|ticket| ticket.tick) {
            self.tickets.extend(self.arrivals.iter().rev());
        } else if width == FAN_OUT as u64 && self.arrivals.len() >= WORTH_COUNTING {
            self.sort_by_counting();
        } else {
            self.sort_by_comparing();
        }
        self.arrivals.clear();
        for (position, ticket) in (behind..).zip(&self.tickets[behind..]) {
            entries[ticket.index].place = Place::in_lineup(position);
        }
    }

    fn sort_by_counting(&mut self) {
        let mut ends = [0_u32; FAN_OUT];
        self.arrivals.iter().for_each(|ticket| ends[ticket.tick as usize % FAN_OUT] += 1);
        let mut end = self.tickets.len() as u32;
        for count in ends.iter_mut().rev() {
            end += *count;
            *count = end;
        }
        self.tickets.resize(end as usize, Ticket::new(0, 0));
        let tickets = &mut self.tickets[..];
        for &ticket in &self.arrivals {
            let end = &mut ends[ticket.tick as usize % FAN_OUT];
            *end -= 1;
            tickets[*end as usize] = ticket;
        }
    }

    fn sort_by_comparing(&mut self) {
        self.arrivals.iter_mut().zip(0..).for_each(|(ticket, arrival)| ticket.arrival = arrival);
        // The ticks of one slot differ only in their low 32 bits.
        self.arrivals.sort_unstable_by_key(|ticket| ticket.tick << 32 | u64::from(ticket.arrival));
        self.tickets.extend(self.arrivals.iter().rev());
    }

    /// The tickets that are not void, from the first in line.
    #[cfg(any(feature = "std", test))]
    pub(super) fn iter<T>(&self, entries: &Entries<T>) -> impl Iterator<Item = Ticket> {
        let tickets = self.tickets.iter().enumerate().rev();
        tickets.filter_map(|(position, &ticket)| {
            entries.filed_at(ticket.index, Place::in_lineup(position)).map(|_| ticket)
        })
    }

    /// The lineup holds at most one slot of each level, however many `timers` there are.
    pub(super) fn reserve(&mut self, timers: usize) {
        let most = timers.min((0..LEVELS).map(most_chunks).sum::<u64>() as usize * CHUNK);
        self.tickets.reserve_exact(most.saturating_sub(self.tickets.len()));
        self.arrivals.reserve_exact(most);
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.tickets.shrink_to_fit();
        self.arrivals.shrink_to_fit();
    }
}
