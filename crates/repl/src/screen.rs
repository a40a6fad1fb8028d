//! Reads the stream on its way to a replica, and stops at a command that the replica may not know.
//!
//! Invariant: only whole commands pass. A replica applies a transaction at its EXEC, so it applies
//! none of one that is stopped halfway.
//!
//! It reads bytes and not effects, since a replica may also be sent them from the backlog, or through
//! this server from a newer primary.

use crate::dialect::{Dialect, Needs};
use crate::upstream::LIMITS;
use shardwell_engine::CommandTable;
use shardwell_resp::{Framer, Parsed, Span, parse_request};

/// A command that a replica must not be sent.
#[derive(Debug)]
pub struct Unfit {
    pub(crate) command: &'static str,
    pub(crate) needs: Needs,
}

pub struct Screen {
    commands: &'static CommandTable,
    /// The start of a command, and how far that has been read.
    partial: Vec<u8>,
    framer: Framer,
    spans: Vec<Span>,
}

impl Screen {
    pub fn new(commands: &'static CommandTable) -> Self {
        Self { commands, partial: Vec::new(), framer: Framer::default(), spans: Vec::new() }
    }

    /// Replaces the next bytes of the stream with those that may leave now.
    pub fn pass(&mut self, bytes: &mut Vec<u8>, dialect: Dialect) -> Result<(), Unfit> {
        if matches!(dialect, Dialect::Shardwell | Dialect::Tool) {
            return Ok(());
        }
        if !self.partial.is_empty() {
            self.partial.append(bytes);
            if let Ok(None) = self.framer.advance(&self.partial, LIMITS) {
                return Ok(());
            }
            *bytes = std::mem::take(&mut self.partial);
        }
        let (mut at, mut args) = (0, Vec::new());
        self.spans.clear();
        loop {
            let end = match parse_request(bytes, at, LIMITS, &mut self.spans) {
                Ok(Parsed::Array { end } | Parsed::Inline { end, .. }) => end,
                Ok(Parsed::Incomplete) => break,
                // It asked to resume inside a command, and will find that out for itself.
                Err(_) => return Ok(()),
            };
            args.clear();
            args.extend(self.spans.drain(..).map(|span| span.of(bytes)));
            if let Some(command) = args.first().and_then(|name| self.commands.find_full(name)) {
                let needs = Needs::of(command, &args);
                if !dialect.meets(needs) {
                    return Err(Unfit { command: command.name, needs });
                }
            }
            at = end;
        }
        (self.partial, self.framer) = (bytes.split_off(at), Framer::default());
        Ok(())
    }
}
