//! Where due tasks run.
//!
//! The driver hands each due [`Task`] to a [`Runner`]: [`Inline`], [`Pool`], or any closure that takes one.
//!
//! To run tasks on tokio:
//!
//! ```
//! # use {std::time::Duration, tickwheel::{Task, Timer}};
//! let runtime = tokio::runtime::Runtime::new()?;
//! let tokio = runtime.handle().clone();
//! let timer = Timer::builder().runner(move |task: Task| drop(tokio.spawn(async { task.run() }))).start()?;
//!
//! let (send, receive) = tokio::sync::oneshot::channel();
//! timer.schedule(Duration::from_millis(1), || drop(tokio::spawn(async { send.send("on tokio") })))?;
//! assert_eq!(runtime.block_on(receive)?, "on tokio");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! On rayon, which suits tasks that compute:
//!
//! ```
//! # use {std::time::Duration, tickwheel::{Task, Timer}};
//! let timer = Timer::builder().runner(|task: Task| rayon::spawn(|| task.run())).start()?;
//!
//! let (send, receive) = std::sync::mpsc::channel();
//! timer.schedule(Duration::from_millis(1), move || send.send(rayon::current_thread_index()).unwrap())?;
//! assert!(receive.recv()?.is_some());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod pool;
mod threads;

use std::vec::Drain;

pub use pool::Pool;
pub use threads::Threads;

use crate::error::BuildError;
use crate::task::Batch;
pub use crate::task::Task;

/// Takes tasks from the driver as they fall due. It is dropped once no more can.
///
/// Its methods are called on the driver's thread, so while one blocks nothing else fires.
pub trait Runner: Send + 'static {
    /// Runs `task`, or arranges for it to run. A task dropped without [`Task::run`] counts as discarded.
    fn run(&mut self, task: Task);

    /// Takes several tasks at once, for a runner that can do so more cheaply. Any it leaves go to [`run`](Self::run).
    fn run_all(&mut self, tasks: &mut Drain<'_, Task>) {
        tasks.for_each(|task| self.run(task));
    }

    /// Takes tasks before they are split into [`Task`]s, each of which costs two atomic operations. It is for the runners
    /// of this crate. Batches that it leaves are split and go to [`run_all`](Self::run_all).
    #[doc(hidden)]
    fn run_batches(&mut self, _batches: &mut Vec<Batch>) {}

    /// Called once, as the timer with this name is built.
    ///
    /// # Errors
    ///
    /// If the runner's settings are wrong or its threads cannot start. The timer is then not built.
    fn start(&mut self, _timer_name: &str) -> Result<(), BuildError> {
        Ok(())
    }

    /// The counts of this runner's own threads, if it has any, for the timer's stats.
    fn threads(&self) -> Option<Threads> {
        None
    }
}

/// Runs each task on the driver's own thread. It is the fastest runner, but a slow task delays all others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inline;

impl Runner for Inline {
    fn run(&mut self, task: Task) {
        task.run();
    }

    fn run_batches(&mut self, batches: &mut Vec<Batch>) {
        batches.drain(..).for_each(Batch::run_all);
    }
}

impl<F: FnMut(Task) + Send + 'static> Runner for F {
    fn run(&mut self, task: Task) {
        self(task);
    }
}
