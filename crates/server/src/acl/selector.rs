//! A selector: one set of commands, keys, channels and databases that are allowed together.
//!
//! Invariant: its description, read back word by word, gives the same selector.

use shardwell_engine::{Access, Args, Command, Flag, glob_matches};

use super::databases::Databases;
use super::{Category, Grammar};

pub(super) const SYNTAX: &str = "Syntax error";
pub(super) const UNKNOWN: &str = "Unknown command or category name in ACL";

/// Why a command was refused. A greater denial got further, so it says more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    /// The database at this position, or with 0 one that the command does not name.
    Database(usize),
    Command,
    /// The key at this position.
    Key(usize),
    /// The channel at this position.
    Channel(usize),
}

#[derive(Clone)]
struct KeyPattern {
    glob: Vec<u8>,
    read: bool,
    write: bool,
}

#[derive(Clone)]
pub struct Selector {
    /// Whether the command rules start from `+@all`.
    from_all: bool,
    /// The rules after that, signed and in lower case, without those that a later one repeats.
    command_rules: Vec<Vec<u8>>,
    /// By command id.
    allowed: Vec<bool>,
    /// Commands that are allowed with one first argument only, as `+select|0` says.
    first_arguments: Vec<(usize, Vec<u8>)>,
    /// `None` allows every key.
    keys: Option<Vec<KeyPattern>>,
    /// `None` allows every channel.
    channels: Option<Vec<Vec<u8>>>,
    pub databases: Databases,
}

/// Whether a name or pattern stays one word in an ACL file.
pub(super) fn is_word(text: &[u8]) -> bool {
    !text.iter().any(|byte| matches!(byte, 0 | b' ' | b'\t'..=b'\r'))
}

impl Selector {
    pub(super) fn new(grammar: Grammar) -> Self {
        Self {
            from_all: false,
            command_rules: Vec::new(),
            allowed: vec![false; grammar.commands.all().len()],
            first_arguments: Vec::new(),
            keys: Some(Vec::new()),
            channels: (!grammar.all_channels).then(Vec::new),
            databases: Databases::default(),
        }
    }

    pub(super) fn unrestricted(grammar: Grammar) -> Self {
        let mut selector = Self { keys: None, channels: None, ..Self::new(grammar) };
        selector.restart_commands(true);
        selector
    }

