//! What follows each command or transaction: serving the clients that it woke, and evicting for it.
//!
//! Invariant: waiters are served first come, first served, by running their commands again.
//!
//! If a waiter has keys on other shards, the sequencer has seen to it that they are in view. The
//! exception is a key that expires or is evicted on its shard alone: such a waiter is then
//! overlooked, until upkeep borrows every shard for it.

use super::Executor;
use crate::data::key::Key;
use crate::state::client::{Caller, Is, Waiter};
use shardwell_resp::Reply;

impl Executor<'_> {
    #[inline(never)]
    pub(crate) fn settle(&mut self) {
        self.end_unit();
        self.serve_waiters();
        if self.has_grown() {
            self.evict();
            if self.rules().policy.may_run_out() {
                // Other shards must see this one's growth before their next write, not after the part.
                self.settle_memory();
                self.is_exhausted = self.common().memory.is_exhausted(self.rules());
            }
        }
    }

    pub(crate) fn evict(&mut self) {
        self.make_room();
        self.serve_waiters();
    }

    fn serve_waiters(&mut self) {
        let selected = self.mode().db();
        while let Some((db, key)) = self.take_ready() {
            let (key, mut after) = (self.key(&key), None);
            self.select(db);
            while let Some(waiter) = self.next_waiter(key, after) {
                after = Some(waiter.since);
                self.retry(&waiter, key);
            }
        }
        self.select(selected);
    }

    fn retry(&mut self, waiter: &Waiter, woken_by: Key) {
        let (command, args) = (self.commands().all()[waiter.command_id], self.args(&waiter.args));
        let mut is_in_view = true;
        command.find_keys(&args, |at, _| is_in_view &= self.holds(self.key(&args[at])));
        if !is_in_view {
            return self.overlook_waiter(woken_by);
        }
        let mut reply = Reply::new(waiter.context.mode.is(Is::Resp3));
        let view = self.db.for_context(&waiter.context);
        let mut executor = Executor::new(view, self.handlers, self.host.reborrow());
        match executor.check_route(command, &args) {
            Ok(()) => executor.admit_and_execute(command, &args, &mut reply, Caller::Waiter),
            Err(error) => executor.reject(command, &error, &mut reply),
        }
        let unsettled = executor.db.unsettled;
        self.db.unsettled.absorb(unsettled);
        if reply.position() > 0 {
            self.release(waiter, &reply);
        }
    }
}
