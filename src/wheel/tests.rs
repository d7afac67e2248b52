//! The wheel against a sorted map, with a brute-force check of its invariants after every step.

use std::collections::{BTreeMap, HashMap};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::levels::LONGEST_CASCADE;
use super::*;

/// Either kind of wheel, so that one model checks both.
enum Subject {
    Plain(Wheel<u64>),
    #[cfg(feature = "std")]
    Paged(PagedWheel<u64>),
}

/// Evaluates `$body` with the wheel of either kind.
macro_rules! either {
    ($subject:expr, $wheel:ident => $body:expr) => {
        match $subject {
            Subject::Plain($wheel) => $body,
            #[cfg(feature = "std")]
            Subject::Paged($wheel) => $body,
        }
    };
}

#[derive(Clone, Debug)]
enum Op {
    Insert { offset: i128, copies: usize, stride: u64 },
    InsertAndCancel { offset: i128 },
    InsertBeside { rank: usize, copies: usize, stride: u64 },
    CancelNearest { rank: usize, count: usize },
    CancelNewest,
    ShiftNearest { rank: usize, count: usize, by: i128 },
    Cancel { pick: usize, count: usize },
    Reset { pick: usize, offset: i128 },
    Expire { jump: i128, at_most: usize },
    ExpireAtNextWake,
    ExpireBefore { rank: usize, gap: u64, at_most: usize },
    Collect { jump: i128, lag: u64, steps: usize },
    Bounded { jump: i128, budget: usize },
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
struct Pair {
    wheel: Subject,
    model: BTreeMap<(u64, u64), Modelled>,
    sorts_as: HashMap<u64, u64>,
    keys: Vec<Key>,
    now: u64,
}

impl Pair {
    fn new(now: u64, paged: bool) -> Pair {
        let wheel = match paged {
            #[cfg(feature = "std")]
            true => Subject::Paged(PagedWheel::new(0)),
            _ => Subject::Plain(Wheel::starting_at(now)),
        };
        let mut pair = Pair { wheel, model: BTreeMap::new(), sorts_as: HashMap::new(), keys: Vec::new(), now };
        pair.expire(now, usize::MAX);
        pair
    }

    fn insert(&mut self, deadline: u64, id: u64) -> Key {
        either!(&mut self.wheel, wheel => wheel.insert(deadline, id))
    }

    fn cancel(&mut self, key: Key) -> Option<u64> {
        either!(&mut self.wheel, wheel => wheel.cancel(key))
    }

    fn next_wake(&self) -> Option<u64> {
        match &self.wheel {
            Subject::Plain(wheel) => wheel.next_wake(),
            #[cfg(feature = "std")]
            Subject::Paged(wheel) => (wheel.len() > 0).then(|| wheel.next_work().max(self.now)),
        }
    }

    fn has_due(&self, limit: u64) -> bool {
        self.model.first_key_value().is_some_and(|(&(tick, _), _)| tick <= limit)
    }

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

    /// The ticks and ids of the timers in firing order, from `rank` on. Random picks seldom meet the next to fire.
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
    fn collect(&mut self, now: u64, lag: u64, steps: usize) {
        for step in 0..steps {
            match &mut self.wheel {
                Subject::Plain(_) => {
                    self.expire(now.saturating_sub(lag), steps);
                    return;
                }
                #[cfg(feature = "std")]
                Subject::Paged(wheel) => {
                    self.now = self.now.max(now);
                    wheel.set_now(now);
                    let (limit, mut budget) = (self.now.saturating_sub(lag), 1);
                    let timer = if step % 3 == 0 {
                        wheel.take_due(limit, &mut budget)
                    } else {
                        let due = wheel.take_due_if(limit, &mut budget, |_, _| step % 3 == 1);
                        assert!(due.is_none_or(|due| due.is_ok() == (step % 3 == 1)));
                        let cancel = |(key, deadline)| Expired { key, deadline, value: wheel.cancel(key).unwrap() };
                        due.map(|due| due.unwrap_or_else(cancel))
                    };
                    if let Some(timer) = timer {
                        self.check_fired(&timer, limit);
                    } else if budget > 0 {
                        assert!(wheel.next_work() > limit || limit == u64::MAX, "the driver would spin");
                        return assert!(!self.has_due(limit), "a due timer was left");
                    }
                }
            }
        }
    }

