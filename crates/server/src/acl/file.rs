//! Users in files: the ACL file, and `user` lines of the configuration.

use std::path::Path;
use std::sync::Arc;

use super::{Grammar, User, Users};
use crate::settings::{UserLine, lines, read_text, replace_file, words};

fn user(name: &[u8], rules: &[&[u8]], grammar: Grammar) -> Result<Arc<User>, String> {
    let mut user = User::new(name, grammar);
    user.apply_all(rules, grammar).map_err(|error| error.cause())?;
    Ok(Arc::new(user))
}

pub fn declared(lines: &[UserLine], grammar: Grammar) -> Result<Users, String> {
    let declare = |line: &UserLine| {
        let rules: Vec<_> = line.rules.iter().map(Vec::as_slice).collect();
        let user =
            user(&line.name, &rules, grammar).map_err(|why| line.place.error(why).to_string());
        Ok((line.name.clone(), user?))
    };
    lines.iter().map(declare).collect()
}

/// Unlike the configuration, an ACL file has no quoting.
pub fn read(path: &Path, grammar: Grammar) -> Result<Users, String> {
    let name = path.display();
    let text = std::fs::File::open(path)
        .and_then(read_text)
        .map_err(|error| format!("Error loading ACLs, opening file '{name}': {error}"))?;
    let mut users = Users::new();
    for (line, number) in lines(&text).zip(1..) {
        let fault = |why: &str| format!("{name}:{number}: {why}");
        match words(line)[..] {
            [] | [[b'#', ..], ..] => {}
            [keyword, name, ref rules @ ..] if keyword.eq_ignore_ascii_case(b"user") => {
                let user = user(name, rules, grammar).map_err(|why| fault(&why))?;
                if users.insert(name.to_vec(), user).is_some() {
                    return Err(fault(&format!("Duplicate user '{}' found", name.escape_ascii())));
                }
            }
            [first, ..] => {
                // With a wrong separator, the rest of the word could hold a password.
                let first = String::from_utf8_lossy(first);
                let start = first.split_inclusive(|c: char| !c.is_alphabetic()).next();
                return Err(fault(&format!(
                    "should start with user keyword followed by the username, not with '{}'",
                    start.unwrap_or_default().escape_debug()
                )));
            }
        }
    }
    Ok(users)
}

pub fn write(path: &Path, users: &[Arc<User>]) -> std::io::Result<()> {
    let lines = users.iter().flat_map(|user| user.describe().into_iter().chain([b'\n']));
    replace_file(path, &lines.collect::<Vec<_>>())
}
