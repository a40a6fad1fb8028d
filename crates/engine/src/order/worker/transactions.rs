//! MULTI, EXEC, DISCARD and WATCH, as far as they are a matter of planning.
//!
//! Invariant: all of a transaction is in one batch, and so takes effect at one instant. If it has no
//! watch and its commands can be routed by themselves, they go to their shards like any others.
//! Otherwise EXEC holds the shards of the watched and queued keys, and runs them itself.

use super::{Worker, push_context};
use crate::data::error::Error;
use crate::exec::command::{Command, Control, Flag, Join, Scope};
use crate::order::batch::Batch;
use crate::order::route::Request;
use crate::order::session::Session;
use crate::state::client::{Context, Transaction};
use shardwell_resp::{Reply, Span};
use std::sync::atomic::Ordering::Relaxed;

/// A larger transaction is not worth copying into the batch.
const MAX_SPREAD_BYTES: usize = 256 << 10;

impl Session {
    /// Whether the command is only queued for now.
    pub(super) fn queues(&self, command: &Command) -> bool {
        self.transaction.is_some()
            && !matches!(command.scope, Scope::Control(control) if control != Control::Unwatch)
    }
}

impl Worker {
    pub(super) fn enqueue(&self, batch: &mut Batch, session: &mut Session, request: &Request) {
        if let Some(queue) = session.transaction.as_mut().filter(|queue| !queue.is_aborted) {
            let first = queue.args.spans.len();
            batch
                .args(request.spans.clone(), &self.engine.hasher)
                .whole()
                .for_each(|arg| queue.args.push(arg));
            queue.commands.push((request.command.id, first..queue.args.spans.len()));
        }
        batch.answer(request.is_silent, |reply| reply.raw(b"+QUEUED\r\n"));
    }

    /// Returns whether the connection's mode may change when the command runs.
    pub(super) fn control(
        &mut self,
        batch: &mut Batch,
        session: &mut Session,
        request: &Request,
        control: Control,
    ) -> bool {
        let failure = match (control, &session.transaction) {
            (Control::Multi, Some(_)) => "ERR MULTI calls can not be nested",
            (Control::Watch, Some(_)) => "ERR WATCH inside MULTI is not allowed",
            (Control::Exec, None) => "ERR EXEC without MULTI",
            (Control::Discard, None) => "ERR DISCARD without MULTI",
            (Control::Exec, Some(queue)) if queue.is_aborted => {
                session.end_transaction();
                push_context(batch, session);
                "EXECABORT Transaction discarded because of previous errors."
            }
            (Control::Exec, Some(_)) => return self.exec(batch, session, request),
            (Control::Watch, None) => {
                if session.watch.is_none() {
                    session.watch = Some(Default::default());
                    push_context(batch, session);
                }
                let (scope, footprint) = (Scope::EachKey(Join::Same), &mut self.footprint);
                batch.route_by_keys(request, scope, &self.engine, footprint);
                let (db, watched) = (session.mode.db(), session.watched.get_or_insert_default());
                watched.extend(footprint.keys.iter().map(|key| (db, key.hash)));
                session.client.watched.store(watched.len() as u32, Relaxed);
                return false;
            }
            (Control::Reset, _) => {
                session.end_transaction();
                batch.route_everywhere(request);
                return true;
            }
            (Control::Multi, None) => {
                session.transaction = Some(Box::default());
                self.answer_control(batch, request, Reply::ok);
                return false;
            }
            (Control::Discard | Control::Unwatch | Control::Quit, _) => {
                session.end_transaction();
                push_context(batch, session);
                self.answer_control(batch, request, Reply::ok);
                return false;
            }
        };
        self.stats.error(&Error::fixed(failure));
        self.stats.commands[request.command.id].failed.add(1);
        self.answer_control(batch, request, |reply| reply.error(failure));
        false
    }

    fn answer_control(&self, batch: &mut Batch, request: &Request, write: impl FnOnce(&mut Reply)) {
        self.stats.commands[request.command.id].calls.add(1);
        write(&mut batch.local.reply);
        batch.push_local(Some(request), request.is_silent);
    }

    fn exec(&mut self, batch: &mut Batch, session: &mut Session, request: &Request) -> bool {
        let (engine, footprint) = (&*self.engine, &mut self.footprint);
        footprint.clear();
        for (_, hash) in session.watched.iter().flat_map(|watched| watched.iter()) {
            footprint.add_shard_of(*hash, engine.shards);
        }
        let (transaction, watch) = session.end_transaction();
        let transaction = transaction.unwrap_or_default();
        let (mut alters_mode, mut can_spread) = (false, true);
        for (command, args) in engine.commands.queued(&transaction, &engine.hasher) {
            footprint.add_command(engine, command, command.scope, &args);
            alters_mode |= command.has(Flag::AltersMode);
            can_spread &= match command.scope {
                Scope::Keys | Scope::KeysUnless(_) | Scope::EachKey(_) => {
                    !command.keys.is_empty() && !command.has(Flag::Blocking)
                }
                Scope::Globals => command.has(Flag::PubSub) && !command.has(Flag::AltersMode),
                _ => false,
            };
        }
        // A restricted connection's commands are admitted again when they run, which EXEC does.
        if can_spread
            && footprint.is_wide
            && watch.is_none()
            && !self.is_restricted
            && !batch.rules.checks_slots
            && batch.may_split()
            && transaction.args.byte_len() <= MAX_SPREAD_BYTES
        {
            self.spread(batch, request, &transaction);
            return false;
        }
        batch.contexts.push(Context {
            transaction: Some(transaction),
            watch,
            ..Context::new(&session.client, session.mode)
        });
        batch.route_whole(request, footprint);
        push_context(batch, session);
        alters_mode
    }

    fn spread(&mut self, batch: &mut Batch, request: &Request, queue: &Transaction) {
        let (first_op, first_span, offset) =
            (batch.ops.len(), batch.spans.len(), batch.input.len() as u32);
        let table = self.engine.commands.all();
        let needs_memory = queue.commands.iter().any(|(id, _)| table[*id].has(Flag::DenyOom));
        let outer = batch.begin_shared_unit(needs_memory);
        self.answer_control(batch, request, |reply| reply.array(queue.commands.len()));
        batch.input.extend_from_slice(&queue.args.bytes);
        batch.spans.extend(
            queue.args.spans.iter().map(|span| Span { start: span.start + offset, ..*span }),
        );
        for (id, spans) in &queue.commands {
            let command = table[*id];
            let spans = (first_span + spans.start) as u32..(first_span + spans.end) as u32;
            let request = Request { command, spans, is_silent: request.is_silent };
            match command.scope {
                Scope::Globals => batch.route_to_globals(&request),
                scope => batch.route_by_keys(&request, scope, &self.engine, &mut self.footprint),
            }
        }
        batch.join_unit(first_op);
        batch.contexts.push(outer);
    }
}
