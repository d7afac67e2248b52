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
