//! A command's view of the data.
//!
//! Invariant: every read and write of a key goes through this view, which does expiry, WATCH,
//! notifications, tracking, waking, memory accounting, saving for a snapshot and logging. So a
//! handler is plain sequential code, whether the view holds one shard or all of them.

mod blocking;
mod changes;
mod compression;
mod databases;
mod edit;
mod expiry;
mod export;
mod lookup;
mod notifications;
mod observers;
mod scan;
mod slots;
mod stats;
mod upkeep;
mod write;

pub(crate) use blocking::Block;
pub(crate) use edit::Edit;
pub(crate) use scan::{CURSOR_BITS, Met};
pub(crate) use stats::Survey;
pub use stats::{DbStats, ShardStats};
pub(crate) use write::Ttl;

use crate::data::args::{Args, OwnedArgs};
use crate::data::key::{Key, shard_of};
use crate::data::store::{Hint, Table};
use crate::data::types::Limits;
use crate::data::value::Value;
use crate::state::client::{Caller, Client, Context, Is, Mode};
use crate::state::common::Common;
use crate::state::globals::Globals;
use crate::state::rules::Rules;
use crate::state::shard::Shard;
use crate::state::side_effects::{SideEffects, Targets};
use crate::state::stamp::Stamp;
use crate::state::stats::Stats;
use parking_lot::Mutex;
use shardwell_resp::Shared;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a thread has been given for running one part of a batch.
pub(crate) struct Holdings<'a> {
    pub common: &'a Common,
    pub stats: &'a Stats,
    pub rules: &'a mut Rules,
    /// In the order of their numbers.
    pub shards: &'a mut [Box<Shard>],
    pub globals: Option<&'a mut Globals>,
    pub side_effects: &'a mut SideEffects,
    pub survey: &'a Mutex<Survey>,
    pub stamp: Stamp,
    /// An argument that may be stored without a copy.
    pub long_argument: Option<&'a Shared>,
}

/// A quick command that moves this many bytes is timed, whatever the sampling says.
pub(crate) const MUCH_BYTES: usize = 16 << 10;

/// The command that is running, and what it has done so far.
#[derive(Clone, Copy)]
pub(crate) struct Running {
    pub command_id: usize,
    caller: Caller,
    writes: bool,
    changed: bool,
    logged: bool,
    pub blocked: bool,
    /// It has done more than its arguments and its reply show, and so may have been slow.
    pub did_much: bool,
    /// Its error came from a nested command, and is already in the statistics.
    pub error_is_counted: bool,
    /// Whether its reads count as hits and misses. A command that writes must ask for that.
    counts_lookups: bool,
}

impl Running {
    /// For what the server does of its own accord.
    pub const NONE: Self = Self::new(0, Caller::Client, true);

