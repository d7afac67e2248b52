//! The wheel against a sorted map, with a brute-force check of its invariants after every step.

use std::collections::{BTreeMap, HashMap};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cascade::FITS_IN_CACHE;
use super::geometry::{self, LEVELS, RING};
use super::*;

impl<T> Wheel<T> {
    fn check_invariants(&self) {
        assert!(self.cursor <= self.now);
        let mut filed = 0;
        for level in 0..LEVELS {
            let here = geometry::slot(level, self.cursor);
            for distance in 0..RING {
                let slot = level * RING + (here + distance) % RING;
                let occupied = self.slots.occupancy.distance_from(slot) == Some(0);
                assert_eq!(occupied, self.slots.chunks(slot) > 0);
                if !occupied {
                    continue;
                }
                let start = geometry::slot_start(level, self.cursor) + distance as u64 * geometry::width(level);
                if level == 0 {
                    assert!((self.cursor..=start).contains(&self.next_tick));
                } else {
                    assert!(distance > 0, "the cursor is inside a slot that it did not empty");
                    assert!(self.chores.next <= self.chores.due[level] && self.chores.due[level] <= start);
                    assert!(level == 1 || self.chores.horizon <= start, "level 1 could overtake this slot");
                    let crowded = self.slots.chunks(slot) > chores::AT_ONCE;
                    assert!(!crowded || self.chores.due[level] < start, "a crowded slot would move in one step");
                }
                for (place, index) in self.slots.iter(slot) {
                    assert_eq!(self.entries[index].place, place);
                    assert!(self.entries[index].deadline >= start || start == self.cursor, "filed too late");
                    filed += 1;
                }
            }
        }
        assert!(self.lineup.iter(&self.entries).is_sorted_by_key(|ticket| ticket.tick));
        for ticket in self.lineup.iter(&self.entries) {
            assert!(ticket.tick >= self.cursor, "the cursor passed a ticket");
            assert!(self.entries[ticket.index].deadline >= ticket.tick || ticket.tick == self.cursor, "lined up late");
            filed += 1;
        }
        for (position, node) in self.overflow.nodes.iter().enumerate() {
            assert_eq!(self.entries[node.index].place, Place::in_heap(position));
            assert!(self.overflow.nodes[position.saturating_sub(1) / 2].at <= node.at);
        }
        assert_eq!(self.overflow.first_at, self.overflow.nodes.first().map_or(u64::MAX, |node| node.at));
        assert_eq!(filed + self.overflow.nodes.len(), self.len());
    }
}

#[derive(Clone, Debug)]
enum Op {
    Insert { offset: i128, copies: usize, stride: u64 },
    InsertAndCancel { offset: i128 },
    InsertBeside { rank: usize, copies: usize, stride: u64 },
    CancelNearest { rank: usize, count: usize },
    ShiftNearest { rank: usize, count: usize, by: i128 },
    Cancel { pick: usize, count: usize },
    Reset { pick: usize, offset: i128 },
    Expire { jump: i128, at_most: usize },
    ExpireAtNextWake,
    ExpireBefore { rank: usize, gap: u64, at_most: usize },
    Collect { jump: i128, lag: u64, steps: usize },
    Shrink,
    Clear,
    KeepOneIn(u64),
}

struct Modelled {
    key: Key,
    deadline: u64,
    was_reset: bool,
}

/// The wheel and its model. Values are insertion numbers, and the map is ordered as the wheel promises to be.
#[derive(Default)]
struct Pair {
    wheel: Wheel<u64>,
    model: BTreeMap<(u64, u64), Modelled>,
    sorts_as: HashMap<u64, u64>,
    keys: Vec<Key>,
    now: u64,
}

impl Pair {
    fn at(&self, offset: i128) -> u64 {
        (i128::from(self.now) + offset).clamp(0, u64::MAX.into()) as u64
    }

    fn remember(&mut self, id: u64, timer: Modelled) {
        let tick = timer.deadline.max(self.now);
        self.sorts_as.insert(id, tick);
        self.model.insert((tick, id), timer);
    }

    fn forget(&mut self, id: u64) -> Option<Modelled> {
        self.model.remove(&(self.sorts_as.remove(&id)?, id))
    }

