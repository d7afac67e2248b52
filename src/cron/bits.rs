//! Sets of small numbers.

/// A set of numbers below 64.
#[derive(Clone, Copy, Default)]
pub(super) struct Bits(pub(super) u64);

impl Bits {
    pub(super) fn insert(&mut self, value: u32) {
        self.0 |= 1 << value;
    }

    pub(super) fn contains(self, value: u32) -> bool {
        self.0 >> value & 1 == 1
    }

    pub(super) fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub(super) fn below(self, end: u32) -> Bits {
        Bits(self.0 & !(u64::MAX << end))
    }

    pub(super) fn at_least(self, start: u32) -> Bits {
        Bits(self.0 & u64::MAX << start)
    }

    pub(super) fn first(self) -> Option<u32> {
        (self.0 != 0).then(|| self.0.trailing_zeros())
    }

    pub(super) fn last(self) -> Option<u32> {
        self.0.checked_ilog2()
    }

    pub(super) fn iter(self) -> Iter {
        Iter(self)
    }
}

pub(super) struct Iter(Bits);

impl Iterator for Iter {
    type Item = u32;

    fn next(&mut self) -> Option<u32> {
        self.0.first().inspect(|value| self.0.0 ^= 1 << value)
    }
}

impl DoubleEndedIterator for Iter {
    fn next_back(&mut self) -> Option<u32> {
        self.0.last().inspect(|value| self.0.0 ^= 1 << value)
    }
}
