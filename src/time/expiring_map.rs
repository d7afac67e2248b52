//! A hash map whose entries expire.

use std::borrow::Borrow;
use std::fmt;
use std::future::poll_fn;
use std::hash::{BuildHasher, Hash, RandomState};
use std::task::{Context, Poll};
use std::time::Duration;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::delay_queue::{DelayQueue, Expired};
use super::instant::Instant;
use crate::clock::{Nanos, nanos};
use crate::timer::Timer;
use crate::wheel::Key;

/// With more entries than this, the table is likely to be out of cache.
const FITS_IN_CACHE: usize = 1 << 16;

/// A hash map whose entries expire unless they are touched in time: sessions, leases, requests that await a reply.
///
/// Each key is stored once, and need not be `Clone`. An entry that has expired stays until you take it, so that you can
/// clean up after it: await [`next_expired`](Self::next_expired), or call [`pop_expired`](Self::pop_expired) from an
/// event loop. Until then it counts in [`len`](Self::len), but look-ups do not find it and a touch does not revive it.
///
/// Its time is that of the [current](Timer::enter) timer, so it follows virtual time in tests. With the `stream`
/// feature it is a `Stream`.
///
/// ```
/// # use std::time::Duration;
/// # tickwheel::ManualClock::new().block_on(async |_| {
/// let mut sessions = tickwheel::ExpiringMap::new(Duration::from_secs(60));
/// sessions.insert("4f2a".to_owned(), "reader");
/// sessions.insert("9c01".to_owned(), "editor");
///
/// tickwheel::time::sleep(Duration::from_secs(45)).await;
/// assert_eq!(sessions.touch("4f2a"), Some(&mut "reader"));
///
/// assert_eq!(sessions.next_expired().await, ("9c01".to_owned(), "editor"));
/// assert_eq!(sessions.get("4f2a"), Some(&"reader"));
/// # });
/// ```
pub struct ExpiringMap<K, V, S = RandomState> {
    /// Owns the keys and values. The table only says where they are.
    queue: DelayQueue<Item<K, V>>,
    table: HashTable<Bucket>,
    hasher: S,
    ttl: Duration,
}

struct Item<K, V> {
    key: K,
    value: V,
    ttl: Nanos,
    /// So that an item that expires can find its bucket without being hashed again.
    hash: ShortHash,
}

/// Where an item is in the queue, with its hash, so that growing the table reads no item.
#[derive(Clone, Copy)]
struct Bucket {
    index: u32,
    hash: ShortHash,
}

#[derive(Clone, Copy, PartialEq)]
struct ShortHash(u32);

impl ShortHash {
    /// The table uses both the lowest bits and the highest.
    #[inline(always)]
    fn widen(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }
}

impl Bucket {
    /// The key in `queue` of this bucket's item, if that is the one with this `hash` and `key`.
    #[inline(always)]
    fn find<K: Borrow<Q>, V, Q: Eq + ?Sized>(
        &self,
        hash: ShortHash,
        key: &Q,
        queue: &DelayQueue<Item<K, V>>,
    ) -> Option<Key> {
        let (found, item) = (self.hash == hash).then(|| queue.at_index(self.index))??;
        (item.key.borrow() == key).then_some(found)
    }

    #[inline(always)]
    fn rehash(&self) -> u64 {
        self.hash.widen()
    }
}

impl<K, V> ExpiringMap<K, V> {
    /// An empty map on the [current](Timer::enter) timer, whose entries live for `ttl` from their last insert or touch.
    pub fn new(ttl: Duration) -> Self {
        ExpiringMap::with_hasher(ttl, RandomState::new())
    }

    /// An empty map on `timer`.
    pub fn with_timer(ttl: Duration, timer: &Timer) -> Self {
        let _current = timer.enter();
        ExpiringMap::new(ttl)
    }
}

impl<K, V, S> ExpiringMap<K, V, S> {
    /// An empty map that hashes with `hasher`. The default is std's, which is safe with keys that a client chooses.
    pub fn with_hasher(ttl: Duration, hasher: S) -> Self {
        ExpiringMap { queue: DelayQueue::new(), table: HashTable::new(), hasher, ttl }
    }

