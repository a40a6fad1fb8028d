//! Seeded random commands, valid and invalid, from the templates in `generator/commands.grammar`.
//!
//! Invariant: unless [`Generator::random`] is on, two correct servers that are sent the same
//! commands hold the same data afterwards, and their replies [`agree`](crate::agree).

mod grammar;
mod pattern;

use std::collections::VecDeque;

use fastrand::Rng;

use grammar::{Family, GRAMMAR};
use pattern::Pattern;

/// A command's name and arguments.
pub type Command = Vec<Vec<u8>>;

/// No count, timeout or TTL that is valid and above zero, so spoiling keeps the invariant.
const JUNK: [&str; 7] = ["", "junk", "-1", "-1.5", "nan", "1 ", "99999999999999999999x"];

/// The families of commands that Redis 7.4 lacks, which are made only on request.
const LATER_FAMILIES: [&str; 4] = ["redis8", "array", "valkey9", "shardwell"];

/// Its commands break the invariant for replies, so it too is made only on request.
const SESSION_FAMILY: &str = "session";

/// An endless supply of commands. It dwells on one family for a while, so that state builds up.
pub struct Generator {
    rng: Rng,
    families: Vec<&'static Family>,
    focus: Option<&'static Family>,
    /// Families whose keys are due to be filled.
    unprepared: Vec<&'static Family>,
    blocking: bool,
    random: bool,
    scripts: bool,
    queue: VecDeque<Command>,
    /// Finished commands of the template being expanded.
    made: Vec<Command>,
    /// Counters for stream IDs, which must rise, and for members that must be distinct.
    tick: i64,
    serial: i64,
    last_key: Vec<u8>,
}

impl Generator {
    pub fn new(seed: u64) -> Generator {
        let families = find_families(&Generator::family_names());
        Generator {
            rng: Rng::with_seed(seed),
            unprepared: families.clone(),
            families,
            focus: None,
            blocking: false,
            random: false,
            scripts: false,
            queue: VecDeque::new(),
            made: Vec::new(),
            tick: 0,
            serial: 0,
            last_key: b"string:1".into(),
        }
    }

    /// The families of Redis 7.4's commands.
    pub fn family_names() -> Vec<&'static str> {
        let names = GRAMMAR.families.iter().map(|family| family.name.as_str());
        names.filter(|name| !LATER_FAMILIES.contains(name) && *name != SESSION_FAMILY).collect()
    }

    /// Keeps to these families: any of [`Generator::family_names`], `redis8`, `array`, `valkey9`
    /// and `shardwell`.
    #[track_caller]
    pub fn families(mut self, names: &[&str]) -> Generator {
        let known = [&Generator::family_names()[..], &LATER_FAMILIES].concat();
        assert!(names.iter().all(|name| known.contains(name)), "the families are {known:?}");
        self.families = find_families(names);
        self.unprepared.clone_from(&self.families);
        self.scripts |= names.contains(&"script");
        self
    }

    /// Adds the commands that Shardwell takes from Redis 8 and Valkey 9, and its own.
    pub fn later_commands(mut self) -> Generator {
        self.families.extend(find_families(&LATER_FAMILIES));
        self
    }

    /// Adds pub/sub, and the commands that manage connections, scripts and functions.
    pub fn sessions(mut self) -> Generator {
        self.families.extend(find_families(&[SESSION_FAMILY]));
        self
    }

    /// Adds the blocking commands, with timeouts of a millisecond or two.
    pub fn blocking(self, blocking: bool) -> Generator {
        Generator { blocking, ..self }
    }

    /// Adds writes whose outcome depends on chance or the clock: SPOP, `XADD *`, short TTLs.
    pub fn random(self, random: bool) -> Generator {
        Generator { random, ..self }
    }

    /// Adds scripts and functions.
    pub fn scripts(self, scripts: bool) -> Generator {
        Generator { scripts, ..self }
    }

    /// At least `count` commands, ending outside a transaction.
    pub fn batch(&mut self, count: usize) -> Vec<Command> {
        let mut commands: Vec<_> = self.by_ref().take(count).collect();
        commands.extend(self.queue.drain(..));
        commands
    }

    fn pick_family(&mut self, nested: bool) -> Option<&'static Family> {
        let allowed = |family: &&Family| match family.name.as_str() {
            "script" => self.scripts,
            "transaction" => !nested,
            _ => true,
        };
        let mut candidates = self.families.iter().copied().filter(allowed).peekable();
        candidates.peek()?;
        let weighted = candidates.map(|family| (family.templates.len() as f64 + 2.0, family));
        let any = Some(pick(&mut self.rng, weighted));
        if self.focus.is_none() || self.rng.u8(..100) == 0 {
            self.focus = any;
            self.unprepared.extend(any);
        }
        self.focus.filter(allowed).filter(|_| self.rng.u8(..3) > 0).or(any)
    }

    /// Expands one template, leaving its last command in `args`.
    fn template(&mut self, nested: bool, args: &mut Command) {
        let Some(family) = self.pick_family(nested) else { return args.push(b"PING".into()) };
        let wanted = family.templates.iter().filter(|template| {
            (self.blocking || !template.blocking) && (self.random || !template.random)
        });
        let template = pick(&mut self.rng, wanted.map(|template| (template.weight, template)));
        self.expand(&template.pattern, args);
        if !template.exact && self.rng.u8(..10) == 0 {
            self.spoil(args);
        }
    }

    fn expand(&mut self, pattern: &Pattern, args: &mut Command) {
        let start = args.len();
        match pattern {
            Pattern::Literal(bytes) => args.push(bytes.clone()),
            Pattern::Int(range) => args.push(self.rng.i64(range.clone()).to_string().into()),
            Pattern::Rule(name) => self.rule(name, args),
            Pattern::Sequence(items) => items.iter().for_each(|item| self.expand(item, args)),
            Pattern::OneOf(choices) => {
                let weighted = choices.iter().map(|choice| (choice.weight, &choice.pattern));
                let chosen = pick(&mut self.rng, weighted);
                self.expand(chosen, args);
            }
            Pattern::SomeOf(choices) => {
                let mut chosen: Vec<_> =
                    choices.iter().filter(|choice| self.rng.f64() < 0.3 * choice.weight).collect();
                self.rng.shuffle(&mut chosen);
                chosen.iter().for_each(|choice| self.expand(&choice.pattern, args));
            }
            Pattern::Repeat(body, times) => {
                (0..self.rng.i64(times.clone())).for_each(|_| self.expand(body, args));
            }
            Pattern::Joined(parts) => {
                self.expand(parts, args);
                let joined = args.split_off(start).concat();
                args.push(joined);
            }
            Pattern::Counted(body) => {
                self.expand(body, args);
                args.insert(start, (args.len() - start).to_string().into());
            }
            Pattern::EndOfCommand => {
                self.remember_key(args);
                self.made.push(std::mem::take(args));
            }
        }
    }

    /// The grammar's rules, and those that need the generator's state.
    fn rule(&mut self, name: &str, args: &mut Command) {
        let number = match name {
            "command" => return self.template(true, args),
            "same" => {
                self.remember_key(args);
                return args.push(self.last_key.clone());
            }
            "serial" => {
                self.serial = self.serial % 3000 + 1;
                self.serial
            }
            "tick" => {
                self.tick += 1;
                self.tick
            }
            "recent" => (self.tick - self.rng.i64(0..8)).max(0),
            _ => {
                let rule = GRAMMAR.rules.get(name).unwrap_or_else(|| panic!("no rule ${name}"));
                return self.expand(rule, args);
            }
        };
        args.push(number.to_string().into());
    }

    fn remember_key(&mut self, args: &Command) {
        if let Some(key) = keys_of(args).find(|key| !key.starts_with(b"own:")) {
            self.last_key = key.into();
        }
    }

    /// Makes one of the slips that clients make. The result is often invalid, but need not be.
    fn spoil(&mut self, args: &mut Command) {
        let junk = JUNK[self.rng.usize(..JUNK.len())].into();
        let at = self.rng.usize(1..args.len().max(2));
        match self.rng.u8(..6) {
            0 => args.iter_mut().for_each(|arg| arg.make_ascii_lowercase()),
            1 => args.truncate(at),
            2 if at < args.len() => args.insert(at, args[at].clone()),
            3 | 4 if at < args.len() => args[at] = junk,
            _ => args.push(junk),
        }
    }
}

