//! `InstantWheel`, on times that the tests make up.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tickwheel::InstantWheel;

const MS: Duration = Duration::from_millis(1);

fn fired<T>(wheel: &mut InstantWheel<T>, now: Instant) -> Vec<T> {
    wheel.expire(now).map(|timer| timer.value).collect()
}

#[test]
fn a_loop_that_waits_as_it_is_told_is_never_early_and_less_than_a_tick_late() {
    for (timers, tick) in [(5, MS), (5000, MS), (5000, Duration::from_nanos(1)), (500, Duration::from_micros(7777))] {
        let (mut now, mut random) = (Instant::now(), fastrand::Rng::with_seed(timers));
        let mut wheel = InstantWheel::starting_at(now, tick);
        let mut delay = || Duration::from_nanos(random.u64(1..1 << 36) >> random.u32(..20));
        let keys: Vec<_> = (0..timers).map(|_| wheel.insert(now + delay(), ())).collect();
        keys.iter().step_by(3).for_each(|&key| assert!(wheel.reset(key, now + delay())));
        let mut count = 0;
        while let Some(timeout) = wheel.timeout(now) {
            assert!(!timeout.is_zero(), "the loop would spin");
            now += timeout;
            for timer in wheel.expire(now) {
                assert!(timer.deadline <= now && now - timer.deadline < tick);
                count += 1;
            }
        }
        assert_eq!(count, timers);
    }
}

#[test]
fn a_deadline_late_in_a_tick_does_not_come_out_earlier_in_that_tick() {
    let start = Instant::now();
    let mut wheel = InstantWheel::starting_at(start, 10 * MS);
    let key = wheel.insert(start + 19 * MS, ());
    assert!(wheel.pop_expired(start + 18 * MS).is_none());
    assert_eq!((wheel.deadline(key), wheel.next_wake()), (Some(start + 19 * MS), Some(start + 20 * MS)));
    assert_eq!(
        wheel.pop_expired(start + 20 * MS).map(|timer| (timer.key, timer.deadline)),
        Some((key, start + 19 * MS))
    );
}

#[test]
fn a_deadline_that_has_passed_is_due_at_once_even_before_the_wheel_began() {
    let start = Instant::now() + 1000 * MS;
    let (mut wheel, now) = (InstantWheel::starting_at(start, 10 * MS), start + 15 * MS);
    assert!(wheel.pop_expired(now).is_none());
    wheel.insert(now, "now");
    let before = wheel.insert(start - 500 * MS, "before");
    assert_eq!((wheel.timeout(now), wheel.deadline(before)), (Some(Duration::ZERO), Some(start - 500 * MS)));
    assert_eq!(fired(&mut wheel, start), ["now", "before"]);
}

#[test]
fn a_delay_counts_from_the_clock_and_not_from_the_loops_last_turn() {
    let Some(long_ago) = Instant::now().checked_sub(1000 * MS) else { return };
    let (mut wheel, before) = (InstantWheel::starting_at(long_ago, MS), Instant::now());
    let key = wheel.insert_after(100 * MS, ());
    assert!(wheel.deadline(key).unwrap() >= before + 100 * MS);
    assert!(wheel.reset_after(key, 200 * MS) && wheel.deadline(key).unwrap() >= before + 200 * MS);
}

#[test]
fn an_endless_delay_never_comes() {
    let mut wheel = InstantWheel::new();
    wheel.insert_after(Duration::MAX, ());
    let century = Duration::from_secs(100 * 365 * 86_400);
    assert!(wheel.timeout(Instant::now()) > Some(century) && wheel.pop_expired(Instant::now() + century).is_none());
}

#[test]
fn a_budget_leaves_the_rest_for_a_turn_that_follows_at_once() {
    let start = Instant::now();
    let mut wheel = InstantWheel::starting_at(start, MS);
    (0..5).for_each(|value| _ = wheel.insert(start + MS, value));
    assert_eq!(wheel.expire_bounded(start + MS, 3).count(), 3);
    assert_eq!(wheel.timeout(start + MS), Some(Duration::ZERO));
    assert_eq!(fired(&mut wheel, start + MS), [3, 4]);
}

#[test]
fn values_need_not_be_send_and_can_be_read_changed_and_filtered() {
    let (start, mut wheel) = (Instant::now(), InstantWheel::new());
    let keys = [1, 2, 3].map(|number| wheel.insert(start + number * MS, Rc::new(number)));
    *wheel.get_mut(keys[0]).unwrap() = Rc::new(10);
    wheel.retain(|_, deadline, _| deadline != start + 2 * MS);
    assert_eq!(wheel.cancel(keys[2]), Some(Rc::new(3)));
    assert_eq!(Vec::from_iter(wheel.iter()), [(keys[0], start + MS, &Rc::new(10))]);
    wheel.clear();
    assert!(!wheel.contains(keys[0]) && !wheel.reset(keys[0], start) && wheel.timeout(start).is_none());
}

#[test]
#[should_panic(expected = "a tick must be longer than zero")]
fn a_tick_of_zero_is_refused() {
    InstantWheel::<()>::with_tick(Duration::ZERO);
}
