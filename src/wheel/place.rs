//! Where an entry is filed, in one word.

/// The number of a cell in the slots or, above all of those, a position in the lineup or the heap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place(u64);

const LINEUP: u64 = 1 << 32;
const HEAP: u64 = 2 << 32;

impl Place {
    /// Stands in until the entry is filed.
    pub(super) const UNFILED: Place = Place(HEAP);

    #[inline]
    pub(super) fn in_cell(cell: u32) -> Place {
        Place(cell.into())
    }

    #[inline]
    pub(super) fn in_lineup(position: usize) -> Place {
        Place(LINEUP + position as u64)
    }

    #[inline]
    pub(super) fn in_heap(position: usize) -> Place {
        Place(HEAP + position as u64)
    }

    #[inline]
    pub(super) fn is_in_cell(self) -> bool {
        self.0 < LINEUP
    }

    #[inline]
    pub(super) fn is_in_heap(self) -> bool {
        self.0 >= HEAP
    }

    /// The cell or the position.
    #[inline]
    pub(super) fn number(self) -> u32 {
        self.0 as u32
    }
}
