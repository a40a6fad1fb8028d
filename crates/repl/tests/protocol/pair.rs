//! Servers without threads or sockets: a real engine and a node each, and buffers between them.

use crate::resp;
use shardwell_engine::{
    Args, BlockingWorker, BoundHandler, Call, Client, Command, CommandTable, Commit, Dataset,
    Engine, Executor, Family, Flag, Group, Host, Is, ManualClock, Measured, Mode, Reach, Rules,
    Scope, Session, Sink, Unrestricted, command_table,
};
use shardwell_repl::{
    Acknowledger, Action, Address, Announcement, Config, Cut, Demand, Fields, Greeting, Handshake,
    LinkId, Output, Payload, Point, Progress, Psync, Screen, Upstream,
};
use shardwell_resp::{Frame, Reply, write_command};
use std::io::Read;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub type Node = shardwell_repl::Node<Arc<[u8]>>;

const WAIT: &[Family<BoundHandler<Mutex<Node>>>] = &[Family {
    group: Group::Generic,
    commands: &[&[
        Command::bound("wait", 3, wait).flags(&[Flag::Blocking]).scope(Scope::Globals),
        Command::bound("replconf", -1, replconf).scope(Scope::Connection),
    ]],
}];
pub static COMMANDS: LazyLock<CommandTable> = LazyLock::new(|| command_table().with(WAIT));
static IDS: AtomicU64 = AtomicU64::new(1);

type Outcome = shardwell_engine::Result<()>;

fn wait(node: &Mutex<Node>, db: &mut Executor, args: &mut Args, _: &mut Reply) -> Outcome {
    let demand = Demand { replicas: args.int()?, counts_disks: false, needs_own_log: false };
    let timeout = Duration::from_millis(args.int()? as u64);
    node.lock().unwrap().wait(db.suspend(), demand, Some(timeout));
    Ok(())
}

fn replconf(_: &Mutex<Node>, _: &mut Executor, _: &mut Args, reply: &mut Reply) -> Outcome {
    reply.ok();
    Ok(())
}

struct ToNode<'a>(&'a Mutex<Node>);

impl Sink for ToNode<'_> {
    fn commit(&mut self, commit: &Commit) -> u64 {
        self.0.lock().unwrap().commit(commit, 0);
        0
    }

    fn dispose(&mut self, _: Box<dyn Send>) {}

    fn train(&mut self, training: shardwell_engine::Training) {
        training.run();
    }

    fn timed(&mut self, _: &Call, _: Measured) {}

    fn monitor_line(&self, _: &Call) -> Option<Vec<u8>> {
        None
    }

    fn serve_while_busy(&mut self) {}

    fn summon(&mut self, _: usize, _: usize) {}

    fn resume_planning(&mut self) {}
}

pub struct Server {
    pub port: u16,
    /// The RDB version that its data needs.
    pub format: u16,
    /// What it says in place of `capa shardwell` and its version, to pass for another server.
    pub disguise: Option<&'static str>,
    /// The header of the last snapshot that it loaded.
    pub loaded: String,
    node: Arc<Mutex<Node>>,
    engine: Arc<Engine>,
    worker: BlockingWorker,
    now: Instant,
    /// The attempt that the node has asked for, and the port to connect to.
    attempt: Option<(LinkId, u16)>,
}

pub fn address(port: u16) -> Address {
    Address { host: "host".into(), port }
}

pub fn session(mode: Mode) -> Session {
    Session::new(Client::new(IDS.fetch_add(1, Relaxed), mode))
}

impl Server {
    pub fn new(port: u16, config: Config) -> Self {
        let now = Instant::now();
        let node = Arc::new(Mutex::new(Node::new(config, IDS.fetch_add(1, Relaxed), now)));
        let rules = Rules { logging: true, ..Rules::default() };
        let engine = Engine::new(Dataset::new(3, 16, port.into()), &COMMANDS, rules);
        engine.bind(WAIT, Arc::clone(&node));
        let (worker, loaded) = (BlockingWorker::new(&engine), String::new());
        Self { port, format: 10, disguise: None, loaded, node, engine, worker, now, attempt: None }
    }

