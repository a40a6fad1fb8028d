//! What a command, or a transaction, has to hold.

use super::engine::Engine;
use super::shard_set::ShardSet;
use crate::data::args::Args;
use crate::data::key::{SHARD_BITS, shard_of};
use crate::exec::command::{Access, Command, Control, Flag, Scope};

#[derive(Clone, Copy)]
pub(super) struct FoundKey {
    /// Its position among its command's arguments.
    pub at: usize,
    pub hash: u64,
    pub access: Access,
}

#[derive(Default)]
pub(super) struct Footprint {
    pub keys: Vec<FoundKey>,
    /// The hash of the first argument, if that is a key.
    pub first_argument: Option<u64>,
    /// The hash and shard of the first key.
    first: Option<(u64, usize)>,
    pub shards: ShardSet,
    pub has_several_shards: bool,
    /// Whether it would have several if there were enough.
    pub is_wide: bool,
    /// Whether it needs every shard and the globals.
    pub is_everything: bool,
    pub writes: bool,
}

impl Footprint {
    pub fn everything() -> Self {
        Self { is_everything: true, is_wide: true, ..Self::default() }
    }

    pub fn clear(&mut self) {
        self.keys.clear();
        *self = Self { keys: std::mem::take(&mut self.keys), ..Self::default() };
    }

    pub fn first_shard(&self) -> Option<usize> {
        self.first.map(|(_, shard)| shard)
    }

    pub fn add_shard_of(&mut self, hash: u64, shards: usize) {
        let shard = shard_of(hash, shards);
        let (first_hash, first_shard) = *self.first.get_or_insert((hash, shard));
        self.shards = self.shards.union(ShardSet::of(shard));
        self.has_several_shards |= shard != first_shard;
        self.is_wide |= (hash ^ first_hash) & SHARD_BITS != 0;
    }

    pub fn add_command(&mut self, engine: &Engine, command: &Command, scope: Scope, args: &Args) {
        let before = self.keys.len();
        let is_found = command.find_keys(args, |at, access| {
            let hash = engine.hasher.key(&args[at]).hash;
            self.keys.push(FoundKey { at, hash, access });
            self.add_shard_of(hash, engine.shards);
        });
        let has_keys = self.keys.len() > before;
        let keys_suffice = match scope {
            Scope::Keys | Scope::EachKey(_) => has_keys,
            Scope::KeysUnless(needs_everything) => has_keys && !needs_everything(args),
            Scope::Script => engine.scripts.is_confined(command, args),
            Scope::Connection | Scope::Control(Control::Unwatch) => true,
            _ => false,
        };
        self.writes |= command.has(Flag::Write) || command.has(Flag::MayReplicate);
        self.is_everything |= !(is_found && keys_suffice);
        self.is_wide |= self.is_everything;
    }
}