    /// The ticks and ids of the timers in firing order, from `rank` on. Random picks seldom meet the lineup.
    fn by_rank(&self, rank: usize) -> impl Iterator<Item = (u64, u64)> {
        self.model.keys().copied().skip(rank % self.model.len().max(1))
    }

    fn check_fired(&mut self, timer: &Expired<u64>, limit: u64) {
        let tick = self.sorts_as[&timer.value];
        let expected = self.forget(timer.value).expect("it fires once");
        assert_eq!((timer.key, timer.deadline), (expected.key, expected.deadline));
        assert!(tick <= limit, "early");
        for (&(earlier, _), overtaken) in self.model.range(..(tick, timer.value)) {
            assert!(earlier == tick && (overtaken.was_reset || expected.was_reset), "out of order");
            if expected.was_reset {
                break;
            }
        }
    }

    /// As the driver takes timers: up to a limit behind the wheel's time, and stopping after any step.
    #[cfg(feature = "std")]
    fn collect(&mut self, now: u64, lag: u64, steps: usize) {
        self.now = self.now.max(now);
        self.wheel.set_now(now);
        let limit = self.now.saturating_sub(lag);
        for _ in 0..steps {
            match self.wheel.next_due(limit) {
                Due::Timer(key) => {
                    let deadline = self.wheel.due_entry(key).0;
                    let value = self.wheel.cancel_and_trim(key).expect("it is still in the wheel");
                    self.check_fired(&Expired { key, deadline, value }, limit);
                }
                Due::Busy(work) => assert!(work <= 1 + (LEVELS - 1) * chores::AT_ONCE as usize * CHUNK),
                Due::Nothing => {
                    assert!(self.by_rank(0).next().is_none_or(|(tick, _)| tick > limit), "a due timer was left");
                    return assert!(self.wheel.next_work() > limit || limit == u64::MAX, "the driver would spin");
                }
            }
        }
    }

    #[cfg(not(feature = "std"))]
    fn collect(&mut self, now: u64, lag: u64, steps: usize) {
        self.expire(now.saturating_sub(lag), steps);
    }

