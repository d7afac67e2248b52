//! One contender with a population of numbered timers, and the books that prove it did the work.

use fastrand::Rng;

use super::contenders::{Contender, Value};

pub struct Rig<C: Contender> {
    pub timers: C,
    pub now: u64,
    pub random: Rng,
    handles: Vec<Option<C::Handle>>,
    /// The numbers of the timers that the last `advance` fired.
    pub fired: Vec<usize>,
}

impl<C: Contender> Rig<C> {
    /// Empty, at a random uptime.
    pub fn new(population: usize, seed: u64) -> Self {
        Self::made_by(C::new, population, seed)
    }

    pub fn made_by(make: fn(usize, u64) -> C, population: usize, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let now = random.u64(0..1 << 36);
        let handles = std::iter::repeat_with(|| None).take(population).collect();
        let mut rig =
            Rig { timers: make(population, now), now, random, handles, fired: Vec::with_capacity(population) };
        rig.advance(now);
        rig
    }

    /// Sets timer `id`, which is not live.
    #[inline(always)]
    pub fn arm(&mut self, id: usize, delay: u64) {
        self.handles[id] = Some(self.timers.insert(self.now + delay, Value::new(id)));
    }

    #[inline(always)]
    pub fn cancel(&mut self, id: usize) {
        let handle = self.handles[id].take().expect("it is live");
        assert!(self.timers.cancel(handle).is_some_and(|value| value.id() == id));
    }

    #[inline(always)]
    pub fn reset(&mut self, id: usize, delay: u64) {
        let handle = self.handles[id].take().expect("it is live");
        self.handles[id] = Some(self.timers.reset(handle, self.now + delay));
    }

    /// Lets the contender read the timers that are about to be used, which are live.
    #[inline(always)]
    pub fn read_ahead(&self, ids: &[u32]) {
        self.timers.read_ahead(ids.iter().flat_map(|&id| &self.handles[id as usize]));
    }

    /// Moves time, and adds what fires to `fired`.
    #[inline(always)]
    pub fn advance(&mut self, now: u64) {
        self.now = now;
        self.timers.expire(now, |value| self.fired.push(value.id()));
    }

    #[inline(always)]
    fn retire(&mut self, id: usize) {
        self.timers.release(self.handles[id].take().expect("a timer fires once"));
    }

    pub fn forget_fired(&mut self) -> usize {
        let fired = self.fired.len();
        while let Some(id) = self.fired.pop() {
            self.retire(id);
        }
        fired
    }

    /// Sets again each timer that has fired, and says how many had.
    #[inline(always)]
    pub fn rearm_fired(&mut self, mut delay: impl FnMut(&mut Rng) -> u64) -> usize {
        let fired = self.fired.len();
        while let Some(id) = self.fired.pop() {
            self.retire(id);
            let delay = delay(&mut self.random);
            self.arm(id, delay);
        }
        fired
    }
}

/// Every timer that has not fired must still be there to cancel.
impl<C: Contender> Drop for Rig<C> {
    fn drop(&mut self) {
        self.forget_fired();
        for id in 0..self.handles.len() {
            if self.handles[id].is_some() {
                self.cancel(id);
            }
        }
    }
}
