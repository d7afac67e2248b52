//! A queue whose items come out as their deadlines pass.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::context;
use super::instant::Instant;
use super::shortlist::Shortlist;
use super::sleep::Sleep;
use crate::clock::{Clock, NEVER, NEVER_TICK, Nanos};
use crate::instant_wheel::InstantWheel;
use crate::sync::Mutex;
use crate::timer::{Timer, TimerRef};
#[doc(no_inline)]
pub use crate::wheel::Key;

const SPENT: &str = "invalid key: its item is no longer in this queue";
/// How many items that it has itself put in a consumer may take before it must yield. It is as many as tokio allows.
const TURN: u32 = 128;

/// Items that come out as their deadlines pass, with the methods of tokio-util's `DelayQueue`.
///
/// It owns an [`InstantWheel`], so inserting, removing and resetting take no lock. With the `stream` feature it is a
/// `Stream`.
///
/// ```
/// # use std::{future::poll_fn, time::Duration};
/// # tickwheel::ManualClock::new().block_on(async |_| {
/// let mut sessions = tickwheel::time::DelayQueue::new();
/// let ada = sessions.insert("ada", Duration::from_secs(60));
/// sessions.insert("grace", Duration::from_secs(90));
/// sessions.reset(&ada, Duration::from_secs(120));
///
/// let first = poll_fn(|context| sessions.poll_expired(context)).await;
/// assert_eq!(first.unwrap().into_inner(), "grace");
/// # });
/// ```
pub struct DelayQueue<T> {
    wheel: InstantWheel<T>,
    alarm: Sleep,
    /// The consumer, if its last poll found nothing, and the tick on which `alarm` will wake it.
    waiting: Option<(Waker, u64)>,
    turn: Option<Turn>,
    shortlist: Mutex<Shortlist>,
}

/// A run of polls of which none was pending. It ends even if the consumer keeps inserting items that are due.
struct Turn {
    /// The sequence of the first item inserted since the run began, and how many such items have come out.
    first_new: u64,
    new_taken: u32,
}

/// An item that has left a [`DelayQueue`].
#[derive(Debug)]
pub struct Expired<T> {
    value: T,
    key: Key,
    origin: std::time::Instant,
    at: Nanos,
}

impl<T> Expired<T> {
    /// The item.
    pub fn get_ref(&self) -> &T {
        &self.value
    }

    /// The item.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.value
    }

    /// The item.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// The deadline it had.
    pub fn deadline(&self) -> Instant {
        crate::clock::instant(self.origin, self.at).into()
    }

    /// The key it had, now spent.
    pub fn key(&self) -> Key {
        self.key
    }
}

impl<T> DelayQueue<T> {
    /// An empty queue on the [current](Timer::enter) timer. It allocates nothing until the first insert.
    pub fn new() -> Self {
        DelayQueue::bound_to(context::current())
    }

    /// An empty queue on the [current](Timer::enter) timer, with room for `capacity` items.
    pub fn with_capacity(capacity: usize) -> Self {
        let mut queue = DelayQueue::new();
        queue.reserve(capacity);
        queue
    }

    /// An empty queue on `timer`.
    pub fn with_timer(timer: &Timer) -> Self {
        DelayQueue::bound_to(timer.to_ref())
    }

    fn bound_to(timer: TimerRef) -> Self {
        let alarm = Sleep::new(timer, |_| NEVER);
        let clock = alarm.clock();
        let wheel = InstantWheel::on_scale(clock.scale(), clock.now());
        DelayQueue { wheel, alarm, waiting: None, turn: None, shortlist: Mutex::default() }
    }

    #[inline(always)]
    pub(super) fn clock(&self) -> &Clock {
        self.alarm.clock()
    }

    #[inline(always)]
    fn after(&mut self, timeout: Duration) -> Nanos {
        let at = self.clock().after(timeout);
        if timeout.is_zero() {
            self.wheel.set_now(at);
        }
        at
    }

    #[inline(always)]
    fn at(&mut self, when: Instant) -> Nanos {
        let at = self.clock().nanos_at(when.into());
        if self.clock().has_passed(at) {
            self.wheel.set_now(self.clock().now());
        }
        at
    }

    /// Adds an item that comes out after `timeout`.
    #[inline]
    pub fn insert(&mut self, value: T, timeout: Duration) -> Key {
        let at = self.after(timeout);
        self.add(value, at)
    }

    /// Adds an item that comes out at `when`, or on the next poll if that has passed.
    #[inline]
    pub fn insert_at(&mut self, value: T, when: Instant) -> Key {
        let at = self.at(when);
        self.add(value, at)
    }

