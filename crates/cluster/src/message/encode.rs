//! Writes messages.

use super::*;
use crate::member::HOST_BYTES;

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let Self { header, body } = self;
        let (mut rumors, mut extensions, mut marks) =
            (0, Vec::new(), u8::from(header.paused) * PAUSED);
        match body {
            Body::Ping(beat) | Body::Pong(beat) | Body::Meet(beat) => {
                (rumors, extensions) = (beat.gossip.len(), extensions_of(beat));
                marks |= HAS_EXTENSIONS;
            }
            Body::VoteRequest { forced: true } => marks |= FORCED,
            _ => {}
        }

        let mut out = Vec::with_capacity(HEADER_BYTES + 104 * (rumors + extensions.len()));
        let [port, other_port, bus_port] = header.ports;
        out.extend(SIGNATURE);
        out.extend([0; 4]);
        shorts(&mut out, &[VERSION, port, body.kind() as u16, rumors as u16]);
        for number in [header.current_epoch, header.config_epoch, header.offset] {
            out.extend(number.to_be_bytes());
        }
        out.extend(header.sender.as_bytes());
        out.extend(header.slots.to_bitmap());
        padded(&mut out, header.primary.as_ref().map_or(&[], NodeId::as_bytes), NodeId::LEN);
        padded(&mut out, header.host.as_bytes(), HOST_BYTES);
        shorts(&mut out, &[extensions.len() as u16]);
        out.extend([0; RESERVED_BYTES]);
        shorts(&mut out, &[other_port, bus_port, header.flags.bits()]);
        out.extend([u8::from(header.cluster_down), marks, 0, 0]);

        write_body(&mut out, body);
        for (kind, content) in extensions {
            let size = content.len().next_multiple_of(8);
            out.extend((8 + size as u32).to_be_bytes());
            shorts(&mut out, &[kind, 0]);
            padded(&mut out, &content, size);
        }
        let length = out.len() as u32;
        out[4..8].copy_from_slice(&length.to_be_bytes());
        out
    }
}

fn write_body(out: &mut Vec<u8>, body: &Body) {
    match body {
        Body::Ping(beat) | Body::Pong(beat) | Body::Meet(beat) => {
            for rumor in &beat.gossip {
                let [port, other_port, bus_port] = rumor.ports;
                out.extend(rumor.id.as_bytes());
                out.extend(rumor.ping_sent_secs.to_be_bytes());
                out.extend(rumor.pong_received_secs.to_be_bytes());
                padded(out, rumor.host.as_bytes(), HOST_BYTES);
                shorts(out, &[port, bus_port, rumor.flags.bits(), other_port, 0]);
            }
        }
        Body::Fail(id) => out.extend(id.as_bytes()),
        Body::Publish(Publication { channel, payload, .. }) => {
            out.extend((channel.len() as u32).to_be_bytes());
            out.extend((payload.len() as u32).to_be_bytes());
            out.extend(channel);
            out.extend(payload);
        }
        Body::Update { owner, config_epoch, slots } => {
            out.extend(config_epoch.to_be_bytes());
            out.extend(owner.as_bytes());
            out.extend(slots.to_bitmap());
        }
        Body::VoteRequest { .. } | Body::Vote | Body::HandoverRequest | Body::Foreign => {}
    }
}

fn extensions_of(beat: &Heartbeat) -> Vec<(u16, Vec<u8>)> {
    let names = [(HOSTNAME, &beat.hostname), (HUMAN_NAME, &beat.human_name)]
        .into_iter()
        .filter(|(_, name)| !name.is_empty())
        .map(|(kind, name)| (kind, [name.as_bytes(), &[0]].concat()));
    let forgotten = beat
        .forgotten
        .iter()
        .map(|(id, secs)| (FORGOTTEN, [id.as_bytes(), &secs.to_be_bytes()].concat()));
    names.chain(forgotten).chain(beat.shard.map(|id| (SHARD, id.as_bytes().to_vec()))).collect()
}

fn shorts(out: &mut Vec<u8>, numbers: &[u16]) {
    out.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
}

fn padded(out: &mut Vec<u8>, bytes: &[u8], size: usize) {
    let end = out.len() + size;
    out.extend(bytes);
    out.resize(end, 0);
}
