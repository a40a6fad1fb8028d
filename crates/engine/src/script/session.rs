//! Joins a running script to the keyspace.
//!
//! Invariant: the state of the server refuses a script's writes only until the first is through,
//! so that it never leaves a script half done.

use super::ScriptError;
use super::api::{TO_AOF, TO_REPLICAS, failure, push_tagged};
use super::arguments::{as_integer, truncate};
use super::busy::Busy;
use super::convert::{push_counted_error, push_reply};
use super::declared_keys::DeclaredKeys;
use super::flags::Flags;
use super::interpreter::{Connection, Inputs};
use super::vm::{Host, Kind, NONE, ONE, Outcome, Raise, Request, Stack};
use crate::data::args::{Args, OwnedArgs};
use crate::data::error::{Error, Result};
use crate::exec::command::{Command, Flag, Scope};
use crate::exec::executor::Executor;
use crate::state::client::Caller;
use crate::state::side_effects::Targets;
use shardwell_resp::{Reply, format_double};
use std::sync::atomic::Ordering::Relaxed;

/// Larger buffers are freed after use.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

/// An EVAL, an FCALL or one of their relatives.
pub struct Invocation<'a> {
    pub inputs: Inputs<'a>,
    /// Whether it is one of the `_RO` commands.
    pub is_read_only: bool,
}

/// The script or function that is called.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    /// A script without a `#!` line declares none.
    pub flags: Option<Flags>,
    pub function: Option<&'a [u8]>,
    pub is_confined: bool,
}

/// For the commands that scripts run.
#[derive(Default)]
pub struct Buffers {
    args: OwnedArgs,
    reply: Reply,
}

pub struct Session<'a, 'db> {
    db: &'a mut Executor<'db>,
    busy: &'a Busy,
    /// When it was first asked whether it must stop.
    began_nanos: Option<u64>,
    buffers: &'a mut Buffers,
    command: &'a Args<'a>,
    function: Option<&'a [u8]>,
    standing: Standing,
    /// If the script is confined.
    declared_keys: Option<DeclaredKeys<'a>>,
    /// On a cluster node, if the script must keep to one slot: that slot, once a key has named it.
    slot: Option<Option<u16>>,
    calls: u64,
}

/// What decides whether a script may write.
#[derive(Clone, Copy)]
struct Standing {
    is_read_only: bool,
    /// As at the start, and unless the script allows it.
    is_out_of_memory: bool,
    has_written: bool,
}

/// Checks that a script may start, and gives `body` a session for it.
pub(super) fn run(
    db: &mut Executor,
    (busy, buffers): (&Busy, &mut Buffers),
    call: &Invocation,
    Program { flags: declared, function, is_confined }: Program,
    body: impl FnOnce(&mut Session) -> Result<(), ScriptError>,
) -> Result<()> {
    if !is_confined && db.shards().len() < db.common().shards {
        return Err(Error::fixed("ERR The script was taken for a confined one, and has not run"));
    }
    let flags = declared.unwrap_or_default();
    let command = &call.inputs.args;
    let is_out_of_memory = !flags.allows_oom() && db.is_out_of_memory();
    let declares_writes = declared.is_some() && !flags.no_writes();
    if declares_writes {
        if is_out_of_memory {
            return Err(Error::OUT_OF_MEMORY);
        }
        let mut write =
            db.describe(db.commands().all()[db.running.command_id], command, db.caller());
        write.writes = true;
        write.admit(db.host.policy, false)?;
    }
    if !flags.allows_stale() && !db.is_replay() && db.host.policy.is_stale() {
        return Err(Error::fixed(
            "MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.",
        ));
    }
    if declares_writes && call.is_read_only {
        return Err(Error::fixed(
            "ERR Can not execute a script with write flag using *_ro command.",
        ));
    }

    if flags.no_cluster() && db.is_in_cluster() {
        return Err(Error::fixed("ERR Can not run script on cluster, 'no-cluster' flag is set."));
    }
    let keeps_to_slot = declared.is_some() && !flags.allows_cross_slot_keys();
    let slot = (keeps_to_slot && db.is_in_cluster()).then(|| db.first_slot(command));

    buffers.reply.set_resp3(false);
    let is_read_only = call.is_read_only || flags.no_writes();
    let standing = Standing { is_read_only, is_out_of_memory, has_written: false };
    let mode = db.mode();
    let declared_keys = is_confined.then(|| DeclaredKeys::of(&call.inputs));
    let mut session = Session {
        db,
        busy,
        began_nanos: None,
        buffers,
        command,
        function,
        standing,
        declared_keys,
        slot,
        calls: 0,
    };
    let result = body(&mut session);
    let Session { db, began_nanos, calls, .. } = session;
    db.client().script_calls.fetch_add(calls, Relaxed);
    if began_nanos.is_some() {
        busy.end(db);
    }
    db.end_script(mode);
    result.map_err(|error| {
        if error.counted {
            db.running.error_is_counted = true;
        }
        error.into()
    })
}

