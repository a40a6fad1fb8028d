//! PSYNC and SYNC: how a connection becomes a replica, and gets its snapshot.
//!
//! Invariant: recording starts in a barrier, before the snapshot's cut. So the snapshot and the
//! stream from its cut on hold each change exactly once.

use super::Node;
use super::replicas::find;
use crate::announcement::Announcement;
use crate::dialect::{Dialect, Format, Needs};
use crate::following::LinkState;
use crate::history::{Fields, Point};
use crate::id::StreamId;
use crate::replica::{Phase, Replica, Wants};
use shardwell_engine::rdb::Version;
use shardwell_engine::{Client, Error, Result};
use shardwell_resp::parse_int;
use std::sync::Arc;

/// The arguments of PSYNC.
#[derive(Clone, Copy)]
pub struct Psync<'a> {
    pub id: &'a [u8],
    pub next_byte: i64,
    /// It comes from this server's primary, which hands over its role.
    pub is_failover: bool,
}

fn awaited_format<F>(replica: &Replica<F>) -> Option<Format> {
    match (&replica.phase, replica.wants) {
        (_, Wants::Keyless { .. }) => None,
        (Phase::AwaitingCut(format), _) => Some(*format),
        _ => None,
    }
}

fn awaits_file<F>(replica: &Replica<F>) -> bool {
    matches!(replica.phase, Phase::AwaitingFile)
}

impl<F: Clone> Node<F> {
    /// Lists a connection from `ip` as a replica. Without `psync`, it sent SYNC. Only a barrier may
    /// call this, and it may change the role even if it fails.
    pub fn attach(
        &mut self,
        client: &Arc<Client>,
        ip: &str,
        announced: &Announcement,
        psync: Option<Psync>,
    ) -> Result<()> {
        let id = psync.and_then(|psync| StreamId::parse(psync.id));
        if psync.is_some_and(|psync| psync.is_failover) {
            if self.following.is_none() {
                return Err(Error::fixed("ERR PSYNC FAILOVER can't be sent to a master."));
            }
            if id != Some(self.history.end().id) {
                return Err(Error::fixed("ERR PSYNC FAILOVER replid must match my replid."));
            }
            self.promote();
        }
        if self.failover.is_some() {
            return Err(Error::fixed("NOMASTERLINK Can't SYNC while failing over"));
        }
        if self.following.as_ref().is_some_and(|it| it.state != LinkState::Streaming) {
            return Err(Error::fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
        }

        let mut replica =
            Replica::new(Arc::clone(client), ip, announced, psync.is_some(), self.now);
        let offset = psync.and_then(|psync| u64::try_from(psync.next_byte).ok()?.checked_sub(1));
        let from = id.zip(offset).map(|(id, offset)| Point { id, offset });
        if let Some(from) = from.filter(|at| replica.takes_stream() && self.history.can_resume(*at))
            && let Some(known) =
                self.evidence.on_resume(replica.name(), replica.dialect, from.offset)
        {
            let end = self.history.end();
            let id = if announced.takes_new_id { format!(" {}", end.id) } else { String::new() };
            replica.dialect = known;
            replica.resume(from.offset, format!("+CONTINUE{id}\r\n"));
            self.stats.resumed += 1;
            let behind = end.offset - from.offset;
            log::info!("The replica {} resumes, {behind} bytes behind", replica.name());
        } else {
            self.stats.full_syncs += 1;
            self.stats.not_resumed += u64::from(psync.is_some_and(|psync| psync.id != b"?"));
            if replica.takes_stream() && self.history.backlog().is_none() {
                self.history.start(StreamId::random(&mut self.rng));
            }
            let format = self.evidence.on_full_sync(replica.name(), replica.dialect);
            replica.phase = Phase::AwaitingCut(format);
            log::info!("The replica {} needs a full sync", replica.name());
        }
        self.replicas.push(replica);
        Ok(())
    }

    /// The snapshot that the caller must now see to for a replica, if any: a [`Node::cut`], and then
    /// a [`Node::offer`]. Replicas that come before the cut share it, if its format suits them.
    /// Snapshots are taken one at a time.
    pub fn claim_snapshot(&mut self, id: u64) -> Option<Format> {
        let format = awaited_format(find(&mut self.replicas, id)?)?;
        let is_new = !self.pending_cuts.contains(&format);
        is_new.then_some(format).inspect(|format| self.pending_cuts.push(*format))
    }

    /// Returns the snapshot's auxiliary fields. The caller holds every shard.
    pub fn cut(&mut self, format: Format) -> Fields {
        let awaits_cut = |replica: &Replica<F>| awaited_format(replica) == Some(format);
        if self.has_diverged {
            self.drop_replicas("this server needs a full sync itself", awaits_cut);
        }
        let cut = self.history.cut();
        let waiting = self.replicas.iter_mut().filter(|replica| awaits_cut(replica));
        waiting.for_each(|replica| replica.announce_cut(cut.point));
        self.pending_cuts.retain(|pending| *pending != format);
        self.asked_at = None;
        cut.fields()
    }

    /// The snapshot is a whole RDB file of `length` bytes, which starts with `header`.
    pub fn offer(&mut self, file: &F, length: u64, header: &[u8; 9]) {
        let digits = header.iter().position(|byte| matches!(byte, b'1'..=b'9')).unwrap_or(0);
        let version = parse_int(&header[digits..]).and_then(|number| number.try_into().ok());
        let needs = Needs::of_format(Version(version.unwrap_or(0)));
        for replica in self.replicas.iter_mut().filter(|replica| awaits_file(replica)) {
            // A Redis that is older never comes to read the stream.
            if let (Dialect::Redis(known), Some(needed)) = (&mut replica.dialect, needs.redis) {
                *known = needed.max(*known);
            }
            if replica.dialect.meets(needs) {
                replica.begin_transfer(file.clone(), length, self.now);
            }
        }
        self.drop_replicas(&format!("it cannot load the data, which needs {needs}"), awaits_file);
    }

    pub fn snapshot_failed(&mut self, cause: &str) {
        self.drop_replicas(&format!("its snapshot failed: {cause}"), awaits_file);
    }

    /// A snapshot without keys needs no cut, and is made for one replica.
    pub fn offer_keyless(&mut self, id: u64, file: F, length: u64) {
        let Some(replica) = find(&mut self.replicas, id) else { return };
        replica.announce_cut(self.history.end());
        replica.begin_transfer(file, length, self.now);
    }
}
