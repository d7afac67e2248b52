use tickwheel::ManualClock;
use tickwheel::time::{self, Duration, MissedTickBehavior};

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
