//! Where entries have gone when a wheel was compacted, so that their keys still find them.

use alloc::vec::Vec;

use super::key::Key;

/// The present key of each entry that has moved, in order of sequence. Only a key that finds nothing is looked up here.
#[derive(Default)]
pub(super) struct Forwarding(Vec<Key>);

impl Forwarding {
    /// The key that `key`'s timer was given when it moved. That timer may since have gone.
    #[cold]
    pub(super) fn follow(&self, key: Key) -> Option<Key> {
        self.0.binary_search_by_key(&key.sequence(), |moved| moved.sequence()).ok().map(|found| self.0[found])
    }

    /// Adds the new keys of entries that have `moved`, and forgets each key that no longer `is_current`.
    pub(super) fn update(&mut self, moved: Vec<Key>, is_current: impl FnMut(&Key) -> bool) {
        self.0.retain(is_current);
        self.0.extend(moved);
        self.0.sort_unstable_by_key(|key| key.sequence());
        self.0.shrink_to_fit();
    }
}
