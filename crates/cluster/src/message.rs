//! The messages of the bus, version 1. Numbers are big-endian.
//!
//! A message is a header of 2,256 bytes, which describes its sender, and a body that depends on its
//! kind. Only the extensions that Redis and Valkey agree on are read or written, and Valkey's short
//! header is never asked for.

mod decode;
mod encode;

use crate::id::NodeId;
use crate::slots::SlotSet;

const SIGNATURE: &[u8; 4] = b"RCmb";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 2256;
const RESERVED_BYTES: usize = 30;

const PAUSED: u8 = 1;
const FORCED: u8 = 2;
const HAS_EXTENSIONS: u8 = 4;

const HOSTNAME: u16 = 0;
const HUMAN_NAME: u16 = 1;
const FORGOTTEN: u16 = 2;
const SHARD: u16 = 3;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a bus message has {0}")]
pub struct Malformed(&'static str);

bitflags::bitflags! {
    /// What a message says of a node.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u16 {
        const PRIMARY = 1;
        const REPLICA = 1 << 1;
        const SUSPECTED = 1 << 2;
        const FAILED = 1 << 3;
        const MYSELF = 1 << 4;
        const HANDSHAKE = 1 << 5;
        const NO_ADDRESS = 1 << 6;
        const WANTS_REPLICAS = 1 << 8;
        const NO_FAILOVER = 1 << 9;
    }
}

/// The kinds of message, in the order of their numbers on the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ping,
    Pong,
    Meet,
    Fail,
    Publish,
    VoteRequest,
    Vote,
    Update,
    HandoverRequest,
    Module,
    PublishShard,
}

impl Kind {
    /// Each kind, with its name in CLUSTER INFO.
    pub const ALL: [(Self, &str); 11] = [
        (Self::Ping, "ping"),
        (Self::Pong, "pong"),
        (Self::Meet, "meet"),
        (Self::Fail, "fail"),
        (Self::Publish, "publish"),
        (Self::VoteRequest, "auth-req"),
        (Self::Vote, "auth-ack"),
        (Self::Update, "update"),
        (Self::HandoverRequest, "mfstart"),
        (Self::Module, "module"),
        (Self::PublishShard, "publishshard"),
    ];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub header: Header,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub sender: NodeId,
    pub flags: Flags,
    pub primary: Option<NodeId>,
    pub current_epoch: u64,
    /// A replica gives its primary's epoch and slots.
    pub config_epoch: u64,
    pub slots: SlotSet,
    pub offset: u64,
    /// Empty unless the sender announces one.
    pub host: String,
    /// The client port of the kind that the bus uses, plain or TLS; then the other; then the bus's.
    pub ports: [u16; 3],
    pub cluster_down: bool,
    /// The sender has stopped taking writes, at `offset`, so that a replica can take over.
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Ping(Heartbeat),
    Pong(Heartbeat),
    /// A ping that also asks a stranger to take the sender into its cluster.
    Meet(Heartbeat),
    Fail(NodeId),
    Publish(Publication),
    /// `forced` asks for a vote even though the sender's primary has not failed.
    VoteRequest {
        forced: bool,
    },
    Vote,
    /// Corrects a node that claims slots which have a newer owner.
    Update {
        owner: NodeId,
        config_epoch: u64,
        slots: SlotSet,
    },
    /// A replica asks its primary to stop taking writes.
    HandoverRequest,
    /// A module's message, or a kind from a later version.
    Foreign,
}

impl Body {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Ping(_) => Kind::Ping,
            Self::Pong(_) => Kind::Pong,
            Self::Meet(_) => Kind::Meet,
            Self::Fail(_) => Kind::Fail,
            Self::Publish(Publication { sharded: false, .. }) => Kind::Publish,
            Self::Publish(Publication { sharded: true, .. }) => Kind::PublishShard,
            Self::VoteRequest { .. } => Kind::VoteRequest,
            Self::Vote => Kind::Vote,
            Self::Update { .. } => Kind::Update,
            Self::HandoverRequest => Kind::HandoverRequest,
            Self::Foreign => Kind::Module,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    pub gossip: Vec<Rumor>,
    pub hostname: String,
    pub human_name: String,
    pub shard: Option<NodeId>,
    /// Nodes that were told to be forgotten, and for how many more seconds they must stay out.
    pub forgotten: Vec<(NodeId, u64)>,
}

/// What the sender knows of a third node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rumor {
    pub id: NodeId,
    pub flags: Flags,
    pub host: String,
    /// As in [`Header`].
    pub ports: [u16; 3],
    pub ping_sent_secs: u32,
    pub pong_received_secs: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub sharded: bool,
    pub channel: Vec<u8>,
    pub payload: Vec<u8>,
}
