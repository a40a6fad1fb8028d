//! Checks a command in the order that Redis does, then routes it or runs it on the spot.

use super::{Stop, Worker, push_context};
use crate::data::error::Error;
use crate::exec::admission::{Call, Unrestricted};
use crate::exec::command::{Command, Control, Flag, Scope};
use crate::exec::executor::Executor;
use crate::exec::host::Host;
use crate::exec::routing::route;
use crate::keyspace::{Holdings, Keyspace};
use crate::order::batch::{Batch, Op};
use crate::order::route::Request;
use crate::order::session::Session;
use crate::state::client::{Caller, Is, Walk};
use crate::state::slot_map::Service;
use crate::state::stamp::Stamp;
use std::ops::Range;

/// A request that has been planned, or refused with an error reply.
#[derive(Default)]
pub(super) struct Admitted {
    pub command: Option<&'static Command>,
    /// Whether the connection's next request must wait until this one has run.
    pub ends_segment: bool,
    pub may_wait: bool,
}

enum Refusal {
    Error(Error),
    Redirect(Error),
    NotYet(Stop),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl Worker {
    /// On `Err` nothing has changed, and the request must be planned again later. So must one that
    /// runs in slices, each of which is checked as a command is.
    pub(super) fn admit(
        &mut self,
        batch: &mut Batch,
        session: &mut Session,
        spans: Range<u32>,
        has_earlier_ops: bool,
        host: &mut Host,
    ) -> Result<Admitted, Stop> {
        let (commands, args) =
            (self.engine.commands, batch.args(spans.clone(), &self.engine.hasher));
        let found = if session.mode.is(Is::Primary) {
            commands.lookup_original(&args)
        } else {
            commands.lookup(&args)
        };
        let command = found.as_ref().ok().copied();
        let finished = session.walk.take_if(|walk| walk.is_finished());
        if let Some(command) = command.filter(|it| self.needs_no_check(session, it, args.total())) {
            let request = Request { command, spans, is_silent: false };
            let admitted = self.dispatch(batch, session, &request, host);
            return Ok(Admitted { command: Some(command), ..admitted });
        }
        let checked = found.map_err(Refusal::from).and_then(|command| {
            let is_silent = is_silent(session) && !command.has(Flag::AlwaysReplies);
            let request = Request { command, spans, is_silent };
            if finished.is_none() {
                let is_moving = self.check(batch, session, &request, has_earlier_ops, host)?;
                batch.rules.checks_slots |= is_moving;
            }
            Ok(request)
        });
        let was_skipping = session.mode.is(Is::SkippingReply);
        let mut admitted = match checked {
            Err(Refusal::NotYet(stop)) => return Err(stop),
            Err(Refusal::Error(error)) => {
                self.refuse(batch, session, command, &error);
                Admitted::default()
            }
            Err(Refusal::Redirect(error)) => {
                self.redirect(batch, session, command, &error);
                Admitted::default()
            }
            Ok(request) if let Some(walk) = finished => {
                batch.answer(request.is_silent, |reply| reply.count(walk.count()));
                Admitted::default()
            }
            Ok(request) => self.dispatch(batch, session, &request, host),
        };
        admitted.command = command;
        if session.walk.is_some() {
            return Ok(admitted);
        }

        // CLIENT REPLY SKIP, CLIENT CACHING and ASKING are for the next command only.
        let is_client_command = command.is_some_and(|command| command.name.starts_with("client|"));
        let keeps_skipping =
            !was_skipping || command.is_some_and(|command| command.name == "client|reply");
        let keeps_caching = is_client_command || session.transaction.is_some();
        let keeps_asking = command.is_some_and(|command| command.name == "asking")
            || session.transaction.is_some();
        let mode = session.mode;
        let mode = mode.with(Is::SkippingReply, mode.is(Is::SkippingReply) && keeps_skipping);
        let mode = mode.with(Is::Caching, mode.is(Is::Caching) && keeps_caching);
        let mode = mode.with(Is::Asking, mode.is(Is::Asking) && keeps_asking);
        if mode != session.mode {
            session.set_mode(mode);
            push_context(batch, session);
        }
        Ok(admitted)
    }

    /// Whether nothing can refuse or hold a command, and it leaves the session as it is.
    #[inline]
    fn needs_no_check(&self, session: &Session, command: &Command, arguments: usize) -> bool {
        matches!(command.scope, Scope::Keys | Scope::EachKey(_) | Scope::Script | Scope::Globals)
            && command.takes(arguments)
            && self.engine.slots.is_none()
            && self.is_ordinary(session)
    }

    /// Returns whether the command is for a slot that is moving, so that its keys decide where it runs.
    fn check(
        &self,
        batch: &Batch,
        session: &Session,
        request: &Request,
        has_earlier_ops: bool,
        host: &mut Host,
    ) -> Result<bool, Refusal> {
        let (command, mode, args) =
            (request.command, session.mode, batch.args(request.spans.clone(), &self.engine.hasher));
        if !command.takes(args.total()) {
            return Err(Error::arity(command.name).into());
        }
        if mode.is(Is::Unauthenticated) && !command.has(Flag::NoAuth) {
            return Err(Error::fixed("NOAUTH Authentication required.").into());
        }
        if session.transaction.is_some() && command.has(Flag::NoMulti) {
            return Err(Error::fixed("ERR Command not allowed inside a transaction").into());
        }

        let is_queued = session.queues(command);
        let executed = session
            .transaction
            .as_deref()
            .filter(|_| matches!(command.scope, Scope::Control(Control::Exec)));
        let (commands, declarations) = (self.engine.commands, &self.engine.scripts.declarations);
        let queued = || executed.iter().flat_map(|all| commands.queued(all, &self.engine.hasher));
        let has = |flag| {
            declarations.call_has(command, &args, flag)
                || queued().any(|(command, args)| declarations.call_has(command, &args, flag))
        };
        let mut call = Call::new(
            &session.client,
            mode,
            if is_queued { Caller::Queue } else { Caller::Client },
            command,
            &args,
        );
        if self.is_restricted || mode.is(Is::Monitor) {
            call.writes = has(Flag::Write);
            call.replicates = call.writes || has(Flag::MayReplicate);
            call.allows_stale &= queued().all(|(command, _)| command.has(Flag::Stale));
        }
        let lacks_memory = self.is_out_of_memory && (has(Flag::DenyOom) || is_queued);
        // An earlier command of the pipeline may free memory.
        if lacks_memory
            && has_earlier_ops
            && batch.ops.last().is_some_and(|op| op.part != Op::LOCAL)
        {
            return Err(Refusal::NotYet(Stop::Yielded));
        }
        let policy = if self.is_restricted { host.policy } else { &Unrestricted };
        let mut is_moving = false;
        if let Some(slots) = self.engine.slots.as_ref().filter(|_| !mode.is(Is::Primary)) {
            let calls = [(command, args.clone())].into_iter().chain(queued());
            match route(slots, mode, calls, || has(Flag::Write)) {
                Ok(service) => {
                    is_moving = !is_queued && !matches!(service, None | Some((_, Service::Whole)))
                }
                // Only the ACL comes before a redirect.
                Err(_) if policy.permits(&call).is_err() => {}
                Err(redirect) => {
                    return Err(Refusal::Redirect(redirect.error(session.client.peer.uses_tls)));
                }
            }
        }
        call.admit(policy, lacks_memory)?;
        if mode.is(Is::Subscribed) && !mode.is(Is::Resp3) && !command.has(Flag::WhileSubscribed) {
            let allowed = "only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context";
            return Err(
                Error::new(format!("ERR Can't execute '{}': {allowed}", command.name)).into()
            );
        }
        if let Some(busy) = &self.busy {
            let is_local = matches!(
                command.scope,
                Scope::Connection
                    | Scope::Control(
                        Control::Multi | Control::Discard | Control::Unwatch | Control::Quit
                    )
            );
            if !command.has(Flag::AllowBusy) && !mode.is(Is::Primary) && session.walk.is_none() {
                return Err(busy.clone().into());
            } else if !is_local || mode.is(Is::Primary) {
                return Err(Refusal::NotYet(Stop::Held));
            }
        }
        if mode.is(Is::Monitor) && (call.replicates || has(Flag::ReadOnly)) {
            return Err(Error::fixed("ERR Replica can't interact with the keyspace").into());
        }
        if self.is_restricted && host.policy.holds(&call) {
            return Err(Refusal::NotYet(Stop::Held));
        }
        // A login takes effect as it is planned, but an earlier script or EXEC is checked as it runs.
        if has_earlier_ops
            && command.has(Flag::NoAuth)
            && matches!(command.scope, Scope::Connection)
        {
            return Err(Refusal::NotYet(Stop::Yielded));
        }
        let is_barrier = matches!(command.scope, Scope::Barrier) && !is_queued
            || queued().any(|(command, _)| matches!(command.scope, Scope::Barrier));
        if is_barrier && !batch.is_barrier {
            return Err(Refusal::NotYet(Stop::Barrier));
        }
        Ok(is_moving)
    }

    /// Answers with an error. That spoils an open transaction, or ends it if this was its EXEC.
    pub(super) fn refuse(
        &self,
        batch: &mut Batch,
        session: &mut Session,
        command: Option<&Command>,
        error: &Error,
    ) {
        let error = if is_exec(command) { &error.aborting_transaction() } else { error };
        self.redirect(batch, session, command, error);
    }

    /// The same, but an EXEC gets the error as it is, for a cluster's client to act on.
    fn redirect(
        &self,
        batch: &mut Batch,
        session: &mut Session,
        command: Option<&Command>,
        error: &Error,
    ) {
        if is_exec(command) {
            session.end_transaction();
            push_context(batch, session);
        } else if let Some(queue) = &mut session.transaction {
            queue.is_aborted = true;
        }
        session.walk = None;
        self.stats.reject(command.map(|command| command.id), error);
        batch.answer(is_silent(session), |reply| reply.error(error.as_bytes()));
    }

    fn dispatch(
        &mut self,
        batch: &mut Batch,
        session: &mut Session,
        request: &Request,
        host: &mut Host,
    ) -> Admitted {
        let command = request.command;
        if session.queues(command) {
            self.enqueue(batch, session, request);
            return Admitted::default();
        }
        let may_wait = command.has(Flag::Blocking) || command.has(Flag::Suspends);
        let mut ends_segment = may_wait || command.has(Flag::AltersMode);
        match command.scope {
            Scope::Connection | Scope::Control(Control::Quit) => {
                // Logging in changes whether the connection is restricted.
                ends_segment = may_wait || command.has(Flag::NoAuth);
                self.run_locally(batch, session, request, host);
            }
            Scope::Control(control) => {
                ends_segment |= self.control(batch, session, request, control)
            }
            Scope::Globals => batch.route_to_globals(request),
            Scope::Slices if !session.mode.is(Is::Primary) => {
                let is_first = session.walk.is_none();
                let walk = session.walk.get_or_insert_with(|| Walk::new(batch.shards).into());
                batch.route_slices(request, walk, is_first);
            }
            Scope::Survey if batch.may_split() => {
                // It runs after all of the batch's parts, and must not count later commands.
                ends_segment = true;
                batch.route_survey(request);
            }
            Scope::Slices | Scope::Survey | Scope::Everything | Scope::Barrier => {
                batch.route_everywhere(request)
            }
            scope => {
                let awaited = batch.awaits.len();
                batch.route_by_keys(request, scope, &self.engine, &mut self.footprint);
                session.awaits.extend(&batch.awaits[awaited..]);
            }
        }
        Admitted { command: None, ends_segment, may_wait }
    }

    fn run_locally(
        &mut self,
        batch: &mut Batch,
        session: &mut Session,
        request: &Request,
        host: &mut Host,
    ) {
        let mut local = std::mem::take(&mut batch.local);
        let (engine, stamp, mut rules) =
            (&*self.engine, Stamp::new(0, host.clock.now_ms(), u64::MAX, 0), self.rules);
        let held = Holdings {
            long_argument: None,
            common: engine,
            stats: &self.stats,
            rules: &mut rules,
            shards: &mut [],
            globals: None,
            side_effects: &mut local.side_effects,
            survey: &batch.survey,
            stamp,
        };
        let args = batch.args(request.spans.clone(), &engine.hasher);
        let context = &batch.contexts[batch.contexts.len() - 1];
        drop(
            Executor::new(Keyspace::new(held, context), &engine.handlers, host.reborrow()).execute(
                request.command,
                &args,
                &mut local.reply,
                Caller::Client,
            ),
        );
        batch.local = local;
        batch.push_local(Some(request), request.is_silent);
        if session.client.mode() != session.mode {
            session.mode = session.client.mode();
            push_context(batch, session);
        }
    }
}

fn is_exec(command: Option<&Command>) -> bool {
    command.is_some_and(|command| matches!(command.scope, Scope::Control(Control::Exec)))
}

fn is_silent(session: &Session) -> bool {
    session.mode.is(Is::RepliesOff) || session.mode.is(Is::SkippingReply)
}
