//! Finds a command by its name.
//!
//! Invariant: a name means one command at most, also after `rename-command`. Clients must use the
//! new names, while logs, primaries and ACL rules go on using the original ones.

use super::command::{Command, Family, Flag, Handler, Keys, Scope, Search};
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::data::key::KeyHasher;
use crate::state::client::Transaction;
use shardwell_resp::Reply;

/// Enough that nearly every name is in the first slot tried.
const SLOTS: usize = 4096;
const LOWER_CASE: u64 = 0x2020_2020_2020_2020;

/// Built once and kept for the life of the process.
#[derive(Clone)]
pub struct CommandTable {
    all: Vec<&'static Command>,
    by_name: [Option<&'static Named>; SLOTS],
}

#[derive(Clone, Copy)]
struct Named {
    prefix: u64,
    /// Whether a matching prefix and length prove that the name matches.
    prefix_suffices: bool,
    /// The command was renamed or removed, so clients cannot use this name.
    is_retired: bool,
    name: &'static [u8],
    command: &'static Command,
}

/// Stands for the first eight bytes of a name of a given length, with letters in lower case.
#[inline(always)]
fn prefix_of(name: &[u8]) -> u64 {
    let word = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    let name = &name[..name.len().min(8)];
    LOWER_CASE
        | match (name.first_chunk(), name.last_chunk(), name) {
            (Some(first), Some(last), _) => word(first) | word(last) << 32,
            (.., [first, second, third]) => word(&[*first, *second, *third, 0]),
            _ => name.iter().fold(0, |prefix, byte| prefix << 8 | u64::from(*byte)),
        }
}

#[inline]
fn slot_of(prefix: u64) -> usize {
    (prefix.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOTS.ilog2())) as usize
}

impl CommandTable {
    pub(crate) fn of(families: &[Family]) -> Self {
        Self { all: Vec::new(), by_name: [None; SLOTS] }.adding(families, |run| run)
    }

    /// Adds commands whose handlers an engine gets through [`Engine::bind`](crate::Engine::bind).
    pub fn with<H: Copy>(self, families: &[Family<H>]) -> Self {
        self.adding(families, |_| None)
    }

    /// Leaves out a command, so that [`CommandTable::with`] can add one that does more.
    pub fn without(self, name: &str) -> Self {
        let mut table = Self::of(&[]);
        let kept =
            self.all.into_iter().filter(|command| !command.is_subcommand && command.name != name);
        kept.for_each(|command| table.add(*command, command.subcommands));
        table
    }

    fn adding<H: Copy>(
        mut self,
        families: &[Family<H>],
        run: fn(Option<H>) -> Option<Handler>,
    ) -> Self {
        let entry = |command: &Command<H>| command.with_run(run(command.run));
        for family in families {
            for command in family.commands.iter().copied().flatten() {
                let subcommands = command.subcommands.iter().map(entry).collect::<Vec<_>>();
                let mut command = entry(command);
                command.group = family.group;
                self.add(command, &subcommands);
            }
        }
        self
    }

    fn add(&mut self, mut command: Command, subcommands: &[Command]) {
        assert!(self.find(command.name.as_bytes()).is_none(), "{} is defined twice", command.name);
        if !subcommands.is_empty() {
            let help = Command::with_handler(format!("{}|help", command.name).leak(), 2, None)
                .flags(&[Flag::Loading, Flag::Stale])
                .scope(Scope::Connection)
                .doc(command.since, "", "Lists the subcommands.");
            let lacks_help = !subcommands.iter().any(|sub| sub.name.ends_with("|help"));
            let numbered =
                subcommands.iter().chain(lacks_help.then_some(&help)).zip(self.all.len()..);
            let subcommands = numbered.map(|(sub, id)| {
                let mut sub = *sub;
                (sub.id, sub.is_subcommand, sub.group) = (id, true, command.group);
                sub
            });
            command.subcommands = subcommands.collect::<Vec<_>>().leak();
            self.all.extend(command.subcommands);
        }
        command.id = self.all.len();
        command.is_plain = matches!(command.scope, Scope::Keys)
            && matches!(
                command.keys,
                [Keys { search: Search::Range { first: 1, last: 1, .. }, .. }]
            )
            && !command.has(Flag::Blocking)
            && command.subcommands.is_empty();
        let command: &'static Command = Box::leak(Box::new(command));
        self.all.push(command);
        self.add_name(command.name.as_bytes(), command);
    }

    fn add_name(&mut self, name: &'static [u8], command: &'static Command) {
        let prefix = prefix_of(name);
        let prefix_suffices = name.len() <= 8 && name.iter().all(u8::is_ascii_lowercase);
        let mut slot = slot_of(prefix);
        while self.by_name[slot].is_some() {
            slot = (slot + 1) % SLOTS;
        }
        self.by_name[slot] = Some(Box::leak(Box::new(Named {
            prefix,
            prefix_suffices,
            is_retired: false,
            name,
            command,
        })));
    }

    /// A table where each old name gives way to the new one, or to none if that is empty.
    pub fn renamed(self, renames: &[(String, String)]) -> Result<Self, String> {
        if renames.len() > SLOTS / 2 {
            return Err("rename-command is given too often".into());
        }
        let mut table = self;
        for (old, new) in renames {
            let found = table.named(old.as_bytes()).filter(|named| !named.is_retired);
            let &Named { name, command, .. } =
                found.ok_or_else(|| format!("No such command in rename-command: '{old}'"))?;
            table.set_retired(name, true);
            match table.named(new.as_bytes()) {
                Some(&Named { name, command: owner, is_retired: true, .. })
                    if owner.id == command.id =>
                {
                    table.set_retired(name, false);
                }
                Some(_) => {
                    return Err(format!("The new name for '{old}' in rename-command is taken"));
                }
                None if new.is_empty() => {}
                None => table.add_name(new.clone().leak().as_bytes(), command),
            }
        }
        Ok(table)
    }

