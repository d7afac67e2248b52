//! The process's shared timer.
//!
//! `fork` copies a timer but not its threads, and may copy a lock that one of them holds. So a child never touches its
//! parent's global timer, and starts its own.

use std::sync::OnceLock;

use super::handle::Timer;
use crate::error::GlobalInUse;

/// The first of a chain that has a link for each ancestor of this process which used the global timer.
static GLOBAL: OnceLock<Global> = OnceLock::new();

pub(super) struct Global {
    pub(super) timer: Timer,
    /// Its place in the chain.
    pub(super) generation: u16,
    process: forkguard::Guard,
    in_child: Box<OnceLock<Global>>,
}

impl Global {
    /// This process's link, or the place for it and its generation.
    #[inline(always)]
    fn find() -> Result<&'static Global, (&'static OnceLock<Global>, u16)> {
        let (mut place, mut generation) = (&GLOBAL, 0);
        loop {
            let global = place.get().ok_or((place, generation))?;
            if !global.process.clone().detected_fork() {
                return Ok(global);
            }
            std::hint::cold_path();
            (place, generation) = (&global.in_child, generation.wrapping_add(1));
        }
    }

    #[inline(always)]
    pub(super) fn get() -> &'static Global {
        Global::find().unwrap_or_else(|vacancy| Global::set(vacancy, Timer::new))
    }

    /// If `timer` panics the place stays empty, and the next call tries again.
    #[cold]
    fn set((place, generation): (&'static OnceLock<Global>, u16), timer: impl FnOnce() -> Timer) -> &'static Global {
        place.get_or_init(|| {
            let timer = timer();
            timer.engine().mark_global();
            Global { timer, generation, process: forkguard::new(), in_child: Box::default() }
        })
    }
}

impl Timer {
    /// The process's shared timer. It cannot be shut down.
    ///
    /// Unless [`make_global`](Self::make_global) has chosen one, it is started with default settings on first use. The
    /// child of a `fork` gets a new one in the same way, without its parent's tasks.
    ///
    /// # Panics
    ///
    /// If the system will not start a thread. A later call tries again.
    #[inline]
    pub fn global() -> &'static Timer {
        &Global::get().timer
    }

    /// The global timer, if it has been started or chosen.
    #[inline]
    pub(crate) fn try_global() -> Option<&'static Timer> {
        Global::find().ok().map(|global| &global.timer)
    }

    /// Makes this the timer that [`global`](Self::global) returns, and that the free functions of
    /// [`time`](crate::time) use. From then on it cannot be shut down.
    ///
    /// ```standalone_crate
    /// use {std::time::Duration, tickwheel::Timer};
    ///
    /// Timer::builder().name("api").tick(Duration::from_millis(10)).start()?.make_global()?;
    /// assert!(Timer::new().make_global().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the global timer has been used or chosen already.
    pub fn make_global(&self) -> Result<(), GlobalInUse> {
        let mut result = Err(GlobalInUse);
        if let Err(vacancy) = Global::find() {
            Global::set(vacancy, || {
                result = Ok(());
                self.clone()
            });
        }
        result
    }
}