    pub fn node(&self) -> MutexGuard<'_, Node> {
        self.node.lock().unwrap()
    }

    fn run(&mut self, session: &mut Session, mut input: &[u8]) -> Vec<u8> {
        let (mut out, sink) = (Reply::default(), &mut ToNode(&self.node));
        let host = &mut Host { clock: &ManualClock(1), policy: &Unrestricted, sink };
        while !input.is_empty() {
            input = &input[self.worker.run(session, input, &mut out, host, |_| true).bytes..];
        }
        session.collect_pushes(&self.engine, u64::MAX, &mut out);
        out.flatten().to_vec()
    }

    /// The replies to `commands`, and whatever else has come for the session.
    pub fn call_as(&mut self, session: &mut Session, commands: &str) -> String {
        let input = if commands.is_empty() { Vec::new() } else { resp(commands) };
        String::from_utf8_lossy(&self.run(session, &input)).replace("\r\n", " ").trim().into()
    }

    pub fn call(&mut self, commands: &str) -> String {
        self.call_as(&mut session(Mode::default()), commands)
    }

    /// Changes the node as a barrier does, and commits that batch.
    pub fn barrier<T>(&mut self, change: impl FnOnce(&mut Node) -> T) -> T {
        let result = change(&mut self.node());
        let (is_replica, sink) = (self.node().following().is_some(), &mut ToNode(&self.node));
        let host = &mut Host { clock: &ManualClock(1), policy: &Unrestricted, sink };
        let task = move |db: &mut Executor| db.change_rules(|rules| rules.replica = is_replica);
        assert!(self.worker.run_task(Reach::Barrier, Box::new(task), host).is_none());
        self.carry_out();
        result
    }

    fn carry_out(&mut self) {
        while let Some(action) = { self.node.lock().unwrap().next_action() } {
            match action {
                Action::Close { client, .. } => client.close(),
                Action::Connect(id, primary) => self.attempt = Some((id, primary.port)),
                Action::Step => self.barrier(Node::step),
                Action::Disconnect | Action::SyncLog | Action::Alarm => {}
            }
        }
    }

    pub fn advance(&mut self, time: Duration) {
        self.now += time;
        self.node().observe(self.now, false);
        self.node().tick();
        self.carry_out();
    }

    pub fn wants_to_connect(&self) -> bool {
        self.attempt.is_some()
    }

    /// Fails the attempt that is due.
    pub fn refuse_connection(&mut self) {
        let (id, _) = self.attempt.take().unwrap();
        self.node().link(id).unwrap().end(Some("refused".into()));
        self.carry_out();
    }

    pub fn info(&self, wanted: &str) -> String {
        let mut found = String::new();
        self.node()
            .info(&mut |name, value| found.extend((name == wanted).then(|| value.to_string())));
        found
    }

    /// Commands that make the keys of the first two databases.
    pub fn contents(&mut self) -> Vec<u8> {
        let (mut commands, session) = (resp("FLUSHALL"), &mut session(Mode::default()));
        for db in ["SELECT 0", "SELECT 1"] {
            commands.extend(resp(db));
            let listed = self.call_as(session, &format!("{db}; KEYS *"));
            let mut keys: Vec<_> = listed.split(' ').skip(3).step_by(2).collect();
            keys.sort_unstable();
            for key in keys {
                let dumped = self.run(session, &resp(&format!("DUMP {key}")));
                let Ok(Some(Frame::Bulk(value))) = Frame::parse(&mut &*dumped) else { panic!() };
                write_command(&mut commands, [b"RESTORE", key.as_bytes(), b"0", value]);
            }
        }
        commands
    }

    /// A new process with the data and the fields that this one would save.
    pub fn restarted(&mut self, primary: Option<u16>) -> Self {
        let mut new = Self::new(self.port, Config::default());
        primary.inspect(|port| new.barrier(|node| node.follow(address(*port))));
        new.run(&mut session(Mode::default()), &self.contents());
        let fields = self.node().saved_fields();
        new.barrier(|node| node.restore(&fields, 16));
        new
    }
}