impl Iterator for Generator {
    type Item = Command;

    fn next(&mut self) -> Option<Command> {
        if self.queue.is_empty() {
            let mut last = Vec::new();
            match self.unprepared.pop().and_then(|family| family.setup.as_ref()) {
                Some(setup) => self.expand(setup, &mut last),
                None => self.template(false, &mut last),
            }
            self.queue.extend(self.made.drain(..).chain([last]));
        }
        self.queue.pop_front()
    }
}

fn find_families(names: &[&str]) -> Vec<&'static Family> {
    GRAMMAR.families.iter().filter(|family| names.contains(&family.name.as_str())).collect()
}

fn pick<T>(rng: &mut Rng, weighted: impl Iterator<Item = (f64, T)>) -> T {
    let (mut total, mut chosen) = (0.0, None);
    for (weight, item) in weighted {
        total += weight;
        if rng.f64() * total <= weight {
            chosen = Some(item);
        }
    }
    chosen.expect("nothing to choose from")
}

/// The arguments of a generated command that look like its keys.
pub fn keys_of(command: &Command) -> impl Iterator<Item = &[u8]> {
    let is_key = |arg: &&[u8]| arg.contains(&b':') && !arg.contains(&b'*') && arg.is_ascii();
    command.iter().map(Vec::as_slice).filter(is_key)
}

/// A command as one would type it into `redis-cli`.
pub fn show(command: &Command) -> String {
    let word = |arg: &Vec<u8>| {
        let escaped = arg.escape_ascii().to_string();
        let plain = !arg.is_empty() && escaped.len() == arg.len() && !arg.contains(&b' ');
        if plain { escaped } else { format!("\"{escaped}\"") }
    };
    command.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn everything(seed: u64) -> Generator {
        Generator::new(seed).blocking(true).random(true).scripts(true)
    }

    #[test]
    fn the_seed_decides_the_commands() {
        assert_eq!(everything(1).batch(500), everything(1).batch(500));
        assert_ne!(everything(1).batch(500), everything(2).batch(500));
    }

    #[test]
    fn a_batch_ends_outside_a_transaction() {
        let mut generator = everything(3);
        for _ in 0..2000 {
            let names = generator.batch(5).into_iter().map(|mut command| command.swap_remove(0));
            let last =
                names.rev().find(|name| matches!(&name[..], b"MULTI" | b"EXEC" | b"DISCARD"));
            assert_ne!(last, Some(b"MULTI".into()));
        }
    }
}