    #[inline(always)]
    fn add(&mut self, value: T, at: Nanos) -> Key {
        let (key, tick) = self.wheel.insert_nanos(at, value);
        self.deadline_was_set(key, tick);
        key
    }

    /// Makes an item come out after `timeout` instead.
    ///
    /// # Panics
    ///
    /// If the key is spent.
    #[inline]
    #[track_caller]
    pub fn reset(&mut self, key: &Key, timeout: Duration) {
        assert!(self.try_reset(key, timeout), "{SPENT}");
    }

    /// Makes an item come out after `timeout` instead. False if the key is spent.
    #[inline]
    pub fn try_reset(&mut self, key: &Key, timeout: Duration) -> bool {
        let at = self.after(timeout);
        self.move_item(*key, at)
    }

    /// Makes an item come out at `when` instead, or on the next poll if that has passed.
    ///
    /// # Panics
    ///
    /// If the key is spent.
    #[inline]
    #[track_caller]
    pub fn reset_at(&mut self, key: &Key, when: Instant) {
        assert!(self.try_reset_at(key, when), "{SPENT}");
    }

    /// Makes an item come out at `when` instead, or on the next poll if that has passed. False if the key is spent.
    #[inline]
    pub fn try_reset_at(&mut self, key: &Key, when: Instant) -> bool {
        let at = self.at(when);
        self.move_item(*key, at)
    }

    #[inline(always)]
    fn move_item(&mut self, key: Key, at: Nanos) -> bool {
        self.wheel.reset_nanos(key, at).map(|tick| self.deadline_was_set(key, tick)).is_some()
    }

    #[inline(always)]
    fn deadline_was_set(&mut self, key: Key, tick: u64) {
        self.shortlist.get_mut().note(self.wheel.in_ticks(), key, tick);
        if self.waiting.as_ref().is_some_and(|&(_, wakes_at)| self.wheel.in_ticks().wake_for(tick) < wakes_at) {
            self.wake_consumer();
        }
    }

    #[cold]
    fn wake_consumer(&mut self) {
        if let Some((consumer, _)) = self.waiting.take() {
            consumer.wake();
        }
    }

    /// Takes an item out before its time.
    ///
    /// # Panics
    ///
    /// If the key is spent.
    #[inline(always)]
    #[track_caller]
    pub fn remove(&mut self, key: &Key) -> Expired<T> {
        self.try_remove(key).expect(SPENT)
    }

    /// Takes an item out before its time, or returns `None` if the key is spent.
    #[inline(always)]
    pub fn try_remove(&mut self, key: &Key) -> Option<Expired<T>> {
        let item = self.wheel.cancel_nanos(*key)?;
        if self.waiting.is_some() && self.is_empty() {
            self.wake_consumer();
        }
        Some(self.expired(*key, item))
    }

    #[inline(always)]
    fn expired(&self, key: Key, (at, value): (Nanos, T)) -> Expired<T> {
        Expired { value, key, origin: self.wheel.origin(), at }
    }