    #[inline]
    pub const fn new(command_id: usize, caller: Caller, writes: bool) -> Self {
        Self {
            command_id,
            caller,
            writes,
            changed: false,
            logged: false,
            blocked: false,
            did_much: false,
            error_is_counted: false,
            counts_lookups: !writes,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Read,
    /// An expired key must really go, even on a replica, to make room for the new one.
    Write,
}

/// What is left to do once the running command or transaction has ended.
#[derive(Default)]
pub(crate) struct Unsettled {
    has_changed: bool,
    /// Keys that have waiters and have changed, by database.
    ready: VecDeque<(usize, Box<[u8]>)>,
    /// Large things, to be freed off the loop.
    pub garbage: Vec<Box<dyn Send>>,
}

impl Unsettled {
    pub fn absorb(&mut self, mut other: Self) {
        self.has_changed |= other.has_changed;
        self.ready.append(&mut other.ready);
        self.garbage.append(&mut other.garbage);
    }
}

pub struct Keyspace<'a> {
    pub(crate) held: Holdings<'a>,
    /// Whether it has more than one shard, but not all.
    has_some_shards: bool,
    context: &'a Context,
    mode: Mode,
    pub(crate) running: Running,
    /// Where in the batch this is: op `n` runs at place `2n + 1`, and settles at the next.
    place: u32,
    /// The last op of the command or transaction that is running.
    unit: u32,
    /// For the first key of the batch's running command.
    hint: Hint,
    now_ms: i64,
    targets: Targets,
    rng: fastrand::Rng,
    pub(crate) unsettled: Unsettled,
    /// Scratch space.
    evicted_key: Vec<u8>,
    /// Plain copies of the compressed values that the last lookup found.
    expanded: Vec<Option<Value<'static>>>,
}

impl<'a> Keyspace<'a> {
    pub(crate) fn new(held: Holdings<'a>, context: &'a Context) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(held.stamp.seed),
            now_ms: held.stamp.now_ms,
            has_some_shards: (2..held.common.shards).contains(&held.shards.len()),
            held,
            context,
            mode: context.mode,
            running: Running::NONE,
            place: 0,
            unit: 0,
            hint: Hint::NONE,
            targets: Targets::BOTH,
            unsettled: Unsettled::default(),
            evicted_key: Vec::new(),
            expanded: Vec::new(),
        }
    }

    /// Turns to the next command of a batch. `salt` makes its random choices its own.
    #[inline]
    pub(crate) fn turn_to(
        &mut self,
        context: &'a Context,
        place: u32,
        unit: u32,
        salt: u32,
        hint: Hint,
    ) {
        self.hint = hint;
        (self.context, self.mode, self.place, self.unit) = (context, context.mode, place, unit);
        self.rng.seed(self.held.stamp.seed ^ u64::from(salt));
    }

    /// The same view at the same place, for another client. What it leaves unsettled must be absorbed.
    pub(crate) fn for_context<'b>(&'b mut self, context: &'b Context) -> Keyspace<'b> {
        let Holdings { common, stats, rules, shards, globals, side_effects, survey, stamp, .. } =
            &mut self.held;
        let (globals, stamp, long_argument) = (globals.as_deref_mut(), *stamp, None);
        let held = Holdings {
            common,
            stats,
            rules,
            shards,
            globals,
            side_effects,
            survey,
            stamp,
            long_argument,
        };
        Keyspace {
            place: self.place,
            unit: self.unit,
            now_ms: self.now_ms,
            ..Keyspace::new(held, context)
        }
    }

    /// What a script selected, and where it sent effects, ends with it.
    pub(crate) fn end_script(&mut self, mode_before: Mode) {
        (self.mode, self.targets) = (mode_before, Targets::BOTH);
    }

    /// Whether waiters may be due, or eviction, once the running command or transaction has ended.
    #[inline(always)]
    pub(crate) fn must_settle(&self) -> bool {
        !self.unsettled.ready.is_empty() || self.has_grown()
    }

    /// Moves on to the place after the running command or transaction.
    pub(crate) fn end_unit(&mut self) {
        (self.place, self.running) = (self.unit * 2 + 2, Running::NONE);
    }

    #[inline]
    pub fn common(&self) -> &'a Common {
        self.held.common
    }

    /// Frees something large, off the loop.
    pub fn dispose(&mut self, garbage: Box<dyn Send>) {
        self.unsettled.garbage.push(garbage);
    }

    #[inline]
    pub fn args<'o>(&self, owned: &'o OwnedArgs) -> Args<'o>
    where
        'a: 'o,
    {
        owned.args(&self.held.common.hasher)
    }

    /// Whether commands that need memory are being refused.
    pub(crate) fn is_out_of_memory(&self) -> bool {
        !self.is_replay() && self.held.common.memory.is_exhausted(self.held.rules)
    }

    pub fn stats(&self) -> &'a Stats {
        self.held.stats
    }

    #[inline]
    pub fn client(&self) -> &'a Arc<Client> {
        &self.context.client
    }

    pub(crate) fn context(&self) -> &'a Context {
        self.context
    }

    pub fn caller(&self) -> Caller {
        self.running.caller
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Changes the connection's mode. The command must be flagged `AltersMode`. Inside a script the
    /// change lasts until the script ends.
    pub fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        if self.running.caller != Caller::Script {
            self.context.client.set_mode(mode);
        }
    }

    /// Whether the command was already decided, by a primary or in a log.
    #[inline]
    pub fn is_replay(&self) -> bool {
        self.mode.is(Is::Primary)
    }

    /// Unix time in milliseconds, from which TTLs count. It stands still during a command,
    /// transaction or script, and is that of the stamp unless the batch has been held up.
    #[inline]
    pub fn now(&self) -> i64 {
        self.now_ms
    }

    pub(crate) fn set_now(&mut self, now_ms: i64) {
        self.now_ms = now_ms;
    }

    /// Keys with earlier deadlines have expired. All shards agree on it, however late they run.
    #[inline]
    pub(crate) fn expiry_time(&self) -> i64 {
        self.held.stamp.now_ms
    }

    #[inline]
    pub fn rules(&self) -> &Rules {
        self.held.rules
    }

    /// Only a barrier may make the rules stricter.
    pub fn change_rules(&mut self, change: impl FnOnce(&mut Rules)) {
        let checks_slots = self.held.rules.checks_slots;
        *self.held.rules = Rules { checks_slots, ..self.held.common.change_rules(change) };
        self.unsettled.has_changed = true;
    }

    #[inline]
    pub fn limits(&self) -> Limits {
        self.held.rules.limits
    }

    /// Random numbers that depend only on the command's place in the order.
    pub(crate) fn rng(&mut self) -> fastrand::Rng {
        self.rng.fork()
    }

    /// Only for commands whose scope includes the globals.
    pub fn globals(&mut self) -> &mut Globals {
        self.held.globals.as_deref_mut().expect("the command's scope includes the globals")
    }

    /// Hashes a key that is not among the arguments.
    pub(crate) fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        self.held.common.hasher.key(bytes)
    }

    #[inline]
    fn shard_index(&self, key: Key) -> usize {
        debug_assert!(self.holds(key));
        self.index_of(key.hash)
    }

    /// Where the shard of a hash is among those in view. If it is not there, this is any of them.
    #[inline]
    pub(crate) fn index_of(&self, hash: u64) -> usize {
        if self.has_some_shards {
            self.find_shard(hash)
        } else {
            shard_of(hash, self.held.shards.len())
        }
    }

    #[inline(never)]
    fn find_shard(&self, hash: u64) -> usize {
        let number = shard_of(hash, self.held.common.shards);
        self.held.shards.binary_search_by_key(&number, |shard| shard.number).unwrap_or(0)
    }

    /// Runs `work` on a view of one of the shards in view.
    pub(crate) fn on_shard<T>(
        &mut self,
        number: usize,
        work: impl FnOnce(&mut Keyspace) -> T,
    ) -> T {
        let index = self.held.shards.partition_point(|shard| shard.number < number);
        let (mode, running, rng) = (self.mode, self.running, self.rng.clone());
        let mut view = self.for_context(self.context);
        view.held.shards = &mut std::mem::take(&mut view.held.shards)[index..=index];
        (view.mode, view.running, view.rng, view.has_some_shards) = (mode, running, rng, false);
        let result = work(&mut view);
        let unsettled = view.unsettled;
        self.unsettled.absorb(unsettled);
        result
    }

    pub(crate) fn holds(&self, key: Key) -> bool {
        let number = shard_of(key.hash, self.held.common.shards);
        self.has_all_shards() || self.held.shards.iter().any(|shard| shard.number == number)
    }

    fn has_all_shards(&self) -> bool {
        self.held.shards.len() == self.held.common.shards
    }

    #[inline]
    fn shard(&mut self, key: Key) -> &mut Shard {
        let index = self.shard_index(key);
        &mut self.held.shards[index]
    }

    #[inline]
    fn table(&self, key: Key) -> &Table {
        &self.held.shards[self.shard_index(key)].dbs[self.mode.db()]
    }

    #[inline]
    fn table_mut(&mut self, key: Key) -> &mut Table {
        let db = self.mode.db();
        &mut self.shard(key).dbs[db]
    }

    /// For prefetching.
    #[inline]
    pub(crate) fn shards(&self) -> &[Box<Shard>] {
        self.held.shards
    }

    pub(crate) fn select(&mut self, db: usize) {
        self.mode = self.mode.with_db(db);
    }

    /// Runs `work` with another database selected.
    pub fn in_db<T>(&mut self, db: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let selected = self.mode.db();
        self.select(db);
        let result = work(self);
        self.select(selected);
        result
    }
}
