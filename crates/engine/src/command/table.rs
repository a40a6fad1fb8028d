//! Finds a command by its name.

use super::{Args, Command, Family, Flag, Keys, Scope, Search};
use crate::error::{Error, Result};
use crate::keyspace::Keyspace;
use shardwell_resp::Reply;

const SLOTS: usize = 1024;
const LOWER_CASE: u64 = 0x2020_2020_2020_2020;

/// Built once and kept for the life of the process.
pub struct CommandTable {
    all: Vec<&'static Command>,
    by_name: [Option<Named>; SLOTS],
}

#[derive(Clone, Copy)]
struct Named {
    prefix: u64,
    /// Whether a matching prefix and length prove that the name matches.
    prefix_suffices: bool,
    command: &'static Command,
}

/// The first eight bytes of a name, with letters in lower case.
#[inline]
fn prefix_of(name: &[u8]) -> u64 {
    name.iter().take(8).fold(0, |prefix, byte| prefix << 8 | u64::from(*byte)) | LOWER_CASE
}

#[inline]
fn slot_of(prefix: u64) -> usize {
    (prefix.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize
}

impl CommandTable {
    /// The engine's commands, and those of `more`.
    pub fn with(more: &[Family]) -> &'static Self {
        let mut table = Self { all: Vec::new(), by_name: [None; SLOTS] };
        for family in crate::commands::FAMILIES.iter().chain(more) {
            for command in family.commands.iter().copied().flatten() {
                table.add(Command { group: family.group, ..*command });
            }
        }
        Box::leak(Box::new(table))
    }

    fn add(&mut self, mut command: Command) {
        assert!(self.find(command.name.as_bytes()).is_none(), "{} is defined twice", command.name);
        if !command.subcommands.is_empty() {
            let help = Command::new(format!("{}|help", command.name).leak(), 2, help)
                .flags(&[Flag::Loading, Flag::Stale])
                .scope(Scope::Connection)
                .doc(command.since, "", "Lists the subcommands.");
            let numbered = command.subcommands.iter().chain([&help]).zip(self.all.len()..);
            let subcommands = numbered.map(|(sub, id)| Command {
                id,
                is_subcommand: true,
                group: command.group,
                ..*sub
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

        let name = command.name.as_bytes();
        let prefix = prefix_of(name);
        let prefix_suffices = name.len() <= 8 && name.iter().all(u8::is_ascii_lowercase);
        let mut slot = slot_of(prefix);
        while self.by_name[slot].is_some() {
            slot = (slot + 1) % SLOTS;
        }
        self.by_name[slot] = Some(Named { prefix, prefix_suffices, command });
    }

    /// Every command and subcommand, by id.
    pub fn all(&self) -> &[&'static Command] {
        &self.all
    }

    /// A command that is not a subcommand, by its name in any case.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<&'static Command> {
        let prefix = prefix_of(name);
        let mut slot = slot_of(prefix);
        loop {
            let named = self.by_name[slot]?;
            if named.prefix == prefix
                && named.command.name.len() == name.len()
                && (named.prefix_suffices
                    || named.command.name.as_bytes().eq_ignore_ascii_case(name))
            {
                return Some(named.command);
            }
            slot = (slot + 1) % SLOTS;
        }
    }

    /// A command or subcommand by its full name, such as `config|get`.
    pub fn find_full(&self, name: &[u8]) -> Option<&'static Command> {
        let mut parts = name.splitn(2, |byte| *byte == b'|');
        let command = self.find(parts.next()?)?;
        parts.next().map_or(Some(command), |name| command.subcommand(name))
    }

    /// The command or subcommand that `args` name. Their number is not checked.
    #[inline]
    pub fn lookup(&self, args: &Args) -> Result<&'static Command> {
        let Some(command) = self.find(&args[0]) else { return Err(unknown_command(args)) };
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

fn help(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let container = db.engine().commands.find(&args[0]).ok_or(Error::SYNTAX)?;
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