/// A link between a primary and a replica, with the state that the threads at its ends would have.
pub struct Wire {
    /// The replica as the primary's client.
    client: Arc<Client>,
    screen: Screen,
    spool: Vec<Vec<u8>>,
    fields: Fields,
    /// What is on its way to the replica.
    in_flight: Vec<u8>,
    link: LinkId,
    handshake: Option<Handshake>,
    announced: Option<Point>,
    stream: Option<(Session, Upstream, Acknowledger)>,
}

impl Wire {
    /// Makes the attempt that the replica has asked for, up to the primary's answer to PSYNC.
    pub fn connect(primary: &mut Server, replica: &mut Server) -> Result<Self, String> {
        let (link, port) = replica.attempt.take().expect("an attempt is due");
        assert_eq!(port, primary.port);
        let greeting = Greeting { port: replica.port, ..Greeting::default() };
        let greeting = replica.node().link(link).unwrap().greet(greeting);
        let (mut handshake, mut request) = Handshake::begin(&greeting);
        let (client, mut announced) =
            (session(Mode::default()).client().clone(), Announcement::default());
        loop {
            let text = String::from_utf8(request).unwrap();
            let mut words: Vec<_> = text.split("\r\n").skip(2).step_by(2).collect();
            match (words[0], words.get(1), replica.disguise) {
                ("PSYNC", ..) => {
                    let (id, next_byte) = (words[1].as_bytes(), words[2].parse().unwrap());
                    let psync = Psync { id, next_byte, is_failover: words.contains(&"FAILOVER") };
                    let attach =
                        |node: &mut Node| node.attach(&client, "host", &announced, Some(psync));
                    if let Err(error) = primary.barrier(attach) {
                        replica.node().link(link).unwrap().end(Some(error.to_string()));
                        replica.carry_out();
                        return Err(error.to_string());
                    }
                    break;
                }
                (_, Some(&"capa"), Some(disguise)) => {
                    words = ["", "capa", "psync2"].into_iter().chain(disguise.split(' ')).collect();
                }
                (_, Some(&"version"), Some(_)) => words.truncate(1),
                _ => {}
            }
            for [option, value] in words[1..].as_chunks().0 {
                announced.hear(option.as_bytes(), value.as_bytes()).unwrap();
            }
            let Ok(Progress::Send(next)) = handshake.advance(b"+OK") else { panic!() };
            request = next;
        }
        Ok(Self {
            client,
            screen: Screen::new(&COMMANDS),
            spool: Vec::new(),
            fields: Fields::new(),
            in_flight: Vec::new(),
            link,
            handshake: Some(handshake),
            announced: None,
            stream: None,
        })
    }

