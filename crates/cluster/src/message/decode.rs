//! Reads messages.
//!
//! Invariant: any bytes give a message, a wait for more, or an error, and memory grows only with the
//! bytes that have arrived.

use super::*;
use crate::member::{HOST_BYTES, is_host, is_hostname, is_node_name};

/// More than a heartbeat can need in a cluster with one node for each slot.
const MAX_CONTROL_BYTES: usize = 4 << 20;

type Result<T> = std::result::Result<T, Malformed>;

impl Message {
    /// Takes the first message off `input`, if all of it is there.
    pub fn decode(input: &mut &[u8]) -> Result<Option<Self>> {
        let Some(start) = input.first_chunk::<16>() else { return Ok(None) };
        let mut start = Cursor(start);
        if start.array()? != SIGNATURE {
            return Err(Malformed("no signature"));
        }
        let length = start.u32()? as usize;
        let [version, port, kind, rumors] = start.shorts()?;
        if version != VERSION {
            return Err(Malformed("an unknown version"));
        }
        let kind = Kind::ALL.get(usize::from(kind)).map_or(Kind::Module, |(kind, _)| *kind);
        let carries_data = matches!(kind, Kind::Publish | Kind::PublishShard | Kind::Module);
        if length < HEADER_BYTES || (length > MAX_CONTROL_BYTES && !carries_data) {
            return Err(Malformed("an impossible length"));
        }
        let Some(bytes) = input.split_off(..length) else { return Ok(None) };

        let mut rest = Cursor(&bytes[16..]);
        let (header, marks, extensions) = rest.header(port)?;
        let body = match kind {
            Kind::Ping => Body::Ping(rest.heartbeat(rumors, extensions)?),
            Kind::Pong => Body::Pong(rest.heartbeat(rumors, extensions)?),
            Kind::Meet => Body::Meet(rest.heartbeat(rumors, extensions)?),
            Kind::Fail => Body::Fail(rest.id()?),
            Kind::Publish | Kind::PublishShard => {
                let (channel, payload) = (rest.u32()?, rest.u32()?);
                Body::Publish(Publication {
                    sharded: kind == Kind::PublishShard,
                    channel: rest.take(channel as usize)?.to_vec(),
                    payload: rest.take(payload as usize)?.to_vec(),
                })
            }
            Kind::VoteRequest => Body::VoteRequest { forced: marks & FORCED != 0 },
            Kind::Vote => Body::Vote,
            Kind::Update => Body::Update {
                config_epoch: rest.epoch()?,
                owner: rest.id()?,
                slots: rest.slots()?,
            },
            Kind::HandoverRequest => Body::HandoverRequest,
            Kind::Module => return Ok(Some(Self { header, body: Body::Foreign })),
        };
        if rest.0.is_empty() { Ok(Some(Self { header, body })) } else { Err(WRONG_LENGTH) }
    }
}

const WRONG_LENGTH: Malformed = Malformed("a length that does not fit its content");

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// The header after its first 16 bytes, with the message's marks and its count of extensions.
    fn header(&mut self, port: u16) -> Result<(Header, u8, u16)> {
        let (current_epoch, config_epoch, offset) = (self.epoch()?, self.epoch()?, self.u64()?);
        let (sender, slots) = (self.id()?, self.slots()?);
        let primary = match self.array()? {
            bytes if *bytes == [0; NodeId::LEN] => None,
            bytes => Some(Cursor(bytes).id()?),
        };
        if primary == Some(sender) {
            return Err(Malformed("a sender that replicates itself"));
        }
        let host = self.host()?;
        let [extensions] = self.shorts()?;
        self.take(RESERVED_BYTES)?;
        let [other_port, bus_port, flags] = self.shorts()?;
        let &[state, marks, _, _] = self.array()?;
        let header = Header {
            sender,
            flags: Flags::from_bits_truncate(flags),
            primary,
            current_epoch,
            config_epoch,
            slots,
            offset,
            host,
            ports: [port, other_port, bus_port],
            cluster_down: state != 0,
            paused: marks & PAUSED != 0,
        };
        Ok((header, marks, if marks & HAS_EXTENSIONS == 0 { 0 } else { extensions }))
    }

    fn heartbeat(&mut self, rumors: u16, extensions: u16) -> Result<Heartbeat> {
        let gossip = (0..rumors).map(|_| self.rumor()).collect::<Result<_>>()?;
        let mut beat = Heartbeat { gossip, ..Heartbeat::default() };
        for _ in 0..extensions {
            let (length, [kind, _]) = (self.u32()? as usize, self.shorts()?);
            if length < 8 || length % 8 != 0 {
                return Err(Malformed("an extension that is not padded"));
            }
            let mut content = Cursor(self.take(length - 8)?);
            // Peers differ in the names that they allow, and a name is no reason to drop a node.
            match kind {
                HOSTNAME => beat.hostname = text(content.0, is_hostname).unwrap_or_default(),
                HUMAN_NAME => beat.human_name = text(content.0, is_node_name).unwrap_or_default(),
                FORGOTTEN => beat.forgotten.push((content.id()?, content.u64()?)),
                SHARD => beat.shard = Some(content.id()?),
                _ => {}
            }
        }
        Ok(beat)
    }

    fn rumor(&mut self) -> Result<Rumor> {
        let (id, ping_sent_secs, pong_received_secs) = (self.id()?, self.u32()?, self.u32()?);
        let (host, [port, bus_port, flags, other_port, _]) = (self.host()?, self.shorts()?);
        let (flags, ports) = (Flags::from_bits_truncate(flags), [port, other_port, bus_port]);
        Ok(Rumor { id, flags, host, ports, ping_sent_secs, pong_received_secs })
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(WRONG_LENGTH)
    }

    fn array<const N: usize>(&mut self) -> Result<&'a [u8; N]> {
        self.take(N)?.first_chunk().ok_or(WRONG_LENGTH)
    }

    fn shorts<const N: usize>(&mut self) -> Result<[u16; N]> {
        let (pairs, _) = self.take(2 * N)?.as_chunks();
        Ok(std::array::from_fn(|index| u16::from_be_bytes(pairs[index])))
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().copied().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().copied().map(u64::from_be_bytes)
    }

    /// Epochs only grow, so one that is near the end of its range would stop elections for good.
    fn epoch(&mut self) -> Result<u64> {
        Some(self.u64()?).filter(|epoch| epoch >> 63 == 0).ok_or(Malformed("an impossible epoch"))
    }

    fn id(&mut self) -> Result<NodeId> {
        NodeId::parse(self.take(NodeId::LEN)?).ok_or(Malformed("an invalid node id"))
    }

    fn slots(&mut self) -> Result<SlotSet> {
        self.array().map(SlotSet::from_bitmap)
    }

    fn host(&mut self) -> Result<String> {
        text(self.take(HOST_BYTES)?, is_host).ok_or(Malformed("an invalid address"))
    }
}

/// The text before the first zero, if it is `valid`.
fn text(bytes: &[u8], valid: fn(&str) -> bool) -> Option<String> {
    let text = std::ffi::CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?;
    valid(text).then(|| text.into())
}
