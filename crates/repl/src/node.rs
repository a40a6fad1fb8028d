//! One server's part in replication: as a primary, as a replica, or as both.
//!
//! Invariant: the role changes only in a barrier, and the history only when a batch commits or in a
//! task that holds the globals. So whatever holds every shard sees exactly the data that the
//! history's end names.
//!
//! Its owner tells it the time and what has happened, and carries out its [`Action`]s.

mod failover;
mod info;
mod link;
mod replicas;
mod role;
mod sync;
mod waits;

pub use failover::Failover;
pub use link::Link;
pub use sync::Psync;
pub use waits::Demand;

use crate::config::Config;
use crate::dialect::Format;
use crate::evidence::Evidence;
use crate::following::{Address, Following, LinkId, LinkState};
use crate::history::{Change, Cut, Fields, History};
use crate::id::StreamId;
use crate::replica::Replica;
use shardwell_engine::{Client, Commit, Effect};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

/// What a node asks of its owner.
pub enum Action {
    /// Close the connection of a replica, or of the primary.
    Close { client: Arc<Client>, is_over_limit: bool },
    /// Connect to the primary once the running batch has committed, and report to [`Node::link`].
    Connect(LinkId, Address),
    /// Hang up on the primary.
    Disconnect,
    /// Call [`Node::step`] in a barrier.
    Step,
    /// Sync the append-only log soon.
    SyncLog,
    /// [`Node::ring_alarm`] is due earlier than it last said.
    Alarm,
}

/// How far the append-only log has come.
#[derive(Clone, Copy, Default)]
pub struct LogState {
    pub is_on: bool,
    /// The position that is safe on disk, once the log has a snapshot to follow.
    pub synced: Option<u64>,
}

/// What commands are refused for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restrictions {
    pub is_read_only: bool,
    pub is_stale: bool,
    pub lacks_replicas: bool,
}

#[derive(Default)]
pub struct Stats {
    pub full_syncs: u64,
    pub resumed: u64,
    pub not_resumed: u64,
    pub received_bytes: u64,
    pub sent_bytes: u64,
}

/// `F` is a handle on a snapshot's file.
pub struct Node<F> {
    pub stats: Stats,
    /// It must be current while any client waits, or is about to.
    pub log: LogState,
    config: Config,
    now: Instant,
    is_paused: bool,
    rng: fastrand::Rng,
    actions: VecDeque<Action>,
    is_step_pending: bool,

    history: History,
    /// The data has changes that the history lacks, so nothing may resume from it.
    has_diverged: bool,
    /// When the backlog was last of use.
    needed: Instant,

    replicas: Vec<Replica<F>>,
    evidence: Evidence,
    /// The snapshots that have been asked for, and that replicas can still join.
    pending_cuts: Vec<Format>,
    /// Where the last request for acknowledgements ends.
    asked_at: Option<u64>,
    pinged: Instant,
    waits: waits::Waits,

    following: Option<Following>,
    last_link: LinkId,
    /// The running batch made this server a replica, so its own effects can no longer be recorded.
    is_being_demoted: bool,
    failover: Option<failover::Running>,
}

