//! Whether a cluster node serves a command, as far as that follows from the slot map.

use super::command::{Command, Flag, Group};
use crate::data::args::Args;
use crate::data::slot::key_slot;
use crate::state::client::{Is, Mode};
use crate::state::slot_map::{Demand, Redirect, Service, SlotMap};

/// Finds the one slot that a command or a transaction names, and asks the map for it. `None` means
/// that it names no slot. `writes` adds what the commands' flags do not tell.
pub(crate) fn route<'a>(
    map: &SlotMap,
    mode: Mode,
    calls: impl IntoIterator<Item = (&'static Command, Args<'a>)>,
    writes: impl FnOnce() -> bool,
) -> Result<Option<(u16, Service)>, Redirect> {
    let (mut first, mut crosses) = (None, false);
    let mut demand = Demand {
        slot: 0,
        writes: false,
        is_for_channels: true,
        moves_keys: false,
        is_asking: mode.is(Is::Asking),
        accepts_replica: mode.is(Is::ReadOnly),
    };
    for (command, args) in calls {
        let mut note = |at: usize| {
            let slot = key_slot(&args[at]);
            crosses |= *first.get_or_insert(slot) != slot;
        };
        match (command.group, command.name) {
            (Group::PubSub, "spublish") => note(1),
            (Group::PubSub, "ssubscribe" | "sunsubscribe") => (1..args.total()).for_each(note),
            (Group::Cluster, "clusterscan") if args[1] != *b"0" => {
                demand.is_for_channels = false;
                note(1);
            }
            _ => {
                _ = command.find_keys(&args, |at, _| {
                    demand.is_for_channels = false;
                    note(at);
                })
            }
        }
        demand.writes |= command.has(Flag::Write);
        demand.moves_keys = command.name == "migrate";
        demand.is_asking |= command.name == "restore-asking";
    }
    match first {
        None => Ok(None),
        Some(_) if crosses => Err(Redirect::CrossSlot),
        Some(slot) if map.is_settled(slot) => Ok(Some((slot, Service::Whole))),
        Some(slot) => {
            let service =
                map.route(Demand { slot, writes: demand.writes || writes(), ..demand })?;
            Ok(Some((slot, service)))
        }
    }
}