    /// Waits for the next entry to expire, and takes it. While the map is empty it waits, so it suits a `select!` loop.
    /// Dropping the future loses nothing.
    pub async fn next_expired(&mut self) -> (K, V) {
        poll_fn(|context| match self.poll_expired(context) {
            Poll::Ready(Some(entry)) => Poll::Ready(entry),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        })
        .await
    }

    /// Polls for the next entry to expire, as [`DelayQueue::poll_expired`] does. Gives `None` while the map is empty.
    #[inline]
    pub fn poll_expired(&mut self, context: &mut Context<'_>) -> Poll<Option<(K, V)>> {
        self.queue.poll_expired(context).map(|item| item.map(|item| self.forget(item)))
    }

    /// Takes the next entry that has expired, if there is one. It needs no executor.
    #[inline]
    pub fn pop_expired(&mut self) -> Option<(K, V)> {
        self.queue.pop_expired().map(|item| self.forget(item))
    }

    /// How long an event loop may block before it calls [`pop_expired`](Self::pop_expired), or `None` if the map is
    /// empty.
    pub fn timeout(&self) -> Option<Duration> {
        self.queue.timeout()
    }

    /// Removes the bucket of an item that has left the queue.
    #[inline(always)]
    fn forget(&mut self, item: Expired<Item<K, V>>) -> (K, V) {
        if let Ok(bucket) =
            self.table.find_entry(item.get_ref().hash.widen(), |bucket| bucket.index == item.key().index())
        {
            bucket.remove();
        }
        let Item { key, value, .. } = item.into_inner();
        (key, value)
    }