    /// A link on which everything so far has arrived.
    pub fn synced(primary: &mut Server, replica: &mut Server) -> Self {
        let mut wire = Self::connect(primary, replica).unwrap();
        wire.settle(primary, replica);
        wire
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Takes the snapshot that the replica awaits, if any.
    pub fn snapshot(&mut self, primary: &mut Server) {
        let Some(format) = primary.node().claim_snapshot(self.client.id) else { return };
        self.fields = primary.node().cut(format);
        let header = format!("REDIS{:04}", primary.format.max(format.least.0)).into_bytes();
        let file: Arc<[u8]> = [&header, &primary.contents(), &b"checksum"[..]].concat().into();
        primary.node().offer(&file, file.len() as u64, header.first_chunk().unwrap());
    }

    /// Moves what is due to the spool, and returns how many pieces that holds.
    pub fn spill(&mut self, primary: &mut Server) -> usize {
        let (mut node, mut piece) = (primary.node(), Vec::new());
        let until = node.history().end().offset;
        while node.next_spill(self.client.id, until, &mut piece) {
            self.spool.push(piece.clone());
            node.replica(self.client.id).unwrap().has_spilled(true);
        }
        self.spool.len()
    }

    /// The primary sends all that it has.
    pub fn send(&mut self, primary: &mut Server) {
        self.snapshot(primary);
        let (mut node, mut out) = (primary.node(), Vec::new());
        while let Some(output) = node.next_output(self.client.id, &mut out) {
            let screened = match output {
                Output::Waiting | Output::Finished => break,
                Output::Stream(_) if out.is_empty() => break,
                Output::Notice => Ok(()),
                Output::Snapshot(file, piece) => {
                    out = file[piece.start as usize..piece.end as usize].to_vec();
                    Ok(())
                }
                Output::Spooled(dialect) => {
                    out = self.spool.remove(0);
                    self.screen.pass(&mut out, dialect)
                }
                Output::Stream(dialect) => self.screen.pass(&mut out, dialect),
            };
            match screened {
                Ok(()) => self.in_flight.append(&mut out),
                Err(unfit) => node.stop_replica(self.client.id, unfit),
            }
        }
        drop(node);
        primary.carry_out();
    }

    fn line(&mut self) -> Option<Vec<u8>> {
        let end = self.in_flight.iter().position(|byte| *byte == b'\n')?;
        Some(self.in_flight.drain(..=end).as_slice().trim_ascii_end().to_vec())
    }

    /// Gives up if the primary has not yet sent enough.
    fn begin_stream(&mut self, replica: &mut Server) -> Option<()> {
        while self.handshake.is_some() {
            let line = self.line()?;
            match self.handshake.as_mut()?.advance(&line).unwrap() {
                Progress::Send(_) => continue,
                Progress::Resume(id) => replica.node().link(self.link)?.resume(id),
                Progress::FullSync(point) => {
                    replica.node().link(self.link)?.show_loading(None, 0);
                    self.announced = Some(point);
                }
            }
            self.handshake = None;
        }
        if let Some(point) = self.announced {
            let header = std::iter::from_fn(|| self.line()).find(|line| !line.is_empty())?;
            let (mut rest, mut file) = (&self.in_flight[..], Vec::new());
            Payload::new(&header, &mut rest).unwrap().read_to_end(&mut file).unwrap();
            self.in_flight = rest.to_vec();
            replica.loaded = String::from_utf8(file[..9].to_vec()).unwrap();
            replica.run(&mut session(Mode::default()), &file[9..file.len() - 8]);
            replica.node().link(self.link)?.replace_data(Some(Cut::at(point, &self.fields)));
        }
        let mode = Mode::default().with(Is::Primary, true);
        let connect = |db| session(mode.with_db(db)).client().clone();
        let (client, cut) = replica.node().link(self.link)?.begin_stream(connect);
        let acknowledger = Acknowledger::new(cut.point.offset, 0, replica.now);
        self.stream =
            Some((Session::new(client), Upstream::new(&COMMANDS, 16, cut.db), acknowledger));
        Some(())
    }

    /// The replica takes in up to `most` bytes of the stream, and the primary hears its answer.
    pub fn deliver(&mut self, primary: &mut Server, replica: &mut Server, most: usize) {
        if self.stream.is_none() {
            self.begin_stream(replica);
        }
        if let Some((session, upstream, acknowledger)) = &mut self.stream
            && !session.client().is_closed()
        {
            let count = most.min(self.in_flight.len());
            replica.node().link(self.link).unwrap().has_received(count as u64);
            upstream.receive(self.in_flight.drain(..count).as_slice());
            while let Some(run) = upstream.next_run().unwrap() {
                replica.node().link(self.link).unwrap().expect(&run);
                run.check(&replica.run(session, run.bytes), false).unwrap();
                acknowledger.has_applied(&run, 0, replica.now);
            }
            if let Some(ack) = acknowledger.poll(None, replica.now) {
                primary.node().hear(self.client.id, &ack.encode());
            }
        }
        replica.carry_out();
        primary.carry_out();
    }

    pub fn settle(&mut self, primary: &mut Server, replica: &mut Server) {
        self.send(primary);
        self.deliver(primary, replica, usize::MAX);
    }

    /// Both ends learn that the link is gone, and the replica's wait for the next passes.
    pub fn cut(self, primary: &mut Server, replica: &mut Server) {
        primary.node().drop_replica(self.client.id, "it hung up");
        primary.carry_out();
        if let Some(link) = replica.node().link(self.link) {
            link.end(None);
        }
        replica.advance(Duration::from_secs(30));
    }
}