    fn expire(&mut self, now: u64, at_most: usize) -> usize {
        self.now = self.now.max(now);
        let fired: Vec<_> = match &mut self.wheel {
            Subject::Plain(wheel) => wheel.expire(now).take(at_most).collect(),
            #[cfg(feature = "std")]
            Subject::Paged(wheel) => {
                wheel.set_now(now);
                std::iter::from_fn(|| wheel.take_due(self.now, &mut { usize::MAX })).take(at_most).collect()
            }
        };
        fired.iter().for_each(|timer| self.check_fired(timer, self.now));
        assert!(fired.len() == at_most || !self.has_due(self.now), "a due timer was left");
        fired.len()
    }

    fn apply(&mut self, op: Op) {
        match op {
            Op::Insert { offset, copies, stride } => {
                for copy in 0..copies as u64 {
                    let (id, deadline) = (self.keys.len() as u64, self.at(offset).saturating_add(copy % 7 * stride));
                    let key = self.insert(deadline, id);
                    self.keys.push(key);
                    self.remember(id, Modelled { key, deadline, was_reset: false });
                }
            }
            Op::InsertAndCancel { offset } => {
                let key = self.insert(self.at(offset), u64::MAX);
                assert_eq!(self.cancel(key), Some(u64::MAX));
            }
            Op::InsertBeside { rank, copies, stride } => {
                let tick = self.by_rank(rank).next().map_or(self.now, |(tick, _)| tick);
                self.apply(Op::Insert { offset: i128::from(tick) - i128::from(self.now), copies, stride });
            }
            Op::CancelNearest { rank, count } => {
                for (_, id) in self.by_rank(rank).take(count).collect::<Vec<_>>() {
                    assert_eq!(self.cancel(self.keys[id as usize]), self.forget(id).map(|_| id));
                }
            }
            Op::CancelNewest => {
                if let Some(id) = self.keys.len().checked_sub(1) {
                    assert_eq!(self.cancel(self.keys[id]), self.forget(id as u64).map(|_| id as u64));
                }
            }
            Op::ShiftNearest { rank, count, by } => {
                for (tick, id) in self.by_rank(rank).take(count).collect::<Vec<_>>() {
                    self.apply(Op::Reset { pick: id as usize, offset: i128::from(tick) - i128::from(self.now) + by });
                }
            }
            Op::Cancel { pick, count } if !self.keys.is_empty() => {
                for id in (pick % self.keys.len()..self.keys.len()).filter(|id| id % 11 != 0).take(count) {
                    assert_eq!(self.cancel(self.keys[id]), self.forget(id as u64).map(|_| id as u64));
                }
            }
            Op::Reset { pick, offset } if !self.keys.is_empty() => {
                let (id, deadline) = (pick % self.keys.len(), self.at(offset));
                let timer = self.forget(id as u64);
                assert_eq!(either!(&mut self.wheel, wheel => wheel.reset(self.keys[id], deadline)), timer.is_some());
                if let Some(timer) = timer {
                    self.remember(id as u64, Modelled { deadline, was_reset: true, ..timer });
                }
            }
            Op::Cancel { .. } | Op::Reset { .. } => {}
            Op::Expire { jump, at_most } => drop(self.expire(self.at(jump), at_most)),
            Op::ExpireAtNextWake => {
                if let Some(wake) = self.next_wake() {
                    assert!(self.expire(wake, usize::MAX) > 0 || self.next_wake() > Some(wake), "no progress");
                }
            }
            Op::ExpireBefore { rank, gap, at_most } => {
                let tick = self.by_rank(rank).next().map_or(0, |(tick, _)| tick);
                self.expire(tick.saturating_sub(gap), at_most);
            }
            Op::Collect { jump, lag, steps } => self.collect(self.at(jump), lag, steps),
            Op::Bounded { .. } | Op::Shrink | Op::Clear | Op::KeepOneIn(_) => self.apply_to_plain_wheel(op),
        }
    }

    fn apply_to_plain_wheel(&mut self, op: Op) {
        let now = if let Op::Bounded { jump, .. } = op { self.at(jump) } else { self.now };
        match (&mut self.wheel, op) {
            (Subject::Plain(wheel), Op::Bounded { budget, .. }) => {
                self.now = self.now.max(now);
                let fired: Vec<_> = wheel.expire_bounded(now, budget).collect();
                assert!(fired.len() <= budget);
                fired.iter().for_each(|timer| self.check_fired(timer, self.now));
            }
            (Subject::Plain(wheel), Op::Shrink) => wheel.shrink_to_fit(),
            (Subject::Plain(wheel), Op::Clear) => {
                wheel.clear();
                self.model.clear();
                self.sorts_as.clear();
            }
            (Subject::Plain(wheel), Op::KeepOneIn(n)) => {
                wheel.retain(|_, _, id| id.is_multiple_of(n));
                (0..self.keys.len() as u64).filter(|id| id % n != 0).for_each(|id| _ = self.forget(id));
            }
            _ => {}
        }
    }

