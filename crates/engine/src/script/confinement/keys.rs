//! Checks the arguments of one `redis.call` against the command table.

use super::values::{Item, List, Value, Values};
use crate::exec::command::{Command, Flag, Scope, Search};
use crate::exec::table::CommandTable;
use shardwell_resp::parse_int;

/// Whether a command that a script runs reaches nothing but its keys.
pub fn keeps_to_its_keys(command: &Command) -> bool {
    !command.has(Flag::NoScript)
        && match command.scope {
            Scope::Keys | Scope::EachKey(_) => !command.keys.is_empty(),
            Scope::Connection => true,
            _ => false,
        }
}

/// Fails with the cause, unless each key of the call is an element of `KEYS`.
pub fn check(commands: &CommandTable, values: &mut Values, args: &List) -> Result<(), String> {
    let mut names = |at| values.literals(args.get(at)).ok_or("a command's name is not a literal");
    let unknown = "it calls an unknown command";
    let mut called = Vec::new();
    for name in names(0)? {
        let command = commands.find(name).ok_or(unknown)?;
        if command.subcommands.is_empty() {
            called.push(command);
        } else {
            for name in names(1)? {
                let name = [command.name.as_bytes(), b"|", name].concat();
                called.push(commands.find_full(&name).ok_or(unknown)?);
            }
        }
    }
    called.into_iter().try_for_each(|command| {
        let name = || command.name.to_uppercase().replace('|', " ");
        if !keeps_to_its_keys(command) {
            return Err(format!("{} reaches more than its keys", name()));
        }
        for keys in command.keys {
            let positions = key_positions(keys.search, values, args)
                .ok_or_else(|| format!("the keys of {} depend on its options", name()))?;
            if !positions.into_iter().all(|position| is_declared(values, args.get(position))) {
                return Err(format!("a key of {} may not be from an unchanged KEYS", name()));
            }
        }
        Ok(())
    })
}

/// A boolean fails the call before it runs.
fn is_declared(values: &mut Values, key: Value) -> bool {
    values.items(key).all(|item| matches!(item, Item::Key | Item::Boolean))
}

/// The positions that may hold keys, up to one that stands for all in the list's open end.
fn key_positions(search: Search, values: &mut Values, args: &List) -> Option<Vec<usize>> {
    let len = args.first.len();
    values.steps += len;
    Some(match search {
        Search::Range { first, last: last @ 0.., step } => {
            (first..=last as usize).step_by(step).collect()
        }
        Search::Range { first, last, step } if args.rest == Value::NIL => {
            (first..len.saturating_add_signed(last + 1)).step_by(step).collect()
        }
        Search::Range { first, step, .. } => (first..len.max(first) + step).step_by(step).collect(),
        Search::Counted(at) => {
            let counts = values.items(args.get(at)).map(|item| match item {
                Item::Count(count) => Some(count.into()),
                Item::Text(text) => parse_int(values.bytes(text))?.try_into().ok(),
                _ => None,
            });
            let most = counts.map(|count| count.unwrap_or(usize::MAX)).max().unwrap_or(0);
            (at + 1..=len.max(at + 1)).take(most).collect()
        }
        Search::After { keyword, from } => {
            let may_be_keyword = |at: &usize| {
                values.items(args.get(*at)).any(|item| match item {
                    Item::Text(text) => values.bytes(text).eq_ignore_ascii_case(keyword.as_bytes()),
                    item => matches!(item, Item::Unknown | Item::Key),
                })
            };
            (from..=len.max(from)).filter(may_be_keyword).map(|at| at + 1).collect()
        }
        Search::Custom(_) => return None,
    })
}
