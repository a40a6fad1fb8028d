//! One attempt to follow the primary, from the handshake to the end of its stream.
//!
//! Invariant: an attempt changes nothing once it has ended or been replaced.

use super::Node;
use crate::following::{Following, LinkId, LinkState};
use crate::handshake::Greeting;
use crate::history::{Cut, History};
use crate::id::StreamId;
use crate::upstream::Run;
use shardwell_engine::Client;
use std::sync::Arc;

/// A node whose running attempt is the one asked for.
pub struct Link<'a, F>(&'a mut Node<F>);

impl<F: Clone> Node<F> {
    pub fn link(&mut self, id: LinkId) -> Option<Link<'_, F>> {
        (self.following.as_ref()?.link == Some(id)).then_some(Link(self))
    }
}

impl<F: Clone> Link<'_, F> {
    fn following(&mut self) -> &mut Following {
        self.0.following.as_mut().expect("a link belongs to a following")
    }

    /// It has connected. Returns `greeting` with what it asks of the primary.
    pub fn greet(&mut self, greeting: Greeting) -> Greeting {
        self.following().state = LinkState::Handshake;
        let resume_from = self.0.can_be_resumed().then(|| self.0.history.end());
        Greeting { resume_from, is_failover: self.0.failover.is_some(), ..greeting }
    }

    pub fn has_received(&mut self, bytes: u64) {
        self.0.stats.received_bytes += bytes;
        self.following().heard = self.0.now;
        if let LinkState::Loading { read_bytes, .. } = &mut self.following().state {
            *read_bytes += bytes;
        }
    }

    pub fn has_timed_out(&mut self) -> bool {
        self.0.now - self.following().heard > self.0.config.timeout
    }

    /// The primary goes on with the stream, under this id.
    pub fn resume(&mut self, id: StreamId) {
        let node = &mut *self.0;
        node.conclude_failover(true);
        log::info!("Resuming the primary's stream at offset {}", node.history.end().offset);
        if id != node.history.end().id {
            node.drop_replicas("it must learn the new replication id", |_| true);
            node.history.branch(id);
        }
    }

    /// The primary sends a snapshot.
    pub fn show_loading(&mut self, total_bytes: Option<u64>, read_bytes: u64) {
        self.0.conclude_failover(true);
        self.following().state = LinkState::Loading { total_bytes, read_bytes };
    }

    /// The data is now the primary's snapshot at `cut`, or without one, it is gone. Only a barrier
    /// may call this.
    pub fn replace_data(&mut self, cut: Option<Cut>) {
        let node = &mut *self.0;
        node.drop_replicas("the data has been replaced", |_| true);
        let unrecorded = || History::new(StreamId::random(&mut node.rng));
        (node.history, node.has_diverged) = (cut.map_or_else(unrecorded, History::from_cut), false);
        node.evidence.forget_offsets();
    }

    /// The stream begins. `connect` makes the client that applies it, in the database given.
    pub fn begin_stream(
        &mut self,
        connect: impl FnOnce(usize) -> Arc<Client>,
    ) -> (Arc<Client>, Cut) {
        let cut = self.0.history.cut();
        let (client, following) = (connect(cut.db), self.following());
        following.client = Some(Arc::clone(&client));
        (following.state, following.error) = (LinkState::Streaming, None);
        (client, cut)
    }

    /// This run is about to be applied.
    pub fn expect(&mut self, run: &Run) {
        self.0.history.expect(run);
    }

    /// A command could not be applied, so the next link must start with a full sync.
    pub fn diverge(&mut self) {
        self.0.has_diverged = true;
    }

    /// Without a fault, either side merely closed it.
    pub fn end(mut self, fault: Option<String>) {
        let (has_diverged, now) = (self.0.has_diverged, self.0.now);
        let following = self.following();
        let primary = &following.primary;
        match &fault {
            None => log::warn!("The link to the primary {primary} was closed"),
            Some(_) if following.error == fault => {}
            Some(cause) => log::warn!("The link to the primary {primary} is down: {cause}"),
        }
        following.error = fault.or(following.error.take());
        following.back_off(has_diverged, now);
        self.0.disconnect();
        self.0.conclude_failover(false);
    }
}
