use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, RwLock, mpsc};

use tickwheel::runner::{Pool, Threads};
use tickwheel::{Runner, Task, Timer};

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

fn on_default_pool() -> (Bench, Threads) {
    let pool = Pool::default();
    let threads = pool.threads().unwrap();
    (Bench::with(Timer::builder().runner(pool)), threads)
}

/// Grows the pool to `tasks` threads, which are then idle.
fn burst(bench: &mut Bench, tasks: usize) {
    let gate = Arc::<RwLock<()>>::default();
    let (closed, started) = (gate.write(), block(bench, &gate, tasks));
    bench.jump(1);
    eventually(|| started.load(SeqCst) == tasks);
    drop(closed);
    bench.timer.join();
}

#[cfg(target_os = "linux")]
mod computing {
    use std::sync::atomic::AtomicBool;
    use std::time::{Duration, Instant};
    use std::{hint, thread};

    use super::*;

    fn cores() -> usize {
        thread::available_parallelism().unwrap().get()
    }

    fn spin_until(done: impl Fn() -> bool) {
        let start = Instant::now();
        while !done() && start.elapsed() < PATIENCE {
            hint::spin_loop();
        }
    }

    #[test]
    fn after_a_burst_computing_tasks_that_come_one_by_one_do_not_each_get_a_thread() {
        let ((mut bench, _), stop) = (on_default_pool(), Arc::<AtomicBool>::default());
        burst(&mut bench, 20 * cores());
        let _stop = on_drop(|| stop.store(true, SeqCst));
        let start = Instant::now();
        for _ in 0..10 * cores() {
            let stop = Arc::clone(&stop);
            bench.timer.schedule(ms(1), move || spin_until(|| stop.load(SeqCst))).unwrap();
            bench.jump(1);
            // Time for a worker to take it, so that the next finds the queue empty.
            thread::sleep(ms(2));
        }
        // A queue that stands still gets at most one more worker for each 100 ms.
        let running = bench.timer.stats().running;
        assert!(running <= 2 * cores() + 1 + start.elapsed().as_millis() as usize / 100, "{running}");
    }

    /// Runs a backlog of tasks that compute, and returns the median of how many were under way as each started.
    fn run_backlog(bench: &mut Bench) -> usize {
        let (under_way, log) = (Arc::<AtomicUsize>::default(), Log::new());
        for _ in 0..500 * cores() {
            let (under_way, log) = (Arc::clone(&under_way), log.clone());
            let task = move || {
                let (start, at_once) = (cpu_time::ThreadTime::now(), under_way.fetch_add(1, SeqCst) + 1);
                spin_until(|| start.elapsed() > Duration::from_micros(400));
                under_way.fetch_sub(1, SeqCst);
                log.push(at_once);
            };
            bench.timer.schedule(ms(1), task).unwrap();
        }
        bench.jump(1);
        bench.timer.join();
        let mut at_once = log.take();
        *at_once.select_nth_unstable(250 * cores()).1
    }

    #[test]
    fn tasks_get_about_a_thread_for_each_core_even_when_the_host_starves_them() {
        for rivals in [0, 4 * cores()] {
            let ((mut bench, threads), done) = (on_default_pool(), AtomicBool::new(false));
            thread::scope(|scope| {
                (0..rivals).for_each(|_| _ = scope.spawn(|| spin_until(|| done.load(SeqCst))));
                run_backlog(&mut bench);
                done.store(true, SeqCst);
            });
            assert!((cores()..=2 * cores() + 4).contains(&threads.alive()), "{threads:?} beside {rivals} rivals");
        }
    }

    #[test]
    fn threads_left_from_tasks_that_blocked_do_not_all_compute() {
        let (mut bench, _) = on_default_pool();
        burst(&mut bench, 100 + cores());
        let at_once = run_backlog(&mut bench);
        assert!(at_once <= 2 * cores() + 4, "{at_once}");
    }

    #[test]
    fn tasks_that_hold_every_core_do_not_hold_up_the_queue_for_ever() {
        let ((mut bench, _), done) = (on_default_pool(), Arc::<AtomicBool>::default());
        let start = Instant::now();
        for done in vec![Arc::clone(&done); cores()] {
            bench.timer.schedule(ms(1), move || spin_until(|| done.load(SeqCst))).unwrap();
        }
        bench.timer.schedule(ms(2), move || done.store(true, SeqCst)).unwrap();
        bench.jump(2);
        bench.timer.join();
        assert!(start.elapsed() < PATIENCE);
    }
}

#[test]
fn spare_threads_retire_under_light_traffic() {
    let (mut bench, threads) = on_default_pool();
    burst(&mut bench, 100);
    assert!(threads.alive() > 4);
    eventually(|| {
        (0..2).for_each(|_| _ = bench.timer.schedule(ms(1), || std::thread::sleep(ms(5))).unwrap());
        bench.jump(1);
        bench.timer.join();
        threads.alive() <= 4
    });
}

#[test]
fn a_pool_works_inside_a_closure() {
    for (bound, blocked) in [(0, 0), (8, 7)] {
        let (mut pool, gate, (send, receive)) = (Pool::new(bound), Arc::<RwLock<()>>::default(), mpsc::channel());
        let (mut bench, _closed) =
            (Bench::with(Timer::builder().runner(move |task: Task| pool.run(task))), gate.write());
        block(&bench, &gate, blocked);
        bench
            .timer
            .schedule(ms(2), move || send.send(std::thread::current().name().map(String::from)).unwrap())
            .unwrap();
        bench.jump(2);
        assert_eq!(receive.recv_timeout(PATIENCE).unwrap().as_deref(), Some("tickwheel-worker"));
    }
}

/// Runs again in a process of its own, where each new thread asks for more stack than any system will give.
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[test]
fn a_thread_that_fails_to_start_is_counted_and_no_task_is_lost() {
    let huge = (1_u64 << 60).to_string();
    if std::env::var("RUST_MIN_STACK").as_ref() != Ok(&huge) {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        test.args(["a_thread_that_fails_to_start_is_counted", "--test-threads=1"]).env("RUST_MIN_STACK", huge);
        let output = test.output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    assert!(matches!(Timer::builder().runner(Pool::default()).manual(), Err(tickwheel::BuildError::Thread(_))));
    let (mut pool, log) = (Pool::default(), Log::new());
    let (threads, mut bench) =
        (pool.threads().unwrap(), Bench::with(Timer::builder().runner(move |task| pool.run(task))));
    bench.timer.schedule(ms(1), log.task("ran")).unwrap();
    bench.jump(1);
    assert_eq!((log.take(), threads.alive(), threads.failed_to_start()), (vec!["ran"], 0, 1));
}