impl Connection for Session<'_, '_> {
    fn is_resp3(&self) -> bool {
        self.buffers.reply.is_resp3()
    }
}

impl Host for Session<'_, '_> {
    fn should_stop(&mut self) -> bool {
        let now = self.db.host.clock.nanos();
        let nanos = now - *self.began_nanos.get_or_insert(now);
        self.busy.poll(self.db, nanos, self.function, self.command, self.standing.has_written)
    }

    fn shows_log(&self) -> bool {
        true
    }

    fn serve(&mut self, request: Request, lua: &mut Stack) -> Outcome {
        let outcome = match request {
            Request::Call => self.call(lua, Err(Raise::Top)),
            Request::ProtectedCall => self.call(lua, ONE),
            Request::CheckAcl => self.check_acl(lua),
            Request::SetProtocol => self.set_protocol(lua),
            Request::SetReplication => self.set_replication(lua),
            Request::Register => Err(failure(
                lua,
                "redis.register_function can only be called on FUNCTION LOAD command",
            )),
        };
        self.buffers.reply.clear(KEPT_BUFFER_BYTES);
        if self.buffers.args.byte_len() > KEPT_BUFFER_BYTES {
            self.buffers.args = OwnedArgs::default();
        }
        outcome
    }
}

impl Session<'_, '_> {
    /// Runs a command. If it fails, the outcome is `on_error`, with the error table on top.
    fn call(&mut self, lua: &mut Stack, on_error: Outcome) -> Outcome {
        if !self.read_arguments(lua)? {
            return on_error;
        }
        if let Err(error) = self.execute() {
            return push_counted_error(lua, error.as_bytes()).and(on_error);
        }
        let resp3 = self.is_resp3();
        let mut reply = self.buffers.reply.flatten();
        let is_error = reply.starts_with(b"-");
        push_reply(lua, &mut reply, resp3)?;
        if is_error { on_error } else { ONE }
    }

    /// Copies the Lua arguments to the buffer, or else pushes an error table. Says which.
    fn read_arguments(&mut self, lua: &mut Stack) -> Result<bool, Raise> {
        let refuse = |lua: &mut Stack, text| push_tagged(lua, "err", text).and(Ok(false));
        if lua.top() == 0 {
            return refuse(lua, "ERR Please specify at least one argument for this redis lib call");
        }
        let args = &mut self.buffers.args;
        args.clear();
        for slot in 1..=lua.top() {
            if let Some(bytes) = lua.bytes(slot) {
                // One long string may be passed many times.
                lua.afford(args.byte_len())?;
                args.push(bytes);
            } else if lua.kind(slot) == Kind::Number {
                push_number(args, lua.expect_number(slot)?);
            } else {
                return refuse(
                    lua,
                    "ERR Lua redis lib command arguments must be strings or integers",
                );
            }
        }
        Ok(true)
    }

