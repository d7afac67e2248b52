//! What the crate allocates, counted on the test's own thread.

mod support;

use std::collections::VecDeque;
use std::future::pending;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use allocation_counter::measure;
use support::{Bench, ms};
use tickwheel::Wheel;

const KIB: i64 = 1024;
const MIB: i64 = 1024 * KIB;

#[test]
fn an_empty_wheel_allocates_nothing() {
    assert_eq!(measure(|| drop(Wheel::<u64>::new())).count_total, 0);
    assert!(size_of::<Wheel<u64>>() <= 1600);
}

#[test]
fn a_timer_with_a_word_for_its_value_takes_few_bytes_in_a_presized_wheel() {
    for (timers, ticks, most) in [(1500, 1500, 48), (1500, 60_000, 68), (100_000, 60_000, 38), (1_000_000, 60_000, 37)]
    {
        let (mut wheel, mut random) = (Wheel::new(), fastrand::Rng::with_seed(1));
        let used = measure(|| {
            wheel.reserve(timers as usize);
            (0..timers).for_each(|id| _ = wheel.insert(random.u64(1..ticks), id));
        });
        println!("{timers} timers over {ticks} ticks: {:.1} bytes each", used.bytes_current as f64 / timers as f64);
        assert!(used.bytes_current as u64 <= most * timers);
    }
}

#[test]
fn reserving_before_each_small_batch_does_not_copy_the_wheel_each_time() {
    let mut wheel = Wheel::new();
    let used = measure(|| {
        for _ in 0..2000 {
            wheel.reserve(64);
            (0..64_u64).for_each(|id| _ = wheel.insert(5000, id));
        }
    });
    assert!(used.bytes_total < 4 * used.bytes_current as u64, "{used:?}");
}

#[test]
fn ten_million_cancelled_timers_leave_nothing_behind_in_any_level_or_the_heap() {
    for reach in [1 << 8, 1 << 16, 1 << 24, 1 << 32, 1 << 40, u64::MAX] {
        let (mut wheel, mut random) = (Wheel::new(), fastrand::Rng::with_seed(reach));
        let mut live: Vec<_> = (0..100).map(|_| wheel.insert(reach - 1, 0)).collect();
        let grown = measure(|| {
            for id in 0..10_000_000_u64 {
                let replaced =
                    std::mem::replace(&mut live[random.usize(..100)], wheel.insert(random.u64(1..reach), id));
                assert!(wheel.cancel(replaced).is_some());
            }
        });
        assert!(grown.bytes_max < 128 * 1024, "{} bytes within {reach} ticks", grown.bytes_max);
    }
}

#[test]
fn survivors_scattered_among_cancelled_timers_do_not_pin_their_memory() {
    let mut wheel = Wheel::new();
    let mut doomed = VecDeque::with_capacity(128);
    let used = measure(|| {
        for id in 0..3_200_000_u64 {
            let key = wheel.insert(1 << 20, id);
            doomed.extend((id % 32 != 0).then_some(key));
            if doomed.len() > 100 {
                wheel.cancel(doomed.pop_front().unwrap());
            }
        }
    });
    assert!(used.bytes_current < 60 * wheel.len() as i64, "{} bytes", used.bytes_current);
    assert!(wheel.expire(1 << 20).map(|timer| timer.value).is_sorted());
}

#[test]
fn a_burst_gives_its_memory_back_although_older_and_younger_tasks_remain() {
    for (drain, delay) in [("fire", ms(10)), ("cancel", ms(10)), ("shuffle", ms(10)), ("cancel", Duration::MAX)] {
        let mut bench = Bench::new();
        let long_lived = |bench: &Bench| bench.timer.schedule(ms(3_600_000), || ()).unwrap();
        let mut survivors: Vec<_> = (0..10).map(|_| long_lived(&bench)).collect();
        let used = measure(|| {
            let mut burst: Vec<_> = (0..1_000_000)
                .map(|id| bench.timer.schedule(delay.saturating_add(ms(id / 100)), || ()).unwrap())
                .collect();
            survivors.push(long_lived(&bench));
            match drain {
                "fire" => return bench.run_for(20_000),
                "shuffle" => fastrand::Rng::with_seed(1).shuffle(&mut burst),
                _ => {}
            }
            assert!(burst.into_iter().all(|id| bench.timer.cancel(id)));
        });
        assert!(used.bytes_max as i64 > 70 * MIB && used.bytes_current < 2 * MIB, "{drain}: {used:?}");
        assert!(survivors.into_iter().all(|id| bench.timer.cancel(id)));
    }
}

