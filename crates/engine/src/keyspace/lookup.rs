//! Finds keys.
//!
//! Invariant: a handler never sees a key or hash field that is past its deadline.

use super::{Holdings, Keyspace, Purpose};
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::data::key::Key;
use crate::data::notify::Class;
use crate::data::store::{BURST_KEYS, Entry, Hint, Place, search_ahead};
use crate::data::value::{Stored, Str, Type, Value, ValueRef};
use crate::state::client::{Is, Mode};
use crate::state::shard::access;
use shardwell_resp::Reply;

/// Of one command's keys, this many bursts are loaded ahead. More would not stay in the cache.
const MOST_BURSTS: usize = 16;

/// Records a use for the eviction policy.
#[inline(always)]
fn touch<'e>(
    mut entry: Entry<'e>,
    mode: Mode,
    held: &Holdings,
    rng: &mut fastrand::Rng,
) -> Entry<'e> {
    if !mode.is(Is::NoTouch) {
        let access = entry.marks().access;
        entry.set_access(access::touched(access, held.rules, held.stamp.now_seconds, rng));
    }
    entry
}

/// Replies with an entry's string, or with null. Returns false if it holds another type, or is
/// compressed.
#[inline(always)]
fn reply_entry(found: Option<Entry>, reply: &mut Reply) -> bool {
    #[inline(never)]
    fn reply_other(entry: Entry, reply: &mut Reply) -> bool {
        !entry.is_compressed()
            && entry.value().as_string().map(|string| Str::reply(Some(string), reply)).is_some()
    }

    // Deep in a lookup the compiler takes this for rare, and makes a call of each small copy.
    #[inline(never)]
    fn reply_text(text: &[u8], reply: &mut Reply) {
        reply.bulk(text);
    }

    match found.map(|entry| (entry, entry.text())) {
        Some((_, Some(text))) => reply_text(text, reply),
        Some((entry, None)) => return reply_other(entry, reply),
        None => reply.null(),
    }
    true
}