    fn compare(&self) {
        either!(&self.wheel, wheel => wheel.queue.check());
        assert_eq!(either!(&self.wheel, wheel => (wheel.len(), wheel.queue.now())), (self.model.len(), self.now));
        let first = self.model.first_key_value().map(|(&(tick, _), _)| tick);
        assert_eq!(self.next_wake().is_some(), first.is_some());
        assert!(self.next_wake() <= first.map(|tick| tick.max(self.now)));
        #[cfg(feature = "std")]
        self.compare_look_ahead(first);
    }

    #[cfg(feature = "std")]
    fn compare_look_ahead(&self, first: Option<u64>) {
        let next_work = either!(&self.wheel, wheel => wheel.next_work());
        assert!(next_work <= first.unwrap_or(u64::MAX));
        assert!(next_work == first.unwrap_or(u64::MAX) || self.model.len() > queue::FEW);
        let mut nearest: Vec<_> = either!(&self.wheel, wheel => wheel.queue.nearest().flatten().collect());
        assert_eq!(nearest.is_empty(), first.is_none());
        let last = nearest.iter().map(|&(deadline, _)| deadline).max();
        let timers = self.model.values().map(|timer| (timer.deadline, timer.key));
        let mut expected: Vec<_> = timers.filter(|&(deadline, _)| Some(deadline) <= last).collect();
        nearest.sort_unstable_by_key(|(_, key)| key.sequence());
        expected.sort_unstable_by_key(|(_, key)| key.sequence());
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

/// Aims at the timers that the wheel has, so that equal deadlines meet across the levels, the ring, the tree and the
/// heap.
fn aimed_op() -> impl Strategy<Value = Op> {
    let few = || prop_oneof![4 => 1..4_usize, 2 => 1..70_usize, 1 => 1..1300_usize];
    let rank = || prop_oneof![0..3_usize, any::<usize>()];
    let gap = || prop_oneof![0..3_u64, offset().prop_map(|offset| offset.unsigned_abs() as u64)];
    prop_oneof![
        8 => op(),
        6 => (rank(), few(), gap()).prop_map(|(rank, copies, gap)| Op::InsertBeside { rank, copies, stride: gap / 8 }),
        2 => Just(Op::CancelNewest),
        2 => (rank(), few()).prop_map(|(rank, count)| Op::CancelNearest { rank, count }),
        3 => (rank(), few(), offset()).prop_map(|(rank, count, by)| Op::ShiftNearest { rank, count, by }),
        4 => (0..3_usize, gap(), few()).prop_map(|(rank, gap, at_most)| Op::ExpireBefore { rank, gap, at_most }),
        2 => (offset(), gap(), few()).prop_map(|(jump, lag, steps)| Op::Collect { jump, lag, steps }),
        2 => (offset(), few()).prop_map(|(jump, budget)| Op::Bounded { jump, budget }),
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
        let mut pair = Pair::new(uptime, paged);
        pair.apply(Op::Insert { offset: 1 << 18, copies: if large { 9000 } else { 0 }, stride: 9999 });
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
        let mut pair = Pair::new(uptime, paged);
        for op in ops {
            pair.apply(op);
            pair.compare();
        }
        pair.expire(u64::MAX, usize::MAX);
    }

    /// With no bursts, timers stay in the ring and the tree, or pass between those and the levels a few at a time.
    #[test]
    fn a_small_wheel_behaves_as_a_sorted_map(
        uptime in uptime(),
        paged in any::<bool>(),
        most in 1..40_usize,
        ops in prop::collection::vec(aimed_op(), 1..300),
    ) {
        let mut pair = Pair::new(uptime, paged);
        for mut op in ops {
            if let Op::Insert { copies, .. } | Op::InsertBeside { copies, .. } = &mut op {
                *copies = most.min(*copies);
            }
            pair.apply(op);
            pair.compare();
        }
        pair.expire(u64::MAX, usize::MAX);
    }

    /// Timers keep arriving for the same few deadlines while those are moved down ahead of time, level by level.
    #[test]
    fn equal_deadlines_keep_their_order_through_every_level(uptime in uptime(), bits in 8..43_u32, copies in 1..1200_usize, stride in 0..2_u64) {
        let mut pair = Pair::new(uptime, false);
        let target = i128::from(pair.at(1 << bits));
        for _ in 0..25 {
            pair.apply(Op::Insert { offset: target - i128::from(pair.now), copies, stride });
            pair.apply(Op::ExpireAtNextWake);
            pair.compare();
        }
        pair.expire(u64::MAX, usize::MAX);
    }
}

#[test]
fn any_change_is_safe_at_any_point_in_the_firing_of_a_crowded_tick() {
    let changes = [
        Op::CancelNewest,
        Op::CancelNearest { rank: 0, count: 2 },
        Op::ShiftNearest { rank: 0, count: 2, by: 5 },
        Op::Insert { offset: 0, copies: 2, stride: 0 },
        Op::Shrink,
    ];
    for (copies, left) in (40..80).flat_map(|copies| [1, 2, 31, 33].map(|left| (copies, left))) {
        for change in &changes {
            let mut pair = Pair::new(0, false);
            pair.apply(Op::Insert { offset: 10, copies, stride: 0 });
            pair.expire(10, copies - left);
            pair.apply(change.clone());
            pair.compare();
            pair.expire(u64::MAX, usize::MAX);
            pair.compare();
        }
    }
}

/// The most timers that one call moves, in a wheel that holds 100,000 for the ticks from 70,000 on.
fn most_moved(times: impl Iterator<Item = u64>, per_step: bool) -> usize {
    let (mut wheel, mut most) = (Wheel::new(), 0);
    (0..100_000).for_each(|value| _ = wheel.insert(70_000 + value % 3, value));
    for now in times {
        let mut moved = 0;
        wheel.queue.set_now(now);
        let count = |timers| {
            moved = if per_step { timers } else { moved + timers };
            most = most.max(moved);
            true
        };
        assert!(wheel.queue.pop(now, count).is_none());
    }
    assert!(wheel.expire(70_000).map(|timer| timer.value).eq((0..100_000).step_by(3)));
    most
}

#[test]
fn a_crowded_slot_is_moved_down_evenly_before_it_is_due() {
    let most = most_moved(0..70_000, false);
    assert!((1..=1100).contains(&most), "{most} timers on one tick");
}

#[test]
fn no_step_is_long_even_after_time_has_jumped() {
    assert!((1..=1 + LONGEST_CASCADE).contains(&most_moved([69_999].into_iter(), true)));
}

#[test]
fn timers_postponed_from_one_crowded_deadline_are_not_left_for_that_tick() {
    let mut wheel = Wheel::new();
    let keys: Vec<_> = (0..100_000).map(|value| wheel.insert(70_000, value)).collect();
    keys.into_iter().for_each(|key| _ = wheel.reset(key, 1 << 30));
    assert_eq!(wheel.expire(69_999).count(), 0);
    assert_eq!(wheel.expire_bounded(70_000, 1000).count(), 0);
    assert!(wheel.next_wake() > Some(70_000));
}

#[test]
fn the_tree_keeps_its_order_through_more_arrivals_and_time_than_a_rank_can_count() {
    for (ticks_per_insert, reach) in [(0, 1), (1 << 32, 1 << 40)] {
        let (mut tree, mut model) = (tournament::Tournament::new(0), BTreeMap::new());
        let (mut random, mut now) = (fastrand::Rng::with_seed(reach), 0);
        for index in 0..100_000 {
            let tick = now + random.u64(..reach) / 4 * 4;
            model.insert((tick, index), tree.try_insert(now, tick, index).unwrap());
            if model.len() > 100 {
                let cancelled = *model.keys().nth(random.usize(..100)).unwrap();
                tree.remove(model.remove(&cancelled).unwrap());
            }
            let (&(tick, index), &leaf) = model.first_key_value().unwrap();
            assert_eq!((tree.first_tick(), tree.first()), (tick, (leaf, index)));
            now += ticks_per_insert;
            while let Some(first) = model.first_entry().filter(|first| first.key().0 < now) {
                let ((_, index), leaf) = first.remove_entry();
                assert_eq!(tree.first(), (leaf, index));
                tree.remove(leaf);
            }
        }
    }
}

#[cfg(feature = "std")]
#[test]
fn new_timers_fill_the_first_page_to_have_room_and_then_the_lowest() {
    let mut wheel = PagedWheel::new(0);
    let keys: Vec<_> = (0..50 * pages::PAGE).map(|_| wheel.insert(1 << 20, ())).collect();
    let freed = [40, 3, 49, 17].map(|page| keys[page * pages::PAGE + 5]);
    freed.into_iter().for_each(|key| wheel.cancel(key).unwrap());
    assert_eq!([(); 5].map(|()| wheel.insert(1 << 20, ()).index() as usize / pages::PAGE), [40, 3, 17, 49, 50]);
}