    fn expire(&mut self, now: u64, at_most: usize) -> usize {
        self.now = self.now.max(now);
        let fired: Vec<_> = self.wheel.expire(now).take(at_most).collect();
        fired.iter().for_each(|timer| self.check_fired(timer, self.now));
        let still_due = self.model.first_key_value().is_some_and(|(&(tick, _), _)| tick <= self.now);
        assert!(fired.len() == at_most || !still_due, "a due timer was left");
        fired.len()
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Insert { offset, copies, stride } => {
                for copy in 0..copies as u64 {
                    let (id, deadline) = (self.keys.len() as u64, self.at(offset).saturating_add(copy % 7 * stride));
                    let key = self.wheel.insert(deadline, id);
                    self.keys.push(key);
                    self.remember(id, Modelled { key, deadline, was_reset: false });
                }
            }
            Op::InsertAndCancel { offset } => {
                let key = self.wheel.insert(self.at(offset), u64::MAX);
                assert_eq!(self.wheel.cancel(key), Some(u64::MAX));
            }
            Op::InsertBeside { rank, copies, stride } => {
                let tick = self.by_rank(rank).next().map_or(self.now, |(tick, _)| tick);
                self.apply(Op::Insert { offset: i128::from(tick) - i128::from(self.now), copies, stride });
            }
            Op::CancelNearest { rank, count } => {
                for (_, id) in self.by_rank(rank).take(count).collect::<Vec<_>>() {
                    assert_eq!(self.wheel.cancel(self.keys[id as usize]), self.forget(id).map(|_| id));
                }
            }
            Op::ShiftNearest { rank, count, by } => {
                for (tick, id) in self.by_rank(rank).take(count).collect::<Vec<_>>() {
                    self.apply(Op::Reset { pick: id as usize, offset: i128::from(tick) - i128::from(self.now) + by });
                }
            }
            Op::Cancel { pick, count } if !self.keys.is_empty() => {
                for id in (pick % self.keys.len()..self.keys.len()).filter(|id| id % 11 != 0).take(count) {
                    assert_eq!(self.wheel.cancel(self.keys[id]), self.forget(id as u64).map(|_| id as u64));
                }
            }
            Op::Reset { pick, offset } if !self.keys.is_empty() => {
                let (id, deadline) = (pick % self.keys.len(), self.at(offset));
                let timer = self.forget(id as u64);
                assert_eq!(self.wheel.reset(self.keys[id], deadline), timer.is_some());
                if let Some(timer) = timer {
                    self.remember(id as u64, Modelled { deadline, was_reset: true, ..timer });
                }
            }
            Op::Cancel { .. } | Op::Reset { .. } => {}
            Op::Expire { jump, at_most } => drop(self.expire(self.at(jump), at_most)),
            Op::ExpireAtNextWake => {
                if let Some(wake) = self.wheel.next_wake() {
                    assert!(self.expire(wake, usize::MAX) > 0 || self.wheel.next_wake() > Some(wake), "no progress");
                }
            }
            Op::ExpireBefore { rank, gap, at_most } => {
                let tick = self.by_rank(rank).next().map_or(0, |(tick, _)| tick);
                self.expire(tick.saturating_sub(gap), at_most);
            }
            Op::Collect { jump, lag, steps } => self.collect(self.at(jump), lag, steps),
            Op::Shrink => self.wheel.shrink_to_fit(),
            Op::Clear => {
                self.wheel.clear();
                self.model.clear();
                self.sorts_as.clear();
            }
            Op::KeepOneIn(n) => {
                self.wheel.retain(|_, _, id| id.is_multiple_of(n));
                (0..self.keys.len() as u64).filter(|id| id % n != 0).for_each(|id| _ = self.forget(id));
            }
        }
    }

    fn compare(&self) {
        self.wheel.check_invariants();
        assert_eq!((self.wheel.len(), self.wheel.now()), (self.model.len(), self.now));
        let first = self.model.first_key_value().map(|(&(tick, _), _)| tick);
        assert_eq!(self.wheel.next_wake().is_some(), first.is_some());
        assert!(self.wheel.next_wake() <= first.map(|tick| tick.max(self.now)));
        #[cfg(feature = "std")]
        self.compare_look_ahead(first);
    }

    #[cfg(feature = "std")]
    fn compare_look_ahead(&self, first: Option<u64>) {
        assert_eq!(self.wheel.earliest(), first);
        assert!(self.wheel.next_work() <= first.unwrap_or(u64::MAX));
        let mut nearest: Vec<_> = self.wheel.nearest().collect();
        assert_eq!(nearest.is_empty(), first.is_none());
        let last = nearest.iter().map(|&(deadline, _)| deadline).max();
        let timers = self.model.values().map(|timer| (timer.deadline, timer.key));
        let mut expected: Vec<_> = timers.filter(|&(deadline, _)| Some(deadline) <= last).collect();
        nearest.sort_unstable_by_key(|(_, key)| key.index);
        expected.sort_unstable_by_key(|(_, key)| key.index);
        assert_eq!(nearest, expected);
    }
}

/// Distances of every magnitude, often right on a power of two, and now and then into the past.
fn offset() -> impl Strategy<Value = i128> {
    prop_oneof![
        4 => -3..600_i128,
        3 => (0..20_u32, any::<u64>()).prop_map(|(bits, random)| i128::from(random) % (1 << bits)),
        2 => (0..44_u32, -1..=1_i128).prop_map(|(bits, near)| (1 << bits) + near),
        1 => (0..=64_u32, -1..=1_i128).prop_map(|(bits, sign)| sign << bits),
    ]
}

fn op() -> impl Strategy<Value = Op> {
    let at_most = prop_oneof![Just(usize::MAX), 0..3_usize];
    prop_oneof![
        8 => offset().prop_map(|offset| Op::Insert { offset, copies: 1, stride: 0 }),
        2 => (offset(), prop_oneof![1..150_usize, 1..2500_usize], 0..80_u64).prop_map(|(offset, copies, stride)| Op::Insert { offset, copies, stride }),
        2 => offset().prop_map(|offset| Op::InsertAndCancel { offset }),
        3 => (any::<usize>(), prop_oneof![Just(1), 1..900_usize]).prop_map(|(pick, count)| Op::Cancel { pick, count }),
        4 => (any::<usize>(), offset()).prop_map(|(pick, offset)| Op::Reset { pick, offset }),
        4 => (offset(), at_most).prop_map(|(jump, at_most)| Op::Expire { jump, at_most }),
        6 => Just(Op::ExpireAtNextWake),
        1 => prop_oneof![Just(Op::Shrink), (1..9_u64).prop_map(Op::KeepOneIn)],
    ]
}

