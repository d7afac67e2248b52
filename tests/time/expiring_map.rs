use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::pin::pin;
use std::task::Poll;

use tickwheel::time::{Duration, Instant};
use tickwheel::{ExpiringMap, ManualClock};

use crate::support::*;

#[test]
fn an_entry_lives_for_its_own_time_from_its_last_touch() {
    ManualClock::new().block_on(async |timer| {
        let (start, mut map) = (Instant::now(), ExpiringMap::new(ms(100)));
        map.insert("touched".to_owned(), 1);
        map.insert("read".to_owned(), 2);
        map.insert_with_ttl("long".to_owned(), 3, ms(500));
        timer.sleep(ms(60)).await;
        assert_eq!(map.get("read"), Some(&2));
        *map.touch("touched").unwrap() += 10;
        map.touch("long");
        assert_eq!(map.deadline("long"), Some(start + ms(560)));
        for (key, value, at) in [("read", 2, 100), ("touched", 11, 160), ("long", 3, 560)] {
            assert_eq!((map.next_expired().await, start.elapsed()), ((key.to_owned(), value), ms(at)));
        }
    });
}

#[test]
fn an_expired_entry_is_neither_found_nor_revived_and_is_not_lost() {
    let bench = Bench::new();
    let mut map = ExpiringMap::with_timer(ms(100), &bench.timer);
    (1..=3).for_each(|key| _ = map.insert(key, key));
    bench.clock.advance(ms(100) - Duration::from_nanos(1));
    assert_eq!((map.iter().count(), map.pop_expired(), map.timeout()), (3, None, Some(Duration::from_nanos(1))));
    bench.clock.advance(Duration::from_nanos(1));
    assert_eq!((map.get(&1), map.contains_key(&1), map.deadline(&1), map.iter().count()), (None, false, None, 0));
    assert!(map.touch(&1).is_none() && map.get_mut(&1).is_none());
    assert_eq!((map.len(), map.insert(2, 20), map.remove(&3)), (3, Some(2), Some(3)));
    assert_eq!([map.pop_expired(), map.pop_expired()], [Some((1, 1)), None]);
    assert_eq!(map.get(&2), Some(&20));
}

#[test]
fn a_consumer_waits_while_the_map_is_empty_and_is_woken_by_an_insert() {
    let (mut bench, probe) = (Bench::new(), Probe::new());
    let mut map = ExpiringMap::with_timer(ms(10), &bench.timer);
    assert!(probe.poll(&mut pin!(map.next_expired())).is_pending());
    map.insert('a', ());
    assert_eq!(probe.wakes(), 1);
    assert!(map.poll_expired(&mut probe.context()).is_pending());
    bench.jump(10);
    assert_eq!((probe.wakes(), map.poll_expired(&mut probe.context())), (1, Poll::Ready(Some(('a', ())))));
    assert_eq!((map.poll_expired(&mut probe.context()), map.timeout()), (Poll::Ready(None), None));
}

#[test]
fn a_time_to_live_may_be_zero_or_endless() {
    let bench = Bench::new();
    bench.clock.advance(Duration::from_micros(1234));
    let mut map = ExpiringMap::with_timer(Duration::MAX, &bench.timer);
    map.insert("endless", ());
    map.insert_with_ttl("zero", (), Duration::ZERO);
    assert!(map.touch("zero").is_none() && map.touch("endless").is_some());
    assert_eq!(map.pop_expired(), Some(("zero", ())));
    bench.clock.advance(Duration::from_secs(1 << 32));
    assert!(map.pop_expired().is_none() && map.touch("endless").is_some());
}

/// Gives many keys the same hash.
#[derive(Default)]
struct Colliding(u64);

impl Hasher for Colliding {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().map(|&byte| u64::from(byte % 32)).sum();
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[test]
fn it_behaves_as_a_hash_map_with_deadlines_through_any_mix_of_changes() {
    let (bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(3));
    let _current = bench.timer.enter();
    let mut map = ExpiringMap::with_hasher(ms(1), BuildHasherDefault::<Colliding>::default());
    // Each key's value, time to live and deadline.
    let (mut model, mut now) = (HashMap::<u16, (u32, u64, u64)>::new(), 0);
    for value in 0..50_000 {
        let (key, ttl) = (random.u16(..600), random.u64(..3000));
        match random.u16(..1000) {
            0..400 => {
                let replaced = model.insert(key, (value, ttl, now + ttl)).map(|(value, ..)| value);
                assert_eq!(map.insert_with_ttl(key, value, ms(ttl)), replaced);
            }
            400..700 => {
                let live = model.get_mut(&key).filter(|(.., deadline)| *deadline > now);
                let touched = live.map(|(value, ttl, deadline)| (*deadline = now + *ttl, value).1);
                assert_eq!(map.touch(&key), touched);
            }
            700..800 => assert_eq!(map.remove(&key), model.remove(&key).map(|(value, ..)| value)),
            800..950 => {
                bench.clock.advance(ms(ttl / 200));
                now += ttl / 200;
            }
            950..997 => {
                while let Some((key, value)) = map.pop_expired() {
                    assert!(model.remove(&key).is_some_and(|entry| entry.0 == value && entry.2 <= now));
                }
                assert!(model.values().all(|&(.., deadline)| deadline > now));
            }
            997..999 => {
                map.retain(|key, _| key % 4 == 0);
                model.retain(|key, _| key % 4 == 0);
                map.shrink_to_fit();
            }
            _ => (map.clear(), model.clear()).0,
        }
        let live = model.get(&key).filter(|&&(.., deadline)| deadline > now).map(|(value, ..)| value);
        assert_eq!((map.len(), map.get(&key)), (model.len(), live));
    }
}

#[cfg(feature = "stream")]
#[test]
fn it_is_a_stream() {
    use futures::StreamExt;

    ManualClock::new().block_on(async |_| {
        let mut map = ExpiringMap::new(ms(20));
        map.insert('b', 2);
        map.insert_with_ttl('a', 1, ms(10));
        assert_eq!(map.collect::<Vec<_>>().await, [('a', 1), ('b', 2)]);
    });
}

#[cfg(feature = "test-util")]
#[tokio::test(start_paused = true)]
async fn it_follows_tokios_paused_clock_in_a_select_loop() {
    let minutes = |count: u64| Duration::from_secs(60 * count);
    let (start, mut map) = (Instant::now(), ExpiringMap::new(minutes(30)));
    map.insert("idle", ());
    map.insert("busy", ());
    let (mut requests, mut expired) = (tokio::time::interval(minutes(20)), Vec::new());
    while start.elapsed() < minutes(100) {
        tokio::select! {
            _ = requests.tick() => assert!(map.touch("busy").is_some()),
            (key, ()) = map.next_expired() => expired.push((key, start.elapsed())),
        }
    }
    assert_eq!(expired, [("idle", minutes(30))]);
    tokio::time::advance(minutes(30)).await;
    assert_eq!((map.contains_key("busy"), map.pop_expired()), (false, Some(("busy", ()))));
}
