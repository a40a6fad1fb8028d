//! DEBUG: the few subcommands that tests of clients and of servers rely on.

use std::time::Duration;

use shardwell_engine::Flag::*;
use shardwell_engine::{Args, Command, Error, Executor, Result, Scope};
use shardwell_resp::{Reply, parse_float, parse_int};

use super::info::lru_clock;
use super::persistence;
use crate::admin::{AdminCommand, Server};

pub const DEBUG: AdminCommand = Command::bound("debug", -2, debug)
    .flags(&[Admin, NoScript, Loading, Stale, Suspends])
    .scope(Scope::Barrier)
    .doc(
        "1.0.0",
        "subcommand [arg [arg ...]]",
        "Helps with tests, if enable-debug-command is set.",
    );

const HELP: [&str; 9] = [
    "DEBUG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:",
    "DIGEST-VALUE <key> [<key> ...]: gives a digest of each value, for comparing servers.",
    "LOADAOF: loads the data from the append-only files.",
    "LOG <message>: writes to the server's log.",
    "OBJECT <key>: says how a key is stored.",
    "PROTOCOL <type>: replies with an example of a RESP3 type.",
    "RELOAD: saves a snapshot, and loads the data from it.",
    "SET-ACTIVE-EXPIRE <0|1>: stops or starts the removal of expired keys in the background.",
    "SLEEP <seconds>: holds up the whole server.",
];

fn debug(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    if !server.settings.get().enable_debug_command.admits(db.client().peer.is_local) {
        return Err(Error::fixed(
            "ERR DEBUG command not allowed. If the enable-debug-command option is set to \
             \"local\", you can run it from a local connection, otherwise you need to set this \
             option in the configuration file, and then restart the server.",
        ));
    }
    match (args.keyword().as_deref(), args.remaining()) {
        (Some(b"HELP"), 0) => {
            reply.array(HELP.len());
            HELP.iter().for_each(|line| reply.status(line));
        }
        (Some(b"DIGEST-VALUE"), keys) => {
            reply.array(keys);
            for _ in 0..keys {
                reply.status(hex::encode(db.digest(args.key()?)));
            }
        }
        (Some(b"LOADAOF"), 0) => persistence::debug_loadaof(server, db, args, reply)?,
        (Some(b"RELOAD"), _) => persistence::debug_reload(server, db, args, reply)?,
        (Some(b"LOG"), 1) => {
            log::warn!("DEBUG LOG: {}", String::from_utf8_lossy(args.bytes()?));
            reply.ok();
        }
        (Some(b"OBJECT"), 1) => object(db, args, reply)?,
        (Some(b"PROTOCOL"), 1) => protocol(args, reply)?,
        (Some(b"SET-ACTIVE-EXPIRE"), 1) => {
            let is_on = parse_int(args.bytes()?).unwrap_or(0) != 0;
            db.change_rules(|rules| rules.active_expiry = is_on);
            reply.ok();
        }
        (Some(b"SLEEP"), 1) => {
            let seconds = parse_float(args.bytes()?).unwrap_or(0.0);
            // The node falls silent on the bus too.
            let _node = server.cluster.map(|cluster| cluster.lock());
            std::thread::sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default());
            reply.ok();
        }
        _ => return Err(Command::bad_subcommand(args)),
    }
    Ok(())
}

/// Values move, so there is no address to show.
fn object(db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let key = args.key()?;
    let stats = db.key_stats(key).ok_or(Error::NO_SUCH_KEY)?;
    let (saved, idle) = db.saved_bytes_and_idle_seconds(key).ok_or(Error::NO_SUCH_KEY)?;
    reply.status(format!(
        "Value at:0x0 refcount:1 encoding:{} serializedlength:{saved} lru:{} \
         lru_seconds_idle:{idle} bytes:{}",
        stats.encoding,
        lru_clock(idle),
        stats.bytes
    ));
    Ok(())
}

/// Client libraries test their parsers against these very values.
fn protocol(args: &mut Args, reply: &mut Reply) -> Result<()> {
    match args.keyword().as_deref() {
        Some(b"STRING") => reply.bulk("Hello World"),
        Some(b"INTEGER") => reply.int(12345),
        Some(b"DOUBLE") => reply.double(3141.0 / 1000.0),
        Some(b"BIGNUM") => reply.big_number(b"1234567999999999999999999999999999999"),
        Some(b"NULL") => reply.null(),
        Some(kind @ (b"ARRAY" | b"SET")) => {
            if kind == b"SET" {
                reply.set(3)
            } else {
                reply.array(3)
            }
            (0..3).for_each(|int| reply.int(int));
        }
        Some(b"MAP") => {
            reply.map(3);
            for int in 0..3 {
                reply.int(int);
                reply.bool(int == 1);
            }
        }
        Some(b"ATTRIB") => {
            if reply.is_resp3() {
                reply.raw(b"|1\r\n$14\r\nkey-popularity\r\n*2\r\n$7\r\nkey:123\r\n:90\r\n");
            }
            reply.bulk("Some real reply following the attribute");
        }
        Some(b"PUSH") if reply.is_resp3() => {
            reply.bulk("Some real reply following the push reply");
            reply.push(2);
            reply.bulk("server-cpu-usage");
            reply.int(42);
        }
        Some(b"PUSH") => return Err(Error::fixed("ERR RESP2 is not supported by this command")),
        Some(b"VERBATIM") => reply.verbatim("This is a verbatim\nstring"),
        Some(kind @ (b"TRUE" | b"FALSE")) => reply.bool(kind == b"TRUE"),
        _ => {
            return Err(Error::fixed(
                "ERR Wrong protocol type name. Please use one of the following: \
                 string|integer|double|bignum|null|array|set|map|attrib|push|verbatim|true|false",
            ));
        }
    }
    Ok(())
}
