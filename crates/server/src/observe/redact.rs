//! Keeps passwords out of SLOWLOG and MONITOR.
//!
//! Invariant: both get a command's arguments from here and nowhere else. It goes by the words alone,
//! so the secrets of a command that fails are hidden too.

use shardwell_engine::{Args, Command};

use crate::settings::{Flag, Setting};

/// The arguments from the name on, with `(redacted)` for each secret.
pub fn redacted<'a>(command: &Command, args: &Args<'a>) -> impl Iterator<Item = &'a [u8]> {
    let (name, mut hidden) = (command.name, 0usize);
    args.whole().enumerate().map(move |(at, arg)| {
        let shown = if hidden > 0 { &b"(redacted)"[..] } else { arg };
        let is = |keyword: &str| arg.eq_ignore_ascii_case(keyword.as_bytes());
        // A hidden word is looked at too: it may be the real keyword, after a value that only
        // looked like one.
        let hides = match (name, at) {
            ("auth", 0) | ("acl|setuser" | "acl|getuser" | "acl|deluser", 1) => usize::MAX,
            ("hello", 1..) if is("AUTH") => 2,
            ("migrate", 6..) if is("AUTH") => 1,
            ("migrate", 6..) if is("AUTH2") => 2,
            ("config|set", 2..) => {
                Setting::find(arg).is_some_and(|setting| setting.is(Flag::Sensitive)).into()
            }
            _ => 0,
        };
        hidden = hides.max(hidden.saturating_sub(1));
        shown
    })
}
