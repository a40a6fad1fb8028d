//! A connection as its own loop sees it.
//!
//! Invariant: a connection has commands in at most one batch at a time, and none while it waits for
//! a blocked command's reply. So its commands take effect in the order sent.

use super::batch::Task;
use crate::exec::command::{Args, Command, Flag, OwnedArgs, Scope};
use crate::keyspace::Watch;
use crate::order::engine::Engine;
use crate::state::client::{Client, Is, Mode, Position};
use shardwell_resp::Reply;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// The commands between MULTI and EXEC.
#[derive(Default)]
pub(crate) struct Queue {
    pub(super) args: OwnedArgs,
    pub(super) commands: Vec<(&'static Command, Range<usize>)>,
    /// A command was refused, so EXEC will be too.
    pub(super) is_aborted: bool,
}

impl Queue {
    pub(super) fn push(&mut self, command: &'static Command, args: &Args) {
        let first = self.args.spans.len();
        args.whole().for_each(|arg| self.args.push(arg));
        self.commands.push((command, first..self.args.spans.len()));
    }

    pub fn iter<'a>(
        &'a self,
        engine: &'a Engine,
    ) -> impl ExactSizeIterator<Item = (&'static Command, Args<'a>)> {
        let args = |spans: &Range<usize>| {
            Args::new(&self.args.bytes, &self.args.spans[spans.clone()], &engine.hasher)
        };
        self.commands.iter().map(move |(command, spans)| (*command, args(spans)))
    }

    pub(super) fn has(&self, flag: Flag) -> bool {
        self.commands.iter().any(|(command, _)| command.has(flag))
    }

    pub(super) fn has_barrier(&self) -> bool {
        self.commands.iter().any(|(command, _)| matches!(command.scope, Scope::Barrier))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Idle,
    InBatch,
    /// Its last command will be answered by push.
    Waiting,
}

pub struct Session {
    pub(super) client: Arc<Client>,
    pub(super) mode: Mode,
    pub(super) state: State,
    pub(super) queue: Option<Box<Queue>>,
    pub(super) watch: Option<Arc<Watch>>,
    /// The keys that the sequencer counts as awaited for its blocking command.
    pub(super) awaits: Vec<u64>,
}

impl Session {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            mode: client.mode(),
            client,
            state: State::Idle,
            queue: None,
            watch: None,
            awaits: Vec::new(),
        }
    }

    pub fn client(&self) -> &Arc<Client> {
        &self.client
    }

    /// Its mode when its last batch was planned or answered.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether more of its commands may be planned.
    pub fn is_idle(&self) -> bool {
        self.state == State::Idle
    }

    pub fn is_in_batch(&self) -> bool {
        self.state == State::InBatch
    }

    /// The memory of its open transaction.
    pub fn queued_bytes(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| {
            queue.args.byte_len() + queue.args.spans.len() * 8 + queue.commands.len() * 24
        })
    }

    pub fn has_pushes(&self) -> bool {
        self.client.pushes.has_pushes()
    }

    /// Moves its pushes to `out`, as far as the log is durable. While it has commands in a batch
    /// they stay, to be merged with the replies: call this again after [`Batch::replies`](crate::Batch::replies).
    pub fn collect_pushes(&mut self, engine: &Engine, durable: u64, out: &mut Reply) {
        if self.state != State::InBatch
            && self.has_pushes()
            && self.client.pushes.collect(Position::END, durable, out)
        {
            self.state = State::Idle;
            engine.sequencer.release(&mut self.awaits);
        }
    }

    /// Ends the session, which must not be in a batch. Any task that it returns must be submitted
    /// with [`Reach::Everything`](crate::Reach).
    pub fn close(mut self, engine: &Engine) -> Option<Task> {
        self.client.close();
        engine.sequencer.release(&mut self.awaits);
        let (client, mode) = (self.client, self.mode);
        let is_known = self.state == State::Waiting
            || [Is::Subscribed, Is::Tracking, Is::Monitor].iter().any(|fact| mode.is(*fact));
        is_known
            .then(|| Box::new(move |db: &mut crate::Keyspace| db.forget_client(&client)) as Task)
    }

    /// The server no longer asks for a password.
    pub fn waive_login(&mut self) {
        self.set_mode(self.mode.with(Is::Unauthenticated, false));
    }

    pub(super) fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
        self.client.set_mode(mode);
    }

    /// Ends any transaction and any watch, and returns them.
    pub(super) fn end_transaction(&mut self) -> (Option<Queue>, Option<Arc<Watch>>) {
        self.client.watched.store(0, Relaxed);
        (self.queue.take().map(|queue| *queue), self.watch.take())
    }
}
