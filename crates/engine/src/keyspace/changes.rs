//! Tells the log, the globals, watchers and waiters what has changed.
//!
//! Invariant: effects and events are recorded in the order in which they happen.

use super::{Keyspace, Purpose};
use crate::data::args::Args;
use crate::data::key::Key;
use crate::data::notify::Class;
use crate::data::value::Type;
use crate::state::client::Is;
use crate::state::globals::{Globals, Outbox};
use crate::state::shard::access;
use crate::state::side_effects::{EffectMark, Event, EventKind, Targets};

impl Keyspace<'_> {
    /// The running command changed a key, which now holds this type or is gone.
    #[inline]
    pub(super) fn changed(&mut self, key: Key, now_holds: Option<Type>, count: usize) {
        self.mark_changed(count);
        self.signal(key, now_holds);
        if self.held.rules.policy.is_lrm() {
            self.note_modification(key);
        }
    }

    #[inline(never)]
    fn note_modification(&mut self, key: Key) {
        if let Some((_, mut entry)) = self.table(key).lookup(key) {
            entry.set_access(access::initial(self.held.rules.policy, self.held.stamp.now_seconds));
        }
    }

    /// The running command made `count` changes, so it is logged.
    #[inline]
    pub fn mark_changed(&mut self, count: usize) {
        self.running.changed = true;
        self.unsettled.has_changed = true;
        self.held.stats.changes.add(count as u64);
    }

    #[inline]
    pub(super) fn signal(&mut self, key: Key, now_holds: Option<Type>) {
        let shard = self.shard(key);
        if !shard.watchers.is_empty() || !shard.waiters.is_empty() || self.held.rules.tracking {
            self.tell_observers(key, now_holds);
        }
    }

    #[inline(never)]
    fn tell_observers(&mut self, key: Key, now_holds: Option<Type>) {
        let db = self.mode.db();
        self.shard(key).watchers.touch(db, key);
        self.wake(key, now_holds);
        if self.held.rules.tracking {
            self.emit(key.bytes, EventKind::Changed);
        }
    }

    /// Adds a key to the connection's WATCH.
    pub(crate) fn watch(&mut self, key: Key) {
        let (db, Some(watch)) = (self.mode.db(), &self.context.watch) else { return };
        let place = self.locate(key, Purpose::Read);
        if let Some(deadline) = place.and_then(|place| self.table(key).entry(place).deadline()) {
            watch.note_deadline(deadline);
        }
        self.shard(key).watchers.add(db, key, watch);
    }

    /// Sends a keyspace notification, if its class is on.
    #[inline]
    pub(crate) fn notify(&mut self, class: Class, event: &'static str, key: Key) {
        let events = self.held.rules.events;
        if events.has(class) && events.are_published() {
            self.emit(key.bytes, EventKind::Notify(event));
        }
    }

    /// Tells the globals at once if it is here, and otherwise when the batch commits.
    #[inline(never)]
    pub(super) fn emit(&mut self, key: &[u8], kind: EventKind) {
        let side_effects = &mut *self.held.side_effects;
        // No client has id 0, so what the server does of its own accord is nobody's own change.
        let client_id = if self.running.changed || matches!(kind, EventKind::Read { .. }) {
            self.context.client.id
        } else {
            0
        };
        let start = side_effects.event_keys.len();
        let event = Event {
            place: self.place,
            db: self.mode.db(),
            client_id,
            key: start..start + key.len(),
            kind,
        };
        match &mut self.held.globals {
            Some(globals) => {
                globals.report(&event, key, self.held.rules, &mut side_effects.outgoing)
            }
            None => {
                side_effects.event_keys.extend_from_slice(key);
                side_effects.events.push(event);
            }
        }
    }

    /// The globals, with a way to send pushes from this place in the order.
    pub(crate) fn globals_and_outbox(&mut self) -> (&mut Globals, Outbox<'_>) {
        let globals =
            self.held.globals.as_deref_mut().expect("the command's scope includes the globals");
        (
            globals,
            Outbox {
                outgoing: &mut self.held.side_effects.outgoing,
                place: self.place,
                rules: self.held.rules,
            },
        )
    }

    /// Whether effects are wanted. If not, there is no need to build arguments for `log_as`.
    #[inline]
    pub(crate) fn is_logging(&self) -> bool {
        self.held.rules.logging
    }

    /// Logs `command` in place of the running command. It may be called several times.
    #[inline]
    pub fn log_as<A: AsRef<[u8]>>(&mut self, command: &[A]) {
        self.running.logged = true;
        self.log(self.targets, command.iter());
    }

    /// Sends a command to replicas, but not to the append-only file.
    pub fn replicate<A: AsRef<[u8]>>(&mut self, command: impl ExactSizeIterator<Item = A>) {
        self.log(Targets { aof: false, ..self.targets }, command);
    }

    /// Logs the running command as it came, if it changed something and has not logged itself.
    pub(crate) fn log_verbatim(&mut self, args: &Args) {
        if self.running.changed && !self.running.logged {
            self.log(self.targets, args.whole());
        }
    }

    /// Notes that a tracking client read a key.
    pub(crate) fn track_read(&mut self, key: Key) {
        self.emit(key.bytes, EventKind::Read { caching: self.mode.is(Is::Caching) });
    }

    /// Where a script's effects go from here on. The choice ends with the script.
    pub(crate) fn set_log_targets(&mut self, targets: Targets) {
        self.targets = targets;
    }

    /// Logs something that the server did of its own accord.
    pub(super) fn log_own_effect(&mut self, command: &[&[u8]]) {
        self.log(Targets::BOTH, command.iter());
    }

    #[inline]
    fn log<A: AsRef<[u8]>>(&mut self, targets: Targets, command: impl ExactSizeIterator<Item = A>) {
        if self.is_logging() {
            let mark = EffectMark {
                place: self.place,
                unit: self.unit,
                db: self.mode.db() as u16,
                targets,
                end: 0,
            };
            self.held.side_effects.effects.add_writer(&self.context.client);
            let renames = &self.held.common.renames;
            if !renames.is_empty() {
                // The log must replay whatever `rename-command` says then, and on any replica.
                let mut args: Vec<_> = command.map(|arg| arg.as_ref().to_vec()).collect();
                if let Some((_, original)) =
                    renames.iter().find(|(new, _)| new.eq_ignore_ascii_case(&args[0]))
                {
                    args[0] = original.as_bytes().to_vec();
                }
                return self.held.side_effects.effects.push(mark, args.iter());
            }
            self.held.side_effects.effects.push(mark, command);
        }
    }
}
