//! The redirects of a cluster node that are decided where the keys are.
//!
//! Invariant: while a slot moves, a command runs only where all of its keys are, and a key that is
//! missing at the source is created only at the target.

use super::Executor;
use crate::data::args::Args;
use crate::data::error::{Error, Result};
use crate::data::slot::key_slot;
use crate::exec::command::{Command, Control, Scope};
use crate::exec::routing::route;
use crate::state::slot_map::{Layout, Redirect, Service};

impl Executor<'_> {
    /// Returns the slot that the commands name, if this node serves them as its keys are now.
    fn route_here<'c>(
        &mut self,
        calls: impl Iterator<Item = (&'static Command, Args<'c>)> + Clone,
    ) -> Result<Option<u16>, Redirect> {
        let Some(map) = self.common().slots.as_ref().filter(|_| !self.is_replay()) else {
            return Ok(None);
        };
        let Some((slot, service)) = route(map, self.mode(), calls.clone(), || false)? else {
            return Ok(None);
        };
        if matches!(service, Service::Whole) {
            return Ok(Some(slot));
        }
        let (mut keys, mut present) = (Vec::new(), 0);
        for (command, args) in calls {
            command.find_keys(&args, |at, _| keys.extend(args.get(at)));
        }
        for key in &keys {
            let key = self.key(key);
            present += usize::from(self.is_present(key));
        }
        match service {
            _ if present == keys.len() => Ok(Some(slot)),
            Service::Migrating(target) if present == 0 => Err(Redirect::Ask(slot, target)),
            Service::Importing if keys.iter().all(|key| *key == keys[0]) => Ok(Some(slot)),
            _ => Err(Redirect::TryAgain),
        }
    }

    /// Checks a client's command, or all that its EXEC would run.
    pub(super) fn check_route(&mut self, command: &'static Command, args: &Args) -> Result<()> {
        let outcome = match &self.context().transaction {
            Some(queue) if matches!(command.scope, Scope::Control(Control::Exec)) => {
                self.route_here(self.commands().queued(queue, &self.common().hasher))
            }
            _ => self.route_here([(command, args.clone())].into_iter()),
        };
        outcome.map(drop).map_err(|redirect| redirect.error(self.client().peer.uses_tls))
    }

    /// The slot of the running command's first key.
    pub(crate) fn first_slot(&self, args: &Args) -> Option<u16> {
        let (command, mut slot) = (self.commands().all()[self.running.command_id], None);
        command.find_keys(args, |at, _| _ = slot.get_or_insert_with(|| key_slot(&args[at])));
        slot
    }

    /// Checks a script's command. `pinned` is the slot that the script has kept to so far, if it must.
    pub(crate) fn check_script_route(
        &mut self,
        command: &'static Command,
        args: &Args,
        pinned: Option<&mut Option<u16>>,
    ) -> Result<()> {
        if !self.is_in_cluster() {
            return Ok(());
        }
        let name = command.name;
        let cause = match (self.route_here([(command, args.clone())].into_iter()), pinned) {
            (Ok(Some(slot)), Some(pinned)) => {
                if *pinned.get_or_insert(slot) == slot {
                    return Ok(());
                }
                "Script attempted to access keys that do not hash to the same slot".into()
            }
            (Ok(_), _) => return Ok(()),
            (Err(Redirect::DownForWrites), _) => {
                "Script attempted to execute a write command while the cluster is down and readonly"
                    .into()
            }
            (Err(Redirect::Down), _) => {
                "Script attempted to access a key while the cluster is down".into()
            }
            (Err(Redirect::Unassigned), _) => "Script attempted to access a slot not served".into(),
            (Err(Redirect::CrossSlot), _) => format!(
                "Command '{name}' in script attempted to access keys that do not hash to the same slot"
            ),
            (Err(Redirect::TryAgain), _) => format!(
                "Unable to execute multiple keys command '{name}' in script because undeclared keys \
                 were accessed during rehashing of the slot."
            ),
            (Err(Redirect::Moved(..) | Redirect::Ask(..)), _) => {
                "Script attempted to access a non local key in a cluster node".into()
            }
        };
        Err(Error::new(format!("ERR {cause}")))
    }

    /// Changes the slot map, and sends away the blocked clients and the listeners to shard channels
    /// that it no longer serves. Only a barrier may call this.
    pub fn change_layout(&mut self, layout: Layout) {
        let Some(map) = &self.common().slots else { return };
        map.replace(layout);
        for waiter in self.all_waiters() {
            let (context, command) = (&waiter.context, self.commands().all()[waiter.command_id]);
            if let Err(redirect) =
                route(map, context.mode, [(command, self.args(&waiter.args))], || false)
            {
                self.unblock(&context.client, Some(&redirect.error(context.client.peer.uses_tls)));
            }
        }
        let (globals, mut outbox) = self.globals_and_outbox();
        globals.subscriptions.end_shard_channels(|slot| map.is_in_my_shard(slot), &mut outbox);
    }
}
