//! A command's view of the data.
//!
//! Invariant: every read and write of a key goes through this view, which does expiry, WATCH,
//! notifications, tracking, waking, memory accounting, saving for a snapshot and logging. So a
//! handler is plain sequential code, whether the view holds one shard or all of them.

mod blocking;
mod changes;
mod databases;
mod dispatch;
mod edit;
mod export;
mod lookup;
mod scan;
mod scripts;
mod stats;
mod upkeep;
mod watch;
mod write;

pub(crate) use blocking::{Block, Waiter, Waiters};
pub(crate) use edit::Edit;
pub use stats::{DbStats, ShardStats};
pub(crate) use watch::{Watch, Watchers};
pub(crate) use write::Ttl;

use crate::data::key::{Key, shard_of};
use crate::data::store::{Hint, Table};
use crate::data::types::Limits;
use crate::data::types::hash::Hash;
use crate::exec::command::Command;
use crate::exec::host::{Caller, Host};
use crate::order::engine::Engine;
use crate::order::{Context, Stamp};
use crate::state::client::{Client, Is, Mode};
use crate::state::globals::Globals;
use crate::state::rules::Rules;
use crate::state::shard::Shard;
use crate::state::side_effects::{SideEffects, Targets};
use crate::state::stats::Stats;
use shardwell_resp::Shared;
use std::collections::VecDeque;
use std::sync::Arc;

/// What a thread has been given for running one part of a batch.
pub(crate) struct Holdings<'a> {
    pub engine: &'a Engine,
    pub host: &'a mut dyn Host,
    pub stats: &'a Stats,
    pub rules: &'a mut Rules,
    /// None, one, or all of them in order.
    pub shards: &'a mut [Box<Shard>],
    pub globals: Option<&'a mut Globals>,
    pub side_effects: &'a mut SideEffects,
    pub stamp: Stamp,
    /// An argument that may be stored without a copy.
    pub long_argument: Option<&'a Shared>,
}

/// The command that is running, and what it has done so far.
#[derive(Clone, Copy)]
struct Running {
    command: Option<&'static Command>,
    caller: Caller,
    changed: bool,
    logged: bool,
    blocked: bool,
    error_is_counted: bool,
    counts_lookups: bool,
}

impl Running {
    #[inline]
    fn new(command: Option<&'static Command>, caller: Caller) -> Self {
        Self {
            command,
            caller,
            changed: false,
            logged: false,
            blocked: false,
            error_is_counted: false,
            counts_lookups: false,
        }
    }
}

pub struct Keyspace<'a> {
    held: Holdings<'a>,
    context: &'a Context,
    mode: Mode,
    running: Running,
    /// Where in the batch this is: op `n` runs at place `2n + 1`, and settles at the next.
    place: u32,
    /// The last op of the command or transaction that is running.
    unit: u32,
    /// For the first key of the batch's running command.
    hint: Hint,
    targets: Targets,
    rng: fastrand::Rng,
    /// Whether anything has changed since the view last settled.
    unsettled: bool,
    /// Keys that have waiters and have changed, by database.
    ready: VecDeque<(usize, Box<[u8]>)>,
    /// On a replica, the last hash that was read, without its expired fields.
    live_fields: Hash,
    script_began_nanos: Option<u64>,
    /// Scratch space.
    evicted_key: Vec<u8>,
}

impl<'a> Keyspace<'a> {
    pub(crate) fn new(held: Holdings<'a>, context: &'a Context) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(held.stamp.seed),
            held,
            context,
            mode: context.mode,
            running: Running::new(None, Caller::Client),
            place: 0,
            unit: 0,
            hint: Hint::NONE,
            targets: Targets::BOTH,
            unsettled: false,
            ready: VecDeque::new(),
            live_fields: Hash::default(),
            script_began_nanos: None,
            evicted_key: Vec::new(),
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

    /// The same view at the same place, for another client.
    fn for_context<'b>(&'b mut self, context: &'b Context) -> Keyspace<'b> {
        let Holdings { engine, host, stats, rules, shards, globals, side_effects, stamp, .. } =
            &mut self.held;
        let held = Holdings {
            engine,
            host: *host,
            stats,
            rules,
            shards,
            globals: globals.as_deref_mut(),
            side_effects,
            stamp: *stamp,
            long_argument: None,
        };
        Keyspace { place: self.place, unit: self.unit, ..Keyspace::new(held, context) }
    }

    #[inline]
    pub fn engine(&self) -> &'a Engine {
        self.held.engine
    }

    pub fn host(&mut self) -> &mut dyn Host {
        self.held.host
    }

    /// The server's own state: see [`Host::server`].
    pub fn server(&self) -> &'static dyn std::any::Any {
        self.held.host.server()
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

    /// Unix time in milliseconds. It stands still during a batch.
    #[inline]
    pub fn now(&self) -> i64 {
        self.held.stamp.now_ms
    }

    #[inline]
    pub fn rules(&self) -> &Rules {
        self.held.rules
    }

    /// Only a barrier may make the rules stricter.
    pub fn change_rules(&mut self, change: impl FnOnce(&mut Rules)) {
        *self.held.rules = self.held.engine.change_rules(change);
        self.unsettled = true;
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
        self.held.globals.as_deref_mut().expect("the command's scope includes the hub")
    }

    /// Hashes a key that is not among the arguments.
    pub(crate) fn key<'k>(&self, bytes: &'k [u8]) -> Key<'k> {
        self.held.engine.hasher.key(bytes)
    }

    /// A view of one shard only gets keys of that shard, and so finds it at index 0.
    #[inline]
    fn shard_index(&self, key: Key) -> usize {
        debug_assert!(
            self.has_all_shards()
                || self.held.shards[0].number == shard_of(key.hash, self.held.engine.shards)
        );
        shard_of(key.hash, self.held.shards.len())
    }

    fn has_all_shards(&self) -> bool {
        self.held.shards.len() == self.held.engine.shards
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

    /// Runs `work` with another database selected.
    pub(crate) fn in_db<T>(&mut self, db: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let selected = self.mode.db();
        self.mode = self.mode.with_db(db);
        let result = work(self);
        self.mode = self.mode.with_db(selected);
        result
    }
}
