//! The global timer. Each test needs a process in which it is unused, so each runs again in one of its own.

#![cfg(target_os = "linux")]

mod support;

use std::process::Command;
use std::sync::mpsc;
use std::{env, panic, thread};

use futures::executor::block_on;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process, setrlimit, waitpid};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use support::*;
use tickwheel::{ManualClock, Timer, time};

fn in_own_process(test: fn()) {
    if env::var_os("TICKWHEEL_OWN_PROCESS").is_some() {
        return test();
    }
    let name = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    let output =
        command.args(["--exact", &name, "--test-threads=2"]).env("TICKWHEEL_OWN_PROCESS", "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
}

fn from_a_task<T: Send + 'static>(task: fn() -> T) -> T {
    let (send, receive) = mpsc::channel();
    Timer::global().schedule(ms(1), move || send.send(task()).unwrap()).unwrap();
    receive.recv_timeout(PATIENCE).unwrap()
}

#[test]
fn a_timer_made_global_serves_the_free_functions_and_cannot_be_shut_down() {
    in_own_process(|| {
        let (mut bench, probe) = (Bench::new(), Probe::new());
        bench.timer.make_global().unwrap();
        let (start, mut sleep) = (time::Instant::now(), time::sleep(ms(60_000)));
        assert!(probe.poll(&mut sleep).is_pending());
        Timer::global().schedule(ms(70_000), || ()).unwrap();
        bench.jump(60_000);
        assert!(probe.wakes() == 1 && probe.poll(&mut sleep).is_ready() && start.elapsed() == ms(60_000));
        assert_eq!((bench.timer.shutdown(), bench.timer.shutdown_now().len(), bench.timer.pending()), (0, 0, 1));
    });
}

#[test]
fn make_global_is_refused_after_first_use_and_leaves_that_timer_ordinary() {
    in_own_process(|| {
        block_on(time::sleep(ms(1)));
        let timer = Timer::builder().clock(ManualClock::new()).start().unwrap();
        assert!(timer.make_global().unwrap_err().to_string().contains("already in use"));
        timer.schedule(ms(1), || ()).unwrap();
        assert_eq!(timer.shutdown(), 1);
    });
}

/// Says whether `body` ran to its end in a child process.
fn in_a_fork(body: impl FnOnce()) -> bool {
    let fork::Fork::Parent(child) = fork::fork().unwrap() else {
        std::process::exit(panic::catch_unwind(panic::AssertUnwindSafe(body)).is_err().into());
    };
    let child = Pid::from_raw(child).unwrap();
    let hung = on_drop(|| _ = thread::panicking().then(|| kill_process(child, Signal::KILL)));
    let mut status = None;
    eventually(|| {
        status = waitpid(Some(child), WaitOptions::NOHANG).unwrap();
        status.is_some()
    });
    drop(hung);
    status.unwrap().1.exit_status() == Some(0)
}

#[test]
fn sleeps_and_tasks_work_in_the_child_of_a_fork_and_in_its_child() {
    in_own_process(|| {
        // Once this has run, the timer's threads are past their start-up, in which std takes locks of its own.
        from_a_task(|| ());
        eventually(all_other_threads_sleep);
        let mut inherited = time::sleep(ms(200));
        _ = Probe::new().poll(&mut inherited);
        Timer::global().schedule(ms(3_600_000), || ()).unwrap();
        assert!(in_a_fork(|| {
            block_on(inherited);
            assert_eq!(from_a_task(|| Timer::global().pending()), 0);
            eventually(all_other_threads_sleep);
            assert!(in_a_fork(|| block_on(time::sleep(ms(1)))));
        }));
        assert_eq!(from_a_task(|| Timer::global().pending()), 1);
    });
}

fn all_other_threads_sleep() -> bool {
    let state = |thread: std::fs::DirEntry| std::fs::read_to_string(thread.path().join("status")).unwrap_or_default();
    let states = std::fs::read_dir("/proc/self/task").unwrap().flatten().map(state);
    states.filter(|status| !status.contains("State:\tS")).count() == 1
}

#[test]
fn first_use_from_a_pinned_thread_leaves_the_timers_threads_on_every_core() {
    in_own_process(|| {
        let (all, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
        one.set((0..CpuSet::MAX_CPU).find(|&core| all.is_set(core)).unwrap());
        let pinned = thread::spawn(move || {
            sched_setaffinity(None, &one).unwrap();
            (from_a_task(|| sched_getaffinity(None).unwrap()), sched_getaffinity(None).unwrap())
        });
        assert_eq!(pinned.join().unwrap(), (all, one));
    });
}

#[test]
fn a_first_use_that_cannot_start_a_thread_is_tried_again() {
    in_own_process(|| {
        // No room for a stack stops a thread even for root, whom the limit on processes does not bind.
        panic::set_hook(Box::new(|_| ()));
        let pages: u64 =
            std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        let usual = getrlimit(Resource::As);
        let room = pages * rustix::param::page_size() as u64 + (1 << 20);
        setrlimit(Resource::As, Rlimit { current: Some(room), ..usual }).unwrap();
        let failure = panic::catch_unwind(Timer::global).map(drop);
        setrlimit(Resource::As, usual).unwrap();
        _ = panic::take_hook();

        assert!(failure.unwrap_err().downcast::<String>().unwrap().contains("could not start a timer thread"));
        assert_eq!(from_a_task(|| 7), 7);
    });
}
