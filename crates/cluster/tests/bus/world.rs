//! The simulated network, disks and clock, and the properties that are checked after every step.

use shardwell_cluster::*;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

const FIRST_PORT: u16 = 7000;
const HOST: &str = "127.0.0.1";

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    TwoOwners,
    TwoVotes,
    NoAgreement,
}

pub type Outcome<T = ()> = Result<T, Violation>;
type End = (usize, LinkId);
/// Replaces a message on its way to a node with any others.
pub type Tamper = fn(&World, usize, Message) -> Vec<Message>;

enum Event {
    Tick(usize),
    Dial { from: End, to: usize },
    Arrive { to: End, bytes: Arc<[u8]> },
    HangUp(End),
}

pub struct Host {
    pub node: Option<Node>,
    pub offset: u64,
    /// Only hosts on the same side reach each other.
    pub side: u8,
    pub delivered: Vec<Publication>,
    pub disk: String,
    stored: (u64, Option<Promises>),
    checked_revision: u64,
    /// Each open link, with its far end once it is connected.
    links: HashMap<LinkId, Option<End>>,
}

pub struct World {
    pub random: fastrand::Rng,
    pub hosts: Vec<Host>,
    pub now: u64,
    pub timeout: u64,
    pub loss: f64,
    pub max_delay: u64,
    pub tamper: Option<Tamper>,
    /// Whether disks keep what they are given.
    pub durable: bool,
    pub messages: u64,
    pub bytes: u64,
    events: BTreeMap<(u64, u64), Event>,
    issued: u64,
    claims: HashMap<u64, BTreeMap<NodeId, SlotSet>>,
    votes: HashMap<(NodeId, u64), usize>,
}

impl World {
    /// A healthy cluster, in which host `i` follows host `i % primaries`.
    pub fn formed(seed: u64, primaries: usize, size: usize, timeout: u64) -> Outcome<Self> {
        let mut world = Self::apart(seed, size, timeout);
        for index in 0..size {
            let met = world.random.usize(..index.max(1)) as u16 + FIRST_PORT;
            world.command(index, |node| {
                node.set_config_epoch(index as u64 + 1).unwrap();
                if index < primaries {
                    node.add_slots(share(index, primaries).iter()).unwrap();
                }
                node.meet(HOST.parse().unwrap(), met, met + 10000);
            })?;
        }
        world.settle()?;
        for index in primaries..size {
            let primary = world.id(index % primaries);
            world.command(index, |node| node.replicate(primary.as_bytes(), false).unwrap())?;
        }
        world.settle()?;
        Ok(world)
    }

    /// Nodes that do not know each other.
    pub fn apart(seed: u64, size: usize, timeout: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let disks = (0..size).map(|_| View::alone(&mut random).to_file()).collect();
        Self::from_disks(random, disks, timeout)
    }

    pub fn from_disks(random: fastrand::Rng, disks: Vec<String>, timeout: u64) -> Self {
        let host = |disk| Host {
            node: None,
            offset: 1,
            side: 0,
            delivered: Vec::new(),
            disk,
            stored: (0, None),
            checked_revision: 0,
            links: HashMap::new(),
        };
        let mut world = Self {
            random,
            hosts: disks.into_iter().map(host).collect(),
            now: 1_700_000_000_000,
            timeout,
            loss: 0.0,
            max_delay: 1,
            tamper: None,
            durable: true,
            messages: 0,
            bytes: 0,
            events: BTreeMap::new(),
            issued: 0,
            claims: HashMap::new(),
            votes: HashMap::new(),
        };
        for index in 0..world.hosts.len() {
            world.start(index);
            let phase = world.random.u64(..TICK_MS);
            world.schedule(phase, Event::Tick(index));
        }
        world
    }

    pub fn node(&self, index: usize) -> &Node {
        self.hosts[index].node.as_ref().expect("a running node")
    }

