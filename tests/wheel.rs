//! `Wheel` through its public calls. Randomised runs against a model are in `src/wheel/tests.rs`.

use tickwheel::{Key, Wheel};

fn fired<T>(wheel: &mut Wheel<T>, now: u64) -> Vec<T> {
    wheel.expire(now).map(|timer| timer.value).collect()
}

#[test]
fn a_timer_crosses_the_boundary_of_each_level_and_of_the_span_beside_one_never_due() {
    for bits in 7..=48 {
        let start = (1 << bits) - 100;
        let mut wheel = Wheel::new();
        wheel.insert(u64::MAX, "never");
        assert!(fired(&mut wheel, start).is_empty());
        wheel.insert(start + 333, "soon");
        assert!((start..start + 333).all(|now| fired(&mut wheel, now).is_empty()));
        assert_eq!(fired(&mut wheel, start + 333), ["soon"]);
    }
}

#[test]
fn every_delay_from_every_uptime_fires_once_and_exactly_on_time() {
    for start in (0..64).map(|k| 1_u64 << k) {
        let mut wheel = Wheel::starting_at(start);
        let delays = (0..64).flat_map(|j| [(1 << j) - 1, 1 << j, (1 << j) + 1]);
        let mut deadlines: Vec<_> = delays.map(|delay| start.saturating_add(delay)).chain([u64::MAX]).collect();
        deadlines.iter().for_each(|&deadline| _ = wheel.insert(deadline, deadline));

        let mut seen = Vec::new();
        while let Some(now) = wheel.next_wake() {
            seen.extend(wheel.expire(now).inspect(|timer| assert_eq!(timer.deadline, now)).map(|timer| timer.value));
        }
        deadlines.sort();
        assert_eq!(seen, deadlines);
    }
}

#[test]
fn one_jump_yields_every_level_in_order() {
    let mut wheel = Wheel::new();
    [5000, 5, 70].into_iter().for_each(|deadline| _ = wheel.insert(deadline, deadline));
    assert_eq!(fired(&mut wheel, 10_000), [5, 70, 5000]);
}

#[test]
fn a_timer_postponed_to_the_first_tick_of_the_next_slot_waits_for_it() {
    let mut wheel = Wheel::new();
    let keys: Vec<_> = (300..400).rev().map(|deadline| wheel.insert(deadline, deadline)).collect();
    wheel.reset(keys[0], 512);
    assert_eq!(fired(&mut wheel, 511), Vec::from_iter(300..399));
    assert_eq!(fired(&mut wheel, 512), [399]);
}

#[test]
fn equal_deadlines_on_the_last_tick_of_a_slot_keep_their_order() {
    let (start, deadline) = (1 << 20, (1 << 20) + 511);
    let mut wheel = Wheel::new();
    wheel.insert(deadline, "older");
    assert!(fired(&mut wheel, start).is_empty());
    wheel.insert(deadline, "younger");
    assert_eq!(fired(&mut wheel, deadline), ["older", "younger"]);
}

#[test]
fn a_past_deadline_comes_out_on_the_next_call() {
    for ago in [1, 3, 256] {
        let mut wheel = Wheel::starting_at(1000);
        wheel.insert(1000 - ago, ());
        assert_eq!(wheel.next_wake(), Some(1000));
        assert_eq!(wheel.pop_expired(1000).map(|timer| timer.deadline), Some(1000 - ago));
    }
}

#[test]
fn a_past_deadline_sorts_as_the_time_when_it_was_set() {
    let mut wheel = Wheel::new();
    [5, 70_000, 100_000, 100_001].into_iter().for_each(|deadline| _ = wheel.insert(deadline, deadline));
    assert_eq!(wheel.pop_expired(100_000).unwrap().value, 5);
    wheel.insert(3, 3);
    assert_eq!(fired(&mut wheel, 200_000), [70_000, 100_000, 3, 100_001]);
}

#[test]
fn a_spent_or_foreign_key_finds_nothing() {
    let (mut wheel, mut other) = (Wheel::new(), Wheel::new());
    let (a, foreign) = (wheel.insert(1, "a"), other.insert(1, "foreign"));
    assert_eq!(wheel.cancel(foreign), None);
    assert_eq!(fired(&mut wheel, 1), ["a"]);
    wheel.insert(2, "b");
    for key in [a, foreign] {
        assert_eq!((wheel.cancel(key), wheel.reset(key, 9), wheel.contains(key)), (None, false, false));
        assert_eq!((wheel.get(key), wheel.deadline(key)), (None, None));
    }
    assert_eq!(fired(&mut wheel, 2), ["b"]);
    assert!(size_of::<Key>() <= 16);
}

