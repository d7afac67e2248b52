//! Where tasks are held: in pages that never move, each entry behind a lock of its own.
//!
//! A task's entry has the same index as its timer in the shard's wheel. Whoever takes the task out of the entry owns
//! it, which settles every race between cancelling and firing, and needs nothing of the shard but the page.
//! An entry's lock is used only while its page is shared with a thread that cancels there.

use std::collections::BinaryHeap;
use std::num::NonZeroU64;
use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, Weak};
use std::{iter, mem};

use crossbeam_utils::CachePadded;

use super::work::Work;
use crate::clock::Nanos;
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::{self, SpinGuard, SpinLock};
use crate::wheel::Key;

const PAGE: usize = sync::small_in_models(256, 2);
/// Empty pages that are kept, so that a load which ebbs and flows does not free and allocate them over and over.
const SPARE: usize = 32;

pub(super) struct Pending {
    /// That of the task's key. The entry may have gone to another task since a key was made.
    pub(super) sequence: NonZeroU64,
    pub(super) deadline: Nanos,
    pub(super) work: Work,
}

/// One cache line, so that a cancel does not take the next task's line from the thread that is writing it.
#[derive(Default)]
#[repr(align(64))]
struct Entry(SpinLock<Option<Pending>>);

type Entries = Box<[Entry; PAGE]>;

/// Sole access to an entry, which holds the task that was asked for until that is taken.
pub(super) enum EntryGuard<'a> {
    Private(&'a mut Option<Pending>),
    Shared(SpinGuard<'a, Option<Pending>>),
}

impl<'a> EntryGuard<'a> {
    #[inline(always)]
    fn if_it_holds(self, key: Key) -> Option<EntryGuard<'a>> {
        self.as_ref().is_some_and(|task| task.sequence == key.sequence()).then_some(self)
    }
}

impl Deref for EntryGuard<'_> {
    type Target = Option<Pending>;

    #[inline(always)]
    fn deref(&self) -> &Option<Pending> {
        match self {
            EntryGuard::Private(entry) => entry,
            EntryGuard::Shared(entry) => entry,
        }
    }
}

impl DerefMut for EntryGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Option<Pending> {
        match self {
            EntryGuard::Private(entry) => entry,
            EntryGuard::Shared(entry) => entry,
        }
    }
}

#[inline(always)]
fn prefetch(entries: &Entries, index: u32) {
    branches::prefetch_write_data::<Entry, 0>(&entries[index as usize % PAGE]);
}

#[inline(always)]
fn page_number(key: Key) -> usize {
    key.index() as usize / PAGE
}

#[inline(always)]
fn offset(key: Key) -> usize {
    key.index() as usize % PAGE
}

/// A page that other threads can reach. It is padded to keep its reference counts off the line that all of them read.
pub(super) struct SharedPage {
    entries: Entries,
    /// The shard has given the page up, and may have another by the same number.
    is_stale: AtomicBool,
}

impl SharedPage {
    /// A page went stale before any key for its successor was made, so whoever has such a key sees that.
    #[inline]
    fn is_current(&self) -> bool {
        !self.is_stale.load(Relaxed)
    }

    #[inline]
    pub(super) fn lock(&self, key: Key) -> Option<EntryGuard<'_>> {
        EntryGuard::Shared(self.entries[offset(key)].0.lock()).if_it_holds(key)
    }
}

#[derive(Default)]
enum Storage {
    #[default]
    Freed,
    /// The shard's lock is enough to guard it.
    Private(Entries),
    /// Another thread has cancelled a task here since the page was last empty.
    Shared(Arc<CachePadded<SharedPage>>),
}

impl Storage {
    #[inline(always)]
    fn lock(&mut self, key: Key) -> Option<EntryGuard<'_>> {
        match self {
            Storage::Private(entries) => Some(EntryGuard::Private(entries[offset(key)].0.get_mut())),
            Storage::Shared(page) => Some(EntryGuard::Shared(page.entries[offset(key)].0.lock())),
            Storage::Freed => None,
        }
    }

    fn share(self) -> Storage {
        let Storage::Private(entries) = self else { return self };
        Storage::Shared(Arc::new(SharedPage { entries, is_stale: AtomicBool::new(false) }.into()))
    }

    /// Makes it private again, unless another thread has it in hand.
    fn take_back(self) -> Storage {
        let Storage::Shared(page) = self else { return self };
        Arc::try_unwrap(page).map_or_else(Storage::Shared, |page| Storage::Private(page.into_inner().entries))
    }
}

#[derive(Default)]
struct Page {
    storage: Storage,
    /// The timers in the wheel whose index is on this page.
    timers: u32,
    is_spare: bool,
}

