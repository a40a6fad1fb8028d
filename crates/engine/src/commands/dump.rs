//! DUMP and RESTORE, which move one value in Redis's payload format.

use super::expire::expire_at_once;
use super::prelude::*;
use crate::data::rdb;

pub const FAMILY: Family =
    Family { group: Group::Generic, commands: &[&[DUMP, RESTORE, RESTORE_ASKING]] };

const DUMP: Command = Command::new("dump", 2, dump)
    .flags(&[ReadOnly])
    .keys(&[Keys::at(1, Access::READ)])
    .doc("2.6.0", "key", "Gives a key's value in a form that RESTORE takes.");

fn dump(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    reply.bulk_or_null(db.value(args.key()?).map(rdb::dump));
    Ok(())
}

const RESTORE_SYNTAX: &str =
    "key ttl serialized-value [REPLACE] [ABSTTL] [IDLETIME seconds] [FREQ frequency]";

const RESTORE: Command = Command::new("restore", -4, restore)
    .flags(&[Write, DenyOom, Dangerous])
    .keys(&[Keys::at(1, Access::OVERWRITE)])
    .doc("2.6.0", RESTORE_SYNTAX, "Makes a key from what DUMP gave.");

const RESTORE_ASKING: Command = Command::new("restore-asking", -4, restore)
    .flags(&[Write, DenyOom, Dangerous])
    .keys(&[Keys::at(1, Access::OVERWRITE)])
    .doc("3.0.0", RESTORE_SYNTAX, "RESTORE, as a cluster node's MIGRATE sends it.");

#[derive(Default)]
struct RestoreOptions {
    replace: bool,
    is_absolute: bool,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

fn restore_options(args: &mut Args) -> Result<RestoreOptions> {
    const BAD_IDLE: Error = Error::fixed("ERR Invalid IDLETIME value, must be >= 0");
    const BAD_FREQUENCY: Error = Error::fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
    let mut options = RestoreOptions::default();
    while let Some(keyword) = args.keyword() {
        match &*keyword {
            b"REPLACE" => options.replace = true,
            b"ABSTTL" => options.is_absolute = true,
            b"IDLETIME" if options.frequency.is_none() => {
                options.idle_seconds = Some(args.int()?.try_into().map_err(|_| BAD_IDLE)?);
            }
            b"FREQ" if options.idle_seconds.is_none() => {
                options.frequency = Some(args.int()?.try_into().map_err(|_| BAD_FREQUENCY)?);
            }
            _ => return Err(Error::SYNTAX),
        }
    }
    Ok(options)
}

fn restore(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, ttl, payload) = (args.key()?, args.bytes()?, args.bytes()?);
    let options = restore_options(args)?;
    if !options.replace && db.exists(key) {
        return Err(Error::fixed("BUSYKEY Target key name already exists."));
    }
    let deadline = match shardwell_resp::parse_int(ttl).ok_or(Error::NOT_INTEGER)? {
        ..0 => return Err(Error::fixed("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        ms if options.is_absolute => Some(ms),
        ms => Some(ms.saturating_add(db.now())),
    };
    let (data, version) = rdb::unseal(payload, db.rules().tries_any_version)
        .ok_or(Error::fixed("ERR DUMP payload version or checksum are wrong"))?;
    let value = rdb::undump(data, version, &db.limits()).map_err(|error| match error {
        rdb::Error::Unsupported(_) => Error::new(format!("ERR Bad data format: {error}")),
        _ => Error::fixed("ERR Bad data format"),
    })?;

    if deadline.is_some_and(|deadline| db.is_past(deadline)) {
        expire_at_once(db, key);
    } else {
        // A replica may not read the payload's version, or do without a checksum.
        let is_recent = version > rdb::Version::PORTABLE || payload.ends_with(&[0; 8]);
        let portable = (is_recent && db.is_logging()).then(|| rdb::dump(value.as_ref()));
        let (old, new) = (db.type_to_overwrite(key), value.as_ref().type_of());
        db.set_anew(key, value, deadline);
        db.set_usage(key, options.idle_seconds, options.frequency);
        db.notify(Class::Generic, "restore", key);
        db.notify_overwritten(key, old, new);
        if db.is_logging() {
            let deadline = deadline.filter(|_| !options.is_absolute).map(|at| at.to_string());
            let mut command: Vec<&[u8]> = args.whole().collect();
            command[3] = portable.as_deref().unwrap_or(payload);
            if let Some(deadline) = &deadline {
                command[2] = deadline.as_bytes();
                command.push(b"ABSTTL");
            }
            db.log_as(&command);
        }
    }
    reply.ok();
    Ok(())
}
