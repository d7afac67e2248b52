//! One bit a slot, to find the next that holds anything without visiting the empty ones.

use crate::wheel::levels::geometry::{LEVELS, SLOTS};

const WORDS: usize = SLOTS / 64;

#[derive(Default)]
pub(super) struct Occupancy {
    words: [[u64; WORDS]; LEVELS],
    /// For each level, which of its words are not zero.
    summaries: [u8; LEVELS],
}

impl Occupancy {
    #[inline]
    pub(super) fn set(&mut self, slot: usize) {
        let (level, word) = (slot / SLOTS, slot % SLOTS / 64);
        self.words[level][word] |= 1 << (slot % 64);
        self.summaries[level] |= 1 << word;
    }

    #[inline]
    pub(super) fn unset(&mut self, slot: usize) {
        let (level, word) = (slot / SLOTS, slot % SLOTS / 64);
        self.words[level][word] &= !(1 << (slot % 64));
        self.summaries[level] &= !(u8::from(self.words[level][word] == 0) << word);
    }

    /// How many slots round its level the first occupied one is from `slot`, which itself counts as 0.
    #[inline]
    pub(super) fn distance_from(&self, slot: usize) -> Option<u64> {
        let (level, word) = (slot / SLOTS, slot % SLOTS / 64);
        let ahead = self.words[level][word] >> (slot % 64);
        if ahead != 0 {
            return Some(ahead.trailing_zeros().into());
        }
        let later_words = self.summaries[level].rotate_right(word as u32 + 1);
        if later_words == 0 {
            return None;
        }
        let word = (word + 1 + later_words.trailing_zeros() as usize) % WORDS;
        let found = word * 64 + self.words[level][word].trailing_zeros() as usize;
        Some((found.wrapping_sub(slot) % SLOTS) as u64)
    }
}
