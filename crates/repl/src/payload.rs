//! The snapshot in a full sync, which has its length before it or a marker after it.
//!
//! Invariant: no byte after the snapshot is taken from the source, because the stream starts there.

use crate::{Error, printable};
use memchr::memmem;
use shardwell_resp::parse_int;
use std::io::{self, BufRead, Read};

const MARKER_BYTES: usize = 40;

/// Reads one snapshot, and fails if the source ends before it does.
pub struct Payload<R> {
    source: R,
    end: End,
}

enum End {
    After {
        bytes_left: u64,
    },
    /// `window` has what was taken from the source and not yet handed out, from `at` on.
    Marker {
        marker: [u8; MARKER_BYTES],
        window: Vec<u8>,
        at: usize,
        is_found: bool,
    },
}

impl<R: BufRead> Payload<R> {
    /// `header` is the line before the snapshot, without its line end.
    pub fn new(header: &[u8], source: R) -> Result<Self, Error> {
        let marked = |marker: &[u8]| {
            let marker = marker.try_into().ok()?;
            Some(End::Marker { marker, window: Vec::new(), at: 0, is_found: false })
        };
        let end = match header {
            [b'$', b'E', b'O', b'F', b':', marker @ ..] => marked(marker),
            [b'$', digits @ ..] => parse_int(digits)
                .and_then(|len| len.try_into().ok())
                .map(|bytes_left| End::After { bytes_left }),
            _ => None,
        };
        let end =
            end.ok_or_else(|| Error::Refused { request: "PSYNC", reply: printable(header) })?;
        Ok(Self { source, end })
    }

    /// How much is still to be read, if the primary has said.
    pub fn bytes_left(&self) -> Option<u64> {
        match self.end {
            End::After { bytes_left } => Some(bytes_left),
            End::Marker { .. } => None,
        }
    }
}

impl<R: BufRead> Read for Payload<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let cut_short = || io::Error::other("the primary closed the link during the transfer");
        match &mut self.end {
            _ if out.is_empty() => Ok(0),
            End::After { bytes_left: 0 } => Ok(0),
            End::After { bytes_left } => {
                let count = (&mut self.source).take(*bytes_left).read(out)?;
                *bytes_left -= count as u64;
                if count == 0 { Err(cut_short()) } else { Ok(count) }
            }
            End::Marker { marker, window, at, is_found } => {
                // The last bytes may be the start of the marker, so they wait for more.
                while !*is_found && window.len() - *at < MARKER_BYTES {
                    window.drain(..std::mem::take(at));
                    let (before, fresh) = (window.len(), self.source.fill_buf()?);
                    if fresh.is_empty() {
                        return Err(cut_short());
                    }
                    window.extend_from_slice(fresh);
                    let found = memmem::find(window, marker);
                    self.source
                        .consume(found.map_or(window.len(), |at| at + MARKER_BYTES) - before);
                    window.truncate(found.unwrap_or(usize::MAX));
                    *is_found = found.is_some();
                }
                let sure = window.len() - if *is_found { 0 } else { MARKER_BYTES - 1 };
                let count = (&window[*at..sure]).read(out)?;
                *at += count;
                Ok(count)
            }
        }
    }
}