    /// Polls for the next item whose deadline has passed. Gives `None` while the queue is empty; it can be used again.
    ///
    /// The latest waker is woken when an item is due, and when the queue becomes empty. A loop that keeps inserting
    /// items that are due has to yield now and then, so that other tasks run. Items that were there beforehand never do
    /// that.
    #[inline]
    pub fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        if self.turn.take_if(|turn| turn.new_taken == TURN).is_some() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = self.pop_expired().map_or_else(|| self.wait(context), |item| Poll::Ready(Some(item)));
        match &polled {
            Poll::Ready(Some(item)) => {
                let first_new = self.wheel.in_ticks().next_sequence();
                let turn = self.turn.get_or_insert(Turn { first_new, new_taken: 0 });
                turn.new_taken += u32::from(item.key.sequence().get() >= turn.first_new);
            }
            Poll::Ready(None) => {}
            Poll::Pending => self.turn = None,
        }
        polled
    }

    /// Sets the alarm, now that nothing was due. It takes an item instead if one has become due meanwhile.
    fn wait(&mut self, context: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        loop {
            let tick = if self.is_empty() { NEVER_TICK } else { self.wheel.in_ticks().next_work() };
            self.waiting = Some((context.waker().clone(), tick));
            if self.is_empty() {
                self.alarm.disarm();
                return Poll::Ready(None);
            }
            self.alarm.move_to(self.clock().start_of(tick));
            ready!(Pin::new(&mut self.alarm).poll(context));
            if let Some(item) = self.pop_expired() {
                return Poll::Ready(Some(item));
            }
        }
    }

    #[inline]
    pub(super) fn pop_expired(&mut self) -> Option<Expired<T>> {
        // The clock is read only once all that was due at the last reading has been taken.
        self.pop(self.wheel.in_ticks().now()).or_else(|| self.pop_by_the_clock())
    }

    #[inline(never)]
    fn pop_by_the_clock(&mut self) -> Option<Expired<T>> {
        let tick = self.wheel.set_now(self.clock().now());
        self.pop(tick)
    }

    #[inline(always)]
    fn pop(&mut self, now: u64) -> Option<Expired<T>> {
        let (key, item) = match self.shortlist.get_mut().first(self.wheel.in_ticks()) {
            Some((tick, key)) if tick <= now => (key, self.wheel.cancel_nanos(key)?),
            _ => self.wheel.pop_nanos(now)?,
        };
        Some(self.expired(key, item))
    }

    /// The key of the item that will come out next, due or not. It is O(log n) amortised.
    pub fn peek(&self) -> Option<Key> {
        self.shortlist.lock().peek(self.wheel.in_ticks())
    }

    /// The item, or `None` if the key is spent.
    #[inline]
    pub fn get(&self, key: &Key) -> Option<&T> {
        self.wheel.get(*key)
    }

    /// The item, or `None` if the key is spent.
    #[inline]
    pub fn get_mut(&mut self, key: &Key) -> Option<&mut T> {
        self.wheel.get_mut(*key)
    }

    /// Whether the item is still in the queue, due or not.
    #[inline]
    pub fn contains(&self, key: &Key) -> bool {
        self.wheel.contains(*key)
    }

    /// An item's deadline.
    ///
    /// # Panics
    ///
    /// If the key is spent.
    #[track_caller]
    pub fn deadline(&self, key: &Key) -> Instant {
        self.wheel.deadline(*key).expect(SPENT).into()
    }

    /// Drops every item, and keeps the capacity.
    pub fn clear(&mut self) {
        if !self.is_empty() {
            self.wheel.clear();
            self.wake_consumer();
        }
    }

    /// The number of items, due or not.
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }

    /// How many items there is room for.
    pub fn capacity(&self) -> usize {
        self.wheel.capacity()
    }

    /// Makes room for `additional` more items.
    ///
    /// # Panics
    ///
    /// If that would make 2^30 or more.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.wheel.reserve(additional);
    }

    /// Frees the memory that past items left behind. Keys stay valid.
    pub fn shrink_to_fit(&mut self) {
        self.wheel.shrink_to_fit();
        self.shortlist = Mutex::default();
    }

    /// The same as [`shrink_to_fit`](Self::shrink_to_fit), which moves scattered items together.
    pub fn compact(&mut self) {
        self.shrink_to_fit();
    }
}

/// What `ExpiringMap` needs besides.
impl<T> DelayQueue<T> {
    /// Whether the item is in the queue, and its deadline has not passed.
    #[inline]
    pub(super) fn is_waiting(&self, key: Key) -> bool {
        self.wheel.in_ticks().get(key).is_some_and(|&(at, _)| !self.clock().has_passed(at))
    }

    /// Makes an item come out `timeout` after a fast reading of the clock instead, unless its deadline has passed.
    #[inline(always)]
    pub(super) fn renew(&mut self, key: Key, now_or_later: Nanos, timeout: impl FnOnce(&T) -> Nanos) -> Option<&mut T> {
        // The least delay that has the clock use its fast reading, which is never before the true time.
        let (at, item) = self.wheel.in_ticks().get(key)?;
        if *at <= now_or_later && self.clock().has_passed(*at) {
            return None;
        }
        self.move_item(key, now_or_later.saturating_add(timeout(item)));
        self.wheel.get_mut(key)
    }

    /// Each key, with its item's deadline and the item.
    pub(super) fn items(&self) -> impl Iterator<Item = (Key, &(Nanos, T))> {
        self.wheel.in_ticks().iter().map(|(key, _, item)| (key, item))
    }

    /// The item whose key has this index, and that key. Only shrinking changes an item's index.
    #[inline(always)]
    pub(super) fn at_index(&self, index: u32) -> Option<(Key, &T)> {
        self.wheel.in_ticks().at_index(index).map(|(key, (_, item))| (key, item))
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.wheel.timeout(self.clock().now_instant())
    }
}

impl<T> Default for DelayQueue<T> {
    fn default() -> Self {
        DelayQueue::new()
    }
}

/// Items are never pinned.
impl<T> Unpin for DelayQueue<T> {}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayQueue").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[cfg(feature = "stream")]
impl<T> futures_core::Stream for DelayQueue<T> {
    type Item = Expired<T>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        self.get_mut().poll_expired(context)
    }
}
