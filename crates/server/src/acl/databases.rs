//! The databases that a selector allows: `db=1,2`, `alldbs` and `resetdbs`.
//!
//! Invariant: a command passes only if every database that it could read or change is allowed.

use std::collections::BTreeSet;

use shardwell_engine::{Args, Command, Flag};
use shardwell_resp::parse_int;

use super::Category;

#[derive(Clone, Default)]
pub enum Databases {
    /// All of them, because no rule has said otherwise.
    #[default]
    Unstated,
    All,
    Only {
        allowed: BTreeSet<usize>,
        /// How many the server has.
        count: usize,
    },
}

impl Databases {
    /// What follows `db=`. A server with fewer databases accepts the same users.
    pub fn parse(list: &[u8], count: usize) -> Result<Self, &'static str> {
        let index = |word| match parse_int(word).ok_or("Syntax error")? {
            index @ 0..=0x7fff_ffff => Ok(index as usize),
            _ => Err("The provided database ID is out of range"),
        };
        let allowed = list.split(|byte| *byte == b',').map(index).collect::<Result<_, _>>()?;
        Ok(Self::Only { allowed, count })
    }

    pub fn allows_all(&self) -> bool {
        match self {
            Self::Only { allowed, count } => allowed.range(..count).count() == *count,
            _ => true,
        }
    }

    /// The position of an argument that names a forbidden database, or 0 if the command would reach
    /// one without naming it.
    pub fn refuses(&self, command: &Command, args: &Args, selected: usize) -> Option<usize> {
        let Self::Only { allowed, count } = self else { return None };
        // The command itself refuses what is no database's index.
        let is_forbidden = |at: &usize| {
            let index = args.get(*at).and_then(parse_int).and_then(|index| index.try_into().ok());
            index.is_some_and(|index| index < *count && !allowed.contains(&index))
        };
        let named = match command.name {
            "flushall" => return (!self.allows_all()).then_some(0),
            "select" | "swapdb" => return (1..=2).find(is_forbidden),
            "move" => Some(2).filter(is_forbidden),
            "copy" => (4..args.total())
                .find(|at| args[at - 1].eq_ignore_ascii_case(b"DB") && is_forbidden(at)),
            _ => None,
        };
        named.or_else(|| (!allowed.contains(&selected) && uses_database(command)).then_some(0))
    }

    /// As ACL GETUSER shows them. Redis has no such field, so it appears only once a rule is given.
    pub fn stated(&self) -> Option<String> {
        match self {
            Self::Unstated => None,
            Self::All => Some("alldbs".into()),
            Self::Only { allowed, .. } if allowed.is_empty() => Some(String::new()),
            Self::Only { allowed, .. } => {
                let indexes: Vec<_> = allowed.iter().map(usize::to_string).collect();
                Some(format!("db={}", indexes.join(",")))
            }
        }
    }

    /// The rule that gives these. None is needed for all, which keeps ACL files fit for Redis.
    pub fn rule(&self) -> Option<String> {
        match self {
            Self::Only { allowed, .. } if allowed.is_empty() => Some("resetdbs".into()),
            Self::Only { .. } => self.stated(),
            _ => None,
        }
    }
}

fn uses_database(command: &Command) -> bool {
    !command.keys.is_empty() && !command.has(Flag::PubSub)
        || Category::of(command).any(|it| matches!(it.name(), "keyspace" | "read" | "write"))
}
