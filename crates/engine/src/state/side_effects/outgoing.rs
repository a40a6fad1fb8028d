//! A part's pushes, which are posted when the batch has committed.
//!
//! Invariant: messages lie back to back in the order composed, so a run of them is one range of
//! bytes. A message for many clients is kept once, and costs each the end of its run.

use super::KEEP_BYTES;
use crate::state::client::Client;
use hashbrown::HashMap;
use shardwell_resp::Reply;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Outgoing {
    bytes: Reply,
    messages: Vec<Message>,
    recipients: Vec<Recipient>,
    by_client_id: HashMap<u64, usize>,
    /// Each message to a channel goes round its clients in one order, so this one is tried first.
    next_recipient: usize,
}

struct Message {
    place: u32,
    bytes: Range<usize>,
    resumes: bool,
}

pub(crate) struct Recipient {
    pub client: Arc<Client>,
    /// Its messages, as runs of their numbers.
    earlier_runs: Vec<Range<usize>>,
    last_run: Range<usize>,
    bytes: usize,
    /// Whether one is the reply that it is blocked for.
    pub is_resumed: bool,
}

/// One message for a client, or several from this place on.
pub(crate) struct Piece<'a> {
    pub place: u32,
    pub source: &'a Reply,
    pub bytes: Range<usize>,
    pub resumes: bool,
}

impl Outgoing {
    /// Encodes a message, and returns its number for [`Outgoing::push`].
    pub fn compose(&mut self, place: u32, resp3: bool, write: impl FnOnce(&mut Reply)) -> usize {
        let start = self.bytes.position();
        self.bytes.set_resp3(resp3);
        write(&mut self.bytes);
        self.messages.push(Message { place, bytes: start..self.bytes.position(), resumes: false });
        self.messages.len() - 1
    }

    /// Returns how many bytes are now on their way to the client.
    #[inline]
    pub fn push(&mut self, client: &Arc<Client>, message: usize) -> usize {
        let guess = self.recipients.get(self.next_recipient);
        let at = match guess.is_some_and(|guess| Arc::ptr_eq(&guess.client, client)) {
            true => self.next_recipient,
            false => self.find_or_add(client, message),
        };
        self.next_recipient = at + 1;
        let (recipient, Message { bytes, resumes, .. }) =
            (&mut self.recipients[at], &self.messages[message]);
        if recipient.last_run.end != message {
            let run = std::mem::replace(&mut recipient.last_run, message..message);
            recipient.earlier_runs.push(run);
        }
        recipient.last_run.end += 1;
        recipient.is_resumed |= resumes;
        recipient.bytes += bytes.len();
        recipient.bytes
    }

    /// Sends a blocked client the reply that it waits for.
    pub fn resume(&mut self, client: &Arc<Client>, message: usize) {
        self.messages[message].resumes = true;
        self.push(client, message);
    }

    fn find_or_add(&mut self, client: &Arc<Client>, message: usize) -> usize {
        *self.by_client_id.entry(client.id).or_insert_with(|| {
            self.recipients.push(Recipient {
                client: Arc::clone(client),
                earlier_runs: Vec::new(),
                last_run: message..message,
                bytes: 0,
                is_resumed: false,
            });
            self.recipients.len() - 1
        })
    }

    pub fn recipients(&self) -> &[Recipient] {
        &self.recipients
    }

    /// A recipient's messages: each by itself, or else in runs.
    pub fn pieces<'a>(
        &'a self,
        recipient: &'a Recipient,
        is_each_apart: bool,
    ) -> impl Iterator<Item = Piece<'a>> {
        let runs = recipient.earlier_runs.iter().chain([&recipient.last_run]);
        let most = if is_each_apart { 1 } else { usize::MAX };
        runs.flat_map(move |run| self.messages[run.clone()].chunks(most)).map(|run| {
            let (first, last) = (&run[0], &run[run.len() - 1]);
            let bytes = first.bytes.start..last.bytes.end;
            Piece { place: first.place, source: &self.bytes, bytes, resumes: first.resumes }
        })
    }

    pub fn clear(&mut self) {
        if self.messages.is_empty() {
            return;
        }
        const KEEP_ITEMS: usize = KEEP_BYTES / 64;
        self.bytes.clear(KEEP_BYTES);
        self.messages.clear();
        self.messages.shrink_to(KEEP_ITEMS);
        self.recipients.clear();
        self.recipients.shrink_to(KEEP_ITEMS);
        self.by_client_id.clear();
        self.by_client_id.shrink_to(KEEP_ITEMS);
    }
}
