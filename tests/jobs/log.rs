//! What one test's threads say through `tracing`.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::{fmt, io};

thread_local!(static CURRENT: RefCell<Log> = RefCell::default());

#[derive(Clone, Default)]
pub struct Log {
    text: Arc<Mutex<String>>,
    panics: Arc<AtomicBool>,
}

impl Log {
    /// Keeps what this thread logs during `work`.
    pub fn capture<T>(&self, work: impl FnOnce() -> T) -> T {
        // With a subscriber for each test, whether an event is wanted would be cached from whichever came first.
        static SUBSCRIBE: Once = Once::new();
        SUBSCRIBE.call_once(|| {
            tracing_subscriber::fmt().with_ansi(false).with_writer(|| CURRENT.with_borrow(Log::clone)).init()
        });
        let outer = CURRENT.replace(self.clone());
        let result = work();
        CURRENT.set(outer);
        result
    }

    /// Whether one line has all these parts.
    pub fn has(&self, parts: &[&str]) -> bool {
        self.to_string().lines().any(|line| parts.iter().all(|part| line.contains(part)))
    }

    pub fn panic_on_warnings(&self, panics: bool) {
        self.panics.store(panics, Relaxed);
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        self.text.lock().unwrap().push_str(&line);
        assert!(!(self.panics.load(Relaxed) && line.contains("WARN")), "the subscriber panics, as the test asked");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text.lock().unwrap())
    }
}
