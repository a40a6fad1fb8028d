//! `shardwell ping`: a health check for a container that has no redis-cli.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(3);

/// Succeeds if the server on this host's `port` serves, or asks who is calling.
pub fn ping(port: u16) -> Result<(), String> {
    let reply = ask(port).map_err(|error| format!("no answer on port {port}: {error}"))?;
    match reply.trim_end() {
        "" => Err(format!("port {port} closed the connection")),
        reply if ["+PONG", "-NOAUTH", "-NOPERM"].iter().any(|fine| reply.starts_with(fine)) => {
            Ok(())
        }
        reply => Err(reply.trim_start_matches('-').escape_debug().to_string()),
    }
}

fn ask(port: u16) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"PING\r\n")?;
    let mut reply = String::new();
    BufReader::new(stream.take(1024)).read_line(&mut reply).map(|_| reply)
}
