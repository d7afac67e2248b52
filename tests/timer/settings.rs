use std::error::Error;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::mpsc;
use std::time::Duration;

use tickwheel::runner::Pool;
use tickwheel::{BuildError, Cadence, Driver, ManualClock, Rejected, Task, TaskGuard, TaskId, Timer};

use crate::support::*;

const _: () = {
    const fn shared<T: Send + Sync + 'static>() {}
    const fn sent<T: Send + 'static>() {}
    const fn error<T: Error + Send + Sync + 'static>() {}
    const fn unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
    unwind_safe::<(Timer, TaskGuard, Task)>();
    shared::<(Timer, TaskId, ManualClock)>();
    sent::<(Task, Driver)>();
    error::<Rejected>();
    error::<BuildError>();
};

#[test]
fn a_bad_setting_is_named_with_its_range() {
    let cases = [
        (Timer::builder().tick(Duration::ZERO), "tick is 0ns, but must be from 1µs to 60s"),
        (Timer::builder().tick(ms(60_001)), "tick is 60.001s, but must be from 1µs to 60s"),
        (Timer::builder().tick(Duration::MAX), "tick is 18446744073709551615.999999999s, but must be from 1µs to 60s"),
        (Timer::builder().runner(Pool::new(0)), "the pool's max_threads is 0, but must be from 1 to "),
        (Timer::builder().max_pending(0), "max_pending is 0, but must be from 1 to "),
        (Timer::builder().capacity(1 << 31), "capacity is 2147483648, but must be from 0 to 1073741824"),
        (Timer::builder().name("a\0b"), r#"name is "a\0b", but must be free of NUL characters"#),
    ];
    for (builder, expected) in cases {
        let message = builder.start().unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn threads_carry_the_timers_name() {
    let name_of_running_thread = |builder: tickwheel::Builder| {
        let (send, receive) = mpsc::channel();
        let task = move || send.send(std::thread::current().name().unwrap().to_owned()).unwrap();
        builder.name("idle").capacity(100).start().unwrap().schedule(ms(0), task).unwrap();
        receive.recv_timeout(PATIENCE).unwrap()
    };
    assert_eq!(name_of_running_thread(Timer::builder()), "idle-worker");
    assert_eq!(name_of_running_thread(Timer::builder().runner(tickwheel::runner::Inline)), "idle-driver");
}

/// How many more tasks the timer accepts.
fn room(timer: &Timer) -> usize {
    let ids: Vec<_> = std::iter::from_fn(|| timer.schedule(ms(1000), || ()).ok()).collect();
    ids.into_iter().filter(|&id| timer.cancel(id)).count()
}

#[test]
fn one_task_too_many_is_refused_with_the_reason() {
    let bench = Bench::with(Timer::builder().max_pending(1));
    bench.timer.repeat(ms(1), Cadence::FixedRate(ms(1)), |_| ()).unwrap();
    let refusal = bench.timer.schedule(ms(1), || ()).unwrap_err();
    assert_eq!(refusal, Rejected::Full { max_pending: 1 });
    assert_eq!(refusal.to_string(), "the timer is full: max_pending is 1");
}

#[test]
fn a_task_counts_against_the_limit_until_it_starts_whatever_is_cancelled_meanwhile() {
    let (mut bench, tasks) = Bench::holding_tasks(Timer::builder().max_pending(4));
    let timer = bench.timer.clone();
    let ids = [1, 1, 2].map(|delay| timer.schedule(ms(delay), || ()).unwrap());
    timer.repeat(ms(1), Cadence::FixedRate(ms(1)), |run| run.stop()).unwrap();
    bench.jump(1);
    assert_eq!((timer.cancel(ids[0]), room(&timer)), (false, 0));
    assert_eq!((timer.cancel(ids[2]), room(&timer)), (true, 1));
    tasks.recv().unwrap().run();
    assert_eq!(room(&timer), 2);
    drop(tasks.recv().unwrap());
    assert_eq!(room(&timer), 3);
    tasks.recv().unwrap().run();
    assert_eq!(room(&timer), 4);
}
