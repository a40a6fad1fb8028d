//! Which node of a cluster serves each slot.
//!
//! Invariant: the map changes only in a barrier, so a command runs under the map that it was planned
//! under. The usual question, whether a slot is simply served here, takes one bit and no lock.

use crate::data::error::Error;
use crate::data::slot::SLOTS;
use fixedbitset::FixedBitSet;
use parking_lot::RwLock;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where clients are sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub tcp_port: u16,
    pub tls_port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Myself,
    MyPrimary(Endpoint),
    Other(Endpoint),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// In ascending order.
    pub runs: Vec<(RangeInclusive<u16>, Owner)>,
    pub migrating: BTreeMap<u16, Endpoint>,
    pub importing: BTreeSet<u16>,
    pub is_up: bool,
    pub serves_reads_when_down: bool,
    pub serves_channels_when_down: bool,
}

/// What a command or a transaction wants of one slot.
#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub slot: u16,
    pub writes: bool,
    /// It names shard channels and no key.
    pub is_for_channels: bool,
    /// It is MIGRATE, which works on whatever keys of a moving slot are here.
    pub moves_keys: bool,
    pub is_asking: bool,
    pub accepts_replica: bool,
}

/// A slot that is served here, for some keys or for all.
pub(crate) enum Service {
    Whole,
    /// Only for the keys that have not left.
    Migrating(Endpoint),
    /// Only for the keys that have arrived, or for any one key.
    Importing,
}

/// Why a command is not served here.
pub(crate) enum Redirect {
    CrossSlot,
    Unassigned,
    Down,
    DownForWrites,
    Moved(u16, Endpoint),
    Ask(u16, Endpoint),
    TryAgain,
}

impl Redirect {
    pub fn error(&self, tls: bool) -> Error {
        let to = |code, slot, Endpoint { host, tcp_port, tls_port }: &Endpoint| {
            Error::new(format!("{code} {slot} {host}:{}", if tls { tls_port } else { tcp_port }))
        };
        Error::fixed(match self {
            Self::CrossSlot => "CROSSSLOT Keys in request don't hash to the same slot",
            Self::Unassigned => "CLUSTERDOWN Hash slot not served",
            Self::Down => "CLUSTERDOWN The cluster is down",
            Self::DownForWrites => "CLUSTERDOWN The cluster is down and only accepts read commands",
            Self::TryAgain => "TRYAGAIN Multiple keys request during rehashing of slot",
            Self::Moved(slot, endpoint) => return to("MOVED", slot, endpoint),
            Self::Ask(slot, endpoint) => return to("ASK", slot, endpoint),
        })
    }
}

/// Takes a client's message to the other nodes: whether it is sharded, the channel, the payload.
pub type Relay = Box<dyn Fn(bool, &[u8], &[u8]) + Send + Sync>;

pub struct SlotMap {
    /// The slots that are this node's and are not moving, while the cluster is up.
    settled: Bitmap,
    /// Its primary's slots, while the cluster is up.
    replicated: Bitmap,
    layout: RwLock<Layout>,
    pub relay: OnceLock<Relay>,
}

struct Bitmap([AtomicU64; SLOTS / 64]);

impl Bitmap {
    #[inline(always)]
    fn has(&self, slot: u16) -> bool {
        self.0[usize::from(slot) % SLOTS / 64].load(Relaxed) >> (slot % 64) & 1 == 1
    }

    /// Takes the slots of the owners that are `wanted`, unless they are migrating.
    fn set(&self, layout: &Layout, wanted: fn(&Owner) -> bool) {
        let mut slots = FixedBitSet::with_capacity(SLOTS);
        for (run, _) in layout.runs.iter().filter(|(_, owner)| layout.is_up && wanted(owner)) {
            slots.insert_range(usize::from(*run.start())..usize::from(*run.end()) + 1);
        }
        layout.migrating.keys().for_each(|slot| slots.remove(usize::from(*slot)));
        self.0
            .iter()
            .zip(slots.as_slice())
            .for_each(|(word, bits)| word.store(*bits as u64, Relaxed));
    }
}

impl Default for SlotMap {
    fn default() -> Self {
        let [settled, replicated] = [(); 2].map(|()| Bitmap([const { AtomicU64::new(0) }; _]));
        Self { settled, replicated, layout: RwLock::default(), relay: OnceLock::new() }
    }
}

impl SlotMap {
    #[inline(always)]
    pub(crate) fn is_settled(&self, slot: u16) -> bool {
        self.settled.has(slot)
    }

    pub(crate) fn replace(&self, layout: Layout) {
        self.settled.set(&layout, |owner| *owner == Owner::Myself);
        self.replicated.set(&layout, |owner| matches!(owner, Owner::MyPrimary(_)));
        *self.layout.write() = layout;
    }

    /// Whether the slot belongs to this node or to its primary.
    pub(crate) fn is_in_my_shard(&self, slot: u16) -> bool {
        matches!(self.layout.read().owner(slot), Some(Owner::Myself | Owner::MyPrimary(_)))
    }

    pub(crate) fn route(&self, demand: Demand) -> Result<Service, Redirect> {
        let Demand { slot, writes, is_for_channels, .. } = demand;
        let may_use_replica = !writes && (demand.accepts_replica || is_for_channels);
        if self.is_settled(slot) || may_use_replica && self.replicated.has(slot) {
            return Ok(Service::Whole);
        }
        let layout = self.layout.read();
        let owner = layout.owner(slot).ok_or(Redirect::Unassigned)?;
        if !layout.is_up {
            match (is_for_channels, layout.serves_reads_when_down) {
                (true, _) if layout.serves_channels_when_down => {}
                (true, _) | (false, false) => return Err(Redirect::Down),
                (false, true) if writes => return Err(Redirect::DownForWrites),
                (false, true) => {}
            }
        }
        let is_importing = layout.importing.contains(&slot);
        match owner {
            Owner::Myself => Ok(match layout.migrating.get(&slot) {
                Some(target) if !demand.moves_keys && !is_for_channels => {
                    Service::Migrating(target.clone())
                }
                _ => Service::Whole,
            }),
            _ if is_importing && (demand.moves_keys || demand.is_asking && is_for_channels) => {
                Ok(Service::Whole)
            }
            _ if is_importing && demand.is_asking => Ok(Service::Importing),
            Owner::MyPrimary(_) if may_use_replica => Ok(Service::Whole),
            Owner::MyPrimary(endpoint) | Owner::Other(endpoint) => {
                Err(Redirect::Moved(slot, endpoint.clone()))
            }
        }
    }
}

impl Layout {
    fn owner(&self, slot: u16) -> Option<&Owner> {
        let (run, owner) =
            self.runs.get(self.runs.partition_point(|(run, _)| *run.end() < slot))?;
        run.contains(&slot).then_some(owner)
    }
}
