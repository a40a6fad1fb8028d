//! MIGRATE.
//!
//! Invariant: a key is deleted only after the target has said that it has it. The command holds its
//! keys' shards until then, so no write to them falls between the copy and the deletion.

mod target;

pub use target::IdleTargets;

use crate::admin::{AdminCommand, Server};
use shardwell_engine::Flag::*;
use shardwell_engine::{Access, Args, Command, Error, Executor, Key, Keys, Result};
use shardwell_resp::{Reply, write_command};
use std::time::Duration;
use target::{Address, Target};

pub const COMMANDS: &[AdminCommand] = &[Command::bound("migrate", -6, migrate)
    .flags(&[Write, Dangerous])
    .keys(&[Keys::found_by(find_keys, Access::TAKE)])
    .doc(
        "2.6.0",
        "host port key destination-db timeout [COPY] [REPLACE] \
         [AUTH password|AUTH2 username password] [KEYS key [key ...]]",
        "Moves keys to another server.",
    )];

const KEY_AT: usize = 3;
const OPTIONS_AT: usize = 6;
const DEFAULT_TIMEOUT_MS: u64 = 1000;
/// Keys are sent in rounds of about this size, so that neither side buffers them all.
const ROUND_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Options<'a> {
    is_copy: bool,
    replaces: bool,
    /// The arguments of AUTH.
    login: Vec<&'a [u8]>,
    /// The position of the first key after KEYS.
    keys_at: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(args: &Args<'a>) -> Result<Self> {
        let (mut options, mut rest) = (Self::default(), args.whole());
        rest.nth(OPTIONS_AT - 1);
        while options.keys_at.is_none()
            && let Some(option) = rest.keyword()
        {
            match &*option {
                b"COPY" => options.is_copy = true,
                b"REPLACE" => options.replaces = true,
                b"AUTH" => options.login = vec![rest.bytes()?],
                b"AUTH2" => options.login = vec![rest.bytes()?, rest.bytes()?],
                b"KEYS" if args[KEY_AT].is_empty() => options.keys_at = Some(rest.cursor()),
                b"KEYS" => {
                    return Err(Error::fixed(
                        "ERR When using MIGRATE KEYS option, the key argument must be set to the \
                         empty string",
                    ));
                }
                _ => return Err(Error::SYNTAX),
            }
        }
        Ok(options)
    }

    fn key_positions(&self, args: &Args) -> std::ops::Range<usize> {
        self.keys_at.map_or(KEY_AT..KEY_AT + 1, |first| first..args.total())
    }
}

fn find_keys(args: &Args, visit: &mut dyn FnMut(usize)) -> bool {
    Options::parse(args).unwrap_or_default().key_positions(args).for_each(visit);
    true
}

fn migrate(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let options = Options::parse(args)?;
    let (host, port, _) = (args.bytes()?, args.bytes()?, args.bytes()?);
    let (target_db, timeout_ms) = (args.int()?, args.int()?);
    let timeout_ms = u64::try_from(timeout_ms).ok().filter(|ms| *ms > 0);
    let timeout = Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS));

    let login = options.login.iter().map(|word| word.to_vec()).collect();
    let address = Address { host: host.into(), port: port.into(), login };

    let (mut target, mut refusal) = (None, None);
    let mut keys = options.key_positions(args).map(|at| args.key_from(&args[at]));
    loop {
        let (requests, sent) = next_round(db, &mut keys, options.replaces);
        if sent.is_empty() {
            break;
        }
        let target = match &mut target {
            Some(target) => target,
            None => target.insert(Target::open(server, &address, target_db, timeout)?),
        };
        target.send(&requests)?;
        for key in sent {
            match target.next_refusal()? {
                None if options.is_copy => {}
                None => db.delete_exported(key),
                Some(error) => _ = refusal.get_or_insert(error),
            }
        }
    }
    let has_sent = target.map(|target| server.idle_targets.keep(target)).is_some();
    refusal.map_or(Ok(()), Err)?;
    reply.status(if has_sent { "OK" } else { "NOKEY" });
    Ok(())
}

/// RESTORE commands for the next keys that exist, and those keys.
fn next_round<'k>(
    db: &mut Executor,
    keys: &mut impl Iterator<Item = Key<'k>>,
    replaces: bool,
) -> (Vec<u8>, Vec<Key<'k>>) {
    let (mut requests, mut sent) = (Vec::new(), Vec::new());
    while requests.len() < ROUND_BYTES
        && let Some(key) = keys.next()
    {
        let Some((payload, deadline)) = db.export(key) else { continue };
        let ttl_ms = deadline.map_or(0, |deadline| (deadline - db.now()).max(1)).to_string();
        let words: [&[u8]; 5] = [b"RESTORE", key.bytes, ttl_ms.as_bytes(), &payload, b"REPLACE"];
        write_command(&mut requests, &words[..4 + usize::from(replaces)]);
        sent.push(key);
    }
    (requests, sent)
}
