use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock, mpsc};

use tickwheel::Timer;
use tickwheel::runner::Pool;

use crate::support::*;

/// Schedules tasks that block for as long as the gate is write-locked, and counts those that have started.
fn block(bench: &Bench, gate: &Arc<RwLock<()>>, tasks: usize) -> Arc<AtomicUsize> {
    let started = Arc::<AtomicUsize>::default();
    for _ in 0..tasks {
        let (gate, started) = (Arc::clone(gate), Arc::clone(&started));
        bench.timer.schedule(ms(1), move || (started.fetch_add(1, SeqCst), drop(gate.read())).1).unwrap();
    }
    started
}

#[test]
fn blocked_tasks_hold_up_neither_their_own_tick_nor_a_later_one() {
    for blocked in [1, 300] {
        let (mut bench, gate) = (Bench::with(Timer::builder().runner(Pool::default())), Arc::<RwLock<()>>::default());
        let _closed = gate.write();
        block(&bench, &gate, blocked);
        let (send, receive) = mpsc::channel();
        for delay in [1, 11] {
            let send = send.clone();
            bench.timer.schedule(ms(delay), move || send.send(delay).unwrap()).unwrap();
        }
        bench.jump(1);
        assert_eq!(receive.recv_timeout(PATIENCE), Ok(1));
        bench.jump(10);
        assert_eq!(receive.recv_timeout(PATIENCE), Ok(11));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_pool_grows_to_its_bound_then_retires_its_threads() {
    let threads = |prefix: &str| {
        let names = std::fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path().join("comm"));
        names.flat_map(std::fs::read_to_string).filter(|name| name.starts_with(prefix)).count()
    };
    let (mut bench, gate) =
        (Bench::with(Timer::builder().name("bound").runner(Pool::new(20))), Arc::<RwLock<()>>::default());
    let closed = gate.write();
    let started = block(&bench, &gate, 50);
    bench.jump(1);
    eventually(|| started.load(SeqCst) >= 20);
    std::thread::sleep(ms(20));
    assert_eq!((started.load(SeqCst), threads("bound-worker")), (20, 20));

    drop(closed);
    bench.timer.join();
    assert_eq!(started.load(SeqCst), 50);
    eventually(|| threads("bound-worker") == 1);
    drop(bench);
    eventually(|| threads("bound-") == 0);
}
