use std::future::poll_fn;
use std::task::Poll;

use tickwheel::ManualClock;
use tickwheel::time::delay_queue::Key;
use tickwheel::time::{DelayQueue, Duration, Instant};

use crate::support::*;

type Queue = DelayQueue<&'static str>;

/// Makes a change to a queue whose consumer waits for an item due in an hour. Then, polling only when woken, returns
/// what the consumer gets next, and after how many milliseconds.
fn next_after(change: impl FnOnce(&mut Queue, Key, Instant)) -> (Option<&'static str>, u64) {
    let (mut bench, probe) = (Bench::new(), Probe::new());
    bench.clock.advance(ms(1000));
    let mut queue = DelayQueue::with_timer(&bench.timer);
    let key = queue.insert("far", ms(3_600_000));
    assert!(queue.poll_expired(&mut probe.context()).is_pending());
    change(&mut queue, key, bench.timer.now().into());
    for waited in 0..100 {
        if probe.wakes() > 0
            && let Poll::Ready(item) = queue.poll_expired(&mut probe.context())
        {
            return (item.map(|item| item.into_inner()), waited);
        }
        bench.jump(1);
    }
    panic!("the consumer was not woken");
}

#[test]
fn the_consumer_is_woken_by_each_change_that_concerns_it() {
    assert_eq!(next_after(|queue, _, _| _ = queue.insert("near", ms(20))), (Some("near"), 20));
    assert_eq!(next_after(|queue, key, _| queue.reset(&key, ms(30))), (Some("far"), 30));
    assert_eq!(next_after(|queue, key, now| queue.reset_at(&key, now - ms(500))), (Some("far"), 0));
    assert_eq!(next_after(|queue, key, _| _ = queue.remove(&key)), (None, 0));
    assert_eq!(next_after(|queue, _, _| queue.clear()), (None, 0));
}

#[test]
fn a_consumer_that_found_it_empty_is_woken_by_an_insert_that_is_due_between_ticks() {
    let (bench, probe) = (Bench::new(), Probe::new());
    bench.clock.advance(Duration::from_micros(1500));
    let mut queue = DelayQueue::with_timer(&bench.timer);
    assert!(matches!(queue.poll_expired(&mut probe.context()), Poll::Ready(None)));
    queue.insert_at((), bench.timer.now().into());
    assert_eq!(probe.wakes(), 1);
    assert!(matches!(queue.poll_expired(&mut probe.context()), Poll::Ready(Some(_))));
}

#[test]
fn items_come_out_on_time_and_in_the_order_that_peek_gives() {
    ManualClock::new().block_on(async |timer| {
        let (mut queue, mut random) = (DelayQueue::with_capacity(2000), fastrand::Rng::with_seed(5));
        let keys: Vec<_> = (0..2000).map(|id| queue.insert(id, ms(random.u64(..40) * 3001))).collect();
        keys.iter().step_by(3).for_each(|key| queue.reset(key, ms(random.u64(..40) * 3001)));
        while let Some(next) = queue.peek() {
            let deadline = queue.deadline(&next);
            let item = poll_fn(|context| queue.poll_expired(context)).await.unwrap();
            assert_eq!((item.key(), keys[*item.get_ref()]), (next, next));
            assert_eq!((item.deadline(), timer.now().into()), (deadline, deadline));
        }
        assert!(queue.is_empty() && queue.capacity() >= 2000);
        queue.compact();
        assert_eq!(queue.capacity(), 0);
    });
}

#[test]
#[should_panic(expected = "invalid key")]
fn a_spent_key_never_finds_another_item() {
    let mut queue = DelayQueue::with_timer(&Bench::new().timer);
    let spent = queue.insert("old", ms(1));
    assert_eq!(queue.remove(&spent).into_inner(), "old");
    queue.insert("new", ms(1));
    assert!(queue.try_remove(&spent).is_none());
    queue.reset(&spent, ms(1));
}

#[cfg(feature = "stream")]
#[test]
fn a_delay_queue_is_a_stream() {
    use futures::StreamExt;

    ManualClock::new().block_on(async |_| {
        let mut queue = DelayQueue::new();
        [30, 10, 20].into_iter().for_each(|delay| _ = queue.insert(delay, ms(delay)));
        assert_eq!(queue.map(|item| item.into_inner()).collect::<Vec<_>>().await, [10, 20, 30]);
    });
}

