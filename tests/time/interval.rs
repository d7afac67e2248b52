use tickwheel::time::{self, Duration, MissedTickBehavior};
use tickwheel::{ManualClock, Timer};

use crate::support::*;

/// When each of five ticks of 10 ms is taken, if the work after the first takes `stall`.
fn ticks_after(stall: u64, behavior: MissedTickBehavior) -> Vec<u128> {
    ManualClock::new().block_on(async |_| {
        let (start, mut interval, mut taken) = (time::now(), time::interval(ms(10)), Vec::new());
        interval.set_missed_tick_behavior(behavior);
        assert_eq!(interval.tick().await, start);
        time::sleep(ms(stall)).await;
        for _ in 0..5 {
            interval.tick().await;
            taken.push((time::now() - start).as_millis());
        }
        taken
    })
}

#[test]
fn missed_ticks_burst_delay_or_are_skipped() {
    assert_eq!(ticks_after(35, MissedTickBehavior::Burst), [35, 35, 35, 40, 50]);
    assert_eq!(ticks_after(35, MissedTickBehavior::Delay), [35, 45, 55, 65, 75]);
    assert_eq!(ticks_after(35, MissedTickBehavior::Skip), [35, 40, 50, 60, 70]);
}

#[test]
fn a_tick_up_to_5_ms_late_was_not_missed() {
    assert_eq!(ticks_after(15, MissedTickBehavior::Delay), [15, 20, 30, 40, 50]);
}

/// When the first `count` ticks are taken on a timer with a 16 ms resolution, whose driver is never late.
fn delayed_ticks_on_a_coarse_timer(period: u64, count: usize) -> Vec<u128> {
    let (mut bench, probe, mut taken) = (Bench::with(Timer::builder().tick(ms(16))), Probe::new(), Vec::new());
    let mut interval = bench.timer.interval(ms(period));
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while taken.len() < count {
        if interval.poll_tick(&mut probe.context()).is_ready() {
            taken.push((bench.timer.now() - bench.start).as_millis());
        } else {
            assert!((0..100).any(|_| (bench.jump(16), probe.wakes() > 0).1));
        }
    }
    taken
}

#[test]
fn a_coarse_timer_makes_delay_neither_drift_nor_burst() {
    assert_eq!(delayed_ticks_on_a_coarse_timer(100, 1002)[1000..], [100_000, 100_112]);
    assert_eq!(delayed_ticks_on_a_coarse_timer(2, 4), [0, 16, 32, 48]);
}

#[test]
fn each_reset_moves_the_next_tick() {
    ManualClock::new().block_on(async |_| {
        let start = time::now();
        let mut interval = time::interval_at(start + ms(100), ms(10));
        interval.reset();
        assert_eq!(interval.tick().await, start + ms(10));
        interval.reset_immediately();
        assert_eq!(interval.tick().await, start + ms(10));
        interval.reset_after(ms(3));
        assert_eq!(interval.tick().await, start + ms(13));
        interval.reset_at(start + ms(50));
        assert!(time::timeout(ms(1), interval.tick()).await.is_err());
        assert_eq!((interval.tick().await, interval.deadline()), (start + ms(50), start + ms(60)));
    });
}

#[test]
#[should_panic(expected = "`period` must be non-zero")]
fn a_zero_period_panics() {
    time::interval(Duration::ZERO);
}

#[cfg(feature = "stream")]
#[test]
fn an_interval_is_a_stream() {
    use futures::StreamExt;

    ManualClock::new().block_on(async |timer| {
        let start = time::now();
        let ticks: Vec<_> = timer.interval(ms(7)).take(3).map(|tick| tick - start).collect().await;
        assert_eq!(ticks, [ms(0), ms(7), ms(14)]);
    });
}
