//! The queue of calls, and how long a commit waits for more to share it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::jobs::calls::{Call, next_batch};
use crate::jobs::error::Error;

const MOST_LINGER: Duration = Duration::from_millis(2);
/// A failure that took this long was a timeout, which the calls behind it would only repeat one after another.
const SLOW_FAILURE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Callers {
    state: Mutex<State>,
    all_back: Condvar,
}

#[derive(Default)]
struct State {
    calls: VecDeque<Call>,
    /// How many callers there were when the last batch ended, and until when to wait for them.
    ///
    /// Those who call in a loop come back just too late for the next batch. Without the wait they would settle into two
    /// halves that take turns, and each call would take two commits.
    expected: Option<(usize, Instant)>,
}

impl Callers {
    pub(super) fn push(&self, call: Call) {
        let mut state = self.state.lock();
        state.calls.push_back(call);
        if state.expected.is_some_and(|(callers, _)| state.calls.len() >= callers) {
            self.all_back.notify_one();
        }
    }

    /// Serves the next batch, if there is one. `serve` calls its second argument before it answers edits.
    pub(super) fn serve(&self, serve: impl FnOnce(Vec<Call>, &dyn Fn()) -> Result<(), Error>) {
        let mut state = self.state.lock();
        if state.calls.is_empty() {
            return;
        }
        if let Some((callers, until)) = state.expected {
            self.all_back.wait_while_until(&mut state, |state| state.calls.len() < callers, until);
        }
        let batch = next_batch(&mut state.calls);
        let (size, passed_over, began) = (batch.len(), state.calls.len(), Instant::now());
        state.expected = None;
        drop(state);

        // Afterwards, those who were answered could be counted twice.
        let waiting = Cell::new(None);
        let result = serve(batch, &|| waiting.set(Some(self.state.lock().calls.len())));
        let (took, mut state) = (began.elapsed(), self.state.lock());
        match result {
            Err(error) if error.is_transient() && took >= SLOW_FAILURE => {
                let calls = mem::take(&mut state.calls);
                drop(state);
                calls.into_iter().for_each(|call| call.fail(error.clone()));
            }
            _ => {
                let until = Instant::now() + MOST_LINGER.min(took / 2);
                state.expected = waiting.get().filter(|_| passed_over == 0).map(|waiting| (size + waiting, until));
            }
        }
    }
}