#[test]
fn peek_names_an_earliest_item_through_any_mix_of_changes() {
    let (bench, probe, mut random) = (Bench::new(), Probe::new(), fastrand::Rng::with_seed(9));
    let (mut queue, mut keys) = (DelayQueue::with_timer(&bench.timer), Vec::new());
    for _ in 0..20_000 {
        let reach = 1 << random.u32(..42);
        let delay = ms(random.u64(..reach));
        match (random.u8(..8), queue.peek()) {
            (0, Some(_)) => queue.reset(&keys[random.usize(..keys.len())], delay),
            (1..3, Some(first)) => keys.retain(|&key| key != first || queue.try_remove(&key).is_none()),
            (3, Some(first)) => {
                bench.clock.advance(ms(random.u64(..3000)));
                if let Poll::Ready(item) = queue.poll_expired(&mut probe.context()) {
                    assert_eq!(item.unwrap().key(), first);
                    keys.retain(|&key| key != first);
                }
            }
            _ if keys.len() < 200 => keys.push(queue.insert((), delay)),
            _ => {}
        }
        assert_eq!(queue.peek().map(|key| queue.deadline(&key)), keys.iter().map(|key| queue.deadline(key)).min());
    }
}

#[test]
fn an_item_can_be_read_and_reset_by_a_key_that_may_be_spent() {
    let (bench, probe) = (Bench::new(), Probe::new());
    let mut queue = DelayQueue::with_timer(&bench.timer);
    let key = queue.insert(1, ms(1000));
    *queue.get_mut(&key).unwrap() += 1;
    assert_eq!((queue.get(&key), queue.contains(&key)), (Some(&2), true));
    assert!(queue.try_reset(&key, ms(5)));
    assert_eq!(queue.deadline(&key).into_std(), bench.timer.now() + ms(5));
    assert!(queue.try_reset_at(&key, bench.timer.now().into()));
    assert!(matches!(queue.poll_expired(&mut probe.context()), Poll::Ready(Some(_))));
    assert_eq!((queue.get(&key), queue.contains(&key)), (None, false));
    assert!(!queue.try_reset(&key, ms(5)) && !queue.try_reset_at(&key, bench.timer.now().into()));
}

#[test]
fn a_loop_that_puts_each_item_back_yields_but_a_backlog_is_always_ready() {
    let (bench, probe) = (Bench::new(), Probe::new());
    let mut queue = DelayQueue::with_timer(&bench.timer);
    (0..1000).for_each(|item| _ = queue.insert(item, Duration::ZERO));
    for _ in 0..3 {
        let mut taken = 0;
        while let Poll::Ready(item) = queue.poll_expired(&mut probe.context()) {
            queue.insert(item.unwrap().into_inner(), Duration::ZERO);
            taken += 1;
            assert!(taken <= 1200, "other tasks would starve");
        }
        assert!(taken >= 1000 && probe.wakes() == 1);
    }
}

#[test]
fn compact_gives_back_a_burst_whichever_items_survive_it() {
    for changes in [0, 1000] {
        let (bench, probe) = (Bench::new(), Probe::new());
        let mut queue = DelayQueue::with_timer(&bench.timer);
        let mut keys = Vec::with_capacity(100_000);
        let kept = allocation_counter::measure(|| {
            keys.extend((0..100_000).map(|item| queue.insert(item, ms(1000))));
            keys.retain(|key| queue.get(key).unwrap() % 10_000 == 9999 || queue.try_remove(key).is_none());
            for change in 0..changes {
                let item = queue.remove(&keys[change % 10]).into_inner();
                keys[change % 10] = queue.insert(item, ms(1000));
            }
            queue.compact();
        });
        assert!(queue.capacity() <= 20 && kept.bytes_current < 40_000, "{} and {kept:?}", queue.capacity());
        bench.clock.advance(ms(1000));
        for key in keys {
            assert_eq!(queue.peek(), Some(key));
            assert!(matches!(queue.poll_expired(&mut probe.context()), Poll::Ready(Some(item)) if item.key() == key));
        }
    }
}