    fn set_retired(&mut self, name: &[u8], is_retired: bool) {
        for named in self.by_name.iter_mut().flatten().filter(|named| named.name == name) {
            *named = Box::leak(Box::new(Named { is_retired, ..**named }));
        }
    }

    /// Each name that `rename-command` gave, with the original one.
    pub(crate) fn renames(&self) -> Vec<(&'static [u8], &'static str)> {
        let names = self.by_name.iter().flatten().map(|named| (named.name, named.command.name));
        names.filter(|(name, original)| *name != original.as_bytes()).collect()
    }

    /// The commands of a transaction.
    pub(crate) fn queued<'a>(
        &'a self,
        transaction: &'a Transaction,
        hasher: &'a KeyHasher,
    ) -> impl ExactSizeIterator<Item = (&'static Command, Args<'a>)> + Clone {
        let args = &transaction.args;
        transaction.commands.iter().map(|(id, spans)| {
            (self.all[*id], Args::new(&args.bytes, &args.spans[spans.clone()], hasher))
        })
    }

    /// Every command and subcommand, by id.
    pub fn all(&self) -> &[&'static Command] {
        &self.all
    }

    /// A command that is not a subcommand, by its name in any case.
    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> Option<&'static Command> {
        self.named(name).filter(|named| !named.is_retired).map(|named| named.command)
    }

    #[inline(always)]
    fn named(&self, name: &[u8]) -> Option<&Named> {
        let prefix = prefix_of(name);
        let mut slot = slot_of(prefix);
        loop {
            let named = self.by_name[slot]?;
            if named.prefix == prefix
                && named.name.len() == name.len()
                && (named.prefix_suffices || named.name.eq_ignore_ascii_case(name))
            {
                return Some(named);
            }
            slot = (slot + 1) % SLOTS;
        }
    }

    /// A command or subcommand by its full name, such as `config|get`, even if it was renamed.
    pub fn find_full(&self, name: &[u8]) -> Option<&'static Command> {
        let mut parts = name.splitn(2, |byte| *byte == b'|');
        let command = self.named(parts.next()?)?.command;
        parts.next().map_or(Some(command), |name| command.subcommand(name))
    }

    /// The command or subcommand that `args` name. Their number is not checked.
    #[inline]
    pub fn lookup(&self, args: &Args) -> Result<&'static Command> {
        Self::descend(self.find(&args[0]), args)
    }

    /// The same for a primary or a log, which know nothing of `rename-command`.
    pub(crate) fn lookup_original(&self, args: &Args) -> Result<&'static Command> {
        Self::descend(self.named(&args[0]).map(|named| named.command), args)
    }

    #[inline]
    fn descend(command: Option<&'static Command>, args: &Args) -> Result<&'static Command> {
        let Some(command) = command else { return Err(unknown_command(args)) };
        match args.get(1).filter(|_| !command.subcommands.is_empty()) {
            None => Ok(command),
            Some(name) => command.subcommand(name).ok_or_else(|| {
                let hint = format!("'. Try {} HELP.", command.name.to_uppercase());
                Error::quoting("ERR unknown subcommand '", clipped(name, 128), &hint)
            }),
        }
    }
}

impl Command {
    fn subcommand(&self, name: &[u8]) -> Option<&'static Command> {
        self.subcommands
            .iter()
            .find(|sub| sub.name.as_bytes()[self.name.len() + 1..].eq_ignore_ascii_case(name))
    }

    /// Redis's error for a subcommand whose arguments make no sense.
    pub fn bad_subcommand(args: &Args) -> Error {
        let hint = format!("'. Try {} HELP.", String::from_utf8_lossy(&args[0]).to_uppercase());
        Error::quoting(
            "ERR unknown subcommand or wrong number of arguments for '",
            clipped(&args[1], 128),
            &hint,
        )
    }
}

/// At most `len` bytes, and none from a NUL on, as C prints text.
fn clipped(text: &[u8], len: usize) -> &[u8] {
    let text = &text[..text.len().min(len)];
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}

#[cold]
fn unknown_command(args: &Args) -> Error {
    let mut quoted = b"', with args beginning with: ".to_vec();
    let limit = quoted.len() + 128;
    for arg in args.whole().skip(1) {
        let Some(room @ 1..) = limit.checked_sub(quoted.len()) else { break };
        quoted.extend([b"'", clipped(arg, room), b"' "].concat());
    }
    Error::new([b"ERR unknown command '", clipped(&args[0], 128), &quoted].concat())
}

pub(super) fn help(table: &CommandTable, args: &Args, reply: &mut Reply) -> Result<()> {
    let container = table.find(&args[0]).ok_or(Error::SYNTAX)?;
    reply.array(1 + 2 * container.subcommands.len());
    reply.status(format!(
        "{} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
        container.name.to_uppercase()
    ));
    for sub in container.subcommands {
        let name = sub.name[container.name.len() + 1..].to_uppercase();
        reply.status(format!("{name} {}", sub.syntax).trim_end());
        reply.status(format!("    {}", sub.summary));
    }
    Ok(())
}
