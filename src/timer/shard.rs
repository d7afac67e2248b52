//! Wheels behind locks, one for each few threads, and how a cancel travels from one to another.
//!
//! A thread adds timers to its *home* shard. If another thread took that shard's lock to cancel one, the two would pass
//! the wheel's cache lines to and fro on every call. So the canceller only notes the key in the *outbox* of its own
//! home. Keys go from there to the owner's *inbox* in batches, and the owner removes them when it next adds a timer. If
//! the owner has gone quiet the canceller removes them itself, and the driver sees to the last few within a second, or
//! one tick if that is longer.

use std::collections::VecDeque;
use std::ops::Deref;
use std::time::Duration;
use std::{iter, mem};

use crossbeam_utils::CachePadded;

use super::common::Common;
use crate::clock::{self, NEVER_TICK};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::sync::{self, FairSpinLock, SpinGuard};
use crate::wheel::{Key, PagedWheel};

/// The timers' worth of work that one hold of a shard's lock may do.
pub(super) const BUDGET: usize = 256;
/// The keys that go from an outbox to an inbox at a time.
const KEYS_PER_POST: usize = sync::small_in_models(BUDGET, 2);
/// An inbox with this many batches shows that its owner has gone quiet.
const INBOX_LIMIT: usize = sync::small_in_models(16, 2);
const FLUSH_DELAY: Duration = Duration::from_secs(1);

/// What a shard's lock guards.
pub(super) trait ShardState {
    /// What the wheel holds for each timer.
    type Value;
    /// What a thread remembers of other shards, to cancel their timers.
    type Cache: Default;
    /// Whether a cancelled timer may stay in the wheel, as a spare entry for the next to take over.
    const HAS_SPARE: bool = false;

    fn wheel(&self) -> &PagedWheel<Self::Value>;

    fn remove(&mut self, key: Key) -> Option<Self::Value>;

    fn remove_spare(&mut self) -> Option<Self::Value> {
        None
    }
}

/// Each part is padded, since different threads use each.
pub(super) struct Shard<S: ShardState> {
    state: CachePadded<FairSpinLock<S>>,
    published: CachePadded<Published>,
    inbox: CachePadded<Inbox>,
    outbox: CachePadded<FairSpinLock<Outbox<S::Cache>>>,
}

/// Tells the driver which locks it need not take.
struct Published {
    /// No later than the tick on which the wheel next has work. Written under the shard's lock. Only firing raises it,
    /// so a timer that is set and cancelled over and over wakes the driver just once.
    next_work: AtomicU64,
    /// When the driver is to flush the outbox, and any spare entry. Written under the outbox's lock.
    flush_by: AtomicU64,
}

#[derive(Default)]
struct Inbox {
    batches: FairSpinLock<VecDeque<Vec<Key>>>,
    /// Written under that lock.
    has_keys: AtomicBool,
}

#[derive(Default)]
pub(super) struct Outbox<C> {
    /// By the number of the shard that they belong to.
    keys: Vec<Vec<Key>>,
    /// The keys that were ever put here.
    total: u64,
    pub(super) cache: C,
}

