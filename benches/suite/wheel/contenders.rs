//! Our wheel and its peers behind one trait, each used as its own docs advise.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// A timer's value: its number, padded to the size under test.
pub trait Value: Copy + 'static {
    fn new(id: usize) -> Self;
    fn id(&self) -> usize;
}

impl<const WORDS: usize> Value for [u64; WORDS] {
    fn new(id: usize) -> Self {
        [id as u64; WORDS]
    }

    fn id(&self) -> usize {
        self[0] as usize
    }
}

pub trait Contender: Sized {
    const NAME: &'static str;
    type Value: Value;
    type Handle: 'static;

    fn new(capacity: usize, now: u64) -> Self;
    fn insert(&mut self, deadline: u64, value: Self::Value) -> Self::Handle;
    fn cancel(&mut self, handle: Self::Handle) -> Option<Self::Value>;
    fn expire(&mut self, now: u64, fired: impl FnMut(Self::Value));
    fn next_wake(&mut self) -> Option<u64>;

    /// Set up for deadlines that are months away.
    fn far_reaching(capacity: usize, now: u64) -> Self {
        Self::new(capacity, now)
    }

    fn reset(&mut self, handle: Self::Handle, deadline: u64) -> Self::Handle {
        let value = self.cancel(handle).expect("it is live");
        self.insert(deadline, value)
    }

    /// Brings live timers into cache. A contender that has no way to read one gets at least its handles read.
    fn read_ahead<'a>(&self, handles: impl Iterator<Item = &'a Self::Handle>) {
        black_box(handles.count());
    }

    /// Gives up the handle of a timer that has fired.
    fn release(&mut self, _handle: Self::Handle) {}
}

impl<V: Value> Contender for tickwheel::Wheel<V> {
    const NAME: &'static str = crate::suite::OURS;
    type Value = V;
    type Handle = tickwheel::Key;

    fn new(capacity: usize, now: u64) -> Self {
        let mut wheel = Self::starting_at(now);
        wheel.reserve(capacity);
        wheel
    }

    #[inline(always)]
    fn read_ahead<'a>(&self, keys: impl Iterator<Item = &'a Self::Handle>) {
        self.prefetch(keys);
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: V) -> Self::Handle {
        self.insert(deadline, value)
    }

    #[inline(always)]
    fn cancel(&mut self, key: Self::Handle) -> Option<V> {
        self.cancel(key)
    }

    #[inline(always)]
    fn reset(&mut self, key: Self::Handle, deadline: u64) -> Self::Handle {
        assert!(self.reset(key, deadline));
        key
    }

    #[inline(always)]
    fn expire(&mut self, now: u64, mut fired: impl FnMut(V)) {
        self.expire(now).for_each(|timer| fired(timer.value));
    }

    #[inline(always)]
    fn next_wake(&mut self) -> Option<u64> {
        Self::next_wake(self)
    }
}

impl<V: Value> Contender for timer_queue::TimerQueue<V> {
    const NAME: &'static str = "timer-queue";
    type Value = V;
    type Handle = timer_queue::Timer;

    fn new(capacity: usize, now: u64) -> Self {
        let mut queue = Self::with_capacity(capacity);
        assert!(queue.poll(now).is_none());
        queue
    }

    #[inline(always)]
    fn read_ahead<'a>(&self, timers: impl Iterator<Item = &'a Self::Handle>) {
        black_box(timers.map(|&timer| self.get(timer).id()).sum::<usize>());
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: V) -> Self::Handle {
        self.insert(deadline, value)
    }

    #[inline(always)]
    fn cancel(&mut self, timer: Self::Handle) -> Option<V> {
        Some(self.remove(timer))
    }

    #[inline(always)]
    fn reset(&mut self, timer: Self::Handle, deadline: u64) -> Self::Handle {
        self.reset(timer, deadline);
        timer
    }

    #[inline(always)]
    fn expire(&mut self, now: u64, fired: impl FnMut(V)) {
        std::iter::from_fn(|| self.poll(now)).for_each(fired);
    }

    #[inline(always)]
    fn next_wake(&mut self) -> Option<u64> {
        self.next_timeout()
    }
}

