//! A user: its passwords, and the selectors of which one must allow each command.
//!
//! Invariant: a password is kept only as its SHA-256, and compared in constant time.

use sha2::{Digest as _, Sha256};
use shardwell_engine::{Args, Command, Error};
use subtle::ConstantTimeEq;

use super::selector::{SYNTAX, is_word};
use super::{Denial, Grammar, Selector};
use crate::settings::words;

type Digest = [u8; 32];

pub(super) fn digest(password: &[u8]) -> Digest {
    Sha256::digest(password).into()
}

#[derive(Clone)]
pub struct User {
    pub name: Vec<u8>,
    pub(super) enabled: bool,
    pub(super) nopass: bool,
    /// Only remembered, since every RESTORE payload is checked in full.
    sanitize_payload: bool,
    passwords: Vec<Digest>,
    /// The first holds the rules that are outside parentheses.
    selectors: Vec<Selector>,
}

pub enum RuleError {
    BadName,
    /// The selector that starts with this word does not end.
    Unclosed(Vec<u8>),
    Refused {
        rule: Vec<u8>,
        why: &'static str,
    },
}

impl RuleError {
    pub fn reply(&self) -> Error {
        match self {
            Self::BadName => Error::new(format!("ERR {}", self.cause())),
            Self::Unclosed(start) => Error::quoting(
                "ERR Unmatched parenthesis in acl selector starting at '",
                start,
                "'.",
            ),
            Self::Refused { rule, why } => {
                Error::quoting("ERR Error in ACL SETUSER modifier '", rule, &format!("': {why}"))
            }
        }
    }

    /// For a log: it names the word at fault, unless that is a password or its hash.
    pub(super) fn cause(&self) -> String {
        let shown = |rule: &[u8]| {
            let words = rule.split(|byte| *byte == b' ').map(|word| match word {
                [mark @ (b'>' | b'<' | b'#' | b'!'), ..]
                | [b'(', mark @ (b'>' | b'<' | b'#' | b'!'), ..] => format!("{}...", *mark as char),
                _ => String::from_utf8_lossy(word).escape_debug().to_string(),
            });
            words.collect::<Vec<_>>().join(" ")
        };
        match self {
            Self::BadName => "Usernames can't contain spaces or null characters".into(),
            Self::Unclosed(start) => {
                format!("Unmatched parenthesis in selector definition '{}'", shown(start))
            }
            Self::Refused { rule, why } => {
                format!("Error in applying operation '{}': {why}", shown(rule))
            }
        }
    }
}

impl User {
    /// A user who is off and may do nothing.
    pub(super) fn new(name: &[u8], grammar: Grammar) -> Self {
        Self {
            name: name.to_vec(),
            enabled: false,
            nopass: false,
            sanitize_payload: true,
            passwords: Vec::new(),
            selectors: vec![Selector::new(grammar)],
        }
    }

    pub(super) fn unrestricted(name: &[u8], grammar: Grammar) -> Self {
        let selectors = vec![Selector::unrestricted(grammar)];
        Self { enabled: true, selectors, ..Self::new(name, grammar) }
    }

    pub(super) fn require(&mut self, password: Option<&[u8]>) {
        self.nopass = password.is_none();
        self.passwords = password.map(digest).into_iter().collect();
    }

    /// Applies rules in order. A selector may be one of them, or run over several.
    pub(super) fn apply_all(&mut self, rules: &[&[u8]], grammar: Grammar) -> Result<(), RuleError> {
        if self.name.is_empty() || !is_word(&self.name) {
            return Err(RuleError::BadName);
        }
        let mut rest = rules;
        while let [first, ..] = rest {
            let mut count = 1;
            if first.starts_with(b"(") {
                let last = rest.iter().position(|word| word.ends_with(b")"));
                count += last.ok_or_else(|| RuleError::Unclosed(first.to_vec()))?;
            }
            let rule = rest[..count].join(&b' ');
            self.apply(&rule, grammar).map_err(|why| RuleError::Refused { rule, why })?;
            rest = &rest[count..];
        }
        Ok(())
    }