/// Aims at the timers that the wheel has, so that equal deadlines meet across levels, the lineup and the heap.
fn aimed_op() -> impl Strategy<Value = Op> {
    let few = || prop_oneof![4 => 1..4_usize, 2 => 1..70_usize, 1 => 1..1300_usize];
    let rank = || prop_oneof![0..3_usize, any::<usize>()];
    let gap = || prop_oneof![0..3_u64, offset().prop_map(|offset| offset.unsigned_abs() as u64)];
    prop_oneof![
        8 => op(),
        6 => (rank(), few(), gap()).prop_map(|(rank, copies, gap)| Op::InsertBeside { rank, copies, stride: gap / 8 }),
        2 => (rank(), few()).prop_map(|(rank, count)| Op::CancelNearest { rank, count }),
        3 => (rank(), few(), offset()).prop_map(|(rank, count, by)| Op::ShiftNearest { rank, count, by }),
        4 => (0..3_usize, gap(), few()).prop_map(|(rank, gap, at_most)| Op::ExpireBefore { rank, gap, at_most }),
        2 => (offset(), gap(), few()).prop_map(|(jump, lag, steps)| Op::Collect { jump, lag, steps }),
        1 => prop_oneof![3 => Just(Op::Shrink), 1 => Just(Op::Clear)],
    ]
}

fn uptime() -> impl Strategy<Value = u64> {
    let before_a_boundary = (0..=64_u32, 0..70_000_i128).prop_map(|(bits, gap)| ((1 << bits) - 1 - gap).max(0) as u64);
    prop_oneof![Just(0), any::<u64>(), before_a_boundary]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_wheel_behaves_as_a_sorted_map(
        uptime in uptime(),
        paged in any::<bool>(),
        large in prop::bool::weighted(0.15),
        ops in prop::collection::vec(op(), 1..150),
    ) {
        let mut pair = Pair::default();
        if paged {
            pair.wheel.entries = Entries::new(100, 0);
        }
        pair.expire(uptime, usize::MAX);
        pair.apply(Op::Insert { offset: 1 << 18, copies: if large { FITS_IN_CACHE + 500 } else { 0 }, stride: 9999 });
        for op in ops {
            pair.apply(op);
            pair.compare();
        }
        pair.expire(u64::MAX, usize::MAX);
        pair.compare();
    }

    #[test]
    fn timers_that_crowd_around_the_same_deadlines_keep_their_order(
        uptime in uptime(),
        paged in any::<bool>(),
        ops in prop::collection::vec(aimed_op(), 1..150),
    ) {
        let mut pair = Pair::default();
        if paged {
            pair.wheel.entries = Entries::new(10, 0);
        }
        pair.expire(uptime, usize::MAX);
        for op in ops {
            pair.apply(op);
            pair.compare();
        }
        pair.expire(u64::MAX, usize::MAX);
    }

    /// Timers keep arriving for the same few deadlines while those are moved down ahead of time, level by level.
    #[test]
    fn equal_deadlines_keep_their_order_through_every_level(uptime in uptime(), bits in 8..43_u32, copies in 1..1200_usize) {
        let mut pair = Pair::default();
        pair.expire(uptime, usize::MAX);
        let target = i128::from(pair.at(1 << bits));
        for _ in 0..25 {
            pair.apply(Op::Insert { offset: target - i128::from(pair.now), copies, stride: 1 });
            pair.apply(Op::ExpireAtNextWake);
            pair.compare();
        }
        pair.expire(u64::MAX, usize::MAX);
    }
}

#[test]
fn a_crowded_slot_is_moved_down_evenly_before_it_is_due() {
    let mut wheel = Wheel::new();
    (0..100_000).for_each(|value| _ = wheel.insert(70_000, value));
    let mut most_steps = 0;
    for now in 0..70_000 {
        wheel.now = now;
        let steps = iter::repeat_with(|| wheel.step(now)).take_while(|step| matches!(step, Step::Worked(_))).count();
        most_steps = most_steps.max(steps);
    }
    assert!(most_steps <= 4, "{most_steps} steps on one tick");
    assert!(wheel.expire(70_000).map(|timer| timer.value).eq(0..100_000));
}