impl<S: ShardState> Shard<S> {
    #[inline]
    pub(super) fn lock(&self) -> SpinGuard<'_, S> {
        self.state.lock()
    }

    #[inline]
    pub(super) fn lock_outbox(&self) -> SpinGuard<'_, Outbox<S::Cache>> {
        self.outbox.lock()
    }

    #[inline]
    pub(super) fn next_work(&self) -> u64 {
        self.published.next_work.load(Relaxed)
    }

    /// Call under the lock when a timer has been set for `tick`. Returns a tick for [`Common::wake_driver_by`].
    #[inline(always)]
    #[must_use]
    pub(super) fn publish(&self, state: &S, tick: u64) -> Option<u64> {
        let tick = state.wheel().wake_for(tick);
        (tick < self.next_work()).then(|| {
            self.published.next_work.store(tick, Relaxed);
            tick
        })
    }

    /// Ends a hold of the lock in which timers were fired. Returns the tick of the wheel's next work.
    pub(super) fn unlock_after_firing(&self, state: SpinGuard<'_, S>, is_driver: bool) -> u64 {
        // Another thread must not lower it, which would hide later timers from a driver that has gone to sleep.
        let tick = state.wheel().next_work().max(if is_driver { 0 } else { self.next_work() });
        self.published.next_work.store(tick, Relaxed);
        tick
    }

    #[inline]
    pub(super) fn flush_is_set(&self) -> bool {
        self.published.flush_by.load(Relaxed) != NEVER_TICK
    }

    /// Has the driver flush this shard within [`FLUSH_DELAY`]. `outbox` is the shard's own.
    #[cold]
    pub(super) fn set_flush(&self, common: &Common, outbox: SpinGuard<'_, Outbox<S::Cache>>) {
        // A manual clock may never move, so its driver does not wait.
        let delay = if common.clock.manual().is_some() { 0 } else { clock::nanos(FLUSH_DELAY) };
        let tick = (common.clock.tick_now() + common.clock.tick_for(delay)).min(self.published.flush_by.load(Relaxed));
        self.published.flush_by.store(tick, Relaxed);
        drop(outbox);
        common.wake_driver_by(Some(tick));
    }

    fn remove_spare(&self, common: &Common) {
        if S::HAS_SPARE {
            let value = self.lock().remove_spare();
            common.catcher.drop(None, value);
        }
    }

    /// Removes one batch of the timers that other threads have cancelled and passed on. Call under no lock.
    #[inline(always)]
    pub(super) fn read_inbox(&self, common: &Common) {
        if self.inbox.has_keys.load(Relaxed) {
            self.remove_cancelled(common);
        }
    }

    /// Removes all that are in the inbox by now.
    fn empty_inbox(&self, common: &Common) {
        if self.inbox.has_keys.load(Relaxed) {
            let batches = self.inbox.batches.lock().len();
            (0..batches).for_each(|_| self.read_inbox(common));
        }
    }

    #[inline(never)]
    fn remove_cancelled(&self, common: &Common) {
        // The shard's lock comes first, so that whoever finds the inbox empty and then takes it sees these gone.
        let mut state = self.lock();
        let mut batches = self.inbox.batches.lock();
        let keys = batches.pop_front().unwrap_or_default();
        self.inbox.has_keys.store(!batches.is_empty(), Relaxed);
        drop(batches);
        state.wheel().prefetch(keys.iter().copied());
        let needs_drop = mem::needs_drop::<S::Value>();
        let mut values = Vec::with_capacity(if needs_drop { keys.len() } else { 0 });
        for key in keys {
            values.extend(state.remove(key).filter(|_| needs_drop));
        }
        drop(state);
        values.into_iter().for_each(|value| common.catcher.drop(None, value));
    }

    /// Moves `keys` to the inbox, and returns how many batches that has now.
    fn post(&self, keys: &mut Vec<Key>) -> usize {
        // A copy, so that the outbox's own memory never leaves this core's cache.
        let batch = keys.clone();
        keys.clear();
        let mut batches = self.inbox.batches.lock();
        batches.push_back(batch);
        self.inbox.has_keys.store(true, Relaxed);
        batches.len()
    }

    /// Goes through the wheel a page at a time. `remove` runs under the lock, and `take` outside it.
    pub(super) fn sweep<T>(&self, mut remove: impl FnMut(&mut S, Key, u64) -> Option<T>, mut take: impl FnMut(T)) {
        for page in 0.. {
            let mut state = self.lock();
            if page >= state.wheel().pages() {
                return;
            }
            let timers: Vec<(Key, u64)> = state.wheel().page(page).map(|(key, tick, _)| (key, tick)).collect();
            let removed: Vec<T> = timers.into_iter().filter_map(|(key, tick)| remove(&mut state, key, tick)).collect();
            drop(state);
            removed.into_iter().for_each(&mut take);
        }
    }
}

pub(super) struct Shards<S: ShardState>(Box<[Shard<S>]>);

