//! The thread that carries the node's messages.
//!
//! Invariant: each turn reads the sockets before it looks at the clock, so a node that has been
//! stopped for a while does not blame the others.

use super::connection::Connection;
use super::resolver::Resolver;
use super::{Cluster, State};
use crate::net::transport::{Link, Received, socket_towards};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use shardwell_cluster::{Action, LinkId, Node, Publication, TICK_MS};
use shardwell_engine::{Executor, Reach, Topic};
use socket2::{SockAddr, Socket};
use std::collections::{BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

pub const WAKE: Token = Token(usize::MAX);
const LISTENER: Token = Token(usize::MAX - 1);
const TICK: Duration = Duration::from_millis(TICK_MS);
/// How often a replica that is about to take over looks at its offset. Its primary's writers wait.
const CATCH_UP_POLL: Duration = Duration::from_millis(1);

pub struct Bus {
    cluster: &'static Cluster,
    poll: Poll,
    listeners: Vec<Socket>,
    connections: HashMap<LinkId, Connection>,
    /// Links that have had an event or have more to read, and links that are worth flushing.
    readable: BTreeSet<LinkId>,
    writable: BTreeSet<LinkId>,
    /// Links that have ended since the node was last locked.
    ended: Vec<LinkId>,
    resolver: Resolver,
    scratch: Vec<u8>,
    next_tick: Instant,
    /// The node's revision when the server last followed it.
    followed_revision: Option<u64>,
}

impl Bus {
    pub fn new(cluster: &'static Cluster, poll: Poll, listeners: Vec<Socket>) -> io::Result<Self> {
        for listener in &listeners {
            poll.registry().register(
                &mut SourceFd(&listener.as_raw_fd()),
                LISTENER,
                Interest::READABLE,
            )?;
        }
        Ok(Self {
            cluster,
            poll,
            listeners,
            connections: HashMap::new(),
            readable: BTreeSet::new(),
            writable: BTreeSet::new(),
            ended: Vec::new(),
            resolver: Resolver::default(),
            scratch: Vec::new(),
            next_tick: Instant::now(),
            followed_revision: None,
        })
    }

    pub fn run(mut self) {
        let (mut events, mut patience) = (Events::with_capacity(1024), Duration::ZERO);
        loop {
            // An interrupted wait only means an early turn.
            let _ = self.poll.poll(&mut events, Some(patience));
            let is_tick = Instant::now() >= self.next_tick;
            let mut accepts = is_tick;
            for event in &events {
                match event.token() {
                    WAKE => {}
                    LISTENER => accepts = true,
                    Token(id) => _ = self.readable.insert(LinkId(id)),
                }
            }
            let is_catching_up = self.turn(accepts, is_tick);
            patience = match (self.readable.is_empty() && self.ended.is_empty(), is_catching_up) {
                (false, _) => Duration::ZERO,
                (true, true) => CATCH_UP_POLL,
                (true, false) => self.next_tick.saturating_duration_since(Instant::now()),
            };
        }
    }

    /// Returns whether a manual failover waits for the offsets to meet.
    fn turn(&mut self, accepts: bool, is_tick: bool) -> bool {
        let cluster = self.cluster;
        let mut state = cluster.lock();
        if accepts {
            self.accept(&mut state.node);
        }
        self.read(&mut state.node);
        cluster.has_publications.store(false, SeqCst);
        let publications = &cluster.publications.1;
        publications.try_iter().take(publications.len()).for_each(|it| state.node.publish(it));
        if is_tick {
            self.next_tick = Instant::now() + TICK;
            state.node.tick();
            self.limit_backlogs(&mut state);
        }
        state.node.advance_handover();

        let is_stored = cluster.file.lock().keep_up(&state.node, false);
        let revision = Some(state.node.revision()).filter(|_| is_stored);
        let must_follow = (std::mem::replace(&mut self.followed_revision, revision) != revision
            || !is_stored)
            && cluster.duties(&state, is_stored) != state.applied;
        let mut actions = state.node.take_actions();
        actions.retain(|action| is_stored || !matches!(action, Action::Send { .. }));
        let draft =
            (is_tick && !cluster.file.lock().is_synced(&state.node)).then(|| (&state.node).into());
        let (pauses_writes, is_catching_up) =
            (state.node.pauses_writes(), state.node.is_catching_up());
        drop(state);

        if must_follow {
            cluster.loops.run(Reach::Barrier, |db| cluster.change(db, |_, _| ()));
        }
        // A MIGRATE that is under way has yet to delete its keys.
        if pauses_writes && !cluster.transit.is_on() {
            let end = cluster
                .loops
                .run(Reach::Everything, |_| cluster.replication.lock().history().end().offset);
            let mut state = cluster.lock();
            if state.applied.pauses_writes {
                state.node.writes_paused(end);
                if state.node.has_actions() {
                    cluster.wake();
                }
            }
        }
        self.carry_out(actions);
        if let Some(draft) = draft {
            cluster.file.lock().write_or_log(&draft, true);
        }
        is_catching_up
    }

    fn accept(&mut self, node: &mut Node) {
        let flags = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
        let waiting =
            self.listeners.iter().flat_map(|it| std::iter::from_fn(|| it.accept4(flags).ok()));
        for (socket, far) in waiting.collect::<Vec<_>>() {
            let host = |address: SockAddr| {
                address.as_socket().map(|it| it.ip().to_canonical().to_string())
            };
            let (Some(far), Some(near)) = (host(far), socket.local_addr().ok().and_then(host))
            else {
                continue;
            };
            let id = node.accept(far, near);
            let link = self.cluster.tls.accept_on_bus().and_then(|tls| Link::new(socket, tls));
            self.add(id, link, false);
        }
    }

    fn connect(&mut self, host: &str, port: u16) -> io::Result<Link> {
        let ip = self.resolver.resolve(host).ok_or(ErrorKind::NotFound)?;
        let (address, settings) = (SocketAddr::new(ip, port), self.cluster.settings.get());
        let socket = socket_towards(&settings, address)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Link::new(
                socket,
                settings.tls_cluster.then(|| self.cluster.tls.connect(host)).transpose()?,
            ),
        }
    }

    fn add(&mut self, id: LinkId, link: io::Result<Link>, is_connecting: bool) {
        let (registry, interest) = (self.poll.registry(), Interest::READABLE | Interest::WRITABLE);
        let registered = |link: Link| {
            registry.register(&mut SourceFd(&link.fd()), Token(id.0), interest).map(|()| link)
        };
        match link.and_then(registered) {
            Ok(link) => _ = self.connections.insert(id, Connection::new(link, is_connecting)),
            Err(error) => {
                log::debug!("Cluster: cannot open a link: {error}");
                self.ended.push(id);
            }
        }
    }

    fn read(&mut self, node: &mut Node) {
        for id in std::mem::take(&mut self.readable) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if connection.is_connecting && connection.link.socket().peer_addr().is_ok() {
                connection.is_connecting = false;
                node.connected(id);
            }
            if connection.is_connecting {
                self.ended.extend(connection.link.socket().take_error().ok().flatten().map(|_| id));
                continue;
            }
            self.writable.insert(id);
            match connection.receive(&mut self.scratch, |message| node.receive(id, message)) {
                Received::All => {}
                Received::Some => _ = self.readable.insert(id),
                Received::End => self.ended.push(id),
            }
        }
        for id in self.ended.drain(..) {
            self.connections.remove(&id);
            node.closed(id);
        }
    }

    fn limit_backlogs(&mut self, state: &mut State) {
        let limit = self.cluster.settings.get().cluster_link_sendbuf_limit;
        state.unsent_bytes.clear();
        for (id, connection) in self.connections.iter().filter(|(_, it)| it.unsent_bytes > 0) {
            state.unsent_bytes.insert(*id, connection.unsent_bytes);
            if limit > 0 && connection.unsent_bytes > limit {
                log::warn!("Cluster: closing a link that has passed cluster-link-sendbuf-limit");
                state.links_over_limit += 1;
                self.ended.push(*id);
            }
        }
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        let mut arrivals = Vec::new();
        for action in actions {
            match action {
                Action::Connect { link: id, host, port } => {
                    let link = self.connect(&host, port);
                    self.add(id, link, true);
                }
                Action::Send { link, bytes } => {
                    if let Some(connection) = self.connections.get_mut(&link) {
                        connection.enqueue(bytes);
                        self.writable.insert(link);
                    }
                }
                Action::Close(link) => _ = self.connections.remove(&link),
                Action::Deliver(publication) => arrivals.push(publication),
            }
        }
        for id in std::mem::take(&mut self.writable) {
            if self.connections.get_mut(&id).is_some_and(|connection| connection.flush().is_err()) {
                self.ended.push(id);
            }
        }
        if !arrivals.is_empty() {
            self.cluster.loops.submit(Reach::Everything, Box::new(|db| deliver(db, arrivals)));
        }
    }
}

fn deliver(db: &mut Executor, publications: Vec<Publication>) {
    for Publication { sharded, channel, payload } in publications {
        db.deliver(if sharded { Topic::ShardChannel } else { Topic::Channel }, &channel, &payload);
    }
}
