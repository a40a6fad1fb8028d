//! A command's table entry: all that the server knows of it apart from its handler.
//!
//! Invariant: a handler touches only what its entry's [`Scope`] and keys declare, because that is
//! all it is given.

mod keys;

pub use keys::{Access, Keys, Search};

use crate::data::args::Args;
use crate::data::error::Result;
use crate::keyspace::Keyspace;
use shardwell_resp::Reply;

pub type Handler = fn(&mut Keyspace, &mut Args, &mut Reply) -> Result<()>;

/// Redis's command flags, then a few of our own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Write,
    ReadOnly,
    DenyOom,
    Admin,
    PubSub,
    NoScript,
    Blocking,
    Loading,
    Stale,
    SkipMonitor,
    SkipSlowlog,
    Fast,
    NoAuth,
    NoMandatoryKeys,
    NoAsyncLoading,
    NoMulti,
    AllowBusy,
    MayReplicate,
    /// In the ACL category `@dangerous`, though not `Admin`.
    Dangerous,
    /// Not `Fast` in Redis's terms, but too quick to time on every call.
    Brief,
    /// Changes the connection's [`Mode`](crate::Mode), so later commands are planned after it ran.
    AltersMode,
    /// May call [`Keyspace::suspend`], though it is not `Blocking` in Redis's terms.
    Suspends,
    /// May be sent by a RESP2 client that has subscriptions.
    WhileSubscribed,
    /// CLIENT REPLY does not silence it.
    AlwaysReplies,
    /// All it does is reply with its key's string, so a run of them can share their checks.
    Fetches,
}

/// What a command needs in order to run.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    /// The shards of its keys.
    Keys,
    /// The same, but it may run once for each key, on that key's shard.
    EachKey(Join),
    /// Its keys' shards, or every shard if this says so of the arguments.
    KeysUnless(fn(&Args) -> bool),
    /// Its keys' shards if the script is confined to them, and otherwise everything.
    Script,
    /// Every shard, but one at a time: see [`Command::by_shard`].
    EachShard(ByShard),
    /// Every shard, each by itself and in slices, with other commands between. Inside a transaction
    /// or a script it has everything, and runs to its end. Its reply is a count.
    Slices,
    /// Only its connection. It runs as soon as it is planned.
    Connection,
    /// Only the globals: subscriptions, tracking, scripts.
    Globals,
    /// The globals, and the statistics of every shard, which each gathers by itself at one instant.
    Survey,
    /// Every shard and the globals.
    Everything,
    /// Everything, while no other command is being planned: for changing what planning relies on.
    Barrier,
    /// The planner itself.
    Control(Control),
}

#[derive(Clone, Copy, Debug)]
pub struct ByShard {
    pub(crate) gather: Handler,
    pub(crate) merge: fn(shares: &[&[u8]], reply: &mut Reply),
}

/// How the replies of a command that ran once for each key become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// Each is an array of one element.
    Array,
    /// Each is 0 or 1.
    Sum,
    /// All are the same.
    Same,
}

/// Commands that act on a connection's transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    /// Ends any transaction, then runs with everything.
    Reset,
    /// Runs at once, also inside a transaction.
    Quit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Generic,
    String,
    List,
    Set,
    SortedSet,
    Hash,
    PubSub,
    Transactions,
    Connection,
    Server,
    Scripting,
    HyperLogLog,
    Cluster,
    Geo,
    Stream,
    Bitmap,
    Array,
}

/// The commands of one group, as lists from one file each.
pub struct Family<H: 'static = Handler> {
    pub group: Group,
    pub commands: &'static [&'static [Command<H>]],
}

/// `H` is the type of its handler: see [`Command::bound`] for those that need more than the data.
#[derive(Clone, Copy)]
pub struct Command<H: 'static = Handler> {
    /// In lower case. A subcommand's is `container|name`.
    pub name: &'static str,
    /// The number of arguments, the name included; if negative, the least number.
    pub arity: i32,
    pub keys: &'static [Keys],
    pub scope: Scope,
    pub subcommands: &'static [Command<H>],
    pub since: &'static str,
    /// The arguments after the name, as in `key value [NX|XX] [EX seconds]`.
    pub syntax: &'static str,
    pub summary: &'static str,
    /// Set by the table: the family's group, and the index in [`CommandTable::all`](crate::CommandTable::all).
    pub group: Group,
    pub id: usize,
    pub is_subcommand: bool,
    pub(super) run: Option<H>,
    flags: u32,
    /// Whether the first argument is its only key, and it needs nothing else.
    pub(crate) is_plain: bool,
}

impl Command {
    pub const fn new(name: &'static str, arity: i32, run: Handler) -> Self {
        Self::with_handler(name, arity, Some(run))
    }

    /// A command that reads all keys. `gather` sees one shard, and writes any bytes that `merge`
    /// needs for the reply. It may fail only for its arguments.
    pub(crate) const fn by_shard(
        name: &'static str,
        arity: i32,
        gather: Handler,
        merge: fn(&[&[u8]], &mut Reply),
    ) -> Self {
        Self::with_handler(name, arity, None).scope(Scope::EachShard(ByShard { gather, merge }))
    }
}

impl<H: Copy> Command<H> {
    pub(super) const fn with_handler(name: &'static str, arity: i32, run: Option<H>) -> Self {
        Self {
            name,
            arity,
            keys: &[],
            scope: Scope::Keys,
            subcommands: &[],
            since: "",
            syntax: "",
            summary: "",
            group: Group::Generic,
            id: 0,
            is_subcommand: false,
            run,
            flags: 0,
            is_plain: false,
        }
    }

    /// A command that is only a name for its subcommands. The table adds HELP to them.
    pub const fn container(name: &'static str, subcommands: &'static [Self]) -> Self {
        Self::with_handler(name, -2, None).subcommands(subcommands)
    }

    pub const fn subcommands(mut self, subcommands: &'static [Self]) -> Self {
        self.subcommands = subcommands;
        self
    }

    pub const fn flags(mut self, mut flags: &[Flag]) -> Self {
        while let [flag, rest @ ..] = flags {
            self.flags |= 1 << *flag as u32;
            flags = rest;
        }
        self
    }

    pub const fn keys(mut self, keys: &'static [Keys]) -> Self {
        self.keys = keys;
        self
    }

    pub const fn scope(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    pub const fn doc(
        mut self,
        since: &'static str,
        syntax: &'static str,
        summary: &'static str,
    ) -> Self {
        (self.since, self.syntax, self.summary) = (since, syntax, summary);
        self
    }

    /// The same entry with another handler, and no subcommands.
    pub(super) fn with_run(&self, run: Option<Handler>) -> Command {
        let Self { name, arity, keys, scope, since, syntax, summary, flags, .. } = *self;
        Command {
            keys,
            scope,
            since,
            syntax,
            summary,
            flags,
            ..Command::with_handler(name, arity, run)
        }
    }

    #[inline]
    pub const fn has(&self, flag: Flag) -> bool {
        self.flags >> flag as u32 & 1 == 1
    }

    #[inline]
    pub fn takes(&self, count: usize) -> bool {
        count as i64 == self.arity.into()
            || self.arity < 0 && count as i64 >= -i64::from(self.arity)
    }

    /// Visits the position of each key in `args`, with how it is used. Returns false if the
    /// arguments do not say where the keys are.
    #[inline]
    pub fn find_keys(&self, args: &Args, mut visit: impl FnMut(usize, Access)) -> bool {
        self.keys.iter().all(|keys| keys.find(args, &mut |at| visit(at, keys.access_for(args))))
    }
}