/// A peer that takes `Instant`s, with ticks as milliseconds from `origin`.
pub struct ByInstant<W, V> {
    inner: W,
    origin: Instant,
    fired: Vec<V>,
}

impl<W, V> ByInstant<W, V> {
    fn with(make: impl FnOnce(Instant) -> W) -> Self {
        let origin = Instant::now();
        ByInstant { inner: make(origin), origin, fired: Vec::new() }
    }

    #[inline(always)]
    fn instant(&self, tick: u64) -> Instant {
        self.origin + Duration::from_millis(tick)
    }

    fn tick(&self, instant: Option<Instant>) -> Option<u64> {
        Some((instant? - self.origin).as_millis() as u64)
    }
}

pub type Nexus<V> = ByInstant<nexus_timer::Wheel<V>, V>;

impl<V: Value> Contender for Nexus<V> {
    const NAME: &'static str = "nexus-timer";
    type Value = V;
    type Handle = nexus_timer::TimerHandle<V>;

    fn new(capacity: usize, _now: u64) -> Self {
        Self::with(|origin| nexus_timer::Wheel::unbounded(capacity + 1, origin))
    }

    /// Its default levels are faster for short timeouts, but reach only 4.7 hours.
    fn far_reaching(capacity: usize, _now: u64) -> Self {
        let levels = nexus_timer::WheelBuilder::new().clk_shift(4).num_levels(8);
        Self::with(|origin| levels.unbounded(capacity + 1).build(origin).unwrap())
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: V) -> Self::Handle {
        self.inner.schedule(self.instant(deadline), value)
    }

    #[inline(always)]
    fn cancel(&mut self, handle: Self::Handle) -> Option<V> {
        self.inner.cancel(handle)
    }

    #[inline(always)]
    fn reset(&mut self, handle: Self::Handle, deadline: u64) -> Self::Handle {
        self.inner.reschedule(handle, self.instant(deadline))
    }

    #[inline(always)]
    fn expire(&mut self, now: u64, fired: impl FnMut(V)) {
        self.inner.poll_and_rebalance(self.instant(now), &mut self.fired);
        self.fired.drain(..).for_each(fired);
    }

    #[inline(always)]
    fn next_wake(&mut self) -> Option<u64> {
        self.tick(self.inner.next_deadline())
    }

    #[inline(always)]
    fn release(&mut self, handle: Self::Handle) {
        self.inner.free(handle);
    }
}

/// `slab_wheel::Millis` with two more levels, so that the longest lifetimes fit.
pub struct Years;

impl slab_wheel::Policy for Years {
    const SLOTS: &'static [usize] = &[256, 64, 64, 64, 64, 64];
    const RESOLUTION: &'static [u64] = &[1, 1 << 8, 1 << 14, 1 << 20, 1 << 26, 1 << 32];
}

pub type SlabWheel<V> = ByInstant<slab_wheel::TimingWheel<V, Years>, V>;

impl<V: Value> Contender for SlabWheel<V> {
    const NAME: &'static str = "slab-wheel";
    type Value = V;
    type Handle = slab_wheel::Key;

    fn new(_capacity: usize, now: u64) -> Self {
        let mut wheel = Self::with(slab_wheel::TimingWheel::starting_at);
        wheel.inner.advance_to(wheel.instant(now));
        wheel
    }

    #[inline(always)]
    fn read_ahead<'a>(&self, keys: impl Iterator<Item = &'a Self::Handle>) {
        black_box(keys.filter(|&&key| self.inner.contains(key)).count());
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: V) -> Self::Handle {
        self.inner.insert(self.instant(deadline), value)
    }

    #[inline(always)]
    fn cancel(&mut self, key: Self::Handle) -> Option<V> {
        self.inner.remove(key)
    }

    #[inline(always)]
    fn expire(&mut self, now: u64, mut fired: impl FnMut(V)) {
        self.inner.advance_to(self.instant(now));
        self.inner.drain_expired().for_each(|(_, value)| fired(value));
    }

    #[inline(always)]
    fn next_wake(&mut self) -> Option<u64> {
        self.tick(self.inner.next_expiry())
    }
}