impl Keyspace<'_> {
    /// Where a live key lies. This is not a use of the key.
    #[inline(never)]
    pub(super) fn locate(&mut self, key: Key, purpose: Purpose) -> Option<Place> {
        let (place, entry) = self.table(key).lookup(key)?;
        if self.table(key).is_timed(place)
            && entry.next_deadline().is_some_and(|deadline| deadline < self.expiry_time())
        {
            return self.expire(key, place, purpose);
        }
        Some(place)
    }

    /// Locates a key for a command that uses it.
    #[inline(always)]
    pub(super) fn visit(&mut self, key: Key, purpose: Purpose) -> Option<Place> {
        self.use_entry(key, purpose).map(|(place, _)| place)
    }

    #[inline(always)]
    pub(super) fn use_entry(&mut self, key: Key, purpose: Purpose) -> Option<(Place, Entry<'_>)> {
        let (shard, db) = (self.shard_index(key), self.mode.db());
        // Deadlines are read only if one may have passed.
        if self.held.rules.events.has(Class::KeyMiss)
            || self.held.shards[shard].dbs[db].may_be_due_at(key.hash, self.expiry_time())
        {
            return self.use_entry_with_care(key, purpose);
        }
        let found = self.held.shards[shard].dbs[db].lookup_with(key, &self.hint);
        if purpose == Purpose::Read && self.running.counts_lookups {
            if found.is_some() { &self.held.stats.hits } else { &self.held.stats.misses }.add(1);
        }
        let (place, entry) = found?;
        Some((place, touch(entry, self.mode, &self.held, &mut self.rng)))
    }

    #[inline(never)]
    fn use_entry_with_care(&mut self, key: Key, purpose: Purpose) -> Option<(Place, Entry<'_>)> {
        let found = self.locate(key, purpose);
        if purpose == Purpose::Read && self.running.counts_lookups {
            if found.is_some() { &self.held.stats.hits } else { &self.held.stats.misses }.add(1);
            if found.is_none() {
                self.notify(Class::KeyMiss, "keymiss", key);
            }
        }
        let entry = self.held.shards[self.shard_index(key)].dbs[self.mode.db()].entry(found?);
        Some((found?, touch(entry, self.mode, &self.held, &mut self.rng)))
    }

    /// Makes a writing command's reads count as hits and misses, or no longer.
    pub(crate) fn count_lookups(&mut self, counts: bool) {
        self.running.counts_lookups = counts;
    }

    /// The key's entry, without using the key: for TYPE, TTL, OBJECT and the like.
    pub(crate) fn inspect(&mut self, key: Key) -> Option<Entry<'_>> {
        let mode = self.mode;
        self.mode = mode.with(Is::NoTouch, true);
        let place = self.visit(key, Purpose::Read);
        self.mode = mode;
        Some(self.table(key).entry(place?))
    }

    pub(crate) fn exists(&mut self, key: Key) -> bool {
        self.inspect(key).is_some()
    }

    /// A value of any type.
    #[inline(always)]
    pub(crate) fn value(&mut self, key: Key) -> Option<ValueRef<'_>> {
        let (place, entry) = self.use_entry(key, Purpose::Read)?;
        Some(match entry.is_compressed() {
            true => self.read_compressed(key, place),
            false => self.table(key).entry(place).value(),
        })
    }

    /// A copy of a key's value, and its deadline. This is not a use of the key.
    pub(crate) fn copy_of(&mut self, key: Key) -> Option<(Value<'static>, Option<i64>)> {
        self.inspect(key)?;
        let (_, entry) = self.table(key).lookup(key)?;
        Some((self.table(key).copy_value(entry), entry.deadline()))
    }

    /// Starts loading the keys among the remaining arguments: every `step`th, up to a limit.
    #[inline]
    pub(crate) fn prefetch(&self, args: &Args, step: usize) {
        if args.remaining() > step {
            let mut keys = args.clone().step_by(step).map(|key| self.key(key)).peekable();
            for _ in 0..MOST_BURSTS {
                let hashes = keys.by_ref().take(BURST_KEYS).map(|key| (self.table(key), key.hash));
                search_ahead(hashes, &mut [Hint::NONE; BURST_KEYS]);
                if keys.peek().is_none() {
                    break;
                }
            }
        }
    }

    /// Uses a key even under CLIENT NO-TOUCH.
    pub(crate) fn refresh(&mut self, key: Key) -> bool {
        let mode = self.mode;
        self.mode = mode.with(Is::NoTouch, false);
        let found = self.visit(key, Purpose::Read).is_some();
        self.mode = mode;
        found
    }

    /// The values of several keys at once, of any types.
    pub(crate) fn values(&mut self, keys: &[Key]) -> Vec<Option<ValueRef<'_>>> {
        // Expiring one key may move another, so places are taken afterwards.
        let live: Vec<bool> =
            keys.iter().map(|key| self.visit(*key, Purpose::Read).is_some()).collect();
        let shards: Vec<_> = keys.iter().map(|key| self.shard_index(*key)).collect();
        let Self { held, expanded, mode, .. } = self;
        expanded.resize(keys.len(), None);
        let found = keys.iter().zip(shards).zip(live).zip(expanded);
        found
            .map(|(((key, shard), is_live), scratch)| {
                let table = &held.shards[shard].dbs[mode.db()];
                let (_, entry) = table.lookup(*key).filter(|_| is_live)?;
                held.stats.expansions.add(entry.is_compressed().into());
                Some(table.plain(entry, scratch))
            })
            .collect()
    }

    #[inline]
    pub(crate) fn read<T: Stored>(&mut self, key: Key) -> Result<Option<&T>> {
        match self.value(key).map(T::from_ref) {
            Some(None) => Err(Error::WRONG_TYPE),
            value => Ok(value.flatten()),
        }
    }

    pub(crate) fn read_many<T: Stored>(&mut self, keys: &[Key]) -> Result<Vec<Option<&T>>> {
        let typed = |value| T::from_ref(value).ok_or(Error::WRONG_TYPE);
        self.values(keys).into_iter().map(|value| value.map(typed).transpose()).collect()
    }

    #[inline(always)]
    pub(crate) fn string(&mut self, key: Key) -> Result<Option<Str<'_>>> {
        match self.value(key).map(ValueRef::as_string) {
            Some(None) => Err(Error::WRONG_TYPE),
            string => Ok(string.flatten()),
        }
    }

    /// Replies with a key's string, or with null if it is missing. Returns false, and replies
    /// nothing, if it holds another type.
    #[inline(always)]
    pub(crate) fn reply_string(&mut self, key: Key, reply: &mut Reply) -> bool {
        reply_entry(self.use_entry(key, Purpose::Read).map(|(_, entry)| entry), reply)
            || self.reply_compressed_string(key, reply)
    }

    #[inline(never)]
    fn reply_compressed_string(&mut self, key: Key, reply: &mut Reply) -> bool {
        let found = self.table(key).lookup(key).filter(|(_, it)| it.type_of() == Type::String);
        let Some((place, _)) = found else { return false };
        Str::reply(self.read_compressed(key, place).as_string(), reply);
        true
    }

    /// The same for at most `most` keys in turn, noting where each reply ends. It stops before a key
    /// that may be due, is compressed or holds another type, and returns the number of replies.
    #[inline(always)]
    pub(crate) fn reply_strings<'k>(
        &self,
        mode: Mode,
        mut keys: impl Iterator<Item = (Key<'k>, &'k Hint, &'k mut usize)>,
        most: usize,
        reply: &mut Reply,
    ) -> usize {
        let (held, now, db) = (&self.held, self.expiry_time(), mode.db());
        // LFU draws a random number, which must depend on the command's place.
        if held.rules.events.has(Class::KeyMiss) || held.rules.policy.is_lfu() {
            return 0;
        }
        let (shards, mut count, mut misses) = (&*held.shards, 0, 0);
        let only_table = if let [shard] = shards { Some(&shard.dbs[db]) } else { None };
        while count < most
            && let Some((key, hint, end)) = keys.next()
            && let table = only_table.unwrap_or_else(|| &shards[self.index_of(key.hash)].dbs[db])
            && !table.may_be_due_at(key.hash, now)
            && let found = table.lookup_with(key, hint).map(|(_, entry)| entry)
            && reply_entry(found, reply)
        {
            match found {
                Some(entry) => _ = touch(entry, mode, held, &mut fastrand::Rng::with_seed(0)),
                None => misses += 1,
            }
            (*end, count) = (reply.position(), count + 1);
        }
        held.stats.hits.add(count as u64 - misses);
        held.stats.misses.add(misses);
        count
    }

    /// Whether this server must not delete keys of its own accord.
    #[inline]
    pub(super) fn is_frozen(&self) -> bool {
        self.held.rules.replica | self.held.rules.paused | self.held.rules.importing
    }

    /// Whether the client sees keys and fields that are past their deadlines.
    #[inline]
    pub(super) fn ignores_deadlines(&self) -> bool {
        self.is_replay() || self.held.rules.importing && self.mode.is(Is::ImportSource)
    }

    /// Whether setting this deadline deletes at once. A replay or an import leaves that to a later DEL.
    #[inline]
    pub(crate) fn is_past(&self, deadline: i64) -> bool {
        deadline <= self.now() && !self.is_replay() && !self.held.rules.importing
    }
}