    fn apply(&mut self, rule: &[u8], grammar: Grammar) -> Result<(), &'static str> {
        match rule {
            [b'>', password @ ..] => self.add_password(digest(password)),
            [b'#', hex @ ..] => self.add_password(parse_digest(hex)?),
            [b'<', password @ ..] => self.remove_password(digest(password))?,
            [b'!', hex @ ..] => self.remove_password(parse_digest(hex)?)?,
            [b'(', rules @ .., b')'] => self.selectors.push(parse_selector(rules, grammar)?),
            _ => match rule.to_ascii_lowercase().as_slice() {
                b"" => {}
                b"on" => self.enabled = true,
                b"off" => self.enabled = false,
                b"sanitize-payload" => self.sanitize_payload = true,
                b"skip-sanitize-payload" => self.sanitize_payload = false,
                b"nopass" => self.require(None),
                b"resetpass" => (self.nopass, self.passwords) = (false, Vec::new()),
                b"clearselectors" => self.selectors.truncate(1),
                b"reset" => *self = Self::new(&self.name, grammar),
                _ => self.selectors[0].apply(rule, grammar)?,
            },
        }
        Ok(())
    }

    fn add_password(&mut self, digest: Digest) {
        self.nopass = false;
        if !self.passwords.contains(&digest) {
            self.passwords.push(digest);
        }
    }

    fn remove_password(&mut self, digest: Digest) -> Result<(), &'static str> {
        let found = self.passwords.iter().position(|known| *known == digest);
        let missing = "The password you are trying to remove from the user does not exist";
        self.passwords.remove(found.ok_or(missing)?);
        Ok(())
    }

    pub(super) fn accepts(&self, digest: &Digest) -> bool {
        let matches = self
            .passwords
            .iter()
            .fold(0.into(), |any: subtle::Choice, known| any | known.ct_eq(digest));
        self.enabled && (self.nopass || matches.into())
    }

    pub(super) fn is_unrestricted(&self) -> bool {
        self.root().is_unrestricted()
    }

    pub fn check(&self, command: &Command, args: &Args, db: usize) -> Result<(), Denial> {
        let mut furthest = Denial::Database(0);
        for selector in &self.selectors {
            let Err(denial) = selector.check(command, args, db) else { return Ok(()) };
            furthest = furthest.max(denial);
        }
        Err(furthest)
    }

    pub(super) fn may_read_all_keys(&self, command: &Command, args: &Args, db: usize) -> bool {
        let mut selectors = self.selectors.iter();
        selectors.any(|selector| {
            selector.may_read_all_keys() && selector.check(command, args, db).is_ok()
        })
    }

    pub(super) fn writable_keys(
        &self,
        command: &Command,
        args: &Args,
        db: usize,
    ) -> Option<Vec<Vec<u8>>> {
        let selectors = self.selectors.iter().filter(|it| it.check(command, args, db).is_ok());
        Some(selectors.map(Selector::writable_keys).collect::<Option<Vec<_>>>()?.concat())
    }

    pub fn allows_channel(&self, channel: &[u8], is_pattern: bool) -> bool {
        self.selectors.iter().any(|selector| selector.allows_channel(channel, is_pattern))
    }

    pub fn root(&self) -> &Selector {
        &self.selectors[0]
    }

    /// The selectors in parentheses.
    pub fn extra_selectors(&self) -> &[Selector] {
        &self.selectors[1..]
    }

    pub fn flags(&self) -> Vec<&'static str> {
        let mut flags = vec![if self.enabled { "on" } else { "off" }];
        flags.extend(self.nopass.then_some("nopass"));
        flags.push(if self.sanitize_payload {
            "sanitize-payload"
        } else {
            "skip-sanitize-payload"
        });
        flags
    }

    pub fn password_hashes(&self) -> impl ExactSizeIterator<Item = String> {
        self.passwords.iter().map(hex::encode)
    }

    /// The line that declares this user, as ACL LIST shows it.
    pub fn describe(&self) -> Vec<u8> {
        let mut parts = vec![b"user".to_vec(), self.name.clone(), self.flags().join(" ").into()];
        parts.extend(self.password_hashes().map(|hash| format!("#{hash}").into()));
        parts.push(self.root().describe());
        let enclose = |selector: &Selector| [b"(", selector.describe().as_slice(), b")"].concat();
        parts.extend(self.extra_selectors().iter().map(enclose));
        parts.join(&b' ')
    }
}

fn parse_digest(text: &[u8]) -> Result<Digest, &'static str> {
    let mut digest = Digest::default();
    if text.iter().any(u8::is_ascii_uppercase) || hex::decode_to_slice(text, &mut digest).is_err() {
        return Err("The password hash must be exactly 64 characters and contain only lowercase \
                    hexadecimal characters");
    }
    Ok(digest)
}

fn parse_selector(rules: &[u8], grammar: Grammar) -> Result<Selector, &'static str> {
    let mut selector = Selector::new(grammar);
    for rule in words(rules) {
        // Written to a file, such a rule would end its selector early.
        if rule.ends_with(b")") {
            return Err(SYNTAX);
        }
        selector.apply(rule, grammar)?;
    }
    Ok(selector)
}
