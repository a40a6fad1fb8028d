//! Puts a batch's pushes into their clients' queues.
//!
//! Invariant: a client gets them in the order of their places, all under one lock.

use super::batch::Batch;
use crate::state::client::{Position, Push};
use parking_lot::Mutex;

impl Batch {
    pub(super) fn deliver_pushes(&mut self) {
        let others = self.global_part()..self.lend_part(self.lends.len());
        let mut used = self.touched.ones().chain(others);
        if used.all(|part| self.parts[part].get_mut().side_effects.outgoing.recipients().is_empty())
        {
            return;
        }
        let sources =
            self.parts.iter_mut().map(Mutex::get_mut).map(|part| &part.side_effects.outgoing);
        let mut recipients: Vec<_> = sources
            .flat_map(|source| source.recipients().iter().map(move |recipient| (source, recipient)))
            .collect();
        recipients.sort_by_key(|(_, recipient)| recipient.client.id);
        let mut senders: Vec<_> = self.contexts.iter().map(|context| context.client.id).collect();
        senders.sort_unstable();

        let mut pieces = Vec::new();
        for group in recipients.chunk_by(|(_, a), (_, b)| a.client.id == b.client.id) {
            let (_, first) = group[0];
            // Most clients only listen, so that nothing can fall between their messages.
            let is_interleaved = group.len() > 1
                || first.is_resumed
                || senders.binary_search(&first.client.id).is_ok();
            for (source, recipient) in group {
                pieces.extend(source.pieces(recipient, is_interleaved));
            }
            // A woken command's reply comes before the pushes that it caused.
            pieces.sort_by_key(|piece| (piece.place, !piece.resumes));
            first.client.post(pieces.drain(..).map(|piece| {
                let position = Position { batch: self.stamp.number, place: piece.place };
                let push =
                    Push { position, log_position: self.log_position, resumes: piece.resumes };
                (push, piece.source, piece.bytes)
            }));
        }
    }
}
