//! [`InstantWheel`]: a wheel in std's times, which does the rounding to ticks.

use std::borrow::Borrow;
use std::fmt;
use std::time::{Duration, Instant};

use crate::clock::{Nanos, Scale, nanos};
use crate::wheel::{Expired, Key, Wheel};

/// A [`Wheel`] in `Instant`s and `Duration`s, for an event loop. It has no thread and no lock, and its values need not
/// be `Send`. The [guide](crate::wheel_guide) shows it in a loop.
///
/// A timer never comes out before its deadline. It comes out on the first call at or after the start of the next
/// *tick*, which is 1 ms long unless you choose another. Timers come in the order of their ticks, and within a tick in
/// the order in which they were inserted.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let mut timers = tickwheel::InstantWheel::new();
/// let idle = timers.insert_after(Duration::from_secs(30), "connection idle");
/// timers.reset_after(idle, Duration::from_millis(5));
///
/// let mut fired = Vec::new();
/// while let Some(timeout) = timers.timeout(Instant::now()) {
///     std::thread::sleep(timeout); // or wait for I/O, with this timeout
///     fired.extend(timers.expire(Instant::now()).map(|timer| timer.value));
/// }
/// assert_eq!(fired, ["connection idle"]);
/// ```
pub struct InstantWheel<T> {
    /// Each value with its deadline as it was set.
    wheel: Wheel<(Nanos, T)>,
    scale: Scale,
    /// The latest time that is known to have come.
    now: Nanos,
}

impl<T> InstantWheel<T> {
    /// An empty wheel with a tick of 1 ms, which is as fine as `epoll` waits. It allocates nothing until the first
    /// insert.
    pub fn new() -> Self {
        InstantWheel::with_tick(Duration::from_millis(1))
    }

    /// An empty wheel with this `tick`. A longer one lets timers be later, and so wakes the loop less often.
    ///
    /// # Panics
    ///
    /// If `tick` is zero.
    #[track_caller]
    pub fn with_tick(tick: Duration) -> Self {
        InstantWheel::starting_at(Instant::now(), tick)
    }

    /// An empty wheel whose first tick starts at `now`, for a loop or a test that keeps its own time.
    ///
    /// # Panics
    ///
    /// If `tick` is zero.
    #[track_caller]
    pub fn starting_at(now: Instant, tick: Duration) -> Self {
        assert!(!tick.is_zero(), "a tick must be longer than zero");
        InstantWheel::on_scale(Scale::new(now, tick), 0)
    }

    /// Adds a timer. If an earlier call was given a `now` at or after `deadline`, it is due at once.
    ///
    /// A deadline more than 292 years away means never.
    ///
    /// # Panics
    ///
    /// If the wheel is full, at 2^30 timers.
    #[inline]
    pub fn insert(&mut self, deadline: Instant, value: T) -> Key {
        self.insert_nanos(self.scale.nanos_at(deadline), value).0
    }

    /// Adds a timer that is due `delay` from now. It reads the clock, since the loop may have been blocked or busy
    /// since it last gave the time.
    ///
    /// # Panics
    ///
    /// If the wheel is full, at 2^30 timers.
    #[inline]
    pub fn insert_after(&mut self, delay: Duration, value: T) -> Key {
        self.insert_nanos(self.after(delay), value).0
    }

    /// Gives a timer a new deadline, earlier or later. The key stays valid. False if the key is spent.
    #[inline]
    pub fn reset(&mut self, key: Key, deadline: Instant) -> bool {
        self.reset_nanos(key, self.scale.nanos_at(deadline)).is_some()
    }

    /// Makes a timer due `delay` from now, by the clock. False if the key is spent.
    #[inline]
    pub fn reset_after(&mut self, key: Key, delay: Duration) -> bool {
        self.reset_nanos(key, self.after(delay)).is_some()
    }

    #[inline]
    fn after(&self, delay: Duration) -> Nanos {
        self.scale.nanos_at(Instant::now()).max(self.now).saturating_add(nanos(delay))
    }

    /// Removes a timer and returns its value, or `None` if it has fired or was cancelled.
    #[inline]
    pub fn cancel(&mut self, key: Key) -> Option<T> {
        self.cancel_nanos(key).map(|(_, value)| value)
    }

    /// Yields the timers that are due at `now`. Those left in a dropped iterator stay in the wheel.
    ///
    /// A `now` that goes back counts as the latest seen.
    #[inline]
    #[must_use = "timers are only taken as the iterator is advanced"]
    pub fn expire(&mut self, now: Instant) -> impl Iterator<Item = Expired<T, Instant>> {
        self.expire_bounded(now, usize::MAX)
    }

    /// As [`expire`](Self::expire), but it stops once it has yielded or moved `budget` timers, as
    /// [`Wheel::expire_bounded`] does. While work is left, [`timeout`](Self::timeout) is zero.
    #[inline]
    #[must_use = "timers are only taken as the iterator is advanced"]
    pub fn expire_bounded(&mut self, now: Instant, budget: usize) -> impl Iterator<Item = Expired<T, Instant>> {
        let (tick, scale) = (self.set_now(self.scale.nanos_at(now)), self.scale);
        let timers = self.wheel.expire_bounded(tick, budget);
        timers.map(move |Expired { key, value: (at, value), .. }| Expired { key, deadline: scale.instant(at), value })
    }

    /// Takes the first timer that [`expire`](Self::expire) would yield, so that the loop may use the wheel.
    #[inline]
    pub fn pop_expired(&mut self, now: Instant) -> Option<Expired<T, Instant>> {
        self.expire(now).next()
    }