impl<F: Clone> Node<F> {
    /// A primary without replicas. Its replication ids follow from `seed`.
    pub fn new(config: Config, seed: u64, now: Instant) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            stats: Stats::default(),
            log: LogState::default(),
            config,
            now,
            is_paused: false,
            history: History::new(StreamId::random(&mut rng)),
            rng,
            actions: VecDeque::new(),
            is_step_pending: false,
            has_diverged: false,
            needed: now,
            replicas: Vec::new(),
            evidence: Evidence::default(),
            pending_cuts: Vec::new(),
            asked_at: None,
            pinged: now,
            waits: waits::Waits::default(),
            following: None,
            last_link: LinkId::default(),
            is_being_demoted: false,
            failover: None,
        }
    }

    /// Sets the time for the calls that follow. While writes are paused, someone may be waiting for
    /// the offsets to meet, so the stream stands still.
    pub fn observe(&mut self, now: Instant, is_paused: bool) {
        (self.now, self.is_paused) = (now.max(self.now), is_paused);
    }

    pub fn configure(&mut self, config: Config) {
        self.config = config;
        self.trim();
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn replicas(&self) -> &[Replica<F>] {
        &self.replicas
    }

    /// `None` on a primary.
    pub fn following(&self) -> Option<&Following> {
        self.following.as_ref()
    }

    /// Whether batches must record their effects and be committed here. It changes only in a barrier.
    pub fn needs_effects(&self) -> bool {
        self.history.backlog().is_some() || self.following.is_some()
    }

    pub fn restrictions(&self) -> Restrictions {
        let (config, following) = (&self.config, self.following.as_ref());
        Restrictions {
            // Until a failover is decided its pause holds writes, which may yet succeed here.
            is_read_only: config.is_read_only && following.is_some() && self.failover.is_none(),
            is_stale: !config.serves_stale_data
                && following.is_some_and(|it| it.state != LinkState::Streaming),
            lacks_replicas: config.min_replicas > 0
                && following.is_none()
                && self.good_replicas() < config.min_replicas,
        }
    }

    /// Adds a batch to the history: its effects on a primary, and the primary's own bytes on a
    /// replica. The append-only log holds the batch up to `log_position`.
    pub fn commit(&mut self, commit: &Commit, log_position: u64) {
        let before = self.history.end().offset;
        if self.following.is_some() {
            self.has_diverged |= self.is_being_demoted && !commit.parts.is_empty();
            commit.upstream.iter().for_each(|bytes| self.history.relay(bytes));
        } else {
            self.record(commit);
            let offset = self.history.last_change();
            commit.writers().for_each(|client| client.set_last_write(offset, log_position));
        }
        self.is_being_demoted = false;
        if self.history.end().offset != before {
            self.stream_has_grown();
        }
        self.place_waits();
    }

    fn record(&mut self, commit: &Commit) {
        match commit.parts[..] {
            [] => {}
            _ if self.history.backlog().is_none() => {}
            _ if !self.config.renames.is_empty() => {
                let changes: Vec<_> = commit.merged().into_iter().filter_map(change).collect();
                let renamed =
                    Vec::from_iter(changes.iter().map(|it| self.config.renamed(it.command)));
                self.history.record(changes.iter().zip(&renamed).map(|(change, renamed)| Change {
                    command: renamed.as_deref().unwrap_or(change.command),
                    ..*change
                }));
            }
            [(_, effects)] => self.history.record(effects.iter().filter_map(change)),
            _ => self.history.record(commit.merged().into_iter().filter_map(change)),
        }
    }

    /// Does what only time brings about. Call it about ten times a second.
    pub fn tick(&mut self) {
        self.check_replicas();
        self.settle_waits();
        self.connect_if_due();
        if !self.replicas.iter().any(Replica::takes_stream) {
            self.pinged = self.now;
        } else if self.following.is_none()
            && !self.is_paused
            && self.now - self.pinged >= self.config.ping_period
        {
            self.pinged = self.now;
            self.history.ping();
            self.stream_has_grown();
        }
        if self.history.backlog().is_none() || self.following.is_some() || !self.replicas.is_empty()
        {
            self.needed = self.now;
        }
        self.request_step_if_due();
    }

    fn is_backlog_spent(&self) -> bool {
        let ttl = self.config.backlog_ttl;
        let is_unused = self.following.is_none() && self.replicas.is_empty();
        is_unused && !ttl.is_zero() && self.now - self.needed >= ttl
    }

    fn request_step_if_due(&mut self) {
        if (self.is_backlog_spent() || self.next_failover_step().is_some())
            && !std::mem::replace(&mut self.is_step_pending, true)
        {
            self.actions.push_back(Action::Step);
        }
    }

    /// Takes the steps that need a barrier. It may change the role.
    pub fn step(&mut self) {
        self.is_step_pending = false;
        self.advance_failover();
        if self.is_backlog_spent() {
            log::info!("Freeing the replication backlog, which no replica has used for a while");
            self.history.stop(StreamId::random(&mut self.rng));
            self.needed = self.now;
        }
    }

    fn can_be_resumed(&self) -> bool {
        self.history.backlog().is_some() && !self.has_diverged
    }

    /// The auxiliary fields for a snapshot of the data as it is now, by which a server that starts
    /// from it can resume. The caller holds every shard.
    pub fn saved_fields(&self) -> Fields {
        let is_settled = self.can_be_resumed() && !self.is_being_demoted;
        if is_settled { self.history.place().fields() } else { Fields::new() }
    }

    /// The server has started with exactly the data that had these fields. Only a barrier may call
    /// this.
    pub fn restore(&mut self, fields: &Fields, databases: usize) {
        let Some(cut) = Cut::from_fields(fields).filter(|cut| cut.db < databases) else { return };
        (self.history, self.has_diverged) = (History::from_cut(cut), false);
        (self.is_being_demoted, self.needed) = (false, self.now);
        if self.following.is_none() {
            // The stream may have gone on after the snapshot, so what follows here is another.
            self.history.branch(StreamId::random(&mut self.rng));
        }
    }
}

fn change(Effect { db, command, targets, unit, .. }: Effect) -> Option<Change> {
    targets.replicas.then_some(Change { db, command, unit })
}
