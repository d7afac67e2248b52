use tickwheel::ManualClock;
use tickwheel::time::{self, Duration, Instant};

use crate::support::*;

#[test]
fn now_and_elapsed_follow_a_manual_clock() {
    let clock = ManualClock::new();
    clock.block_on(async |_| {
        let start = Instant::now();
        time::sleep(ms(60_000)).await;
        assert_eq!((start.elapsed(), Instant::now().into_std()), (ms(60_000), clock.now()));
        assert_eq!((start + ms(60_001)).elapsed(), Duration::ZERO);
    });
}

#[test]
fn differences_saturate_and_checked_arithmetic_says_when_it_cannot() {
    let early = Instant::now();
    let mut late = early + ms(10);
    late += ms(5);
    late -= ms(3);
    assert_eq!((late - early, late.duration_since(early), late - ms(12)), (ms(12), ms(12), early));
    assert_eq!([early - late, early.duration_since(late), early.saturating_duration_since(late)], [Duration::ZERO; 3]);
    assert_eq!((late.checked_duration_since(early), early.checked_duration_since(late)), (Some(ms(12)), None));
    assert_eq!((early.checked_add(ms(12)), late.checked_sub(ms(12))), (Some(late), Some(early)));
    assert_eq!((early.checked_add(Duration::MAX), early.checked_sub(Duration::MAX)), (None, None));
}

#[test]
fn a_timers_methods_take_either_kind() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let (std, ours) = (bench.start + ms(5), Instant::from_std(bench.start + ms(5)));
    assert_eq!([bench.timer.sleep_until(std).deadline(), bench.timer.sleep_until(ours).deadline()], [ours; 2]);
    assert_eq!(bench.timer.interval_at(std, ms(1)).deadline(), bench.timer.interval_at(ours, ms(1)).deadline());
    bench.timer.schedule(std, log.task("std")).unwrap();
    bench.timer.schedule(ours, log.task("ours")).unwrap();
    bench.jump(4);
    assert!(log.take().is_empty());
    bench.jump(1);
    assert_eq!(log.take(), ["std", "ours"]);
}
