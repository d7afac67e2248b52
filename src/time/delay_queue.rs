//! A queue whose items come out as their deadlines pass.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use super::shortlist::Shortlist;
use super::{Instant, Sleep, context};
#[doc(no_inline)]
pub use crate::Key;
use crate::clock::{Clock, NEVER, NEVER_TICK, Nanos};
use crate::sync::Mutex;
use crate::timer::TimerRef;
use crate::{Timer, Wheel};

const SPENT: &str = "invalid key: its item is no longer in this queue";

/// Items that come out as their deadlines pass, with the methods of tokio-util's `DelayQueue`.
///
/// It owns a [`Wheel`], so inserting, removing and resetting take no lock. With the `stream` feature it is a `Stream`.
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
    wheel: Wheel<(Nanos, T)>,
    alarm: Sleep,
    /// The consumer, if its last poll found nothing, and the tick on which `alarm` will wake it.
    waiting: Option<(Waker, u64)>,
    shortlist: Mutex<Shortlist>,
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
        let wheel = Wheel::starting_at(alarm.clock().tick_now());
        DelayQueue { wheel, alarm, waiting: None, shortlist: Mutex::default() }
    }

    #[inline(always)]
    fn clock(&self) -> &Clock {
        self.alarm.clock()
    }

    /// Adds an item that comes out after `timeout`.
    #[inline]
    pub fn insert(&mut self, value: T, timeout: Duration) -> Key {
        let deadline = self.clock().resolve(timeout.into());
        self.add(value, deadline.at, deadline.tick)
    }

    /// Adds an item that comes out at `when`, or on the next poll if that has passed.
    #[inline]
    pub fn insert_at(&mut self, value: T, when: Instant) -> Key {
        let (at, tick) = self.resolve(when);
        self.add(value, at, tick)
    }

    #[inline(always)]
    fn resolve(&self, when: Instant) -> (Nanos, u64) {
        let at = self.clock().nanos_at(when.into());
        let tick = self.clock().tick_for(at);
        (at, if self.clock().has_passed(at) { tick.min(self.clock().tick_now()) } else { tick })
    }

    #[inline(always)]
    fn add(&mut self, value: T, at: Nanos, tick: u64) -> Key {
        let key = self.wheel.insert(tick, (at, value));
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
        let deadline = self.clock().resolve(timeout.into());
        self.move_item(*key, deadline.at, deadline.tick);
    }

    /// Makes an item come out at `when` instead, or on the next poll if that has passed.
    ///
    /// # Panics
    ///
    /// If the key is spent.
    #[inline]
    #[track_caller]
    pub fn reset_at(&mut self, key: &Key, when: Instant) {
        let (at, tick) = self.resolve(when);
        self.move_item(*key, at, tick);
    }

    #[inline(always)]
    #[track_caller]
    fn move_item(&mut self, key: Key, at: Nanos, tick: u64) {
        self.wheel.get_mut(key).expect(SPENT).0 = at;
        self.wheel.reset(key, tick);
        self.deadline_was_set(key, tick);
    }

    #[inline(always)]
    fn deadline_was_set(&mut self, key: Key, tick: u64) {
        self.shortlist.get_mut().note(&self.wheel, key, tick);
        if self.waiting.as_ref().is_some_and(|&(_, wakes_at)| self.wheel.wake_for(tick) < wakes_at) {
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
    #[inline]
    #[track_caller]
    pub fn remove(&mut self, key: &Key) -> Expired<T> {
        self.try_remove(key).expect(SPENT)
    }

    /// Takes an item out before its time, or returns `None` if the key is spent.
    #[inline]
    pub fn try_remove(&mut self, key: &Key) -> Option<Expired<T>> {
        let item = self.wheel.cancel(*key)?;
        if self.waiting.is_some() && self.is_empty() {
            self.wake_consumer();
        }
        Some(self.expired(*key, item))
    }

    #[inline(always)]
    fn expired(&self, key: Key, (at, value): (Nanos, T)) -> Expired<T> {
        Expired { value, key, origin: self.clock().origin(), at }
    }

    /// Polls for the next item whose deadline has passed. Gives `None` while the queue is empty; it can be used again.
    ///
    /// The latest waker is woken when an item is due, and when the queue becomes empty.
    pub fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<Option<Expired<T>>> {
        loop {
            // The clock is read only once all that was due at the last reading has been taken.
            if let Some(item) = self.pop(self.wheel.now()).or_else(|| self.pop(self.clock().tick_now())) {
                return Poll::Ready(Some(item));
            }
            let tick = if self.is_empty() { NEVER_TICK } else { self.wheel.next_work() };
            self.waiting = Some((context.waker().clone(), tick));
            if self.is_empty() {
                self.alarm.disarm();
                return Poll::Ready(None);
            }
            self.alarm.move_to(self.clock().start_of(tick));
            ready!(Pin::new(&mut self.alarm).poll(context));
        }
    }

    #[inline]
    fn pop(&mut self, now: u64) -> Option<Expired<T>> {
        if let Some((tick, key)) = self.shortlist.get_mut().first(&self.wheel)
            && tick <= now
        {
            drop(self.wheel.expire(now));
            return self.wheel.cancel(key).map(|item| self.expired(key, item));
        }
        self.wheel.pop_expired(now).map(|timer| self.expired(timer.key, timer.value))
    }

    /// The key of the item that will come out next, due or not. It is O(log n) amortised.
    pub fn peek(&self) -> Option<Key> {
        self.shortlist.lock().peek(&self.wheel)
    }

    /// An item's deadline.
    ///
    /// # Panics
    ///
    /// If the key is spent.
    #[track_caller]
    pub fn deadline(&self, key: &Key) -> Instant {
        self.clock().instant(self.wheel.get(*key).expect(SPENT).0).into()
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
    /// If that would make more than 2^30.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.wheel.reserve(additional);
    }

    /// Frees the memory that past items left behind, as far as the present ones allow.
    pub fn shrink_to_fit(&mut self) {
        self.wheel.shrink_to_fit();
        self.shortlist = Mutex::default();
    }

    /// The same as [`shrink_to_fit`](Self::shrink_to_fit): items never move, so that keys need no translating.
    pub fn compact(&mut self) {
        self.shrink_to_fit();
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