    pub fn id(&self, index: usize) -> NodeId {
        self.node(index).view().myself().id
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.hosts.iter().filter_map(|host| host.node.as_ref())
    }

    pub fn start(&mut self, index: usize) {
        let port = FIRST_PORT + index as u16;
        let settings = Settings {
            address: Address { tcp_port: port, bus_port: port + 10000, ..Address::default() },
            hostname: format!("node{index}.test"),
            human_name: String::new(),
            tls: false,
            node_timeout_ms: self.timeout,
            ping_interval_ms: 0,
            max_data_age_ms: None,
            no_failover: false,
            require_full_coverage: true,
            allow_replica_migration: true,
            migration_barrier: 1,
        };
        let host = &mut self.hosts[index];
        if host.node.is_none() {
            let view = View::from_file(&host.disk, false).unwrap();
            host.stored = (0, Some(view.promises()));
            host.checked_revision = 0;
            host.node = Some(Node::new(view, settings, self.random.u64(..), self.now));
        }
    }

    pub fn crash(&mut self, index: usize) {
        self.hosts[index].node = None;
        let mut links: Vec<_> = self.hosts[index].links.keys().copied().collect();
        links.sort();
        links.into_iter().for_each(|link| self.hang_up((index, link)));
        // The next life of the node numbers its links anew.
        self.events.retain(|_, event| match event {
            Event::Dial { from: end, .. } | Event::Arrive { to: end, .. } | Event::HangUp(end) => {
                end.0 != index
            }
            Event::Tick(_) => true,
        });
    }

    /// Gives a node an input, if it is running, and carries out what follows.
    pub fn command<T>(
        &mut self,
        index: usize,
        input: impl FnOnce(&mut Node) -> T,
    ) -> Outcome<Option<T>> {
        let host = &mut self.hosts[index];
        let Some(node) = &mut host.node else { return Ok(None) };
        node.observe(Moment { now_ms: self.now, offset: host.offset, data_age_ms: Some(0) });
        let result = input(node);
        if node.pauses_writes() {
            node.writes_paused(host.offset);
        }
        let actions = node.take_actions();
        if host.stored.1 != Some(node.view().promises()) {
            self.store(index);
        }
        self.check_claims(index)?;
        actions.into_iter().try_for_each(|action| self.act(index, action))?;
        Ok(Some(result))
    }

    fn store(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        let Some(node) = &host.node else { return };
        let state = (node.revision(), Some(node.view().promises()));
        if std::mem::replace(&mut host.stored, state) != state && self.durable {
            host.disk = node.view().to_file();
        }
    }

    fn check_claims(&mut self, index: usize) -> Outcome {
        let host = &mut self.hosts[index];
        let Some(node) = &host.node else { return Ok(()) };
        if std::mem::replace(&mut host.checked_revision, node.revision()) == node.revision() {
            return Ok(());
        }
        let myself = node.view().myself();
        let claims = self.claims.entry(myself.config_epoch).or_default();
        if claims.iter().any(|(id, slots)| *id != myself.id && !(slots & &myself.slots).is_empty())
        {
            return Err(Violation::TwoOwners);
        }
        let mine = claims.entry(myself.id).or_default();
        *mine = &*mine | &myself.slots;
        Ok(())
    }

    fn act(&mut self, index: usize, action: Action) -> Outcome {
        match action {
            Action::Connect { link, port, .. } => {
                self.hosts[index].links.insert(link, None);
                let to = usize::from(port - 10000 - FIRST_PORT);
                self.schedule(1, Event::Dial { from: (index, link), to });
            }
            Action::Close(link) => self.hang_up((index, link)),
            Action::Deliver(publication) => self.hosts[index].delivered.push(publication),
            Action::Send { link, bytes } => {
                self.messages += 1;
                self.bytes += bytes.len() as u64;
                let Some(&Some(to)) = self.hosts[index].links.get(&link) else { return Ok(()) };
                if bytes[13] == Kind::Vote as u8 {
                    let vote = Message::decode(&mut &*bytes).unwrap().unwrap().header;
                    if self.votes.insert((vote.sender, vote.current_epoch), to.0).is_some() {
                        return Err(Violation::TwoVotes);
                    }
                }
                if self.hosts[index].side == self.hosts[to.0].side && self.random.f64() >= self.loss
                {
                    let delay = self.random.u64(1..=self.max_delay);
                    self.schedule(delay, Event::Arrive { to, bytes });
                }
            }
        }
        Ok(())
    }

