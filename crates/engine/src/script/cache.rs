//! The scripts that EVAL and SCRIPT LOAD have been given, and each thread's index of them.
//!
//! Invariant: a script never changes, so an index can be stale only about whether it is still
//! cached. Using one that a thread knows takes no lock, and writes nothing until the next is added.

use super::api::{self, Digest};
use super::confinement::Verdict;
use super::flags::Flags;
use hashbrown::HashMap;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// How many scripts are kept that came only through EVAL, which applications often build anew.
const MAX_EVICTABLE: usize = 500;

/// How a call names its script.
#[derive(Clone, Copy)]
pub enum Name<'a> {
    Source(&'a [u8]),
    Digest(&'a Digest),
}

impl Name<'_> {
    pub fn digest(self) -> Digest {
        match self {
            Self::Source(source) => api::digest(source),
            Self::Digest(digest) => *digest,
        }
    }
}

pub struct Script {
    pub digest: Digest,
    pub source: Arc<[u8]>,
    /// It has none without a `#!` line.
    pub flags: Option<Flags>,
    pub verdict: Verdict,
    is_cached: AtomicBool,
    last_used: AtomicU64,
}

impl Script {
    pub fn new(digest: Digest, source: &[u8], flags: Option<Flags>, verdict: Verdict) -> Self {
        let (is_cached, last_used) = (true.into(), 0.into());
        Self { digest, source: source.into(), flags, verdict, is_cached, last_used }
    }
}

#[derive(Default)]
pub struct Cache {
    content: Mutex<Content>,
    /// The number of scripts added so far, which serves as the time.
    clock: AtomicU64,
}

/// A time of use, and the time of adding, which breaks ties.
type Age = (u64, u64);

#[derive(Default)]
struct Content {
    /// Each with its key in `evictable`, unless SCRIPT LOAD has asked for it.
    scripts: HashMap<Digest, (Arc<Script>, Option<Age>)>,
    /// By an age that is brought up to date only when it comes first.
    evictable: BTreeMap<Age, Digest>,
    evicted: u64,
}

impl Cache {
    /// The number of scripts, and of those evicted.
    pub fn counts(&self) -> (usize, u64) {
        let content = self.content.lock();
        (content.scripts.len(), content.evicted)
    }

    pub fn reset_stats(&self) {
        self.content.lock().evicted = 0;
    }

    pub fn get(&self, digest: &Digest) -> Option<Arc<Script>> {
        self.content.lock().scripts.get(digest).map(|(script, _)| script.clone())
    }

    pub fn all(&self) -> Vec<Arc<Script>> {
        self.content.lock().scripts.values().map(|(script, _)| script.clone()).collect()
    }

    #[inline]
    pub fn note_use(&self, script: &Script) {
        let now = self.clock.load(Relaxed);
        if script.last_used.load(Relaxed) != now {
            script.last_used.store(now, Relaxed);
        }
    }

    /// Returns the script of that digest, which another thread may have added meanwhile.
    pub fn add(&self, script: Script, keep: bool) -> Arc<Script> {
        let content = &mut *self.content.lock();
        let (script, _) = content.scripts.entry(script.digest).or_insert_with(|| {
            let now = self.clock.fetch_add(1, Relaxed) + 1;
            script.last_used.store(now, Relaxed);
            let age = (!keep).then_some((now, now));
            content.evictable.extend(age.map(|age| (age, script.digest)));
            (Arc::new(script), age)
        });
        let script = script.clone();
        content.evict();
        script
    }

    /// Makes a script stay until the cache is flushed. Says whether it is there.
    pub fn keep(&self, digest: &Digest) -> bool {
        let content = &mut *self.content.lock();
        let Some((_, age)) = content.scripts.get_mut(digest) else { return false };
        if let Some(age) = age.take() {
            content.evictable.remove(&age);
        }
        true
    }

    /// Returns what there is to free.
    pub fn flush(&self) -> impl Send + use<> {
        let content = &mut *self.content.lock();
        content.scripts.values().for_each(|(script, _)| script.is_cached.store(false, Relaxed));
        (std::mem::take(&mut content.scripts), std::mem::take(&mut content.evictable))
    }
}

impl Content {
    /// Drops the least recently used script, if there are too many.
    fn evict(&mut self) -> Option<()> {
        while self.evictable.len() > MAX_EVICTABLE {
            let ((used, added), digest) = self.evictable.pop_first()?;
            let (script, age) = self.scripts.get_mut(&digest)?;
            let last_used = script.last_used.load(Relaxed);
            if last_used == used {
                script.is_cached.store(false, Relaxed);
                self.scripts.remove(&digest);
                self.evicted += 1;
            } else {
                self.evictable.insert(*age.insert((last_used, added)), digest);
            }
        }
        Some(())
    }
}

/// The scripts that one thread has met, each with something of its own.
pub struct Index<T> {
    entries: Vec<(Arc<Script>, T)>,
    by_digest: HashMap<Digest, usize>,
    by_source: HashMap<Arc<[u8]>, usize>,
    /// At this length, evicted scripts are dropped.
    purge_len: usize,
    /// The position found last. Calls of one script come in runs, which need no hashing.
    latest: usize,
}

impl<T> Default for Index<T> {
    fn default() -> Self {
        let (by_digest, by_source) = Default::default();
        Self { entries: Vec::new(), by_digest, by_source, purge_len: 0, latest: 0 }
    }
}

impl<T> Index<T> {
    /// The position of a script that is known and cached.
    #[inline]
    pub fn find(&mut self, name: Name) -> Option<usize> {
        let is_cached = |(script, _): &(Arc<Script>, T)| script.is_cached.load(Relaxed);
        let is_latest = self.entries.get(self.latest).is_some_and(|entry| {
            matches!(name, Name::Digest(digest) if *digest == entry.0.digest) && is_cached(entry)
        });
        if !is_latest {
            let position = match name {
                Name::Source(source) => self.by_source.get(source),
                Name::Digest(digest) => self.by_digest.get(digest),
            };
            self.latest = *position.filter(|position| is_cached(&self.entries[**position]))?;
        }
        Some(self.latest)
    }

    #[inline]
    pub fn at(&mut self, position: usize) -> (&Script, &mut T) {
        let (script, own) = &mut self.entries[position];
        (script, own)
    }

    /// Returns the script's position. What belonged to evicted scripts goes to `release`.
    pub fn insert(&mut self, script: Arc<Script>, own: T, mut release: impl FnMut(T)) -> usize {
        if self.entries.len() >= self.purge_len {
            for (script, own) in std::mem::take(self).entries {
                match script.is_cached.load(Relaxed) {
                    true => _ = self.push(script, own),
                    false => release(own),
                }
            }
            self.purge_len = self.entries.len() * 5 / 4 + 16;
        }
        self.push(script, own)
    }

    fn push(&mut self, script: Arc<Script>, own: T) -> usize {
        let position = self.entries.len();
        self.by_digest.insert(script.digest, position);
        self.by_source.insert(script.source.clone(), position);
        self.entries.push((script, own));
        position
    }
}
