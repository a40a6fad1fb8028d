//! Replies that the socket has not taken yet.
//!
//! Invariant: they leave in the order given. Once a write has failed they are dropped, so that the
//! requests that had already arrived can still run.

use crate::net::transport::Link;
use shardwell_resp::{Piece, Reply, Shared};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::sync::Arc;

/// Replies are kept in pieces of this size, so that memory is freed as they are sent.
const CHUNK_BYTES: usize = 256 << 10;
const MAX_SLICES: usize = 64;

#[derive(Default)]
pub struct Output {
    /// A chunk is either a stored string, or our own and then open for more.
    chunks: VecDeque<Shared>,
    /// How much of the first chunk has been sent.
    sent: usize,
    bytes: usize,
    is_broken: bool,
    /// What has been written since the loop last asked.
    written_bytes: usize,
}

impl Output {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    #[inline]
    pub fn take_written_bytes(&mut self) -> usize {
        std::mem::take(&mut self.written_bytes)
    }

    #[inline]
    pub fn send_bytes(&mut self, link: &mut Link, mut bytes: &[u8]) {
        while self.bytes == 0 && !bytes.is_empty() && !self.is_broken {
            let Some(count) = self.account(link.write(bytes)) else { break };
            bytes = &bytes[count..];
        }
        if !bytes.is_empty() {
            self.keep(bytes);
        }
    }

    pub fn send(&mut self, link: &mut Link, reply: &Reply) {
        if !reply.has_shared() || self.is_broken {
            return self.send_bytes(link, reply.unshared());
        }
        let was_empty = self.bytes == 0;
        reply.pieces(0..reply.position(), |piece| match piece {
            Piece::Bytes(bytes) => self.keep(bytes),
            Piece::Shared(string) => {
                self.bytes += string.len();
                self.chunks.push_back(Arc::clone(string));
            }
        });
        if was_empty {
            self.flush(link);
        }
    }

    /// Writes until all is sent or the socket is full.
    pub fn flush(&mut self, link: &mut Link) {
        while self.bytes > 0 {
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            slices
                .iter_mut()
                .zip(&self.chunks)
                .for_each(|(slice, chunk)| *slice = IoSlice::new(chunk));
            slices[0].advance(self.sent);
            let written = link.write_vectored(&slices[..self.chunks.len().min(MAX_SLICES)]);
            let Some(count) = self.account(written) else { return };
            self.bytes -= count;
            self.sent += count;
            while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.sent) {
                self.sent -= chunk.len();
            }
        }
        self.chunks = VecDeque::new();
        self.account(link.flush().map(|()| 0));
    }

    /// The bytes written, unless writing must stop for now or for good.
    #[inline]
    pub fn account(&mut self, written: io::Result<usize>) -> Option<usize> {
        match written {
            Ok(count) => {
                self.written_bytes += count;
                Some(count)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Some(0),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            Err(error) => {
                log::debug!("Writing to a client: {error}");
                *self = Self { is_broken: true, ..Self::default() };
                None
            }
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(CHUNK_BYTES).filter(|_| !self.is_broken) {
            match self
                .chunks
                .back_mut()
                .and_then(Arc::get_mut)
                .filter(|last| last.len() + piece.len() <= CHUNK_BYTES)
            {
                Some(last) => last.to_mut().extend_from_slice(piece),
                None => self.chunks.push_back(Arc::new(piece.to_vec().into())),
            }
            self.bytes += piece.len();
        }
    }
}
