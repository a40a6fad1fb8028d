//! MIGRATE.
//!
//! Invariant: a key is deleted only after the target has said that it has it, and no write to it falls
//! between the copy and the deletion. Another thread waits for the target while such writes are held
//! back. In a transaction or a script, the command holds the shards and waits itself.

mod courier;
mod target;

use crate::admin::{AdminCommand, Server};
use crate::net::loops::Loops;
use crate::net::tls::Tls;
use crate::net::transit::Transit;
use crate::settings::LiveSettings;
use courier::Couriers;
use shardwell_engine::Flag::*;
use shardwell_engine::{
    Access, Args, Command, Error, Executor, Keys, Keyspace, OwnedArgs, Reach, Result, Scope,
    key_slot,
};
use shardwell_resp::{Reply, write_command};
use std::time::Duration;
use target::{Address, Targets};

pub const COMMANDS: &[AdminCommand] = &[Command::bound("migrate", -6, migrate)
    .flags(&[Write, Dangerous, Suspends])
    .scope(Scope::Barrier)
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
/// Keys are sent in rounds of about this size, so that the target need not buffer all its replies.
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

pub struct Migrator {
    pub targets: Targets,
    couriers: Couriers,
    loops: &'static Loops,
    transit: &'static Transit,
}

/// Copies of keys, and where they go.
struct Shipment {
    address: Address,
    timeout: Duration,
    /// RESTORE commands, and their keys.
    rounds: Vec<(Vec<u8>, OwnedArgs)>,
    is_copy: bool,
}

/// What became of a shipment.
#[derive(Default)]
struct Receipt {
    moved: OwnedArgs,
    error: Option<Error>,
}

fn migrate(server: &Server, db: &mut Executor, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let options = Options::parse(args)?;
    let (host, port, _) = (args.bytes()?.into(), args.bytes()?.into(), args.bytes()?);
    let (target_db, timeout_ms) = (args.int()?, args.int()?);
    let timeout_ms = u64::try_from(timeout_ms).ok().filter(|ms| *ms > 0);
    let login = options.login.iter().map(|word| word.to_vec()).collect();
    let shipment = Shipment {
        address: Address { host, port, login, db: target_db },
        timeout: Duration::from_millis(timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS)),
        rounds: pack(db, args, &options),
        is_copy: options.is_copy,
    };
    if shipment.rounds.is_empty() {
        reply.status("NOKEY");
    } else if db.may_block() {
        let slot = db.is_in_cluster().then(|| key_slot(&args[options.key_positions(args).start]));
        server.migrator.ship_later(db, shipment, slot)?;
    } else {
        let receipt = server.migrator.ship(&shipment);
        receipt.moved.iter().for_each(|key| db.delete_exported(key));
        receipt.error.map_or(Ok(()), Err)?;
        reply.ok();
    }
    Ok(())
}

/// RESTORE commands for the keys that exist.
fn pack(db: &mut Keyspace, args: &Args, options: &Options) -> Vec<(Vec<u8>, OwnedArgs)> {
    let restore: &[u8] = if db.is_in_cluster() { b"RESTORE-ASKING" } else { b"RESTORE" };
    let (mut rounds, mut round) = (Vec::new(), (Vec::new(), OwnedArgs::default()));
    for key in options.key_positions(args).map(|at| args.key_from(&args[at])) {
        let Some((payload, deadline)) = db.export(key) else { continue };
        let ttl_ms = deadline.map_or(0, |deadline| (deadline - db.now()).max(1)).to_string();
        let words = [restore, key.bytes, ttl_ms.as_bytes(), &payload, b"REPLACE"];
        write_command(&mut round.0, &words[..4 + usize::from(options.replaces)]);
        round.1.push(key.bytes);
        if round.0.len() >= ROUND_BYTES {
            rounds.push(std::mem::take(&mut round));
        }
    }
    rounds.extend((!round.0.is_empty()).then_some(round));
    rounds
}

impl Migrator {
    pub fn new(
        settings: &'static LiveSettings,
        tls: &'static Tls,
        loops: &'static Loops,
        transit: &'static Transit,
    ) -> Self {
        Self { targets: Targets::new(settings, tls), couriers: Couriers::default(), loops, transit }
    }

    /// Suspends the client. The task that ends the hold runs after the barrier that calls this.
    fn ship_later(
        &'static self,
        db: &mut Keyspace,
        shipment: Shipment,
        slot: Option<u16>,
    ) -> Result<()> {
        let (client, source_db) = (db.client().clone(), db.mode().db());
        let job = move || {
            let Receipt { moved, error } = self.ship(&shipment);
            let finish = move |db: &mut Executor| {
                // A primary that has become a replica meanwhile takes its changes from its own.
                if !db.rules().replica {
                    db.in_db(source_db, |db| moved.iter().for_each(|key| db.delete_exported(key)));
                }
                self.transit.end(slot);
                error.iter().for_each(|error| db.stats().error(error));
                db.resume(client, |reply| match &error {
                    None => reply.ok(),
                    Some(error) => reply.error(error.as_bytes()),
                });
            };
            self.loops.submit(Reach::Everything, Box::new(finish));
        };
        let failure = |error| Error::new(format!("ERR cannot start a thread for MIGRATE: {error}"));
        self.couriers.dispatch(Box::new(job)).map_err(failure)?;
        self.transit.start(slot);
        db.suspend();
        Ok(())
    }

    fn ship(&self, shipment: &Shipment) -> Receipt {
        let mut receipt = Receipt::default();
        if let Err(error) = self.send_rounds(shipment, &mut receipt) {
            receipt.error = Some(error);
        }
        receipt
    }

    fn send_rounds(&self, shipment: &Shipment, receipt: &mut Receipt) -> Result<()> {
        loop {
            let mut target = self.targets.open(&shipment.address, shipment.timeout)?;
            let sent = shipment.rounds.iter().try_for_each(|(requests, keys)| {
                target.send(requests)?;
                for key in keys.iter() {
                    match target.next_refusal()? {
                        None if shipment.is_copy => {}
                        None => receipt.moved.push(key),
                        Some(error) => _ = receipt.error.get_or_insert(error),
                    }
                }
                Ok(())
            });
            if sent.is_ok() || !target.may_be_stale {
                return sent.map(|()| self.targets.keep(target));
            }
        }
    }
}