#[test]
fn arming_and_dropping_a_timeout_or_a_small_task_allocates_nothing() {
    let bench = Bench::new();
    let arm_and_drop = || {
        for id in 0..10_000_u64 {
            let timeout = pin!(bench.timer.timeout(ms(30_000), pending::<()>()));
            assert!(timeout.poll(&mut Context::from_waker(Waker::noop())).is_pending());
            let captured = (id, id);
            assert!(bench.timer.cancel(bench.timer.schedule(ms(30_000), move || panic!("{captured:?}")).unwrap()));
        }
    };
    arm_and_drop();
    assert_eq!(measure(arm_and_drop).count_total, 0);
}

#[test]
fn a_timeout_around_a_ready_future_never_touches_a_shard() {
    // A shard's first entry would have to allocate.
    let bench = Bench::new();
    let used = measure(|| {
        let timeout = pin!(bench.timer.timeout(ms(30_000), async { 7 }));
        assert_eq!(timeout.poll(&mut Context::from_waker(Waker::noop())), Ok(7).into());
    });
    assert_eq!(used.count_total, 0);
}

#[cfg(feature = "hyper")]
#[test]
fn hyper_resets_a_sleep_without_allocating() {
    use hyper::rt::Timer;

    let bench = Bench::new();
    let mut sleep = Timer::sleep(&bench.timer, ms(10));
    assert_eq!(measure(|| Timer::reset(&bench.timer, &mut sleep, Timer::now(&bench.timer))).count_total, 0);
    assert!(sleep.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

#[test]
fn a_timer_with_a_capacity_neither_allocates_nor_frees_within_it() {
    let bench = Bench::with(tickwheel::Timer::builder().capacity(100_000));
    let mut ids = Vec::with_capacity(100_000);
    let used = measure(|| {
        for _ in 0..2 {
            ids.extend((0..100_000).map(|_| bench.timer.schedule(ms(30_000), || ()).unwrap()));
            assert!(ids.drain(..).all(|id| bench.timer.cancel(id)));
        }
    });
    assert_eq!(used.count_total, 0);
}

#[test]
fn long_lived_tasks_from_a_burst_pin_only_their_own_pages_and_new_tasks_pin_no_more() {
    let (mut bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(1));
    let used = measure(|| {
        for id in 0..1_000_000 {
            bench.timer.schedule(if id % 1000 == 0 { ms(60_000) } else { ms(10) }, || ()).unwrap();
        }
        let survivors = measure(|| _ = bench.jump(10));
        assert!(survivors.bytes_current < -60 * MIB, "{survivors:?}");
        // Ordinary traffic goes on while the survivors end.
        for _ in 0..700 {
            (0..100).for_each(|_| _ = bench.timer.schedule(ms(random.u64(..3000)), || ()).unwrap());
            bench.jump(100);
        }
    });
    assert!(bench.timer.pending() > 1000 && used.bytes_current < 2 * MIB, "{used:?}");
}

#[test]
fn a_burst_that_another_thread_cancels_gives_its_memory_back() {
    let mut bench = Bench::new();
    let mut ids = Vec::new();
    // Only this thread's allocations are counted, so it does the cancelling, and others the scheduling.
    for _ in 0..2 {
        let schedule = || (0..500_000).map(|_| bench.timer.schedule(ms(60_000), || ()).unwrap()).collect::<Vec<_>>();
        ids.extend(std::thread::scope(|scope| scope.spawn(schedule).join().unwrap()));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    let used = measure(|| {
        assert!(ids.iter().all(|&id| bench.timer.cancel(id)));
        bench.jump(0);
    });
    assert!(used.bytes_current < -85 * 1_000_000, "{used:?}");
}
