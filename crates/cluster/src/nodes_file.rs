//! nodes.conf and CLUSTER NODES, which share a format: one line for each member.
//!
//! Invariant: the file names only what every peer knows, since a peer does not start on anything else.

use crate::id::NodeId;
use crate::member::{Address, Health, Member, Role, is_host, is_hostname, is_node_name};
use crate::slots::{SLOTS, Slot, SlotSet};
use crate::view::View;
use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadNodesFile {
    #[error("line {number} has {fault}")]
    Line { number: usize, fault: &'static str },
    #[error("no line has the flag 'myself'")]
    NoMyself,
}

type Parsed<T> = Result<T, &'static str>;

impl View {
    /// A line of CLUSTER NODES, without its end, for a client that does or does not use TLS.
    pub fn describe(&self, member: &Member, tls: bool, connected: bool) -> String {
        let Address { host, bus_port, .. } = &member.address;
        let comma = if member.hostname.is_empty() { "" } else { "," };
        let (port, hostname) = (member.address.client_port(tls), &member.hostname);
        self.line(member, &format!("{host}:{port}@{bus_port}{comma}{hostname}"), connected)
    }

    pub fn to_file(&self) -> String {
        let mut text = String::new();
        for member in self.members().filter(|member| member.handshake_since.is_none()) {
            let Address { host, tcp_port, tls_port, bus_port } = &member.address;
            let mut address = format!("{host}:{tcp_port}@{bus_port},{}", member.hostname);
            if !member.human_name.is_empty() {
                address += &format!(",nodename={}", member.human_name);
            }
            address += &format!(",tls-port={tls_port},shard-id={}", member.shard);
            text += &self.line(member, &address, member.health == Health::Reachable);
            text.push('\n');
        }
        let (current, voted) = (self.current_epoch, self.last_vote_epoch);
        text + &format!("vars currentEpoch {current} lastVoteEpoch {voted}\n")
    }

    fn line(&self, member: &Member, address: &str, connected: bool) -> String {
        let (mine, met) = (member.id == self.my_id, member.handshake_since.is_none());
        let flags = [
            ("myself", mine),
            ("master", met && member.is_primary()),
            ("slave", !member.is_primary()),
            ("fail?", member.health == Health::Suspected),
            ("fail", member.health == Health::Failed),
            ("handshake", !met),
            ("noaddr", !mine && member.address.host.is_empty()),
            ("nofailover", member.no_failover),
        ];
        let flags: Vec<_> = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
        let mut line = format!(
            "{} {address} {} {} {} {} {} {}{}",
            member.id,
            flags.join(","),
            member.primary().map_or("-".into(), |primary| primary.to_string()),
            member.ping_sent_at,
            member.pong_received_at,
            self.head_of(member).config_epoch,
            if mine || connected { "connected" } else { "disconnected" },
            member.slots,
        );
        if mine {
            line.extend(self.migrating.iter().map(|(slot, to)| format!(" [{slot}->-{to}]")));
            line.extend(self.importing.iter().map(|(slot, from)| format!(" [{slot}-<-{from}]")));
        }
        line
    }

    /// Reads nodes.conf. Where an address has only one port, `tls` tells which kind it is.
    pub fn from_file(text: &str, tls: bool) -> Result<Self, BadNodesFile> {
        let mut file = Reader { tls, ..Reader::default() };
        for (number, line) in (1..).zip(text.lines()) {
            let words: Vec<_> = line.split_ascii_whitespace().collect();
            file.read(&words).map_err(|fault| BadNodesFile::Line { number, fault })?;
        }
        let Reader { members, mut migrating, mut importing, .. } = file;
        migrating.retain(|_, id| members.contains_key(id));
        importing.retain(|_, id| members.contains_key(id));
        let epochs = members.values().map(|member| member.config_epoch);
        let mut view = Self {
            my_id: file.my_id.ok_or(BadNodesFile::NoMyself)?,
            current_epoch: epochs.fold(file.current_epoch, u64::max),
            last_vote_epoch: file.last_vote_epoch,
            members,
            migrating,
            importing,
            arrivals: 0,
        };
        let roles: Vec<_> = view.members().map(|member| (member.id, member.role)).collect();
        for (id, role) in roles {
            view.set_role(id, role);
        }
        Ok(view)
    }
}

#[derive(Default)]
struct Reader {
    tls: bool,
    my_id: Option<NodeId>,
    members: BTreeMap<NodeId, Member>,
    assigned: SlotSet,
    current_epoch: u64,
    last_vote_epoch: u64,
    migrating: BTreeMap<Slot, NodeId>,
    importing: BTreeMap<Slot, NodeId>,
}

impl Reader {
    fn read(&mut self, words: &[&str]) -> Parsed<()> {
        match words {
            [] => Ok(()),
            ["vars", pairs @ ..] => self.read_variables(pairs),
            [id, address, flags, primary, _, _, epoch, _, slots @ ..] => {
                let mut member = Member::new(node_id(id)?, Address::default());
                self.read_address(address, &mut member)?;
                self.read_flags(flags, primary, &mut member)?;
                // A replica's line shows its primary's epoch.
                if member.is_primary() {
                    member.config_epoch = epoch.parse().or(Err("an invalid epoch"))?;
                }
                member.slots = self.read_slots(slots)?;
                self.members.insert(member.id, member).map_or(Ok(()), |_| Err("a repeated node id"))
            }
            _ => Err("too few fields"),
        }
    }

    fn read_variables(&mut self, pairs: &[&str]) -> Parsed<()> {
        let (pairs, []) = pairs.as_chunks() else { return Err("a variable without a value") };
        for [name, value] in pairs {
            let variable = match *name {
                "currentEpoch" => &mut self.current_epoch,
                "lastVoteEpoch" => &mut self.last_vote_epoch,
                _ => continue,
            };
            *variable = value.parse().or(Err("an invalid epoch"))?;
        }
        Ok(())
    }

    /// `host:port[@bus-port][,hostname[,name=value]...]`
    fn read_address(&self, text: &str, member: &mut Member) -> Parsed<()> {
        let port = |text: &str| text.parse::<u16>().or(Err("an invalid port"));
        let mut fields = text.split(',');
        let socket = fields.next().and_then(|socket| socket.rsplit_once(':'));
        let (host, ports) = socket.filter(|(host, _)| is_host(host)).ok_or("an invalid address")?;
        let (first, bus_port) = match ports.split_once('@') {
            Some((first, bus)) => (port(first)?, port(bus)?),
            None => (port(ports)?, port(ports)?.checked_add(10000).ok_or("an invalid port")?),
        };
        member.hostname = fields.next().filter(|name| is_hostname(name)).unwrap_or("").into();
        let (mut tcp, mut tls) = (None, None);
        for field in fields {
            match field.split_once('=').ok_or("an invalid address field")? {
                ("shard-id", id) => member.shard = node_id(id)?,
                ("nodename", name) if is_node_name(name) => member.human_name = name.into(),
                ("tcp-port", number) => tcp = Some(port(number)?),
                ("tls-port", number) => tls = Some(port(number)?),
                _ => {}
            }
        }
        let (tcp_port, tls_port) = match (tcp, tls) {
            (None, None) if self.tls => (0, first),
            (None, None) => (first, 0),
            _ => (tcp.unwrap_or(first), tls.unwrap_or(first)),
        };
        member.address = Address { host: host.into(), tcp_port, tls_port, bus_port };
        Ok(())
    }

    fn read_flags(&mut self, flags: &str, primary: &str, member: &mut Member) -> Parsed<()> {
        for flag in flags.split(',') {
            match flag {
                "myself" if self.my_id.is_some() => return Err("a second 'myself'"),
                "myself" => self.my_id = Some(member.id),
                "slave" if primary == "-" => member.role = Role::Replica(None),
                "slave" => member.role = Role::Replica(Some(node_id(primary)?)),
                "fail" => member.health = Health::Failed,
                "noaddr" => member.address.host.clear(),
                "nofailover" => member.no_failover = true,
                "master" | "fail?" | "handshake" | "noflags" => {}
                _ => return Err("an unknown flag"),
            }
        }
        if member.primary() == Some(member.id) { Err("a replica of itself") } else { Ok(()) }
    }

    fn read_slots(&mut self, words: &[&str]) -> Parsed<SlotSet> {
        let mut slots = SlotSet::default();
        for word in words {
            if let Some(open) = word.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                let (table, (number, id)) = match open.split_once("->-") {
                    Some(parts) => (&mut self.migrating, parts),
                    None => (&mut self.importing, open.split_once("-<-").ok_or("an invalid slot")?),
                };
                table.insert(slot(number)?, node_id(id)?);
            } else {
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                slots =
                    &slots | &SlotSet::run(slot(first)?, slot(last)?).ok_or("an invalid slot")?;
            }
        }
        if !(&slots & &self.assigned).is_empty() {
            return Err("a slot that another node owns");
        }
        self.assigned = &self.assigned | &slots;
        Ok(slots)
    }
}

fn node_id(text: &str) -> Parsed<NodeId> {
    NodeId::parse(text.as_bytes()).ok_or("an invalid node id")
}

fn slot(text: &str) -> Parsed<Slot> {
    text.parse().ok().filter(|&slot| usize::from(slot) < SLOTS).ok_or("an invalid slot")
}