/// One shard's pages, under its lock.
pub(super) struct Pages {
    pages: Vec<Page>,
    /// The numbers of the pages that have been empty and not freed. Some may be in use again.
    spare: BinaryHeap<usize>,
    /// The pages below this number are never freed.
    kept: usize,
}

impl Pages {
    pub(super) fn new(kept_tasks: usize) -> Pages {
        Pages { pages: Vec::new(), spare: BinaryHeap::new(), kept: kept_tasks.div_ceil(PAGE) }
    }

    /// Allocates the pages that are never freed.
    pub(super) fn reserve(&mut self) {
        (0..self.kept).for_each(|number| self.allocate(number));
    }

    #[cold]
    fn allocate(&mut self, number: usize) {
        if number >= self.pages.len() {
            self.pages.resize_with(number + 1, Page::default);
        }
        let entries: Box<[Entry]> = iter::repeat_with(Entry::default).take(PAGE).collect();
        self.pages[number].storage = entries.try_into().map_or(Storage::Freed, Storage::Private);
    }

    /// Puts a task in the entry for `key`, which the wheel has just made.
    #[inline(always)]
    pub(super) fn insert(&mut self, key: Key, deadline: Nanos, work: impl FnOnce() -> Work) {
        let number = page_number(key);
        // An empty page fills in order, and the core that last cancelled there may have its entries.
        self.prefetch_in(number, key.index() + 8);
        loop {
            if let Some(Page { storage, timers, .. }) = self.pages.get_mut(number)
                && let Some(mut entry) = storage.lock(key)
            {
                *timers += 1;
                // The entry is empty. Saying so keeps a destructor's code out of this path.
                mem::forget(entry.replace(Pending { sequence: key.sequence(), deadline, work: work() }));
                return;
            }
            self.allocate(number);
        }
    }

    #[inline(always)]
    pub(super) fn lock(&mut self, key: Key) -> Option<EntryGuard<'_>> {
        self.pages.get_mut(page_number(key))?.storage.lock(key)?.if_it_holds(key)
    }

    /// Starts to bring the entry for `key` into cache. Locking it would wait out each cache miss in turn.
    #[inline(always)]
    pub(super) fn prefetch(&self, key: Key) {
        self.prefetch_in(page_number(key), key.index());
    }

    #[inline(always)]
    fn prefetch_in(&self, number: usize, index: u32) {
        match self.pages.get(number).map(|page| &page.storage) {
            Some(Storage::Private(entries)) => prefetch(entries, index),
            Some(Storage::Shared(page)) => prefetch(&page.entries, index),
            Some(Storage::Freed) | None => {}
        }
    }

    /// Call when the wheel has let go of `key`, whose entry is empty.
    #[inline(always)]
    pub(super) fn release(&mut self, key: Key) {
        let number = page_number(key);
        let page = &mut self.pages[number];
        page.timers -= 1;
        if page.timers == 0 && (matches!(page.storage, Storage::Shared(_)) || !page.is_spare && number >= self.kept) {
            self.retire(number);
        }
    }

    /// Takes back a page that has emptied. If too many are spare it frees the highest, since new tasks take the lowest.
    #[inline(never)]
    fn retire(&mut self, number: usize) {
        let page = &mut self.pages[number];
        page.storage = mem::take(&mut page.storage).take_back();
        if number < self.kept || mem::replace(&mut page.is_spare, true) {
            return;
        }
        self.spare.push(number);
        if self.spare.len() > SPARE
            && let Some(highest) = self.spare.pop()
        {
            let page = &mut self.pages[highest];
            page.is_spare = false;
            if page.timers == 0
                && let Storage::Shared(shared) = mem::take(&mut page.storage)
            {
                shared.is_stale.store(true, Relaxed);
            }
        }
    }

    /// The page for `key`, for a thread to use without this shard's lock.
    pub(super) fn share(&mut self, key: Key) -> Option<Arc<CachePadded<SharedPage>>> {
        let storage = &mut self.pages.get_mut(page_number(key))?.storage;
        *storage = mem::take(storage).share();
        if let Storage::Shared(page) = storage { Some(Arc::clone(page)) } else { None }
    }
}

/// The pages of other shards that a thread has cancelled on, by shard.
#[derive(Default)]
pub(in crate::timer) struct PageCache(Vec<KnownPages>);

#[derive(Default)]
struct KnownPages {
    /// The number of the last one used, and that page. Cancels tend to come in the order of scheduling, and this spares
    /// each of them two changes of a reference count.
    last: Option<(usize, Arc<CachePadded<SharedPage>>)>,
    /// By number. These do not keep a page's entries alive.
    all: Vec<Weak<CachePadded<SharedPage>>>,
    read_ahead: ReadAhead,
}