impl<S: ShardState> Shards<S> {
    pub(super) fn new(state: impl Fn() -> S) -> Shards<S> {
        let shard = || Shard {
            state: CachePadded::new(FairSpinLock::new(state())),
            published: Published { next_work: AtomicU64::new(NEVER_TICK), flush_by: AtomicU64::new(NEVER_TICK) }.into(),
            inbox: CachePadded::default(),
            outbox: CachePadded::default(),
        };
        let count = (sync::SHARDS_PER_CORE * sync::cores()).next_power_of_two().min(256);
        Shards(iter::repeat_with(shard).take(count).collect())
    }

    /// The number of the calling thread's shard.
    #[inline]
    pub(super) fn home(&self) -> usize {
        sync::thread_number() & (self.len() - 1)
    }

    /// Has the timer `key` removed from shard `owner` soon. `outbox` is that of shard `home`.
    #[inline]
    pub(super) fn remove_later(
        &self,
        common: &Common,
        (home, mut outbox): (usize, SpinGuard<'_, Outbox<S::Cache>>),
        owner: usize,
        key: Key,
    ) {
        if outbox.keys.is_empty() {
            outbox.keys.resize_with(self.len(), Vec::new);
        }
        outbox.total += 1;
        let keys = &mut outbox.keys[owner];
        keys.push(key);
        let owner_is_quiet = keys.len() == KEYS_PER_POST && self[owner].post(keys) >= INBOX_LIMIT;
        if self[home].flush_is_set() {
            drop(outbox)
        } else {
            self[home].set_flush(common, outbox)
        }
        if owner_is_quiet {
            self[owner].empty_inbox(common);
        }
    }

    /// Removes every timer whose cancel has returned. Gives the number of cancels that have ever used an outbox.
    pub(super) fn flush(&self, common: &Common) -> u64 {
        let total = self.iter().map(|shard| self.post_all(&mut shard.lock_outbox())).sum();
        self.iter().for_each(|shard| shard.empty_inbox(common));
        self.iter().filter(|shard| shard.flush_is_set()).for_each(|shard| shard.remove_spare(common));
        total
    }

    /// The driver's [`flush`](Self::flush), on tick `now`. It takes no lock for a shard that has cancelled nothing.
    pub(super) fn flush_for_turn(&self, common: &Common, now: u64) {
        for shard in self.iter().filter(|shard| shard.flush_is_set()) {
            let mut outbox = shard.lock_outbox();
            self.post_all(&mut outbox);
            // Not sooner, or the next cancel would wake the driver again at once.
            if shard.published.flush_by.load(Relaxed) <= now {
                shard.published.flush_by.store(NEVER_TICK, Relaxed);
                outbox.cache = S::Cache::default();
            }
            drop(outbox);
            shard.remove_spare(common);
        }
        self.iter().for_each(|shard| shard.empty_inbox(common));
    }

    fn post_all(&self, outbox: &mut Outbox<S::Cache>) -> u64 {
        for (owner, keys) in self.iter().zip(&mut outbox.keys).filter(|(_, keys)| !keys.is_empty()) {
            owner.post(keys);
        }
        outbox.total
    }

    /// The tick on which any wheel next has work.
    pub(super) fn next_work(&self) -> u64 {
        self.iter().map(Shard::next_work).fold(NEVER_TICK, u64::min)
    }

    /// The tick by which the driver must turn.
    pub(super) fn next_turn(&self) -> u64 {
        self.iter().map(|shard| shard.published.flush_by.load(Relaxed)).fold(self.next_work(), u64::min)
    }

    /// After one wake-up for a timer that was cancelled, spares the driver another for each other shard.
    pub(super) fn forget_emptied(&self) {
        for shard in self.iter().filter(|shard| shard.next_work() != NEVER_TICK) {
            let state = shard.lock();
            if state.wheel().len() == 0 {
                shard.published.next_work.store(NEVER_TICK, Relaxed);
            }
        }
    }

    /// The timers in all the wheels, with any that await a flush.
    pub(super) fn timers(&self) -> usize {
        self.iter().map(|shard| shard.lock().wheel().len()).sum()
    }
}

impl<S: ShardState> Deref for Shards<S> {
    type Target = [Shard<S>];

    #[inline]
    fn deref(&self) -> &[Shard<S>] {
        &self.0
    }
}