#[test]
fn a_due_timer_that_was_not_taken_can_be_cancelled_or_reset() {
    let mut wheel = Wheel::new();
    let keys = ["first", "cancelled", "reset"].map(|name| wheel.insert(10, name));
    assert_eq!(wheel.expire(10).next().unwrap().value, "first");
    assert_eq!(wheel.cancel(keys[1]), Some("cancelled"));
    assert!(wheel.reset(keys[2], 20));
    assert!(fired(&mut wheel, 19).is_empty());
    assert_eq!(fired(&mut wheel, 20), ["reset"]);
}

#[test]
fn resetting_a_never_due_timer_brings_the_wake_forward() {
    let mut wheel = Wheel::new();
    let key = wheel.insert(u64::MAX, ());
    wheel.reset(key, 50);
    assert!(wheel.next_wake().unwrap() <= 50);
    wheel.cancel(key);
    assert_eq!(wheel.next_wake(), None);
}

#[test]
fn time_does_not_go_back() {
    let mut wheel = Wheel::starting_at(100);
    wheel.insert(100, "due");
    assert_eq!((fired(&mut wheel, 3), wheel.now()), (vec!["due"], 100));
}

#[test]
fn timers_can_be_read_changed_and_filtered_in_place() {
    let mut wheel = Wheel::with_capacity(4);
    let keys = [1, 2, 3, 1 << 50].map(|deadline| wheel.insert(deadline, deadline));
    *wheel.get_mut(keys[0]).unwrap() = 10;
    wheel.retain(|_, deadline, _| deadline != 2);
    wheel.shrink_to_fit();
    let left: Vec<_> = wheel.iter().map(|(key, deadline, &value)| (key, deadline, value)).collect();
    assert_eq!(left, [(keys[0], 1, 10), (keys[2], 3, 3), (keys[3], 1 << 50, 1 << 50)]);

    wheel.clear();
    wheel.insert(1, 7);
    assert!(keys.iter().all(|&key| !wheel.contains(key)));
    assert_eq!(fired(&mut wheel, u64::MAX), [7]);
}

#[test]
fn keys_find_their_timers_after_each_shrink_has_moved_them() {
    let mut wheel = Wheel::new();
    let all: Vec<_> = (0..10_000).map(|value| (wheel.insert(value * value, value), value)).collect();
    for one_in in [10, 100, 1000] {
        wheel.retain(|_, _, value| *value % one_in == one_in - 1);
        wheel.shrink_to_fit();
        assert_eq!(wheel.capacity() as u64, 10_000 / one_in);
        for &(key, value) in &all {
            assert_eq!(wheel.get(key), (value % one_in == one_in - 1).then_some(&value));
        }
    }
    assert_eq!((wheel.cancel(all[999].0), wheel.reset(all[9999].0, 1)), (Some(999), true));
    assert_eq!(wheel.pop_expired(1).map(|timer| timer.key), Some(all[9999].0));
}

#[test]
fn a_budget_spreads_the_work_after_a_jump_over_many_calls() {
    let mut wheel = Wheel::new();
    (0..100_000).for_each(|value| _ = wheel.insert(70_000 + value % 100, value));
    let (mut calls, mut values) = (0, Vec::new());
    while wheel.next_wake().is_some() {
        let taken = wheel.expire_bounded(1 << 20, 1000).map(|timer| values.push(timer.value)).count();
        calls += 1;
        // The first calls only move timers down, and there is no waiting for the next.
        assert!(taken <= if calls < 50 { 0 } else { 1000 } && calls < 1000);
        assert!(wheel.next_wake().is_none_or(|wake| wake == 1 << 20));
    }
    assert!(values.len() == 100_000 && values.is_sorted_by_key(|value| (value % 100, *value)));
}

#[test]
fn prefetching_any_keys_changes_nothing() {
    let (mut wheel, mut other) = (Wheel::new(), Wheel::new());
    let keys = [wheel.insert(1, "live"), wheel.insert(1, "spent"), [(); 9].map(|()| other.insert(1, ()))[8]];
    wheel.cancel(keys[1]);
    wheel.prefetch(keys);
    assert_eq!(fired(&mut wheel, 1), ["live"]);
}

#[test]
#[should_panic(expected = "cannot reserve room for 2^30 timers")]
fn room_for_too_many_timers_is_refused_before_it_is_allocated() {
    Wheel::<u64>::with_capacity(1 << 30);
}