/// Each entry that a cancel locks is in another core's cache. While cancels go up through a page, as they do when
/// replies come in the order of their requests, this fetches the next few entries meanwhile.
#[derive(Default)]
struct ReadAhead {
    last_index: u32,
    /// Whether that one closely followed the one before it.
    in_sequence: bool,
}

impl ReadAhead {
    const DISTANCE: u32 = 12;
    const LONGEST_STEP: u32 = 4;

    /// The indices to prefetch for a cancel at `index`.
    #[inline(always)]
    fn advance(&mut self, index: u32) -> Range<u32> {
        let step = index.wrapping_sub(mem::replace(&mut self.last_index, index));
        let follows = step <= Self::LONGEST_STEP;
        let end = (index + 1 + Self::DISTANCE).min((index / PAGE as u32 + 1) * PAGE as u32);
        match (mem::replace(&mut self.in_sequence, follows), follows) {
            (true, true) if index % PAGE as u32 >= step => index + 1 + Self::DISTANCE - step..end,
            // A sequence has begun, or jumped to where it goes on.
            (true, _) | (_, true) => index + 1..end,
            (false, false) => end..end,
        }
    }
}

impl PageCache {
    /// The page of `shard` for `key`. If it is not known, it is got from `fetch`.
    #[inline(always)]
    pub(super) fn get(
        &mut self,
        shard: usize,
        key: Key,
        fetch: impl FnOnce() -> Option<Arc<CachePadded<SharedPage>>>,
    ) -> Option<&SharedPage> {
        let number = page_number(key);
        let last = self.0.get(shard).and_then(|known| known.last.as_ref());
        if !last.is_some_and(|(last, page)| *last == number && page.is_current()) {
            self.look_up(shard, number, fetch)?;
        }
        let KnownPages { last, read_ahead, .. } = &mut self.0[shard];
        let (_, page) = last.as_ref()?;
        read_ahead.advance(key.index()).for_each(|index| prefetch(&page.entries, index));
        Some(page)
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        shard: usize,
        number: usize,
        fetch: impl FnOnce() -> Option<Arc<CachePadded<SharedPage>>>,
    ) -> Option<()> {
        self.0.resize_with(self.0.len().max(shard + 1), KnownPages::default);
        let KnownPages { last, all, .. } = &mut self.0[shard];
        let page = all.get(number).and_then(Weak::upgrade).filter(|page| page.is_current()).or_else(|| {
            let page = fetch()?;
            all.resize_with(all.len().max(number + 1), Weak::new);
            all[number] = Arc::downgrade(&page);
            Some(page)
        })?;
        *last = Some((number, page));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::work::Closure;
    use super::*;

    fn insert(pages: &mut Pages, sequence: u64, page: usize) -> Key {
        let key = Key::from_parts(sequence.try_into().unwrap(), (page * PAGE) as u32);
        pages.insert(key, 0, || Work::Once(Closure::new(|| ())));
        key
    }

    #[test]
    fn an_entry_is_one_cache_line() {
        assert_eq!(size_of::<Entry>(), 64);
    }

    #[test]
    fn an_emptied_page_is_private_again_once_no_thread_has_it_in_hand_and_can_be_shared_anew() {
        let (mut pages, mut cache) = (Pages::new(0), PageCache::default());
        let keys = [insert(&mut pages, 1, 0), insert(&mut pages, 2, 1)];
        for key in keys {
            assert!(cache.get(0, key, || pages.share(key)).unwrap().lock(key).unwrap().take().is_some());
        }
        keys.into_iter().for_each(|key| pages.release(key));
        let keys = [insert(&mut pages, 3, 0), insert(&mut pages, 4, 1)];
        assert!(matches!(pages.lock(keys[0]), Some(EntryGuard::Private(_))));
        assert!(matches!(pages.lock(keys[1]), Some(EntryGuard::Shared(_))));
        for key in keys {
            assert!(cache.get(0, key, || pages.share(key)).unwrap().lock(key).is_some());
        }
    }

    #[test]
    fn a_page_that_another_thread_keeps_alive_is_not_taken_for_its_successor() {
        let (mut pages, mut cache) = (Pages::new(0), PageCache::default());
        let old = insert(&mut pages, 1, SPARE);
        let _in_use_elsewhere = pages.share(old);
        assert!(cache.get(0, old, || pages.share(old)).unwrap().lock(old).unwrap().take().is_some());
        pages.release(old);
        for lower in 0..SPARE {
            let key = insert(&mut pages, 2, lower);
            pages.lock(key).unwrap().take();
            pages.release(key);
        }
        let new = insert(&mut pages, 3, SPARE);
        assert!(cache.get(0, new, || pages.share(new)).unwrap().lock(new).is_some());
    }
}