    fn hang_up(&mut self, (index, link): End) {
        if let Some(Some(far)) = self.hosts[index].links.remove(&link) {
            self.hosts[far.0].links.entry(far.1).and_modify(|end| *end = None);
            self.schedule(self.max_delay + 1, Event::HangUp(far));
        }
    }

    fn schedule(&mut self, delay: u64, event: Event) {
        self.issued += 1;
        self.events.insert((self.now + delay, self.issued), event);
    }

    pub fn run(&mut self, duration: u64) -> Outcome {
        let end = self.now + duration;
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            let event = next.remove();
            self.handle(event)?;
        }
        self.now = end;
        Ok(())
    }

    fn handle(&mut self, event: Event) -> Outcome {
        match event {
            Event::Tick(index) => {
                self.schedule(TICK_MS, Event::Tick(index));
                self.command(index, Node::tick)?;
                self.store(index);
            }
            Event::Dial { from, .. } if !self.hosts[from.0].links.contains_key(&from.1) => {}
            Event::Dial { from, to } if self.hosts[from.0].side != self.hosts[to].side => {}
            Event::Dial { from, to } => {
                match self.command(to, |node| node.accept(HOST.into(), HOST.into()))? {
                    Some(link) => {
                        self.hosts[to].links.insert(link, Some(from));
                        self.hosts[from.0].links.insert(from.1, Some((to, link)));
                        self.command(from.0, |node| node.connected(from.1))?;
                    }
                    None => self.handle(Event::HangUp(from))?,
                }
            }
            Event::Arrive { to: (index, link), bytes } => {
                let message = Message::decode(&mut &*bytes).unwrap().unwrap();
                let messages = match self.tamper {
                    Some(tamper) => tamper(self, index, message),
                    None => vec![message],
                };
                for message in messages {
                    self.command(index, |node| node.receive(link, message))?;
                }
            }
            Event::HangUp((index, link)) => {
                self.hosts[index].links.remove(&link);
                self.command(index, |node| node.closed(link))?;
            }
        }
        Ok(())
    }

    /// Runs until `done`, and returns how long that took.
    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> Outcome<u64> {
        let start = self.now;
        while !done(self) {
            if self.now - start > 20 * self.timeout + 20_000 {
                return Err(Violation::NoAgreement);
            }
            self.run(TICK_MS)?;
        }
        Ok(self.now - start)
    }

    pub fn settle(&mut self) -> Outcome<u64> {
        self.run_until(Self::agrees)
    }

    /// Whether every running node is up, and sees every other as that one sees itself.
    fn agrees(&self) -> bool {
        let sees = |node: &Node, other: &Member| {
            node.view().member(other.id).is_some_and(|seen| {
                (seen.role, &seen.slots, seen.health, seen.shard, &seen.hostname)
                    == (other.role, &other.slots, Health::Reachable, other.shard, &other.hostname)
                    && (!other.is_primary() || seen.config_epoch == other.config_epoch)
            })
        };
        self.running().all(|node| {
            node.is_up()
                && node.view().my_primary().is_none_or(Member::is_primary)
                && self.running().all(|other| sees(node, other.view().myself()))
        })
    }
}

/// One of `parts` equal ranges of slots.
pub fn share(index: usize, parts: usize) -> SlotSet {
    SlotSet::run((index * SLOTS / parts) as Slot, ((index + 1) * SLOTS / parts - 1) as Slot)
        .unwrap()
}
