//! How a connection becomes a replica, and gets its snapshot.
//!
//! Invariant: recording starts in a barrier, before the snapshot's cut. So the snapshot and the
//! stream from its cut on hold each change exactly once.

use super::replicas::{Phase, Replica, Wants};
use super::{State, new_id, role, spool};
use crate::net::peer::Peer;
use crate::persistence::jobs::Transfer;
use crate::replication::Replication;
use shardwell_engine::{Error, Is, Keyspace, Reach, Result};
use shardwell_persist::{Preface, Snapshot};
use shardwell_repl::Point;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Instant;

/// Lists the connection as a replica. Its loop then hands it to [`Replication::adopt`].
pub fn attach(
    replication: &Replication,
    db: &mut Keyspace,
    asked: Wants,
    from: Option<Point>,
    has_history: bool,
) -> Result<()> {
    let (client, mode) = (db.client(), db.mode());
    if [Is::Subscribed, Is::Tracking, Is::Monitor].into_iter().any(|fact| mode.is(fact)) {
        return Err(Error::fixed("ERR A connection that gets pushes cannot become a replica"));
    }
    let mut state = replication.lock();
    if state.failover.is_some() {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while failing over"));
    }
    if state.following.as_ref().is_some_and(|it| it.progress != role::Progress::Streaming) {
        return Err(Error::fixed("NOMASTERLINK Can't SYNC while not connected with my master"));
    }

    let peer = Peer::of(client);
    let announced = peer.announced.lock().take().unwrap_or_default();
    let own_ip = peer.address.rsplit_once(':').map_or("?", |(ip, _)| ip.trim_matches(['[', ']']));
    let wants = if announced.is_snapshot_only { Wants::Snapshot } else { asked };
    let mut replica = Replica {
        client: Arc::clone(client),
        ip: announced.ip.unwrap_or_else(|| own_ip.into()),
        port: announced.port,
        wants: announced
            .keyless_with_functions
            .map_or(wants, |has_functions| Wants::Keyless { has_functions }),
        expects_point: asked == Wants::Psync,
        phase: Phase::AwaitingCut,
        notice: Vec::new(),
        taken: None,
        held_bytes: 0,
        ack: None,
        heard: Instant::now(),
        over_soft_limit: None,
        waker: None,
        is_asleep: false,
    };
    if let Some(from) = from.filter(|at| replica.takes_stream() && state.history.can_resume(*at)) {
        let end = state.history.end();
        let id = if announced.takes_new_id { format!(" {}", end.id) } else { String::new() };
        replica.notice = format!("+CONTINUE{id}\r\n").into();
        (replica.phase, replica.taken) = (Phase::Online, Some(from.offset));
        state.stats.resumed += 1;
        let behind = end.offset - from.offset;
        log::info!("The replica {} resumes, {behind} bytes behind", replica.name());
    } else {
        state.stats.full_syncs += 1;
        state.stats.not_resumed += u64::from(has_history);
        if replica.takes_stream() && state.history.backlog().is_none() {
            state.history.start(new_id());
        }
        log::info!("The replica {} needs a full sync", replica.name());
    }
    state.replicas.push(replica);
    drop(state);
    replication.update_logging(db);
    db.set_mode(mode.with(Is::Detaching, true));
    Ok(())
}

/// Sees to it that the replicas that await a cut get one. Those that come before it share it.
pub fn request_snapshot(replication: &'static Replication) -> io::Result<()> {
    let file = spool::scratch_file(replication)?;
    let shared = Arc::new(file.try_clone()?);
    let mut state = replication.lock();
    let is_wanted = state.replicas.iter().any(awaits_cut);
    if !is_wanted || std::mem::replace(&mut state.is_cut_pending, true) {
        return Ok(());
    }
    drop(state);
    replication.persistence.request_transfer(Transfer {
        file,
        at_cut: Box::new(|_| replication.lock().cut(replication)),
        done: Box::new(move |length| replication.lock().offer(replication, &shared, length)),
    });
    Ok(())
}

fn awaits_cut(replica: &Replica) -> bool {
    matches!(replica.phase, Phase::AwaitingCut) && !matches!(replica.wants, Wants::Keyless { .. })
}

/// A snapshot without keys, and its length.
pub fn keyless_snapshot(
    replication: &'static Replication,
    has_functions: bool,
) -> io::Result<(File, u64)> {
    let mut libraries =
        replication.loops.run(Reach::Everything, |_| replication.engine.scripts.libraries());
    libraries.retain(|_| has_functions);
    let (file, preface) =
        (spool::scratch_file(replication)?, Preface { aux: Vec::new(), libraries });
    let length = Snapshot::new(0, false).0.write_merged(&file, &preface, |_| Ok(()))?;
    Ok((file, length))
}

impl Replica {
    pub fn announce_cut(&mut self, Point { id, offset }: Point) {
        if self.expects_point {
            self.notice.extend(format!("+FULLRESYNC {id} {offset}\r\n").bytes());
        }
        (self.phase, self.taken) = (Phase::AwaitingFile, self.takes_stream().then_some(offset));
        self.wake();
    }

    pub fn begin_transfer(&mut self, file: Arc<File>, length: u64) {
        self.notice.extend(format!("${length}\r\n").bytes());
        (self.phase, self.heard) = (Phase::Transfer(file, length), Instant::now());
        self.wake();
    }
}

impl State {
    /// Returns the snapshot's auxiliary fields.
    fn cut(&mut self, replication: &Replication) -> Vec<(Vec<u8>, Vec<u8>)> {
        if self.has_diverged {
            self.drop_replicas(replication, "this server needs a full sync itself", awaits_cut);
        }
        let cut = self.history.cut();
        let waiting = self.replicas.iter_mut().filter(|replica| awaits_cut(replica));
        waiting.for_each(|replica| replica.announce_cut(cut.point));
        (self.is_cut_pending, self.asked_at) = (false, None);
        cut.fields()
    }

    /// Snapshots are taken one at a time, so every replica that awaits a file awaits this one.
    fn offer(&mut self, replication: &Replication, file: &Arc<File>, length: io::Result<u64>) {
        let awaits_file = |replica: &Replica| matches!(replica.phase, Phase::AwaitingFile);
        match length {
            Ok(length) => {
                let waiting = self.replicas.iter_mut().filter(|replica| awaits_file(replica));
                waiting.for_each(|replica| replica.begin_transfer(Arc::clone(file), length));
            }
            Err(error) => {
                self.drop_replicas(
                    replication,
                    &format!("its snapshot failed: {error}"),
                    awaits_file,
                );
            }
        }
    }
}