    fn execute(&mut self) -> Result<()> {
        let (stats, args) = (self.db.stats(), self.db.args(&self.buffers.args));
        let Ok(command) = self.db.commands().lookup(&args) else {
            let error = Error::fixed("ERR Unknown Redis command called from script");
            stats.reject(None, &error);
            return Err(error);
        };
        admit(self.db, command, &args, self.standing)
            .inspect_err(|error| stats.reject(Some(command.id), error))?;
        if let Some(keys) = &self.declared_keys {
            keys.check(command, &args)?;
        }
        (self.db.check_script_route(command, &args, self.slot.as_mut()))
            .inspect_err(|error| stats.reject(Some(command.id), error))?;
        self.calls += 1;
        self.standing.has_written |= command.has(Flag::Write);
        self.db.execute(command, &args, &mut self.buffers.reply, Caller::Script)
    }

    fn check_acl(&mut self, lua: &mut Stack) -> Outcome {
        if !self.read_arguments(lua)? {
            return Err(Raise::Top);
        }
        let args = self.db.args(&self.buffers.args);
        let Ok(command) = self.db.commands().lookup(&args) else {
            return Err(failure(lua, "Invalid command passed to redis.acl_check_cmd()"));
        };
        let call = self.db.describe(command, &args, Caller::Script);
        lua.push_bool(self.db.host.policy.permits(&call).is_ok()).and(ONE)
    }

    fn set_protocol(&mut self, lua: &mut Stack) -> Outcome {
        match sole_integer(lua, "redis.setresp() requires one argument.")? {
            version @ (2 | 3) => self.buffers.reply.set_resp3(version == 3),
            _ => return Err(failure(lua, "RESP version must be 2 or 3.")),
        }
        NONE
    }

    fn set_replication(&mut self, lua: &mut Stack) -> Outcome {
        let bits = sole_integer(lua, "redis.set_repl() requires one argument.")?;
        if bits & !(TO_AOF | TO_REPLICAS) != 0 {
            let message =
                "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
            return Err(failure(lua, message));
        }
        self.db.set_log_targets(Targets {
            aof: bits & TO_AOF != 0,
            replicas: bits & TO_REPLICAS != 0,
        });
        NONE
    }
}

fn sole_integer(lua: &mut Stack, complaint: &str) -> Result<i32, Raise> {
    match lua.top() {
        1 => Ok(truncate(lua.number(1).unwrap_or(0.0)) as i32),
        _ => Err(failure(lua, complaint)),
    }
}

/// Every digit of a number reaches the command, though Lua itself would print only 14.
fn push_number(args: &mut OwnedArgs, number: f64) {
    match as_integer(number).filter(|integer| integer.unsigned_abs() <= 1 << 62) {
        Some(integer) => args.push(itoa::Buffer::new().format(integer).as_bytes()),
        None => args.push(&format_double(number)),
    }
}

fn admit(
    db: &mut Executor,
    command: &'static Command,
    args: &Args,
    standing: Standing,
) -> Result<()> {
    if !command.takes(args.total()) {
        return Err(Error::fixed("ERR Wrong number of args calling Redis command from script"));
    }
    // One that suspends needs its barrier only for that, and a script cannot be suspended.
    let needs_barrier = matches!(command.scope, Scope::Barrier) && !command.has(Flag::Suspends);
    if command.has(Flag::NoScript) || needs_barrier || matches!(command.scope, Scope::Control(_)) {
        return Err(Error::fixed("ERR This Redis command is not allowed from script"));
    }
    let mut call = db.describe(command, args, Caller::Script);
    call.writes &= !standing.is_read_only && !standing.has_written;
    let lacks_memory =
        standing.is_out_of_memory && !standing.has_written && command.has(Flag::DenyOom);
    let lacks_memory = lacks_memory && !standing.is_read_only;
    call.admit(db.host.policy, lacks_memory).map_err(|error| {
        match error.as_bytes().strip_prefix(b"NOPERM ") {
            Some(reason) => Error::quoting("ERR ACL failure in script: ", reason, ""),
            None if error.code() == b"MASTERDOWN" => {
                Error::fixed("ERR Can not execute the command on a stale replica")
            }
            None => error,
        }
    })?;
    if standing.is_read_only && call.replicates {
        return Err(Error::fixed("ERR Write commands are not allowed from read-only scripts."));
    }
    Ok(())
}
