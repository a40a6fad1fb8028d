//! The replication protocol, with bytes in place of sockets.

mod history;
mod link;
mod nodes;
mod pair;
mod screen;
mod upstream;

use shardwell_repl::{Cut, History, Point, StreamId};

/// Commands in RESP, from words, with `;` between commands.
fn resp(commands: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands.split(';') {
        shardwell_resp::write_command(&mut bytes, command.trim().split(' ').collect::<Vec<_>>());
    }
    bytes
}

fn point(digit: u8, offset: u64) -> Point {
    Point { id: StreamId::parse(&[digit; 40]).unwrap(), offset }
}

/// A history that is being recorded, from offset 100 on.
fn recording() -> History {
    History::from_cut(Cut { point: point(b'a', 100), db: 0 })
}

fn recorded(history: &History) -> Vec<u8> {
    let mut bytes = Vec::new();
    assert!(history.backlog().unwrap().read(100, usize::MAX, &mut bytes));
    bytes
}
