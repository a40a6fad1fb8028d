//! `/metrics` and `/health` over HTTP, on `metrics-port`.
//!
//! Invariant: no loop ever waits for this port. Each request has a short-lived thread, and there
//! are few of them.

mod exposition;

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardwell_engine::{Executor, Reach};

use crate::admin::Server;
use crate::admin::info;
use crate::net::listen::bind_all;
use crate::observe::threads::spawn;

const MAX_REQUESTS: usize = 16;
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// For a request to arrive, for the shards to answer, and for each write.
const PATIENCE: Duration = Duration::from_secs(2);

/// A status line, and a body.
type Response = (&'static str, String);

pub fn start(server: &'static Server) -> Result<(), String> {
    let settings = server.settings.get();
    for socket in bind_all(&settings, settings.metrics_port)? {
        let blocking = socket.set_nonblocking(false);
        blocking
            .and_then(|()| spawn("metrics", move || accept_forever(server, socket.into())))
            .map_err(|error| format!("cannot serve metrics: {error}"))?;
    }
    Ok(())
}

fn accept_forever(server: &'static Server, listener: TcpListener) {
    let requests = Arc::new(());
    for stream in listener.incoming() {
        let Ok(stream) = stream else {
            // Out of descriptors, most likely.
            std::thread::sleep(Duration::from_millis(100));
            continue;
        };
        if Arc::strong_count(&requests) <= MAX_REQUESTS {
            let counted = Arc::clone(&requests);
            let report = |error| log::debug!("Serving a request for metrics: {error}");
            let work = move || {
                serve(server, stream).unwrap_or_else(report);
                drop(counted);
            };
            spawn("metrics", work).unwrap_or_else(report);
        }
    }
}

fn serve(server: &'static Server, mut stream: TcpStream) -> io::Result<()> {
    let head = read_head(&mut stream)?;
    let mut words = head.split([' ', '?']);
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_protected = server.settings.get().protected_mode
        && server.acl.is_open()
        && !stream.peer_addr()?.ip().to_canonical().is_loopback();
    let (status, body) = match (method, path) {
        _ if is_protected => ("403 Forbidden", "protected mode\n".into()),
        ("GET" | "HEAD", "/metrics") => metrics(server),
        ("GET" | "HEAD", "/health") => health(server),
        ("GET" | "HEAD", _) => ("404 Not Found", "try /metrics or /health\n".into()),
        _ => ("405 Method Not Allowed", "use GET\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == "HEAD" { "" } else { &body }
    );
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.write_all(response.as_bytes())
}

/// Reads up to the blank line, since closing with bytes unread would reset the connection.
fn read_head(stream: &mut TcpStream) -> io::Result<String> {
    let (deadline, mut head, mut len) = (Instant::now() + PATIENCE, [0; MAX_REQUEST_BYTES], 0);
    loop {
        // A timeout of zero is an error, which ends a request that is too slow.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        match stream.read(&mut head[len..])? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => len += more,
        }
        let text = String::from_utf8_lossy(&head[..len]);
        if text.contains("\n\r\n") || text.contains("\n\n") {
            return Ok(text.into_owned());
        }
    }
}

/// Runs a task once for each reach, unless the shards are held up for too long.
fn ask<T: Send + 'static>(
    server: &Server,
    reaches: &[Reach],
    task: impl FnOnce(&mut Executor) -> T + Copy + Send + 'static,
) -> Option<Vec<T>> {
    if server.engine.is_busy() {
        return None;
    }
    let ((sender, answers), deadline) = (crossbeam_channel::unbounded(), Instant::now() + PATIENCE);
    for (reach, sender) in reaches.iter().zip(std::iter::repeat(sender)) {
        server.loops.submit(*reach, Box::new(move |db| drop(sender.send(task(db)))));
    }
    reaches.iter().map(|_| answers.recv_deadline(deadline).ok()).collect()
}

fn unavailable(cause: &str) -> Response {
    ("503 Service Unavailable", format!("{cause}\n"))
}

fn metrics(server: &'static Server) -> Response {
    let sections = |db: &mut Executor| {
        info::sections(server, db, &[b"default", b"commandstats", b"clusterinfo"])
    };
    match ask(server, &[Reach::Everything], sections) {
        Some(sections) => {
            let fields: Vec<_> =
                sections.into_iter().flatten().flat_map(|(_, section)| section.fields).collect();
            ("200 OK", exposition::render(&fields))
        }
        None => unavailable("busy"),
    }
}

fn health(server: &'static Server) -> Response {
    if server.persistence.is_loading() {
        return unavailable("loading");
    }
    if server.replication.is_stale() {
        return unavailable("stale replica");
    }
    if server.cluster.is_some_and(|cluster| !cluster.lock().is_up()) {
        return unavailable("cluster down");
    }
    if server.persistence.takes_writes().is_err() {
        return unavailable("cannot save");
    }
    // Sentinel knows a link that has never been up by the same field.
    let never_synced = move |db: &mut Executor| {
        let mut fields =
            info::sections(server, db, &[b"replication"]).into_iter().flat_map(|it| it.1.fields);
        fields.any(|(name, value)| name == "master_link_down_since_seconds" && value == "-1")
    };
    let each_shard: Vec<_> = (0..server.engine.shards).map(Reach::Shard).collect();
    match ask(server, &each_shard, never_synced).map(|answers| answers[0]) {
        None => unavailable("busy"),
        Some(true) => unavailable("unsynced replica"),
        Some(false) => ("200 OK", "ok\n".into()),
    }
}