    pub(super) fn apply(&mut self, rule: &[u8], grammar: Grammar) -> Result<(), &'static str> {
        let lower = rule.to_ascii_lowercase();
        match lower.as_slice() {
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(Vec::new()),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(Vec::new()),
            b"allcommands" | b"+@all" => self.restart_commands(true),
            b"nocommands" | b"-@all" => self.restart_commands(false),
            b"alldbs" => self.databases = Databases::All,
            b"resetdbs" => {
                self.databases = Databases::Only { allowed: [].into(), count: grammar.databases }
            }
            [b'd', b'b', b'=', list @ ..] => {
                self.databases = Databases::parse(list, grammar.databases)?
            }
            [b'~' | b'%', ..] => self.add_key_pattern(rule)?,
            [b'&', ..] => self.add_channel_pattern(&rule[1..])?,
            [b'+' | b'-', ..] => self.add_command_rule(lower, grammar)?,
            _ => return Err(SYNTAX),
        }
        Ok(())
    }

    fn add_key_pattern(&mut self, rule: &[u8]) -> Result<(), &'static str> {
        let patterns = self.keys.as_mut().ok_or(
            "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does \
             not have any effect. Try 'resetkeys' to start with an empty list of patterns",
        )?;
        let mut parts = rule.splitn(2, |&byte| byte == b'~');
        let prefix = parts.next().unwrap_or_default().to_ascii_uppercase();
        let glob = parts.next().unwrap_or_default();
        let rights = prefix.strip_prefix(b"%").unwrap_or(b"RW");
        if rights.is_empty() || !rights.iter().all(|right| b"RW".contains(right)) || !is_word(glob)
        {
            return Err(SYNTAX);
        }
        let (read, write) = (rights.contains(&b'R'), rights.contains(&b'W'));
        match patterns.iter_mut().find(|known| known.glob == glob) {
            Some(known) => (known.read, known.write) = (known.read || read, known.write || write),
            None => patterns.push(KeyPattern { glob: glob.to_vec(), read, write }),
        }
        Ok(())
    }

    fn add_channel_pattern(&mut self, glob: &[u8]) -> Result<(), &'static str> {
        let patterns = self.channels.as_mut().ok_or(
            "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and \
             does not have any effect. Try 'resetchannels' to start with an empty list of channels",
        )?;
        if !is_word(glob) {
            return Err(SYNTAX);
        }
        if !patterns.iter().any(|known| known == glob) {
            patterns.push(glob.to_vec());
        }
        Ok(())
    }

    fn restart_commands(&mut self, allow: bool) {
        self.from_all = allow;
        self.allowed.fill(allow);
        self.command_rules.clear();
        self.first_arguments.clear();
    }

    fn add_command_rule(&mut self, rule: Vec<u8>, grammar: Grammar) -> Result<(), &'static str> {
        let (allow, target) = (rule[0] == b'+', &rule[1..]);
        if let Some(name) = target.strip_prefix(b"@") {
            let category = Category::find(name).ok_or(UNKNOWN)?;
            for command in grammar.commands.all().iter().filter(|one| category.contains(one)) {
                self.set_allowed(command, allow);
            }
        } else if let Some(command) = grammar.commands.find_full(target) {
            self.set_allowed(command, allow);
        } else {
            let bar =
                target.iter().rposition(|&byte| byte == b'|').filter(|_| allow).ok_or(UNKNOWN)?;
            let command = grammar.commands.find_full(&target[..bar]).ok_or(UNKNOWN)?;
            self.allow_first_argument(command, &target[bar + 1..])?;
        }
        let supersedes = |old: &[u8]| matches!(old.strip_prefix(target), Some([] | [b'|', ..]));
        self.command_rules.retain(|old| !supersedes(&old[1..]));
        self.command_rules.push(rule);
        Ok(())
    }

    fn set_allowed(&mut self, command: &Command, allow: bool) {
        for command in command.subcommands.iter().chain([command]) {
            self.allowed[command.id] = allow;
        }
        self.first_arguments.retain(|(id, _)| *id != command.id);
    }

    fn allow_first_argument(&mut self, command: &Command, word: &[u8]) -> Result<(), &'static str> {
        if command.is_subcommand {
            return Err("Allowing first-arg of a subcommand is not supported");
        }
        if word.is_empty() || !is_word(word) {
            return Err(SYNTAX);
        }
        if !command.subcommands.is_empty() {
            return Err(UNKNOWN);
        }
        let allowance = (command.id, word.to_vec());
        if !self.first_arguments.contains(&allowance) {
            self.first_arguments.push(allowance);
        }
        Ok(())
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.keys.is_none()
            && self.channels.is_none()
            && self.databases.allows_all()
            && !self.allowed.contains(&false)
    }

    pub(super) fn check(&self, command: &Command, args: &Args, db: usize) -> Result<(), Denial> {
        if let Some(at) = self.databases.refuses(command, args, db) {
            return Err(Denial::Database(at));
        }
        if !self.allows_command(command, args) {
            return Err(Denial::Command);
        }
        if self.keys.is_some() {
            let mut denied = None;
            // Arguments that do not say where their keys are will fail the command itself.
            command.find_keys(args, |at, access| {
                if denied.is_none() && !self.allows_key(&args[at], access) {
                    denied = Some(Denial::Key(at));
                }
            });
            denied.map_or(Ok(()), Err)?;
        }
        let (mut channels, are_patterns) = match command.name {
            _ if !command.has(Flag::PubSub) => return Ok(()),
            "publish" | "spublish" => (1..2, false),
            "subscribe" | "ssubscribe" => (1..args.total(), false),
            "psubscribe" => (1..args.total(), true),
            _ => return Ok(()),
        };
        let denied = channels.find(|&at| !self.allows_channel(&args[at], are_patterns));
        denied.map_or(Ok(()), |at| Err(Denial::Channel(at)))
    }

    fn allows_command(&self, command: &Command, args: &Args) -> bool {
        let is_allowed_first = |given: &[u8]| {
            let mut allowances = self.first_arguments.iter();
            allowances.any(|(id, word)| *id == command.id && word.eq_ignore_ascii_case(given))
        };
        self.allowed[command.id]
            || command.has(Flag::NoAuth)
            || args.get(1).is_some_and(is_allowed_first)
    }

    fn allows_key(&self, key: &[u8], access: Access) -> bool {
        self.any_key_pattern(|pattern| {
            (pattern.read || !access.reads())
                && (pattern.write || !access.writes())
                && glob_matches(&pattern.glob, key)
        })
    }

    pub(super) fn may_read_all_keys(&self) -> bool {
        self.any_key_pattern(|pattern| pattern.read && pattern.glob == b"*")
    }

    pub(super) fn writable_keys(&self) -> Option<Vec<Vec<u8>>> {
        let patterns = self.keys.as_ref()?.iter().filter(|pattern| pattern.write);
        Some(patterns.map(|pattern| pattern.glob.clone()).collect())
    }

    fn any_key_pattern(&self, suits: impl Fn(&KeyPattern) -> bool) -> bool {
        self.keys.as_ref().is_none_or(|patterns| patterns.iter().any(suits))
    }

    /// A subscription to a pattern needs that very pattern.
    pub(super) fn allows_channel(&self, channel: &[u8], is_pattern: bool) -> bool {
        let covers =
            |glob: &Vec<u8>| if is_pattern { glob == channel } else { glob_matches(glob, channel) };
        self.channels.as_ref().is_none_or(|patterns| patterns.iter().any(covers))
    }

    pub fn command_words(&self) -> Vec<Vec<u8>> {
        let start = if self.from_all { b"+@all" } else { b"-@all" };
        std::iter::once(start.to_vec()).chain(self.command_rules.iter().cloned()).collect()
    }

    pub fn key_words(&self) -> Vec<Vec<u8>> {
        let describe = |pattern: &KeyPattern| {
            let prefix = match (pattern.read, pattern.write) {
                (true, false) => "%R~",
                (false, true) => "%W~",
                _ => "~",
            };
            [prefix.as_bytes(), &pattern.glob].concat()
        };
        let words: Vec<_> = self.keys.iter().flatten().map(describe).collect();
        // No pattern may follow `~*`, and none would add anything.
        if self.keys.is_none() || words.iter().any(|word| word == b"~*") {
            return vec![b"~*".to_vec()];
        }
        words
    }

    pub fn channel_words(&self) -> Vec<Vec<u8>> {
        match &self.channels {
            None => vec![b"&*".to_vec()],
            Some(patterns) => {
                patterns.iter().map(|glob| [b"&", glob.as_slice()].concat()).collect()
            }
        }
    }

    pub(super) fn describe(&self) -> Vec<u8> {
        let mut words = self.key_words();
        words.extend(self.channels.is_some().then(|| b"resetchannels".to_vec()));
        words.extend(self.channel_words());
        words.extend(self.databases.rule().map(Vec::from));
        words.extend(self.command_words());
        words.join(&b' ')
    }
}