    /// The number of entries, including any that have expired but are not yet taken.
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether there are no entries, expired or not.
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The entries that have not expired, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let now = self.queue.clock().now();
        self.queue.items().filter(move |&(_, &(at, _))| at > now).map(|(_, (_, item))| (&item.key, &item.value))
    }

    /// Drops each entry, expired or not, for which `keep` returns false.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        for key in Vec::from_iter(self.queue.items().map(|(key, _)| key)) {
            if self.queue.get_mut(&key).is_some_and(|item| !keep(&item.key, &mut item.value)) {
                let item = self.queue.remove(&key);
                self.forget(item);
            }
        }
    }

    /// Drops every entry, and keeps the capacity.
    pub fn clear(&mut self) {
        // In this order, a destructor that panics cannot leave a bucket without its item.
        self.table.clear();
        self.queue.clear();
    }

    /// How many entries there is room for.
    pub fn capacity(&self) -> usize {
        self.queue.capacity().min(self.table.capacity())
    }

    /// Makes room for `additional` more entries.
    ///
    /// # Panics
    ///
    /// If that would make 2^30 or more.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        self.queue.reserve(additional);
        self.table.reserve(additional, Bucket::rehash);
    }

    /// Frees the memory that past entries left behind.
    pub fn shrink_to_fit(&mut self) {
        self.queue.shrink_to_fit();
        // The items may have moved.
        self.table = HashTable::with_capacity(self.len());
        for (key, (_, item)) in self.queue.items() {
            self.table.insert_unique(item.hash.widen(), Bucket { index: key.index(), hash: item.hash }, Bucket::rehash);
        }
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> ExpiringMap<K, V, S> {
    /// Sets the value for `key`, to live for the map's time from now.
    ///
    /// It returns the value that it replaces, even one that had expired, since that will not now come out.
    ///
    /// # Panics
    ///
    /// If the map is full, at 2^30 entries.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.insert_with_ttl(key, value, self.ttl)
    }

    /// As [`insert`](Self::insert), but this entry lives for `ttl`, from now and from each touch.
    ///
    /// # Panics
    ///
    /// If the map is full, at 2^30 entries.
    #[inline]
    pub fn insert_with_ttl(&mut self, key: K, value: V, ttl: Duration) -> Option<V> {
        let hash = self.hash(&key);
        match self.table.entry(hash.widen(), |bucket| bucket.find(hash, &key, &self.queue).is_some(), Bucket::rehash) {
            Entry::Occupied(bucket) => {
                let (key, _) = self.queue.at_index(bucket.get().index)?;
                self.queue.reset(&key, ttl);
                let item = self.queue.get_mut(&key)?;
                item.ttl = nanos(ttl);
                Some(std::mem::replace(&mut item.value, value))
            }
            Entry::Vacant(bucket) => {
                let key = self.queue.insert(Item { key, value, ttl: nanos(ttl), hash }, ttl);
                bucket.insert(Bucket { index: key.index(), hash });
                None
            }
        }
    }

    /// Gives the entry its whole time to live again, and returns its value. `None` if it is absent or has expired.
    #[inline]
    pub fn touch<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let hash = self.hash_and_prefetch(key);
        // Reading the clock waits for the cache misses before it, so it comes between the prefetch and the look-up.
        let now = self.queue.clock().now_or_later();
        let key = self.find(hash, key)?;
        self.queue.renew(key, now, |item| item.ttl).map(|item| &mut item.value)
    }

    /// The value for `key`, unless it has expired. This does not prolong its life.
    #[inline]
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.queue.get(&self.find_live(key)?).map(|item| &item.value)
    }

    /// The value for `key`, unless it has expired. This does not prolong its life.
    #[inline]
    pub fn get_mut<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.queue.get_mut(&self.find_live(key)?).map(|item| &mut item.value)
    }

    /// Whether there is an entry for `key` that has not expired.
    #[inline]
    pub fn contains_key<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.find_live(key).is_some()
    }

    /// When the entry for `key` will expire, unless it already has.
    pub fn deadline<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Instant>
    where
        K: Borrow<Q>,
    {
        Some(self.queue.deadline(&self.find_live(key)?))
    }

    /// Takes the entry for `key` out, and returns its value: even one that had expired, since that will not now come
    /// out.
    #[inline]
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let hash = self.hash(key);
        let found = self.table.find_entry(hash.widen(), |bucket| bucket.find(hash, key, &self.queue).is_some());
        let (key, _) = self.queue.at_index(found.ok()?.remove().0.index)?;
        Some(self.queue.try_remove(&key)?.into_inner().value)
    }

    #[inline(always)]
    fn hash<Q: Hash + ?Sized>(&self, key: &Q) -> ShortHash {
        let hash = self.hasher.hash_one(key);
        ShortHash((hash ^ hash >> 32) as u32)
    }

    /// Hashes a key that is expected to be there, and starts to fetch its bucket.
    ///
    /// The table reads its tags before it picks a bucket, which is two cache misses in a row. But most keys are in or
    /// near the first bucket that it could pick.
    #[inline(always)]
    fn hash_and_prefetch<Q: Hash + ?Sized>(&self, key: &Q) -> ShortHash {
        let hash = self.hash(key);
        if self.table.len() > FITS_IN_CACHE
            && let Some(likely) = self.table.get_bucket(hash.widen() as usize & (self.table.num_buckets() - 1))
        {
            branches::prefetch_read_data::<_, 0>(likely);
        }
        hash
    }

    #[inline(always)]
    fn find<Q: Eq + ?Sized>(&self, hash: ShortHash, key: &Q) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        self.table.iter_hash(hash.widen()).find_map(|bucket| bucket.find(hash, key, &self.queue))
    }

    #[inline(always)]
    fn find_live<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Key>
    where
        K: Borrow<Q>,
    {
        self.find(self.hash_and_prefetch(key), key).filter(|&key| self.queue.is_waiting(key))
    }
}

/// Entries are never pinned.
impl<K, V, S> Unpin for ExpiringMap<K, V, S> {}

impl<K, V, S> fmt::Debug for ExpiringMap<K, V, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExpiringMap").field("len", &self.len()).field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

#[cfg(feature = "stream")]
impl<K, V, S> futures_core::Stream for ExpiringMap<K, V, S> {
    type Item = (K, V);

    fn poll_next(self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<(K, V)>> {
        self.get_mut().poll_expired(context)
    }
}