    /// How long from `now` the loop may block before it calls [`expire`](Self::expire), or `None` if the wheel is
    /// empty. That is the form that `mio::Poll::poll` takes.
    #[inline]
    pub fn timeout(&self, now: Instant) -> Option<Duration> {
        Some(self.next_wake()?.saturating_duration_since(now))
    }

    /// When to call [`expire`](Self::expire) next, or `None` if the wheel is empty.
    ///
    /// It is never after the earliest timer's tick. With more than a few dozen timers it may be before: that call
    /// yields nothing, and this time moves forward.
    #[inline]
    pub fn next_wake(&self) -> Option<Instant> {
        (!self.is_empty()).then(|| self.scale.instant(self.scale.start_of(self.wheel.next_work())))
    }

    /// Brings the timers of `keys` into the CPU's cache, as [`Wheel::prefetch`] does.
    #[inline]
    pub fn prefetch(&self, keys: impl IntoIterator<Item = impl Borrow<Key>>) {
        self.wheel.prefetch(keys);
    }

    /// The number of timers, including any that are due but not yet taken.
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether there are no timers.
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }

    /// Whether the timer is still in the wheel.
    pub fn contains(&self, key: Key) -> bool {
        self.wheel.contains(key)
    }

    /// The timer's value, or `None` if the key is spent.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        self.wheel.get(key).map(|(_, value)| value)
    }

    /// The timer's value, or `None` if the key is spent.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.wheel.get_mut(key).map(|(_, value)| value)
    }

    /// The timer's deadline as it was last set, or `None` if the key is spent.
    pub fn deadline(&self, key: Key) -> Option<Instant> {
        self.wheel.get(key).map(|&(at, _)| self.scale.instant(at))
    }

    /// Each timer's key, deadline and value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, Instant, &T)> {
        self.wheel.iter().map(|(key, _, (at, value))| (key, self.scale.instant(*at), value))
    }

    /// Cancels each timer for whose key, deadline and value `keep` returns false.
    pub fn retain(&mut self, mut keep: impl FnMut(Key, Instant, &mut T) -> bool) {
        self.wheel.retain(|key, _, (at, value)| keep(key, self.scale.instant(*at), value));
    }

    /// Cancels every timer. The wheel keeps its capacity.
    pub fn clear(&mut self) {
        self.wheel.clear();
    }

    /// How many timers the wheel has room for.
    pub fn capacity(&self) -> usize {
        self.wheel.capacity()
    }

    /// Makes room for `additional` more timers.
    ///
    /// # Panics
    ///
    /// If that would make 2^30 or more.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.wheel.reserve(additional);
    }

    /// Frees the memory that past timers left behind, as [`Wheel::shrink_to_fit`] does.
    pub fn shrink_to_fit(&mut self) {
        self.wheel.shrink_to_fit();
    }
}

/// The same calls in nanoseconds from the origin, for `DelayQueue`, whose clock gives those faster than an `Instant`.
impl<T> InstantWheel<T> {
    pub(crate) fn on_scale(scale: Scale, now: Nanos) -> Self {
        InstantWheel { wheel: Wheel::starting_at(scale.tick_at(now)), scale, now }
    }

    #[inline(always)]
    pub(crate) fn origin(&self) -> Instant {
        self.scale.origin()
    }

    /// The wheel underneath, for looking ahead.
    #[inline(always)]
    pub(crate) fn in_ticks(&self) -> &Wheel<(Nanos, T)> {
        &self.wheel
    }

    /// Notes that `now` has come, and returns the last tick that has started.
    #[inline]
    pub(crate) fn set_now(&mut self, now: Nanos) -> u64 {
        self.now = self.now.max(now);
        self.scale.tick_at(self.now)
    }

    #[inline(always)]
    fn tick_for(&self, at: Nanos) -> u64 {
        let tick = self.scale.tick_for(at);
        // A deadline that has passed need not wait for the next tick to start.
        if at <= self.now { tick.min(self.scale.tick_at(self.now)) } else { tick }
    }

    /// Also returns the timer's tick.
    #[inline(always)]
    pub(crate) fn insert_nanos(&mut self, at: Nanos, value: T) -> (Key, u64) {
        let tick = self.tick_for(at);
        (self.wheel.insert(tick, (at, value)), tick)
    }

    /// Returns the timer's new tick.
    #[inline(always)]
    pub(crate) fn reset_nanos(&mut self, key: Key, at: Nanos) -> Option<u64> {
        let tick = self.tick_for(at);
        self.wheel.get_mut(key)?.0 = at;
        self.wheel.reset(key, tick).then_some(tick)
    }

    #[inline(always)]
    pub(crate) fn cancel_nanos(&mut self, key: Key) -> Option<(Nanos, T)> {
        self.wheel.cancel(key)
    }

    /// Takes the first timer that is due on `tick`, which [`set_now`](Self::set_now) has given.
    #[inline(always)]
    pub(crate) fn pop_nanos(&mut self, tick: u64) -> Option<(Key, (Nanos, T))> {
        self.wheel.pop_expired(tick).map(|timer| (timer.key, timer.value))
    }
}

impl<T> Default for InstantWheel<T> {
    fn default() -> Self {
        InstantWheel::new()
    }
}

impl<T> fmt::Debug for InstantWheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InstantWheel").field("len", &self.len()).finish_non_exhaustive()
    }
}
